//! Real servers, fault proxies and table writers for tests.
//!
//! Nothing here knows the product's crates: what a test expects must come from an independent source. A step that
//! fails panics with its cause, so that scenarios read without error handling.

mod catalog;
mod fixture;

pub use catalog::SqlCatalog;
pub use fixture::{Fixture, FixtureState};

/// A table row: column names to values. Dates, times and decimals are strings, and structs are objects.
pub type Row = serde_json::Map<String, serde_json::Value>;
