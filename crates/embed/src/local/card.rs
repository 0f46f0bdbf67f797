//! How a model is meant to be run, from its own files and the config.

use icesync_api::{
    Result,
    config::{EmbedderConfig, Pooling, Precision},
};
use serde_json::{Value, json};

use super::weights::Weights;
use crate::{files::Files, invalid_config, prefixes::Prefixes, profile, tokens::Vocabulary};

/// The default model, which is also that of Chroma's clients.
const MINILM: &str = "all-MiniLM-L6-v2";
/// Its ONNX export, at one commit so that all replicas agree for ever. That repository does not say how to pool,
/// so the files are known by their hashes (fp32, int8), also when they are copied to a folder.
const MINILM_OWNER: &str = "Xenova";
const MINILM_COMMIT: &str = "751bff37182d3f1213fa05d7196b954e230abad9";
const MINILM_HASHES: [&str; 2] = [
    "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
];
const MINILM_MODULES: Modules = Modules { pooling: Pooling::Mean, normalize: true, pools_prefix: true };
const MINILM_WINDOW: usize = 256;

pub async fn open(config: &EmbedderConfig) -> Result<Files> {
    let name = config.model.as_deref().unwrap_or(MINILM);
    let short = ["sentence-transformers/", "Xenova/"].iter().find_map(|owner| name.strip_prefix(owner));
    if short.unwrap_or(name) == MINILM && config.revision.is_none() && config.onnx_file.is_none() {
        return Files::on_hub(MINILM_OWNER, MINILM, Some(MINILM_COMMIT)).await;
    }
    Files::open(name, config.revision.as_deref()).await
}

/// What sentence-transformers does after the transformer.
#[derive(Clone, Copy, PartialEq)]
pub struct Modules {
    pooling: Pooling,
    normalize: bool,
    pools_prefix: bool,
}

impl Modules {
    /// None if the files do not say how to pool.
    pub async fn read(files: &Files, config: &EmbedderConfig) -> Result<Option<Self>> {
        let (mut pooling, mut normalize) = (Value::Null, false);
        for module in files.json("modules.json").await?.as_array().into_iter().flatten() {
            let kind = module["type"].as_str().unwrap_or_default();
            let path = module["path"].as_str().unwrap_or_default();
            match kind.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next()) {
                Some("Transformer") if path.is_empty() => {}
                Some("Pooling") => pooling = files.json(&format!("{path}/config.json")).await?,
                Some("Normalize") => normalize = true,
                _ => return Err(cannot_run(files, &format!("the module `{kind}`"))),
            }
        }
        let Some(settings) = pooling.as_object() else { return Ok(None) };
        // Older files have a flag for each mode, newer ones name the mode.
        let flagged = settings.iter().filter(|(_, on)| **on == true);
        let mut modes: Vec<_> = flagged.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect();
        let named = &pooling["pooling_mode"];
        modes
            .extend(named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice).iter().flat_map(Value::as_str));
        let mode = match (&modes[..], config.pooling) {
            (["mean" | "mean_tokens"], _) => Pooling::Mean,
            (["cls" | "cls_token"], _) => Pooling::Cls,
            (["max" | "max_tokens"], _) => Pooling::Max,
            (["lasttoken"], _) => Pooling::LastToken,
            ([], _) | (_, Some(_)) => return Ok(None),
            _ => return Err(cannot_run(files, &format!("the pooling `{}`", modes.join(" + ")))),
        };
        Ok(Some(Self { pooling: mode, normalize, pools_prefix: pooling["include_prompt"] != false }))
    }
}

fn cannot_run(files: &Files, what: &str) -> icesync_api::Fault {
    invalid_config(format!(
        "`{}` needs {what}, which icesync cannot run; put the model behind a server and use `provider: openai`",
        files.name()
    ))
}

pub struct Card {
    name: String,
    hash: String,
    pub is_int8: bool,
    pub pooling: Pooling,
    pub normalize: bool,
    pub max_tokens: usize,
    pub prefixes: Prefixes,
    pub client_function: Option<(&'static str, Value)>,
}

impl Card {
    pub async fn read(
        files: &Files,
        config: &EmbedderConfig,
        stated: Option<Modules>,
        weights: &Weights,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let is_minilm = MINILM_HASHES.contains(&weights.hash.as_str());
        let own = stated.or(is_minilm.then_some(MINILM_MODULES));
        let modules = Modules {
            pooling: config.pooling.or(own.map(|own| own.pooling)).ok_or_else(|| {
                invalid_config(format!(
                    "`{}` has no modules.json that says how to pool; set `pooling` to mean, cls, max or last_token, \
                     as the model's card says",
                    files.name()
                ))
            })?,
            normalize: config.normalize.or(own.map(|own| own.normalize)).unwrap_or(true),
            pools_prefix: own.is_none_or(|own| own.pools_prefix),
        };
        let prompts = prompts(&files.json("config_sentence_transformers.json").await?);
        let prefixes = Prefixes::choose(config, prompts.clone());
        if !modules.pools_prefix && prefixes != Prefixes::default() {
            return Err(cannot_run(files, "pooling with `include_prompt: false`"));
        }

        let client_function = if is_minilm && modules == MINILM_MODULES && prefixes.query.is_empty() {
            Some(("default", json!({})))
        } else if let Some(commit) = files.commit().filter(|_| stated == Some(modules)) {
            let mut kwargs = json!({"revision": commit});
            if prompts.is_some() || !prefixes.query.is_empty() {
                // Chroma's client names no prompt, so the query's has to be the default.
                kwargs["prompts"] = json!({"query": prefixes.query});
                kwargs["default_prompt_name"] = json!("query");
            }
            let settings = json!({
                "model_name": files.name(), "device": "cpu", "normalize_embeddings": modules.normalize, "kwargs": kwargs
            });
            Some(("sentence_transformer", settings))
        } else {
            None
        };
        let name = match files.commit() {
            _ if is_minilm => MINILM.into(),
            Some(_) => files.name().into(),
            // A folder's name differs between replicas.
            None => files.json("config.json").await?["model_type"].as_str().unwrap_or("model").into(),
        };
        let usual_length = if is_minilm && stated.is_none() { Some(MINILM_WINDOW) } else { vocabulary.usual_length };
        Ok(Self {
            name,
            hash: weights.hash.clone(),
            is_int8: config.precision == Precision::Int8 || weights.is_quantized,
            pooling: modules.pooling,
            normalize: modules.normalize,
            max_tokens: max_tokens(config, usual_length, vocabulary.greatest_length)?,
            prefixes,
            client_function,
        })
    }

    pub fn identity(&self, dimension: usize) -> String {
        let precision = if self.is_int8 { "int8" } else { "fp32" };
        let pooling = match self.pooling {
            Pooling::Mean => "mean",
            Pooling::Cls => "cls",
            Pooling::Max => "max",
            Pooling::LastToken => "last_token",
        };
        let scale = if self.normalize { "" } else { " unnormalized" };
        let model = format!("local:{}@{} {dimension}d {precision} {pooling}{scale}", self.name, &self.hash[..16]);
        profile::identity(model, &self.prefixes)
    }
}

/// The prefixes that sentence-transformers' `encode_document` and `encode_query` would use, if there are any.
fn prompts(config: &Value) -> Option<Prefixes> {
    let default = config["default_prompt_name"].as_str();
    let first = |names: &[&str]| {
        let mut prompts = names.iter().copied().chain(default).filter_map(|name| config["prompts"][name].as_str());
        prompts.find(|prompt| !prompt.is_empty()).unwrap_or_default().to_owned()
    };
    Some(Prefixes { document: first(&["document", "passage", "corpus"]), query: first(&["query"]) })
        .filter(|prefixes| *prefixes != Prefixes::default())
}

fn max_tokens(config: &EmbedderConfig, usual: Option<usize>, greatest: Option<usize>) -> Result<usize> {
    match (config.max_tokens.map(usize::from), greatest) {
        (Some(asked), Some(greatest)) if asked > greatest => {
            Err(invalid_config(format!("`max_tokens` is {asked}, but the model takes at most {greatest}; lower it")))
        }
        (asked, _) => asked
            .or(usual)
            .ok_or_else(|| invalid_config("the model's files do not say how long its window is; set `max_tokens`")),
    }
}
