//! A table's metadata file, in format versions 1 to 3.

use std::{collections::HashMap, io::Read as _};

use serde::Deserialize;

use super::schema::{Field, MappedField, Schema, path_to};
use crate::{
    error::{Error, Read},
    hashing::fingerprint,
};

pub(crate) const MAIN: &str = "main";
const NEWEST_VERSION: u8 = 3;

pub(crate) struct Metadata {
    pub uuid: String,
    /// What is remembered of a file holds for as long as this stays the same.
    pub identity: u128,
    /// The current one first, then the others from the newest.
    schemas: Vec<Schema>,
    pub specs: Vec<PartitionSpec>,
    pub snapshots: HashMap<i64, Commit>,
    pub refs: HashMap<String, i64>,
    /// The snapshots that have been the head of `main`.
    pub log: Vec<i64>,
    pub name_mapping: Option<Vec<MappedField>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Commit {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: Option<String>,
    /// Early version 1 writers name the manifests here, and have no list.
    pub manifests: Option<Vec<String>>,
    pub summary: Option<Summary>,
    pub key_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Summary {
    pub total_records: Option<String>,
    pub added_records: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionSpec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionField {
    pub source_id: Option<i32>,
    pub transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Stored {
    format_version: u8,
    table_uuid: Option<String>,
    location: Option<String>,
    schema: Option<Schema>,
    schemas: Option<Vec<Schema>>,
    current_schema_id: Option<i32>,
    partition_spec: Option<Vec<PartitionField>>,
    partition_specs: Option<Vec<PartitionSpec>>,
    properties: Option<StoredProperties>,
    current_snapshot_id: Option<i64>,
    snapshots: Option<Vec<Commit>>,
    snapshot_log: Option<Vec<Pointer>>,
    refs: Option<HashMap<String, Pointer>>,
}

#[derive(Deserialize)]
struct StoredProperties {
    #[serde(rename = "schema.name-mapping.default")]
    name_mapping: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pointer {
    snapshot_id: i64,
}

impl Metadata {
    pub fn parse(path: &str, bytes: &[u8]) -> Read<Self> {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let mut json = Vec::new();
            let unzipped = flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut json);
            return unzipped.map_err(|error| Error::damaged(path, error)).and_then(|_| Self::parse(path, &json));
        }
        let stored: Stored = serde_json::from_slice(bytes).map_err(|error| Error::damaged(path, error))?;
        if stored.format_version > NEWEST_VERSION {
            return Err(Error::unreadable(format!(
                "{path} has Iceberg format version {}, and this icesync reads versions 1 to {NEWEST_VERSION}; upgrade it",
                stored.format_version
            )));
        }

        let current = stored.current_schema_id.or(stored.schema.as_ref().map(|schema| schema.schema_id));
        let mut schemas: Vec<_> = stored.schemas.into_iter().flatten().chain(stored.schema).collect();
        schemas.sort_by_key(|schema| (Some(schema.schema_id) != current, std::cmp::Reverse(schema.schema_id)));
        if schemas.first().is_none_or(|schema| Some(schema.schema_id) != current) {
            return Err(Error::damaged(path, "it lacks its current schema"));
        }

        let mut refs: HashMap<_, _> =
            stored.refs.into_iter().flatten().map(|(name, head)| (name, head.snapshot_id)).collect();
        if let Some(head) = stored.current_snapshot_id.filter(|id| *id != -1) {
            refs.entry(MAIN.into()).or_insert(head);
        }
        let only_spec = || vec![PartitionSpec { spec_id: 0, fields: stored.partition_spec.unwrap_or_default() }];
        let name_mapping = stored.properties.and_then(|properties| properties.name_mapping);
        let uuid = stored.table_uuid.map(|uuid| uuid.to_lowercase()).or(stored.location).unwrap_or_default();
        Ok(Self {
            identity: fingerprint((&uuid, &name_mapping)),
            uuid,
            schemas,
            specs: stored.partition_specs.unwrap_or_else(only_spec),
            snapshots: stored.snapshots.into_iter().flatten().map(|commit| (commit.snapshot_id, commit)).collect(),
            refs,
            log: stored.snapshot_log.into_iter().flatten().map(|entry| entry.snapshot_id).collect(),
            // One that does not parse only matters to files that need it, and reading those says so.
            name_mapping: name_mapping.and_then(|json| serde_json::from_str(&json).ok()),
        })
    }

    pub fn schema(&self) -> &Schema {
        &self.schemas[0]
    }

    /// A field as it is now or, if it was dropped, as it last was. See [`path_to`].
    pub fn path_to(&self, id: i32) -> Option<Vec<&Field>> {
        self.schemas.iter().find_map(|schema| path_to(&schema.fields, id))
    }

    pub fn spec(&self, id: i32) -> Option<&PartitionSpec> {
        self.specs.iter().find(|spec| spec.spec_id == id)
    }

    /// A snapshot and then its ancestors, as far as they have not expired.
    pub fn ancestry(&self, id: Option<i64>) -> impl Iterator<Item = &Commit> {
        let get = |id: Option<i64>| self.snapshots.get(&id?);
        // The limit ends a cycle.
        std::iter::successors(get(id), move |commit| get(commit.parent_snapshot_id)).take(self.snapshots.len())
    }
}
