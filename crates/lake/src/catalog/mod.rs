//! From a table's name to its current metadata.

mod auth;
mod loan;
mod rest;
mod sql;

use std::sync::{Arc, atomic::Ordering};

use icesync_api::{Fault, Reason, Result, config::CatalogConfig, nearest};
pub(crate) use loan::Loan;
use moka::{policy::EvictionPolicy, sync::Cache};

use self::{loan::Grant, rest::Rest, sql::Sql};
use crate::{
    Table,
    caches::Caches,
    error::{Error, Read},
    format::metadata::Metadata,
    properties::{Properties, invalid},
    storage::{Access, Storage, Stores},
};

const DEFAULT_CACHE_MIB: u32 = 512;

/// A read-only client of one catalog. It owns the caches that its tables share.
pub struct Catalog {
    backend: Option<Backend>,
    properties: Properties,
    stores: Arc<Stores>,
    caches: Arc<Caches>,
    /// By table name.
    loaded: Cache<String, Loaded>,
}

enum Backend {
    Sql(Sql),
    Rest(Arc<Rest>),
}

/// A table as it was last loaded.
#[derive(Clone)]
struct Loaded {
    /// The metadata's location, or its ETag.
    version: Option<String>,
    metadata: Arc<Metadata>,
    bytes: usize,
    grant: Option<Arc<Grant>>,
}

impl Catalog {
    /// Connects to nothing yet.
    pub fn new(config: &CatalogConfig) -> Result<Self> {
        let properties = Properties::new(config);
        let stores = Arc::new(Stores::new(properties.clone()));
        let backend = properties.get("uri")?.map(|uri| {
            let inferred = if uri.starts_with("http") { "rest" } else { "sql" };
            match properties.get("type")?.as_deref().unwrap_or(inferred).to_lowercase().as_str() {
                "sql" | "jdbc" => Ok(Backend::Sql(Sql::new(&uri, properties.clone())?)),
                "rest" => Ok(Backend::Rest(Arc::new(Rest::new(&uri, properties.clone(), stores.clone())?))),
                other => Err(invalid(format!(
                    "`catalog.type` is `{other:.40}`, but must be `sql` or `rest`; Glue and S3 Tables are reached \
                     through their REST endpoints"
                ))),
            }
        });
        let mib = properties.parsed(&["cache-size-mib"], "a whole number")?.unwrap_or(DEFAULT_CACHE_MIB);
        let bytes = u64::from(mib) << 20;
        let weigh = |_: &String, loaded: &Loaded| u32::try_from(loaded.bytes).unwrap_or(u32::MAX);
        let loaded =
            Cache::builder().max_capacity(bytes / 32 * 3).eviction_policy(EvictionPolicy::lru()).weigher(weigh).build();
        Ok(Self { backend: backend.transpose()?, properties, stores, caches: Arc::new(Caches::new(bytes)), loaded })
    }

    /// Whether the catalog can be reached and read.
    pub async fn check(&self) -> Result<()> {
        match self.backend()? {
            Backend::Sql(sql) => sql.check().await,
            Backend::Rest(rest) => rest.check().await,
        }
    }

    /// Always asks the catalog, and is cheap when the table has not changed.
    pub async fn load(&self, name: &str) -> Result<Table> {
        let backend = self.backend()?;
        let known = self.loaded.get(name);
        let (loaded, access) = match backend {
            Backend::Sql(sql) => {
                let location = sql.metadata_location(name).await?;
                let loaded = match known.filter(|known| known.version.as_ref() == Some(&location)) {
                    Some(known) => known,
                    None => self.read_metadata(location).await?,
                };
                (loaded, Access::Own(self.properties.clone()))
            }
            Backend::Rest(rest) => {
                let (loaded, grant) = rest.load(name, known).await?;
                (loaded, Access::Vended(Loan::new(rest.clone(), name, grant)))
            }
        };
        let metadata = loaded.metadata.clone();
        self.loaded.insert(name.into(), loaded);
        let storage = Arc::new(Storage { stores: self.stores.clone(), access });
        Ok(Table { name: name.into(), metadata, storage, caches: self.caches.clone() })
    }

    /// Bytes read from the files of all tables so far.
    pub fn bytes_read(&self) -> u64 {
        self.stores.bytes_read.load(Ordering::Relaxed)
    }

    fn backend(&self) -> Result<&Backend> {
        self.backend.as_ref().ok_or_else(|| {
            invalid(
                "no catalog is configured; set `catalog.uri` or ICESYNC_CATALOG_URI, for example to \
                 sqlite:////data/catalog.db or to the URL of a REST catalog",
            )
        })
    }

    async fn read_metadata(&self, location: String) -> Read<Loaded> {
        let storage = Arc::new(Storage { stores: self.stores.clone(), access: Access::Own(self.properties.clone()) });
        let json = storage.read(location.as_str().into(), None).await?;
        let parse = move || {
            let metadata = Arc::new(Metadata::parse(&location, &json)?);
            Ok(Loaded { version: Some(location), metadata, bytes: json.len(), grant: None })
        };
        tokio::task::spawn_blocking(parse).await.map_err(|_| Error::Cancelled)?
    }
}

/// A name's namespace, with its dots, and the table's own name.
fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

fn unknown_table(name: &str, others: &[String]) -> Fault {
    let unqualified = others.iter().map(String::as_str).find(|other| split(other).1 == split(name).1);
    let cure = match unqualified.or(nearest(name, others.iter().map(String::as_str))).filter(|near| *near != name) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "create it, or name it as `namespace.table`, without the catalog".into(),
    };
    Fault::stalled(Reason::UnknownTable, format!("the catalog has no table `{name:.200}`; {cure}"))
}
