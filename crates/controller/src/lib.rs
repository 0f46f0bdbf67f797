//! The job life cycle: which replica works on what, what becomes of each job, and the leader's duties.
//!
//! It joins etcd to the engine, and knows nothing of files, records or vectors.

mod canary;
mod checks;
mod cleanup;
mod dependencies;
mod due;
mod gate;
mod generations;
mod hold;
mod http;
mod intake;
mod leader;
mod metrics;
mod order;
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

pub use generations::objection;
pub use order::{is_searchable, resolve, target};
pub use replica::run;
