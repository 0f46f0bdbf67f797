//! The collections that stand beside a live one: how far a rebuild is, what it has cost and what it waits for.

use icesync_api::{CollectionName, Counts, Model, Promote, Rebuild, RebuildPhase, Role, SnapshotId, State};
use icesync_store::View;
use jiff::Timestamp;
use serde::Serialize;

use super::Work;
use crate::{generations, slot::is_level};

#[derive(Clone, Debug, Serialize)]
pub struct RebuildSummary {
    /// Its name in Chroma until it goes live.
    pub name: String,
    pub phase: RebuildPhase,
    pub model: Option<Model>,
    pub started_at: Timestamp,
    /// The share of the rows that it has, from 0 to 1.
    pub ratio: f64,
    pub cost: Counts,
    /// Why it is not going on, or not live yet. Null while it is being worked on.
    pub wait: Option<Wait>,
    /// The same, in a sentence.
    pub waiting_for: Option<String>,
    pub work: Option<Work>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Wait {
    InvalidSpec,
    Suspended,
    /// A person must act before it can be built.
    Stalled,
    /// A service is down or throttles it, and it goes on by itself.
    HeldUp,
    Canaries,
    Promotion,
    CatchingUp,
    NoReplica,
}

#[derive(Clone, Debug, Serialize)]
pub struct RetiredSummary {
    /// Its name in Chroma.
    pub name: String,
    pub model: Option<Model>,
    pub snapshot: Option<SnapshotId>,
    pub retired_at: Timestamp,
    /// When its rollback window ends.
    pub dropped_at: Option<Timestamp>,
    /// Why it lags behind the live collection.
    pub message: Option<String>,
}

impl RebuildSummary {
    pub(super) fn of(view: &View, name: &CollectionName, state: &State) -> Option<Self> {
        let (rebuild, work) = (state.rebuild.as_ref()?, Work::of(view, name, Role::Rebuild));
        let progress = work.as_ref().and_then(|work| work.progress.clone()).unwrap_or_default();
        let is_filled = rebuild.phase.is_built() || rebuild.generation.synced_at.is_some();
        let mut cost = rebuild.cost;
        cost += progress.counts;
        let share = match rebuild.rows_total.max(progress.rows_to_embed()) {
            0 if progress.rows_total == 0 => 0.0,
            // Vectors that need no embedder are written while comparing.
            0 => cost.rows_changed as f64 / progress.rows_total as f64,
            total => cost.rows_changed as f64 / total as f64,
        };
        let (wait, waiting_for) = wait(view, name, state, rebuild).unzip();
        Some(Self {
            name: rebuild.name.clone(),
            phase: rebuild.phase,
            model: rebuild.generation.model.clone(),
            started_at: rebuild.started_at,
            ratio: if is_filled { 1.0 } else { share.min(0.99) },
            cost,
            wait,
            waiting_for,
            work,
        })
    }
}

fn wait(view: &View, name: &CollectionName, state: &State, rebuild: &Rebuild) -> Option<(Wait, String)> {
    let Some(spec) = view.spec(name) else {
        return Some((Wait::InvalidSpec, "the collection has no valid spec".into()));
    };
    let said = rebuild.message.clone().unwrap_or_default();
    Some(match rebuild.phase {
        _ if spec.suspend => {
            (Wait::Suspended, format!("the collection is suspended; `icesync resume {name}` lets it go on"))
        }
        RebuildPhase::Stalled => (Wait::Stalled, said),
        RebuildPhase::Blocked => (Wait::Canaries, said),
        _ if !said.is_empty() => (Wait::HeldUp, said),
        RebuildPhase::Ready if spec.promote == Promote::Manual => {
            (Wait::Promotion, format!("it is built and verified; `icesync promote {name}` makes it live"))
        }
        RebuildPhase::Ready if !is_level(&rebuild.generation, state) => {
            (Wait::CatchingUp, "it is catching up with the live collection".into())
        }
        RebuildPhase::Building if view.claim(name, Role::Rebuild).is_none() => {
            (Wait::NoReplica, format!("no replica of the group `{}` has taken it up yet", spec.group))
        }
        _ => return None,
    })
}

impl RetiredSummary {
    pub(super) fn of(view: &View, name: &CollectionName, state: &State) -> Option<Self> {
        let retired = state.retired.as_ref()?;
        Some(Self {
            name: retired.name.clone(),
            model: retired.generation.model.clone(),
            snapshot: retired.generation.snapshot,
            retired_at: retired.retired_at,
            dropped_at: view.spec(name).and_then(|spec| generations::expiry(spec, state)),
            message: retired.message.clone(),
        })
    }
}
