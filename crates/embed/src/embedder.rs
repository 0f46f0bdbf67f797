//! The embedders that a config names.

use std::{collections::BTreeMap, sync::Arc};

use icesync_api::{
    Fault, Reason, Result,
    config::{EmbedderConfig, Provider},
};
use tokio::sync::OnceCell;

use crate::{
    Ticket,
    hosted::Hosted,
    local::Local,
    pace::Pace,
    profile::Profile,
    queue::{Backend, Queue},
};

pub struct Embedders {
    named: BTreeMap<String, (EmbedderConfig, OnceCell<Embedder>)>,
}

impl Embedders {
    pub fn new(configs: BTreeMap<String, EmbedderConfig>) -> Self {
        Self { named: configs.into_iter().map(|(name, config)| (name, (config, OnceCell::new()))).collect() }
    }

    /// Loads the embedder on first use. A failed load is not remembered, and a hosted one's server is not asked.
    pub async fn get(&self, name: &str) -> Result<Embedder> {
        let (config, loaded) = self.named.get(name).ok_or_else(|| {
            Fault::stalled(Reason::InvalidSpec, format!("the config has no embedder `{name}`; add it to `embedders`"))
        })?;
        loaded.get_or_try_init(|| Embedder::load(config)).await.cloned().map_err(|mut fault| {
            let (Fault::Outage { message, .. }
            | Fault::Failed { message, .. }
            | Fault::Throttled { message, .. }
            | Fault::Stalled { message, .. }) = &mut fault;
            *message = format!("cannot load the embedder `{name}`: {message}");
            fault
        })
    }
}

#[derive(Clone)]
pub struct Embedder {
    profile: Arc<Profile>,
    queue: Arc<Queue>,
    hosted: Option<Arc<Hosted>>,
}

impl Embedder {
    async fn load(config: &EmbedderConfig) -> Result<Self> {
        let pace = Arc::new(Pace::new(config.requests_per_minute, config.tokens_per_minute));
        let (profile, backend, hosted): (_, Arc<dyn Backend>, _) = match config.provider {
            Provider::Local => {
                let (profile, local) = Local::load(config).await?;
                (profile, Arc::new(local), None)
            }
            Provider::Openai => {
                let (profile, hosted) = Hosted::load(config, pace.clone()).await?;
                let hosted = Arc::new(hosted);
                (profile, hosted.clone(), Some(hosted))
            }
        };
        Ok(Self { profile: Arc::new(profile), queue: Arc::new(Queue::new(backend, pace)), hosted })
    }

    /// Names the vector space in at most 200 bytes. It does not depend on the replica, the runtime or the address.
    pub fn identity(&self) -> &str {
        &self.profile.identity
    }

    /// The length of its vectors, where that is known without a request.
    pub fn dimension(&self) -> Option<usize> {
        self.profile.dimension
    }

    /// Says how long this model's vectors were before. Without it, a hosted embedder with no `dimensions` has to
    /// believe its server's first answer.
    pub fn expect_dimension(&self, dimension: usize) {
        if let (Some(hosted), None) = (&self.hosted, self.profile.dimension) {
            hosted.expect_dimension(dimension);
        }
    }

    /// Whether its vectors have length 1, where that is known without a request.
    pub fn is_normalized(&self) -> Option<bool> {
        self.profile.is_normalized
    }

    /// The tokens of document text that fit, beside the special tokens and the document prefix.
    pub fn window(&self) -> usize {
        self.profile.window.tokens()
    }

    /// Where counts are only estimates, the size of text that surely fits the window.
    pub fn max_bytes(&self) -> Option<usize> {
        self.profile.window.max_bytes()
    }

    /// How much of the window a document takes: exact with a tokenizer, else an estimate.
    pub fn count_tokens(&self, text: &str) -> usize {
        self.profile.window.count(text)
    }

    /// The most texts that go to the model together.
    pub fn batch_size(&self) -> usize {
        self.queue.limits().texts
    }

    /// Chroma's `configuration.embedding_function`. It holds no secret.
    pub fn embedding_function(&self) -> serde_json::Value {
        self.profile.embedding_function()
    }

    /// Queues documents and returns at once, with one ticket for each, in order.
    pub fn embed(&self, texts: &[Arc<str>]) -> Vec<Ticket> {
        let prefix = &self.profile.prefixes.document;
        let input = |text: &Arc<str>| if prefix.is_empty() { text.clone() } else { format!("{prefix}{text}").into() };
        self.queue.push(texts.iter().map(input))
    }

    pub async fn embed_query(&self, text: &str) -> Result<Arc<[f32]>> {
        let tickets = self.queue.push([format!("{}{text}", self.profile.prefixes.query).into()]);
        tickets[0].wait().await?.map_err(|refusal| Fault::stalled(Reason::EmbedderRefused, refusal.message))
    }
}

impl std::fmt::Debug for Embedder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Embedder").field(&self.identity()).finish()
    }
}
