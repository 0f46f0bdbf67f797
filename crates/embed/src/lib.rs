//! Turns texts into vectors, with a model in this process or behind a `/v1/embeddings` server.
//!
//! Callers hand over texts and get a [`Ticket`] for each. One queue for each embedder forms the batches, whoever
//! asked. This crate knows nothing of tables, rows, Chroma's API or etcd, and never cuts a text to size: callers
//! chunk to [`Embedder::window`].

mod embedder;
mod files;
mod hosted;
mod local;
mod pace;
mod prefixes;
mod profile;
mod queue;
mod ticket;
mod tokens;

pub use embedder::{Embedder, Embedders};
pub use profile::no_embedding_function;
pub use ticket::{Refusal, Ticket};

fn invalid_config(message: impl Into<String>) -> icesync_api::Fault {
    icesync_api::Fault::stalled(icesync_api::Reason::InvalidConfig, message)
}

/// Runs CPU-heavy or blocking work off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> icesync_api::Result<T> + Send + 'static,
) -> icesync_api::Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(interrupted()))
}

/// A panic's message is left out, since it may quote a text.
fn interrupted() -> icesync_api::Fault {
    icesync_api::Fault::failed(icesync_api::Reason::EmbedderUnavailable, "the embedder stopped unexpectedly")
}
