//! The holder of a collection's rebuild claim: builds a second collection under the model that the spec names now.

use std::{collections::BTreeMap, sync::Arc};

use icesync_api::{Counts, Fault, Generation, Reason, Rebuild, RebuildPhase, Result, SnapshotId, State};
use icesync_engine::{Carry, Check, Run};
use icesync_lake::Table;
use icesync_store::View;
use jiff::Timestamp;

use crate::{
    canary, due,
    generations::is_wanted,
    hold::{Assignment, Edit, Hold},
    intake, order,
    round::{GRACE, Round},
    slot::{Slot, standby_name},
    switch,
    trouble::{Next, Trouble},
    worker::show_progress,
};

/// A comparison that finds anything mends it, and is repeated. This many in a row means that something is wrong.
const MAX_COMPARISONS: u32 = 3;

struct Builder {
    hold: Arc<Hold>,
    carry: Arc<Carry>,
    run: Option<(Table, Run)>,
    /// The live collection's snapshot that the run was last pointed at.
    followed: Option<SnapshotId>,
    comparisons: u32,
    /// What earlier holders of the claim spent.
    spent: Counts,
}

/// Claims a rebuild and works until it is built, stalled or no longer wanted. It says whether it got the claim.
pub(crate) async fn run(assignment: Assignment) -> bool {
    let due =
        |view: &View| due::is_due(view, &assignment.collection, assignment.role, Timestamp::now()).then(BTreeMap::new);
    let Some(hold) = Hold::claim(&assignment, due).await else { return false };
    let carry = Carry::new(hold.replica.metrics.observer(&hold.collection));
    let spent = hold.state().rebuild.map(|rebuild| rebuild.cost).unwrap_or_default();
    let mut builder =
        Builder { hold: hold.clone(), carry: carry.clone(), run: None, followed: None, comparisons: 0, spent };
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
        let mut trouble = Trouble::none();
        while self.hold.is_open() {
            let written = self.carry.progress().counts.records_written;
            let fault = match self.round().await {
                Ok(Round::Released) => return Ok(()),
                Ok(Round::Again) => continue,
                Ok(Round::Blocked(fault)) => fault,
                Err(fault) => {
                    (self.run, self.comparisons) = (None, 0);
                    fault
                }
            };
            if !self.hold.is_open() {
                break;
            }
            if self.carry.progress().counts.records_written > written {
                trouble = Trouble::none();
            }
            self.hold.replica.metrics.fault(fault.reason());
            tracing::warn!(reason = %fault.reason(), error = %fault, "the rebuild is held up");
            match trouble.after(&fault) {
                Next::Wait(pause) => {
                    self.report(RebuildPhase::Building, Some(fault.to_string()), None, false).await?;
                    self.hold.stop.run_until_cancelled(tokio::time::sleep(pause)).await;
                }
                Next::GiveWay => break,
                Next::Stall(fault) => {
                    return self.report(RebuildPhase::Stalled, Some(fault.to_string()), None, true).await;
                }
            }
        }
        self.report(RebuildPhase::Building, None, None, true).await
    }

    async fn round(&mut self) -> Result<Round> {
        let hold = self.hold.clone();
        hold.take(&hold.replica.mirror.view(), BTreeMap::new());
        let (spec, state) = (hold.spec()?, hold.state());
        if !is_wanted(&spec, &state) {
            switch::drop_standby(&hold, Slot::Rebuild).await?;
            return hold.commit(Edit::default().release(true)).await.map(|()| Round::Released);
        }
        if self.run.is_none() {
            self.begin().await?;
        }
        if self.run.is_none() || self.followed != state.live.furthest() {
            let Some(advanced) = hold.stop.run_until_cancelled(self.advance(&state)).await else {
                return Ok(Round::Again);
            };
            advanced?;
        }
        let Some((_, run)) = &mut self.run else { return Ok(Round::Again) };

        let followed = self.followed;
        let news = |view: &View| view.state(&hold.collection).is_some_and(|state| state.live.furthest() != followed);
        let interrupt = hold.stop.child_token();
        // Once the backfill is done, the comparison must not be kept from ending by a live collection that never rests.
        let grace = if run.is_nearly_synced() { GRACE * 16 } else { GRACE };
        if let Some(fault) = hold.attend(news, grace, &interrupt, run.sync(&interrupt)).await? {
            return Ok(Round::Blocked(fault));
        }
        if !run.is_synced() {
            return Ok(Round::Again);
        }
        if run.is_checked() {
            run.add_check(Check::Everything { distrust: Vec::new() }).await?;
            self.comparisons += 1;
        }
        let interrupt = hold.stop.child_token();
        if let Some(fault) = hold.attend(news, GRACE * 16, &interrupt, run.check(&interrupt)).await? {
            return Ok(Round::Blocked(fault));
        }
        if run.is_checked() && run.drift() > 0 && self.comparisons >= MAX_COMPARISONS {
            let message =
                "the new collection differs from the table each time it is compared; check who else writes to it";
            return Err(Fault::stalled(Reason::ChromaRefused, message));
        }
        if !run.is_checked() || run.drift() > 0 {
            return Ok(Round::Again);
        }

        let (_, generation) = run.finish().await?;
        let objection = canary::objection(&hold.replica.engine, &spec, &state.live, &generation).await?;
        let phase = if objection.is_some() { RebuildPhase::Blocked } else { RebuildPhase::Ready };
        tracing::info!(?phase, objection, "the rebuild is built and verified");
        self.report(phase, objection, Some(generation), true).await.map(|()| Round::Released)
    }

    /// Puts the new collection's name in the state before it exists, so that no crash leaves a stray one.
    async fn begin(&self) -> Result<()> {
        let fresh = Rebuild {
            name: standby_name(&self.hold.collection),
            phase: RebuildPhase::Building,
            message: None,
            started_at: Timestamp::now(),
            cost: Counts::default(),
            spec_revision: self.hold.spec_revision(),
            stalled_at: None,
            generation: Generation::default(),
        };
        let begin = |state: &mut State| {
            state.rebuild.get_or_insert_with(|| fresh.clone());
            switch::reopen(state);
        };
        self.hold.commit(Edit::state(&begin)).await
    }

    /// Follows the live collection, so that the rebuild never publishes more than jobs have asked for.
    async fn advance(&mut self, state: &State) -> Result<()> {
        let (hold, engine) = (&self.hold, &self.hold.replica.engine);
        let table = engine.table(&hold.table).await?;
        let same_schema = |(old, _): &(Table, Run)| (old.uuid(), old.schema_id()) == (table.uuid(), table.schema_id());
        let mut run = match self.run.take().filter(same_schema) {
            Some((_, run)) => run,
            None => {
                let run = intake::open(hold, Slot::Rebuild, &table, self.carry.clone()).await?;
                // Ready vectors come from the table, and their hashes would not match a text's anyway.
                let identity = &run.source().model.identity;
                let others = [Some(&state.live), state.retired.as_ref().map(|retired| &retired.generation)];
                let same_model = others
                    .into_iter()
                    .flatten()
                    .find(|it| it.model.as_ref().is_some_and(|model| model.identity == *identity));
                let donor = same_model.and_then(|it| it.collection_id.as_ref()).map(|id| engine.chroma.collection(id));
                run.with_donor(donor)
            }
        };
        self.followed = state.live.furthest();
        let target = order::target(&table.lineage(&hold.spec()?.branch)?, self.followed);
        run.advance(&table, target, "rebuild").await?;
        self.run = Some((table, run));
        Ok(())
    }

    async fn report(
        &self,
        phase: RebuildPhase,
        message: Option<String>,
        built: Option<Generation>,
        release: bool,
    ) -> Result<()> {
        let mut cost = self.spent;
        cost += self.carry.progress().counts;
        let report = |state: &mut State| {
            let stalled_at = state.live.furthest().filter(|_| phase == RebuildPhase::Stalled);
            let Some(rebuild) = &mut state.rebuild else { return };
            (rebuild.phase, rebuild.message, rebuild.cost) = (phase, message.clone(), cost);
            (rebuild.spec_revision, rebuild.stalled_at) = (self.hold.spec_revision(), stalled_at);
            rebuild.generation.writing &= !release;
            if let Some(built) = &built {
                rebuild.generation.clone_from(built);
            }
        };
        self.hold.commit(Edit::state(&report).release(release)).await
    }
}
