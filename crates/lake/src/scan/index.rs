//! Where in a table the rows with a given key may be.
//!
//! Bounds say nothing about random keys, and a filter for each file would make every commit ask every file. So a table
//! has one index over all the files that have been read, in sorted runs that merge as it grows.

use std::sync::{Arc, Mutex};

use roaring::RoaringBitmap;

use super::{Contents, Part};
use crate::{
    error::Read,
    format::manifest::File,
    hashing::{IdMap, IdSet},
    read::Key,
    reading::{Reading, lock},
};

/// Merging longer runs would take much memory and save little.
const MAX_RUN: usize = 1 << 21;
const BYTES_A_FILE: usize = 96;
/// Past this many hits in a file, which probe made each is not kept.
const MAX_TRACED_HITS: usize = 1024;

#[derive(Default)]
pub(crate) struct KeyIndex {
    /// The id of each file and the ordinal of its first row, ascending.
    files: Vec<(u128, u32)>,
    /// Where `files` has each id.
    slots: IdMap<usize>,
    rows: u32,
    /// An entry is the upper 32 bits of a hash, then the ordinal of its row.
    runs: Vec<Vec<u64>>,
}

fn prefix(hash: u128) -> u32 {
    (hash >> 96) as u32
}

impl KeyIndex {
    fn bytes(&self) -> usize {
        self.rows as usize * size_of::<u64>() + self.files.len() * BYTES_A_FILE
    }

    fn add(&mut self, id: u128, prefixes: &[u32]) {
        let mut run: Vec<_> =
            prefixes.iter().zip(self.rows..).map(|(hash, row)| u64::from(*hash) << 32 | u64::from(row)).collect();
        run.sort_unstable();
        while let Some(last) = self.runs.pop_if(|last| last.len() <= 2 * run.len() && last.len() + run.len() <= MAX_RUN)
        {
            run = [last, run].concat();
            // The stable sort finds the two sorted halves, and merges them.
            run.sort();
        }
        self.runs.push(run);
        self.slots.insert(id, self.files.len());
        self.files.push((id, self.rows));
        self.rows += prefixes.len() as u32;
    }

    /// The slot of a row's file, and its position there.
    fn place(&self, entry: u64) -> (usize, u32) {
        let slot = self.files.partition_point(|(_, first)| *first <= entry as u32) - 1;
        (slot, entry as u32 - self.files[slot].1)
    }

    fn retain(&mut self, live: &IdSet) {
        let mut runs = std::mem::take(&mut self.runs);
        let mut kept = Self::default();
        let ends = self.files.iter().skip(1).map(|(_, first)| *first).chain([self.rows]);
        let mut moved = Vec::new();
        for (&(id, first), end) in self.files.iter().zip(ends) {
            moved.push(live.contains(&id).then_some(kept.rows));
            if live.contains(&id) {
                kept.slots.insert(id, kept.files.len());
                kept.files.push((id, kept.rows));
                kept.rows += end - first;
            }
        }
        for run in &mut runs {
            run.retain_mut(|entry| {
                let (slot, position) = self.place(*entry);
                moved[slot].map(|first| *entry = *entry >> 32 << 32 | u64::from(first + position)).is_some()
            });
            run.shrink_to_fit();
        }
        runs.retain(|run| !run.is_empty());
        *self = Self { runs, ..kept };
    }
}

/// The rows of one file that may have a key that was asked for.
#[derive(Default)]
pub(super) struct Hits {
    positions: RoaringBitmap,
    /// Each position with the probe that found it.
    traced: Vec<(u32, u128)>,
}

impl Hits {
    fn push(&mut self, position: u32, probe: u128) {
        self.positions.insert(position);
        if self.traced.len() <= MAX_TRACED_HITS {
            self.traced.push((position, probe));
        }
    }

    /// May leave out the rows that only unwanted probes found.
    pub fn part(self, file: &File, wanted: impl Fn(u128) -> bool) -> Part<'_> {
        if self.traced.len() > MAX_TRACED_HITS {
            return Part { file, positions: self.positions };
        }
        Part {
            file,
            positions: self.traced.into_iter().filter(|(_, probe)| wanted(*probe)).map(|(at, _)| at).collect(),
        }
    }
}

/// A table's index of some fields.
pub(super) struct Locator<'a> {
    reading: &'a Reading,
    fields: &'a [i32],
    signature: u128,
    index: Arc<Mutex<KeyIndex>>,
}

impl<'a> Locator<'a> {
    /// Forgets the files that are not in `contents`, once they take much of the room.
    pub fn new(reading: &'a Reading, fields: &'a [i32], contents: &Contents) -> Read<Self> {
        let (signature, caches) = (reading.signature(fields), &reading.table.caches);
        let shared = caches.indexes.get_or_load(signature, || Ok((Arc::default(), 0)))?;
        let mut index = lock(&shared);
        let live: u64 = contents.data().filter(|file| index.slots.contains_key(&file.id)).map(|file| file.rows).sum();
        let dead = u64::from(index.rows).saturating_sub(live);
        if dead > live.max(1 << 16) || (dead > live / 8 && index.bytes() > caches.index_bytes / 4 * 3) {
            index.retain(&contents.data().map(|file| file.id).collect());
            caches.indexes.insert(signature, shared.clone(), index.bytes());
        }
        drop(index);
        Ok(Self { reading, fields, signature, index: shared })
    }

    /// The rows of `files` whose hash may be among `probes`. A file that is not in the index is read, unless `may_hold`
    /// rules it out.
    pub fn locate<'f>(
        &self,
        files: &[&'f File],
        mut probes: Vec<u128>,
        may_hold: impl Fn(&File) -> bool,
    ) -> Read<Vec<(&'f File, Hits)>> {
        probes.sort_unstable();
        probes.dedup();
        let index = lock(&self.index);
        let mut hits: IdMap<Hits> = IdMap::default();
        for (run, probe) in index.runs.iter().flat_map(|run| probes.iter().map(move |probe| (run, *probe))) {
            let from = run.partition_point(|entry| ((entry >> 32) as u32) < prefix(probe));
            for entry in run[from..].iter().take_while(|entry| (*entry >> 32) as u32 == prefix(probe)) {
                let (slot, position) = index.place(*entry);
                hits.entry(index.files[slot].0).or_default().push(position, probe);
            }
        }
        let mut unread: Vec<_> = files.iter().copied().filter(|file| !index.slots.contains_key(&file.id)).collect();
        drop(index);
        let mut found: Vec<_> = files.iter().filter_map(|file| Some((*file, hits.remove(&file.id)?))).collect();

        let mut seen = IdSet::default();
        unread.retain(|file| may_hold(file) && seen.insert(file.id));
        let search = |file: &&File| {
            let mut hits = Hits::default();
            self.read(file, |position, key| {
                let from = probes.partition_point(|probe| probe >> 64 < key.hash >> 64);
                let same = probes[from..].iter().take_while(|probe| *probe >> 64 == key.hash >> 64);
                same.for_each(|probe| hits.push(position, *probe));
            })?;
            Ok(hits)
        };
        let searched = self.reading.each(&unread, |file| file.extent(), search)?;
        found.extend(unread.into_iter().zip(searched).filter(|(_, hits)| !hits.positions.is_empty()));
        Ok(found)
    }

    /// Visits the key of every row of a file, and adds the file to the index if there is room.
    pub fn read(&self, file: &File, mut visit: impl FnMut(u32, &Key)) -> Read<()> {
        file.check()?;
        let caches = &self.reading.table.caches;
        let wanted = |index: &KeyIndex| {
            !index.slots.contains_key(&file.id)
                && index.bytes() + file.rows as usize * size_of::<u64>() <= caches.index_bytes
        };
        let (mut key, mut prefixes) = (Key::default(), wanted(&lock(&self.index)).then(Vec::new));
        self.reading.scan(file, self.fields, &file.all_positions(), |batch| {
            for (row, position) in batch.positions.iter().enumerate() {
                batch.key(row, self.fields.len(), &mut key);
                prefixes.iter_mut().for_each(|prefixes| prefixes.push(prefix(key.hash)));
                visit(*position, &key);
            }
            Ok(())
        })?;
        let mut index = lock(&self.index);
        if let Some(prefixes) = prefixes.filter(|_| wanted(&index)) {
            index.add(file.id, &prefixes);
            caches.indexes.insert(self.signature, self.index.clone(), index.bytes());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_places_when_other_files_are_forgotten() {
        let mut index = KeyIndex::default();
        for (id, prefixes) in [(1, &[10, 11][..]), (2, &[]), (3, &[30, 10, 31]), (4, &[40]), (5, &[10])] {
            index.add(id, prefixes);
        }
        index.retain(&[2, 3, 5].into_iter().collect());
        let row = |entry: &u64| (entry >> 32, index.files[index.place(*entry).0].0, index.place(*entry).1);
        let mut rows: Vec<_> = index.runs.iter().flatten().map(row).collect();
        rows.sort();
        assert_eq!(rows, [(10, 3, 1), (10, 5, 0), (30, 3, 0), (31, 3, 2)]);
        assert!(index.runs.iter().all(|run| run.is_sorted()));
    }
}
