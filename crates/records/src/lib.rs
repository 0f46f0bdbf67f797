//! How a row becomes records: a spec is compiled against a table's schema into a [`Recipe`], which then renders rows.
//!
//! Rendering is a pure function of the recipe and the row. This crate does no I/O, and knows nothing of snapshots,
//! etcd, embedders or what Chroma already holds.

mod chunk;
mod columns;
mod filter;
mod html;
mod infer;
mod limits;
mod metadata;
mod order;
mod recipe;
mod record;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod vector;

pub use chunk::Window;
pub use infer::infer_spec;
pub use metadata::same_value;
pub use recipe::Recipe;
pub use record::{Contender, Record, SetAside};

use icesync_api::{Fault, Reason};

fn invalid(why: impl std::fmt::Display) -> Fault {
    Fault::stalled(Reason::InvalidSpec, format!("the spec is not valid: {why}"))
}
