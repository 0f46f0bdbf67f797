//! The rows of a collection that are set aside.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use icesync_api::{DeadLetter, Hash, RowId, SnapshotId};
use icesync_lake::Selection;
use icesync_records::SetAside;
use jiff::Timestamp;

#[derive(Default)]
pub struct Ledger {
    letters: BTreeMap<RowId, DeadLetter>,
    capacity: usize,
    /// The letters that were added, changed or cleared since they were last taken.
    changed: BTreeSet<RowId>,
    /// The rows past the capacity that this run has met.
    unlisted: HashMap<Hash, u64>,
    /// Those that earlier runs counted. Which they were is not known, so only a pass over all rows clears them.
    carried: u64,
}

impl Ledger {
    pub fn new(letters: BTreeMap<RowId, DeadLetter>, unlisted: u64, capacity: usize) -> Self {
        Self { letters, capacity, carried: unlisted, ..Self::default() }
    }

    pub(crate) fn set_aside(&mut self, row: &RowId, why: SetAside, rows: u64, snapshot: Option<SnapshotId>) {
        let known = self.letters.get(row);
        if known.is_some_and(|old| (old.reason, &old.message, old.rows) == (why.reason, &why.message, rows)) {
            return;
        }
        if known.is_none() && self.letters.len() >= self.capacity {
            self.unlisted.insert(Hash::of(row.as_str()), rows);
            return;
        }
        self.clear(row);
        let letter = DeadLetter { reason: why.reason, message: why.message, rows, snapshot, at: Timestamp::now() };
        self.letters.insert(row.clone(), letter);
        self.changed.insert(row.clone());
    }

    pub(crate) fn clear(&mut self, row: &RowId) {
        if self.letters.remove(row).is_some() {
            self.changed.insert(row.clone());
        }
        if !self.unlisted.is_empty() {
            self.unlisted.remove(&Hash::of(row.as_str()));
        }
    }

    /// Starts the count again for a pass over all rows, and gives the listed ones, which that pass misses if they
    /// have left the table.
    pub(crate) fn recount(&mut self) -> Selection {
        self.carried = 0;
        self.unlisted.clear();
        self.rows()
    }

    /// Every row that is set aside, and perhaps more.
    pub(crate) fn rows(&self) -> Selection {
        if self.rows_unlisted() > 0 { Selection::All } else { self.letters.keys().cloned().collect() }
    }

    pub(crate) fn rows_unlisted(&self) -> u64 {
        self.carried + self.unlisted.values().sum::<u64>()
    }

    pub(crate) fn rows_set_aside(&self) -> u64 {
        self.rows_unlisted() + self.letters.values().map(|letter| letter.rows).sum::<u64>()
    }

    /// Each changed letter, or `None` for one that is cleared.
    pub(crate) fn take_changes(&mut self) -> Vec<(RowId, Option<DeadLetter>)> {
        std::mem::take(&mut self.changed)
            .into_iter()
            .map(|row| (row.clone(), self.letters.get(&row).cloned()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use icesync_api::Reason;

    use super::*;

    #[test]
    fn rows_past_the_capacity_are_counted_once_and_not_listed() {
        let mut ledger = Ledger::new(BTreeMap::new(), 0, 2);
        for row in ["a", "b", "c", "d", "d"] {
            ledger.set_aside(
                &RowId::from_stored(row),
                SetAside { reason: Reason::InvalidRow, message: "no".into() },
                1,
                None,
            );
        }
        assert_eq!((ledger.rows_set_aside(), ledger.rows_unlisted(), ledger.take_changes().len()), (4, 2, 2));
        ["a", "c"].into_iter().for_each(|row| ledger.clear(&RowId::from_stored(row)));
        assert_eq!((ledger.rows_set_aside(), ledger.take_changes()), (2, vec![(RowId::from_stored("a"), None)]));
    }
}
