//! A sentence-transformer model that runs in this process.

mod card;
mod graph;
mod model;
mod onnxruntime;
mod pooling;
mod rten;
mod weights;

use std::{num::NonZeroUsize, sync::Arc};

use futures::future::BoxFuture;
use icesync_api::{Result, config::EmbedderConfig};

use self::{card::Card, model::Model, weights::Weights};
use crate::{
    blocking,
    profile::Profile,
    queue::{Backend, Limits},
    ticket::Item,
    tokens::{Vocabulary, Window},
};

/// Enough for a few runs of the graph, and little enough that a small call spreads over the cores and never waits
/// long for one.
const BATCH: Limits = Limits { texts: 32, tokens: 768, bytes: usize::MAX };

/// ONNX Runtime keeps a copy of the weights for each worker. Further cores become threads inside the workers.
const MOST_WORKERS: usize = 8;

pub struct Local {
    model: Arc<Model>,
    workers: usize,
}

impl Local {
    pub async fn load(config: &EmbedderConfig) -> Result<(Profile, Self)> {
        let files = card::open(config).await?;
        let vocabulary = Arc::new(Vocabulary::load(&files).await?);
        let modules = card::Modules::read(&files, config).await?;
        let weights = Weights::find(&files, config).await?;
        let card = Card::read(&files, config, modules, &weights, &vocabulary).await?;
        let window = Window::new(card.max_tokens, Some(vocabulary.clone()), &card.prefixes.document)?;

        let cores = config.concurrency.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let threads = cores.div_ceil(MOST_WORKERS);
        let workers = cores / threads;
        let runtime = config.runtime;
        let model = Model {
            graph: blocking(move || graph::load(&weights.path, runtime, workers, threads)).await?,
            vocabulary,
            pooling: card.pooling,
            normalize: card.normalize,
            max_tokens: card.max_tokens,
            // An int8 graph scales its activations by the range of the whole batch.
            one_at_a_time: card.is_int8,
        };
        let (dimension, model) = blocking(move || Ok((model.dimension()?, Arc::new(model)))).await?;

        let profile = Profile {
            identity: card.identity(dimension),
            dimension: Some(dimension),
            is_normalized: Some(card.normalize),
            window,
            client_function: card.client_function,
            prefixes: card.prefixes,
        };
        tracing::info!(model = profile.identity, runtime = model.graph.runtime(), workers, "loaded a model");
        Ok((profile, Self { model, workers }))
    }
}

impl Backend for Local {
    fn concurrency(&self) -> usize {
        self.workers
    }

    fn limits(&self) -> Limits {
        BATCH
    }

    fn run<'a>(&'a self, batch: &'a [Item]) -> BoxFuture<'a, Result<()>> {
        let inputs: Vec<_> = batch.iter().map(|item| item.input.clone()).collect();
        let model = self.model.clone();
        Box::pin(async move {
            for (item, embedded) in batch.iter().zip(blocking(move || model.embed(&inputs)).await?) {
                match embedded {
                    Ok((vector, tokens)) => item.succeed(vector, tokens as u64),
                    Err(why) => item.refuse(why),
                }
            }
            Ok(())
        })
    }
}
