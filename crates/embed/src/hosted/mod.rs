//! A model behind any server that speaks OpenAI's `/v1/embeddings`.

mod answer;
mod client;
mod triage;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::BoxFuture;
use icesync_api::{Result, config::EmbedderConfig};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{client::Client, triage::Triage};
use crate::{
    files::Files,
    pace::Pace,
    prefixes::Prefixes,
    profile::{self, Profile},
    queue::{Backend, Limits},
    ticket::{Item, lock},
    tokens::{Vocabulary, Window},
};

/// With these, a server that takes 200 ms and 2 ms a text gives 3,000 texts a second.
const CONCURRENCY: usize = 16;
const LIMITS: Limits = Limits { texts: 64, tokens: 100_000, bytes: 1024 * 1024 };

const OPENAI_MODELS: [&str; 3] = ["text-embedding-3-small", "text-embedding-3-large", "text-embedding-ada-002"];
const OPENAI_WINDOW: usize = 8191;
/// That of BERT and its many descendants. Servers cut longer text off without a word.
const UNKNOWN_WINDOW: usize = 512;

/// A learned cap on batches doubles this often, since the texts or the server may have changed.
const CAP_DOUBLES_EVERY: Duration = Duration::from_secs(120);

pub struct Hosted {
    client: Client,
    pace: Arc<Pace>,
    concurrency: usize,
    configured: Limits,
    /// The most texts that the server was found to take, and when.
    cap: Mutex<Option<(usize, Instant)>>,
}

impl Hosted {
    pub async fn load(config: &EmbedderConfig, pace: Arc<Pace>) -> Result<(Profile, Self)> {
        let client = Client::new(config)?;
        let model = config.model.as_deref().unwrap_or_default();
        let vocabulary = match &config.tokenizer {
            Some(name) => Some(Arc::new(Vocabulary::load(&Files::open(name, None).await?).await?)),
            None => None,
        };
        let is_openai = OPENAI_MODELS.contains(&model.strip_prefix("openai/").unwrap_or(model));
        let max_tokens = (config.max_tokens.map(usize::from))
            .or(is_openai.then_some(OPENAI_WINDOW))
            .or(vocabulary.as_ref().and_then(|vocabulary| vocabulary.usual_length))
            .unwrap_or(UNKNOWN_WINDOW);
        let prefixes = Prefixes::choose(config, None);
        let dimension = config.dimensions.map(usize::from);
        let size = dimension.map(|dimension| format!(" {dimension}d")).unwrap_or_default();
        let profile = Profile {
            identity: profile::identity(format!("openai:{model}{size}"), &prefixes),
            dimension,
            is_normalized: None,
            window: Window::new(max_tokens, vocabulary, &prefixes.document)?,
            client_function: client_function(config, model, &client, &prefixes),
            prefixes,
        };

        // No batch takes more than six seconds' worth of the rate, so that nobody waits long for a turn.
        let affordable = config.tokens_per_minute.map_or(usize::MAX, |rate| rate.get() as usize / 10);
        let configured = Limits {
            texts: config.batch_size.map_or(LIMITS.texts, usize::from),
            tokens: config.batch_tokens.map_or(LIMITS.tokens, usize::from).min(affordable),
            bytes: config.batch_bytes.map_or(LIMITS.bytes, usize::from),
        };
        let concurrency = config.concurrency.map_or(CONCURRENCY, usize::from);
        Ok((profile, Self { client, pace, concurrency, configured, cap: Mutex::new(None) }))
    }

    pub fn expect_dimension(&self, dimension: usize) {
        *lock(&self.client.dimension) = Some(dimension);
    }

    /// Notes that a batch of this many texts was too much for the server.
    fn halve(&self, texts: usize) {
        let half = texts.div_ceil(2);
        if half < self.limits().texts {
            tracing::info!(texts = half, "the embedding server needs smaller batches");
            *lock(&self.cap) = Some((half, Instant::now()));
        }
    }
}

impl Backend for Hosted {
    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn limits(&self) -> Limits {
        let cap = lock(&self.cap).map_or(usize::MAX, |(texts, at)| {
            let doublings = at.elapsed().as_secs() / CAP_DOUBLES_EVERY.as_secs();
            texts.saturating_mul(1 << doublings.min(20))
        });
        Limits { texts: self.configured.texts.min(cap), ..self.configured }
    }

    fn run<'a>(&'a self, batch: &'a [Item]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { Triage::new(self).settle(batch.iter().collect()).await.map(drop) })
    }
}

/// Chroma's `openai` function adds no prefix, and passes `dimensions` on only for OpenAI's own models.
fn client_function(
    config: &EmbedderConfig,
    model: &str,
    client: &Client,
    prefixes: &Prefixes,
) -> Option<(&'static str, Value)> {
    if !prefixes.query.is_empty() || (config.dimensions.is_some() && !model.contains("text-embedding-3")) {
        return None;
    }
    // A name that is not that of a variable may be a key that was pasted there.
    let variable = config.api_key_env.as_deref().filter(|name| std::env::var_os(name).is_some());
    let mut settings = json!({
        "model_name": model,
        "api_base": client.public_base()?,
        "api_key_env_var": variable.unwrap_or("CHROMA_OPENAI_API_KEY"),
    });
    if let Some(dimensions) = config.dimensions {
        settings["dimensions"] = json!(dimensions);
    }
    Some(("openai", settings))
}
