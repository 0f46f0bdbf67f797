//! Decides what this replica works on. Events only wake a table; what it needs is read from the view again.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use icesync_api::{CollectionName, Hash, Role};
use icesync_store::{Dirty, Session, View};
use jiff::Timestamp;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::{self, JoinSet},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{chore::Chore, dependencies, due, hold::Assignment, rebuild, replica::Replica, triage::triage, worker};

/// How long the replica that a collection belongs to has it to itself, before any other takes the work.
const HEAD_START: Duration = Duration::from_millis(250);
/// Work that lasts longer stops counting against `concurrency`, so that no short job waits for a backfill to end.
/// The engine bounds long passes by itself.
const SHORT_WORK: Duration = Duration::from_secs(2);
const POLL_DEPENDENCIES: Duration = Duration::from_millis(500);
/// Keeps a view that lags, or an etcd that fails, from being asked in a tight loop.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

type Work = (CollectionName, Role);

/// What a task of the scheduler is for. No two run for the same thing.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Purpose {
    Work(Work),
    Tidy(String),
}

pub(crate) struct Scheduler {
    replica: Arc<Replica>,
    session: Session,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    /// Each task's purpose and table.
    running: HashMap<task::Id, (Purpose, String)>,
    /// The channel that tells the task with each purpose of changes.
    busy: HashMap<Purpose, watch::Sender<()>>,
    /// Work that is due and unclaimed: since when, and whether it is in `queue`.
    noticed: HashMap<Work, (Instant, bool)>,
    queue: VecDeque<(Work, String)>,
    turns: Arc<Semaphore>,
    timers: BTreeSet<(Instant, String)>,
    /// The earliest timer of each table.
    next_wake: HashMap<String, Instant>,
}

impl Scheduler {
    pub(crate) fn new(replica: Arc<Replica>, session: Session, stop: CancellationToken) -> Self {
        Self {
            turns: Arc::new(Semaphore::new(replica.config().concurrency.get())),
            replica,
            session,
            stop,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            busy: HashMap::new(),
            noticed: HashMap::new(),
            queue: VecDeque::new(),
            timers: BTreeSet::new(),
            next_wake: HashMap::new(),
        }
    }

    pub(crate) async fn run(&mut self) {
        let replica = self.replica.clone();
        // Before that, the view may lack this replica's group, and jobs would be told that nobody serves them.
        let joined = |view: &View| {
            view.members.get(&replica.node).is_some_and(|member| member.lease == self.session.lease()).then_some(())
        };
        drop(timeout(Duration::from_secs(1), replica.mirror.until(joined)).await);
        replica.mirror.mark(Dirty { all: true, ..Dirty::default() });
        loop {
            let timer = self.timers.first().map(|(at, _)| *at);
            tokio::select! {
                dirty = replica.mirror.dirty() => {
                    let mut tables = dirty.tables;
                    if dirty.all {
                        tables.extend(replica.mirror.view().tables().into_iter().map(str::to_owned));
                        self.busy.values().for_each(|changes| changes.send_replace(()));
                    }
                    tables.iter().for_each(|table| self.plan(table));
                }
                Some(ended) = self.tasks.join_next_with_id() => self.reap(ended),
                Ok(turn) = self.turns.clone().acquire_owned(), if !self.queue.is_empty() => self.start(turn),
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {
                    if let Some((_, table)) = self.timers.pop_first() {
                        self.next_wake.remove(&table);
                        self.plan(&table);
                    }
                }
            }
        }
    }

    /// Waits for the workers to stop. Those that take longer go on alone: they may have a late write to report.
    pub(crate) async fn drain(&mut self, patience: Duration) {
        drop(timeout(patience, async { while self.tasks.join_next().await.is_some() {} }).await);
        self.tasks.detach_all();
    }

    fn reap(&mut self, ended: Result<(task::Id, ()), task::JoinError>) {
        let id = ended.as_ref().map_or_else(task::JoinError::id, |(id, ())| *id);
        let Some((purpose, table)) = self.running.remove(&id) else { return };
        self.busy.remove(&purpose);
        if let Err(error) = ended {
            tracing::error!(table, %error, "a worker crashed; its claim is released");
            return self.wake(&table, Duration::from_secs(5));
        }
        // The collection may have moved to another table while its worker was stopping.
        if let Purpose::Work((collection, _)) = purpose {
            let now = self.replica.mirror.view().table_of(&collection).to_owned();
            self.replica.mirror.mark(Dirty { tables: [now].into(), all: false });
        }
        self.plan(&table);
    }

    fn plan(&mut self, table: &str) {
        let replica = self.replica.clone();
        let (view, now) = (replica.mirror.view(), Timestamp::now());
        let triage = triage(&view, table, &replica.dependencies);
        let mut tidy: Vec<_> = triage.verdicts.into_iter().map(|(id, entry)| Chore::Verdict(id, entry)).collect();
        for collection in view.collections_of(table).chain(triage.runnable.keys()).collect::<BTreeSet<_>>() {
            for (id, modified, why) in due::void_requests(&view, collection) {
                let (collection, id) = (collection.clone(), id.clone());
                tidy.push(Chore::VoidRequest { collection, id, modified, why: why.into() });
            }
            if let Some(at) = due::next_time(&view, collection, now) {
                self.wake(table, at.duration_since(now).unsigned_abs());
            }
            for role in [Role::Sync, Role::Rebuild] {
                let work = (collection.clone(), role);
                let has_jobs = role == Role::Sync
                    && triage.runnable.contains_key(collection)
                    && !due::is_being_purged(&view, collection);
                let claim = view.claim(collection, role);
                if let Some(changes) = self.busy.get(&Purpose::Work(work.clone())) {
                    changes.send_replace(());
                } else if let Some(claim) = claim.filter(|claim| claim.lease == self.session.lease()) {
                    // Ours, with no worker: the answer to taking it was lost, or the worker crashed.
                    tidy.push(Chore::IdleClaim { collection: collection.clone(), role, created: claim.created });
                } else if claim.is_none() && (has_jobs || due::is_due(&view, collection, role, now)) {
                    self.notice(&view, work, table);
                    continue;
                }
                self.noticed.remove(&work);
            }
        }
        if triage.is_waiting {
            self.wake(table, POLL_DEPENDENCIES);
        }
        if !tidy.is_empty() || !triage.to_look_up.is_empty() {
            let pause = if tidy.is_empty() { POLL_DEPENDENCIES } else { RETRY_PAUSE };
            let replica = replica.clone();
            self.spawn(Purpose::Tidy(table.into()), table, |_| async move {
                for chore in tidy {
                    chore.carry_out(&replica).await;
                }
                for dependency in triage.to_look_up {
                    if let Err(fault) = dependencies::look_up(&replica, dependency).await {
                        tracing::debug!(error = %fault, "a dependency was not looked up");
                    }
                }
                sleep(pause).await;
            });
        }
    }

    /// Queues work that is this replica's to do.
    fn notice(&mut self, view: &View, work: Work, table: &str) {
        let group = &self.replica.config().group;
        let wanted = match view.specs.get(&work.0).map(|entry| &entry.value.spec) {
            Some(Ok(spec)) => &spec.group,
            None if !view.states.contains_key(&work.0) && !due::is_being_purged(view, &work.0) => "default",
            // Any replica can fail a job for a broken spec, or purge a collection that has none.
            _ => group,
        };
        if wanted != group {
            return;
        }
        let head_start = if self.owns(view, &work) { Duration::ZERO } else { HEAD_START };
        let (since, queued) = self.noticed.entry(work.clone()).or_insert((Instant::now(), false));
        match head_start.checked_sub(since.elapsed()).filter(|left| !left.is_zero()) {
            Some(left) => self.wake(table, left),
            None if !std::mem::replace(queued, true) => self.queue.push_back((work, table.into())),
            None => {}
        }
    }

    /// Rendezvous hashing spreads collections evenly, and keeps each with the replica whose caches know its table.
    fn owns(&self, view: &View, (collection, role): &Work) -> bool {
        let score = |node: &str| Hash::of(format!("{node} {collection} {role:?}"));
        let own = score(&self.replica.node);
        let peers = view.members.iter().filter(|(_, member)| member.value.group == self.replica.config().group);
        peers.into_iter().all(|(node, _)| score(node) <= own)
    }

    fn start(&mut self, turn: OwnedSemaphorePermit) {
        let Some((work, table)) = self.queue.pop_front() else { return };
        if self.noticed.remove(&work).is_none() {
            return;
        }
        let (replica, session, shutdown) = (self.replica.clone(), self.session.clone(), self.stop.clone());
        let (collection, role) = work.clone();
        // At the highest level, so that the lines of a quieter log still have these fields.
        let span = tracing::error_span!("work", %collection, job = tracing::field::Empty);
        self.spawn(Purpose::Work(work), &table.clone(), |changes| {
            let assignment = Assignment { replica, session, table, collection, role, changes, shutdown };
            let work = async move {
                let claimed = match role {
                    Role::Sync => worker::run(assignment).await,
                    Role::Rebuild => rebuild::run(assignment).await,
                };
                if !claimed {
                    sleep(RETRY_PAUSE).await;
                }
            };
            async move {
                let mut work = Box::pin(work);
                if timeout(SHORT_WORK, &mut work).await.is_err() {
                    drop(turn);
                    work.await;
                }
            }
            .instrument(span)
        });
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        purpose: Purpose,
        table: &str,
        task: impl FnOnce(watch::Receiver<()>) -> F,
    ) {
        if !self.busy.contains_key(&purpose) {
            let (sender, changes) = watch::channel(());
            self.running.insert(self.tasks.spawn(task(changes)).id(), (purpose.clone(), table.into()));
            self.busy.insert(purpose, sender);
        }
    }

    fn wake(&mut self, table: &str, after: Duration) {
        let at = Instant::now() + after;
        if self.next_wake.get(table).is_none_or(|next| at < *next) {
            if let Some(later) = self.next_wake.insert(table.into(), at) {
                self.timers.remove(&(later, table.into()));
            }
            self.timers.insert((at, table.into()));
        }
    }
}
