//! The up to three Chroma collections behind one name.

use icesync_api::{CollectionName, Generation, Hash, State};

/// What is added to a name for the collections that do not have it.
const INFIX: &str = ".icesync-";
const MAX_STEM: usize = 470;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Live,
    Rebuild,
    Retired,
}

impl Slot {
    pub(crate) const ALL: [Self; 3] = [Self::Live, Self::Rebuild, Self::Retired];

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

    /// Forgets a standby.
    pub(crate) fn clear(self, state: &mut State) {
        match self {
            Self::Rebuild => state.rebuild = None,
            Self::Retired => state.retired = None,
            Self::Live => {}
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

/// The start of the names of a collection's standbys. No two collections share it, however long their names.
fn standby_prefix(collection: &CollectionName) -> String {
    match collection.as_str() {
        name if name.len() <= MAX_STEM => format!("{name}{INFIX}"),
        name => format!("{}-{:.16}{INFIX}", &name[..MAX_STEM], Hash::of(name).to_string()),
    }
}

pub(crate) fn standby_name(collection: &CollectionName) -> String {
    standby_prefix(collection) + &crate::replica::random_suffix()
}

pub(crate) fn is_standby_name(collection: &CollectionName, name: &str) -> bool {
    let is_random = |suffix: &str| suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_prefix(&standby_prefix(collection)).is_some_and(is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standbys_name_is_valid_and_belongs_to_one_collection() {
        let long = |end: &str| format!("{}{end}", "a.".repeat(255));
        let names = ["docs".into(), "docs.icesync-mine".into(), long("aa"), long("ab")];
        let names: [CollectionName; 4] = names.map(|name: String| name.parse().unwrap());
        for name in &names {
            let standby: CollectionName = standby_name(name).parse().unwrap();
            let owners: Vec<_> = names.iter().filter(|owner| is_standby_name(owner, standby.as_str())).collect();
            assert_eq!(owners, [name]);
            assert!(!is_standby_name(&names[0], name.as_str()));
        }
    }
}
