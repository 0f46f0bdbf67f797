//! Tests through [`Recipe`], on schemas and rows made by hand.

mod chunks;
mod filters;
mod html;
mod records;
mod schemas;
mod sqlite;
mod templates;

use std::{collections::BTreeMap, sync::Arc};

use icesync_api::{Fault, Result, RowId, Spec};
use icesync_lake::{Column, Group, Kind, Row, Value};
use serde_json::json;

use crate::{Contender, Recipe, Record, SetAside, Window, columns::Schema};

/// Values by field id. The others are NULL.
type Cells<'a> = &'a [(i32, Value)];

const ID: i32 = 1;
const BODY: i32 = 2;
const TITLE: i32 = 3;
/// The column `x`, whose type each test chooses.
const X: i32 = 4;
const Y: i32 = 5;

fn column(field_id: i32, name: &str, kind: Kind) -> Column {
    Column { name: name.into(), field_id, kind }
}

fn table(columns: Vec<Column>) -> Schema {
    Schema { table: "db.t".into(), columns, identifiers: Vec::new() }
}

/// `id`, `body` and `title`, then `x` and `y` of the given types.
fn schema(kinds: &[Kind]) -> Schema {
    let usual = [column(ID, "id", Kind::Int), column(BODY, "body", Kind::Text), column(TITLE, "title", Kind::Text)];
    let chosen = [(X, "x"), (Y, "y")].into_iter().zip(kinds).map(|((id, name), kind)| column(id, name, kind.clone()));
    table(usual.into_iter().chain(chosen).collect())
}

fn list_of(kind: Kind) -> Kind {
    Kind::List(Box::new(kind))
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

fn texts(items: &[&str]) -> Value {
    Value::List(items.iter().map(|item| text(item)).collect())
}

fn decimal(unscaled: i128, scale: u32) -> Value {
    Value::Decimal { unscaled, scale }
}

/// 2024-03-23T03:26:37.684283
fn timestamp(zoned: bool) -> Value {
    Value::Timestamp { nanos: 1_711_164_397_684_283_000, zoned }
}

/// A token for every eight bytes of a word, or part of them.
fn tokens(text: &str) -> usize {
    text.split_whitespace().map(|word| word.len().div_ceil(8)).sum()
}

fn window(max_tokens: usize) -> Window {
    Window { max_tokens, max_bytes: None, count: Arc::new(tokens) }
}

fn spec(mut fields: serde_json::Value) -> Spec {
    fields["table"] = json!("db.t");
    Spec::read(fields.to_string().as_bytes()).unwrap()
}

fn compile(fields: serde_json::Value, schema: &Schema) -> Result<Recipe> {
    Recipe::for_schema(&spec(fields), schema, &BTreeMap::new(), Some(window(254)))
}

#[track_caller]
fn assert_refused(compiled: Result<Recipe>, words: &str) {
    match compiled.err() {
        Some(Fault::Stalled { message, .. }) => assert!(message.contains(words), "`{words}` is not in: {message}"),
        other => panic!("expected a refusal with `{words}`, and got {other:?}"),
    }
}

fn row(recipe: &Recipe, cells: Cells) -> Row {
    let value = |column: &Column| match cells.iter().find(|(id, _)| *id == column.field_id) {
        Some((_, value)) => value.clone(),
        None if column.field_id == ID => Value::Int(7),
        None => Value::Null,
    };
    Row { values: recipe.projection().columns.iter().map(value).collect(), digest: 0 }
}

fn contenders(recipe: &Recipe, rows: &[Cells]) -> Result<Vec<Contender>, SetAside> {
    let rows = rows.iter().map(|cells| row(recipe, cells)).collect();
    recipe.render(&Group { id: RowId::from_stored("7"), rows, invalid: 0 })
}

fn records(recipe: &Recipe, cells: Cells) -> Result<Vec<Record>, SetAside> {
    contenders(recipe, &[cells]).unwrap().remove(0).records
}

fn documents(recipe: &Recipe, cells: Cells) -> Vec<String> {
    records(recipe, cells).unwrap().iter().map(|record| record.document.to_string()).collect()
}
