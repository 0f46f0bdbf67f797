//! Questions about whole snapshots: which files and rows are live, where a key is, and what changed.

mod bounds;
mod changes;
mod contents;
mod deletes;
mod equality;
mod index;
mod positions;
mod rows;
mod tally;
mod twins;

pub(crate) use changes::{changes, written_after};
pub(crate) use contents::Contents;
pub(crate) use index::KeyIndex;
pub(crate) use positions::DeletedPositions;
use roaring::RoaringBitmap;
pub(crate) use rows::rows;

use crate::format::manifest::File;

/// Some rows of a data file.
struct Part<'a> {
    file: &'a File,
    positions: RoaringBitmap,
}

impl<'a> Part<'a> {
    fn whole(file: &'a File) -> Self {
        Self { file, positions: file.all_positions() }
    }

    fn extent(&self) -> (&str, u64) {
        self.file.extent()
    }
}
