//! What a survey saw of one row, and what is wrong with each of its records.

use std::fmt;

use icesync_chroma::{Operation, Stored};
use icesync_lake::Row;
use icesync_records::same_value;
use serde::Serialize;

use crate::{Change, RowDiff, SNAPSHOT, compare::Compared, diff::norm};

pub struct Finding {
    pub diff: RowDiff,
    /// The live rows that have the key, the most recently written first.
    pub twins: Vec<Row>,
    /// The index of the one that counts.
    pub winner: Option<usize>,
    /// Whether the filter drops that one.
    pub is_filtered: bool,
    pub held: Vec<Stored>,
    /// The records that were embedded again, and whether each got the vector that it has.
    pub sampled: Vec<(String, bool)>,
}

/// How a record differs from what it should be. It holds no value of the row.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "flaw", rename_all = "snake_case")]
pub enum Flaw {
    Absent,
    Surplus,
    Document,
    Metadata {
        keys: Vec<String>,
    },
    /// The document is right, and the vector cannot be.
    Vector {
        dimension: usize,
        norm: f32,
    },
    /// The document is right, and the record says that its vector was made of something else.
    Hash,
    /// The vector looks sound, but the model gives the document another.
    Embedding,
}

impl From<Compared> for Finding {
    fn from(Compared { group, diff, held, winner }: Compared) -> Self {
        let (winner, is_filtered) = (winner.map(|(index, _)| index), winner.is_some_and(|(_, filtered)| filtered));
        Self { diff, twins: group.rows, winner, is_filtered, held, sampled: Vec::new() }
    }
}

impl Finding {
    /// The id of each record that is wrong, and how. The survey must have read everything.
    pub fn flaws(&self) -> impl Iterator<Item = (&str, Flaw)> {
        let changed = self.diff.changes.iter().map(|change| (change.record.id.as_str(), self.flaw(change)));
        let unlike = self.sampled.iter().filter(|(_, is_alike)| !is_alike);
        changed.chain(unlike.map(|(id, _)| (id.as_str(), Flaw::Embedding)))
    }

    fn flaw(&self, change: &Change) -> Flaw {
        let Some(stored) = self.held.iter().find(|stored| stored.id == change.record.id) else { return Flaw::Absent };
        let vector = stored.vector.as_deref().unwrap_or_default();
        match change.operation {
            Operation::Delete => Flaw::Surplus,
            Operation::Update => {
                let wanted = change.record.metadata.iter().filter(|(key, _)| *key != SNAPSHOT);
                let differing =
                    wanted.filter(|(key, value)| stored.metadata.get(*key).is_none_or(|held| !same_value(value, held)));
                Flaw::Metadata { keys: differing.map(|(key, _)| key.clone()).collect() }
            }
            Operation::Upsert if stored.document.as_deref() != Some(&change.record.document) => Flaw::Document,
            Operation::Upsert if change.hash != change.old_hash => Flaw::Hash,
            Operation::Upsert => Flaw::Vector { dimension: vector.len(), norm: norm(vector) },
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("not in the collection"),
            Self::Surplus => f.write_str("should not be in the collection"),
            Self::Document => f.write_str("the document differs"),
            Self::Metadata { keys } => write!(f, "the metadata differs in {}", keys.join(", ")),
            Self::Vector { dimension, norm } => {
                write!(f, "the vector is wrong: {dimension} dimensions, norm {norm:.3}")
            }
            Self::Hash => f.write_str("the vector was made of other input"),
            Self::Embedding => f.write_str("the model gives the document another vector"),
        }
    }
}
