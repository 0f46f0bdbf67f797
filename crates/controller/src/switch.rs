//! Carries out the steps that rename and drop collections. Each can be repeated after a crash at any point.

use icesync_api::{
    Action, Fault, Key, Reason, RebuildPhase, Request, Result, Retired, Revision, State, Switch, to_json,
};
use icesync_chroma::{Error, Info};
use icesync_engine::Stamp;
use icesync_store::Transaction;
use jiff::Timestamp;

use crate::{
    generations::Step,
    hold::{Edit, Hold},
    promotion,
    slot::{Slot, is_standby_name, standby_name},
};

/// So many requests are removed along with a step, which leaves room in its transaction.
const MAX_SETTLED: usize = 64;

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

pub(crate) async fn drop_standby(hold: &Hold, slot: Slot) -> Result<()> {
    if let Some((name, _)) = slot.get(&hold.collection, &hold.state()) {
        hold.pass()?;
        hold.replica.engine.chroma.remove(name).await?;
    }
    // A `promote` from before the spec's last edit was meant for this rebuild, and must not pass the next one.
    let is_void = |modified, request: &Request| {
        slot == Slot::Rebuild && request.action == Action::Promote && modified < hold.spec_revision()
    };
    hold.commit(Edit::state(&|state| take(state, slot)).also(remove_requests(hold, is_void))).await
}

fn take(state: &mut State, slot: Slot) {
    match slot {
        Slot::Rebuild => state.rebuild = None,
        Slot::Retired => state.retired = None,
        Slot::Live => {}
    }
}

/// Removes the requests for an action.
pub(crate) fn settle(hold: &Hold, action: Action) -> Transaction {
    remove_requests(hold, |_, request| request.action == action)
}

fn remove_requests(hold: &Hold, picks: impl Fn(Revision, &Request) -> bool) -> Transaction {
    let view = hold.replica.mirror.view();
    let picked = view.requests_of(&hold.collection).filter(|(_, modified, request)| picks(*modified, request));
    let keys = picked.take(MAX_SETTLED).map(|(id, ..)| Key::Request(hold.collection.clone(), id.clone()));
    keys.fold(Transaction::default(), Transaction::delete)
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
        take(state, slot);
    }))
    .await
}

/// Whether the state knows it, or its stamp names our table. With neither spec nor state, any stamp will do.
fn is_ours(hold: &Hold, state: &State, info: &Info) -> Result<bool> {
    let has_our_table = |stamp: Stamp| hold.table.is_empty() || stamp.table == hold.table;
    Ok(is_known(hold, state, info) || Stamp::read(info.metadata.as_ref())?.is_some_and(has_our_table))
}

fn is_known(hold: &Hold, state: &State, info: &Info) -> bool {
    let mut all = Slot::ALL.into_iter().filter_map(|slot| slot.get(&hold.collection, state));
    all.any(|(_, generation)| generation.collection_id.as_ref() == Some(&info.id))
}

/// Drops the standbys that the state does not know, as after etcd was restored. Nothing keeps those in sync.
pub(crate) async fn drop_forgotten(hold: &Hold) -> Result<()> {
    let state = hold.state();
    drop_ours(hold, |info| is_standby_name(&hold.collection, &info.name) && !is_known(hold, &state, info)).await
}

async fn drop_ours(hold: &Hold, picks: impl Fn(&Info) -> bool) -> Result<()> {
    let (chroma, state) = (&hold.replica.engine.chroma, hold.state());
    for info in chroma.list().await? {
        if picks(&info) && is_ours(hold, &state, &info)? {
            hold.pass()?;
            chroma.remove(&info.name).await?;
        }
    }
    Ok(())
}

/// Drops every generation, and never a collection that is not ours.
async fn purge(hold: &Hold) -> Result<()> {
    drop_ours(hold, |info| info.name == hold.collection.as_str() || is_standby_name(&hold.collection, &info.name))
        .await?;
    // A recheck or a repair that outlived the purge would make the collection again.
    let forget = remove_requests(hold, |_, _| true).delete(Key::State(hold.collection.clone()));
    hold.commit(Edit::default().also(forget.delete_dead_letters(hold.collection.clone()))).await
}
