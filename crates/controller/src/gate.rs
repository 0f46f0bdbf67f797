//! The engine's gate, kept by a claim.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use icesync_api::{Action, ConditionKind, Generation, Hash, Key, Reason, Request, Result, RowId, State, to_json};
use icesync_engine::Gate;

use crate::{
    hold::{Edit, Hold},
    slot::Slot,
};

/// Past this many rechecks of one collection, one of all rows stands in for any more.
const MAX_RECHECKS: usize = 16;
/// The same past this size, which is well within that of a request that can be read back.
const MAX_RECHECK_BYTES: usize = 128 * 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct ClaimGate {
    pub(crate) hold: Arc<Hold>,
    pub(crate) slot: Slot,
}

#[async_trait]
impl Gate for ClaimGate {
    async fn announce(&self, generation: &Generation) -> Result<()> {
        self.pass()?;
        let record = |state: &mut State| {
            self.slot.set(state, generation);
            if self.slot == Slot::Live {
                state.set_condition(Some(ConditionKind::Reconciling), Reason::Syncing, "", self.hold.spec_revision());
            }
        };
        self.hold.commit(Edit::state(&record)).await
    }

    fn is_open(&self) -> bool {
        self.hold.is_open()
    }

    fn is_held(&self) -> bool {
        self.hold.is_held()
    }

    async fn doubt(&self, mut rows: Vec<RowId>) {
        rows.sort_unstable();
        rows.dedup();
        file_recheck(&self.hold, Request { rows, ..Request::new(Action::Recheck) }).await;
    }
}

/// Files a recheck for each of `slots` whose last worker never said that it had stopped writing.
pub(crate) async fn recheck_interrupted(hold: &Hold, slots: &[Slot]) {
    let state = hold.state();
    for (_, generation) in
        slots.iter().filter_map(|slot| slot.get(&hold.collection, &state)).filter(|(_, it)| it.writing)
    {
        let fingerprint = generation.fingerprint.as_ref();
        let bounded = generation
            .attempts
            .iter()
            .map(|it| it.snapshot.filter(|_| !it.full && Some(&it.fingerprint) == fingerprint));
        let snapshots: Option<Vec<_>> = [generation.snapshot].into_iter().chain(bounded).collect();
        let (fingerprint, snapshots) = (snapshots.as_ref().and(fingerprint).cloned(), snapshots.unwrap_or_default());
        file_recheck(hold, Request { snapshots, fingerprint, ..Request::new(Action::Recheck) }).await;
    }
}

/// It needs no claim, and is tried for as long as the process lives: a deposed writer is the one who knows.
async fn file_recheck(hold: &Hold, request: Request) {
    let crowded = hold.replica.mirror.view().requests_of(&hold.collection).count() >= MAX_RECHECKS;
    let value = recheck_value(&request, crowded);
    // Named by its content, so that the same doubt again only restarts its settling time.
    let key = Key::Request(hold.collection.clone(), format!("recheck-{:.12}", Hash::of(&value).to_string()));
    tracing::warn!("a write may land late; its rows will be checked again");
    while hold.replica.store.put(key.clone(), value.clone()).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn recheck_value(request: &Request, crowded: bool) -> String {
    let exact = to_json(request);
    if crowded || exact.len() > MAX_RECHECK_BYTES { to_json(&Request::new(Action::Recheck)) } else { exact }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recheck_names_the_rows_of_a_large_write_unless_it_could_not_be_read_back() {
        let rows_read_back = |id: &str| {
            let request = Request { rows: vec![RowId::from_stored(id); 1200], ..Request::new(Action::Recheck) };
            Request::read(recheck_value(&request, false).as_bytes()).unwrap().rows.len()
        };
        assert_eq!(rows_read_back("0b9e2c1a-7f43-4d0e-9c55-3a1f6e8d2b47"), 1200);
        assert_eq!(rows_read_back(&"\"".repeat(128)), 0);
    }
}
