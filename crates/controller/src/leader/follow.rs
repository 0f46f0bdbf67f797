//! Submits a job whenever a followed branch moves.

use std::{collections::HashMap, sync::Arc, time::Duration};

use icesync_api::{CollectionName, JobId, JobStatus, Key, Result, SnapshotRef, Spec};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Office;
use crate::freshness::Subject;

const LOOK_FOR_SPECS: Duration = Duration::from_millis(500);
/// Through an outage each commit would leave a job. The newest covers the rest, so older ones are withdrawn.
const MAX_OPEN_JOBS: usize = 16;
const BODY: &str = "{\"submitted_by\": \"follow\"}";

pub(super) async fn run(office: &Office) {
    let mut followers: HashMap<CollectionName, (Arc<Spec>, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let read = {
            let view = office.replica.mirror.view();
            followers.retain(|name, (spec, _)| view.spec(name) == Some(spec));
            for (name, spec) in
                view.specs.iter().filter_map(|(name, entry)| Some((name, entry.value.spec.as_ref().ok()?)))
            {
                let Some(every) = spec.follow.and_then(|every| every.if_on()).filter(|_| !spec.suspend) else {
                    continue;
                };
                followers.entry(name.clone()).or_insert_with(|| {
                    let task = tokio::spawn(follow(office.clone(), name.clone(), spec.clone(), every));
                    (spec.clone(), AbortOnDropHandle::new(task))
                });
            }
            view.revision
        };
        sleep(LOOK_FOR_SPECS).await;
        office.replica.mirror.until(|view| (view.revision != read).then_some(())).await;
    }
}

async fn follow(office: Office, collection: CollectionName, spec: Arc<Spec>, every: Duration) {
    let (mut reported, mut tried) = (None, None);
    loop {
        match poll(&office, &collection, &spec, &mut tried).await {
            Ok(()) => reported = None,
            Err(fault) => {
                office.replica.metrics.fault(fault.reason());
                if reported.as_ref() != Some(&fault) {
                    tracing::warn!(%collection, error = %reported.insert(fault), "cannot follow the table");
                }
            }
        }
        sleep(every).await;
    }
}

/// `tried` is the table and schema when a job was last put. One that failed is put again only if they are others now.
async fn poll(
    office: &Office,
    collection: &CollectionName,
    spec: &Spec,
    tried: &mut Option<(String, i32)>,
) -> Result<()> {
    let replica = &office.replica;
    // Read first: a state that is newer than the table's head would look like a rollback.
    let (state, subject) = {
        let view = replica.mirror.view();
        (view.state(collection).cloned(), Subject::of(&view, collection))
    };
    let table = replica.engine.table(&spec.table).await;
    replica.lookout.seen().record(subject.into_iter().collect(), &table);
    let table = table?;
    let head = table.lineage(&spec.branch)?.head();
    let shape = (table.uuid(), table.schema_id());
    let is_synced = state.as_ref().is_some_and(|state| {
        (state.live.snapshot, state.live.table_uuid.as_ref(), state.schema_id) == (head, Some(&shape.0), Some(shape.1))
            && state.live.furthest() == head
    });
    let id = JobId::new(
        &spec.table,
        &head.map_or_else(|| SnapshotRef::Name(spec.branch.clone()), SnapshotRef::Id),
        Some(collection),
    );
    let (modified, withdrawn) = {
        let view = replica.mirror.view();
        let job = view.jobs.get(&id);
        let wanted = job.is_none_or(|entry| match entry.job.status {
            JobStatus::Failed => tried.as_ref() != Some(&shape),
            status => status.is_finished(),
        });
        if is_synced || !wanted || view.state(collection) != state.as_ref() && job.is_some() {
            return Ok(());
        }
        let ours = view.open_jobs_of(&spec.table).filter(|(other, entry)| {
            other.collection() == Some(collection.as_str())
                && entry.job.other.get("submitted_by").is_some_and(|by| by == "follow")
                && **other != id
        });
        let ours: Vec<_> = ours.collect();
        let oldest = ours.iter().min_by_key(|(_, entry)| entry.job.put_at()).filter(|_| ours.len() >= MAX_OPEN_JOBS);
        (job.map(|entry| entry.modified).unwrap_or_default(), oldest.map(|(id, _)| Key::Job((*id).clone())))
    };
    let key = Key::Job(id);
    let written = office
        .write(|guard| {
            withdrawn
                .into_iter()
                .fold(guard.if_unchanged(key.clone(), modified).put(key, BODY.into()), |all, old| all.delete(old))
        })
        .await;
    if written {
        *tried = Some(shape);
    }
    Ok(())
}
