//! The services that a replica uses, and what a collection should hold.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use icesync_api::{Config, Fault, Generation, Hash, Model, Reason, Result, Spec};
use icesync_chroma::Chroma;
use icesync_embed::{Embedder, Embedders, no_embedding_function};
use icesync_lake::{Catalog, Table};
use icesync_records::{Recipe, Window};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{Site, audit::Audit};

/// The identity of ready vectors whose model the spec does not name.
const UNKNOWN_MODEL: &str = "unknown";

/// So much of a fingerprint stands for what decides which rows get records.
const ADMISSION_DIGITS: usize = 8;

pub struct Engine {
    pub config: Config,
    pub catalog: Catalog,
    pub chroma: Chroma,
    pub embedders: Embedders,
    pub(crate) audit: Option<Audit>,
    /// Long passes take turns, which bounds memory. Short ones never wait for them.
    pub(crate) long_sweeps: Semaphore,
    pub(crate) long_fills: Arc<Semaphore>,
}

/// A spec, bound to a table's current schema and to a model.
pub struct Source {
    pub recipe: Recipe,
    /// With ready vectors it only embeds queries.
    pub embedder: Option<Embedder>,
    pub model: Model,
    /// Two sources with one fingerprint give the same records for the same rows.
    pub fingerprint: String,
    /// Whether any row has given records, which shows that the spec can work.
    pub(crate) has_rendered: AtomicBool,
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::new(&config.catalog)?,
            chroma: Chroma::new(&config.chroma)?,
            embedders: Embedders::new(config.embedders.clone()),
            audit: config.audit_log.clone().map(Audit::new),
            long_sweeps: Semaphore::new(config.concurrency.get()),
            long_fills: Arc::new(Semaphore::new(config.concurrency.get())),
            config,
        })
    }

    pub async fn table(&self, name: &str) -> Result<Table> {
        self.config.allow_table(name)?;
        self.catalog.load(name).await
    }

    /// The embedder of a collection's model. It is refused if this replica's config gives the name another model.
    pub async fn embedder_of(&self, model: &Model, table: &str) -> Result<Option<Embedder>> {
        let embedder = self.embedder(model.embedder.as_deref(), table).await?;
        match (&model.embedder, &embedder) {
            (Some(name), Some(embedder)) if embedder.identity() != model.identity => {
                let message = format!(
                    "the collection holds vectors of `{}`, but this replica's config gives the embedder `{name}` the \
                     model `{}`; restore that entry, and to change the model, add it under a new name and put that \
                     name in the spec",
                    model.identity,
                    embedder.identity()
                );
                Err(Fault::stalled(Reason::ModelChanged, message))
            }
            _ => Ok(embedder),
        }
    }

    async fn embedder(&self, name: Option<&str>, table: &str) -> Result<Option<Embedder>> {
        let Some(name) = name else { return Ok(None) };
        self.config.embedder(name, table)?;
        self.embedders.get(name).await.map(Some)
    }

    /// The model that a spec names.
    pub async fn model(&self, spec: &Spec) -> Result<Model> {
        let embedder = self.embedder(spec.embedder_name(), &spec.table).await?;
        Ok(Model {
            embedder: spec.embedder_name().map(str::to_owned),
            vector: spec.vector.clone(),
            identity: embedder.as_ref().map_or(UNKNOWN_MODEL, Embedder::identity).to_owned(),
            space: spec.space,
        })
    }

    /// What `site` should hold. A collection keeps the model that it has, whichever the spec names now.
    pub async fn source(
        &self,
        spec: &Spec,
        table: &Table,
        field_ids: &BTreeMap<String, i32>,
        site: &Site,
    ) -> Result<Source> {
        let model = match site.model() {
            Some(model) => model.clone(),
            None => Model { space: site.fixed_space().unwrap_or(spec.space), ..self.model(spec).await? },
        };
        let source = self.source_with(spec, table, field_ids, model).await?;
        match (&source.embedder, site.dimension()) {
            (Some(embedder), Some(held)) if site.is_own() => embedder.expect_dimension(held),
            (Some(embedder), Some(held)) if site.model().is_none() && source.model.vector.is_none() => {
                check_adoption(embedder, held).await?;
            }
            _ => {}
        }
        Ok(source)
    }

    pub async fn source_with(
        &self,
        spec: &Spec,
        table: &Table,
        field_ids: &BTreeMap<String, i32>,
        model: Model,
    ) -> Result<Source> {
        let embedder = self.embedder_of(&model, &spec.table).await?;
        let window = embedder.clone().filter(|_| model.vector.is_none()).map(|embedder| Window {
            max_tokens: embedder.window(),
            max_bytes: embedder.max_bytes(),
            count: Arc::new(move |text| embedder.count_tokens(text)),
        });
        let recipe = Recipe::compile(&spec.with_model(&model), table, field_ids, window)?;
        let admission = json!([table.uuid(), recipe.key_fingerprint().to_string(), spec.filter, spec.latest_by]);
        let admission = Hash::of(admission.to_string()).to_string();
        let rendering = Hash::of(format!("{} {} {}", table.uuid(), recipe.fingerprint(), model.identity)).to_string();
        let fingerprint = [&admission[..ADMISSION_DIGITS], &rendering[ADMISSION_DIGITS..]].concat();
        Ok(Source { recipe, embedder, model, fingerprint, has_rendered: AtomicBool::default() })
    }
}

/// Chroma cannot change a collection's dimension, and a stamp would give its owner's queries the wrong model.
async fn check_adoption(embedder: &Embedder, held: usize) -> Result<()> {
    let given = match embedder.dimension() {
        Some(dimension) => dimension,
        None => embedder.embed_query("dimension").await?.len(),
    };
    let message = format!(
        "the collection takes vectors of {held} dimensions, and the embedder gives {given}; drop it, or name another \
         collection or embedder"
    );
    if given == held { Ok(()) } else { Err(Fault::stalled(Reason::ForeignCollection, message)) }
}

impl Source {
    /// Whether `generation` was synced with the same key and filter, so that the same rows have records there.
    pub(crate) fn admits_as(&self, generation: &Generation) -> bool {
        generation.fingerprint.as_ref().is_some_and(|other| other.starts_with(&self.fingerprint[..ADMISSION_DIGITS]))
    }

    pub(crate) fn embedding_function(&self) -> Value {
        let unknown = || no_embedding_function(&self.model.identity);
        self.embedder.as_ref().map_or_else(unknown, Embedder::embedding_function)
    }
}
