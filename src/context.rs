//! What the commands share: the config, etcd, and finding a collection by name.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use icesync_api::{CollectionName, Config, Job, JobId, Spec, State, nearest};
use icesync_engine::Engine;
use icesync_store::{JobEntry, Store, View};

use crate::output::Output;

pub struct Context {
    pub config: Config,
    pub store: Store,
    pub output: Output,
}

impl Context {
    pub fn new(config: Config, output: Output) -> Self {
        Self { store: Store::new(&config.etcd), config, output }
    }

    /// The catalog, Chroma and the embedders, for reading.
    pub fn engine(&self) -> Result<Engine> {
        Ok(Engine::new(self.config.clone())?)
    }
}

pub fn spec_of(view: &View, collection: &CollectionName) -> Result<Arc<Spec>> {
    let entry = view.specs.get(collection).ok_or_else(|| no_spec(view, collection))?;
    Ok(entry.value.spec.clone()?)
}

/// A collection that has never been synced has the default state.
pub fn state_of(view: &View, collection: &CollectionName) -> Result<Arc<State>> {
    Ok(view.states.get(collection).map(|entry| entry.value.clone()).transpose()?.unwrap_or_default())
}

pub fn no_spec(view: &View, collection: &CollectionName) -> anyhow::Error {
    match nearest(collection.as_str(), view.specs.keys().map(CollectionName::as_str)) {
        Some(meant) => anyhow!("`{collection}` has no spec; did you mean `{meant}`?"),
        None => {
            anyhow!("`{collection}` has no spec; `icesync status` lists the collections, and `icesync apply` adds one")
        }
    }
}

/// The jobs that are for a collection. Until it has a spec, they may be under any table.
pub fn jobs_for<'a>(view: &'a View, collection: &CollectionName) -> Vec<(&'a JobId, &'a JobEntry)> {
    let is_for = |id, job: &Job| view.targets(id, job).is_ok_and(|targets| targets.contains(collection));
    let is_for = |(id, entry): &(&'a JobId, &'a JobEntry)| is_for(id, &entry.job);
    match view.table_of(collection) {
        "" => view.jobs.iter().filter(is_for).collect(),
        table => view.jobs_of(table).filter(is_for).collect(),
    }
}

/// Why a job failed on a collection, if it did.
pub fn failure_on<'a>(job: &'a Job, collection: &CollectionName) -> Option<&'a str> {
    match job.results.get(collection) {
        Some(outcome) => outcome.error.as_deref(),
        None => (job.status == icesync_api::JobStatus::Failed).then(|| job.last_error.as_deref().unwrap_or_default()),
    }
}

/// Whether a running replica serves the collection's group.
pub fn is_served(view: &View, collection: &CollectionName) -> bool {
    let group = view.spec(collection).map(|spec| &spec.group);
    view.members.values().any(|member| group.is_none_or(|group| *group == member.value.group))
}
