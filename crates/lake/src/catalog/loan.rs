//! Storage credentials that a REST catalog vends with a table, and their renewal.

use std::sync::Arc;

use icesync_api::Result;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::rest::Rest;
use crate::properties::{Properties, Served};

const LEAST_PAUSE_MS: i64 = 250;

#[derive(Deserialize)]
pub(super) struct StorageCredential {
    prefix: String,
    config: Served,
}

/// What one load of a table allows.
pub(crate) struct Grant {
    properties: Properties,
    credentials: Vec<StorageCredential>,
    renew_at_ms: Option<i64>,
}

impl Grant {
    pub(super) fn new(catalog: Properties, config: &Served, credentials: Vec<StorageCredential>) -> Self {
        let all = credentials.iter().map(|credential| &credential.config).chain([config]).flat_map(|map| map.iter());
        // S3, GCS and Azure each spell it their own way, all in milliseconds.
        let expiries = all.filter(|(name, _)| name.contains("token-expires-at"));
        let now = Timestamp::now().as_millisecond();
        let expiry = expiries.filter_map(|(_, value)| value.parse::<i64>().ok()).min();
        // The pause keeps a clock that runs ahead from costing a renewal for every read.
        let renew_at_ms = expiry.map(|at| now + (at.saturating_sub(now) / 5 * 4).max(LEAST_PAUSE_MS));
        Self { properties: catalog.overridden_by(config), credentials, renew_at_ms }
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.renew_at_ms.is_none_or(|at| Timestamp::now().as_millisecond() < at)
    }

    pub fn properties_for(&self, path: &str) -> Properties {
        let covering = self.credentials.iter().filter(|credential| path.starts_with(&credential.prefix));
        match covering.max_by_key(|credential| credential.prefix.len()) {
            Some(closest) => self.properties.clone().overridden_by(&closest.config),
            None => self.properties.clone(),
        }
    }
}

/// A table's grant, kept current for as long as the table is read.
pub(crate) struct Loan {
    rest: Arc<Rest>,
    table: String,
    grant: Mutex<Arc<Grant>>,
}

impl Loan {
    pub(super) fn new(rest: Arc<Rest>, table: &str, grant: Arc<Grant>) -> Self {
        Self { rest, table: table.into(), grant: Mutex::new(grant) }
    }

    /// A grant that is not about to expire, and is not the one that the store has just `refused`.
    pub async fn grant(&self, refused: Option<&Arc<Grant>>) -> Result<Arc<Grant>> {
        let mut grant = self.grant.lock().await;
        if !grant.is_fresh() || refused.is_some_and(|refused| Arc::ptr_eq(refused, &grant)) {
            *grant = self.rest.load(&self.table, None).await?.1;
        }
        Ok(grant.clone())
    }
}
