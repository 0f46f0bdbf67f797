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
    /// `local`: a branch, tag or commit of the repository. A commit gives every replica the same weights.
    pub revision: Option<String>,
    /// `local`: the ONNX file inside the repository or folder. Default: `onnx/model.onnx`, or its int8 twin.
    pub onnx_file: Option<String>,
    /// `local`: how token vectors become one vector. Default: what the model's files say.
    pub pooling: Option<Pooling>,
    /// `local`: whether vectors are scaled to length 1. Default: what the model's files say, else true.
    pub normalize: Option<bool>,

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    Mean,
    Cls,
    Max,
    LastToken,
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
            Provider::Local if self.has_hosted_settings() => {
                Err("`dimensions`, `tokenizer` and the `api_key_*` and `batch_*` settings are for `provider: openai`; \
                 remove them")
            }
            Provider::Openai if self.has_local_settings() => {
                Err("`precision`, `runtime`, `revision`, `onnx_file`, `pooling` and `normalize` are for \
                 `provider: local`; remove them")
            }
            _ if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) => Err("`timeout` is 0; raise it"),
            _ => Ok(()),
        }
    }

    fn has_hosted_settings(&self) -> bool {
        [self.dimensions, self.batch_size, self.batch_tokens, self.batch_bytes].iter().any(Option::is_some)
            || self.tokenizer.is_some()
            || self.api_key_env.is_some()
            || self.api_key_file.is_some()
    }

    fn has_local_settings(&self) -> bool {
        self.precision != Precision::default()
            || self.runtime != Runtime::default()
            || self.revision.is_some()
            || self.onnx_file.is_some()
            || self.pooling.is_some()
            || self.normalize.is_some()
    }
}
