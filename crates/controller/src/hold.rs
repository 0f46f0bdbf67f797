//! A claim on a collection, and the writes to etcd that it guards.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use icesync_api::{
    Claim, CollectionName, FORMAT_VERSION, Fault, Job, JobId, JobStatus, Key, Progress, Reason, Result, Revision, Role,
    Spec, State, to_json,
};
use icesync_store::{Entry, JobEntry, Session, Transaction, View};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{due, replica::Replica};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Who is to work on what.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub(crate) replica: Arc<Replica>,
    pub(crate) session: Session,
    pub(crate) table: String,
    pub(crate) collection: CollectionName,
    pub(crate) role: Role,
    /// Signals each change to the table's keys.
    pub(crate) changes: watch::Receiver<()>,
    /// Cancelled when the replica stops or loses its lease.
    pub(crate) shutdown: CancellationToken,
}

pub(crate) struct Hold {
    assignment: Assignment,
    claim: Claim,
    /// The claim's create revision. Every write compares it.
    created: Revision,
    /// Cancelled when the work has to end, for whatever reason.
    pub(crate) stop: CancellationToken,
    known: Mutex<Known>,
    /// One commit at a time, so that each starts from what the last one wrote.
    committing: tokio::sync::Mutex<()>,
}

/// The keys as this worker last read or wrote them. The mod revision of an absent key is 0.
struct Known {
    spec: Option<Result<Arc<Spec>>>,
    spec_modified: Revision,
    state: Result<State>,
    state_modified: Revision,
    /// The jobs that this worker has taken and not yet given an outcome.
    jobs: BTreeMap<JobId, JobEntry>,
}

type JobChange<'a> = &'a (dyn Fn(&JobId, &mut Job) + Sync);

/// Changes to make under the claim. They are functions, since they are made again on whatever a sibling wrote meanwhile.
#[derive(Default)]
pub(crate) struct Edit<'a> {
    state: Option<&'a (dyn Fn(&mut State) + Sync)>,
    jobs: Option<JobChange<'a>>,
    also: Transaction,
    release: bool,
}

impl<'a> Edit<'a> {
    pub(crate) fn state(change: &'a (dyn Fn(&mut State) + Sync)) -> Self {
        Self { state: Some(change), ..Self::default() }
    }

    /// Changes each job that is taken. One that comes out the same is not written.
    pub(crate) fn jobs(self, change: JobChange<'a>) -> Self {
        Self { jobs: Some(change), ..self }
    }

    /// Further writes, made together with the state.
    pub(crate) fn also(self, also: Transaction) -> Self {
        Self { also, ..self }
    }

    pub(crate) fn release(self, release: bool) -> Self {
        Self { release, ..self }
    }
}

impl std::ops::Deref for Hold {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

impl Hold {
    /// Claims the collection and marks its jobs in one transaction, unless someone else has it or anything that
    /// `backlog` was worked out from has changed.
    pub(crate) async fn claim(
        assignment: &Assignment,
        backlog: impl FnOnce(&View) -> Option<BTreeMap<JobId, JobEntry>>,
    ) -> Option<Arc<Self>> {
        let Assignment { replica, session, collection, role, .. } = assignment;
        let mut known = {
            let view = replica.mirror.view();
            let (spec, state) = (view.specs.get(collection), view.states.get(collection));
            Known {
                jobs: backlog(&view)?,
                spec: spec.map(|entry| entry.value.spec.clone()),
                spec_modified: spec.map(|entry| entry.modified).unwrap_or_default(),
                state: state
                    .map_or_else(|| Ok(State::default()), |entry| entry.value.clone().map(Arc::unwrap_or_clone)),
                state_modified: state.map(|entry| entry.modified).unwrap_or_default(),
            }
        };
        let claim = Claim {
            node: replica.node.clone(),
            table: assignment.table.clone(),
            since: Timestamp::now(),
            progress: None,
        };
        let key = Key::Claim(collection.clone(), *role);
        let take = Transaction::default()
            .if_absent(key.clone())
            .if_unchanged(Key::Spec(collection.clone()), known.spec_modified)
            .if_unchanged(Key::State(collection.clone()), known.state_modified)
            .put_leased(key, to_json(&claim), session);
        // The jobs that do not fit go straight from pending to their outcome.
        let (take, marked) = put_jobs(take, &mut known.jobs.clone(), &|_, job| start(job, &replica.node));
        let created = replica.store.commit(&take).await.ok()??;
        known.written(marked, created, assignment);
        let (stop, committing) = (assignment.shutdown.child_token(), tokio::sync::Mutex::default());
        Some(Arc::new(Self { assignment: assignment.clone(), claim, created, stop, known: known.into(), committing }))
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("never poisoned")
    }

    pub(crate) fn has_spec(&self) -> bool {
        self.known().spec.is_some()
    }

    pub(crate) fn spec(&self) -> Result<Arc<Spec>> {
        self.known()
            .spec
            .clone()
            .unwrap_or_else(|| Err(Fault::stalled(Reason::MissingSpec, "the collection has no spec")))
    }

    pub(crate) fn spec_revision(&self) -> Revision {
        self.known().spec_modified
    }

    pub(crate) fn state(&self) -> State {
        self.known().state.clone().unwrap_or_default()
    }

    /// Fails if the stored state is one that this release must not replace.
    pub(crate) fn check_state(&self) -> Result<()> {
        self.known().state.as_ref().map(drop).map_err(Fault::clone)
    }

    pub(crate) fn jobs(&self) -> BTreeMap<JobId, JobEntry> {
        self.known().jobs.clone()
    }

    /// Makes `backlog` the jobs that are taken, and takes in a state that the other claim's holder wrote.
    pub(crate) fn take(&self, view: &View, mut backlog: BTreeMap<JobId, JobEntry>) {
        let mut known = self.known();
        for (id, entry) in &mut backlog {
            if let Some(ours) = known.jobs.remove(id).filter(|ours| ours.modified > entry.modified) {
                *entry = ours;
            }
        }
        known.jobs = backlog;
        if let Some(entry) = view.states.get(&self.collection).filter(|entry| entry.modified > known.state_modified) {
            (known.state, known.state_modified) = (entry.value.clone().map(Arc::unwrap_or_clone), entry.modified);
        }
    }

    /// Whether the spec was edited or deleted, or the claim taken away, since the work began.
    pub(crate) fn is_outdated(&self, view: &View) -> bool {
        let (has_spec, ours) = (self.has_spec(), self.spec_revision());
        let spec = view.specs.get(&self.collection).map(|entry| entry.modified);
        (has_spec && view.revision >= ours && spec != Some(ours)) || self.is_taken_away(view)
    }

    fn is_taken_away(&self, view: &View) -> bool {
        view.revision >= self.created && !self.is_ours(view.claim(&self.collection, self.role))
    }

    /// An etcd that was restored gives out its revisions again, so the lease counts too.
    fn is_ours<T>(&self, claim: Option<&Entry<T>>) -> bool {
        claim.is_some_and(|claim| (claim.created, claim.lease) == (self.created, self.session.lease()))
    }

    /// Whether Chroma may be written now.
    pub(crate) fn is_open(&self) -> bool {
        self.session.is_good() && !self.stop.is_cancelled()
    }

    /// For a rename or a drop, which goes ahead even if the spec has just been edited.
    pub(crate) fn pass(&self) -> Result<()> {
        if self.is_held() { Ok(()) } else { Err(lost()) }
    }

    pub(crate) fn is_held(&self) -> bool {
        !self.is_taken_away(&self.replica.mirror.view()) && self.session.is_good()
    }

    fn claim_key(&self) -> Key {
        Key::Claim(self.collection.clone(), self.role)
    }

    fn guard(&self, transaction: Transaction) -> Transaction {
        transaction.if_created(self.claim_key(), self.created).if_leased(self.claim_key(), &self.session)
    }

    /// Makes writes under the claim, waiting out trouble in etcd for as long as the lease lasts. `None` means that a
    /// guard did not hold.
    pub(crate) async fn write(&self, transaction: Transaction) -> Result<Option<Revision>> {
        let transaction = self.guard(transaction);
        self.patiently(|| self.replica.store.commit(&transaction)).await
    }

    async fn patiently<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        loop {
            match request().await {
                Err(Fault::Outage { .. }) if self.session.is_good() => sleep(RETRY_PAUSE).await,
                answer => return answer,
            }
        }
    }

    pub(crate) async fn store_inferred(&self, spec: Spec) -> Result<()> {
        let key = Key::Spec(self.collection.clone());
        let stored = self.write(Transaction::default().if_absent(key.clone()).put(key, to_json(&spec))).await?;
        let modified = stored.ok_or_else(lost).inspect_err(|_| self.stop.cancel())?;
        let mut known = self.known();
        (known.spec, known.spec_modified) = (Some(Ok(spec.into())), modified);
        Ok(())
    }

    pub(crate) async fn show(&self, progress: Progress) -> Result<()> {
        let claim = to_json(&Claim { progress: Some(progress), ..self.claim.clone() });
        let shown = self.write(Transaction::default().put_leased(self.claim_key(), claim, &self.session)).await?;
        shown.map(drop).ok_or_else(lost).inspect_err(|_| self.stop.cancel())
    }

    /// Makes an edit: the state first, then the jobs, and the release last, in as few transactions as etcd allows.
    /// A job that was put again or deleted meanwhile is left alone. It returns once the mirror shows the edit.
    pub(crate) async fn commit(&self, mut edit: Edit<'_>) -> Result<()> {
        let _turn = self.committing.lock().await;
        let mut left = if edit.jobs.is_some() { self.jobs() } else { BTreeMap::new() };
        loop {
            let mut transaction = edit.also.clone();
            let state = edit.state.and_then(|change| self.changed_state(change));
            if let Some((state, modified)) = &state {
                let key = Key::State(self.collection.clone());
                transaction = transaction.if_unchanged(key.clone(), *modified).put(key, to_json(state));
            }
            let (mut transaction, jobs) = put_jobs(transaction, &mut left, edit.jobs.unwrap_or(&|_, _| ()));
            if edit.release && left.is_empty() {
                transaction = transaction.delete(self.claim_key());
            }
            if transaction.is_empty() {
                return Ok(());
            }
            let Some(revision) = self.write(transaction).await? else {
                self.read_again(jobs.keys().cloned().collect()).await?;
                left.extend(self.jobs().into_iter().filter(|(id, _)| jobs.contains_key(id)));
                continue;
            };
            {
                let mut known = self.known();
                known.written(jobs, revision, self);
                if let Some((state, _)) = state {
                    (known.state, known.state_modified) = (Ok(state), revision);
                }
            }
            if left.is_empty() {
                self.replica.mirror.catch_up(revision).await;
                return Ok(());
            }
            (edit.state, edit.also) = (None, Transaction::default());
        }
    }

    /// The state to write and the mod revision that it replaces, unless `change` leaves it as it is.
    fn changed_state(&self, change: &dyn Fn(&mut State)) -> Option<(State, Revision)> {
        let (old, modified) = {
            let known = self.known();
            (known.state.clone().ok()?, known.state_modified)
        };
        let mut state = old.clone();
        change(&mut state);
        (state != old).then(|| (State { format_version: FORMAT_VERSION, table: self.table.clone(), ..state }, modified))
    }

    /// Finds out why a transaction failed. It fails unless it was for a change to the state or to one of `jobs`.
    async fn read_again(&self, jobs: Vec<JobId>) -> Result<()> {
        let get = async |key: Key| self.patiently(|| self.replica.store.get(&key)).await;
        if !self.is_ours(get(self.claim_key()).await?.as_ref()) {
            self.stop.cancel();
            return Err(lost());
        }
        let state = get(Key::State(self.collection.clone())).await?;
        let modified = state.as_ref().map(|entry| entry.modified).unwrap_or_default();
        let mut changed = std::mem::replace(&mut self.known().state_modified, modified) != modified;
        self.known().state = state.map_or_else(|| Ok(State::default()), |entry| State::read(&entry.value));
        for id in jobs {
            let now = get(Key::Job(id.clone())).await?.map(|entry| JobEntry::read(&id, &entry));
            let mut known = self.known();
            let before = known.jobs.remove(&id);
            changed |= before.as_ref().map(|entry| entry.modified) != now.as_ref().map(|entry| entry.modified);
            let same_run = now.filter(|now| before.is_some_and(|before| before.job.put_at() == now.job.put_at()));
            known
                .jobs
                .extend(same_run.filter(|entry| entry.job.is_open_for(&self.collection)).map(|entry| (id, entry)));
        }
        if changed { Ok(()) } else { Err(Fault::outage(Reason::Interrupted, "the spec changed under the run")) }
    }

    /// Waits until `found` holds. It is asked after each change to the table's keys, and when a timer falls due.
    pub(crate) async fn until(&self, found: impl Fn(&View) -> bool) {
        let mut changes = self.changes.clone();
        loop {
            changes.mark_unchanged();
            let now = Timestamp::now();
            let next = {
                let view = self.replica.mirror.view();
                if found(&view) {
                    return;
                }
                due::next_time(&view, &self.collection, now)
            };
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = sleep(next.map_or(Duration::from_secs(3600), |at| at.duration_since(now).unsigned_abs())) => {}
            }
        }
    }

    /// Runs `work`, and cancels `interrupt` once there is news and it has had `grace`. It is never dropped half-way.
    pub(crate) async fn attend<T>(
        &self,
        news: impl Fn(&View) -> bool,
        grace: Duration,
        interrupt: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        let earliest = Instant::now() + grace;
        let watch = async {
            sleep_until(earliest).await;
            self.until(news).await;
            interrupt.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = watch => never,
        }
    }
}

impl Known {
    fn written(&mut self, jobs: BTreeMap<JobId, (String, i64)>, revision: Revision, assignment: &Assignment) {
        for (id, (value, version)) in jobs {
            let entry = JobEntry::read(&id, &Entry { value, created: revision, modified: revision, version, lease: 0 });
            assignment.replica.metrics.job_written(entry.job.status);
            self.jobs.remove(&id);
            self.jobs.extend(entry.job.is_open_for(&assignment.collection).then_some((id, entry)));
        }
    }
}

/// Marks a job as being worked on.
pub(crate) fn start(job: &mut Job, node: &str) {
    (job.status, job.reason, job.next_attempt_at, job.last_error) = (JobStatus::Processing, None, None, None);
    job.processing_node = Some(node.into());
    job.attempts += 1;
}

/// Moves jobs from `left` into the transaction until it is full, and gives each one's new value and version.
fn put_jobs(
    mut transaction: Transaction,
    left: &mut BTreeMap<JobId, JobEntry>,
    change: &dyn Fn(&JobId, &mut Job),
) -> (Transaction, BTreeMap<JobId, (String, i64)>) {
    let mut put = BTreeMap::new();
    while !transaction.is_full()
        && let Some((id, entry)) = left.pop_first()
    {
        let mut job = (*entry.job).clone();
        change(&id, &mut job);
        if job != *entry.job {
            let value = job.next_value(Timestamp::now());
            transaction =
                transaction.if_unchanged(Key::Job(id.clone()), entry.modified).put(Key::Job(id.clone()), value.clone());
            put.insert(id, (value, job.observed.map_or(0, |observed| observed.version + 1)));
        }
    }
    (transaction, put)
}

fn lost() -> Fault {
    Fault::outage(Reason::Interrupted, "the claim on the collection was lost")
}
