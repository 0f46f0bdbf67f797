//! Carries out the steps that change which collection has the name. Each can be repeated after a crash at any point.

use icesync_api::{Action, Fault, Key, Reason, RebuildPhase, Request, Result, Retired, State, Switch, to_json};
use icesync_chroma::{Error, Info};
use icesync_store::Transaction;
use jiff::Timestamp;

use crate::{
    cleanup::{drop_standby, is_ours, purge},
    generations::Step,
    hold::{Edit, Hold},
    promotion,
    slot::{Slot, standby_name},
};

pub(crate) async fn perform(hold: &Hold, step: Step) -> Result<()> {
    tracing::info!(?step, "changing the collections behind the name");
    // The step was chosen from the view, which may show a later write of the builder than this worker has read.
    let jobs = hold.jobs();
    hold.take(&hold.replica.mirror.view(), jobs);
    let done = match step {
        Step::FinishSwitch => finish_switch(hold).await,
        Step::Purge => purge(hold).await,
        Step::Drop(slot) => drop_standby(hold, slot).await,
        Step::Reopen => hold.commit(Edit::state(&reopen)).await,
        Step::Promote => promotion::promote(hold).await,
        Step::Rollback => promotion::roll_back(hold).await,
    };
    // A step stays due until it is done, so after a stall it would be taken up again without a pause.
    done.map_err(|fault| match fault {
        Fault::Stalled { reason, message } | Fault::Failed { reason, message } => Fault::outage(reason, message),
        fault => fault,
    })
}

/// Hands a rebuild to the holder of the rebuild claim.
pub(crate) fn reopen(state: &mut State) {
    if let Some(rebuild) = &mut state.rebuild {
        (rebuild.phase, rebuild.message) = (RebuildPhase::Building, None);
    }
}

/// Journals a switch, unless the spec has been edited since it was decided on, and carries it out.
pub(crate) async fn begin(hold: &Hold, incoming: Slot, also: Transaction) -> Result<()> {
    let id = incoming.get(&hold.collection, &hold.state()).and_then(|(_, generation)| generation.collection_id.clone());
    let switch = Switch { incoming: id.unwrap_or_default(), outgoing_name: standby_name(&hold.collection) };
    let also = also.if_unchanged(Key::Spec(hold.collection.clone()), hold.spec_revision());
    hold.commit(Edit::state(&|state| state.switch = Some(switch.clone())).also(also)).await?;
    finish_switch(hold).await
}

/// Chroma has no aliases, so the live collection gives up the name and the incoming one then takes it.
async fn finish_switch(hold: &Hold) -> Result<()> {
    let (state, chroma, name) = (hold.state(), &hold.replica.engine.chroma, hold.collection.as_str());
    let Some(switch) = &state.switch else { return Ok(()) };
    let is_incoming = |slot: &Slot| {
        slot.get(&hold.collection, &state).is_some_and(|(_, it)| it.collection_id.as_ref() == Some(&switch.incoming))
    };
    let slot = [Slot::Rebuild, Slot::Retired].into_iter().find(is_incoming).unwrap_or(Slot::Live);
    let standby = slot.get(&hold.collection, &state).map_or(name, |(name, _)| name);

    let holder = chroma.find(name).await?;
    if holder.as_ref().is_none_or(|holder| holder.id != switch.incoming) {
        if chroma.find(standby).await?.is_none_or(|info| info.id != switch.incoming) {
            return undo_switch(hold, &state, slot, holder).await;
        }
        if let Some(holder) = holder {
            vacate(hold, &state, &holder, &switch.outgoing_name).await?;
        }
        hold.pass()?;
        chroma.collection(&switch.incoming).rename(name).await?;
    }

    // Late writes of the builder may yet land. Dead letters are still those of the other model, which cannot wait.
    let mut all = Slot::ALL.into_iter().filter_map(|slot| slot.get(&hold.collection, &state));
    let has_letters = all.any(|(_, generation)| generation.rows_set_aside > 0);
    let again_at = (!has_letters).then(|| Timestamp::now() + hold.replica.config().settle_time.0);
    let recheck = to_json(&Request { again_at, ..Request::new(Action::Recheck) });
    let swap = |state: &mut State| {
        let Some(switch) = state.switch.take() else { return };
        let Some(incoming) = slot.get_mut(state).map(std::mem::take) else { return };
        slot.clear(state);
        let generation = std::mem::replace(&mut state.live, incoming);
        state.retired =
            Some(Retired { name: switch.outgoing_name, retired_at: Timestamp::now(), message: None, generation });
        // The collection is synced again at once, which brings its conditions up to date.
        state.spec_revision = Default::default();
    };
    let request = |id: &str| Key::Request(hold.collection.clone(), id.into());
    let mut also = Transaction::default().put(request("recheck-switch"), recheck);
    // The jobs that failed under the outgoing model may well succeed under this one.
    if state.is_stalled() {
        also = also.put(request("retry-switch"), to_json(&Request::new(Action::Retry)));
    }
    hold.commit(Edit::state(&swap).also(also)).await
}

/// Frees the name.
async fn vacate(hold: &Hold, state: &State, holder: &Info, outgoing_name: &str) -> Result<()> {
    let chroma = &hold.replica.engine.chroma;
    let collection = chroma.collection(&holder.id);
    if is_ours(hold, state, holder)? {
        hold.pass()?;
        return Ok(collection.rename(outgoing_name).await?);
    }
    // A reader's `get_or_create` between the two renames leaves an empty collection.
    if collection.count().await? > 0 {
        let message = format!("someone made a collection `{}` during the switch; drop or rename it", holder.name);
        return Err(Fault::outage(Reason::ForeignCollection, message));
    }
    hold.pass()?;
    Ok(chroma.remove(&holder.name).await?)
}

/// The incoming collection is gone, so the live one keeps the name.
async fn undo_switch(hold: &Hold, state: &State, slot: Slot, holder: Option<Info>) -> Result<()> {
    if let Some(live) = state.live.collection_id.as_ref().filter(|_| holder.is_none()) {
        hold.pass()?;
        match hold.replica.engine.chroma.collection(live).rename(hold.collection.as_str()).await {
            Ok(()) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    hold.commit(Edit::state(&|state| {
        state.switch = None;
        slot.clear(state);
    }))
    .await
}
