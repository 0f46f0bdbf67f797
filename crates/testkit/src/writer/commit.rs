//! The changes that make one snapshot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, NestedField, PrimitiveType, Struct};
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use super::files::{self, Cells, Layout};
use super::manifests::{Content, Draft, Entry};
use super::{RustTable, list, puffin};
use crate::Row;

const PATH_FIELD_ID: i32 = i32::MAX - 101;
const POSITION_FIELD_ID: i32 = i32::MAX - 102;

/// How rows are deleted. Format version 1 has only copy-on-write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    CopyOnWrite,
    /// Position delete files, or deletion vectors from version 3 on.
    Position,
    /// One equality delete file for all partitions. It spares rows that the same commit adds.
    Equality,
    /// An equality delete file in each partition that has a matching row.
    PartitionEquality,
}

/// Steps take effect in order: `table.begin().delete(Deletes::Position, &keys).add(&rows).commit()` is an upsert.
#[must_use]
pub struct Commit<'a> {
    table: &'a mut RustTable,
    branch: String,
    draft: Draft,
    layout: Arc<Layout>,
    live: Vec<Arc<Entry>>,
    operation: Option<&'static str>,
}

impl<'a> Commit<'a> {
    pub(super) fn new(table: &'a mut RustTable, branch: &str) -> Self {
        let parent = table.reference(branch);
        let sequence = table.next("last-sequence-number", (table.format_version > 1).into());
        let draft = Draft { id: rand::random_range(1..i64::MAX), parent, sequence };
        let live = parent.iter().flat_map(|parent| table.trees[parent].entries()).cloned().collect();
        Self { layout: table.layout(), table, branch: branch.into(), draft, live, operation: None }
    }

    /// Chooses the snapshot's id, which is otherwise random. It must be the first step.
    pub fn with_id(mut self, id: i64) -> Self {
        assert!(self.operation.is_none(), "files already carry the random id");
        self.draft.id = id;
        self
    }

    /// Adds one file to each partition that the rows fall in.
    #[expect(clippy::should_implement_trait, reason = "it adds rows, not commits")]
    pub fn add(mut self, rows: &[Row]) -> Self {
        self.write_rows(rows.iter().map(|row| self.layout.cells(row)).collect());
        self.did("append")
    }

    /// Adds one file to an unpartitioned table, quickly. See [`RustTable::arrow_schema`].
    pub fn add_batch(mut self, batch: &RecordBatch) -> Self {
        assert!(self.layout.spec.fields().is_empty(), "the table is partitioned");
        self.write_data(batch, Struct::empty());
        self.did("append")
    }

    /// Removes every file.
    pub fn clear(mut self) -> Self {
        self.live.clear();
        self.did("delete")
    }

    /// Deletes the rows that equal any of `matching` in the columns that those have, NULL being equal to NULL.
    pub fn delete(mut self, how: Deletes, matching: &[Row]) -> Self {
        assert!(how == Deletes::CopyOnWrite || self.table.format_version > 1, "version 1 has no delete files");
        let matching: Vec<Cells> = matching.iter().map(|row| self.layout.cells(row)).collect();
        let fields: Vec<i32> = matching.first().expect("something to match").keys().copied().collect();
        let values: HashSet<Vec<Value>> = matching.iter().map(|row| pick(row, &fields)).collect();
        match how {
            Deletes::Equality => self.write_equality(self.table.unpartitioned_layout(), Struct::empty(), &matching),
            Deletes::PartitionEquality => {
                for hits in by_partition(self.find(&fields, &values)) {
                    self.write_equality(hits[0].0.layout.clone(), hits[0].0.file.partition().clone(), &matching);
                }
            }
            Deletes::Position if self.table.format_version >= 3 => self.write_vectors(self.find(&fields, &values)),
            Deletes::Position => {
                by_partition(self.find(&fields, &values)).into_iter().for_each(|hits| self.write_positions(hits));
            }
            Deletes::CopyOnWrite => {
                for (entry, positions) in self.find(&fields, &values) {
                    let mut rows = self.take_rows(&entry);
                    rows.retain(|position, _| !positions.contains(*position));
                    self.write_rows(rows.into_values().collect());
                }
            }
        }
        self.did("delete")
    }

    /// Rewrites the live rows of up to `files` data files as one file a partition. If that is all of them, the delete
    /// files go too.
    pub fn compact(mut self, files: usize) -> Self {
        let data = self.data_files();
        let rows = data.iter().rev().take(files).flat_map(|entry| self.take_rows(entry).into_values()).collect();
        if files >= data.len() {
            self.live.clear();
        }
        self.write_rows(rows);
        self.did("replace")
    }

    /// Makes the snapshot the head of its branch.
    pub async fn commit(mut self) -> i64 {
        self.write_snapshot().await;
        self.table.set_branch(&self.branch, self.draft.id).await;
        self.draft.id
    }

    /// Adds the snapshot to the table, but to no branch.
    pub async fn stage(mut self) -> i64 {
        self.write_snapshot().await;
        self.table.publish().await;
        self.draft.id
    }

    fn did(mut self, operation: &'static str) -> Self {
        self.operation =
            Some(if self.operation.is_none_or(|so_far| so_far == operation) { operation } else { "overwrite" });
        self
    }

    async fn write_snapshot(&mut self) {
        let first_row_id = self.table.next("next-row-id", 0);
        let tree = self.draft.write(self.table, &self.live).await;
        let records: u64 = self.data_files().iter().map(|entry| entry.file.record_count()).sum();
        let mut snapshot = json!({
            "snapshot-id": self.draft.id, "timestamp-ms": self.table.now(), "manifest-list": tree.list,
            "schema-id": self.layout.schema.schema_id(),
            "summary": {"operation": self.operation.unwrap_or("append"), "total-records": records.to_string()},
        });
        if let Some(parent) = self.draft.parent {
            snapshot["parent-snapshot-id"] = parent.into();
        }
        if self.table.format_version >= 2 {
            snapshot["sequence-number"] = self.draft.sequence.into();
        }
        if self.table.format_version >= 3 {
            snapshot["first-row-id"] = first_row_id.into();
            snapshot["added-rows"] = (self.table.next("next-row-id", 0) - first_row_id).into();
        }
        list(&mut self.table.metadata, "snapshots").push(snapshot);
        self.table.trees.insert(self.draft.id, tree);
    }

    fn data_files(&self) -> Vec<Arc<Entry>> {
        self.live.iter().filter(|entry| entry.is_data()).cloned().collect()
    }

    /// The live rows that match, by data file.
    fn find(&self, fields: &[i32], values: &HashSet<Vec<Value>>) -> Vec<Hit> {
        let search = |entry: Arc<Entry>| {
            let rows = self.live_rows(&entry, |id| fields.contains(&id)).into_iter();
            let matches = rows.filter(|(_, row)| values.contains(&pick(row, fields)));
            let positions: RoaringTreemap = matches.map(|(position, _)| position).collect();
            (!positions.is_empty()).then_some((entry, positions))
        };
        self.data_files().into_iter().filter_map(search).collect()
    }

    /// By position.
    fn live_rows(&self, data: &Entry, wanted: impl Fn(i32) -> bool) -> BTreeMap<u64, Cells> {
        let deleted = self.deleted_positions(data);
        let applies = |delete: &&Arc<Entry>| {
            delete.sequence > data.sequence && (delete.layout.spec.fields().is_empty() || delete.shares_partition(data))
        };
        let equalities = self.live.iter().filter(applies).filter_map(|delete| match &delete.content {
            Content::Equal { fields, values } => Some((fields, values)),
            _ => None,
        });
        let equalities: Vec<_> = equalities.collect();
        let needed = |id| wanted(id) || equalities.iter().any(|(fields, _)| fields.contains(&id));
        let is_live = |(position, row): &(u64, Cells)| {
            !deleted.contains(*position)
                && !equalities.iter().any(|(fields, values)| values.contains(&pick(row, fields)))
        };
        (0..).zip(files::read(data.file.file_path(), needed)).filter(is_live).collect()
    }

    fn deleted_positions(&self, data: &Entry) -> RoaringTreemap {
        let each = self.live.iter().filter_map(|delete| match &delete.content {
            Content::Positions(by_file) => by_file.get(data.file.file_path()),
            _ => None,
        });
        each.fold(RoaringTreemap::new(), |all, positions| all | positions)
    }

    /// Removes a data file, and returns its live rows.
    fn take_rows(&mut self, data: &Arc<Entry>) -> BTreeMap<u64, Cells> {
        let rows = self.live_rows(data, |_| true);
        self.live.retain(|entry| !Arc::ptr_eq(entry, data));
        self.remove_vector(data);
        rows
    }

    fn remove_vector(&mut self, data: &Entry) {
        self.live.retain(|entry| entry.file.referenced_data_file().as_deref() != Some(data.file.file_path()));
    }

    fn write_rows(&mut self, rows: Vec<Cells>) {
        let layout = self.layout.clone();
        let placed = rows.iter().map(|row| (layout.partition(row), row)).collect();
        for group in group(placed, |(a, _), (b, _)| a == b) {
            let rows: Vec<&Cells> = group.iter().map(|(_, row)| *row).collect();
            self.write_data(&files::batch(layout.schema.as_struct().fields(), &rows), group[0].0.clone());
        }
    }

    fn write_data(&mut self, batch: &RecordBatch, partition: Struct) {
        self.record(self.write_file(batch), Content::Rows, self.layout.clone(), partition);
    }

    fn write_equality(&mut self, layout: Arc<Layout>, partition: Struct, matching: &[Cells]) {
        let fields: Vec<i32> = matching[0].keys().copied().collect();
        let columns: Vec<_> = fields.iter().filter_map(|id| self.layout.schema.field_by_id(*id).cloned()).collect();
        let mut file = self.write_file(&files::batch(&columns, &matching.iter().collect::<Vec<_>>()));
        file.equality_ids(Some(fields.clone()));
        let values = matching.iter().map(|row| pick(row, &fields)).collect();
        self.record(file, Content::Equal { fields, values }, layout, partition);
    }

    /// One file, for hits that share a partition.
    fn write_positions(&mut self, mut hits: Vec<Hit>) {
        hits.sort_by(|(a, _), (b, _)| a.file.file_path().cmp(b.file.file_path()));
        let mut rows = Vec::new();
        for (entry, positions) in &hits {
            let path = json!(entry.file.file_path());
            rows.extend(
                positions.iter().map(|at| Cells::from([(PATH_FIELD_ID, path.clone()), (POSITION_FIELD_ID, at.into())])),
            );
        }
        let columns = [
            NestedField::required(PATH_FIELD_ID, "file_path", PrimitiveType::String.into()).into(),
            NestedField::required(POSITION_FIELD_ID, "pos", PrimitiveType::Long.into()).into(),
        ];
        let file = self.write_file(&files::batch(&columns, &rows.iter().collect::<Vec<_>>()));
        let (layout, partition) = (hits[0].0.layout.clone(), hits[0].0.file.partition().clone());
        let by_file = hits.into_iter().map(|(entry, positions)| (entry.file.file_path().into(), positions));
        self.record(file, Content::Positions(by_file.collect()), layout, partition);
    }

    /// A data file has at most one vector, so a new one takes in the old.
    fn write_vectors(&mut self, mut hits: Vec<Hit>) {
        for (entry, positions) in &mut hits {
            *positions |= self.deleted_positions(entry);
            self.remove_vector(entry);
        }
        let (bytes, places) = puffin::encode(hits.iter().map(|(entry, positions)| (entry.file.file_path(), positions)));
        let path = self.table.new_path("puffin");
        std::fs::write(files::local(&path), &bytes).expect("the Puffin file is written");
        for ((entry, positions), (offset, length)) in hits.into_iter().zip(places) {
            let (mut file, data_path) = (DataFileBuilder::default(), entry.file.file_path().to_owned());
            file.file_path(path.clone()).file_format(DataFileFormat::Puffin).file_size_in_bytes(bytes.len() as u64);
            file.record_count(positions.len()).referenced_data_file(Some(data_path.clone()));
            file.content_offset(Some(offset)).content_size_in_bytes(Some(length));
            let content = Content::Positions(HashMap::from([(data_path, positions)]));
            self.record(file, content, entry.layout.clone(), entry.file.partition().clone());
        }
    }

    fn write_file(&self, batch: &RecordBatch) -> DataFileBuilder {
        files::write(&self.table.new_path("parquet"), batch, self.table.row_group_size)
    }

    fn record(&mut self, mut file: DataFileBuilder, content: Content, layout: Arc<Layout>, partition: Struct) {
        file.partition(partition).partition_spec_id(layout.spec.spec_id()).content(match content {
            Content::Rows => DataContentType::Data,
            Content::Positions(_) => DataContentType::PositionDeletes,
            Content::Equal { .. } => DataContentType::EqualityDeletes,
        });
        let (file, Draft { id: snapshot, sequence, .. }) = (file.build().expect("a full description"), self.draft);
        self.live.push(Arc::new(Entry { file, content, layout, snapshot, sequence }));
    }
}

/// Positions in a data file.
type Hit = (Arc<Entry>, RoaringTreemap);

fn by_partition(hits: Vec<Hit>) -> Vec<Vec<Hit>> {
    group(hits, |(a, _), (b, _)| a.shares_partition(b))
}

/// Keeps the order, so that a seed always gives the same files.
fn group<T>(items: Vec<T>, alike: impl Fn(&T, &T) -> bool) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| alike(&group[0], &item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

fn pick(row: &Cells, fields: &[i32]) -> Vec<Value> {
    fields.iter().map(|id| row.get(id).cloned().unwrap_or_default()).collect()
}
