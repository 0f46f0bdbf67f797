//! A spec, compiled against a table's schema.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use icesync_api::{Hash, Reason, Result, RowId, Spec};
use icesync_lake::{Column, Group, Kind, Projection, Row, Table};
use serde_json::json;

use crate::{
    Contender, Record, SetAside, Window,
    chunk::Chunker,
    columns::{Resolver, Schema, is_primitive, type_name, unsuitable},
    filter::Filter,
    infer::default_key,
    metadata::{self, Metadata},
    order::{compare, is_unordered},
    template::Template,
    text::{Text, without_nul},
    vector::{self, VectorColumn},
};

/// Raise it when a release renders some row differently, so that collections get a full pass.
const RENDERING: u32 = 1;

/// Turns the live rows of a key into records.
pub struct Recipe {
    projection: Arc<Projection>,
    field_ids: BTreeMap<String, i32>,
    fingerprint: Hash,
    key_fingerprint: Hash,
    key: Vec<String>,
    access_keys: Vec<String>,
    latest_by: Option<usize>,
    filter: Option<Arc<Filter>>,
    text: Text,
    prefix: Option<Template>,
    /// Without one, a row is one record.
    chunker: Option<Chunker>,
    vector: Option<VectorColumn>,
    metadata: Metadata,
}

impl Recipe {
    /// `known` is what [`Self::field_ids`] last gave for this table. `window` is `None` with a `vector` column.
    pub fn compile(spec: &Spec, table: &Table, known: &BTreeMap<String, i32>, window: Option<Window>) -> Result<Self> {
        Self::for_schema(spec, &Schema::from(table), known, window)
    }

    pub(crate) fn for_schema(
        spec: &Spec,
        schema: &Schema,
        known: &BTreeMap<String, i32>,
        window: Option<Window>,
    ) -> Result<Self> {
        let resolver = &mut Resolver::new(schema, known);
        let key = read_key(spec, resolver)?;
        let key_columns = describe(&resolver.projected);
        let text = Text::compile(spec, &key, resolver)?;
        let prefix = spec.chunking.prefix.as_ref().map(|source| Template::compile("chunking.prefix", source, resolver));
        let prefix = prefix.transpose()?;
        let metadata = Metadata::compile(&key, &spec.metadata, &spec.access, resolver)?;
        let filter = spec.filter.as_ref().map(|sql| Filter::compile(sql, resolver).map(Arc::new)).transpose()?;
        let latest_by = spec.latest_by.as_ref().map(|name| read_primitive(name, "latest_by", resolver)).transpose()?;
        let vector = spec.vector.as_ref().map(|name| VectorColumn::compile(name, resolver)).transpose()?;
        let window = window.filter(|_| vector.is_none());

        let chunking = &spec.chunking;
        let inputs = json!([
            RENDERING,
            [&key, &spec.text, &spec.metadata, &spec.access],
            [&spec.template, &chunking.prefix, &spec.filter, &spec.latest_by, &spec.vector],
            [chunking.max_tokens, chunking.max_chars, chunking.overlap, chunking.format],
            window.as_ref().map(|window| (window.max_tokens, window.max_bytes)),
            resolver.field_ids,
            describe(&resolver.projected),
            text.template.iter().chain(&prefix).map(Template::describe).collect::<Vec<_>>(),
        ]);
        let prune = filter.clone().map(Filter::into_prune);
        Ok(Self {
            projection: Arc::new(Projection { columns: resolver.projected.clone(), key_len: key.len(), prune }),
            field_ids: resolver.field_ids.clone(),
            fingerprint: Hash::of(inputs.to_string()),
            key_fingerprint: Hash::of(key_columns.to_string()),
            key,
            access_keys: spec.access.clone(),
            latest_by,
            filter,
            text,
            prefix,
            chunker: window.map(|window| Chunker::new(chunking, window)),
            vector,
            metadata,
        })
    }

    pub fn projection(&self) -> &Arc<Projection> {
        &self.projection
    }

    /// The field id behind each name that the spec uses, to be handed to the next [`Self::compile`].
    pub fn field_ids(&self) -> &BTreeMap<String, i32> {
        &self.field_ids
    }

    /// Of all that decides a row's records. Renaming a column does not change it.
    pub fn fingerprint(&self) -> Hash {
        self.fingerprint
    }

    /// Of what decides ids.
    pub fn key_fingerprint(&self) -> Hash {
        self.key_fingerprint
    }

    /// The metadata keys that decide who may see a record.
    pub fn access_keys(&self) -> &[String] {
        &self.access_keys
    }

    /// The rows that could win the key, most recently written first. The filter applies after that choice, so an
    /// older twin never stands in for a newer one that is filtered out.
    pub fn render(&self, group: &Group) -> Result<Vec<Contender>, SetAside> {
        if group.invalid > 0 {
            let (key, rows) = (self.key.join("`, `"), group.invalid);
            let message = format!("the key (`{key}`) is NULL or empty in {rows} row(s); give every row a key");
            return Err(SetAside::new(Reason::InvalidKey, message));
        }
        let tied = self.tied_for_latest(&group.rows);
        let contender = |index: &usize| {
            let row = &group.rows[*index];
            let filtered = self.filter.as_ref().is_some_and(|filter| !filter.keeps(&row.values));
            let records = if filtered { Ok(Vec::new()) } else { self.records(&group.id, row) };
            Contender { row: *index, records, filtered }
        };
        let contenders: Vec<_> = tied.iter().map(contender).collect();
        if contenders.iter().any(|contender| !contender.filtered) {
            let difference =
                |pair: &[usize]| self.metadata.access_difference(&group.rows[pair[0]], &group.rows[pair[1]]);
            if let Some(name) = tied.windows(2).find_map(difference) {
                let message = format!(
                    "{} live rows have this key and differ in the access column `{name}`; \
                     delete all but one, or set `latest_by` to a column that tells them apart",
                    tied.len()
                );
                return Err(SetAside::new(Reason::AmbiguousAccess, message));
            }
        }
        Ok(contenders)
    }

    fn tied_for_latest(&self, rows: &[Row]) -> Vec<usize> {
        let order = |a: &&Row, b: &&Row| {
            let Some(slot) = self.latest_by else { return Ordering::Equal };
            let (a, b) = (&a.values[slot], &b.values[slot]);
            compare(a, b).unwrap_or_else(|| is_unordered(b).cmp(&is_unordered(a)))
        };
        let latest = rows.iter().max_by(order);
        (0..rows.len()).filter(|index| latest.is_some_and(|latest| order(&&rows[*index], &latest).is_eq())).collect()
    }

    fn records(&self, id: &RowId, row: &Row) -> Result<Vec<Record>, SetAside> {
        let metadata = self.metadata.render(row)?;
        let text = self.text.render(row)?;
        let text = text.trim();
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let prefix = self.prefix.as_ref().map(|prefix| prefix.render(row)).transpose()?;
        let prefix = without_nul(prefix.unwrap_or_default().into());
        let prefix = prefix.trim_start();
        let documents = match &self.chunker {
            Some(chunker) => chunker.split(prefix, text)?,
            None => vec![[prefix, text].concat().into()],
        };
        metadata::check_size(&metadata, documents.len())?;
        let vector = self.vector.as_ref().map(|column| column.render(row)).transpose()?;
        let copies = std::iter::repeat_n(metadata, documents.len());
        let record = |(chunk, (document, metadata)): (usize, (Arc<str>, _))| Record {
            id: id.record_id(chunk),
            hash: vector.as_ref().map_or_else(|| Hash::of(&*document), |vector| vector::hash_with(&document, vector)),
            document,
            metadata,
            vector: vector.clone(),
        };
        Ok(documents.into_iter().zip(copies).enumerate().map(record).collect())
    }
}

/// Comes before any other column is read, since a projection starts with the key.
fn read_key(spec: &Spec, resolver: &mut Resolver) -> Result<Vec<String>> {
    let mut key = spec.key.clone();
    if key.is_empty() {
        key = default_key(resolver);
        // Names that come from the table are held to the rules for those that a user writes.
        let written = Spec { table: resolver.schema.table.clone(), key: key.clone(), ..Spec::default() };
        Spec::read(icesync_api::to_json(&written).as_bytes())?;
    }
    for (place, name) in key.iter().enumerate() {
        if read_primitive(name, "key", resolver)? != place {
            return Err(crate::invalid(format!("`key` names the column `{name}` twice; keep one")));
        }
    }
    Ok(key)
}

fn read_primitive(name: &str, field: &str, resolver: &mut Resolver) -> Result<usize> {
    match resolver.read(name, field)? {
        (slot, kind) if is_primitive(&kind) => Ok(slot),
        (_, kind) => Err(unsuitable(field, name, &kind, "name a column that holds one value")),
    }
}

fn describe(columns: &[Column]) -> serde_json::Value {
    let scale = |kind: &Kind| if let Kind::Decimal { scale } = kind { *scale } else { 0 };
    columns.iter().map(|column| json!([column.field_id, type_name(&column.kind), scale(&column.kind)])).collect()
}
