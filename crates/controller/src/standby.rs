//! Keeps the collections beside the live one level with it: a rebuild that is built, and the retired one.

use icesync_api::{Fault, Reason, RebuildPhase, Result, State};
use icesync_engine::Run;
use tokio_util::sync::CancellationToken;

use crate::{
    cleanup,
    hold::{Edit, Hold},
    slot::Slot,
    switch,
};

/// Works until the standby is level or `interrupt` is cancelled. It gives the fault of an embedder that is in the way,
/// always as an outage, since that must fail no job.
pub(crate) async fn level(
    hold: &Hold,
    slot: Slot,
    run: &mut Run,
    interrupt: &CancellationToken,
) -> Result<Option<Fault>> {
    match sync(hold, slot, run, interrupt).await {
        Ok(None) => Ok(None),
        // Even with its key revoked, the retired collection goes on receiving all that needs no embedder.
        Ok(Some(fault)) if slot == Slot::Retired || !matches!(fault, Fault::Stalled { .. }) => {
            let message = fault.to_string();
            hold.commit(Edit::state(&|state| explain(state, slot, Some(&message)))).await?;
            Ok(Some(Fault::outage(fault.reason(), message)))
        }
        Ok(Some(fault)) | Err(fault) => give_up(hold, slot, fault).await.map(|()| None),
    }
}

async fn sync(hold: &Hold, slot: Slot, run: &mut Run, interrupt: &CancellationToken) -> Result<Option<Fault>> {
    let mut blocked = run.sync(interrupt).await?;
    if run.is_synced() {
        blocked = run.check(interrupt).await?;
        let (_, generation) = run.finish().await?;
        let synced = |state: &mut State| {
            slot.set(state, &generation);
            explain(state, slot, None);
        };
        hold.commit(Edit::state(&synced)).await?;
    }
    Ok(blocked)
}

/// Says why a standby lags. A rebuild that is blocked keeps the reason for that.
fn explain(state: &mut State, slot: Slot, why: Option<&str>) {
    let message = match (slot, &mut state.rebuild, &mut state.retired) {
        (Slot::Rebuild, Some(rebuild), _) if rebuild.phase == RebuildPhase::Ready => &mut rebuild.message,
        (Slot::Retired, _, Some(retired)) => &mut retired.message,
        _ => return,
    };
    *message = why.map(str::to_owned);
}

/// A standby that cannot be kept in sync must not hold up the live collection, nor go on showing deleted rows.
pub(crate) async fn give_up(hold: &Hold, slot: Slot, fault: Fault) -> Result<()> {
    // The holder of the rebuild claim can wait for a model that does not load. Jobs cannot.
    if slot == Slot::Rebuild && fault.reason() == Reason::EmbedderUnavailable {
        return hold.commit(Edit::state(&switch::reopen)).await;
    }
    let Fault::Stalled { reason, message } = &fault else { return Err(fault) };
    // One replica's mistaken config must not cost the way back.
    if slot == Slot::Retired && *reason == Reason::ModelChanged {
        let message = format!(
            "in the collection that is kept for a rollback: {message}; or give that up with `rollback_window: 0`"
        );
        return Err(Fault::stalled(*reason, message));
    }
    tracing::error!(?slot, error = %fault, "a standby cannot be kept in sync");
    match slot {
        Slot::Rebuild => hold.commit(Edit::state(&switch::reopen)).await,
        _ => cleanup::drop_standby(hold, slot).await,
    }
}
