//! A `/v1/embeddings` server that records requests, and answers as a test's rule says.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use icesync_embed::Embedder;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Semaphore};

/// More requests than any test makes.
const OPEN: usize = 1 << 20;

#[derive(Clone)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub at: Instant,
    pub texts: Vec<String>,
    pub body: Value,
    pub authorization: Option<String>,
}

impl Request {
    pub fn has(&self, text: &str) -> bool {
        self.texts.iter().any(|own| own == text)
    }

    pub fn answer(&self) -> Response {
        self.answer_but(|_| {})
    }

    /// The right answer, after `spoil` has been at its entries.
    pub fn answer_but(&self, spoil: impl FnOnce(&mut Vec<Value>)) -> Response {
        let entry = |(index, text): (usize, &String)| json!({"index": index, "embedding": vector(text)});
        let mut data = self.texts.iter().enumerate().map(entry).collect();
        spoil(&mut data);
        Json(json!({"data": data, "usage": {"prompt_tokens": 7 * self.texts.len()}})).into_response()
    }

    /// An error that echoes the texts and the key, as some servers' do.
    pub fn refuse(&self, status: u16) -> Response {
        let echo = json!({"error": {"message": format!("{:?} {:?}", self.texts, self.authorization)}});
        (StatusCode::from_u16(status).unwrap(), Json(echo)).into_response()
    }
}

/// Differs between any two texts of these tests.
pub fn vector(text: &str) -> Vec<f32> {
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    vec![text.len() as f32, digits.parse().unwrap_or(-1.0), 0.5]
}

pub fn texts(count: usize) -> Vec<Arc<str>> {
    (0..count).map(|n| format!("secret {n}").into()).collect()
}

pub fn expected(texts: &[Arc<str>]) -> Vec<Vec<f32>> {
    texts.iter().map(|text| vector(text)).collect()
}

pub struct Server {
    pub address: std::net::SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
    gate: Arc<Semaphore>,
}

impl Server {
    pub async fn start(rule: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let server = Self::held(rule).await;
        server.release();
        server
    }

    /// Records requests, but answers none until it is released.
    pub async fn held(rule: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { address: listener.local_addr().unwrap(), requests: Arc::default(), gate: Semaphore::new(0).into() };
        let (requests, gate, rule) = (server.requests.clone(), server.gate.clone(), Arc::new(rule));
        let handle = async move |headers: HeaderMap, Json(body): Json<Value>| {
            let request = {
                let mut requests = requests.lock().unwrap();
                let request = Request {
                    number: requests.len(),
                    at: Instant::now(),
                    texts: serde_json::from_value(body["input"].clone()).unwrap(),
                    authorization: headers.get("authorization").map(|value| value.to_str().unwrap().into()),
                    body,
                };
                requests.push(request.clone());
                request
            };
            let _open = gate.acquire().await;
            rule(&request)
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/v1/embeddings", post(handle))).into_future());
        server
    }

    pub fn release(&self) {
        self.gate.add_permits(OPEN);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.requests().iter().map(|request| request.texts.len()).collect()
    }

    pub async fn has_seen(&self, requests: usize) {
        let seen = async {
            while self.sizes().len() < requests {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), seen).await.expect("too few requests came");
    }

    pub async fn embedder(&self, settings: Value) -> Embedder {
        let mut all = json!({"provider": "openai", "model": "m", "url": format!("http://{}/v1", self.address)});
        all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        crate::load(all).await.unwrap()
    }
}
