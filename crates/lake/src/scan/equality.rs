//! Equality delete files, as sets of hashes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{
    error::{Error, Read},
    format::manifest::{Content, File},
    hashing::{IdMap, fingerprint},
    read::Key,
    reading::Reading,
};

/// The scope of deletes that were written without a partition, and apply to all.
const GLOBAL: u128 = 0;
const MAX_DELETED_ROWS: u64 = 50_000_000;

/// Delete files that compare the same columns.
pub(super) struct Comparison<'a> {
    /// In the key's order if they are the key's, so that a row has one hash for both.
    pub fields: Vec<i32>,
    /// By scope, the newest first.
    scopes: IdMap<Vec<&'a File>>,
}

impl<'a> Comparison<'a> {
    /// Those among `deletes` that apply to some of the `data` files.
    pub fn group(reading: &Reading, deletes: impl Iterator<Item = &'a File>, data: &[&File]) -> Vec<Self> {
        let mut by_ids: BTreeMap<&[i32], Vec<&File>> = BTreeMap::new();
        for file in deletes {
            if let Content::Equality(ids) = &file.content {
                by_ids.entry(ids).or_default().push(file);
            }
        }
        if by_ids.is_empty() {
            return Vec::new();
        }
        let mut oldest: IdMap<i64> = IdMap::default();
        for (scope, file) in data.iter().flat_map(|file| [(GLOBAL, file), (file.partition_id, file)]) {
            oldest.entry(scope).and_modify(|oldest| *oldest = file.sequence.min(*oldest)).or_insert(file.sequence);
        }
        let is_global = |file: &File| match reading.table.metadata.spec(file.spec_id) {
            Some(spec) => spec.fields.iter().all(|field| field.transform == "void"),
            None => file.partition.is_empty(),
        };
        let comparisons = by_ids.into_iter().map(|(ids, mut files)| {
            let is_key = ids.len() == reading.key().len() && reading.key().iter().all(|id| ids.contains(id));
            let mut scopes: IdMap<Vec<&File>> = IdMap::default();
            files.sort_by_key(|file| std::cmp::Reverse(file.sequence));
            for file in files {
                let scope = if is_global(file) { GLOBAL } else { file.partition_id };
                if oldest.get(&scope).is_some_and(|oldest| file.sequence > *oldest) {
                    scopes.entry(scope).or_default().push(file);
                }
            }
            Self { fields: if is_key { reading.key() } else { ids }.to_vec(), scopes }
        });
        comparisons.filter(|comparison| !comparison.scopes.is_empty()).collect()
    }

    pub fn files(&self) -> Vec<&'a File> {
        self.scopes.values().flatten().copied().collect()
    }

    /// Unlike a position delete, an equality delete spares the rows of its own commit.
    pub fn applies_to(&self, file: &File) -> bool {
        let newest = |scope| self.scopes.get(&scope)?.first();
        [GLOBAL, file.partition_id].into_iter().filter_map(newest).any(|delete| delete.sequence > file.sequence)
    }

    /// The sorted hashes of the rows of each of [`Self::files`].
    pub fn hashes(&self, reading: &Reading) -> Read<Vec<Arc<[u128]>>> {
        let files = self.files();
        if files.iter().map(|file| file.rows).fold(0, u64::saturating_add) > MAX_DELETED_ROWS {
            return Err(Error::unreadable(format!(
                "table `{}` has more than {MAX_DELETED_ROWS} live equality deletes; compact it",
                reading.table.name
            )));
        }
        let signature = reading.signature(&self.fields);
        let load = |file: &&File| {
            let (mut hashes, mut key) = (Vec::new(), Key::default());
            reading.scan(file, &self.fields, &file.all_positions(), |batch| {
                hashes.extend((0..batch.len()).map(|row| {
                    batch.key(row, self.fields.len(), &mut key);
                    key.hash
                }));
                Ok(())
            })?;
            hashes.sort_unstable();
            let bytes = size_of_val(hashes.as_slice());
            Ok((hashes.into(), bytes))
        };
        reading.cached(&reading.table.caches.equalities, &files, |file| file.id ^ signature, |file| file.extent(), load)
    }

    pub fn load(self, reading: &Reading) -> Read<Equalities<'a>> {
        let mut hashes = self.hashes(reading)?.into_iter();
        let scope = |files: &Vec<&File>| {
            let files: Vec<_> = files.iter().map(|file| file.sequence).zip(hashes.by_ref()).collect();
            let rows = files.iter().map(|(_, hashes)| hashes.len()).sum();
            Scope { files, rows, searches: AtomicUsize::new(0), merged: OnceLock::new() }
        };
        let scopes = self.scopes.keys().copied().zip(self.scopes.values().map(scope)).collect();
        Ok(Equalities { comparison: self, scopes })
    }
}

/// A comparison with the rows of its files.
pub(super) struct Equalities<'a> {
    pub comparison: Comparison<'a>,
    scopes: IdMap<Scope>,
}

impl Equalities<'_> {
    pub fn delete(&self, file: &File, hash: u128) -> bool {
        let mut scopes = [GLOBAL, file.partition_id].into_iter().filter_map(|scope| self.scopes.get(&scope));
        scopes.any(|scope| scope.deletes(file.sequence, hash))
    }
}

struct Scope {
    /// Sequence numbers and hashes, the newest first.
    files: Vec<(i64, Arc<[u128]>)>,
    rows: usize,
    searches: AtomicUsize,
    /// Each hash with the newest sequence number that deletes it.
    merged: OnceLock<Vec<([u8; 16], i64)>>,
}

impl Scope {
    /// A few rows are looked for file by file. Once that has cost as much as merging the files would, they are merged,
    /// so that neither a small commit nor a full scan pays rows times files.
    fn deletes(&self, sequence: i64, hash: u128) -> bool {
        if self.files.len() > 1 && self.searches.load(Ordering::Relaxed) > 4 * self.rows {
            let merged = self.merged.get_or_init(|| self.merge());
            let found = merged.binary_search_by_key(&hash, |(hash, _)| u128::from_le_bytes(*hash));
            return found.is_ok_and(|at| merged[at].1 > sequence);
        }
        let newer = &self.files[..self.files.partition_point(|(newer, _)| *newer > sequence)];
        let found = newer.iter().position(|(_, hashes)| hashes.binary_search(&hash).is_ok());
        self.searches.fetch_add(found.unwrap_or(newer.len()), Ordering::Relaxed);
        found.is_some()
    }

    fn merge(&self) -> Vec<([u8; 16], i64)> {
        let mut merged = Vec::with_capacity(self.rows);
        for (sequence, hashes) in &self.files {
            merged.extend(hashes.iter().map(|hash| (hash.to_le_bytes(), *sequence)));
        }
        merged.sort_unstable_by_key(|(hash, sequence)| (u128::from_le_bytes(*hash), -sequence));
        merged.dedup_by_key(|(hash, _)| *hash);
        merged
    }
}

impl Reading {
    /// Changes with whatever changes the hashes of these fields' values, such as a float that becomes a double.
    pub(super) fn signature(&self, fields: &[i32]) -> u128 {
        let ty =
            |id: &i32| self.table.metadata.path_to(*id)?.last().map(|field| (field.ty.is("unknown"), field.ty.kind()));
        fingerprint((self.table.metadata.identity, fields, fields.iter().map(ty).collect::<Vec<_>>()))
    }
}
