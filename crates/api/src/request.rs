//! Work on a collection that is not a job, and rows that could not be synced.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Reason, RowId, SnapshotId, conform};

const MAX_REQUEST_BYTES: usize = 256 * 1024;

/// The value of `requests/<collection>/<id>`. It is removed when done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub action: Action,
    /// For `recheck`: these rows. With neither this nor `snapshots`, every row is checked.
    /// For `repair`: rows to embed again, however right they look.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<RowId>,
    /// For `recheck`: the rows in which the first of these snapshots differs from any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<SnapshotId>,
    /// For `recheck`: the fingerprint under which `snapshots` were written. Under any other, every row is checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Set on a `recheck` that has run once and waits for late writes to settle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub again_at: Option<Timestamp>,
    /// For `promote`: go live even if the canary queries did worse.
    /// For `rollback`: go back even if the old collection still waits for embeddings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Repair,
    Retry,
    Recheck,
    Promote,
    Rollback,
    Purge,
}

impl Request {
    pub fn new(action: Action) -> Self {
        Self { action, rows: Vec::new(), snapshots: Vec::new(), fingerprint: None, again_at: None, force: false }
    }

    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let unreadable = |error: serde_json::Error| format!("{:.200}", error.to_string());
        let mut request: Value = serde_json::from_str(conform::text(bytes, MAX_REQUEST_BYTES)?).map_err(unreadable)?;
        if let Some(Value::String(action)) = request.get_mut("action") {
            *action = action.trim().to_lowercase();
        }
        serde_json::from_value(request).map_err(unreadable)
    }
}

/// The value of `deadletters/<collection>/<row>`: why a row is set aside. It never holds the row's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub reason: Reason,
    pub message: String,
    /// How many rows of the table this stands for: all rows with a NULL key share one letter.
    pub rows: u64,
    pub snapshot: Option<SnapshotId>,
    pub at: Timestamp,
}
