//! What the controller knows about a collection.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Counts, Fault, Reason, Result, Revision, SnapshotId, Space};

/// The version of everything that icesync stores: state, stamps and the bookkeeping of records.
pub const FORMAT_VERSION: u32 = 1;

/// The value of `state/<collection>`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub format_version: u32,
    pub table: String,
    /// The Chroma collection that has the name.
    #[serde(flatten)]
    pub live: Generation,
    /// The field id that each column name of the spec last had.
    pub field_ids: BTreeMap<String, i32>,
    /// The table's schema when it was last synced. A schema can change without a new snapshot.
    pub schema_id: Option<i32>,
    /// The snapshot that a stalled run was asked for. Editing the spec takes it up again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_at: Option<SnapshotId>,
    /// The mod revision of the spec that the last finished run used.
    pub spec_revision: Revision,
    /// The last comparison of everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    /// The collection that is being built under another model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild: Option<Rebuild>,
    /// The collection that was live before, which stays in sync until its rollback window ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired: Option<Retired>,
    /// A switch of names that has begun and must be finished before anything else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switch: Option<Switch>,
    pub conditions: Vec<Condition>,
}

/// One Chroma collection, and how far it is synced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Generation {
    /// Chroma's UUID for it, once it exists.
    pub collection_id: Option<String>,
    pub model: Option<Model>,
    pub table_uuid: Option<String>,
    /// The synced snapshot. Null before the first sync, and for a table without snapshots.
    pub snapshot: Option<SnapshotId>,
    pub committed_at: Option<Timestamp>,
    /// Tells the rows that came later, should the snapshot expire.
    pub sequence_number: Option<i64>,
    /// When a sync last finished. Null until one has.
    pub synced_at: Option<Timestamp>,
    /// A hash of the spec, the columns and the model with which `snapshot` was synced.
    pub fingerprint: Option<String>,
    /// Runs that may have written to Chroma since `snapshot` was synced, oldest first.
    pub attempts: Vec<Attempt>,
    /// Set while a worker may be writing. A successor that finds it set expects late writes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub writing: bool,
    /// Rows that are set aside, with or without a dead letter.
    pub rows_set_aside: u64,
    /// Those of them that have no dead letter. An upper bound, made exact by each pass over all rows.
    pub rows_unlisted: u64,
}

impl Generation {
    /// The newest snapshot of which the collection may hold something.
    pub fn furthest(&self) -> Option<SnapshotId> {
        self.attempts.last().and_then(|attempt| attempt.snapshot).or(self.snapshot)
    }
}

/// The embedding space of a collection. Vectors of two models never share one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// The embedder's name in the config. Ready vectors may have none.
    pub embedder: Option<String>,
    /// The column of ready vectors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vector: Option<String>,
    /// Says which vectors the embedder gives: model, weights, dimension and prefixes.
    pub identity: String,
    pub space: Space,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub snapshot: Option<SnapshotId>,
    pub fingerprint: String,
    /// Whether it may have written any row, rather than only those changed since the synced snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verified {
    pub at: Timestamp,
    /// The rows that were found wrong, and mended.
    pub drift: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rebuild {
    /// Its name in Chroma until it goes live.
    pub name: String,
    pub phase: RebuildPhase,
    /// What it waits for, or why it is stuck.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub started_at: Timestamp,
    /// What the rebuild has cost so far.
    pub cost: Counts,
    /// The rows of its largest pass of embedding. After an interruption a pass has only the rows that are left.
    #[serde(default)]
    pub rows_total: u64,
    /// The mod revision of the spec with which it reached its phase.
    pub spec_revision: Revision,
    /// The snapshot at which it stalled. It runs again when the live collection moves on, so that deletes reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_at: Option<SnapshotId>,
    #[serde(flatten)]
    pub generation: Generation,
}

/// The holder of the rebuild claim writes a rebuild until it is built. From then on the sync claim covers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RebuildPhase {
    Building,
    /// A person must act before it can be built.
    Stalled,
    /// Built and verified, but its canary queries did worse than on the live collection.
    Blocked,
    /// Built and verified.
    Ready,
}

impl RebuildPhase {
    pub fn is_built(self) -> bool {
        matches!(self, Self::Blocked | Self::Ready)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retired {
    /// Its name in Chroma.
    pub name: String,
    pub retired_at: Timestamp,
    /// Why it lags behind the live collection, if its embedder is in the way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub generation: Generation,
}

/// The journal of a switch, which is two renames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    /// The UUID of the collection that takes the name.
    pub incoming: String,
    /// The name that the live collection moves to.
    pub outgoing_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    pub status: bool,
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The mod revision of the spec that the condition is about.
    pub observed_revision: Revision,
    /// When `status` last changed.
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionKind {
    Ready,
    Reconciling,
    Stalled,
}

impl State {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let damaged = |error: serde_json::Error| {
            let message = format!("the collection's state is damaged ({error}); delete its key, and it is made again");
            Fault::stalled(Reason::InvalidConfig, message)
        };
        check_format(serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format_version.into())?;
        serde_json::from_slice(bytes).map_err(damaged)
    }

    /// The field ids to follow in the table with this UUID. Those of a table that was dropped mean nothing.
    pub fn field_ids_in(&self, table_uuid: &str) -> BTreeMap<String, i32> {
        if self.live.table_uuid.as_deref() == Some(table_uuid) { self.field_ids.clone() } else { BTreeMap::new() }
    }

    /// The id of the live or else the retired collection, if its vectors were made by the same embedder as `model`'s
    /// are, and so can be copied.
    pub fn donor(&self, model: &Model) -> Option<&String> {
        let has_them = |other: &Model| other.identity == model.identity && other.vector.is_none();
        let mut all = [&self.live].into_iter().chain(self.retired.as_ref().map(|retired| &retired.generation));
        all.find(|it| model.vector.is_none() && it.model.as_ref().is_some_and(has_them))?.collection_id.as_ref()
    }

    pub fn is_stalled(&self) -> bool {
        self.condition().is_some_and(|condition| condition.kind == ConditionKind::Stalled)
    }

    /// The condition that is true, if any is.
    pub fn condition(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.status)
    }

    /// Makes `kind` the one true condition. With `None` all are false, as after a cancelled run.
    pub fn set_condition(&mut self, kind: Option<ConditionKind>, reason: Reason, message: &str, spec: Revision) {
        let now = Timestamp::now();
        let all = [ConditionKind::Ready, ConditionKind::Reconciling, ConditionKind::Stalled].map(|each| {
            let status = kind == Some(each);
            let unchanged = self.conditions.iter().find(|old| old.kind == each && old.status == status);
            let message = if status || each == ConditionKind::Ready { message } else { "" }.to_owned();
            let since = unchanged.map_or(now, |old| old.since);
            Condition { kind: each, status, reason, message, observed_revision: spec, since }
        });
        self.conditions = all.into();
    }
}

/// Refuses what a later release stored, rather than misread it.
pub fn check_format(version: i64) -> Result<()> {
    if version <= FORMAT_VERSION.into() {
        return Ok(());
    }
    let message =
        format!("the collection has format {version}, and this release knows {FORMAT_VERSION}; upgrade icesync");
    Err(Fault::stalled(Reason::NewerFormat, message))
}
