//! Sets of keys and of rows, each with a bound on its memory.

use std::collections::HashSet;

use hashbrown::HashTable;
use icesync_api::RowId;
use xxhash_rust::xxh3::xxh3_64;

use crate::Row;

const MAX_KEYS: usize = 2_000_000;
const MAX_KEY_BYTES: usize = 64 << 20;
const MAX_FRESH_ROWS: usize = 3_000_000;

/// What differs between two snapshots.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub keys: Selection,
    pub fresh: Fresh,
}

/// The rows that the later of two snapshots has more often than the earlier. Past a limit, further ones are left out.
#[derive(Clone, Debug, Default)]
pub struct Fresh {
    digests: HashSet<u64>,
    /// Whether rows that were only written again count too, since the earlier snapshot is gone.
    pub includes_rewritten: bool,
}

impl Fresh {
    pub fn contains(&self, row: &Row) -> bool {
        self.digests.contains(&((row.digest >> 64) as u64))
    }

    pub fn extend(&mut self, other: Fresh) {
        self.includes_rewritten |= other.includes_rewritten;
        other.digests.into_iter().for_each(|digest| self.insert(digest));
    }

    /// Takes the upper half of a row's digest.
    pub(crate) fn insert(&mut self, digest: u64) {
        if self.digests.len() < MAX_FRESH_ROWS {
            self.digests.insert(digest);
        }
    }
}

/// Some keys, or all. A set that outgrows its limit becomes `All`, which is slower but never wrong.
#[derive(Clone, Debug)]
pub enum Selection {
    All,
    Keys(KeySet),
}

impl Default for Selection {
    fn default() -> Self {
        Self::Keys(KeySet::default())
    }
}

impl Selection {
    pub fn insert(&mut self, id: &RowId) {
        self.insert_text(id.as_str());
    }

    pub fn extend(&mut self, other: &Selection) {
        match other {
            Self::All => *self = Self::All,
            Self::Keys(keys) => keys.iter().for_each(|id| self.insert_text(id)),
        }
    }

    pub fn contains(&self, id: &RowId) -> bool {
        match self {
            Self::All => true,
            Self::Keys(keys) => keys.position(id.as_str()).is_some(),
        }
    }

    /// `None` for `All`.
    pub fn count(&self) -> Option<usize> {
        match self {
            Self::All => None,
            Self::Keys(keys) => Some(keys.ends.len()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count() == Some(0)
    }

    pub(crate) fn insert_text(&mut self, id: &str) {
        let Self::Keys(keys) = self else { return };
        keys.insert(id);
        if keys.ends.len() > MAX_KEYS || keys.text.len() > MAX_KEY_BYTES {
            *self = Self::All;
        }
    }
}

impl FromIterator<RowId> for Selection {
    fn from_iter<I: IntoIterator<Item = RowId>>(ids: I) -> Self {
        let mut selection = Self::default();
        ids.into_iter().for_each(|id| selection.insert(&id));
        selection
    }
}

/// Row ids in one buffer: about ten bytes each, and their text.
#[derive(Clone, Default)]
pub struct KeySet {
    text: String,
    ends: Vec<u32>,
    positions: HashTable<u32>,
}

impl KeySet {
    /// The text of each id, in the order of insertion.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.ends.len() as u32).map(|position| nth(&self.text, &self.ends, position))
    }

    /// Where `iter` has this id.
    pub(crate) fn position(&self, id: &str) -> Option<usize> {
        let same = |position: &u32| nth(&self.text, &self.ends, *position) == id;
        self.positions.find(xxh3_64(id.as_bytes()), same).map(|position| *position as usize)
    }

    fn insert(&mut self, id: &str) {
        if self.position(id).is_none() {
            self.text.push_str(id);
            self.ends.push(self.text.len() as u32);
            let hash = |position: &u32| xxh3_64(nth(&self.text, &self.ends, *position).as_bytes());
            let position = self.ends.len() as u32 - 1;
            self.positions.insert_unique(hash(&position), position, hash);
        }
    }
}

impl std::fmt::Debug for KeySet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} keys", self.ends.len())
    }
}

fn nth<'a>(text: &'a str, ends: &[u32], position: u32) -> &'a str {
    let start = position.checked_sub(1).map_or(0, |previous| ends[previous as usize]);
    &text[start as usize..ends[position as usize] as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_once() {
        let selection: Selection = ["a", "ab", "a", "b"].into_iter().map(RowId::from_stored).collect();
        assert_eq!(selection.count(), Some(3));
        assert!(selection.contains(&RowId::from_stored("ab")) && !selection.contains(&RowId::from_stored("aa")));
    }

    #[test]
    fn a_set_past_its_limit_selects_everything() {
        let selection: Selection =
            (0..65).map(|n| RowId::from_stored(&format!("{n}{}", "x".repeat(1 << 20)))).collect();
        assert!(selection.count().is_none() && selection.contains(&RowId::from_stored("other")));
    }
}
