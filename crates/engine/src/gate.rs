//! What the engine needs from whoever holds the collection.

use async_trait::async_trait;
use icesync_api::{Fault, Generation, Reason, Result, RowId};

/// Chroma cannot refuse a deposed writer, so the writer has to stop itself and own up to what it is unsure of.
#[async_trait]
pub trait Gate: Send + Sync {
    /// Durably records a generation with a new attempt. Nothing of that attempt is written before this returns.
    async fn announce(&self, generation: &Generation) -> Result<()>;

    /// Whether a request may be sent now.
    fn is_open(&self) -> bool;

    /// Whether the collection has been ours all along, so that a write answered now has landed in time.
    fn is_held(&self) -> bool;

    /// Has these rows checked again, because a write to them may land after a later one.
    async fn doubt(&self, rows: Vec<RowId>);

    fn pass(&self) -> Result<()> {
        if self.is_open() { Ok(()) } else { Err(Fault::outage(Reason::Interrupted, "the run was interrupted")) }
    }
}
