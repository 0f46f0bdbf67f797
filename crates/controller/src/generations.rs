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
        return view.claim(collection, Role::Rebuild).is_none().then_some(Step::Purge);
    }
    let (spec, state) = (view.spec(collection).filter(|spec| !spec.suspend)?, view.state(collection)?);
    let asked = |action| {
        view.requests_of(collection).map(|(.., request)| request).filter(move |request| request.action == action)
    };
    if let Some(expiry) = expiry(spec, state) {
        if asked(Action::Rollback).next().is_some() {
            return Some(Step::Rollback);
        }
        if expiry <= now {
            return Some(Step::Drop(Slot::Retired));
        }
    }
    let rebuild = state.rebuild.as_ref().filter(|rebuild| rebuild.phase.is_built())?;
    if !is_wanted(spec, state) {
        return Some(Step::Drop(Slot::Rebuild));
    }
    if rebuild.spec_revision != view.specs[collection].modified {
        return Some(Step::Reopen);
    }
    let allowed = match rebuild.phase {
        RebuildPhase::Ready => spec.promote == Promote::Auto || asked(Action::Promote).next().is_some(),
        _ => asked(Action::Promote).any(|request| request.force),
    };
    // There is room for one retired collection.
    let step = if state.retired.is_some() { Step::Drop(Slot::Retired) } else { Step::Promote };
    (allowed && is_level(&rebuild.generation, state)).then_some(step)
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
        Action::Rollback if state.retired.is_none() => Some("there is no earlier collection to go back to"),
        Action::Promote if state.live.model.as_ref().is_none_or(|model| spec.names(model)) => {
            Some("there is no rebuild")
        }
        Action::Promote if blocked && !request.force => Some("the canary queries block it, and it is not forced"),
        _ => None,
    }
}
