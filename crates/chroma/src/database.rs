//! The collections of one database.

use std::sync::Arc;

use icesync_api::{Fault, Metadata, Reason, Space, config::ChromaConfig};
use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Collection, Error, transport::Transport};

const NAMES_PER_PAGE: usize = 100;

#[derive(Clone)]
pub struct Chroma {
    pub(crate) transport: Arc<Transport>,
    limits: Arc<OnceCell<Limits>>,
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Limits {
    pub(crate) max_batch_size: usize,
    #[serde(default)]
    pub(crate) supports_base64_encoding: bool,
}

/// A collection as Chroma describes it.
#[derive(Clone, Debug, Deserialize)]
pub struct Info {
    pub id: String,
    pub name: String,
    pub metadata: Option<Metadata>,
    /// Set by the first vector written.
    pub dimension: Option<usize>,
    #[serde(default)]
    configuration_json: Value,
}

impl Info {
    pub fn space(&self) -> Space {
        // A single node has an HNSW index, and a distributed one SPANN.
        let mut spaces = ["hnsw", "spann"].iter().map(|index| &self.configuration_json[index]["space"]);
        spaces.find_map(|space| Space::deserialize(space).ok()).unwrap_or(Space::L2)
    }

    pub fn embedding_function(&self) -> &Value {
        &self.configuration_json["embedding_function"]
    }
}

impl Chroma {
    pub fn new(config: &ChromaConfig) -> Result<Self, Fault> {
        Ok(Self { transport: Arc::new(Transport::new(config)?), limits: Arc::default() })
    }

    pub(crate) async fn limits(&self) -> Result<Limits, Error> {
        let fetch = || self.transport.request(Method::GET, self.transport.url(&["pre-flight-checks"]), None);
        self.limits.get_or_try_init(fetch).await.copied()
    }

    /// Whether the configured database can be reached.
    pub async fn check(&self) -> Result<(), Error> {
        self.transport
            .call::<IgnoredAny>(Method::GET, &[], None)
            .await
            .map(drop)
            .map_err(|error| self.no_database(error))
    }

    pub async fn find(&self, name: &str) -> Result<Option<Info>, Error> {
        match self.transport.call(Method::GET, &["collections", name], None).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn list(&self) -> Result<Vec<Info>, Error> {
        let mut all = Vec::new();
        loop {
            let mut url = self.transport.url(&self.transport.in_database(&["collections"]));
            url.set_query(Some(&format!("limit={NAMES_PER_PAGE}&offset={}", all.len())));
            let page: Vec<Info> = self.transport.request(Method::GET, url, None).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// Fails if the name is taken: `get_or_create` would hand back a collection with another space.
    pub async fn create(&self, name: &str, space: Space, function: &Value, metadata: &Metadata) -> Result<Info, Error> {
        let configuration = json!({"hnsw": {"space": space}, "embedding_function": function});
        let body = json!({"name": name, "configuration": configuration, "metadata": metadata});
        let created = self.transport.call(Method::POST, &["collections"], Some(body.to_string().into())).await;
        created.map_err(|error| match error {
            Error::Refused(said) if said.starts_with("409") => {
                Error::Declined(Fault::failed(Reason::ChromaRefused, format!("cannot create the collection: {said}")))
            }
            error => self.no_database(error),
        })
    }

    /// Drops a collection, if it is there.
    pub async fn remove(&self, name: &str) -> Result<(), Error> {
        match self.transport.call::<IgnoredAny>(Method::DELETE, &["collections", name], None).await {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub fn collection(&self, id: &str) -> Collection {
        Collection { chroma: self.clone(), id: id.into() }
    }

    fn no_database(&self, error: Error) -> Error {
        let Error::NotFound(said) = error else { return error };
        let ChromaConfig { tenant, database, .. } = &self.transport.config;
        let message = format!(
            "Chroma has no database `{database}` for the tenant `{tenant}` ({said}); \
             create it, or correct `chroma.url`, `tenant` and `database`"
        );
        Error::Declined(Fault::stalled(Reason::InvalidConfig, message))
    }
}
