//! The manifests of a snapshot. As with real writers, those that a commit does not touch are carried over.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, Literal, ManifestFile, ManifestListWriter, ManifestWriterBuilder, PrimitiveLiteral,
    UNASSIGNED_SEQUENCE_NUMBER,
};
use roaring::RoaringTreemap;
use serde_json::Value;

use super::RustTable;
use super::files::{Layout, local};

/// A live file.
pub(super) struct Entry {
    pub file: DataFile,
    pub content: Content,
    pub layout: Arc<Layout>,
    pub snapshot: i64,
    pub sequence: i64,
}

pub(super) enum Content {
    Rows,
    /// By the path of the data file.
    Positions(HashMap<String, RoaringTreemap>),
    Equal {
        fields: Vec<i32>,
        values: HashSet<Vec<Value>>,
    },
}

impl Entry {
    pub fn is_data(&self) -> bool {
        matches!(self.content, Content::Rows)
    }

    pub fn shares_partition(&self, other: &Self) -> bool {
        // A value is the same before and after its column's promotion.
        let widen = |value: Option<&Literal>| match value {
            Some(Literal::Primitive(PrimitiveLiteral::Int(int))) => Some(Literal::long(*int)),
            other => other.cloned(),
        };
        self.layout.spec.spec_id() == other.layout.spec.spec_id()
            && self.file.partition().iter().map(widen).eq(other.file.partition().iter().map(widen))
    }
}

struct Manifest {
    file: ManifestFile,
    entries: Vec<Arc<Entry>>,
}

/// The files of one snapshot.
pub(super) struct Tree {
    pub parent: Option<i64>,
    pub list: String,
    manifests: Vec<Arc<Manifest>>,
}

impl Tree {
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.manifests.iter().flat_map(|manifest| &manifest.entries)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let manifests = self.manifests.iter().map(|manifest| manifest.file.manifest_path.as_str());
        self.entries().map(|entry| entry.file.file_path()).chain(manifests).chain([self.list.as_str()])
    }
}

/// A snapshot that is being written.
#[derive(Clone, Copy)]
pub(super) struct Draft {
    pub id: i64,
    pub parent: Option<i64>,
    pub sequence: i64,
}

impl Draft {
    pub async fn write(self, table: &mut RustTable, live: &[Arc<Entry>]) -> Tree {
        let mut added: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in live.iter().filter(|entry| entry.snapshot == self.id) {
            added.entry((entry.layout.id(), entry.is_data())).or_default().push(entry.clone());
        }
        let mut manifests = Vec::new();
        for entries in added.into_values() {
            manifests.push(self.manifest(table, entries, &[]).await);
        }

        let live: HashSet<usize> = live.iter().map(|entry| Arc::as_ptr(entry).addr()).collect();
        let inherited = self.parent.map(|parent| table.trees[&parent].manifests.clone()).unwrap_or_default();
        for manifest in inherited.into_iter().filter(|manifest| !manifest.entries.is_empty()) {
            let (kept, removed): (Vec<_>, Vec<_>) =
                manifest.entries.iter().cloned().partition(|entry| live.contains(&Arc::as_ptr(entry).addr()));
            manifests.push(if removed.is_empty() { manifest } else { self.manifest(table, kept, &removed).await });
        }

        let list = table.new_path("avro");
        let output = FileIO::new_with_fs().new_output(local(&list)).expect("a local path");
        let output = output.writer().await.expect("a new file");
        let mut writer = match table.format_version {
            1 => ManifestListWriter::v1(output, self.id, self.parent),
            2 => ManifestListWriter::v2(output, self.id, self.parent, self.sequence),
            _ => ManifestListWriter::v3(output, self.id, self.parent, self.sequence, Some(0)),
        };
        writer.add_manifests(manifests.iter().map(|manifest| manifest.file.clone())).expect("valid manifests");
        writer.close().await.expect("the manifest list is written");
        Tree { parent: self.parent, list, manifests }
    }

    async fn manifest(self, table: &mut RustTable, entries: Vec<Arc<Entry>>, removed: &[Arc<Entry>]) -> Arc<Manifest> {
        let first = entries.iter().chain(removed).next().expect("a manifest has an entry").clone();
        let path = table.new_path("avro");
        let output = FileIO::new_with_fs().new_output(local(&path)).expect("a local path");
        let (schema, spec) = (first.layout.schema.clone(), first.layout.spec.clone());
        let builder = ManifestWriterBuilder::new(output, Some(self.id), schema, spec);
        let mut writer = match (table.format_version, first.is_data()) {
            (1, _) => builder.build_v1(),
            (2, true) => builder.build_v2_data(),
            (2, false) => builder.build_v2_deletes(),
            (_, true) => builder.build_v3_data(),
            (_, false) => builder.build_v3_deletes(),
        };
        for entry in &entries {
            let written = if entry.snapshot == self.id {
                // Readers inherit it from the manifest list.
                writer.add_file(entry.file.clone(), UNASSIGNED_SEQUENCE_NUMBER)
            } else {
                writer.add_existing_file(entry.file.clone(), entry.snapshot, entry.sequence, Some(entry.sequence))
            };
            written.expect("a valid entry");
        }
        for entry in removed {
            writer.add_delete_file(entry.file.clone(), entry.sequence, Some(entry.sequence)).expect("a valid entry");
        }
        let mut file = writer.write_manifest_file().await.expect("the manifest is written");
        (file.manifest_path, file.sequence_number) = (path, self.sequence);
        file.min_sequence_number = entries.iter().map(|entry| entry.sequence).min().unwrap_or(self.sequence);
        if table.format_version >= 3 && first.is_data() {
            let rows = entries.iter().map(|entry| entry.file.record_count().cast_signed()).sum();
            file.first_row_id = Some((table.next("next-row-id", rows) - rows).cast_unsigned());
        }
        Arc::new(Manifest { file, entries })
    }
}
