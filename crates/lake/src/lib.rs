//! Rows and changes of Iceberg tables. It knows nothing of specs, records, Chroma or etcd.
//!
//! A [`Catalog`] loads a [`Table`], which answers two questions: which keys differ between two snapshots
//! ([`Table::changes`]), and which rows some keys have in one ([`Table::rows`]).

mod caches;
mod catalog;
mod column;
mod error;
mod format;
mod hashing;
mod lineage;
mod projection;
mod properties;
mod read;
mod reading;
mod scan;
mod selection;
mod storage;
mod table;
mod value;

pub use catalog::Catalog;
pub use column::{Column, Kind};
pub use lineage::{Lineage, Place, Snapshot};
pub use projection::{Bounds, Group, Projection, Prune, Row};
pub use selection::{Changes, Fresh, KeySet, Selection};
pub use table::Table;
pub use value::Value;
