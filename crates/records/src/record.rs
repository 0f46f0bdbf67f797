//! What a row becomes.

use std::sync::Arc;

use icesync_api::{Hash, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: String,
    /// Exactly what is embedded, with the chunking prefix.
    pub document: Arc<str>,
    /// Of the document, and of a ready vector.
    pub hash: Hash,
    /// The key, metadata and access columns, under the spec's names.
    pub metadata: serde_json::Map<String, serde_json::Value>,
    pub vector: Option<Arc<[f32]>>,
}

/// A row that could win its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    /// Its index in the group's rows.
    pub row: usize,
    /// Empty if the filter drops the row or its text is blank.
    pub records: Result<Vec<Record>, SetAside>,
    pub filtered: bool,
}

/// Why a row cannot be synced.
#[derive(Clone, Debug, PartialEq)]
pub struct SetAside {
    pub reason: Reason,
    /// It is stored in etcd, so it never holds a value of the row.
    pub message: String,
}

impl SetAside {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn too_large(what: &str, size: usize, limit: usize, cure: &str) -> Self {
        Self::new(Reason::RowTooLarge, format!("{what} is {size}, and the limit is {limit}; {cure}"))
    }
}
