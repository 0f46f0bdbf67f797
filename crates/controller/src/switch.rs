//! Carries out the steps that rename and drop collections. Each can be repeated after a crash at any point.

use icesync_api::{Action, Fault, Key, Reason, RebuildPhase, Request, Result, Retired, State, Switch, to_json};
use icesync_chroma::{Error, Info};
use icesync_engine::Stamp;
use icesync_store::Transaction;
use jiff::Timestamp;

use crate::{
    generations::Step,
    hold::{Edit, Hold},
    slot::{Slot, standby_name, standby_prefix},
};

pub(crate) async fn perform(hold: &Hold, step: Step) -> Result<()> {
    tracing::info!(?step, "changing the collections behind the name");
    match step {
        Step::FinishSwitch => finish_switch(hold).await,
        Step::Purge => purge(hold).await,
        Step::Drop(slot) => drop_standby(hold, slot).await,
        Step::Reopen => hold.commit(Edit::state(&reopen)).await,
        Step::Promote => begin_switch(hold, Slot::Rebuild, settle(hold, Action::Promote)).await,
        Step::Rollback => {
            let (spec, model) = (hold.spec()?, hold.state().retired.and_then(|retired| retired.generation.model));
            let spec_key = Key::Spec(hold.collection.clone());
            let restored = model.map_or_else(|| to_json(&spec), |model| to_json(&spec.with_model(&model)));
            let also = settle(hold, Action::Rollback).if_unchanged(spec_key.clone(), hold.spec_revision());
            begin_switch(hold, Slot::Retired, also.put(spec_key, restored)).await
        }
    }
}

/// Hands a rebuild to the holder of the rebuild claim.
pub(crate) fn reopen(state: &mut State) {
    if let Some(rebuild) = &mut state.rebuild {
        (rebuild.phase, rebuild.message) = (RebuildPhase::Building, None);
    }
}

pub(crate) async fn drop_standby(hold: &Hold, slot: Slot) -> Result<()> {
    if let Some((name, _)) = slot.get(&hold.collection, &hold.state()) {
        hold.pass()?;
        hold.replica.engine.chroma.remove(name).await?;
    }
    hold.commit(Edit::state(&|state| take(state, slot))).await
}

fn take(state: &mut State, slot: Slot) {
    match slot {
        Slot::Rebuild => state.rebuild = None,
        Slot::Retired => state.retired = None,
        Slot::Live => {}
    }
}

/// Removes the requests for an action.
fn settle(hold: &Hold, action: Action) -> Transaction {
    let view = hold.replica.mirror.view();
    let met = view.requests_of(&hold.collection).filter(|(.., request)| request.action == action).take(16);
    met.fold(Transaction::default(), |all, (id, ..)| all.delete(Key::Request(hold.collection.clone(), id.clone())))
}

async fn begin_switch(hold: &Hold, incoming: Slot, also: Transaction) -> Result<()> {
    let id = incoming.get(&hold.collection, &hold.state()).and_then(|(_, generation)| generation.collection_id.clone());
    let switch = Switch { incoming: id.unwrap_or_default(), outgoing_name: standby_name(&hold.collection) };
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

    // Late writes of the builder may yet land, and the dead letters are still those of the other model.
    let again_at = Some(Timestamp::now() + hold.replica.config().settle_time.0);
    let recheck = to_json(&Request { again_at, ..Request::new(Action::Recheck) });
    let swap = |state: &mut State| {
        let Some(switch) = state.switch.take() else { return };
        let Some(incoming) = slot.get_mut(state).map(std::mem::take) else { return };
        take(state, slot);
        let generation = std::mem::replace(&mut state.live, incoming);
        state.retired = Some(Retired { name: switch.outgoing_name, retired_at: Timestamp::now(), generation });
        // The collection is synced again at once, which brings its conditions up to date.
        state.spec_revision = Default::default();
    };
    let also = Transaction::default().put(Key::Request(hold.collection.clone(), "recheck-switch".into()), recheck);
    hold.commit(Edit::state(&swap).also(also)).await
}

/// Frees the name.
async fn vacate(hold: &Hold, state: &State, holder: &Info, outgoing_name: &str) -> Result<()> {
    let chroma = &hold.replica.engine.chroma;
    let collection = chroma.collection(&holder.id);
    let is_ours =
        state.live.collection_id.as_ref() == Some(&holder.id) || Stamp::read(holder.metadata.as_ref())?.is_some();
    if is_ours {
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
        take(state, slot);
    }))
    .await
}

/// Drops every generation, also those that a restored etcd has forgotten, and never a collection that is not ours.
async fn purge(hold: &Hold) -> Result<()> {
    let (chroma, prefix) = (&hold.replica.engine.chroma, standby_prefix(&hold.collection));
    let live = hold.state().live.collection_id;
    for info in chroma.list().await? {
        let named = info.name == hold.collection.as_str() || info.name.starts_with(&prefix);
        if named && (live.as_ref() == Some(&info.id) || Stamp::read(info.metadata.as_ref())?.is_some()) {
            hold.pass()?;
            chroma.remove(&info.name).await?;
        }
    }
    let forget = settle(hold, Action::Purge).delete(Key::State(hold.collection.clone()));
    hold.commit(Edit::default().also(forget.delete_dead_letters(hold.collection.clone()))).await
}
