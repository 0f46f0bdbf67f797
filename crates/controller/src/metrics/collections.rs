//! The metrics that have a `collection` label. They are written out at each scrape, so that none outlives its
//! collection or its leader, and each is declared even while it has no series.

use std::fmt;

use icesync_api::{CollectionName, Counts};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter},
};

use crate::{CollectionSummary, Health};

#[derive(Debug)]
pub(super) struct Collections {
    pub(super) summaries: Vec<CollectionSummary>,
    /// What this replica has done.
    pub(super) work: Vec<(CollectionName, Counts)>,
}

/// A name, its help, and how to read its value.
type Metric<From, Value> = (&'static str, &'static str, fn(&From) -> Value);

const COUNTERS: [Metric<Counts, u64>; 5] = [
    ("texts_embedded", "Texts sent to an embedder.", |it| it.texts_embedded),
    ("texts_avoided", "Texts of the rows looked at that already had a vector.", |it| it.texts_avoided),
    ("tokens", "Tokens sent to an embedder.", |it| it.tokens),
    ("records_written", "Records created or updated in Chroma.", |it| it.records_written),
    ("records_deleted", "Records deleted from Chroma.", |it| it.records_deleted),
];

const GAUGES: [Metric<CollectionSummary, Option<f64>>; 11] = [
    ("oldest_unsynced_commit_age_seconds", "Age of the oldest commit that the collection lacks, or 0.", |it| {
        it.lag.as_ref()?.age_seconds
    }),
    ("unsynced_commits", "Commits that the collection lacks.", |it| {
        it.lag.as_ref().filter(|lag| lag.age_seconds.is_some()).map(|lag| lag.unsynced_commits as f64)
    }),
    ("backlog_jobs", "Unfinished jobs.", |it| Some(it.backlog as f64)),
    ("rows_set_aside", "Rows that cannot be synced.", |it| Some(it.rows_set_aside as f64)),
    ("stalled", "Whether a person must act.", |it| Some((it.health == Health::Stalled).into())),
    ("suspended", "Whether the spec suspends the collection.", |it| Some(it.suspended.into())),
    ("drift_rows", "Rows that the last full comparison found wrong, and mended.", |it| {
        Some(it.verified.as_ref()?.drift as f64)
    }),
    ("last_verified_timestamp_seconds", "When everything was last compared.", |it| {
        Some(it.verified.as_ref()?.at.as_second() as f64)
    }),
    ("rebuild_progress_ratio", "The share of the rows that a rebuild has.", |it| Some(it.rebuild.as_ref()?.ratio)),
    ("rebuild_texts_embedded", "Texts that a rebuild has embedded so far.", |it| {
        Some(it.rebuild.as_ref()?.cost.texts_embedded as f64)
    }),
    ("rebuild_tokens", "Tokens that a rebuild has cost so far.", |it| Some(it.rebuild.as_ref()?.cost.tokens as f64)),
];

impl Collector for Collections {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, read) in COUNTERS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (collection, counts) in &self.work {
                ConstCounter::new(read(counts))
                    .encode(family.encode_family(&[("collection", collection.as_str())])?)?;
            }
        }
        // Nothing keeps a collection without a spec in sync, so nothing about it should raise an alert.
        let managed = || self.summaries.iter().filter(|it| it.health != Health::Unmanaged);
        for (name, help, read) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (summary, value) in managed().filter_map(|it| Some((it, read(it)?))) {
                family.encode_family(&[("collection", summary.name.as_str())])?.encode_gauge(&value)?;
            }
        }
        let help = "1, with the reason, while a rebuild waits.";
        let mut family = encoder.encode_descriptor("rebuild_waiting", help, None, MetricType::Gauge)?;
        for (summary, wait) in managed().filter_map(|it| Some((it, it.rebuild.as_ref()?.wait?))) {
            let labels = [("collection", summary.name.as_str()), ("reason", &format!("{wait:?}"))];
            family.encode_family(&labels)?.encode_gauge(&1.0)?;
        }
        Ok(())
    }
}
