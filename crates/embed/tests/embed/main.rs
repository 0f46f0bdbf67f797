//! The embedders through their public interface: the real model, and a loopback server that misbehaves on demand.

mod faults;
mod hosted;
mod local;
mod server;

use std::sync::Arc;

use icesync_api::Result;
use icesync_embed::{Embedder, Embedders, Refusal, Ticket};
use serde_json::Value;

type Outcome = Result<Result<Arc<[f32]>, Refusal>>;

async fn load(settings: Value) -> Result<Embedder> {
    Embedders::new([("it".into(), serde_json::from_value(settings).unwrap())].into()).get("it").await
}

async fn wait(tickets: &[Ticket]) -> Vec<Outcome> {
    futures::future::join_all(tickets.iter().map(Ticket::wait)).await
}

async fn vectors(embedder: &Embedder, texts: &[Arc<str>]) -> Vec<Vec<f32>> {
    wait(&embedder.embed(texts)).await.into_iter().map(|outcome| outcome.unwrap().unwrap().to_vec()).collect()
}
