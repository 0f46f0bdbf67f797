//! The control plane's view of etcd: a mirror kept by list and watch, leases, and guarded writes.
//!
//! It knows what the keys hold, and nothing of tables, Chroma or what to do next.

mod client;
mod election;
mod mirror;
mod session;
mod transaction;
mod view;

pub use client::{Entry, Store};
pub use election::Leadership;
pub use mirror::{Dirty, Mirror};
pub use session::Session;
pub use transaction::{MAX_OPERATIONS, Transaction};
pub use view::{JobEntry, SpecEntry, View};
