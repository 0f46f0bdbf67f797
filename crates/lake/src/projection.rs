//! What is read from a table, and what comes back.

use std::sync::Arc;

use icesync_api::RowId;

use crate::{Column, Value};

pub struct Projection {
    /// The key's columns first, then the others. No field id occurs twice.
    pub columns: Vec<Column>,
    /// How many of `columns` make the key.
    pub key_len: usize,
    pub prune: Option<Prune>,
}

/// Says whether any row within the bounds, given for each column of the projection, may be wanted.
///
/// Where it says no, rows whose key has no twin may be treated as absent. Rows with twins are always read, since an
/// unwanted row can be the one that wins.
pub type Prune = Arc<dyn Fn(&[Bounds]) -> bool + Send + Sync>;

/// What statistics say about a column in one file. `None` is unknown. `lower` and `upper` leave out NULL and NaN,
/// and need not be values that occur.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bounds {
    pub lower: Option<Value>,
    pub upper: Option<Value>,
    pub has_null: Option<bool>,
    pub all_null: Option<bool>,
    pub has_nan: Option<bool>,
}

/// The live rows that have one key.
#[derive(Clone, Debug)]
pub struct Group {
    pub id: RowId,
    /// The most recently written first. Empty if the key is not live, or is not valid.
    pub rows: Vec<Row>,
    /// How many live rows have this key, if a part of it is NULL or empty. Their values are not read.
    pub invalid: u64,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// One for each column of the projection.
    pub values: Vec<Value>,
    /// Whether the row is new can be asked of `Fresh` with this. It is only set where the key has twins.
    pub digest: u128,
}

impl Row {
    /// About how much memory it takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.values.iter().map(Value::weight).sum::<usize>()
    }
}
