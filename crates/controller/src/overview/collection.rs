//! One collection's line in the overview.

use icesync_api::{
    CollectionName, Condition, ConditionKind, Fault, Interval, Model, Progress, Reason, Role, SnapshotId, State,
    Verified,
};
use icesync_store::View;
use jiff::Timestamp;
use serde::Serialize;

use super::{Backlog, RebuildSummary, RetiredSummary};
use crate::Lag;

#[derive(Clone, Debug, Serialize)]
pub struct CollectionSummary {
    pub name: CollectionName,
    pub table: String,
    pub health: Health,
    /// Why it has that health.
    pub reason: Option<Reason>,
    pub message: Option<String>,
    /// The condition that is true, as stored.
    pub condition: Option<Condition>,
    /// The synced snapshot.
    pub snapshot: Option<SnapshotId>,
    pub committed_at: Option<Timestamp>,
    pub synced_at: Option<Timestamp>,
    /// Null until its table has been looked at.
    pub lag: Option<Lag>,
    /// Unfinished jobs.
    pub backlog: u64,
    pub work: Option<Work>,
    pub rows_set_aside: u64,
    pub verified: Option<Verified>,
    pub suspended: bool,
    /// Why its spec was refused.
    pub spec_error: Option<String>,
    pub branch: Option<String>,
    pub group: Option<String>,
    pub follow: Option<Interval>,
    pub model: Option<Model>,
    /// Chroma's UUID for the live collection.
    pub collection_id: Option<String>,
    pub rebuild: Option<RebuildSummary>,
    pub retired: Option<RetiredSummary>,
}

/// One word for a collection, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Health {
    /// A person must act.
    Stalled,
    /// Work is held up by an outage, a dependency or the lack of a replica, and goes on by itself afterwards.
    Waiting,
    /// The table has commits that no job has asked for, or a run was cancelled.
    Behind,
    Syncing,
    Suspended,
    /// Its spec was deleted, so it is left as it is.
    Unmanaged,
    /// It has a spec, and has had no job.
    New,
    Ready,
}

/// A claim that is held.
#[derive(Clone, Debug, Serialize)]
pub struct Work {
    pub node: String,
    pub since: Timestamp,
    pub progress: Option<Progress>,
    /// How much of the current phase is done, from 0 to 1.
    pub ratio: Option<f64>,
}

impl CollectionSummary {
    pub(super) fn new(view: &View, name: &CollectionName, backlog: Backlog, lag: Option<Lag>) -> Self {
        let (spec, none) = (view.spec(name), State::default());
        let state = view.state(name).map_or(&none, |state| state);
        let refusal = view.specs.get(name).and_then(|entry| entry.value.spec.as_ref().err());
        let damage = view.states.get(name).and_then(|entry| entry.value.as_ref().err());
        let mut summary = Self {
            name: name.clone(),
            table: view.table_of(name).into(),
            health: Health::Ready,
            reason: None,
            message: None,
            condition: state.condition().cloned(),
            snapshot: state.live.snapshot,
            committed_at: state.live.committed_at,
            synced_at: state.live.synced_at,
            lag,
            backlog: backlog.jobs,
            work: Work::of(view, name, Role::Sync),
            rows_set_aside: state.live.rows_set_aside,
            verified: state.verified.clone(),
            suspended: spec.is_some_and(|spec| spec.suspend),
            spec_error: refusal.map(Fault::to_string),
            branch: spec.map(|spec| spec.branch.clone()),
            group: spec.map(|spec| spec.group.clone()),
            follow: spec.and_then(|spec| spec.follow).filter(|every| every.if_on().is_some()),
            model: state.live.model.clone(),
            collection_id: state.live.collection_id.clone(),
            rebuild: RebuildSummary::of(view, name, state),
            retired: RetiredSummary::of(view, name, state),
        };
        let (health, reason, message) = match refusal.or(damage) {
            Some(fault) => (Health::Stalled, Some(fault.reason()), Some(fault.to_string())),
            None if spec.is_none() => (Health::Unmanaged, None, Some("it has no spec, and is left as it is".into())),
            None => summary.judge(view, &backlog),
        };
        (summary.health, summary.reason, summary.message) = (health, reason, message.filter(|it| !it.is_empty()));
        summary
    }

    fn judge(&self, view: &View, backlog: &Backlog) -> (Health, Option<Reason>, Option<String>) {
        let because = |health, condition: &Condition| (health, Some(condition.reason), Some(condition.message.clone()));
        let is_behind = self.lag.as_ref().is_some_and(|lag| lag.unsynced_commits > 0);
        let is_edited = view.state(&self.name).is_some_and(|it| it.spec_revision != view.specs[&self.name].modified);
        let held = backlog.held.filter(|_| self.work.is_none());
        let is_due = self.backlog > 0 || is_edited || (is_behind && self.follow.is_some());
        let is_served = view.members.values().any(|member| self.group.as_ref() == Some(&member.value.group));
        match (&self.condition, held) {
            _ if self.suspended => (Health::Suspended, Some(Reason::Suspended), None),
            (Some(it), _) if it.kind == ConditionKind::Stalled => because(Health::Stalled, it),
            (Some(it), _) if it.kind == ConditionKind::Reconciling && it.reason != Reason::Syncing => {
                because(Health::Waiting, it)
            }
            (_, Some(job)) => (Health::Waiting, job.reason, job.last_error.clone()),
            _ if self.work.is_some() => (Health::Syncing, Some(Reason::Syncing), None),
            _ if let Some(fault) = self.lag.as_ref().and_then(|lag| lag.fault.as_ref()) => {
                let health = if matches!(fault, Fault::Stalled { .. }) { Health::Stalled } else { Health::Waiting };
                (health, Some(fault.reason()), Some(fault.to_string()))
            }
            _ if is_due && !is_served => {
                let group = self.group.as_deref().unwrap_or_default();
                (Health::Waiting, Some(Reason::NoReplica), Some(format!("no replica serves the group `{group}`")))
            }
            _ if is_due => (Health::Syncing, Some(Reason::Syncing), None),
            (None, _) if view.state(&self.name).is_none() => {
                (Health::New, None, Some("no job has synced it yet".into()))
            }
            (None | Some(Condition { kind: ConditionKind::Reconciling, .. }), _) => {
                (Health::Behind, None, Some("its last run did not finish".into()))
            }
            _ if is_behind => (Health::Behind, None, Some("the table has commits that no job has asked for".into())),
            (Some(it), _) => because(Health::Ready, it),
        }
    }
}

impl Work {
    pub(super) fn of(view: &View, name: &CollectionName, role: Role) -> Option<Self> {
        let claim = view.claim(name, role)?.value.as_ref()?;
        let counted = claim.progress.as_ref().filter(|progress| progress.rows_total > 0);
        let ratio = counted.map(|progress| (progress.rows_done as f64 / progress.rows_total as f64).min(1.0));
        Some(Self { node: claim.node.clone(), since: claim.since, progress: claim.progress.clone(), ratio })
    }
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
