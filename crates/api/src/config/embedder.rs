//! One embedder's settings.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Interval;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EmbedderConfig {
    pub provider: Provider,
    /// `local`: a Hugging Face repository or a folder. `openai`: the name that the server knows.
    pub model: Option<String>,
    /// The model's window. Longer text is chunked.
    pub max_tokens: Option<NonZeroUsize>,
    /// Put before each document, such as `passage: ` for E5 models.
    pub document_prefix: Option<String>,
    /// Put before each query, such as `query: ` for E5 models.
    pub query_prefix: Option<String>,
    /// The tables whose text may be sent to it, by name or as `namespace.*`. Default: all.
    pub tables: Option<Vec<String>>,
    /// What a million tokens cost, for `icesync plan`.
    pub price_per_million_tokens: Option<f64>,
    /// `local`: worker threads. `openai`: requests under way at once.
    pub concurrency: Option<NonZeroUsize>,

    /// `local`: int8 is faster, and counts as another model.
    pub precision: Precision,
    /// `local`: what runs the model.
    pub runtime: Runtime,

    /// `openai`: the address before `/embeddings`.
    pub url: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    /// A private CA, in PEM.
    pub ca_file: Option<PathBuf>,
    /// `openai`: asks for vectors of this length.
    pub dimensions: Option<NonZeroUsize>,
    /// `openai`: a Hugging Face repository or a folder with the model's `tokenizer.json`, for exact token counts.
    pub tokenizer: Option<String>,
    /// `openai`: the most texts in one request.
    pub batch_size: Option<NonZeroUsize>,
    /// `openai`: the most tokens in one request.
    pub batch_tokens: Option<NonZeroUsize>,
    /// `openai`: the most bytes of text in one request.
    pub batch_bytes: Option<NonZeroUsize>,
    /// For each replica.
    pub requests_per_minute: Option<NonZeroU32>,
    /// For each replica.
    pub tokens_per_minute: Option<NonZeroU32>,
    /// `openai`: how long one request may take.
    pub timeout: Option<Interval>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    #[default]
    Local,
    Openai,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Fp32,
    Int8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    // ONNX Runtime where its library is found, else rten.
    #[default]
    Auto,
    Onnxruntime,
    Rten,
}

impl EmbedderConfig {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match self.provider {
            Provider::Openai if self.model.is_none() => Err("`model` is missing; name the model that the server runs"),
            // No default: table text goes only where the config says.
            Provider::Openai if self.url.is_none() => {
                Err("`url` is missing; OpenAI's own is https://api.openai.com/v1")
            }
            Provider::Local if self.url.is_some() => Err("it has a `url`, but runs locally; add `provider: openai`"),
            _ => Ok(()),
        }
    }
}
