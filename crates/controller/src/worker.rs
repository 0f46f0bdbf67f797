//! The holder of a collection's sync claim: takes its jobs and requests, runs them, and says what came of them.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool, atomic::Ordering::Relaxed},
    time::Duration,
};

use icesync_api::{ConditionKind, Fault, Job, JobId, JobStatus, Outcome, Reason, Result, Revision, SnapshotRef, State};
use icesync_engine::Carry;
use icesync_store::{JobEntry, View};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{
    checks::Checks,
    due, gate,
    hold::{Assignment, Edit, Hold},
    intake,
    round::{Round, Runs},
    slot::{Slot, is_level},
    switch,
    triage::triage,
    trouble::{Next, Trouble},
};

const SHOW_PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// How long the other replicas get to take over from one that has given way.
const STAND_BACK: Duration = Duration::from_secs(3);
/// During an outage only so many jobs are told of each new try, however long the backlog.
const JOBS_KEPT_CURRENT: usize = 16;

pub(crate) struct Worker {
    pub(crate) hold: Arc<Hold>,
    pub(crate) carry: Arc<Carry>,
    pub(crate) runs: Option<Runs>,
    pub(crate) checks: Checks,
    pub(crate) trouble: Trouble,
    /// When each taken job was put, which tells it from the same key put again.
    pub(crate) taken: BTreeMap<JobId, Revision>,
    pub(crate) started: Instant,
    /// Whether the taken jobs are marked as waiting out a fault.
    pub(crate) deferred: Arc<AtomicBool>,
}

/// Claims a collection and works until nothing is left. It says whether it got the claim.
pub(crate) async fn run(assignment: Assignment) -> bool {
    let carry = Carry::new(assignment.replica.metrics.observer(&assignment.collection));
    let due = |view: &View| {
        let jobs = backlog(view, &assignment);
        (!jobs.is_empty() || due::is_due(view, &assignment.collection, assignment.role, Timestamp::now()))
            .then_some(jobs)
    };
    let mut claimed = false;
    // The same carry serves each claim, so that paid embeddings outlast giving way.
    while let Some(hold) = Hold::claim(&assignment, due).await {
        claimed = true;
        let mut worker = Worker {
            taken: hold.jobs().into_iter().map(|(id, entry)| (id, entry.job.put_at())).collect(),
            hold: hold.clone(),
            carry: carry.clone(),
            runs: None,
            checks: Checks::default(),
            trouble: Trouble::none(),
            started: Instant::now(),
            deferred: Arc::default(),
        };
        let deferred = worker.deferred.clone();
        let gave_way = tokio::select! {
            gave_way = worker.serve() => gave_way,
            never = watch(&hold) => never,
            never = show_progress(&hold, &carry, Some(&deferred)) => never,
        };
        match gave_way {
            Ok(true) if assignment.shutdown.run_until_cancelled(sleep(STAND_BACK)).await.is_some() => {}
            Ok(_) => break,
            Err(fault) => {
                tracing::warn!(error = %fault, "the outcome was not recorded; the next holder of the claim goes on");
                // After a restore of etcd or a sleep of the host, neither the mirror nor the clock shows when the
                // claim went, and the successor may know nothing of this run.
                gate::recheck_interrupted(&hold, &worker.slots()).await;
                break;
            }
        }
    }
    claimed
}

pub(crate) fn backlog(view: &View, assignment: &Assignment) -> BTreeMap<JobId, JobEntry> {
    if due::is_being_purged(view, &assignment.collection) {
        return BTreeMap::new();
    }
    triage(view, &assignment.table, &assignment.replica.dependencies)
        .runnable
        .remove(&assignment.collection)
        .unwrap_or_default()
}

/// Stops the work when the spec is edited, or every job that it is for is deleted.
async fn watch<T>(hold: &Hold) -> T {
    hold.until(|view| hold.is_outdated(view) || is_cancelled(hold, view)).await;
    hold.stop.cancel();
    std::future::pending().await
}

fn is_cancelled(hold: &Hold, view: &View) -> bool {
    let jobs = hold.jobs();
    !jobs.is_empty() && jobs.keys().all(|id| !view.jobs.contains_key(id)) && backlog(view, hold).is_empty()
}

/// Keeps the claim's progress current. Jobs that waited out a fault are marked as processing once work moves again.
pub(crate) async fn show_progress<T>(hold: &Hold, carry: &Carry, deferred: Option<&AtomicBool>) -> T {
    let mut shown = carry.progress().clone();
    loop {
        sleep(SHOW_PROGRESS_EVERY).await;
        let progress = carry.progress().clone();
        let moved = progress.counts.texts_embedded > shown.counts.texts_embedded
            && progress.counts.records_written > shown.counts.records_written;
        if moved && deferred.is_some_and(|deferred| deferred.swap(false, Relaxed)) {
            let resume = |_: &JobId, job: &mut Job| {
                (job.status, job.reason, job.next_attempt_at) = (JobStatus::Processing, None, None)
            };
            let syncing = |state: &mut State| {
                state.set_condition(Some(ConditionKind::Reconciling), Reason::Syncing, "", hold.spec_revision())
            };
            drop(hold.commit(Edit::state(&syncing).jobs(&resume)).await);
        }
        if progress != shown && hold.show(progress.clone()).await.is_ok() {
            shown = progress;
        }
    }
}

impl Worker {
    /// Works in rounds until the claim is released. It says whether that was to give way to another replica.
    async fn serve(&mut self) -> Result<bool> {
        tracing::Span::current().record("job", self.job_label());
        gate::recheck_interrupted(&self.hold, &self.slots()).await;
        while !self.hold.stop.is_cancelled() {
            let written = self.carry.progress().counts.records_written;
            let round = Box::pin(self.round()).await;
            let may_rewrite = self.checks.has_repair();
            let fault = match round {
                Ok(Round::Released) => return Ok(false),
                Ok(Round::Again) => continue,
                Ok(Round::Blocked(fault)) => fault,
                Err(fault) => {
                    (self.runs, self.checks) = (None, Checks::default());
                    fault
                }
            };
            if !self.hold.is_open() {
                break;
            }
            // Writes are progress, but for those of a repair, which may make the same ones on each try.
            let is_futile = may_rewrite && matches!(fault, Fault::Failed { .. });
            if self.carry.progress().counts.records_written > written && !is_futile {
                self.trouble = Trouble::none();
            }
            self.hold.replica.metrics.fault(fault.reason());
            match self.trouble.after(&fault) {
                Next::Wait(pause) => self.wait(&fault, pause).await?,
                Next::GiveWay => {
                    return self
                        .hold
                        .commit(Edit::state(&|state| stop_writing(state)).release(true))
                        .await
                        .map(|()| true);
                }
                Next::Stall(fault) => return self.stall(&fault).await.map(|()| false),
            }
        }
        self.abandon().await.map(|()| false)
    }

    fn slots(&self) -> Vec<Slot> {
        [vec![Slot::Live], Slot::standbys(&self.hold.state())].concat()
    }

    pub(crate) fn job_label(&self) -> String {
        self.taken.iter().max_by_key(|(_, put_at)| **put_at).map(|(id, _)| id.to_string()).unwrap_or_default()
    }

    /// Leaves the jobs pending with the reason, and waits. News ends the wait, since its deletes may get through.
    async fn wait(&mut self, fault: &Fault, pause: Duration) -> Result<()> {
        tracing::warn!(reason = %fault.reason(), error = %fault, ?pause, "will try again");
        let (hold, message, next) = (&*self.hold, fault.to_string(), Timestamp::now() + pause);
        let current: Vec<_> = self.taken.keys().take(JOBS_KEPT_CURRENT).collect();
        let defer = |id: &JobId, job: &mut Job| {
            if job.reason != Some(fault.reason()) || current.contains(&id) {
                (job.status, job.reason, job.last_error) =
                    (JobStatus::Pending, Some(fault.reason()), Some(message.clone()));
                job.next_attempt_at = Some(next);
                job.attempts += u32::from(!matches!(fault, Fault::Throttled { .. }));
            }
        };
        let behind = hold.has_spec() && self.runs.as_ref().is_none_or(Runs::is_behind);
        let note = |state: &mut State| {
            if behind {
                state.set_condition(Some(ConditionKind::Reconciling), fault.reason(), &message, hold.spec_revision());
            }
        };
        self.deferred.store(behind, Relaxed);
        hold.commit(Edit::state(&note).jobs(&defer)).await?;

        // A fault that spent the run is not the embedder's, and a new job would only meet it again.
        let news = self.news();
        tokio::select! {
            () = sleep(pause) => {}
            () = hold.until(news), if self.runs.is_some() => {}
            () = hold.stop.cancelled() => {}
        }
        Ok(())
    }

    /// Fails the jobs, and says in the conditions what a person has to do.
    async fn stall(&mut self, fault: &Fault) -> Result<()> {
        tracing::error!(reason = %fault.reason(), error = %fault, "stalled");
        let hold = &*self.hold;
        self.checks.stalled(hold).await?;
        let asked = self.taken.keys().rev().find_map(|id| match id.snapshot()? {
            SnapshotRef::Id(id) => Some(id),
            SnapshotRef::Name(_) => None,
        });
        let stalled_at = self.runs.as_ref().and_then(Runs::snapshot).or(asked);
        let record = |state: &mut State| {
            // Without a spec there must be no state, or none could be inferred once the table is put right.
            if !hold.has_spec() {
                return;
            }
            stop_writing(state);
            (state.spec_revision, state.stalled_at) = (hold.spec_revision(), stalled_at.or(state.stalled_at));
            state.set_condition(Some(ConditionKind::Stalled), fault.reason(), &fault.to_string(), hold.spec_revision());
            // It may be the way out of this stall, so it has to catch up by itself.
            if state
                .rebuild
                .as_ref()
                .is_some_and(|rebuild| rebuild.phase.is_built() && !is_level(&rebuild.generation, state))
            {
                switch::reopen(state);
            }
        };
        let outcome = Outcome { counts: self.carry.progress().counts, ..Outcome::failed(fault) };
        let fail = |id: &JobId, job: &mut Job| intake::conclude(hold, id, job, outcome.clone());
        hold.commit(Edit::state(&record).jobs(&fail).release(true)).await
    }

    /// Gives the claim back with the work unfinished. The attempts stay in doubt for the next run.
    async fn abandon(&mut self) -> Result<()> {
        let hold = &*self.hold;
        let cancelled = is_cancelled(hold, &hold.replica.mirror.view());
        let reason = if cancelled { Reason::Cancelled } else { Reason::Interrupted };
        tracing::info!(%reason, "stopped before the end");
        let record = |state: &mut State| {
            stop_writing(state);
            if state.condition().is_some_and(|condition| condition.kind == ConditionKind::Reconciling) {
                state.set_condition(None, reason, "the last run did not finish", hold.spec_revision());
                // A first sync that is cancelled must not come back as the sync of an edited spec.
                if cancelled && state.live.synced_at.is_none() {
                    state.spec_revision = hold.spec_revision();
                }
            }
        };
        let put_back = |_: &JobId, job: &mut Job| {
            if job.status == JobStatus::Processing {
                (job.status, job.reason, job.processing_node) = (JobStatus::Pending, Some(Reason::Interrupted), None);
            }
        };
        hold.commit(Edit::state(&record).jobs(&put_back).release(true)).await
    }
}

/// Every write of this worker has been answered or is filed for a recheck, so its successor need expect no late one.
fn stop_writing(state: &mut State) {
    for slot in [vec![Slot::Live], Slot::standbys(state)].concat() {
        if let Some(generation) = slot.get_mut(state) {
            generation.writing = false;
        }
    }
}
