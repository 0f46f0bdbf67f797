//! A `/v1/embeddings` server that counts what it is asked, and whose vectors a test can work out for itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use axum::extract::{DefaultBodyLimit, State};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::Proxy;
use crate::database::{items, text};

/// What icesync sends to learn whether an embedder still accepts anything. It is no row's text, and is not counted.
const PROBE: &str = "icesync probe";

type Texts = Arc<Mutex<Vec<String>>>;

/// It is a [`Proxy`] in front of a faultless server, so faults are rules: `embedder.always().throttle(1)`.
/// [`Proxy::on`] with `rewrite` gives too few, reordered or wrong-sized vectors.
pub struct Embedder {
    proxy: Proxy,
    texts: Texts,
    server: JoinHandle<()>,
}

/// The unit vector that a model gives a text. A model whose name ends in `-N` has N dimensions, and any other has 8.
pub fn vector(model: &str, text: &str) -> Vec<f32> {
    let dimension = model.rsplit_once('-').and_then(|(_, end)| end.parse().ok()).unwrap_or(8);
    let mut hasher = DefaultHasher::new();
    (model, text).hash(&mut hasher);
    let raw: Vec<f32> = (0..dimension)
        .map(|index: usize| {
            index.hash(&mut hasher);
            hasher.finish() as i32 as f32 / i32::MAX as f32
        })
        .collect();
    let norm = raw.iter().map(|number| number * number).sum::<f32>().sqrt();
    raw.iter().map(|number| number / norm).collect()
}

impl Embedder {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
        let proxy = Proxy::start(&format!("http://{}", listener.local_addr().expect("an address"))).await;
        let texts = Texts::default();
        let router = Router::new().route("/v1/embeddings", axum::routing::post(embed));
        let router = router.layer(DefaultBodyLimit::disable()).with_state(texts.clone());
        let server = tokio::spawn(async { axum::serve(listener, router).await.expect("the embedder serves") });
        Self { proxy, texts, server }
    }

    /// An entry for `embedders` in icesync's configuration.
    pub fn config(&self, model: &str) -> Value {
        json!({"provider": "openai", "url": format!("{}/v1", self.url()), "model": model, "max_tokens": 8192})
    }

    /// The texts that were embedded, and so would be paid for, sorted. A request that a rule answered is not among them.
    pub fn texts(&self) -> Vec<String> {
        sorted(self.texts.lock().unwrap().clone())
    }

    /// [`Self::texts`] since the last call.
    pub fn take_texts(&self) -> Vec<String> {
        sorted(std::mem::take(&mut self.texts.lock().unwrap()))
    }
}

impl Deref for Embedder {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Drop for Embedder {
    fn drop(&mut self) {
        self.server.abort();
    }
}

pub(crate) fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

pub(crate) fn inputs(request: &Value) -> Vec<String> {
    match &request["input"] {
        Value::String(one) => vec![one.clone()],
        many => items(many).iter().map(text).collect(),
    }
}

/// A word counts as one token.
async fn embed(State(texts): State<Texts>, Json(request): Json<Value>) -> Json<Value> {
    let (model, inputs) = (text(&request["model"]), inputs(&request));
    let entry = |(index, input): (usize, &String)| {
        let vector = vector(&model, input);
        let embedding = if request["encoding_format"] == "base64" {
            BASE64_STANDARD.encode(vector.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>()).into()
        } else {
            json!(vector)
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    let data: Vec<Value> = inputs.iter().enumerate().map(entry).collect();
    let tokens: usize = inputs.iter().map(|input| input.split_whitespace().count()).sum();
    texts.lock().unwrap().extend(inputs.into_iter().filter(|input| input != PROBE));
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    Json(json!({"object": "list", "data": data, "model": model, "usage": usage}))
}
