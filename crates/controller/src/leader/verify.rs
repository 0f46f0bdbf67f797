//! Schedules the full comparisons of `verify_every`.

use std::time::Duration;

use icesync_api::{Action, CollectionName, ConditionKind, Key, Request, to_json};
use icesync_store::{Transaction, View};
use jiff::Timestamp;

use super::Office;

const PERIOD: Duration = Duration::from_secs(1);
/// Collections that were made together fall due together, and Chroma should not be read by all of them at once.
const AT_ONCE: usize = 4;
const REQUEST_ID: &str = "scheduled";

pub(super) async fn run(office: &Office) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let due = due(&office.replica.mirror.view(), Timestamp::now());
        for collection in due {
            office.write(|guard| schedule(guard, &collection)).await;
        }
    }
}

/// Files a repair, unless one is scheduled already.
pub(super) fn schedule(write: Transaction, collection: &CollectionName) -> Transaction {
    let key = Key::Request(collection.clone(), REQUEST_ID.into());
    write.if_absent(key.clone()).put(key, to_json(&Request::new(Action::Repair)))
}

/// The collections to compare now, longest overdue first.
fn due(view: &View, now: Timestamp) -> Vec<CollectionName> {
    let is_scheduled =
        |name: &CollectionName| view.requests.get(name).is_some_and(|requests| requests.contains_key(REQUEST_ID));
    let is_claimed = |name: &CollectionName| view.claim(name, icesync_api::Role::Sync).is_some();
    let due_at = |name: &CollectionName| {
        let (spec, state) = (view.spec(name)?, view.state(name)?);
        let at = state.verified.as_ref()?.at + spec.verify_every.if_on()?;
        // A collection that stalled or was cancelled waits for a person, or for its next job.
        let in_order = state.condition().is_some_and(|condition| condition.kind != ConditionKind::Stalled);
        (at <= now && in_order && !spec.suspend && !is_scheduled(name)).then(|| (at, name.clone()))
    };
    let mut due: Vec<_> = view.states.keys().filter_map(due_at).collect();
    due.sort_unstable();
    let under_way = view.requests.keys().filter(|name| is_scheduled(name) && is_claimed(name)).count();
    due.into_iter().map(|(_, name)| name).take(AT_ONCE.saturating_sub(under_way)).collect()
}
