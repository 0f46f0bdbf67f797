//! Real servers, fault proxies and table writers for tests. Start with [`World`].
//!
//! Nothing here knows the product's crates: what a test expects must come from an independent source. A step that
//! fails panics with its cause, so that scenarios read without error handling.

mod catalog;
mod chroma;
mod database;
mod embedder;
mod etcd;
mod expect;
mod fixture;
mod history;
mod job;
mod keys;
mod object_store;
mod process;
mod proxy;
mod pyiceberg;
mod replay;
mod replica;
#[cfg(test)]
mod tests;
mod tls;
mod wait;
mod world;
mod writer;

pub use catalog::SqlCatalog;
pub use chroma::Chroma;
pub use database::{Database, Record, Records};
pub use embedder::{Embedder, vector};
pub use etcd::{Etcd, EtcdOptions};
pub use expect::{differences, record_id};
pub use fixture::{Fixture, FixtureState};
pub use history::{History, Step};
pub use job::Job;
pub use keys::{Change, Keys};
pub use nix::sys::signal::Signal;
pub use object_store::ObjectStore;
pub use process::{Port, Process, program, scratch};
pub use proxy::{Proxy, Request, Rule, When};
pub use pyiceberg::{PyTable, articles};
pub use replay::Replay;
pub use replica::{Output, Replica};
pub use tls::{Certificates, http_client};
pub use wait::{eventually, eventually_ok};
pub use world::World;
pub use writer::{Commit, Deletes, RustTable};

/// A table row: column names to values. Dates, times and decimals are strings, and structs are objects.
pub type Row = serde_json::Map<String, serde_json::Value>;

/// Rows from a JSON list of objects, or anything else that serializes as one.
pub fn rows(rows: impl serde::Serialize) -> Vec<Row> {
    serde_json::to_value(rows).and_then(serde_json::from_value).expect("rows are a list of objects")
}
