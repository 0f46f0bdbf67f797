//! Errors, typed by what happens next.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Messages are stored in etcd and logged, so they never hold row text or a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// A service cannot be reached. Work is tried again for as long as that lasts.
    #[error("{message}")]
    Outage { reason: Reason, message: String },
    /// A service that is otherwise well failed this request. Work is tried again a few times, then stalls.
    #[error("{message}")]
    Failed { reason: Reason, message: String },
    /// A service asked for a pause, which costs no attempt.
    #[error("{message}")]
    Throttled { after: Duration, message: String },
    /// A person must act, and the message says how.
    #[error("{message}")]
    Stalled { reason: Reason, message: String },
}

impl Fault {
    pub fn outage(reason: Reason, message: impl Into<String>) -> Self {
        Self::Outage { reason, message: message.into() }
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self::Failed { reason, message: message.into() }
    }

    pub fn stalled(reason: Reason, message: impl Into<String>) -> Self {
        Self::Stalled { reason, message: message.into() }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Outage { reason, .. } | Self::Failed { reason, .. } | Self::Stalled { reason, .. } => *reason,
            Self::Throttled { .. } => Reason::Throttled,
        }
    }
}

/// An error and its sources on one line. Transport errors keep the useful part in their last source.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// The machine-readable `reason` of a job, a condition or a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    // Done.
    Synced,
    Superseded,
    OtherBranch,

    // Waiting.
    Syncing,
    Suspended,
    Cancelled,
    Interrupted,
    WaitingForDependency,
    NoReplica,
    Throttled,
    EtcdUnavailable,
    CatalogUnavailable,
    StorageUnavailable,
    ChromaUnavailable,
    EmbedderUnavailable,

    // A person must act.
    InvalidJob,
    InvalidSpec,
    InvalidConfig,
    MissingSpec,
    UnknownTable,
    UnknownSnapshot,
    MissingColumn,
    UnreadableTable,
    ForeignCollection,
    ModelChanged,
    NewerFormat,
    NotAllowed,
    Unauthorized,
    DependencyFailed,
    DependencyCycle,
    ChromaRefused,
    EmbedderRefused,

    // A row is set aside.
    InvalidKey,
    MissingAccess,
    AmbiguousAccess,
    InvalidRow,
    RowTooLarge,

    /// Written by a later release.
    #[serde(other)]
    Other,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}
