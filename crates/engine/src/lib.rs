//! Makes a Chroma collection equal a snapshot: rows, then records, then the difference, then the least writes.
//!
//! It knows nothing of etcd. What it must record or ask before a write goes through a [`Gate`].

mod audit;
mod carry;
mod compare;
mod diff;
mod gate;
mod lane;
mod ledger;
mod mend;
mod outbox;
mod pass;
mod run;
mod site;
mod source;
mod stamp;
mod survey;
mod writer;

pub use carry::Carry;
pub use diff::{CHUNK, Change, HASH, Origin, ROW, RowDiff, SNAPSHOT};
pub use gate::Gate;
pub use ledger::Ledger;
pub use run::{Check, Run};
pub use site::Site;
pub use source::{Engine, Source};
pub use stamp::Stamp;
pub use survey::{Finding, Flaw, Survey};
