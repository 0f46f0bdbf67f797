//! A table's rows as JSON by id, to be compared with what its writer says they are.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::TryStreamExt;
use icesync_api::{Result, RowId, SnapshotId, config::CatalogConfig};
use icesync_lake::{Catalog, Changes, Column, Group, Kind, Projection, Selection, Table, Value};
use icesync_testkit::{Row, record_id};
use serde_json::{Value as Json, json};

/// Each key's rows, sorted. A row whose key is not valid is `null`.
pub type Groups = BTreeMap<String, Vec<Json>>;

pub fn catalog(config: Json) -> Catalog {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Catalog::new(&CatalogConfig(serde_json::from_value(config).unwrap())).unwrap()
}

pub struct View {
    pub table: Table,
    pub projection: Arc<Projection>,
}

impl View {
    /// Every column, and the others in reverse, so that no order happens to be the file's.
    pub fn new(table: Table, key: &[impl AsRef<str>]) -> Self {
        let mut names: Vec<_> = key.iter().map(|name| name.as_ref().to_owned()).collect();
        let others = table.columns().into_iter().rev().map(|column| column.name);
        names.extend(others.filter(|name| key.iter().all(|part| part.as_ref() != name)));
        Self::of(table, &names, key.len())
    }

    pub fn of(table: Table, names: &[impl AsRef<str>], key_len: usize) -> Self {
        let columns = names.iter().map(|name| table.column(name.as_ref()).unwrap()).collect();
        Self { table, projection: Arc::new(Projection { columns, key_len, prune: None }) }
    }

    pub async fn groups(&self, at: i64, selection: Selection) -> Result<Vec<Group>> {
        self.table.rows(Some(SnapshotId(at)), self.projection.clone(), selection.into()).try_concat().await
    }

    pub async fn read(&self, at: i64, selection: Selection) -> Result<Groups> {
        let mut groups = Groups::new();
        for group in self.groups(at, selection).await? {
            let rows = group.rows.iter().map(|row| object(&self.projection.columns, &row.values));
            let rows = sorted(rows.chain((0..group.invalid).map(|_| Json::Null)).collect());
            assert!(groups.insert(group.id.to_string(), rows).is_none(), "{} came twice", group.id);
        }
        Ok(groups)
    }

    pub async fn changes(&self, from: Option<i64>, to: i64) -> Changes {
        self.table.changes(from.map(SnapshotId), Some(SnapshotId(to)), &self.projection).await.unwrap()
    }

    pub fn expect(&self, rows: &[Row]) -> Groups {
        let mut groups = Groups::new();
        for row in rows {
            let cell = |column: &Column| row.get(&column.name).cloned().unwrap_or_default();
            let key = &self.projection.columns[..self.projection.key_len];
            let parts: Vec<_> = key.iter().map(|column| record_id(&[&column.name], row)).collect();
            let cells = self.projection.columns.iter().map(|column| (column.name.clone(), cell(column)));
            let row = if parts.contains(&None) { Json::Null } else { cells.collect() };
            let parts: Vec<_> = parts.iter().map(|part| part.as_deref().unwrap_or("%null")).collect();
            groups.entry(parts.join("|")).or_default().push(row);
        }
        groups.into_iter().map(|(id, rows)| (id, sorted(rows))).collect()
    }

    /// Reads the snapshot both ways: whole, and by its keys and one that it lacks.
    pub async fn assert_holds(&self, at: i64, rows: &[Row], context: &str) {
        let mut expected = self.expect(rows);
        assert_eq!(self.read(at, Selection::All).await.unwrap(), expected, "all rows of {context}");
        expected.insert("no such key".into(), Vec::new());
        assert_eq!(self.read(at, keys(expected.keys())).await.unwrap(), expected, "rows by key of {context}");
    }

    /// Checks that syncing the reported keys leads from `before` to `after`. Returns those that were reported needlessly.
    pub async fn assert_step(&self, from: (i64, &Groups), to: (i64, &Groups), context: &str) -> BTreeSet<String> {
        let changes = self.changes(Some(from.0), to.0).await;
        assert!(changes.keys.count().is_some(), "{context} fell back to all keys");
        let (mut synced, mut needless) = (from.1.clone(), BTreeSet::new());
        for (id, rows) in self.read(to.0, changes.keys).await.unwrap() {
            if synced.remove(&id).unwrap_or_default() == rows {
                needless.insert(id.clone());
            }
            synced.extend((!rows.is_empty()).then_some((id, rows)));
        }
        assert_eq!(&synced, to.1, "{context}");
        needless
    }
}

pub fn keys(ids: impl IntoIterator<Item = impl ToString>) -> Selection {
    ids.into_iter().map(|id| RowId::from_stored(&id.to_string())).collect()
}

fn sorted(mut rows: Vec<Json>) -> Vec<Json> {
    rows.iter_mut().for_each(Json::sort_all_objects);
    rows.sort_by_key(Json::to_string);
    rows
}

fn object(columns: &[Column], values: &[Value]) -> Json {
    assert_eq!(columns.len(), values.len());
    columns.iter().zip(values).map(|(column, value)| (column.name.clone(), cell(&column.kind, value))).collect()
}

fn cell(kind: &Kind, value: &Value) -> Json {
    match (kind, value) {
        (_, Value::Null) => Json::Null,
        (Kind::Bool, Value::Bool(flag)) => json!(flag),
        (Kind::Int, Value::Int(number)) => json!(number),
        (Kind::Float, Value::Float(number)) => json!(f64::from(*number)),
        (Kind::Double, Value::Double(number)) => json!(number),
        (Kind::List(kind), Value::List(items)) => items.iter().map(|item| cell(kind, item)).collect(),
        (Kind::Map(keys, values), Value::Map(entries)) => {
            entries.iter().map(|(key, value)| json!([cell(keys, key), cell(values, value)])).collect()
        }
        (Kind::Struct(fields), Value::Struct(values)) => object(fields, values),
        _ => json!(value.to_text().unwrap()),
    }
}
