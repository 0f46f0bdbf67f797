//! The up to three Chroma collections behind one name.

use icesync_api::{CollectionName, Generation, State};

/// What is added to a name for the collections that do not have it.
const INFIX: &str = ".icesync-";
const MAX_STEM: usize = 480;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Live,
    Rebuild,
    Retired,
}

impl Slot {
    /// The slots beside the live one that the sync claim covers, and so keeps level with it.
    pub(crate) fn standbys(state: &State) -> Vec<Self> {
        let built = state.rebuild.as_ref().filter(|rebuild| rebuild.phase.is_built()).map(|_| Self::Rebuild);
        built.into_iter().chain(state.retired.as_ref().map(|_| Self::Retired)).collect()
    }

    /// Its name in Chroma, and its generation.
    pub(crate) fn get<'a>(self, collection: &'a CollectionName, state: &'a State) -> Option<(&'a str, &'a Generation)> {
        match self {
            Self::Live => Some((collection.as_str(), &state.live)),
            Self::Rebuild => state.rebuild.as_ref().map(|rebuild| (rebuild.name.as_str(), &rebuild.generation)),
            Self::Retired => state.retired.as_ref().map(|retired| (retired.name.as_str(), &retired.generation)),
        }
    }

    pub(crate) fn get_mut(self, state: &mut State) -> Option<&mut Generation> {
        match self {
            Self::Live => Some(&mut state.live),
            Self::Rebuild => state.rebuild.as_mut().map(|rebuild| &mut rebuild.generation),
            Self::Retired => state.retired.as_mut().map(|retired| &mut retired.generation),
        }
    }

    pub(crate) fn set(self, state: &mut State, generation: &Generation) {
        if let Some(slot) = self.get_mut(state) {
            slot.clone_from(generation);
        }
    }
}

/// Whether a standby holds exactly the snapshot that the live collection has, or is on its way to.
pub(crate) fn is_level(standby: &Generation, state: &State) -> bool {
    standby.synced_at.is_some() && standby.attempts.is_empty() && standby.snapshot == state.live.furthest()
}

/// The start of the names of a collection's standbys.
pub(crate) fn standby_prefix(collection: &CollectionName) -> String {
    let stem = &collection.as_str()[..collection.as_str().len().min(MAX_STEM)];
    format!("{}{INFIX}", stem.trim_end_matches('.'))
}

pub(crate) fn standby_name(collection: &CollectionName) -> String {
    standby_prefix(collection) + &crate::replica::random_suffix()
}
