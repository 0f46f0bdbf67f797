//! Rows and changes of Iceberg tables. It knows nothing of specs, records, Chroma or etcd.

mod column;
mod projection;
mod value;

pub use column::{Column, Kind};
pub use projection::{Bounds, Group, Projection, Prune, Row};
pub use value::Value;
