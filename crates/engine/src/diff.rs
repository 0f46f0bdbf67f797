//! The difference between the records that a row should have and those that Chroma holds. No I/O.

use std::{collections::HashMap, sync::Arc};

use icesync_api::{Hash, Metadata, RowId, SnapshotId};
use icesync_chroma::{self as chroma, Operation, Stored};
use icesync_lake::{Fresh, Group};
use icesync_records::{Contender, Record, SetAside, same_value};
use serde_json::Value;

/// The bookkeeping in each record's metadata.
pub const ROW: &str = "icesync:row";
pub const CHUNK: &str = "icesync:chunk";
pub const HASH: &str = "icesync:hash";
/// The snapshot that last wrote the record. A later snapshot is no reason to write it again.
pub const SNAPSHOT: &str = "icesync:snapshot";

/// What one row needs. `plan` prices it, `verify` reports it and a run carries it out.
#[derive(Clone)]
pub struct RowDiff {
    pub row: RowId,
    pub changes: Vec<Change>,
    /// How many records the row should have.
    pub wanted: usize,
    /// The ids of those that Chroma holds for it.
    pub held: Vec<String>,
    /// Whether any of them has other `access` values than the row.
    pub access_changed: bool,
    pub set_aside: Option<SetAside>,
    /// How many rows of the table it stands for when it is set aside.
    pub rows: u64,
}

#[derive(Clone)]
pub struct Change {
    pub row: RowId,
    pub operation: Operation,
    pub record: chroma::Record,
    pub origin: Origin,
    /// The hash of the text that the record will have, and that of the one it has.
    pub hash: Option<Hash>,
    pub old_hash: Option<Hash>,
    pub exists: bool,
}

/// Where a change's vector comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It needs none, or `record` has it.
    Settled,
    /// Another record of the row, which has the same text.
    Record(String),
    Embedder,
}

/// What holds for every row of one comparison.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub(crate) snapshot: Option<SnapshotId>,
    pub(crate) access_keys: Vec<String>,
    pub(crate) dimension: Option<usize>,
    pub(crate) unit_length: bool,
    /// Whether a row without records has none because it should, rather than not yet.
    pub(crate) absence_counts: bool,
}

impl Change {
    pub(crate) fn delete(row: &RowId, id: &str, old_hash: Option<Hash>) -> Self {
        let record = chroma::Record { id: id.into(), ..chroma::Record::default() };
        Self {
            row: row.clone(),
            operation: Operation::Delete,
            record,
            origin: Origin::Settled,
            hash: None,
            old_hash,
            exists: true,
        }
    }
}

impl RowDiff {
    pub fn texts_to_embed(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.origin == Origin::Embedder)
    }
}

pub(crate) fn hash_of(stored: &Stored) -> Option<Hash> {
    Hash::parse(stored.metadata.get(HASH)?.as_str()?)
}

pub(crate) fn row_of(stored: &Stored) -> Option<RowId> {
    stored.metadata.get(ROW)?.as_str().map(RowId::from_stored)
}

impl Rules {
    /// Picks among twins, which come newest first: the first that is newly committed, else the one most like what
    /// Chroma holds, so that neither a file rewrite, a repair nor an edit of the spec changes the winner.
    pub(crate) fn winner(
        &self,
        group: &Group,
        mut twins: Vec<Contender>,
        held: &[Stored],
        fresh: &Fresh,
    ) -> Option<Contender> {
        if twins.len() < 2 {
            return twins.pop();
        }
        let likeness = |twin: &Contender| {
            let diff = self.diff(&group.id, twin.records.as_deref().unwrap_or_default(), held, false);
            let same_text = diff.changes.iter().all(|change| change.operation == Operation::Update);
            let signs = [diff.changes.is_empty(), same_text, (diff.wanted == 0) == held.is_empty()];
            (self.absence_counts || !held.is_empty()).then_some(signs)
        };
        let is_new = |twin: &Contender| fresh.contains(&group.rows[twin.row]);
        let incumbent = (0..twins.len()).rev().max_by_key(|at| likeness(&twins[*at]))?;
        // If it was written again along with the others, nothing says that any of them is new.
        let was_rewritten = fresh.includes_rewritten && is_new(&twins[incumbent]);
        let challenger = twins.iter().position(is_new).filter(|_| !was_rewritten);
        Some(twins.swap_remove(challenger.unwrap_or(incumbent)))
    }

    /// With `distrust`, no vector that Chroma holds is kept.
    pub(crate) fn diff(&self, row: &RowId, wanted: &[Record], held: &[Stored], distrust: bool) -> RowDiff {
        let mut unclaimed: HashMap<&str, &Stored> = held.iter().map(|stored| (stored.id.as_str(), stored)).collect();
        let by_hash: HashMap<Hash, &Stored> =
            held.iter().filter_map(|stored| Some((hash_of(stored)?, stored))).collect();
        let mut changes = Vec::new();
        for (chunk, record) in wanted.iter().enumerate() {
            let old = unclaimed.remove(record.id.as_str());
            let intact = |stored: &&Stored| !distrust && self.has_text(stored, record);
            let mut metadata = record.metadata.clone();
            metadata.insert(ROW.into(), row.as_str().into());
            metadata.insert(CHUNK.into(), chunk.into());
            metadata.insert(HASH.into(), record.hash.to_string().into());
            let (operation, origin) = match old.filter(intact) {
                Some(old) if same_metadata(&metadata, &old.metadata) => continue,
                Some(_) => (Operation::Update, Origin::Settled),
                None if record.vector.is_some() => (Operation::Upsert, Origin::Settled),
                None => {
                    let moved = by_hash.get(&record.hash).copied().filter(intact);
                    (Operation::Upsert, moved.map_or(Origin::Embedder, |moved| Origin::Record(moved.id.clone())))
                }
            };
            metadata.extend(self.snapshot.map(|id| (SNAPSHOT.into(), id.to_string().into())));
            // Chroma merges metadata, so a key goes only if it is sent as null. Its own keys cannot be sent at all.
            for key in old.iter().flat_map(|old| old.metadata.keys()).filter(|key| !is_chromas(key)) {
                metadata.entry(key).or_insert(Value::Null);
            }
            // Chroma pays for each key. And if it lands after a later upsert, an update must not label that one's text
            // with the hash of this one.
            if let Some(old) = old.filter(|_| operation == Operation::Update) {
                metadata.retain(|key, value| old.metadata.get(key).is_none_or(|held| !same_value(value, held)));
            }
            let vector = record.vector.clone().unwrap_or_else(Arc::default);
            changes.push(Change {
                row: row.clone(),
                operation,
                record: chroma::Record { id: record.id.clone(), document: record.document.clone(), vector, metadata },
                origin,
                hash: Some(record.hash),
                old_hash: old.and_then(hash_of),
                exists: old.is_some(),
            });
        }
        let surplus = held.iter().filter(|stored| unclaimed.contains_key(stored.id.as_str()));
        changes.extend(surplus.map(|stored| Change::delete(row, &stored.id, hash_of(stored))));
        let differs = |stored: &Stored, record: &Record| {
            self.access_keys.iter().any(|key| stored.metadata.get(key) != record.metadata.get(key))
        };
        RowDiff {
            row: row.clone(),
            changes,
            wanted: wanted.len(),
            held: held.iter().map(|stored| stored.id.clone()).collect(),
            access_changed: wanted.first().is_some_and(|record| held.iter().any(|stored| differs(stored, record))),
            set_aside: None,
            rows: 1,
        }
    }

    /// Whether a stored record has the text of `record`. Its document and vector count too, if they were read.
    fn has_text(&self, stored: &Stored, record: &Record) -> bool {
        let sound = |vector: &Vec<f32>| {
            stored.document.as_deref().unwrap_or_default() == &*record.document
                && record.vector.as_ref().map_or_else(|| self.is_sane(vector), |ready| is_close(vector, ready))
        };
        hash_of(stored) == Some(record.hash) && stored.vector.as_ref().is_none_or(sound)
    }

    fn is_sane(&self, vector: &[f32]) -> bool {
        let length = norm(vector);
        self.dimension.is_none_or(|dimension| vector.len() == dimension)
            && length.is_normal()
            && (!self.unit_length || (length - 1.0).abs() < 0.01)
    }
}

fn is_chromas(key: &str) -> bool {
    key.starts_with("chroma:") || key.starts_with(['#', '$'])
}

pub(crate) fn norm(vector: &[f32]) -> f32 {
    vector.iter().map(|x| x * x).sum::<f32>().sqrt()
}

/// In the cosine space Chroma stores a vector scaled, and scales it back with a little rounding.
fn is_close(stored: &[f32], ready: &[f32]) -> bool {
    let tolerance = norm(ready) * 1e-5;
    stored.len() == ready.len() && stored.iter().zip(ready).all(|(a, b)| (a - b).abs() <= tolerance)
}

fn same_metadata(wanted: &Metadata, held: &Metadata) -> bool {
    held.keys().filter(|key| *key != SNAPSHOT && !is_chromas(key)).count() == wanted.len()
        && wanted.iter().all(|(key, value)| held.get(key).is_some_and(|held| same_value(value, held)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn row() -> RowId {
        RowId::from_stored("7")
    }

    fn records(texts: &[&str], metadata: Value) -> Vec<Record> {
        let record = |(chunk, text): (usize, &&str)| Record {
            id: row().record_id(chunk),
            document: (*text).into(),
            hash: Hash::of(text),
            metadata: metadata.as_object().unwrap().clone(),
            vector: None,
        };
        texts.iter().enumerate().map(record).collect()
    }

    fn stored(records: &[Record]) -> Vec<Stored> {
        let written = Rules::default().diff(&row(), records, &[], false).changes.into_iter();
        written
            .map(|change| Stored { id: change.record.id, metadata: change.record.metadata, ..Stored::default() })
            .collect()
    }

    fn summary(diff: &RowDiff) -> Vec<(Operation, &str, Origin)> {
        diff.changes.iter().map(|change| (change.operation, change.record.id.as_str(), change.origin.clone())).collect()
    }

    #[test]
    fn a_moved_chunk_keeps_its_vector_and_the_tail_goes() {
        let held = stored(&records(&["a", "b", "c", "d"], json!({})));
        let diff = Rules::default().diff(&row(), &records(&["a", "c", "new"], json!({})), &held, false);
        let expected = [
            (Operation::Upsert, "7#1", Origin::Record("7#2".into())),
            (Operation::Upsert, "7#2", Origin::Embedder),
            (Operation::Delete, "7#3", Origin::Settled),
        ];
        assert_eq!(summary(&diff), expected);
    }

    #[test]
    fn a_lost_value_is_sent_as_null_without_a_vector() {
        let rules = Rules { access_keys: vec!["team".into()], ..Rules::default() };
        let held = stored(&records(&["a"], json!({"tag": "x", "team": "hr"})));
        let diff = rules.diff(&row(), &records(&["a"], json!({"team": "it"})), &held, false);
        assert_eq!(summary(&diff), [(Operation::Update, "7", Origin::Settled)]);
        assert_eq!((&diff.changes[0].record.metadata["tag"], diff.access_changed), (&Value::Null, true));
    }

    #[test]
    fn a_wrong_document_or_vector_is_embedded_again() {
        let rules = Rules { dimension: Some(2), unit_length: true, ..Rules::default() };
        let wanted = records(&["a"], json!({}));
        let embeds = |document: &str, vector: &[f32]| {
            let held =
                Stored { document: Some(document.into()), vector: Some(vector.into()), ..stored(&wanted).remove(0) };
            rules.diff(&row(), &wanted, &[held], false).texts_to_embed().count()
        };
        assert_eq!(embeds("a", &[0.6, 0.8]), 0);
        for (document, vector) in
            [("b", &[0.6, 0.8][..]), ("a", &[1.0]), ("a", &[0.0, 0.0]), ("a", &[3.0, 4.0]), ("a", &[f32::NAN, 1.0])]
        {
            assert_eq!(embeds(document, vector), 1, "{document} {vector:?}");
        }
    }
}
