//! One request to the server, and what kind of trouble it met. Nothing from a body ever reaches a message.

use std::{
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use icesync_api::{
    Fault, Reason, Result, causes,
    config::{EmbedderConfig, read_file, read_secret},
};
use reqwest::{
    Certificate, Response, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use secrecy::ExposeSecret;
use serde::Serialize;

use super::answer::{self, Answer};
use crate::{invalid_config, ticket::lock};

const TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Room for 16,384 dimensions as indented JSON.
const ANSWER_BYTES_A_TEXT: usize = 640 * 1024;
const ERROR_BYTES: usize = 64 * 1024;

pub enum Trouble {
    /// The server asks for a pause, perhaps saying how long.
    Throttled(Option<Duration>),
    /// The server, or a gateway before it, was not there. It says nothing about the input.
    Unreachable(String),
    TimedOut,
    /// The server did not take this input. It may take other input.
    Rejected(StatusCode),
    /// The server claimed success, with this in place of good vectors.
    Garbled(String),
    /// The server does not know base64, and will not be asked for it again.
    NeedsFloats,
    /// No input can succeed until a person acts.
    Fatal(Fault),
}

pub struct Client {
    http: reqwest::Client,
    /// Without the final `/embeddings`.
    base: Url,
    endpoint: Url,
    model: String,
    asked_dimensions: Option<usize>,
    key_variable: Option<String>,
    key_file: Option<PathBuf>,
    asks_for_base64: AtomicBool,
    successes: AtomicU64,
    /// From the config, the caller or the first good answer. Every vector must have it.
    pub dimension: Mutex<Option<usize>>,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    input: &'a [&'a str],
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding_format: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dimensions: Option<usize>,
}

impl Client {
    pub fn new(config: &EmbedderConfig) -> Result<Self> {
        let base = config.url.as_deref().and_then(|url| Url::parse(url).ok());
        let mut base = base
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| invalid_config("`url` is not an address such as https://api.openai.com/v1"))?;
        let path = base.path().trim_end_matches('/').trim_end_matches("/embeddings").to_owned();
        base.set_path(&path);
        let mut endpoint = base.clone();
        endpoint.set_path(&format!("{path}/embeddings"));

        let mut http = reqwest::Client::builder()
            .user_agent(concat!("icesync/", env!("CARGO_PKG_VERSION")))
            // Text and key go only where the config says.
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(config.timeout.map_or(TIMEOUT, |timeout| timeout.0));
        if let Some(file) = &config.ca_file {
            let certificates = Certificate::from_pem_bundle(&read_file(file)?).ok().filter(|all| !all.is_empty());
            let not_pem = || invalid_config(format!("{} holds no certificate in PEM", file.display()));
            http = http.tls_certs_merge(certificates.ok_or_else(not_pem)?);
        }
        let dimensions = config.dimensions.map(usize::from);
        Ok(Self {
            http: http.build().map_err(|error| invalid_config(format!("cannot set up TLS: {}", causes(&error))))?,
            base,
            endpoint,
            model: config.model.clone().unwrap_or_default(),
            asked_dimensions: dimensions,
            key_variable: config.api_key_env.clone(),
            key_file: config.api_key_file.clone(),
            asks_for_base64: AtomicBool::new(true),
            successes: AtomicU64::new(0),
            dimension: Mutex::new(dimensions),
        })
    }

    /// The address for others to use, unless it has parts that may be secret.
    pub fn public_base(&self) -> Option<&str> {
        let Self { base, .. } = self;
        let is_plain = base.username().is_empty() && base.password().is_none() && base.query().is_none();
        (is_plain && base.fragment().is_none()).then(|| base.as_str().trim_end_matches('/'))
    }

    /// How many requests have succeeded.
    pub fn successes(&self) -> u64 {
        self.successes.load(Relaxed)
    }

    pub async fn post(&self, inputs: &[&str]) -> Result<Answer, Trouble> {
        let encoding_format = self.asks_for_base64.load(Relaxed).then_some("base64");
        let body = Request { model: &self.model, input: inputs, encoding_format, dimensions: self.asked_dimensions };
        let request = self.http.post(self.endpoint.clone()).headers(self.credentials().map_err(Trouble::Fatal)?);
        let response = request.json(&body).send().await.map_err(|error| self.transport_trouble(error))?;
        if !response.status().is_success() {
            return Err(self.status_trouble(response, encoding_format.is_some(), inputs).await);
        }
        let body = read_up_to(response, ANSWER_BYTES_A_TEXT * inputs.len()).await;
        let body = body.map_err(|error| self.transport_trouble(error))?;
        let mut dimension = lock(&self.dimension);
        let answer = answer::read(&body, inputs.len(), *dimension).map_err(Trouble::Garbled)?;
        *dimension = answer.vectors.first().map(|vector| vector.len());
        self.successes.fetch_add(1, Relaxed);
        Ok(answer)
    }

    /// Read for each request, so that a rotated key takes effect at once.
    fn credentials(&self) -> Result<HeaderMap> {
        let key = read_secret("api_key", self.key_variable.as_deref(), self.key_file.as_deref())?;
        let Some(key) = key else { return Ok(HeaderMap::new()) };
        let mut value = HeaderValue::try_from(format!("Bearer {}", key.expose_secret()))
            .map_err(|_| invalid_config("the embedder's API key holds a line break or control character"))?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
    }

    fn transport_trouble(&self, error: reqwest::Error) -> Trouble {
        if error.is_timeout() && !error.is_connect() {
            return Trouble::TimedOut;
        }
        let why = causes(&error.without_url());
        if why.contains("invalid peer certificate") {
            return Trouble::Fatal(invalid_config(format!(
                "{self} is not trusted ({why}); check `url`, or name its CA in `ca_file`"
            )));
        }
        Trouble::Unreachable(why)
    }

    async fn status_trouble(&self, response: Response, asked_for_base64: bool, inputs: &[&str]) -> Trouble {
        let (status, pause) = (response.status(), retry_after(response.headers()));
        let body = read_up_to(response, ERROR_BYTES).await.unwrap_or_default();
        let body = String::from_utf8_lossy(&body);
        // An echo of a row's text must not pass for the server's own words.
        let says = |words| body.contains(words) && !inputs.iter().any(|input| input.contains(words));
        let stalled =
            |reason, cure| Trouble::Fatal(Fault::stalled(reason, format!("{self} answered {status}; {cure}")));
        match status.as_u16() {
            300..400 => stalled(Reason::InvalidConfig, "redirects are not followed, so set `url` to the final address"),
            401 | 407 => stalled(Reason::Unauthorized, "check the key that `api_key_env` or `api_key_file` names"),
            404 | 405 => stalled(Reason::InvalidConfig, "check `model`, and `url`, which usually ends in /v1"),
            402 | 429 if status == 402 || says("insufficient_quota") => {
                stalled(Reason::EmbedderRefused, "the account is out of credit, so add some and retry")
            }
            // OpenAI's answer to a request that is larger than a whole minute's quota: waiting cannot help.
            429 if says("Request too large") => Trouble::Rejected(StatusCode::PAYLOAD_TOO_LARGE),
            429 => Trouble::Throttled(pause),
            503 if pause.is_some() => Trouble::Throttled(pause),
            408 | 502.. => Trouble::Unreachable(format!("it answered {status}")),
            400 | 422 if asked_for_base64 && self.successes() == 0 && (says("encoding_format") || says("base64")) => {
                self.asks_for_base64.store(false, Relaxed);
                Trouble::NeedsFloats
            }
            _ => Trouble::Rejected(status),
        }
    }
}

/// Names the server without the parts of its address that may be secret.
impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the embedding server at {}", self.base.origin().ascii_serialization())
    }
}

async fn read_up_to(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::with_capacity(response.content_length().map_or(0, |length| limit.min(length as usize)));
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Seconds or a date, or the milliseconds that OpenAI and Azure send beside them.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let span = |name, unit: f64| Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * unit).ok();
    span("retry-after-ms", 0.001).or_else(|| span(RETRY_AFTER.as_str(), 1.0)).or_else(|| {
        let date = jiff::fmt::rfc2822::parse(header(RETRY_AFTER.as_str())?).ok()?;
        date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
