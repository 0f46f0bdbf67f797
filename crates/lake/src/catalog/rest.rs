//! The read-only part of Iceberg's REST catalog protocol.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use icesync_api::{Fault, Reason, Result, causes};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use super::{
    Loaded,
    auth::Auth,
    loan::{Grant, StorageCredential},
    split, unknown_table,
};
use crate::{
    format::metadata::Metadata,
    properties::{Properties, Served, invalid},
    storage::Stores,
};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Rest {
    /// Ends in `/v1`.
    base: String,
    own: Properties,
    stores: Arc<Stores>,
    auth: Auth,
    /// The user's properties with the server's defaults and overrides.
    configured: OnceCell<Properties>,
}

pub(super) struct Reply {
    pub status: StatusCode,
    etag: Option<String>,
    body: Bytes,
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<Served>,
    overrides: Option<Served>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadedTable {
    metadata: Box<RawValue>,
    config: Option<Served>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
struct Tables {
    identifiers: Vec<Identifier>,
}

#[derive(Deserialize)]
struct Identifier {
    namespace: Vec<String>,
    name: String,
}

impl Rest {
    pub fn new(uri: &str, own: Properties, stores: Arc<Stores>) -> Result<Self> {
        let plain = |url: &url::Url| url.scheme().starts_with("http") && url.password().is_none();
        let url = url::Url::parse(uri).ok().filter(|url| plain(url) && url.query().is_none()).ok_or_else(|| {
            invalid("`catalog.uri` must be an http:// or https:// URL with no password or query in it")
        })?;
        let base = format!("{}/v1", url.as_str().trim_end_matches('/').trim_end_matches("/v1"));
        Ok(Self { auth: Auth::new(&base, stores.clone()), base, own, stores, configured: OnceCell::new() })
    }

    pub async fn check(&self) -> Result<()> {
        let properties = self.properties().await?;
        let reply = self.get(properties, &format!("{}/namespaces", self.root(properties)?), None).await?;
        // A principal may be allowed to load its tables and nothing else.
        if reply.status == StatusCode::FORBIDDEN { Ok(()) } else { reply.parse::<Box<RawValue>>(&self.base).map(drop) }
    }

    pub async fn load(&self, name: &str, known: Option<Loaded>) -> Result<(Loaded, Arc<Grant>)> {
        let properties = self.properties().await?;
        let (namespace, table) = split(name);
        if namespace.is_empty() || name.split('.').any(str::is_empty) {
            return Err(unknown_table(name, &[]));
        }
        let separator = properties.get("namespace-separator")?.unwrap_or("%1F".into());
        let levels: Vec<_> =
            namespace.split('.').map(|level| utf8_percent_encode(level, SEGMENT).to_string()).collect();
        let tables = format!("{}/namespaces/{}/tables", self.root(properties)?, levels.join(&separator));

        // "Not modified" brings no new credentials.
        let known = known.and_then(|known| Some((known.clone(), known.grant.filter(|grant| grant.is_fresh())?)));
        let etag = known.as_ref().and_then(|(known, _)| known.version.as_deref());
        let reply = self.get(properties, &format!("{tables}/{}", utf8_percent_encode(table, SEGMENT)), etag).await?;
        match (reply.status, known) {
            (StatusCode::NOT_MODIFIED, Some(known)) => return Ok(known),
            (StatusCode::NOT_FOUND, _) => {
                return Err(unknown_table(name, &self.list(properties, &tables).await.unwrap_or_default()));
            }
            _ => {}
        }
        let (place, properties) = (format!("{} (table `{name:.200}`)", self.base), properties.clone());
        let parse = move || {
            let table: LoadedTable = reply.parse(&place)?;
            let metadata = Arc::new(Metadata::parse(&place, table.metadata.get().as_bytes())?);
            let credentials = table.storage_credentials.unwrap_or_default();
            let grant = Arc::new(Grant::new(properties, &table.config.unwrap_or_default(), credentials));
            Ok((Loaded { version: reply.etag, metadata, bytes: reply.body.len(), grant: Some(grant.clone()) }, grant))
        };
        tokio::task::spawn_blocking(parse).await.map_err(|_| crate::error::Error::Cancelled)?
    }

    async fn list(&self, properties: &Properties, url: &str) -> Result<Vec<String>> {
        let tables: Tables = self.get(properties, url, None).await?.parse(&self.base)?;
        Ok(tables.identifiers.iter().map(|table| format!("{}.{}", table.namespace.join("."), table.name)).collect())
    }

    async fn properties(&self) -> Result<&Properties> {
        let configure = || async {
            let warehouse = self.own.get("warehouse")?;
            let query = warehouse.map(|name| format!("?warehouse={}", utf8_percent_encode(&name, SEGMENT)));
            let url = format!("{}/config{}", self.base, query.unwrap_or_default());
            let Config { defaults, overrides } = self.get(&self.own, &url, None).await?.parse(&self.base)?;
            Ok(self
                .own
                .clone()
                .with_defaults(&defaults.unwrap_or_default())
                .overridden_by(&overrides.unwrap_or_default()))
        };
        self.configured.get_or_try_init(configure).await
    }

    /// A server's override of `uri` is not followed: credentials go only where the config sends them.
    fn root(&self, properties: &Properties) -> Result<String> {
        let prefix = properties.get("prefix")?.map(|prefix| format!("/{}", prefix.trim_matches('/')));
        Ok(format!("{}{}", self.base, prefix.unwrap_or_default()))
    }

    async fn get(&self, properties: &Properties, url: &str, etag: Option<&str>) -> Result<Reply> {
        let mut headers = BTreeMap::from([("x-iceberg-access-delegation".to_owned(), "vended-credentials".to_owned())]);
        headers.extend(properties.under("header.")?.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
        headers.extend(etag.map(|etag| (header::IF_NONE_MATCH.to_string(), etag.to_owned())));
        let http = self.stores.http()?;
        let mut request = http.get(url);
        for (name, value) in headers {
            let unusable = || invalid(format!("`catalog.header.{name}` is no valid HTTP header"));
            let value = HeaderValue::try_from(value).map_err(|_| unusable())?;
            request = request.header(HeaderName::try_from(&name).map_err(|_| unusable())?, value);
        }
        let request = request.build().map_err(|_| invalid("`catalog.uri` and `catalog.prefix` make no valid URL"))?;
        let attempt = || async {
            let copy = request.try_clone().expect("it has no body");
            send(&http, self.auth.authorize(copy, &self.own).await?, &self.base).await
        };
        let reply = attempt().await?;
        // The protocol answers 419 to a token that has expired.
        if matches!(reply.status.as_u16(), 401 | 419) && self.auth.forget_token().await {
            return attempt().await;
        }
        Ok(reply)
    }
}

/// Fails for an outage or a pause. What any other status means is for the caller to say.
pub(super) async fn send(http: &reqwest::Client, request: reqwest::Request, place: &str) -> Result<Reply> {
    let outage = |why: String| Fault::outage(Reason::CatalogUnavailable, format!("cannot reach {place}: {why}"));
    let broken = |error: reqwest::Error| outage(causes(&error.without_url()));
    let response = http.execute(request).await.map_err(broken)?;
    let text = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let (status, etag) = (response.status(), text(header::ETAG));
    match status.as_u16() {
        429 => {
            let seconds = text(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).unwrap_or(2u64);
            let after = Duration::from_secs(seconds.clamp(1, 600));
            Err(Fault::Throttled { after, message: format!("{place} asked for a pause") })
        }
        502..=504 => Err(outage(format!("it answered {status}"))),
        _ => Ok(Reply { status, etag, body: response.bytes().await.map_err(broken)? }),
    }
}

impl Reply {
    /// The body never reaches a message: it can hold credentials, or echo ours.
    pub fn parse<T: DeserializeOwned>(&self, place: &str) -> Result<T> {
        let answered = format!("{place} answered {}", self.status);
        Err(match self.status.as_u16() {
            200 => match serde_json::from_slice(&self.body) {
                Ok(parsed) => return Ok(parsed),
                Err(_) => Fault::failed(
                    Reason::CatalogUnavailable,
                    format!("{answered}, but not as an Iceberg REST catalog would; check `catalog.uri`"),
                ),
            },
            401 | 403 | 419 => Fault::stalled(
                Reason::Unauthorized,
                format!(
                    "{answered}; check `catalog.token`, `catalog.credential` or the SigV4 settings, and their rights"
                ),
            ),
            500.. => Fault::failed(Reason::CatalogUnavailable, answered),
            _ => invalid(format!("{answered}; check `catalog.uri` and `catalog.warehouse`")),
        })
    }
}
