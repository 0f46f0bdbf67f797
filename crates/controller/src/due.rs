//! Whether a collection needs a worker for something other than a job. No I/O.

use icesync_api::{Action, CollectionName, RebuildPhase, Request, Revision, Role};
use icesync_store::View;
use jiff::Timestamp;

use crate::{
    generations,
    slot::{Slot, is_level},
};

pub(crate) fn is_due(view: &View, collection: &CollectionName, role: Role, now: Timestamp) -> bool {
    match role {
        Role::Sync => generations::next(view, collection, now).is_some() || needs_sync(view, collection, now),
        Role::Rebuild => needs_rebuild(view, collection),
    }
}

pub(crate) fn needs_sync(view: &View, collection: &CollectionName, now: Timestamp) -> bool {
    let Some(spec) = view.specs.get(collection) else { return false };
    if view.spec(collection).is_some_and(|spec| spec.suspend) || is_being_purged(view, collection) {
        return false;
    }
    // Creating a spec starts nothing, so there has to be a state.
    let behind = view.state(collection).is_some_and(|state| {
        let lags = |slot: &Slot| slot.get(collection, state).is_some_and(|(_, standby)| !is_level(standby, state));
        state.spec_revision != spec.modified || (!state.is_stalled() && Slot::standbys(state).iter().any(lags))
    });
    behind || checks(view, collection, now).next().is_some()
}

fn needs_rebuild(view: &View, collection: &CollectionName) -> bool {
    let (Some(spec), Some(state)) = (view.spec(collection), view.state(collection)) else { return false };
    if spec.suspend || state.switch.is_some() || is_being_purged(view, collection) {
        return false;
    }
    match &state.rebuild {
        None => state.live.synced_at.is_some() && state.live.model.as_ref().is_some_and(|model| !spec.names(model)),
        Some(rebuild) if rebuild.phase == RebuildPhase::Stalled => {
            rebuild.spec_revision != view.specs[collection].modified || rebuild.stalled_at != state.live.furthest()
        }
        Some(rebuild) => rebuild.phase == RebuildPhase::Building,
    }
}

pub(crate) fn is_being_purged(view: &View, collection: &CollectionName) -> bool {
    view.requests_of(collection).any(|(.., request)| request.action == Action::Purge)
}

/// The requests to compare rows whose time has come.
pub(crate) fn checks<'a>(
    view: &'a View,
    collection: &CollectionName,
    now: Timestamp,
) -> impl Iterator<Item = (&'a String, Revision, &'a Request)> + use<'a> {
    view.requests_of(collection).filter(move |(.., request)| {
        matches!(request.action, Action::Repair | Action::Retry | Action::Recheck)
            && request.again_at.is_none_or(|at| at <= now)
    })
}

/// When something falls due with no further change in etcd.
pub(crate) fn next_time(view: &View, collection: &CollectionName, now: Timestamp) -> Option<Timestamp> {
    let expiry =
        view.spec(collection).zip(view.state(collection)).and_then(|(spec, state)| generations::expiry(spec, state));
    view.requests_of(collection).filter_map(|(.., request)| request.again_at).chain(expiry).filter(|at| *at > now).min()
}

/// The requests that can never be carried out, each with the reason.
pub(crate) fn void_requests<'a>(view: &'a View, collection: &CollectionName) -> Vec<(&'a String, Revision, &'a str)> {
    let unknown = !view.specs.contains_key(collection) && view.claim(collection, Role::Sync).is_none();
    let why = |request: &'a Result<Request, String>| match request {
        Err(why) => Some(why.as_str()),
        Ok(request) if request.action == Action::Purge => None,
        // A late write still matters if the spec comes back.
        Ok(request) if request.action == Action::Recheck && view.states.contains_key(collection) => None,
        Ok(_) if unknown => Some("the collection has no spec"),
        Ok(request) => generations::objection(view, collection, request),
    };
    let all = view.requests.get(collection).into_iter().flatten();
    all.filter_map(|(id, entry)| Some((id, entry.modified, why(&entry.value)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::tests::view;

    fn due(keys: &[(&str, &str)]) -> bool {
        is_due(&view(keys), &"docs".parse().unwrap(), Role::Sync, "2027-01-01T00:00:00Z".parse().unwrap())
    }

    const SPEC: (&str, &str) = ("specs/docs", "table: db.t");
    const SYNCED: (&str, &str) = ("state/docs", r#"{"format_version": 1, "table": "db.t", "spec_revision": 1}"#);

    #[test]
    fn a_new_spec_starts_nothing_and_an_edited_one_syncs_again() {
        assert_eq!([due(&[SPEC]), due(&[SPEC, SYNCED]), due(&[SPEC, SYNCED, SPEC])], [false, false, true]);
        assert!(!due(&[SPEC, SYNCED, ("specs/docs", "{table: db.t, suspend: true}")]));
    }

    #[test]
    fn a_recheck_waits_for_its_time() {
        let at = |time| {
            due(&[SPEC, SYNCED, ("requests/docs/1", &format!(r#"{{"action": "recheck", "again_at": "{time}"}}"#))])
        };
        assert_eq!([at("2026-12-31T23:59:59Z"), at("2027-01-01T00:00:01Z")], [true, false]);
    }
}
