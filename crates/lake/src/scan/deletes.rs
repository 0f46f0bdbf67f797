//! Which rows of a snapshot are live.

use roaring::RoaringBitmap;

use super::{
    Contents, Part,
    equality::{Comparison, Equalities},
    positions,
};
use crate::{error::Read, format::manifest::File, hashing::IdMap, read::Key, reading::Reading};

/// A snapshot's deletes, as far as they concern some of its data files.
pub(super) struct Deletes<'a> {
    positions: IdMap<RoaringBitmap>,
    equalities: Vec<Equalities<'a>>,
}

impl<'a> Deletes<'a> {
    pub fn load(reading: &Reading, contents: &'a Contents, data: &[&File]) -> Read<Self> {
        data.iter().try_for_each(|file| file.check())?;
        let comparisons = Comparison::group(reading, contents.deletes(), data);
        Ok(Self {
            positions: positions::deleted(reading, contents.deletes(), data)?,
            equalities: comparisons.into_iter().map(|comparison| comparison.load(reading)).collect::<Read<_>>()?,
        })
    }

    /// Whether a row with this hash of `fields` would be deleted, which takes no reading.
    pub fn would_delete(&self, fields: &[i32], file: &File, hash: u128) -> bool {
        self.equalities.iter().any(|equalities| equalities.comparison.fields == fields && equalities.delete(file, hash))
    }

    pub fn positions(&self, file: &File) -> RoaringBitmap {
        self.positions.get(&file.id).cloned().unwrap_or_default()
    }

    /// The live rows of a part.
    pub fn live<'f>(&self, reading: &Reading, part: &Part<'f>) -> Read<Part<'f>> {
        let file = part.file;
        let mut positions = &part.positions - self.positions(file);
        for equalities in self.equalities.iter().filter(|equalities| equalities.comparison.applies_to(file)) {
            let (fields, mut key, mut deleted) = (&equalities.comparison.fields, Key::default(), RoaringBitmap::new());
            reading.scan(file, fields, &positions, |batch| {
                for (row, position) in batch.positions.iter().enumerate() {
                    batch.key(row, fields.len(), &mut key);
                    if equalities.delete(file, key.hash) {
                        deleted.insert(*position);
                    }
                }
                Ok(())
            })?;
            positions -= deleted;
        }
        Ok(Part { file, positions })
    }

    pub fn live_of_each<'f>(&self, reading: &Reading, parts: &[Part<'f>]) -> Read<Vec<Part<'f>>> {
        if self.equalities.is_empty() {
            return parts.iter().map(|part| self.live(reading, part)).collect();
        }
        reading.each(parts, Part::extent, |part| self.live(reading, part))
    }
}
