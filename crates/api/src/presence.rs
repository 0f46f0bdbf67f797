//! Lease-bound values: they go when the replica that wrote them does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Counts, SnapshotId};

/// The value of `members/<id>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub node: String,
    pub group: String,
    pub version: String,
    pub since: Timestamp,
}

/// The value of `leader`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leader {
    pub node: String,
    pub since: Timestamp,
}

/// The value of `claims/<collection>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub node: String,
    pub table: String,
    pub since: Timestamp,
    /// Absent until the work has lasted a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub phase: Phase,
    pub snapshot: Option<SnapshotId>,
    pub rows_done: u64,
    /// An upper bound on the rows of this phase.
    pub rows_total: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Progress {
    /// The rows of the pass, if it is one that embeds.
    pub fn rows_to_embed(&self) -> u64 {
        if self.phase == Phase::Embedding { self.rows_total } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Finding differences, and mending those that need no embedding.
    #[default]
    Comparing,
    Embedding,
}
