//! The job life cycle: which replica works on what, what becomes of each job, and the leader's duties.
//!
//! It joins etcd to the engine, and knows nothing of files, records or vectors.

mod canary;
mod checks;
mod chore;
mod cleanup;
mod dependencies;
mod due;
mod freshness;
mod gate;
mod generations;
mod hold;
mod http;
mod inference;
mod intake;
mod leader;
mod lookout;
mod metrics;
mod order;
mod overview;
mod page;
mod promotion;
mod rebuild;
mod replica;
mod round;
mod scheduler;
mod slot;
mod standby;
mod switch;
mod triage;
mod trouble;
mod worker;

pub use freshness::{Freshness, Lag};
pub use generations::objection;
pub use order::{is_searchable, resolve, target};
pub use overview::{
    CollectionSummary, Health, JobCounts, JobSummary, Overview, RebuildSummary, ReplicaSummary, RetiredSummary, Wait,
    Work,
};
pub use replica::run;
