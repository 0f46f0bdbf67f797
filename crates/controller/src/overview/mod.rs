//! Everything that a person wants to know at a glance, as one value. No I/O.
//!
//! `icesync status`, the status page and the gauges are three renderings of it.

mod collection;
mod rebuild;

use std::{cmp::Reverse, collections::BTreeMap};

pub use collection::{CollectionSummary, Health, Work};
use icesync_api::{CollectionName, Counts, Job, JobId, JobStatus, Leader, Member, Reason};
use icesync_store::View;
use jiff::Timestamp;
pub use rebuild::{RebuildSummary, RetiredSummary, Wait};
use serde::Serialize;

use crate::Freshness;

const RECENT: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    pub at: Timestamp,
    /// Those that most need a person first, then the furthest behind, then by name.
    pub collections: Vec<CollectionSummary>,
    pub job_counts: JobCounts,
    /// The jobs that changed last, newest first.
    pub jobs: Vec<JobSummary>,
    /// The same, of the jobs that failed or are held up.
    pub errors: Vec<JobSummary>,
    pub replicas: Vec<ReplicaSummary>,
    pub leader: Option<Leader>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct JobCounts {
    pub pending: u64,
    pub processing: u64,
    pub completed: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct JobSummary {
    pub id: JobId,
    pub status: JobStatus,
    pub reason: Option<Reason>,
    pub error: Option<String>,
    pub node: Option<String>,
    pub attempts: u32,
    pub updated_at: Option<Timestamp>,
    /// Summed over its collections.
    #[serde(flatten)]
    pub counts: Counts,
    /// Of its slowest collection.
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ReplicaSummary {
    #[serde(flatten)]
    pub member: Member,
    pub is_leader: bool,
    /// How many syncs and rebuilds it is working on.
    pub claims: usize,
}

impl Overview {
    /// With `Freshness::default()`, no collection has a `lag`.
    pub fn new(view: &View, freshness: &Freshness, now: Timestamp) -> Self {
        let mut collections = collections(view, freshness, now);
        let age = |it: &CollectionSummary| it.lag.as_ref().and_then(|lag| lag.age_seconds).unwrap_or_default();
        collections.sort_by(|a, b| a.health.cmp(&b.health).then(age(b).total_cmp(&age(a))).then(a.name.cmp(&b.name)));

        let mut job_counts = JobCounts::default();
        for entry in view.jobs.values() {
            *match entry.job.status {
                JobStatus::Pending => &mut job_counts.pending,
                JobStatus::Processing => &mut job_counts.processing,
                JobStatus::Completed => &mut job_counts.completed,
                JobStatus::Failed => &mut job_counts.failed,
            } += 1;
        }
        let leader = view.leader.as_ref().and_then(|entry| entry.value.clone());
        let replica = |member: &Member| {
            let claims = view.claims.values().filter_map(|entry| entry.value.as_ref());
            ReplicaSummary {
                member: member.clone(),
                is_leader: leader.as_ref().is_some_and(|leader| leader.node == member.node),
                claims: claims.filter(|claim| claim.node == member.node).count(),
            }
        };
        Self {
            at: now,
            collections,
            job_counts,
            jobs: recent(view, |_| true),
            errors: recent(view, |job| job.last_error.is_some() || job.status == JobStatus::Failed),
            replicas: view.members.values().map(|entry| replica(&entry.value)).collect(),
            leader,
        }
    }
}

impl JobSummary {
    pub fn new(id: &JobId, job: &Job) -> Self {
        let mut counts = Counts::default();
        job.results.values().for_each(|outcome| counts += outcome.counts);
        Self {
            id: id.clone(),
            status: job.status,
            reason: job.reason,
            error: job.last_error.clone(),
            node: job.processing_node.clone(),
            attempts: job.attempts,
            updated_at: job.updated_at,
            counts,
            seconds: job.results.values().map(|outcome| outcome.seconds).fold(0.0, f64::max),
        }
    }
}

/// Every collection that has a spec or a state.
pub(crate) fn collections(view: &View, freshness: &Freshness, now: Timestamp) -> Vec<CollectionSummary> {
    let mut backlogs = backlogs(view);
    let names = view.specs.keys().chain(view.states.keys().filter(|name| !view.specs.contains_key(name)));
    let summary = |name| {
        CollectionSummary::new(view, name, backlogs.remove(name).unwrap_or_default(), freshness.lag(view, name, now))
    };
    names.map(summary).collect()
}

/// The open jobs that have no result for a collection yet.
#[derive(Default)]
struct Backlog<'a> {
    jobs: u64,
    /// One of them that says why it waits.
    held: Option<&'a Job>,
}

fn backlogs(view: &View) -> BTreeMap<CollectionName, Backlog<'_>> {
    let mut backlogs = BTreeMap::<_, Backlog>::new();
    for table in view.tables() {
        // Most jobs name no collection, and so all have the same targets.
        let (mut shared, mut named) = (Vec::new(), Vec::new());
        for (id, entry) in view.open_jobs_of(table).filter(|(_, entry)| !entry.refused) {
            match entry.job.target(id) {
                Some(target) => named.push((target, &*entry.job)),
                None => shared.push((id, &*entry.job)),
            }
        }
        let mut add = |target: CollectionName, jobs: &mut dyn Iterator<Item = _>| {
            let backlog = backlogs.entry(target.clone()).or_default();
            for job in jobs.filter(|job: &&Job| !job.results.contains_key(&target)) {
                backlog.jobs += 1;
                backlog.held = backlog.held.or(job.last_error.is_some().then_some(job));
            }
        };
        for target in shared.first().and_then(|(id, job)| view.targets(id, job).ok()).unwrap_or_default() {
            add(target, &mut shared.iter().map(|(_, job)| *job));
        }
        named.into_iter().for_each(|(target, job)| add(target, &mut std::iter::once(job)));
    }
    backlogs
}

fn recent(view: &View, wanted: impl Fn(&Job) -> bool) -> Vec<JobSummary> {
    let jobs = view.jobs.iter().filter(|(_, entry)| wanted(&entry.job));
    let mut jobs: Vec<_> = jobs.map(|(id, entry)| ((Reverse(entry.modified), id), &entry.job)).collect();
    if jobs.len() > RECENT {
        jobs.select_nth_unstable_by_key(RECENT, |(order, _)| *order);
        jobs.truncate(RECENT);
    }
    jobs.sort_unstable_by_key(|(order, _)| *order);
    jobs.into_iter().map(|((_, id), job)| JobSummary::new(id, job)).collect()
}
