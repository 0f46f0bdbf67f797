//! Clients of object stores, and what their failures mean.

use std::{
    ops::Range,
    path::Path,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use icesync_api::{Fault, Reason, Result, causes, config::read_file};
use moka::sync::Cache;
use opendal::{ErrorKind, HttpTransporter, OperationContext, Operator};
use opendal_http_transport_reqwest::ReqwestTransport;

use super::settings::Settings;
use crate::{
    error::{Error, Read},
    properties::{Properties, invalid},
};

/// Shared by all tables of a catalog.
pub(crate) struct Stores {
    properties: Properties,
    http: OnceLock<reqwest::Client>,
    clients: Cache<Settings, Operator>,
    pub bytes_read: AtomicU64,
}

impl Stores {
    pub fn new(properties: Properties) -> Self {
        Self { properties, http: OnceLock::new(), clients: Cache::new(256), bytes_read: AtomicU64::new(0) }
    }

    /// The one HTTP client of catalog and stores. It is made on first use, since loading certificates takes time.
    pub fn http(&self) -> Result<reqwest::Client> {
        if let Some(http) = self.http.get() {
            return Ok(http.clone());
        }
        let seconds = self.properties.parsed(&["request-timeout", "s3.request-timeout"], "a number of seconds")?;
        let patience = Duration::try_from_secs_f64(seconds.unwrap_or(30.0))
            .map_err(|_| invalid("`catalog.request-timeout` must be a number of seconds"))?;
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("icesync/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(patience.min(Duration::from_secs(10)))
            .read_timeout(patience);
        let unusable = |error: reqwest::Error| invalid(format!("`catalog.ssl` is not usable: {}", causes(&error)));
        let pem = |name| self.properties.get(name)?.map(|file| read_file(Path::new(&file))).transpose();
        if let Some(bundle) = pem("ssl.cabundle")? {
            builder = builder.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&bundle).map_err(unusable)?);
        }
        if let Some(certificate) = pem("ssl.client.cert")? {
            let both = [certificate, pem("ssl.client.key")?.unwrap_or_default()].join(&b'\n');
            builder = builder.identity(reqwest::Identity::from_pem(&both).map_err(unusable)?);
        }
        let http = builder.build().map_err(unusable)?;
        Ok(self.http.get_or_init(|| http).clone())
    }

    pub fn transport(&self) -> Result<HttpTransporter> {
        Ok(HttpTransporter::new(ReqwestTransport::new(self.http()?)))
    }

    pub(super) async fn read(&self, properties: &Properties, path: &str, range: Option<Range<u64>>) -> Read<Bytes> {
        let (settings, object) = Settings::of(path, properties)?;
        let connect = || {
            let unusable = |error: opendal::Error| invalid(format!("cannot reach {path}: {}", error.message()));
            let context = OperationContext::new().with_http_transport(self.transport()?);
            Ok::<_, Fault>(settings.client().map_err(unusable)?.with_context(context))
        };
        let client = self.clients.try_get_with_by_ref(&settings, connect).map_err(|fault| Fault::clone(&fault))?;
        let attempt = || async {
            let read = client.read_with(object);
            let read = if let Some(range) = range.clone() { read.range(range) } else { read };
            let bytes = read.await.map_err(|error| classify(path, &error))?.to_bytes();
            self.bytes_read.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            match range.as_ref().map(|range| range.end - range.start) {
                Some(asked) if asked != bytes.len() as u64 => {
                    Err(cut_short(path, format!("{} bytes came where {asked} were asked for", bytes.len())))
                }
                _ => Ok(bytes),
            }
        };
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
        let passing = |error: &Error| matches!(error, Error::Fault(fault) if !matches!(fault, Fault::Stalled { .. }));
        attempt.retry(pauses).when(passing).await
    }
}

/// A fault of the transfer, which says nothing about the file.
fn cut_short(path: &str, why: String) -> Error {
    Fault::failed(Reason::StorageUnavailable, format!("the download of {path} is incomplete: {why}")).into()
}

/// The store's own words are left out: they can echo a signature or a token.
fn classify(path: &str, error: &opendal::Error) -> Error {
    let mut sources = std::iter::successors(std::error::Error::source(error), |source| source.source());
    if let Some(transport) = sources.find_map(|source| source.downcast_ref::<reqwest::Error>()) {
        // Unlike its sources, the error itself shows the URL.
        let why = std::error::Error::source(transport).map_or("no answer".into(), causes);
        if transport.is_body() || transport.is_decode() {
            return cut_short(path, why);
        }
        return Fault::outage(Reason::StorageUnavailable, format!("cannot reach the store of {path}: {why}")).into();
    }
    // OpenDAL gives the status in no other form.
    let status = error.to_string().split_once("status: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let answered = format!("the store answered {} for {path}", status.unwrap_or_default());
    Error::Fault(match (error.kind(), status) {
        (ErrorKind::NotFound, _) => return Error::Gone(path.into()),
        (ErrorKind::RateLimited, _) | (_, Some(429)) => {
            Fault::Throttled { after: Duration::from_secs(2), message: answered }
        }
        (_, Some(400 | 401 | 403)) => Fault::stalled(
            Reason::Unauthorized,
            format!("{answered}; check that the credentials are current and may read it, and the region"),
        ),
        (_, Some(301 | 307 | 404)) => invalid(format!("{answered}; check the bucket, its region and the endpoint")),
        (_, Some(502..=504)) => Fault::outage(Reason::StorageUnavailable, answered),
        (_, Some(_)) => Fault::failed(Reason::StorageUnavailable, answered),
        (_, None) if error.message().contains("sign") => Fault::failed(
            Reason::Unauthorized,
            format!("found no credentials for {path}; set them under `catalog`, or in the store's usual variables"),
        ),
        (_, None) => Fault::failed(Reason::StorageUnavailable, format!("cannot read {path}: {}", error.message())),
    })
}
