//! One round of a worker: take what is new, sync, record it, and then see to what jobs do not wait for.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures::future::{join, join_all};
use icesync_api::{
    ConditionKind, Fault, Job, JobId, Key, Outcome, Reason, Result, SnapshotId, State, Verified, to_json,
};
use icesync_engine::{Carry, Run};
use icesync_lake::Table;
use icesync_store::{MAX_OPERATIONS, Transaction, View};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    checks::{self, check_for},
    cleanup, due,
    generations::{self, Step},
    hold::{self, Edit, Hold},
    inference,
    intake::{self, Asked},
    order,
    slot::Slot,
    standby, switch,
    trouble::Trouble,
    worker::{Worker, backlog},
};

/// How long work goes on before news interrupts it.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// Work that is nearly done gets twice as long each time, up to this often, or commits that come faster than the
/// embedder answers would keep every job from finishing.
const MAX_DOUBLINGS: u32 = 4;
pub(crate) const LONGEST_GRACE: Duration = GRACE.saturating_mul(1 << MAX_DOUBLINGS);

pub(crate) enum Round {
    Released,
    Again,
    /// An embedder has failed. All that needs none is done, and the runs can go on later.
    Blocked(Fault),
}

pub(crate) struct Runs {
    table: Table,
    live: Run,
    standbys: Vec<(Slot, Run)>,
    asked: Asked,
    /// Whether the live run has been given work since its outcome was last recorded.
    unrecorded: bool,
    /// The rounds in a row that were interrupted close to the end.
    near_misses: u32,
    /// The texts that the standby which is to take the name had embedded when it was last given time.
    incoming_embedded: u64,
}

impl Runs {
    pub(crate) fn snapshot(&self) -> Option<SnapshotId> {
        self.live.snapshot()
    }

    pub(crate) fn is_behind(&self) -> bool {
        !self.live.is_synced() || !self.live.is_checked()
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Run> {
        [&mut self.live].into_iter().chain(self.standbys.iter_mut().map(|(_, run)| run))
    }

    /// A standby takes the name only once it is level, so jobs that come faster than its embedder answers have to wait
    /// for it once. They do so only while it is seen to move.
    fn background_grace(&mut self, hold: &Hold) -> Duration {
        let incoming = generations::incoming(&hold.replica.mirror.view(), &hold.collection);
        let Some((_, run)) = self.standbys.iter().find(|(slot, _)| Some(*slot) == incoming) else { return GRACE };
        let embedded = run.counts().texts_embedded;
        let moves = std::mem::replace(&mut self.incoming_embedded, embedded) < embedded;
        if moves && run.is_nearly_synced() { LONGEST_GRACE } else { GRACE }
    }

    fn slots(&self) -> Vec<Slot> {
        self.standbys.iter().map(|(slot, _)| *slot).collect()
    }
}

impl Worker {
    pub(crate) async fn round(&mut self) -> Result<Round> {
        let hold = self.hold.clone();
        hold.check_state()?;
        checks::revive(&hold, &self.checks).await?;
        let has_new_jobs = self.take_jobs().await?;
        let step = generations::next(&hold.replica.mirror.view(), &hold.collection, Timestamp::now());
        if let Some(step) = step {
            self.reset();
            switch::perform(&hold, step).await?;
            // Both leave this worker with a spec or a state that is no longer the stored one.
            if matches!(step, Step::Purge | Step::Rollback) {
                hold.stop.cancel();
            }
            return Ok(Round::Again);
        }
        if self.runs.as_ref().is_some_and(|runs| runs.slots() != Slot::standbys(&hold.state())) {
            self.reset();
        }
        if has_new_jobs || self.runs.is_none() {
            match hold.stop.run_until_cancelled(self.advance()).await.transpose()? {
                Some(true) => {}
                Some(false) => {
                    return hold.commit(Edit::state(&come_to_rest).release(true)).await.map(|()| Round::Released);
                }
                None => return Ok(Round::Again),
            }
        }
        let Some(mut runs) = self.runs.take() else { return Ok(Round::Again) };
        for request in self.checks.take(&hold) {
            for run in runs.all() {
                run.add_check(check_for(&request)).await?;
            }
        }
        let round = self.work(&mut runs).await?;
        self.runs = Some(runs);
        Ok(round)
    }

    fn reset(&mut self) {
        (self.runs, self.checks) = (None, checks::Checks::default());
    }

    /// Whether the view has something that this worker has not taken in.
    pub(crate) fn news(&self) -> impl Fn(&View) -> bool + '_ {
        let standbys = Slot::standbys(&self.hold.state());
        move |view| {
            let collection = &self.hold.collection;
            backlog(view, &self.hold).iter().any(|(id, entry)| self.taken.get(id) != Some(&entry.job.put_at()))
                || !self.checks.waiting(view, &self.hold).is_empty()
                || generations::next(view, collection, Timestamp::now()).is_some()
                || view.state(collection).is_some_and(|state| Slot::standbys(state) != standbys)
        }
    }

    /// Takes the collection's whole backlog, and says whether any of it is new.
    async fn take_jobs(&mut self) -> Result<bool> {
        let hold = &*self.hold;
        {
            let view = hold.replica.mirror.view();
            hold.take(&view, backlog(&view, hold));
        }
        let taken = hold.jobs().into_iter().map(|(id, entry)| (id, entry.job.put_at())).collect();
        let before = std::mem::replace(&mut self.taken, taken);
        let is_new = |id: &JobId| before.get(id) != self.taken.get(id);
        tracing::Span::current().record("job", self.job_label());
        if !self.deferred.load(Relaxed) {
            hold.commit(Edit::default().jobs(&|id, job| {
                if is_new(id) {
                    hold::start(job, &hold.replica.node)
                }
            }))
            .await?;
        }
        Ok(self.taken.keys().any(is_new))
    }

    /// Points every run at the newest snapshot that is asked for or held. It says whether there is anything to do.
    async fn advance(&mut self) -> Result<bool> {
        let hold = self.hold.clone();
        let is_needed = || due::needs_sync(&hold.replica.mirror.view(), &hold.collection, Timestamp::now());
        if self.taken.is_empty() && self.runs.is_none() && !is_needed() {
            return Ok(false);
        }
        let branch = if hold.has_spec() { hold.spec()?.branch.clone() } else { "main".into() };
        let table = hold.replica.engine.table(&hold.table).await?;
        let asked = intake::resolve_jobs(&hold, &table, &branch).await?;
        self.taken.retain(|id, _| asked.contains_key(id));
        if asked.is_empty() && self.runs.is_none() && !is_needed() {
            return Ok(false);
        }
        if !hold.has_spec() {
            inference::infer_spec(&hold, &table).await?;
        }
        let same_schema =
            |runs: &Runs| (runs.table.uuid(), runs.table.schema_id()) == (table.uuid(), table.schema_id());
        let mut runs = match self.runs.take().filter(same_schema) {
            Some(runs) => Runs { table: table.clone(), asked, unrecorded: true, ..runs },
            None => self.open(&table, asked).await?,
        };
        let (state, lineage) = (hold.state(), table.lineage(&branch)?);
        let held: Vec<_> = runs.all().flat_map(|run| run.held()).collect();
        // A stall may have been over this very snapshot, so it counts only if the branch has it.
        let stalled_at =
            state.stalled_at.filter(|id| runs.asked.is_empty() && order::target(&lineage, [*id]) == Some(*id));
        let target = order::target(&lineage, runs.asked.values().flatten().copied().chain(held).chain(stalled_at));
        let label = self.job_label();
        for run in runs.all() {
            run.advance(&table, target, &label).await?;
        }
        self.runs = Some(runs);
        Ok(true)
    }

    async fn open(&mut self, table: &Table, asked: Asked) -> Result<Runs> {
        self.checks = checks::Checks::default();
        let hold = &self.hold;
        let live = intake::open(hold, Slot::Live, table, self.carry.clone()).await?;
        let mut standbys = Vec::new();
        for slot in Slot::standbys(&hold.state()) {
            match intake::open(hold, slot, table, Carry::new(hold.replica.metrics.observer(&hold.collection))).await {
                Ok(run) => standbys.push((slot, run)),
                Err(fault) => standby::give_up(hold, slot, fault).await?,
            }
        }
        Ok(Runs { table: table.clone(), live, standbys, asked, unrecorded: true, near_misses: 0, incoming_embedded: 0 })
    }

    async fn work(&mut self, runs: &mut Runs) -> Result<Round> {
        let hold = self.hold.clone();
        // A job waits for the standbys' deletes, since open handles may read them, but never for their embedders.
        let interrupt = hold.stop.child_token();
        let grace = GRACE * 2u32.pow(if self.trouble.is_ongoing() { 0 } else { runs.near_misses.min(MAX_DOUBLINGS) });
        let sweeps = join_all(runs.standbys.iter_mut().map(|(_, run)| run.sweep(&interrupt)));
        let (blocked, swept) =
            hold.attend(self.news(), grace, &interrupt, join(runs.live.sync(&interrupt), sweeps)).await;
        let mut blocked = blocked?;
        for (slot, swept) in runs.slots().into_iter().zip(swept) {
            if let Err(fault) = swept {
                return standby::give_up(&hold, slot, fault).await.map(|()| Round::Again);
            }
        }
        let is_synced = runs.live.is_synced() && runs.standbys.iter().all(|(_, run)| run.is_swept());
        runs.near_misses = if !is_synced && runs.live.is_nearly_synced() { runs.near_misses + 1 } else { 0 };
        if is_synced && runs.unrecorded {
            let is_last = self.checks.is_empty() && runs.live.is_checked() && runs.standbys.is_empty();
            self.record(runs, None, is_last).await?;
            if is_last {
                return Ok(Round::Released);
            }
        }

        let has_checks = !self.checks.is_empty() || !runs.live.is_checked();
        if is_synced || blocked.is_some() {
            let interrupt = hold.stop.child_token();
            let grace = runs.background_grace(&hold);
            let background = background(&hold, runs, &interrupt);
            blocked = blocked.or(hold.attend(self.news(), grace, &interrupt, background).await?);
        }
        if runs.all().all(|run| run.is_check_swept()) {
            self.checks.swept(&hold).await?;
        }
        if has_checks && is_synced && runs.live.is_checked() && runs.all().all(|run| run.is_check_swept()) {
            let verified =
                self.checks.has_repair().then(|| Verified { at: Timestamp::now(), drift: runs.live.drift() });
            self.record(runs, verified, false).await?;
            cleanup::drop_forgotten(&hold).await?;
            self.checks.done(&hold).await?;
        }
        match blocked {
            Some(fault) if !self.news()(&hold.replica.mirror.view()) || matches!(fault, Fault::Stalled { .. }) => {
                Ok(Round::Blocked(fault))
            }
            None if runs.all().all(|run| run.is_synced() && run.is_checked())
                && !runs.unrecorded
                && self.checks.is_empty() =>
            {
                hold.commit(Edit::default().release(true)).await.map(|()| Round::Released)
            }
            _ => Ok(Round::Again),
        }
    }

    /// Records that the live collection is synced: its stamp, its dead letters, then its state and its jobs.
    async fn record(&mut self, runs: &mut Runs, verified: Option<Verified>, release: bool) -> Result<()> {
        let hold = &*self.hold;
        let (letters, generation) = runs.live.finish().await?;
        for letters in letters.chunks(MAX_OPERATIONS) {
            let write = letters.iter().fold(Transaction::default(), |write, (row, letter)| {
                let key = Key::DeadLetter(hold.collection.clone(), row.clone());
                match letter {
                    Some(letter) => write.put(key, to_json(letter)),
                    None => write.delete(key),
                }
            });
            hold.commit(Edit::default().also(write)).await?;
        }

        // A rollback goes to an old commit, whose age says nothing of how fast it got here.
        let moved = hold.state().live.committed_at < generation.committed_at;
        let (field_ids, schema_id) = (runs.live.source().recipe.field_ids(), runs.table.schema_id());
        let synced = |state: &mut State| {
            (state.live, state.field_ids, state.schema_id) = (generation.clone(), field_ids.clone(), Some(schema_id));
            (state.spec_revision, state.stalled_at) = (hold.spec_revision(), None);
            // The first sync has compared everything too.
            state.verified =
                verified.clone().or(state.verified.take()).or(Some(Verified { at: Timestamp::now(), drift: 0 }));
            set_ready(state);
        };
        let (counts, seconds) = (self.carry.progress().counts, self.started.elapsed().as_millis() as f64 / 1000.0);
        let reached = |id: &JobId| runs.asked.get(id) == Some(&generation.snapshot);
        // One reconcile served them all, so its work is put down to one of them.
        let payer = self.taken.iter().max_by_key(|(id, put_at)| (reached(id), **put_at)).map(|(id, _)| id);
        let complete = |id: &JobId, job: &mut Job| {
            let idle =
                Outcome::idle(generation.snapshot, if reached(id) { Reason::Synced } else { Reason::Superseded });
            let outcome = if payer == Some(id) { Outcome { counts, seconds, ..idle } } else { idle };
            intake::conclude(hold, id, job, Outcome { rows_set_aside: generation.rows_set_aside, ..outcome });
        };
        self.deferred.store(false, Relaxed);
        hold.commit(Edit::state(&synced).jobs(&complete).release(release)).await?;

        if let Some(committed_at) = generation.committed_at.filter(|_| moved) {
            hold.replica
                .metrics
                .commit_to_searchable
                .observe(Timestamp::now().duration_since(committed_at).as_secs_f64().max(0.0));
        }
        tracing::info!(
            snapshot = generation.snapshot.map(|id| id.to_string()),
            jobs = self.taken.len(),
            rows_changed = counts.rows_changed,
            texts_embedded = counts.texts_embedded,
            records_written = counts.records_written,
            records_deleted = counts.records_deleted,
            rows_set_aside = generation.rows_set_aside,
            seconds,
            "synced"
        );
        self.carry.progress().counts = Default::default();
        self.taken.clear();
        (runs.unrecorded, self.started, self.trouble) = (false, Instant::now(), Trouble::none());
        Ok(())
    }
}

fn set_ready(state: &mut State) {
    let message = match state.live.rows_set_aside {
        0 => String::new(),
        1 => "1 row is set aside".into(),
        rows => format!("{rows} rows are set aside"),
    };
    state.set_condition(Some(ConditionKind::Ready), Reason::Synced, &message, state.spec_revision);
}

/// Ends a `Reconciling` whose cause has gone, such as a job that waited out an outage and then proved wrong.
fn come_to_rest(state: &mut State) {
    let Some(condition) = state.condition().filter(|it| it.kind == ConditionKind::Reconciling) else { return };
    if state.live.synced_at.is_some() && state.live.attempts.is_empty() && state.stalled_at.is_none() {
        set_ready(state);
    } else {
        state.set_condition(None, Reason::Interrupted, "the last run did not finish", condition.observed_revision);
    }
}

/// Checks the live collection and brings the standbys level. It gives the fault of an embedder that is in the way.
async fn background(
    hold: &Hold,
    runs: &mut Runs,
    interrupt: &tokio_util::sync::CancellationToken,
) -> Result<Option<Fault>> {
    let checked = async { if runs.live.is_synced() { runs.live.check(interrupt).await } else { Ok(None) } };
    let levelled = join_all(runs.standbys.iter_mut().map(|(slot, run)| standby::level(hold, *slot, run, interrupt)));
    let (blocked, levelled) = join(checked, levelled).await;
    levelled.into_iter().try_fold(blocked?, |blocked, outcome| Ok(blocked.or(outcome?)))
}
