//! Whether the snapshots that a job depends on are synced.

use std::{collections::HashSet, sync::Mutex};

use icesync_api::{Fault, Job, JobId, JobStatus, Reason, Result, Revision, SnapshotRef};
use icesync_store::View;

use crate::{order, replica::Replica};

/// What is forgotten is looked up again.
const MAX_REMEMBERED: usize = 10_000;

/// A snapshot that is depended on, and when the job that depends on it was put: a branch's head moves.
pub(crate) type Dependency = (JobId, Revision);

/// The dependencies that were found synced, though no job vouches for them.
#[derive(Default)]
pub(crate) struct Dependencies(Mutex<HashSet<Dependency>>);

pub(crate) enum Standing {
    Met,
    /// On this one. If it has no open job, only the table can say whether it is synced.
    Waiting {
        on: Dependency,
        has_job: bool,
    },
    Broken(Fault),
}

impl Dependencies {
    pub(crate) fn standing(&self, view: &View, id: &JobId, job: &Job) -> Standing {
        let mut standing = Standing::Met;
        for other in &job.depends_on {
            let on = (other.clone(), job.put_at());
            let statuses: Vec<_> = view.jobs_at(other).map(|(_, entry)| entry.job.status).collect();
            if statuses.contains(&JobStatus::Failed) {
                let message = format!("it depends on `{other}`, which failed; mend that job, then put this one again");
                return Standing::Broken(Fault::stalled(Reason::DependencyFailed, message));
            }
            let has_job = statuses.iter().any(|status| !status.is_finished());
            let met = !has_job && (is_vouched_for(view, &on) || self.known().contains(&on));
            if !met && matches!(standing, Standing::Met) {
                standing = Standing::Waiting { on, has_job };
            }
        }
        if matches!(standing, Standing::Waiting { .. }) && is_on_cycle(view, id, job) {
            let message = "it depends on itself, directly or through other jobs; take an entry out of `depends_on`";
            return Standing::Broken(Fault::stalled(Reason::DependencyCycle, message));
        }
        standing
    }

    fn known(&self) -> std::sync::MutexGuard<'_, HashSet<Dependency>> {
        self.0.lock().expect("never poisoned")
    }
}

/// Whether finished jobs show that a dependency is synced. One for a branch says nothing of commits made after it
/// finished, nor one for a single collection of the others.
fn is_vouched_for(view: &View, (other, put_at): &Dependency) -> bool {
    let is_fixed = matches!(other.snapshot(), Some(SnapshotRef::Id(_)));
    let jobs: Vec<_> = view.jobs_at(other).filter(|(_, entry)| is_fixed || entry.modified > *put_at).collect();
    let mut specified = view.collections_of(other.table()).filter(|name| view.specs.contains_key(name));
    jobs.iter().any(|(id, _)| *id == other)
        || (!jobs.is_empty()
            && specified.all(|name| jobs.iter().any(|(_, entry)| entry.job.results.contains_key(name))))
}

/// Asks the table whether every collection over it has the snapshot, and remembers if so.
pub(crate) async fn look_up(replica: &Replica, dependency: Dependency) -> Result<()> {
    let id = &dependency.0;
    let synced: Option<Vec<_>> = {
        let view = replica.mirror.view();
        let targets = view.targets(id, &Job::default()).unwrap_or_default();
        targets.iter().map(|name| Some((view.spec(name)?.clone(), view.state(name)?.clone()))).collect()
    };
    let (Some(synced), Some(asked)) = (synced.filter(|synced| !synced.is_empty()), id.snapshot()) else {
        return Ok(());
    };
    let table = replica.engine.table(id.table()).await?;
    for (spec, state) in synced {
        let lineage = table.lineage(&spec.branch)?;
        let snapshot = order::resolve(&table, &spec.branch, &lineage, &asked, state.live.snapshot.as_slice())?;
        if !order::is_searchable(&table, &lineage, &state.live, snapshot) {
            return Ok(());
        }
    }
    let mut known = replica.dependencies.known();
    if known.len() >= MAX_REMEMBERED {
        known.clear();
    }
    known.insert(dependency);
    Ok(())
}

fn is_on_cycle(view: &View, start: &JobId, job: &Job) -> bool {
    let mut visited = HashSet::new();
    let mut next: Vec<_> = job.depends_on.iter().collect();
    while let Some(dependency) = next.pop() {
        for (id, entry) in view.jobs_at(dependency).filter(|(_, entry)| !entry.job.status.is_finished()) {
            if id == start {
                return true;
            }
            if visited.insert(id) {
                next.extend(&entry.job.depends_on);
            }
        }
    }
    false
}
