//! What is next for the collections behind a name: switch, drop or purge. No I/O.

use icesync_api::{Action, CollectionName, Promote, RebuildPhase, Request, Role, Spec, State};
use icesync_store::View;
use jiff::Timestamp;

use crate::{
    due::is_being_purged,
    slot::{Slot, is_level},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    FinishSwitch,
    Purge,
    Drop(Slot),
    /// Hands a built collection back to be verified again, since the spec has changed.
    Reopen,
    Promote,
    Rollback,
}

pub(crate) fn next(view: &View, collection: &CollectionName, now: Timestamp) -> Option<Step> {
    if view.state(collection).is_some_and(|state| state.switch.is_some()) {
        return Some(Step::FinishSwitch);
    }
    if is_being_purged(view, collection) {
        // A state that cannot be read may be a later release's, whose generations this one does not know.
        let is_readable = view.states.get(collection).is_none_or(|state| state.value.is_ok());
        return (is_readable && view.claim(collection, Role::Rebuild).is_none()).then_some(Step::Purge);
    }
    let (spec, state) = (view.spec(collection).filter(|spec| !spec.suspend)?, view.state(collection)?);
    let incoming = incoming(view, collection);
    if let Some(retired) = &state.retired {
        // It has had every delete, but may still owe embeddings of jobs that are completed.
        let is_complete = [state.live.snapshot, state.live.furthest()].contains(&retired.generation.snapshot);
        let is_forced = asked(view, collection, Action::Rollback).any(|request| request.force);
        if incoming == Some(Slot::Retired) && (is_complete || is_forced || state.is_stalled()) {
            return Some(Step::Rollback);
        }
    }
    if expiry(spec, state).is_some_and(|expiry| expiry <= now) {
        return Some(Step::Drop(Slot::Retired));
    }
    let rebuild = state.rebuild.as_ref().filter(|rebuild| rebuild.phase.is_built())?;
    if !is_wanted(spec, state) {
        return Some(Step::Drop(Slot::Rebuild));
    }
    if rebuild.spec_revision != view.specs[collection].modified {
        return Some(Step::Reopen);
    }
    // Nothing brings a stalled collection level, and a new model may be the way out of the stall.
    let may_be_ahead = state.is_stalled() && rebuild.generation.attempts.is_empty();
    let has_caught_up = is_level(&rebuild.generation, state) || may_be_ahead;
    (incoming == Some(Slot::Rebuild) && has_caught_up).then_some(Step::Promote)
}

/// The standby that may take the name as soon as it has caught up.
pub(crate) fn incoming(view: &View, collection: &CollectionName) -> Option<Slot> {
    let (spec, state) = (view.spec(collection)?, view.state(collection)?);
    if state.retired.is_some() && asked(view, collection, Action::Rollback).next().is_some() {
        return Some(Slot::Retired);
    }
    let mut promotes = asked(view, collection, Action::Promote);
    let allowed = match state.rebuild.as_ref()?.phase {
        RebuildPhase::Ready => spec.promote == Promote::Auto || promotes.next().is_some(),
        RebuildPhase::Blocked => promotes.any(|request| request.force),
        RebuildPhase::Building | RebuildPhase::Stalled => false,
    };
    allowed.then_some(Slot::Rebuild)
}

fn asked<'a>(view: &'a View, collection: &'a CollectionName, action: Action) -> impl Iterator<Item = &'a Request> {
    view.requests_of(collection).map(|(.., request)| request).filter(move |request| request.action == action)
}

/// Whether the spec still names the rebuild's model, and not the live one's.
pub(crate) fn is_wanted(spec: &Spec, state: &State) -> bool {
    let built_as = state.rebuild.as_ref().and_then(|rebuild| rebuild.generation.model.as_ref());
    state.live.model.as_ref().is_some_and(|model| !spec.names(model)) && built_as.is_none_or(|model| spec.names(model))
}

/// When the retired collection is dropped.
pub(crate) fn expiry(spec: &Spec, state: &State) -> Option<Timestamp> {
    Some(state.retired.as_ref()?.retired_at + spec.rollback_window.0)
}

/// Why a request to promote or roll back cannot be met.
pub fn objection(view: &View, collection: &CollectionName, request: &Request) -> Option<&'static str> {
    let (spec, state) = (view.spec(collection)?, view.state(collection).cloned().unwrap_or_default());
    let blocked = state.rebuild.as_ref().is_some_and(|rebuild| rebuild.phase == RebuildPhase::Blocked);
    match request.action {
        _ if state.switch.is_some() => None,
        Action::Rollback if state.retired.is_none() => Some("there is no earlier collection to go back to"),
        Action::Promote if state.live.model.as_ref().is_none_or(|model| spec.names(model)) => {
            Some("there is no rebuild")
        }
        Action::Promote if blocked && !request.force => Some("the rebuild is blocked, and the request is not forced"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::triage::tests::view;

    /// The next step for a collection at snapshot 2 under the model `default`, and a rebuild under `other`.
    fn step(spec: &str, changes: Value, request: &str) -> Option<Step> {
        let model = |name: &str| json!({"embedder": name, "identity": name, "space": "cosine"});
        let mut state = json!({"format_version": 1, "table": "db.t", "snapshot": "2", "model": model("default")});
        state["rebuild"] = json!({
            "name": "new", "phase": "Ready", "started_at": "2027-01-01T00:00:00Z", "synced_at": "2027-01-01T00:00:00Z",
            "cost": icesync_api::Counts::default(), "spec_revision": 1, "snapshot": "2", "model": model("other"),
        });
        state["rebuild"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let view = view(&[("specs/docs", spec), ("state/docs", &state.to_string()), ("requests/docs/1", request)]);
        next(&view, &"docs".parse().unwrap(), Timestamp::UNIX_EPOCH)
    }

    const AUTO: &str = "{table: db.t, embedder: other}";
    const FORCE: &str = r#"{"action": "promote", "force": true}"#;

    #[test]
    fn not_even_force_promotes_a_rebuild_that_is_unfinished_behind_or_of_an_earlier_spec() {
        assert_eq!(step(AUTO, json!({"phase": "Blocked"}), FORCE), Some(Step::Promote));
        assert_eq!(step(AUTO, json!({"phase": "Building"}), FORCE), None);
        assert_eq!(step(AUTO, json!({"snapshot": "1"}), FORCE), None);
        assert_eq!(step(AUTO, json!({"attempts": [{"snapshot": "3", "fingerprint": "f"}]}), FORCE), None);
        assert_eq!(step(AUTO, json!({"spec_revision": 0}), FORCE), Some(Step::Reopen));
        assert_eq!(step("{table: db.t, embedder: third}", json!({}), FORCE), Some(Step::Drop(Slot::Rebuild)));
        assert_eq!(step("{table: db.t, embedder: other, suspend: true}", json!({}), FORCE), None);
    }
}
