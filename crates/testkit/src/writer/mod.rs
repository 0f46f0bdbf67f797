//! A fast table writer for long histories and benchmarks, with the kinds of change that pyiceberg cannot write.
//!
//! It writes the table's metadata by hand from the Iceberg specification. Columns are flat, and of type `boolean`,
//! `int`, `long`, `double` or `string`.

mod commit;
mod files;
mod manifests;
mod puffin;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

pub use commit::{Commit, Deletes};
use files::Layout;
use manifests::Tree;
use serde_json::{Value, json};

use crate::database::items;
use crate::{Row, SqlCatalog};

const FIRST_PARTITION_FIELD_ID: i64 = 1000;

/// It must be the table's only writer.
pub struct RustTable {
    pub name: String,
    pub format_version: u8,
    /// The most rows in one row group.
    pub row_group_size: usize,
    catalog: SqlCatalog,
    folder: PathBuf,
    metadata: Value,
    trees: BTreeMap<i64, Tree>,
}

impl RustTable {
    /// `columns` reads like `id long, body string`. The table is unpartitioned, and replaces any other of its name.
    pub async fn create(catalog: &SqlCatalog, name: &str, format_version: u8, columns: &str) -> Self {
        let uuid = uuid::Uuid::new_v4().to_string();
        let folder = catalog.folder().join("warehouse").join(&uuid);
        fs::create_dir_all(&folder).expect("the table's folder is made");
        let fields: Vec<Value> = columns.split(',').zip(1..).map(|(column, id)| field(id, column)).collect();
        let metadata = json!({
            "format-version": format_version, "table-uuid": uuid, "location": format!("{}{}", catalog.root, folder.display()),
            "last-updated-ms": 0, "last-sequence-number": 0, "next-row-id": 0, "last-column-id": fields.len(),
            "current-schema-id": 0, "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
            "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": FIRST_PARTITION_FIELD_ID - 1,
            "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {}, "refs": {}, "snapshots": [], "snapshot-log": [],
        });
        let (name, catalog, trees) = (name.into(), catalog.clone(), BTreeMap::new());
        let mut table = Self { name, format_version, row_group_size: 1 << 20, catalog, folder, metadata, trees };
        table.publish().await;
        table
    }

    /// Begins a snapshot on top of `main`.
    pub fn begin(&mut self) -> Commit<'_> {
        self.begin_on("main")
    }

    pub fn begin_on(&mut self, branch: &str) -> Commit<'_> {
        Commit::new(self, branch)
    }

    pub async fn append(&mut self, rows: &[Row]) -> i64 {
        self.begin().add(rows).commit().await
    }

    /// The snapshot that a branch or tag names.
    pub fn reference(&self, name: &str) -> Option<i64> {
        self.metadata["refs"][name]["snapshot-id"].as_i64()
    }

    /// Every snapshot that has not expired, oldest first.
    pub fn snapshots(&self) -> Vec<i64> {
        items(&self.metadata["snapshots"]).iter().filter_map(|snapshot| snapshot["snapshot-id"].as_i64()).collect()
    }

    /// The head of a branch, then its ancestors as far as they have not expired.
    pub fn ancestors(&self, branch: &str) -> Vec<i64> {
        let parent = |id: &i64| self.trees[id].parent.filter(|parent| self.trees.contains_key(parent));
        std::iter::successors(self.reference(branch), parent).collect()
    }

    /// The schema of batches for [`Commit::add_batch`].
    pub fn arrow_schema(&self) -> arrow_schema::SchemaRef {
        files::arrow_schema(self.layout().schema.as_struct().fields())
    }

    /// Creates a branch, rolls it back or fast-forwards it.
    pub async fn set_branch(&mut self, branch: &str, snapshot: i64) {
        self.point(branch, snapshot);
        self.publish().await;
    }

    pub async fn tag(&mut self, name: &str, snapshot: i64) {
        self.metadata["refs"][name] = json!({"snapshot-id": snapshot, "type": "tag"});
        self.publish().await;
    }

    /// Removes those of the snapshots that no branch or tag names, and the files that only they used.
    pub async fn expire(&mut self, snapshots: &[i64]) {
        let references = self.metadata["refs"].as_object().expect("refs").values();
        let named: HashSet<i64> = references.filter_map(|reference| reference["snapshot-id"].as_i64()).collect();
        let before = self.paths();
        self.trees.retain(|id, _| named.contains(id) || !snapshots.contains(id));
        let expired = |entry: &Value| entry["snapshot-id"].as_i64().is_some_and(|id| !self.trees.contains_key(&id));
        list(&mut self.metadata, "snapshots").retain(|snapshot| !expired(snapshot));
        // As in Iceberg's Java library, the log keeps nothing from before a gap.
        let log = list(&mut self.metadata, "snapshot-log");
        log.drain(..log.iter().rposition(expired).map_or(0, |last| last + 1));
        self.publish().await;
        for path in before.difference(&self.paths()) {
            fs::remove_file(files::local(path)).expect("an unused file is removed");
        }
    }

    /// `column` reads like `lang string`.
    pub async fn add_column(&mut self, column: &str) {
        let id = self.next("last-column-id", 1);
        self.evolve(|fields| fields.push(field(id, column))).await;
    }

    pub async fn drop_column(&mut self, name: &str) {
        self.evolve(|fields| fields.retain(|field| field["name"] != name)).await;
    }

    /// Drops a column and adds another of its name, in one commit.
    pub async fn replace_column(&mut self, column: &str) {
        let new = field(self.next("last-column-id", 1), column);
        self.evolve(|fields| *named(fields, &crate::database::text(&new["name"])) = new.clone()).await;
    }

    pub async fn rename_column(&mut self, from: &str, to: &str) {
        self.evolve(|fields| named(fields, from)["name"] = to.into()).await;
    }

    /// From `int` to `long`.
    pub async fn promote_column(&mut self, name: &str) {
        self.evolve(|fields| named(fields, name)["type"] = "long".into()).await;
    }

    pub async fn move_column_first(&mut self, name: &str) {
        self.evolve(|fields| fields.sort_by_key(|field| field["name"] != name)).await;
    }

    /// Partitions later files by columns and their transforms, such as `("id", "bucket[4]")`.
    pub async fn partition_by(&mut self, columns: &[(&str, &str)]) {
        let (schema, mut fields) = (self.layout().schema.clone(), Vec::new());
        if self.format_version == 1 {
            // Version 1 cannot remove a partition field.
            fields = items(&self.current("partition-specs", "default-spec-id")["fields"]).to_vec();
            fields.iter_mut().for_each(|field| field["transform"] = "void".into());
        }
        for (column, transform) in columns {
            let (source, id) = (schema.field_id_by_name(column).expect("a column"), self.next("last-partition-id", 1));
            fields.push(json!({"source-id": source, "field-id": id, "name": format!("p{id}"), "transform": transform}));
        }
        let id = self.next("default-spec-id", 1);
        list(&mut self.metadata, "partition-specs").push(json!({"spec-id": id, "fields": fields}));
        self.publish().await;
    }

    async fn evolve(&mut self, edit: impl FnOnce(&mut Vec<Value>)) {
        let mut schema = self.current("schemas", "current-schema-id").clone();
        edit(list(&mut schema, "fields"));
        schema["schema-id"] = self.next("current-schema-id", 1).into();
        list(&mut self.metadata, "schemas").push(schema);
        self.publish().await;
    }

    fn point(&mut self, branch: &str, snapshot: i64) {
        self.metadata["refs"][branch] = json!({"snapshot-id": snapshot, "type": "branch"});
        if branch == "main" {
            self.metadata["current-snapshot-id"] = snapshot.into();
            let entry = json!({"snapshot-id": snapshot, "timestamp-ms": self.now()});
            list(&mut self.metadata, "snapshot-log").push(entry);
        }
    }

    async fn publish(&mut self) {
        self.now();
        let mut metadata = self.metadata.clone();
        if self.format_version == 1 {
            metadata["schema"] = self.current("schemas", "current-schema-id").clone();
            metadata["partition-spec"] = self.current("partition-specs", "default-spec-id")["fields"].clone();
        }
        let introduced = [("last-sequence-number", 2), ("next-row-id", 3)];
        let later = |name: &String| introduced.iter().any(|(it, version)| it == name && self.format_version < *version);
        metadata.as_object_mut().expect("an object").retain(|name, _| !later(name));
        let path = self.new_path("metadata.json");
        fs::write(files::local(&path), metadata.to_string()).expect("the metadata is written");
        self.catalog.set(&self.name, &path).await;
    }

    /// Schemas and specs are only ever added, so an id is also an index.
    fn current(&self, list: &str, id: &str) -> &Value {
        &self.metadata[list][self.metadata[id].as_u64().expect("an id") as usize]
    }

    fn layout(&self) -> Arc<Layout> {
        Layout::new(self.current("schemas", "current-schema-id"), self.current("partition-specs", "default-spec-id"))
    }

    fn unpartitioned_layout(&self) -> Arc<Layout> {
        Layout::new(self.current("schemas", "current-schema-id"), &self.metadata["partition-specs"][0])
    }

    /// Raises one of the metadata's counters, and returns it.
    fn next(&mut self, counter: &str, by: i64) -> i64 {
        let next = self.metadata[counter].as_i64().expect("a counter") + by;
        self.metadata[counter] = next.into();
        next
    }

    /// A clock in milliseconds that does not go back.
    fn now(&mut self) -> i64 {
        let now = self.next("last-updated-ms", 0).max(jiff::Timestamp::now().as_millisecond());
        self.metadata["last-updated-ms"] = now.into();
        now
    }

    fn new_path(&self, extension: &str) -> String {
        format!("{}{}/{}.{extension}", self.catalog.root, self.folder.display(), uuid::Uuid::new_v4())
    }

    fn paths(&self) -> HashSet<String> {
        self.trees.values().flat_map(Tree::paths).map(str::to_owned).collect()
    }
}

fn field(id: i64, column: &str) -> Value {
    let (name, kind) = column.trim().split_once(' ').expect("a name and a type");
    json!({"id": id, "name": name, "type": kind, "required": false})
}

fn named<'a>(fields: &'a mut [Value], name: &str) -> &'a mut Value {
    fields.iter_mut().find(|field| field["name"] == name).unwrap_or_else(|| panic!("no column {name}"))
}

fn list<'a>(object: &'a mut Value, name: &str) -> &'a mut Vec<Value> {
    object[name].as_array_mut().expect("a list")
}
