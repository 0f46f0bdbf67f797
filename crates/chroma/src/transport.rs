//! One request, and what its failure means.

use std::time::Duration;

use icesync_api::{
    Fault, Reason, causes,
    config::{ChromaConfig, read_file, read_secret},
};
use reqwest::{Method, StatusCode, header, redirect};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("Chroma has no such collection or database: {0}")]
    NotFound(String),
    /// Chroma understood the request and turned it down, so nothing was written.
    #[error("Chroma refused a request: {0}")]
    Refused(String),
    /// The request was not carried out.
    #[error(transparent)]
    Declined(Fault),
    /// Chroma, or a proxy before it, answered with a failure of its own. A write may have landed, or may yet.
    #[error(transparent)]
    Server(Fault),
    /// No answer came. A write may have landed, or may yet: hanging up does not cancel it.
    #[error(transparent)]
    Unanswered(Fault),
}

impl Error {
    pub fn outcome_is_unknown(&self) -> bool {
        matches!(self, Self::Server(_) | Self::Unanswered(_))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound(_) => Self::failed(Reason::ChromaRefused, error.to_string()),
            Error::Refused(_) => Self::stalled(Reason::ChromaRefused, error.to_string()),
            Error::Declined(fault) | Error::Server(fault) | Error::Unanswered(fault) => fault,
        }
    }
}

pub(crate) struct Transport {
    http: reqwest::Client,
    root: Url,
    pub(crate) config: ChromaConfig,
}

impl Transport {
    pub(crate) fn new(config: &ChromaConfig) -> Result<Self, Fault> {
        let invalid = |message: String| Fault::stalled(Reason::InvalidConfig, message);
        let root = Url::parse(config.url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let root =
            root.ok_or_else(|| invalid("`chroma.url` is not an address such as http://127.0.0.1:8000".into()))?;
        let mut http = reqwest::Client::builder()
            .timeout(config.timeout.0)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never());
        if let Some(file) = &config.ca_file {
            let certificates = reqwest::Certificate::from_pem_bundle(&read_file(file)?).unwrap_or_default();
            if certificates.is_empty() {
                return Err(invalid("`chroma.ca_file` holds no certificate; give it one in PEM".into()));
            }
            http = http.tls_certs_merge(certificates);
        }
        let http =
            http.build().map_err(|error| invalid(format!("cannot set up TLS for Chroma: {}", causes(&error))))?;
        Ok(Self { http, root, config: config.clone() })
    }

    /// Calls a route below the configured database.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &[&str],
        body: Option<Vec<u8>>,
    ) -> Result<T, Error> {
        self.request(method, self.url(&self.in_database(route)), body).await
    }

    pub(crate) fn in_database<'a>(&'a self, route: &[&'a str]) -> Vec<&'a str> {
        [&["tenants", &self.config.tenant, "databases", &self.config.database], route].concat()
    }

    pub(crate) fn url(&self, route: &[&str]) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("http addresses have paths").pop_if_empty().extend(["api", "v2"]).extend(route);
        url
    }

    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        url: Url,
        body: Option<Vec<u8>>,
    ) -> Result<T, Error> {
        let mut request = self.http.request(method, url);
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body);
        }
        let token = read_secret("chroma.token", self.config.token_env.as_deref(), self.config.token_file.as_deref());
        if let Some(token) = token.map_err(Error::Declined)? {
            request = request.headers(credentials(token.expose_secret())?);
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let pause = response.headers().get(header::RETRY_AFTER).and_then(|after| after.to_str().ok()?.parse().ok());
        let body = response.bytes().await.map_err(|error| self.unreachable(error))?;
        if !status.is_success() {
            return Err(self
                .failure(status, pause.map(|seconds: u16| Duration::from_secs(seconds.into())), &body)
                .await);
        }
        serde_json::from_slice(&body).map_err(|_| {
            let message = format!("the answer from {} is not Chroma's; check `chroma.url`", self.origin());
            Error::Server(Fault::failed(Reason::ChromaUnavailable, message))
        })
    }

    /// The address without any user name or password.
    fn origin(&self) -> String {
        self.root.origin().ascii_serialization()
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let unsent = error.is_connect() || error.is_builder();
        let message = format!("cannot reach Chroma at {}: {}", self.origin(), causes(&error.without_url()));
        if message.contains("invalid peer certificate") {
            let message = format!("{message}; check `chroma.url`, or name its CA in `chroma.ca_file`");
            return Error::Declined(Fault::stalled(Reason::InvalidConfig, message));
        }
        let fault = Fault::outage(Reason::ChromaUnavailable, message);
        if unsent { Error::Declined(fault) } else { Error::Unanswered(fault) }
    }

    async fn failure(&self, status: StatusCode, pause: Option<Duration>, body: &[u8]) -> Error {
        let said = format!("{status}{}", explanation(body).map(|why| format!(", {why}")).unwrap_or_default());
        let message = format!("Chroma at {} answered {said}", self.origin());
        match status.as_u16() {
            401 | 403 => Error::Declined(Fault::stalled(
                Reason::Unauthorized,
                format!("{message}; check `chroma.token_env` or `token_file`, `tenant` and `database`"),
            )),
            404 => Error::NotFound(said),
            429 => Error::Declined(Fault::Throttled { after: pause.unwrap_or(DEFAULT_PAUSE), message }),
            500 if self.is_well().await => Error::Server(Fault::failed(Reason::ChromaUnavailable, message)),
            408 | 500.. => Error::Server(Fault::outage(Reason::ChromaUnavailable, message)),
            _ => Error::Refused(said),
        }
    }

    async fn is_well(&self) -> bool {
        let heartbeat = self.http.get(self.url(&["heartbeat"])).timeout(CONNECT_TIMEOUT).send().await;
        heartbeat.is_ok_and(|response| !response.status().is_server_error())
    }
}

/// Chroma Cloud reads the first header, and proxies before a single node the second.
fn credentials(token: &str) -> Result<header::HeaderMap, Error> {
    let secret = |text: String| {
        let message =
            "Chroma's token holds a line break or control character; check `chroma.token_env` or `token_file`";
        let unusable = |_| Error::Declined(Fault::stalled(Reason::InvalidConfig, message));
        let mut value = header::HeaderValue::try_from(text).map_err(unusable)?;
        value.set_sensitive(true);
        Ok(value)
    };
    let own = (header::HeaderName::from_static("x-chroma-token"), secret(token.into())?);
    Ok([own, (header::AUTHORIZATION, secret(format!("Bearer {token}"))?)].into_iter().collect())
}

/// Chroma's own words for an error, where they are of a kind that cannot quote a record.
fn explanation(body: &[u8]) -> Option<String> {
    const HARMLESS: [&str; 6] =
        ["Collection ", "Database ", "Tenant ", "Quota exceeded", "Inconsistent dimensions", "database name"];
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    let message = body["message"].as_str().filter(|message| HARMLESS.iter().any(|start| message.starts_with(start)))?;
    Some(format!("{message:.300}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_quotes_a_record_is_not_repeated() {
        assert_eq!(explanation(br#"{"message": "Failed to deserialize: invalid type: string \"salary\""}"#), None);
        let dimension = "Collection expecting embedding with dimension of 2, got 3";
        assert_eq!(explanation(format!(r#"{{"message": "{dimension}"}}"#).as_bytes()).unwrap(), dimension);
    }
}
