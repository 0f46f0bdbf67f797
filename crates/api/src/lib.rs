//! What users and replicas agree on: jobs, specs, state, configuration and the key layout.
//!
//! This crate talks to no service. The only things it reads are the config file, the environment and the
//! secrets that they name.

pub mod config;
mod conform;
mod fault;
mod hash;
mod ids;
mod interval;
mod job;
mod keys;
mod presence;
mod request;
mod spec;
mod state;

pub use config::Config;
pub use conform::nearest;
pub use fault::{Fault, Reason, Result, causes};
pub use hash::Hash;
pub use ids::{CollectionName, JobId, MAX_ID_BYTES, Revision, RowId, SnapshotId, SnapshotRef};
pub use interval::Interval;
pub use job::{Counts, Job, JobStatus, Observed, Outcome};
pub use keys::{Key, Layout, Role};
pub use presence::{Claim, Leader, Member, Phase, Progress};
pub use request::{Action, DeadLetter, Request};
pub use spec::{Canaries, Canary, Chunking, Format, Promote, Space, Spec, SpecFile};
pub use state::{
    Attempt, Condition, ConditionKind, FORMAT_VERSION, Generation, Model, Rebuild, RebuildPhase, Retired, State,
    Switch, Verified, check_format,
};

/// The fields of a record's or a collection's metadata.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// A value as it is written to etcd: indented, so that it reads well in `etcdctl get`.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("stored types have string keys and infallible serializers")
}
