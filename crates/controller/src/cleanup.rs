//! Drops collections, and removes the requests that go with them. Each step can be repeated after a crash.

use icesync_api::{Action, Key, Request, Result, Revision, State};
use icesync_chroma::Info;
use icesync_engine::Stamp;
use icesync_store::Transaction;

use crate::{
    hold::{Edit, Hold},
    slot::{Slot, is_standby_name},
};

/// So many requests are removed along with a step, which leaves room in its transaction.
const MAX_SETTLED: usize = 64;

pub(crate) async fn drop_standby(hold: &Hold, slot: Slot) -> Result<()> {
    if let Some((name, _)) = slot.get(&hold.collection, &hold.state()) {
        hold.pass()?;
        hold.replica.engine.chroma.remove(name).await?;
    }
    // A `promote` from before the spec's last edit was meant for this rebuild, and must not pass the next one.
    let is_void = |modified, request: &Request| {
        slot == Slot::Rebuild && request.action == Action::Promote && modified < hold.spec_revision()
    };
    hold.commit(Edit::state(&|state| slot.clear(state)).also(remove_requests(hold, is_void))).await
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

/// Whether the state knows it, or its stamp names our table. With neither spec nor state, any stamp will do.
pub(crate) fn is_ours(hold: &Hold, state: &State, info: &Info) -> Result<bool> {
    let has_our_table = |stamp: Stamp| hold.table.is_empty() || stamp.table == hold.table;
    Ok(is_known(hold, state, info) || Stamp::read(info.metadata.as_ref())?.is_some_and(has_our_table))
}

fn is_known(hold: &Hold, state: &State, info: &Info) -> bool {
    let mut all = Slot::ALL.into_iter().filter_map(|slot| slot.get(&hold.collection, state));
    all.any(|(_, generation)| generation.collection_id.as_ref() == Some(&info.id))
}

/// Drops the standbys that the state does not know, as after etcd was restored, or a dead builder's request to create
/// one landed late. Nothing keeps those in sync.
pub(crate) async fn drop_forgotten(hold: &Hold) -> Result<()> {
    // A rebuild is named in the state before it exists, so the state is read after the list.
    let is_claimed = |info: &Info| {
        let is_in = |state: &State| {
            is_known(hold, state, info) || state.rebuild.as_ref().is_some_and(|rebuild| rebuild.name == info.name)
        };
        is_in(&hold.state()) || hold.replica.mirror.view().state(&hold.collection).is_some_and(|it| is_in(it))
    };
    drop_ours(hold, |info| is_standby_name(&hold.collection, &info.name) && !is_claimed(info)).await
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
pub(crate) async fn purge(hold: &Hold) -> Result<()> {
    drop_ours(hold, |info| info.name == hold.collection.as_str() || is_standby_name(&hold.collection, &info.name))
        .await?;
    // A recheck or a repair that outlived the purge would make the collection again.
    let forget = remove_requests(hold, |_, _| true)
        .delete(Key::State(hold.collection.clone()))
        .withdraw(&hold.table, &hold.collection);
    hold.commit(Edit::default().also(forget.delete_dead_letters(hold.collection.clone()))).await
}
