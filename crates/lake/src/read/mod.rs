//! Chosen rows and fields of one Parquet file, in the table's current schema. It knows nothing of deletes.

mod batch;
mod cells;
pub(crate) mod encoding;
mod footer;
mod shape;
mod source;

use std::{ops::Range, sync::Arc};

pub(crate) use batch::{Batch, Key, hash_id};
pub(crate) use footer::Footer;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy},
    },
    file::metadata::ParquetMetaData,
};
use roaring::RoaringBitmap;

use self::{shape::Plan, source::Source};
use crate::{
    error::{Error, Read},
    format::manifest::File,
    reading::Reading,
};

const BATCH_BYTES: i64 = 192 << 10;
const BATCH_ROWS: i64 = 4096;

impl File {
    /// Fails for a file that cannot be read, before anything relies on its entry.
    pub fn check(&self) -> Read<()> {
        let path = &self.path;
        if let Some(format) = &self.foreign_format {
            return Err(Error::unreadable(format!(
                "{path} is in {format} format, and icesync reads only Parquet; set the table's `write.format.default` \
                 and `write.delete.format.default` to parquet, and rewrite its files"
            )));
        }
        if self.rows > u32::MAX.into() {
            return Err(Error::unreadable(format!("{path} has no valid row count below 2^32; rewrite it")));
        }
        if self.encrypted { Err(Error::encrypted(path)) } else { Ok(()) }
    }

    pub fn all_positions(&self) -> RoaringBitmap {
        let mut positions = RoaringBitmap::new();
        positions.insert_range(0..self.rows as u32);
        positions
    }

    /// For [`Reading::each`].
    pub fn extent(&self) -> (&str, u64) {
        (&self.path, self.size)
    }
}

impl Reading {
    /// Visits every row at `positions`, in order, or fails.
    pub fn scan(
        &self,
        file: &File,
        fields: &[i32],
        positions: &RoaringBitmap,
        mut visit: impl FnMut(&Batch) -> Read<()>,
    ) -> Read<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let source = Source::new(self, file)?;
        let footer = self.table.caches.footers.get_or_load(file.id, || Footer::read(&source, file))?;
        let metadata = footer.parquet.metadata();
        let plan = Plan::new(&self.table.metadata, file, footer.parquet.schema().fields(), fields)?;
        let groups = row_groups(metadata, positions, &plan.leaves);
        source.expect(footer.tail.clone(), groups.iter().map(|group| group.ranges.as_slice()));

        let mut positions = positions.iter();
        for group in groups {
            source.start(&group.ranges);
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(source.clone(), footer.parquet.clone())
                .with_projection(ProjectionMask::leaves(footer.parquet.parquet_schema(), plan.leaves.iter().copied()))
                .with_row_groups(vec![group.index])
                .with_row_selection(group.selection)
                .with_row_selection_policy(RowSelectionPolicy::Selectors)
                .with_batch_size(group.batch_rows)
                .build();
            for rows in reader.map_err(|error| source.explain(error))? {
                self.go_on()?;
                let rows = rows.map_err(|error| source.explain(error))?;
                let positions = positions.by_ref().take(rows.num_rows()).collect();
                visit(&Batch { positions, columns: plan.cells(file, rows)? })?;
            }
        }
        positions.next().map_or(Ok(()), |_| Err(Error::damaged(&file.path, "it has fewer rows than its footer says")))
    }
}

struct RowGroup {
    index: usize,
    selection: RowSelection,
    /// For each column, the bytes that hold the selected rows.
    ranges: Vec<Vec<Range<u64>>>,
    batch_rows: usize,
}

fn row_groups(metadata: &Arc<ParquetMetaData>, positions: &RoaringBitmap, leaves: &[usize]) -> Vec<RowGroup> {
    let (mut groups, mut end) = (Vec::new(), 0);
    for (index, group) in metadata.row_groups().iter().enumerate() {
        let rows = end..end + group.num_rows() as u32;
        end = rows.end;
        let (selected, total) = (positions.range_cardinality(rows.clone()) as usize, rows.len());
        let selection = match selected {
            0 => continue,
            _ if selected == total => RowSelection::from_consecutive_ranges(std::iter::once(0..total), total),
            _ => {
                let singles = positions.range(rows.clone()).map(|position| (position - rows.start) as usize);
                RowSelection::from_consecutive_ranges(singles.map(|row| row..row + 1), total)
            }
        };
        let ranges = leaves.iter().map(|&leaf| {
            let (start, length) = group.column(leaf).byte_range();
            let pages = metadata.offset_index().and_then(|groups| Some(groups.get(index)?.get(leaf)?.page_locations()));
            match pages.and_then(|pages| Some((pages.first()?.offset as u64, pages))) {
                // A dictionary lies before the first page.
                Some((first, pages)) => std::iter::once(start..first).chain(selection.scan_ranges(pages)).collect(),
                None => std::iter::once(start..start + length).collect(),
            }
        });
        let bytes: i64 = leaves.iter().map(|&leaf| group.column(leaf).uncompressed_size()).sum();
        let batch_rows = (BATCH_BYTES / (bytes / total as i64).max(1)).clamp(1, BATCH_ROWS) as usize;
        groups.push(RowGroup { index, ranges: ranges.collect(), selection, batch_rows });
    }
    groups
}
