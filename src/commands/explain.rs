//! `icesync explain`

use anyhow::{Context as _, Result, ensure};
use icesync_api::{CollectionName, DeadLetter, Key, Metadata, RowId, SnapshotId};
use icesync_chroma::{Include, Operation};
use icesync_engine::{Finding, Flaw};
use icesync_lake::{Column, Kind, Value};
use serde::Serialize;

use crate::{
    Exit,
    context::Context,
    output::{Page, ago, excerpt, or_dash},
    subject::Subject,
};

const SHOWN_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// The value of each key column, or the id of the row or of one of its records.
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// Look at this snapshot id, branch or tag. Default: the head of the spec's branch.
    #[arg(long, allow_negative_numbers = true)]
    snapshot: Option<String>,
}

#[derive(Serialize)]
struct Explanation {
    collection: CollectionName,
    row: RowId,
    snapshot: Option<SnapshotId>,
    synced_snapshot: Option<SnapshotId>,
    verdict: &'static str,
    message: String,
    /// The live rows that have the key, the most recently written first.
    rows: Vec<TableRow>,
    dead_letter: Option<DeadLetter>,
    records: Vec<Record>,
}

#[derive(Serialize)]
struct TableRow {
    wins: bool,
    /// The columns that the spec reads.
    values: Metadata,
}

/// A record as Chroma holds it, or as it should be if Chroma has none.
#[derive(Serialize)]
struct Record {
    id: String,
    #[serde(flatten)]
    flaw: Option<Flaw>,
    document: String,
    metadata: Metadata,
    dimension: Option<usize>,
}

pub async fn run(context: &Context, Args { collection, key, snapshot }: Args) -> Result<Exit> {
    let subject = Subject::open(&context.engine()?, &context.store.view().await?, &collection).await?;
    let snapshot = subject.resolve(snapshot.as_deref().unwrap_or(&subject.spec.branch))?;
    let projection = subject.source.recipe.projection();
    let readings = readings(&key, &projection.columns[..projection.key_len])?;
    let mut findings = Vec::new();
    let survey = subject.survey(snapshot, Include::Everything).await?;
    survey.rows(readings.clone(), |found| findings.push(found)).await?;
    // A record's id also reads as a key that is not live and has that record, so a row of the table comes first.
    let rank = |found: &Finding| {
        let is_live = !found.twins.is_empty() || found.diff.set_aside.is_some();
        (!is_live, found.held.is_empty(), readings.iter().position(|row| *row == found.diff.row))
    };
    let found = findings.into_iter().min_by_key(rank).context("the key cannot be looked up")?;

    let letter = context.store.get(&Key::DeadLetter(collection.clone(), found.diff.row.clone())).await?;
    let dead_letter: Option<DeadLetter> = letter.and_then(|entry| serde_json::from_slice(&entry.value).ok());
    let (verdict, message) = verdict(&subject, &found, dead_letter.as_ref());
    let row = |(index, row): (usize, &icesync_lake::Row)| TableRow {
        wins: found.winner == Some(index),
        values: fields(&projection.columns, &row.values),
    };
    let explanation = Explanation {
        collection,
        row: found.diff.row.clone(),
        snapshot,
        synced_snapshot: subject.state.live.snapshot,
        verdict,
        message,
        rows: found.twins.iter().enumerate().map(row).collect(),
        dead_letter,
        records: records(&found),
    };
    context.output.show(&explanation, Explanation::describe).map(|()| Exit::Success)
}

/// The rows that the arguments may stand for, the likeliest first.
fn readings(key: &[String], columns: &[Column]) -> Result<Vec<RowId>> {
    let mut rows = Vec::from_iter((key.len() == columns.len()).then(|| RowId::from_parts(key.iter().map(Some))));
    if let [id] = key {
        let row = id.rsplit_once('#').filter(|(_, chunk)| chunk.parse::<usize>().is_ok()).map_or(&**id, |(row, _)| row);
        rows.extend((!row.is_empty() && row.split('|').count() == columns.len()).then(|| RowId::from_stored(row)));
    }
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    ensure!(!rows.is_empty(), "the key is ({}); give one value for each of its columns", names.join(", "));
    Ok(rows)
}

fn verdict(subject: &Subject, found: &Finding, letter: Option<&DeadLetter>) -> (&'static str, String) {
    let refusal = letter.filter(|_| found.held.is_empty() && found.diff.wanted > 0).map(|letter| &letter.message);
    let filter = subject.spec.filter.as_deref();
    match found.diff.set_aside.as_ref().map(|why| &why.message).or(refusal) {
        Some(why) => ("set_aside", why.clone()),
        None if found.twins.is_empty() => ("not_in_table", "no live row has this key".into()),
        None if found.is_filtered => ("filtered", format!("the filter is not true for it: {}", or_dash(filter))),
        None if found.diff.wanted == 0 => ("blank", "its text is blank, so it has no record".into()),
        None => ("published", filter.map_or("there is no filter".into(), |it| format!("the filter keeps it: {it}"))),
    }
}

fn records(found: &Finding) -> Vec<Record> {
    let flaw = |id: &str| found.flaws().find(|(flawed, _)| *flawed == id).map(|(_, flaw)| flaw);
    let held = found.held.iter().map(|stored| Record {
        id: stored.id.clone(),
        flaw: flaw(&stored.id),
        document: stored.document.clone().unwrap_or_default(),
        metadata: stored.metadata.clone(),
        dimension: stored.vector.as_ref().map(Vec::len),
    });
    let absent = found.diff.changes.iter().filter(|change| change.operation == Operation::Upsert && !change.exists);
    let absent = absent.map(|change| Record {
        id: change.record.id.clone(),
        flaw: Some(Flaw::Absent),
        document: change.record.document.to_string(),
        metadata: change.record.metadata.clone(),
        dimension: None,
    });
    let mut records: Vec<_> = held.chain(absent).collect();
    records.sort_by(|a, b| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
    records
}

fn fields(columns: &[Column], values: &[Value]) -> Metadata {
    columns.iter().zip(values).map(|(column, value)| (column.name.clone(), json(&column.kind, value))).collect()
}

fn json(kind: &Kind, value: &Value) -> serde_json::Value {
    match (kind, value) {
        (_, Value::Bool(value)) => (*value).into(),
        (_, Value::Int(value)) => (*value).into(),
        (Kind::List(kind), Value::List(items)) => items.iter().map(|item| json(kind, item)).collect(),
        (Kind::Struct(columns), Value::Struct(values)) => fields(columns, values).into(),
        (Kind::Map(_, kind), Value::Map(entries)) => {
            entries.iter().map(|(key, value)| (key.to_text().unwrap_or_default(), json(kind, value))).collect()
        }
        _ => {
            let (text, is_float) = (value.to_text(), matches!(value, Value::Float(_) | Value::Double(_)));
            let number = text.as_ref().filter(|_| is_float).and_then(|text| text.parse().ok());
            number.map_or_else(|| text.into(), serde_json::Value::Number)
        }
    }
}

impl Explanation {
    fn describe(&self, page: &mut Page) {
        let behind = match self.synced_snapshot {
            synced if synced == self.snapshot => String::new(),
            Some(synced) => format!(" (the collection is at {synced})"),
            None => " (the collection has not been synced)".into(),
        };
        let letter = self.dead_letter.as_ref().map(|it| format!("{}, {}: {}", it.reason, ago(it.at), it.message));
        page.fields([
            ("Row", self.row.to_string()),
            ("Snapshot", or_dash(self.snapshot) + &behind),
            ("Verdict", format!("{}; {}", self.verdict.replace('_', " "), self.message)),
            ("Dead letter", letter.unwrap_or_default()),
        ]);
        for (index, row) in self.rows.iter().enumerate() {
            let twin = format!("COLUMN (TWIN {}{})", index + 1, if row.wins { ", WINS" } else { "" });
            let cells = row.values.iter().map(|(name, value)| [name.clone(), excerpt(&value.to_string(), SHOWN_CHARS)]);
            page.table([if self.rows.len() > 1 { &twin } else { "COLUMN" }, "VALUE"], cells);
        }
        let line = |it: &Record| {
            let status = it.flaw.as_ref().map_or("ok".into(), Flaw::to_string);
            [it.id.clone(), status, excerpt(&it.document, SHOWN_CHARS)]
        };
        page.table(["RECORD", "STATUS", "DOCUMENT"], self.records.iter().map(line));
        match self.records.iter().find(|record| record.dimension.is_some()) {
            Some(first) => {
                let cells = first.metadata.iter().map(|(key, it)| [key.clone(), excerpt(&it.to_string(), SHOWN_CHARS)]);
                let mut cells: Vec<_> = cells.collect();
                cells.sort_by_key(|[key, _]| (key.starts_with("icesync:"), key.clone()));
                page.table(["METADATA", "VALUE"], cells);
            }
            None => {
                page.gap();
                page.line(format!("{} has no record of it", self.collection));
            }
        }
    }
}
