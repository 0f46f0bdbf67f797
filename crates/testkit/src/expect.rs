//! What a collection should hold, worked out from rows and a spec without the product's code.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use jiff::{Timestamp, civil, tz::TimeZone};
use serde_json::Value;

use crate::database::{items, text};
use crate::{Record, Records, Row, vector};

/// The id of a row's first record, or `None` if a part of its key is NULL or empty. Long ids are not shortened.
pub fn record_id(key: &[impl AsRef<str>], row: &Row) -> Option<String> {
    let part = |column: &_| {
        let part = text(cell(row, AsRef::as_ref(column)));
        (!part.is_empty()).then(|| part.replace('%', "%25").replace('|', "%7C").replace('#', "%23"))
    };
    Some(key.iter().map(part).collect::<Option<Vec<_>>>()?.join("|"))
}

/// One line for each row whose records are missing, extra or wrong.
///
/// It understands `key` (default `id`), `text` (default `body`), `metadata`, `access`, `latest_by`, `vector` and plain
/// text chunks. The caller leaves out the rows that a `filter` excludes or that are set aside for other reasons than
/// their key. Any one of several rows with the same key may have won, unless `latest_by` decides.
pub fn differences(spec: &Value, model: &str, rows: &[Row], records: &Records) -> Vec<String> {
    let columns = |field: &str| items(&spec[field]).iter().map(text).collect::<Vec<_>>();
    let or = |columns: Vec<String>, default: &str| if columns.is_empty() { vec![default.into()] } else { columns };
    let key = or(columns("key"), "id");
    let metadata = [key.clone(), columns("metadata"), columns("access")].concat();
    let expectation = Expectation { spec, model, text: or(columns("text"), "body"), metadata };

    let mut by_id: BTreeMap<String, (Vec<&Row>, Chunks)> = BTreeMap::new();
    for (id, row) in rows.iter().filter_map(|row| Some((record_id(&key, row)?, row))) {
        by_id.entry(id).or_default().0.push(row);
    }
    for (id, record) in records {
        let split = id.split_once('#').and_then(|(row, chunk)| Some((row, chunk.parse().ok().filter(|n| *n > 0)?)));
        let (row, chunk) = split.unwrap_or((id, 0));
        by_id.entry(row.into()).or_default().1.insert(chunk, record);
    }
    let check = |(id, (twins, chunks)): (String, (Vec<&Row>, Chunks))| {
        let faults = expectation.contenders(twins).into_iter().map(|row| expectation.check(&id, row, &chunks).err());
        let faults = faults.collect::<Option<Vec<String>>>()?;
        Some(format!("{id}: {}", if faults.is_empty() { "no row has this key".into() } else { faults.join("; or ") }))
    };
    by_id.into_iter().filter_map(check).collect()
}

type Chunks<'a> = BTreeMap<usize, &'a Record>;

struct Expectation<'a> {
    spec: &'a Value,
    model: &'a str,
    text: Vec<String>,
    metadata: Vec<String>,
}

impl Expectation<'_> {
    fn contenders<'r>(&self, mut twins: Vec<&'r Row>) -> Vec<&'r Row> {
        if let Some(column) = self.spec["latest_by"].as_str()
            && let Some(latest) = twins.iter().map(|row| cell(row, column)).max_by(|a, b| order(a, b))
        {
            twins.retain(|row| cell(row, column) == latest);
        }
        twins
    }

    fn check(&self, id: &str, row: &Row, chunks: &Chunks) -> Result<(), String> {
        let values = self.text.iter().map(|column| text(cell(row, column)).replace('\0', ""));
        let document = values.filter(|value| !value.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
        let stored: Vec<&str> = chunks.values().map(|record| record.document.as_str()).collect();
        if !chunks.keys().copied().eq(0..chunks.len()) {
            return Err(format!("its chunks are numbered {:?}", chunks.keys()));
        }
        if !covers(document.trim(), &stored, self.spec["chunking"]["overlap"].as_u64().unwrap_or(0) > 0) {
            return Err(format!("expected the text {document:?}, found {stored:?}"));
        }
        for (chunk, record) in chunks {
            self.check_metadata(row, record)?;
            let place = ["icesync:row", "icesync:chunk"].map(|name| text(cell(&record.metadata, name)));
            if place != [id.to_owned(), chunk.to_string()] {
                return Err(format!("chunk {chunk} gives its row and chunk as {place:?}"));
            }
            let expected = match self.spec["vector"].as_str() {
                Some(column) => serde_json::from_value(cell(row, column).clone()).unwrap_or_default(),
                None => vector(self.model, &record.document),
            };
            let close = expected.iter().zip(&record.vector).all(|(a, b)| (a - b).abs() < 1e-5);
            if !close || expected.len() != record.vector.len() {
                return Err(format!("the vector of chunk {chunk} is not that of its document"));
            }
        }
        Ok(())
    }

    fn check_metadata(&self, row: &Row, record: &Record) -> Result<(), String> {
        for column in &self.metadata {
            let (value, stored) = (cell(row, column), record.metadata.get(column));
            let left_out = value.is_null() || value == "NaN" || value.as_array().is_some_and(Vec::is_empty);
            if !stored.map_or(left_out, |stored| !left_out && stands_for(stored, value)) {
                return Err(format!("expected {column} to be {value}, found {stored:?}"));
            }
        }
        let unasked =
            record.metadata.keys().find(|name| !name.starts_with("icesync:") && !self.metadata.contains(name));
        unasked.map_or(Ok(()), |name| Err(format!("its metadata has {name}, which the spec does not ask for")))
    }
}

/// Whether the chunks are trimmed pieces of the document, in order, that leave out nothing but white space.
fn covers(document: &str, chunks: &[&str], may_overlap: bool) -> bool {
    let mut end = 0;
    for chunk in chunks {
        let next = document.len() - document[end..].trim_start().len();
        let mut starts = (if may_overlap { 0 } else { next }..=next).rev();
        let fits = |start: &usize| document.get(*start..).is_some_and(|rest| rest.starts_with(chunk));
        match starts.find(fits) {
            Some(start) if start + chunk.len() > end && chunk.trim() == *chunk => end = start + chunk.len(),
            _ => return false,
        }
    }
    end == document.len()
}

/// Rows spell decimals, dates and timestamps as strings, and metadata holds them as numbers.
fn stands_for(stored: &Value, value: &Value) -> bool {
    match (stored, value) {
        (Value::Array(stored), Value::Array(values)) => {
            stored.len() == values.len() && stored.iter().zip(values).all(|(stored, value)| stands_for(stored, value))
        }
        (Value::Number(stored), Value::Number(value)) if value.is_f64() => stored.as_f64() == value.as_f64(),
        (Value::Number(stored), Value::String(value)) => stored.as_f64().is_some_and(|stored| {
            let in_utc = |time: civil::DateTime| TimeZone::UTC.to_timestamp(time);
            match value.parse::<Timestamp>().or_else(|_| value.parse().and_then(in_utc)) {
                _ if value.parse() == Ok(stored) => true,
                Ok(time) => (time.as_duration().as_secs_f64() - stored).abs() < 1.0,
                Err(_) => false,
            }
        }),
        _ => stored == value,
    }
}

fn order(a: &Value, b: &Value) -> Ordering {
    match (a.as_f64(), b.as_f64()) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        _ => text(a).cmp(&text(b)),
    }
}

/// The value at a dotted path, or null.
fn cell<'r>(row: &'r Row, path: &str) -> &'r Value {
    let nested = || path.split_once('.').and_then(|(first, rest)| Some(cell(row.get(first)?.as_object()?, rest)));
    row.get(path).or_else(nested).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(chunk: usize, document: &str) -> (String, Record) {
        let metadata = json!({"id": 1, "day": 86_400, "icesync:row": "1", "icesync:chunk": chunk});
        let metadata = metadata.as_object().unwrap().clone();
        let id = if chunk == 0 { "1".into() } else { format!("1#{chunk}") };
        (id, Record { document: document.into(), metadata, vector: vector("model", document) })
    }

    #[test]
    fn right_records_pass_and_each_kind_of_damage_is_reported() {
        let spec = json!({"metadata": ["day", "tag"]});
        let rows = crate::rows(json!([{"id": 1, "body": " one two ", "day": "1970-01-02"}, {"id": 2}, {"body": "x"}]));
        let right = Records::from([record(0, "one"), record(1, "two")]);
        assert_eq!(differences(&spec, "model", &rows, &right), [""; 0]);

        fn first(records: &mut Records) -> &mut Record {
            records.get_mut("1").unwrap()
        }
        let damages: [fn(&mut Records); 10] = [
            |records| records.clear(),
            |records| drop(records.remove("1")),
            |records| drop(records.remove("1#1")),
            |records| records.extend([record(2, "two")]),
            |records| records.extend([record(1, "too")]),
            |records| drop(records.insert("2".into(), record(0, "one").1)),
            |records| first(records).vector = vector("another", "one"),
            |records| first(records).metadata["day"] = 0.into(),
            |records| drop(first(records).metadata.insert("tag".into(), "stale".into())),
            |records| drop(first(records).metadata.insert("secret".into(), 1.into())),
        ];
        for (index, damage) in damages.iter().enumerate() {
            let mut records = right.clone();
            damage(&mut records);
            assert_eq!(differences(&spec, "model", &rows, &records).len(), 1, "damage {index}");
        }
    }
}
