//! The holder of a collection's rebuild claim: builds a second collection under the model that the spec names now.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use icesync_api::{Counts, Fault, Generation, Reason, Rebuild, RebuildPhase, Result, SnapshotId, State};
use icesync_engine::{Carry, Check, Run};
use icesync_lake::Table;
use icesync_store::View;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    canary, cleanup, due, gate,
    generations::is_wanted,
    hold::{Assignment, Edit, Hold},
    intake, order, promotion,
    round::{GRACE, LONGEST_GRACE, Round},
    slot::{Slot, standby_name},
    switch,
    trouble::{Next, Trouble},
    worker::show_progress,
};

/// A comparison that finds anything mends it, and is repeated. This many in a row means that something is wrong.
const MAX_COMPARISONS: u32 = 3;
/// How often the cost moves from the claim, which a crash loses, to the state.
const BOOK_EVERY: Duration = Duration::from_secs(5);

struct Builder {
    hold: Arc<Hold>,
    carry: Arc<Carry>,
    run: Option<(Table, Run)>,
    /// The live collection's snapshot that the run was last pointed at.
    followed: Option<SnapshotId>,
    comparisons: u32,
    /// Whether the run has been compared in full and found equal.
    is_verified: bool,
    /// When the cost was last booked. A reason for waiting stands in the state until work has moved since.
    booked: Instant,
    trouble: Trouble,
}

/// Claims a rebuild and works until it is built, stalled or no longer wanted. It says whether it got the claim.
pub(crate) async fn run(assignment: Assignment) -> bool {
    let due =
        |view: &View| due::is_due(view, &assignment.collection, assignment.role, Timestamp::now()).then(BTreeMap::new);
    let Some(hold) = Hold::claim(&assignment, due).await else { return false };
    let carry = Carry::new(hold.replica.metrics.observer(&hold.collection));
    let mut builder = Builder {
        hold: hold.clone(),
        carry: carry.clone(),
        run: None,
        followed: None,
        comparisons: 0,
        is_verified: false,
        booked: Instant::now(),
        trouble: Trouble::none(),
    };
    let watch = async {
        hold.until(|view| hold.is_outdated(view) || due::is_being_purged(view, &hold.collection)).await;
        hold.stop.cancel();
        std::future::pending().await
    };
    let served = tokio::select! {
        served = builder.serve() => served,
        never = watch => never,
        never = show_progress(&hold, &carry, None) => never,
    };
    if let Err(fault) = served {
        tracing::warn!(error = %fault, "the outcome was not recorded; the next holder of the claim goes on");
    }
    true
}

impl Builder {
    async fn serve(&mut self) -> Result<()> {
        gate::recheck_interrupted(&self.hold, &[Slot::Rebuild]).await;
        while self.hold.is_open() {
            let fault = match self.round().await {
                Ok(Round::Released) => return Ok(()),
                Ok(Round::Again) => continue,
                Ok(Round::Blocked(fault)) => fault,
                Err(fault) => {
                    self.run = None;
                    fault
                }
            };
            if !self.hold.is_open() {
                break;
            }
            self.hold.replica.metrics.fault(fault.reason());
            tracing::warn!(reason = %fault.reason(), error = %fault, "the rebuild is held up");
            let message = fault.to_string();
            self.book(&|state| set_phase(state, RebuildPhase::Building, Some(message.clone())), false).await?;
            match self.trouble.after(&fault) {
                Next::Wait(pause) => drop(self.hold.stop.run_until_cancelled(tokio::time::sleep(pause)).await),
                Next::GiveWay => break,
                Next::Stall(fault) => {
                    return self.book(&|state| promotion::stall(state, &fault.to_string()), true).await;
                }
            }
        }
        self.book(&|_| (), true).await
    }

    async fn round(&mut self) -> Result<Round> {
        let hold = self.hold.clone();
        hold.take(&hold.replica.mirror.view(), BTreeMap::new());
        let state = hold.state();
        if !is_wanted(&*hold.spec()?, &state) {
            cleanup::drop_standby(&hold, Slot::Rebuild).await?;
            return hold.commit(Edit::default().release(true)).await.map(|()| Round::Released);
        }
        if self.run.is_none() {
            self.begin().await?;
        }
        if self.run.is_none() || self.followed != state.live.furthest() {
            hold.stop.run_until_cancelled(self.advance(&state)).await.transpose()?;
        }
        let Some((table, mut run)) = self.run.take() else { return Ok(Round::Again) };
        let round = self.work(&mut run).await?;
        self.run = Some((table, run));
        if matches!(round, Round::Again) && self.booked.elapsed() >= BOOK_EVERY {
            self.book(&|_| (), false).await?;
        }
        Ok(round)
    }

    /// Fills the collection, compares it in full and judges it, for as long as nothing interrupts.
    async fn work(&mut self, run: &mut Run) -> Result<Round> {
        let hold = self.hold.clone();
        if let Some(fault) = self.fill(run).await? {
            return Ok(Round::Blocked(fault));
        }
        if !run.is_synced() {
            return Ok(Round::Again);
        }
        if !self.is_verified {
            // From here on a successor has only the comparison to repeat.
            let (_, filled) = run.finish().await?;
            self.book(&|state| Slot::Rebuild.set(state, &filled), false).await?;
            if let Some(fault) = self.verify(run).await? {
                return Ok(Round::Blocked(fault));
            }
            if !self.is_verified {
                return Ok(Round::Again);
            }
        }
        let ((_, built), spec) = (run.finish().await?, hold.spec()?);
        let live = hold.replica.mirror.view().state(&hold.collection).map(|it| it.live.clone()).unwrap_or_default();
        let judged = canary::objection(&hold.replica.engine, &spec, &live, &built);
        let objection = match hold.stop.run_until_cancelled(judged).await {
            Some(Ok(objection)) => objection,
            Some(Err(fault)) => return Ok(Round::Blocked(fault)),
            None => return Ok(Round::Again),
        };
        let phase = if objection.is_some() { RebuildPhase::Blocked } else { RebuildPhase::Ready };
        tracing::info!(?phase, objection, "the rebuild is built and verified");
        let finished = |state: &mut State| {
            Slot::Rebuild.set(state, &built);
            set_phase(state, phase, objection.clone());
        };
        self.book(&finished, true).await.map(|()| Round::Released)
    }

    async fn fill(&self, run: &mut Run) -> Result<Option<Fault>> {
        // The last rows must not be kept from landing by a live collection that never rests.
        let grace = if run.is_nearly_synced() { LONGEST_GRACE } else { GRACE };
        let interrupt = self.hold.stop.child_token();
        let filled = self.hold.attend(|view| self.has_news(view), grace, &interrupt, run.sync(&interrupt));
        // In a long backfill, a pause for the books costs no embedding: what is ordered stays ordered.
        let pause = async {
            loop {
                tokio::time::sleep(BOOK_EVERY).await;
                if self.carry.progress().counts.records_written > 0 {
                    break;
                }
            }
            interrupt.cancel();
            std::future::pending().await
        };
        tokio::select! {
            filled = filled => filled,
            never = pause => never,
        }
    }

    async fn verify(&mut self, run: &mut Run) -> Result<Option<Fault>> {
        if run.is_checked() {
            run.add_check(Check::Everything { distrust: Vec::new() }).await?;
            self.comparisons += 1;
        }
        let interrupt = self.hold.stop.child_token();
        let blocked =
            self.hold.attend(|view| self.has_news(view), LONGEST_GRACE, &interrupt, run.check(&interrupt)).await?;
        self.is_verified = run.is_checked() && run.drift() == 0;
        if run.is_checked() && !self.is_verified && self.comparisons >= MAX_COMPARISONS {
            let message = "the new collection differs from the table each time it is compared; check who else writes \
                           to it, then run `icesync retry`";
            return Err(Fault::stalled(Reason::ChromaRefused, message));
        }
        Ok(blocked)
    }

    fn has_news(&self, view: &View) -> bool {
        view.state(&self.hold.collection).is_none_or(|state| state.live.furthest() != self.followed)
    }

    /// Puts the new collection's name in the state before it exists, so that no crash leaves a stray one.
    async fn begin(&self) -> Result<()> {
        let fresh = Rebuild {
            name: standby_name(&self.hold.collection),
            phase: RebuildPhase::Building,
            message: None,
            started_at: Timestamp::now(),
            cost: Counts::default(),
            rows_total: 0,
            spec_revision: self.hold.spec_revision(),
            stalled_at: None,
            generation: Generation::default(),
        };
        let begin = |state: &mut State| {
            if state.rebuild.get_or_insert_with(|| fresh.clone()).phase != RebuildPhase::Building {
                switch::reopen(state);
            }
        };
        self.hold.commit(Edit::state(&begin)).await?;
        let is_new = self.hold.state().rebuild.is_some_and(|rebuild| rebuild.generation.model.is_none());
        if is_new { cleanup::drop_forgotten(&self.hold).await } else { Ok(()) }
    }

    /// Follows the live collection, so that the rebuild never publishes more than jobs have asked for.
    async fn advance(&mut self, state: &State) -> Result<()> {
        let (hold, engine) = (&self.hold, &self.hold.replica.engine);
        let table = engine.table(&hold.table).await?;
        let same_schema = |(old, _): &(Table, Run)| (old.uuid(), old.schema_id()) == (table.uuid(), table.schema_id());
        let mut run = match self.run.take().filter(same_schema) {
            Some((_, run)) => run,
            None => {
                (self.comparisons, self.is_verified) = (0, false);
                intake::open(hold, Slot::Rebuild, &table, self.carry.clone()).await?
            }
        };
        self.followed = state.live.furthest();
        let target = order::target(&table.lineage(&hold.spec()?.branch)?, self.followed);
        run.advance(&table, target, "rebuild").await?;
        self.run = Some((table, run));
        Ok(())
    }

    /// Makes a change to the state, and moves the cost there from the claim: whoever shows it adds the two.
    async fn book(&mut self, change: &(dyn Fn(&mut State) + Sync), release: bool) -> Result<()> {
        let spent = std::mem::take(&mut self.carry.progress().counts);
        let has_moved = spent != Counts::default();
        if spent.records_written > 0 {
            self.trouble = Trouble::none();
        }
        self.booked = Instant::now();
        let mut cost = self.hold.state().rebuild.map(|rebuild| rebuild.cost).unwrap_or_default();
        cost += spent;
        let rows_total = self.carry.progress().rows_to_embed();
        let book = |state: &mut State| {
            if let Some(rebuild) = &mut state.rebuild {
                (rebuild.cost, rebuild.spec_revision) = (cost, self.hold.spec_revision());
                rebuild.rows_total = rebuild.rows_total.max(rows_total);
                rebuild.message.take_if(|_| has_moved);
                rebuild.generation.writing &= !release;
            }
            change(state);
        };
        if has_moved && !release {
            let progress = self.carry.progress().clone();
            self.hold.show(progress).await?;
        }
        self.hold.commit(Edit::state(&book).release(release)).await
    }
}

fn set_phase(state: &mut State, phase: RebuildPhase, message: Option<String>) {
    if let Some(rebuild) = &mut state.rebuild {
        (rebuild.phase, rebuild.message) = (phase, message);
    }
}
