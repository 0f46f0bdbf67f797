//! What is chosen where there is no spec, or a spec leaves out its key or text.

use std::collections::BTreeMap;

use icesync_api::{Fault, Reason, Result, Spec};
use icesync_lake::{Column, Kind, Table};
use serde_json::json;

use crate::columns::{Resolver, Schema, list, type_name};

const TEXT_NAMES: [&str; 4] = ["text", "content", "body", "document"];

/// The spec for a table that has none. It publishes only the key and the text.
pub fn infer_spec(table: &Table) -> Result<Spec> {
    infer(&Schema::from(table))
}

pub fn infer(schema: &Schema) -> Result<Spec> {
    let known = BTreeMap::new();
    let mut resolver = Resolver::new(schema, &known);
    let key = default_key(&mut resolver);
    let has_key = key.iter().all(|name| resolver.find(name).is_some());
    let unclear = match (has_key, text_column(&resolver, &key)) {
        (true, Some(text)) => {
            return Ok(Spec { table: schema.table.clone(), key, text: vec![text], ..Spec::default() });
        }
        (true, None) => "which column holds its text",
        (false, _) => "which columns make its key",
    };
    let key = if has_key { key } else { schema.columns.iter().take(1).map(|column| column.name.clone()).collect() };
    let text: Vec<_> = strings_outside(&resolver, &key).take(2).map(|column| &column.name).collect();
    let start = json!({"table": schema.table, "key": key, "text": text});
    Err(Fault::stalled(
        Reason::MissingSpec,
        format!(
            "{} has no spec, and it is not clear {unclear}. Its columns are: {}. Write a spec, starting from {start}",
            schema.table,
            typed_columns(schema)
        ),
    ))
}

/// The table's identifier fields, under the names that they had when first used, else `id`.
pub fn default_key(resolver: &mut Resolver) -> Vec<String> {
    let first_name = |column: &Column| {
        let still_finds_it = |name| resolver.find(name).is_some_and(|found| found.field_id == column.field_id);
        let last = resolver.last_defaults("key").find(|name| still_finds_it(*name));
        last.unwrap_or(&column.name).to_owned()
    };
    let mut key: Vec<_> = resolver.schema.identifiers.iter().map(first_name).collect();
    if key.is_empty() {
        key.push("id".into());
    }
    key.iter().for_each(|name| resolver.keep_default("key", name));
    key
}

/// Once made, the choice stays: a change of schema must not publish another column.
pub fn default_text(resolver: &mut Resolver, key: &[String]) -> Result<String> {
    let last = resolver.last_defaults("text").next().map(str::to_owned);
    let Some(name) = last.or_else(|| text_column(resolver, key)) else {
        return Err(crate::invalid(format!(
            "it is not clear which column of {} holds the text; add `text` or `template`. The columns are: {}",
            resolver.schema.table,
            typed_columns(resolver.schema)
        )));
    };
    resolver.keep_default("text", &name);
    Ok(name)
}

fn text_column(resolver: &Resolver, key: &[String]) -> Option<String> {
    let called = |name: &&str| {
        let mut columns = resolver.schema.columns.iter();
        columns.find(|column| column.kind == Kind::Text && column.name.eq_ignore_ascii_case(name))
    };
    let mut others = strings_outside(resolver, key);
    let only = others.next().filter(|_| others.next().is_none());
    TEXT_NAMES.iter().find_map(called).or(only).map(|column| column.name.clone())
}

fn strings_outside<'a>(resolver: &Resolver<'a>, key: &[String]) -> impl Iterator<Item = &'a Column> + use<'a> {
    let key: Vec<_> = key.iter().filter_map(|name| resolver.find(name)).map(|column| column.field_id).collect();
    resolver.schema.columns.iter().filter(move |column| column.kind == Kind::Text && !key.contains(&column.field_id))
}

fn typed_columns(schema: &Schema) -> String {
    list(schema.columns.iter().map(|column| format!("{} ({})", column.name, type_name(&column.kind))))
}
