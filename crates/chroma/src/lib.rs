//! Chroma's HTTP API. It knows nothing of rows or stamps, and never sends a write twice: whether that is safe is
//! for the holder of the collection's claim to decide.

mod capacity;
mod collection;
mod database;
mod transport;
mod write;

pub use capacity::Capacity;
pub use collection::{Collection, Hit, Include, Stored};
pub use database::{Chroma, Info};
pub use transport::Error;
pub use write::{Operation, Record};
