//! What a replica counts, and its answer to a scrape.

mod collections;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use icesync_api::{CollectionName, Counts, JobStatus, Reason};
use icesync_store::View;
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use self::collections::Collections;
use crate::{overview, replica::Replica};

const PREFIX: &str = "icesync";
const OUTAGES: [Reason; 5] = [
    Reason::EtcdUnavailable,
    Reason::CatalogUnavailable,
    Reason::StorageUnavailable,
    Reason::ChromaUnavailable,
    Reason::EmbedderUnavailable,
];

type Labelled = Family<[(&'static str, String); 1], Counter>;

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) leader: Gauge,
    pub(crate) commit_to_searchable: Histogram,
    jobs: Labelled,
    faults: Labelled,
    work: Mutex<BTreeMap<CollectionName, Arc<Mutex<Counts>>>>,
}

/// All metrics, as OpenMetrics text.
pub(crate) fn scrape(replica: &Replica) -> String {
    let metrics = &replica.metrics;
    let collections = {
        let view = replica.mirror.view();
        // One replica speaks for the collections, so that a sum over replicas counts each once.
        let summaries = match metrics.leader.get() {
            0 => Vec::new(),
            _ => overview::collections(&view, &replica.lookout.seen(), Timestamp::now()),
        };
        Collections { summaries, work: metrics.work_done(&view) }
    };
    let (mut text, mut registry) = (String::new(), Registry::with_prefix(PREFIX));
    registry.register_collector(Box::new(collections));
    encode_registry(&mut text, &metrics.registry)
        .and_then(|()| encode(&mut text, &registry))
        .expect("a string takes any write");
    text
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let (jobs, faults, leader) = (Labelled::default(), Labelled::default(), Gauge::default());
        registry.register("jobs", "Jobs finished", jobs.clone());
        registry.register("faults", "Tries that failed", faults.clone());
        registry.register("leader", "Whether this replica is the leader", leader.clone());
        let commit_to_searchable =
            Histogram::new([0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0]);
        let help = "Time from a table's commit until a collection has it";
        registry.register("commit_to_searchable_seconds", help, commit_to_searchable.clone());
        let metrics = Self { registry, leader, commit_to_searchable, jobs, faults, work: Mutex::default() };
        // A rate needs a series to be there before its first event.
        [JobStatus::Completed, JobStatus::Failed].into_iter().for_each(|status| drop(metrics.jobs_with(status)));
        OUTAGES.into_iter().for_each(|reason| drop(metrics.faults_with(reason)));
        metrics
    }

    fn faults_with(&self, reason: Reason) -> Counter {
        self.faults.get_or_create(&[("reason", reason.to_string())]).clone()
    }

    fn jobs_with(&self, status: JobStatus) -> Counter {
        self.jobs.get_or_create(&[("result", status.as_str().to_lowercase())]).clone()
    }

    /// Counts a job that was written with this status, if that finished it.
    pub(crate) fn job_written(&self, status: JobStatus) {
        if status.is_finished() {
            self.jobs_with(status).inc();
        }
    }

    pub(crate) fn fault(&self, reason: Reason) {
        self.faults_with(reason).inc();
    }

    /// Something to tell of the work done on a collection.
    pub(crate) fn observer(&self, collection: &CollectionName) -> impl Fn(Counts) + use<> {
        let total = self.work.lock().expect("never poisoned").entry(collection.clone()).or_default().clone();
        move |done| *total.lock().expect("never poisoned") += done
    }

    /// A collection's series end once it has neither a spec nor a worker.
    fn work_done(&self, view: &View) -> Vec<(CollectionName, Counts)> {
        let mut work = self.work.lock().expect("never poisoned");
        work.retain(|name, total| view.specs.contains_key(name) || Arc::strong_count(total) > 1);
        work.iter().map(|(name, total)| (name.clone(), *total.lock().expect("never poisoned"))).collect()
    }
}
