//! One reconcile, which can move on to later snapshots while it is under way.

use std::sync::{Arc, Mutex};

use icesync_api::{Attempt, Counts, DeadLetter, Fault, Generation, Result, RowId, SnapshotId};
use icesync_chroma::{Collection, Include};
use icesync_lake::{Changes, Fresh, Selection, Table};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::{Carry, Engine, Gate, Ledger, Site, Source, lane::Lane, mend::Mender, outbox::Outbox, writer::Writer};

/// Rows to compare although no snapshot has changed them.
pub enum Check {
    /// Every record in full. The given rows are embedded again, however right they look.
    Everything {
        distrust: Vec<RowId>,
    },
    SetAside,
    Rows(Vec<RowId>),
    /// The rows in which the first snapshot differs from any other. With none, all rows, as under a source
    /// with another fingerprint: it may not read the columns in which they differ.
    Between {
        snapshots: Vec<SnapshotId>,
        fingerprint: Option<String>,
    },
}

/// After an error a run is spent: the attempts that it recorded tell the next one where to look.
pub struct Run {
    mender: Mender,
    /// What jobs wait for.
    sync: Lane,
    /// Repairs and rechecks, which they do not wait for.
    check: Lane,
    /// Whether the rows of the first snapshot are yet to be found.
    is_new: bool,
    /// Whether `sync` may write any row, rather than those changed since the synced snapshot.
    is_full: bool,
    /// Whether `sync` is making up for a collection that was dropped or restored, so that what it writes is drift.
    is_restoring: bool,
    turn: Option<OwnedSemaphorePermit>,
}

impl Run {
    pub fn new(
        engine: &Arc<Engine>,
        name: &str,
        site: Site,
        source: Source,
        table: &Table,
        gate: Arc<dyn Gate>,
        carry: Arc<Carry>,
    ) -> Self {
        let writer = Writer {
            engine: engine.clone(),
            gate,
            carry,
            table: table.clone(),
            attempt: Attempt {
                snapshot: site.generation().snapshot,
                fingerprint: source.fingerprint.clone(),
                full: false,
            },
            name: name.into(),
            job: String::new(),
            outbox: Outbox::default(),
            dimension: site.dimension().unwrap_or(0).into(),
            refusals: 0.into(),
            source: source.into(),
            site: site.into(),
        };
        let mender = Mender { writer, ledger: Mutex::default(), fresh: Fresh::default(), donor: None };
        Self {
            mender,
            sync: Lane::new(),
            check: Lane::new(),
            is_new: true,
            is_full: false,
            is_restoring: false,
            turn: None,
        }
    }

    pub fn with_ledger(mut self, ledger: Ledger) -> Self {
        self.mender.ledger = ledger.into();
        self
    }

    /// Copies vectors from a collection of the same model where it has the text.
    pub fn with_donor(mut self, donor: Option<Collection>) -> Self {
        self.mender.donor = donor;
        self
    }

    pub fn source(&self) -> &Source {
        &self.mender.writer.source
    }

    pub fn counts(&self) -> Counts {
        self.mender.writer.carry.progress().counts
    }

    /// The snapshot that it is heading for.
    pub fn snapshot(&self) -> Option<SnapshotId> {
        self.mender.writer.attempt.snapshot
    }

    /// The snapshots that it must not go back from.
    pub fn held(&mut self) -> Vec<SnapshotId> {
        if self.is_new { self.mender.writer.site.get_mut().held() } else { self.snapshot().into_iter().collect() }
    }

    /// Heads for `snapshot`, on behalf of `job`. It writes nothing, and may be dropped along with the run.
    pub async fn advance(&mut self, table: &Table, snapshot: Option<SnapshotId>, job: &str) -> Result<()> {
        self.mender.writer.site.get_mut().confirm().await?;
        self.mender.writer.table = table.clone();
        let Changes { keys, fresh } = match std::mem::take(&mut self.is_new) {
            true => self.first_changes(snapshot).await?,
            false => self.changes(self.snapshot(), snapshot).await?,
        };
        self.is_full |= keys.count().is_none();
        self.mender.fresh.extend(fresh);
        self.mender.writer.attempt.snapshot = snapshot;
        self.mender.writer.job = job.into();
        self.mender.writer.carry.progress().snapshot = snapshot;
        self.check.overtake(&self.mender, &keys).await?;
        self.sync.overtake(&self.mender, &keys).await?;
        self.sync.add(&self.mender, keys).await
    }

    /// What may differ from `snapshot`: the changes since the synced one, and those of every attempt in doubt.
    async fn first_changes(&mut self, snapshot: Option<SnapshotId>) -> Result<Changes> {
        let Writer { site, source, table, .. } = &mut self.mender.writer;
        let site = site.get_mut();
        let (has_base, generation) = (site.has_base(source), site.generation().clone());
        self.sync.strays_last = site.has_other_ids(source);
        self.is_restoring = !has_base && site.was_synced_as(source) && generation.attempts.is_empty();
        self.sync.doubtful = !generation.attempts.is_empty();
        let mut changes = site.changes(source, table, snapshot).await?;
        if !has_base || changes.keys.count().is_none() {
            return Ok(Changes { keys: Selection::All, ..changes });
        }
        let attempted = generation.attempts.iter().map(|attempt| attempt.snapshot).filter(|id| *id != snapshot);
        changes.keys.extend(&self.between(generation.snapshot, attempted.collect()).await?);
        Ok(changes)
    }

    async fn changes(&self, from: Option<SnapshotId>, to: Option<SnapshotId>) -> Result<Changes> {
        self.mender.writer.table.changes(from, to, self.source().recipe.projection()).await
    }

    /// The keys in which any of `others` differs from `base`, or all if one of them can no longer be read.
    async fn between(&self, base: Option<SnapshotId>, others: Vec<Option<SnapshotId>>) -> Result<Selection> {
        let mut keys = Selection::default();
        for other in others {
            if [base, other].into_iter().flatten().any(|id| self.mender.writer.table.snapshot(id).is_none()) {
                return Ok(Selection::All);
            }
            match self.changes(base, other).await {
                Ok(changes) => keys.extend(&changes.keys),
                Err(Fault::Failed { .. } | Fault::Stalled { .. }) => return Ok(Selection::All),
                Err(fault) => return Err(fault),
            }
        }
        Ok(keys)
    }

    /// Adds rows to compare, beside what jobs wait for.
    pub async fn add_check(&mut self, check: Check) -> Result<()> {
        if self.check.is_idle() {
            self.check = Lane::new();
        }
        self.check.doubtful = true;
        let keys = match check {
            Check::Everything { distrust } => {
                self.check.include = Include::Everything;
                Arc::make_mut(&mut self.check.distrust).extend(&distrust.into_iter().collect());
                Selection::All
            }
            Check::SetAside => self.mender.ledger().rows(),
            Check::Rows(rows) => rows.into_iter().collect(),
            Check::Between { fingerprint: Some(other), .. } if other != self.source().fingerprint => Selection::All,
            Check::Between { snapshots, .. } => match snapshots.split_first() {
                Some((base, others)) => self.between(Some(*base), others.iter().copied().map(Some).collect()).await?,
                None => Selection::All,
            },
        };
        // The pass that removes the old records comes later, and this one must not get ahead of it.
        self.check.strays_last |= self.sync.strays_last && keys.count().is_none();
        self.check.add(&self.mender, keys).await
    }

    /// Makes the writes that need no embedder.
    pub async fn sweep(&mut self, interrupt: &CancellationToken) -> Result<()> {
        self.mender.writer.attempt.full = self.is_full;
        self.sync.sweep(&self.mender, interrupt).await
    }

    /// Works until the collection equals the snapshot, or it is interrupted. If the embedder stops it, that fault is
    /// given, all that needs no embedder is done, and the run can go on later.
    pub async fn sync(&mut self, interrupt: &CancellationToken) -> Result<Option<Fault>> {
        self.mender.writer.attempt.full = self.is_full;
        let mut blocked = self.sync.try_in_one_go(&self.mender, interrupt).await?;
        while !self.sync.is_idle() && !interrupt.is_cancelled() {
            self.sweep(interrupt).await?;
            // A recheck may have a deleted row to remove, so it does not wait out a backfill or an outage either.
            if blocked.is_some() || self.sync.next_fill(&self.mender).is_some_and(|fill| fill.is_long()) {
                self.mender.writer.attempt.full = true;
                self.check.sweep(&self.mender, interrupt).await?;
                self.mender.writer.attempt.full = self.is_full;
            }
            if blocked.is_some() {
                break;
            }
            blocked = fill(&mut self.sync, &self.mender, &mut self.turn, interrupt).await?;
        }
        Ok(blocked)
    }

    /// The same for the rows that were added to check.
    pub async fn check(&mut self, interrupt: &CancellationToken) -> Result<Option<Fault>> {
        self.mender.writer.attempt.full = true;
        let mut blocked = None;
        while !self.check.is_idle() && !interrupt.is_cancelled() && blocked.is_none() {
            self.check.sweep(&self.mender, interrupt).await?;
            blocked = fill(&mut self.check, &self.mender, &mut self.turn, interrupt).await?;
        }
        Ok(blocked)
    }

    pub fn is_swept(&self) -> bool {
        self.sync.is_swept()
    }

    pub fn is_synced(&self) -> bool {
        self.sync.is_idle()
    }

    /// Whether a little more time would see it synced.
    pub fn is_nearly_synced(&self) -> bool {
        self.sync.is_nearly_done()
    }

    pub fn is_check_swept(&self) -> bool {
        self.check.is_swept()
    }

    pub fn is_checked(&self) -> bool {
        self.check.is_idle()
    }

    /// The rows that the latest checks found wrong.
    pub fn drift(&self) -> u64 {
        self.check.rows_changed
    }

    /// Stamps a synced collection, and gives what to store: the dead letters that changed, and then the generation.
    pub async fn finish(&mut self) -> Result<(Vec<(RowId, Option<DeadLetter>)>, Generation)> {
        assert!(self.is_synced(), "a run is finished only once it is synced");
        let letters = self.mender.ledger().take_changes();
        // Letters are stored before the generation, so a crash between the two must leave their rows in doubt.
        if !letters.is_empty() {
            self.mender.writer.announce().await?;
        }
        let Writer { site, gate, source, table, attempt, carry, .. } = &mut self.mender.writer;
        let generation = site.get_mut().finish(&**gate, source, table, attempt.snapshot).await?;
        if self.check.is_idle() {
            carry.paid().clear();
        }
        if std::mem::take(&mut self.is_restoring) {
            self.check.rows_changed += self.sync.rows_changed;
        }
        (self.sync, self.is_full, self.mender.fresh) = (Lane::new(), false, Fresh::default());
        let ledger = self.mender.ledger();
        Ok((
            letters,
            Generation { rows_set_aside: ledger.rows_set_aside(), rows_unlisted: ledger.rows_unlisted(), ..generation },
        ))
    }
}

/// Runs a lane's next fill. A long one waits for a turn, and keeps it until it is done.
async fn fill(
    lane: &mut Lane,
    mender: &Mender,
    turn: &mut Option<OwnedSemaphorePermit>,
    interrupt: &CancellationToken,
) -> Result<Option<Fault>> {
    if !lane.is_swept() {
        return Ok(None);
    }
    let is_long = lane.next_fill(mender).is_some_and(|fill| fill.is_long());
    if is_long && turn.is_none() {
        let turns = mender.writer.engine.long_fills.clone();
        let Some(granted) = interrupt.run_until_cancelled(turns.acquire_owned()).await else { return Ok(None) };
        *turn = granted.ok();
    }
    let blocked = lane.fill(mender, interrupt).await?;
    if is_long && lane.next_fill(mender).is_none() {
        *turn = None;
    }
    lane.release_strays(mender).await?;
    Ok(blocked)
}
