//! Decides at the last moment whether a standby may take the name, and begins the switch.

use icesync_api::{Action, Fault, Key, Reason, RebuildPhase, Result, State, to_json};
use icesync_engine::Site;
use icesync_lake::Place;

use crate::{
    cleanup::{self, settle},
    hold::{Edit, Hold},
    order,
    slot::{Slot, is_level},
    switch::{self, reopen},
};

pub(crate) async fn promote(hold: &Hold) -> Result<()> {
    match is_current(hold).await {
        Ok(true) => {}
        Ok(false) => return hold.commit(Edit::state(&catch_up)).await,
        Err(Fault::Stalled { message, .. }) => return hold.commit(Edit::state(&|state| stall(state, &message))).await,
        // Jobs must not wait for it, and another replica would only find the rebuild ready again.
        Err(fault) if fault.reason() == Reason::EmbedderUnavailable => {
            let message = format!("{fault} (on {}; once it is mended, run `icesync retry`)", hold.replica.node);
            return hold.commit(Edit::state(&|state| stall(state, &message))).await;
        }
        Err(fault) => return Err(fault),
    }
    hand_over_metadata(hold).await?;
    // There is room for one retired collection.
    cleanup::drop_standby(hold, Slot::Retired).await?;
    switch::begin(hold, Slot::Rebuild, settle(hold, Action::Promote)).await
}

/// Puts the spec back in the transaction that journals the switch, so that no crash parts the two.
pub(crate) async fn roll_back(hold: &Hold) -> Result<()> {
    let Some(model) = hold.state().retired.and_then(|retired| retired.generation.model) else {
        return cleanup::drop_standby(hold, Slot::Retired).await;
    };
    let mut spec = hold.spec()?.with_model(&model);
    if spec.vector.is_some() {
        (spec.chunking.max_tokens, spec.chunking.max_chars) = (None, None);
    }
    let restore = settle(hold, Action::Rollback).put(Key::Spec(hold.collection.clone()), to_json(&spec));
    switch::begin(hold, Slot::Retired, restore).await
}

/// The state only knows snapshots. This also asks Chroma whether the rebuild is as it was left, the table whether its
/// schema has changed, and this replica's config whether it has the model.
async fn is_current(hold: &Hold) -> Result<bool> {
    let (engine, spec, state) = (&hold.replica.engine, hold.spec()?, hold.state());
    let Some((name, built)) = Slot::Rebuild.get(&hold.collection, &state) else { return Ok(false) };
    let table = engine.table(&hold.table).await?;
    let site = Site::inspect(&engine.chroma, name, built.clone(), &spec, &table).await?;
    let source = engine.source(&spec, &table, &state.field_ids_in(&table.uuid()), &site).await?;
    // A stalled collection cannot draw level with a rebuild that is past it, as it is once its snapshot has expired.
    let lineage = table.lineage(&spec.branch)?;
    let live = state.live.furthest().filter(|id| matches!(lineage.place(*id), Place::Ancestor { .. }));
    let is_past = order::target(&lineage, built.snapshot.into_iter().chain(live)) == built.snapshot;
    Ok(site.has_base(&source) && (is_level(built, &state) || is_past))
}

/// Has the rebuild synced again: along with the live collection, or by itself if that is stalled.
fn catch_up(state: &mut State) {
    if state.is_stalled() {
        reopen(state);
    } else if let Some(rebuild) = &mut state.rebuild {
        rebuild.generation.synced_at = None;
    }
}

pub(crate) fn stall(state: &mut State, message: &str) {
    let stalled_at = state.live.furthest();
    if let Some(rebuild) = &mut state.rebuild {
        (rebuild.phase, rebuild.message, rebuild.stalled_at) =
            (RebuildPhase::Stalled, Some(message.into()), stalled_at);
    }
}

/// What others keep in the collection's metadata belongs to the name. Index settings stay behind.
async fn hand_over_metadata(hold: &Hold) -> Result<()> {
    let (chroma, state) = (&hold.replica.engine.chroma, hold.state());
    let mut theirs = chroma.find(hold.collection.as_str()).await?.and_then(|live| live.metadata).unwrap_or_default();
    theirs.retain(|key, _| !key.starts_with("icesync:") && !key.starts_with("hnsw:"));
    if let Some(rebuild) = state.rebuild.filter(|_| !theirs.is_empty())
        && let Some(incoming) = chroma.find(&rebuild.name).await?
    {
        theirs.extend(incoming.metadata.unwrap_or_default());
        hold.pass()?;
        chroma.collection(&incoming.id).set_metadata(&theirs).await?;
    }
    Ok(())
}
