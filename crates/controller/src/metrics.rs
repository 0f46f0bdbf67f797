//! What a replica counts.

use icesync_api::{CollectionName, Counts, JobStatus, Reason};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

type Labelled = Family<[(&'static str, String); 1], Counter>;

pub(crate) struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) leader: Gauge,
    pub(crate) commit_to_searchable: Histogram,
    jobs: Labelled,
    faults: Labelled,
    /// In the order of [`WORK`].
    work: [Labelled; 5],
}

const WORK: [(&str, &str); 5] = [
    ("texts_embedded", "Texts sent to an embedder"),
    ("texts_avoided", "Texts of the rows looked at that already had a vector"),
    ("tokens", "Tokens sent to an embedder"),
    ("records_written", "Records created or updated in Chroma"),
    ("records_deleted", "Records deleted from Chroma"),
];

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("icesync");
        let mut counter = |(name, help): (&str, &str)| {
            let family = Labelled::default();
            registry.register(name, help, family.clone());
            family
        };
        let (jobs, faults) = (counter(("jobs", "Jobs finished")), counter(("faults", "Tries that failed")));
        let work = WORK.map(counter);
        let leader = Gauge::default();
        registry.register("leader", "Whether this replica is the leader", leader.clone());
        let commit_to_searchable =
            Histogram::new([0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0]);
        let help = "Time from a table's commit until a collection has it";
        registry.register("commit_to_searchable_seconds", help, commit_to_searchable.clone());
        let metrics = Self { registry, leader, commit_to_searchable, jobs, faults, work };
        // A rate needs a series to be there before its first event.
        [JobStatus::Completed, JobStatus::Failed].into_iter().for_each(|status| drop(metrics.jobs_with(status)));
        metrics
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
        self.faults.get_or_create(&[("reason", reason.to_string())]).inc();
    }

    /// Something to tell of the work done on a collection.
    pub(crate) fn observer(&self, collection: &CollectionName) -> impl Fn(Counts) + use<> {
        let counters =
            self.work.each_ref().map(|family| family.get_or_create(&[("collection", collection.to_string())]).clone());
        move |done| {
            let amounts =
                [done.texts_embedded, done.texts_avoided, done.tokens, done.records_written, done.records_deleted];
            for (counter, amount) in counters.iter().zip(amounts) {
                counter.inc_by(amount);
            }
        }
    }
}
