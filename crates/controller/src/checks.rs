//! The requests to compare rows that a worker has taken: repairs, retries and rechecks.

use icesync_api::{Action, Job, JobStatus, Key, Rebuild, RebuildPhase, Request, Result, Revision, to_json};
use icesync_engine::Check;
use icesync_store::{Transaction, View};
use jiff::Timestamp;

use crate::{
    due,
    hold::{Edit, Hold},
    switch,
};

#[derive(Default)]
pub(crate) struct Checks {
    taken: Vec<(String, Revision, Request)>,
}

impl Checks {
    pub(crate) fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    pub(crate) fn has_repair(&self) -> bool {
        self.taken.iter().any(|(.., request)| request.action == Action::Repair)
    }

    /// The requests that are due and not taken.
    pub(crate) fn waiting(&self, view: &View, hold: &Hold) -> Vec<(String, Revision, Request)> {
        let is_new = |(_, modified, _): &(_, Revision, _)| self.taken.iter().all(|(_, taken, _)| taken != modified);
        let due = due::checks(view, &hold.collection, Timestamp::now()).filter(is_new);
        due.map(|(id, modified, request)| (id.clone(), modified, request.clone())).collect()
    }

    /// Takes the waiting requests, and gives what they ask to compare.
    pub(crate) fn take(&mut self, hold: &Hold) -> Vec<Request> {
        let waiting = self.waiting(&hold.replica.mirror.view(), hold);
        self.taken.extend(waiting.iter().cloned());
        waiting.into_iter().map(|(.., request)| request).collect()
    }

    /// Starts the settling time of the rechecks that have had their first run.
    pub(crate) async fn swept(&mut self, hold: &Hold) -> Result<()> {
        self.settle(hold, |request| (request.action == Action::Recheck && request.again_at.is_none()).then_some(true))
            .await
    }

    pub(crate) async fn done(&mut self, hold: &Hold) -> Result<()> {
        self.swept(hold).await?;
        self.settle(hold, |_| Some(false)).await
    }

    /// After a stall the rechecks stay, for later: they may have a deleted row to remove.
    pub(crate) async fn stalled(&mut self, hold: &Hold) -> Result<()> {
        self.take(hold);
        self.settle(hold, |request| Some(request.action == Action::Recheck)).await
    }

    /// Puts off (true) or removes (false) the requests that `again` picks, unless they were put anew meanwhile.
    async fn settle(&mut self, hold: &Hold, again: impl Fn(&Request) -> Option<bool>) -> Result<()> {
        let settled: Vec<_> = self.taken.extract_if(.., |(.., request)| again(request).is_some()).collect();
        for (id, modified, request) in settled {
            let key = Key::Request(hold.collection.clone(), id);
            let unchanged = Transaction::default().if_unchanged(key.clone(), modified);
            let again_at = Some(Timestamp::now() + hold.replica.config().settle_time.0);
            let change = match again(&request) {
                Some(true) => unchanged.put(key, to_json(&Request { again_at, ..request })),
                _ => unchanged.delete(key),
            };
            if let Some(revision) = hold.write(change).await? {
                hold.replica.mirror.catch_up(revision).await;
            }
        }
        Ok(())
    }
}

pub(crate) fn check_for(request: &Request) -> Check {
    match request.action {
        Action::Repair => Check::Everything { distrust: request.rows.clone() },
        Action::Retry => Check::SetAside,
        _ if request.rows.is_empty() => {
            Check::Between { snapshots: request.snapshots.clone(), fingerprint: request.fingerprint.clone() }
        }
        _ => Check::Rows(request.rows.clone()),
    }
}

/// For a waiting `retry`, makes the jobs that had failed on this collection pending again. A rebuild that is stalled
/// or blocked is tried again too, once for each request.
pub(crate) async fn revive(hold: &Hold, checks: &Checks) -> Result<()> {
    let is_new = checks.waiting(&hold.replica.mirror.view(), hold).iter().any(|(.., it)| it.action == Action::Retry);
    let failed: Vec<_> = {
        let view = hold.replica.mirror.view();
        let retries = view.requests_of(&hold.collection).filter(|(.., request)| request.action == Action::Retry);
        let Some(asked_at) = retries.map(|(_, modified, _)| modified).max() else { return Ok(()) };
        let failed_here = |job: &Job| {
            job.results.get(&hold.collection).map_or(job.results.is_empty(), |outcome| outcome.error.is_some())
        };
        let jobs = view.jobs_of(&hold.table).filter(|(id, entry)| {
            let job = &*entry.job;
            // One that failed since has had its retry, and one that cannot be read would run as the empty job.
            job.status == JobStatus::Failed
                && entry.modified < asked_at
                && !job.other.contains_key("original")
                && failed_here(job)
                && view.targets(id, job).is_ok_and(|targets| targets.contains(&hold.collection))
        });
        jobs.map(|(id, entry)| (id.clone(), entry.clone())).collect()
    };
    for (id, entry) in failed {
        let mut job = Job { status: JobStatus::Pending, reason: None, last_error: None, ..(*entry.job).clone() };
        job.results.remove(&hold.collection);
        let again = Transaction::default().if_unchanged(Key::Job(id.clone()), entry.modified);
        if let Some(revision) = hold.write(again.put(Key::Job(id), job.next_value(Timestamp::now()))).await? {
            hold.replica.mirror.catch_up(revision).await;
        }
    }
    let is_stuck = |rebuild: Rebuild| matches!(rebuild.phase, RebuildPhase::Stalled | RebuildPhase::Blocked);
    if is_new && hold.state().rebuild.is_some_and(is_stuck) {
        hold.commit(Edit::state(&switch::reopen)).await?;
    }
    Ok(())
}
