//! Which snapshot to publish. Order comes from the table's history, never from ids or arrival.

use icesync_api::{Fault, Generation, Reason, Result, SnapshotId, SnapshotRef};
use icesync_lake::{Lineage, Place, Table};

/// The snapshot that a job asks for, if it may be published from `branch`. `held` are snapshots that the collection
/// is known to have had, which may since have expired without a trace in the table.
pub fn resolve(
    table: &Table,
    branch: &str,
    lineage: &Lineage,
    asked: &SnapshotRef,
    held: &[SnapshotId],
) -> Result<Option<SnapshotId>> {
    let name = table.name();
    let refuse = |message: String| Err(Fault::stalled(Reason::UnknownSnapshot, message));
    let id = match asked {
        SnapshotRef::Id(id) => *id,
        SnapshotRef::Name(reference) if reference == branch => return Ok(lineage.head()),
        SnapshotRef::Name(reference) => match table.reference(reference) {
            Some(id) => id,
            None => {
                return refuse(format!(
                    "`{name}` has no branch or tag `{reference}`; submit a snapshot id, or `{branch}`"
                ));
            }
        },
    };
    match lineage.place(id) {
        Place::Ancestor { .. } | Place::Gone => Ok(Some(id)),
        _ if held.contains(&id) => Ok(Some(id)),
        Place::Staged => refuse(format!(
            "the snapshot {id} of `{name}` is not on the branch `{branch}`; publish it there and put the job again, or \
             change the spec's `branch`"
        )),
        Place::Unknown => {
            let head = lineage.head().map_or("has no snapshot yet".into(), |head| format!("is at {head}"));
            refuse(format!(
                "`{name}` has no snapshot {id}, and `{branch}` {head}; submit a committed snapshot, or `{branch}`"
            ))
        }
    }
}

/// The newest of `snapshots`. One that has left the branch stands for its head, as does having none at all: going back
/// to an older one could bring back a deleted row.
pub fn target(lineage: &Lineage, snapshots: impl IntoIterator<Item = SnapshotId>) -> Option<SnapshotId> {
    let newest = snapshots.into_iter().map(|id| depth(lineage, id).unwrap_or(0)).min().unwrap_or(0);
    lineage.ancestors().get(newest).map(|snapshot| snapshot.id)
}

/// Whether a collection was synced to `snapshot` or a later one.
pub fn is_searchable(table: &Table, lineage: &Lineage, generation: &Generation, snapshot: Option<SnapshotId>) -> bool {
    if generation.table_uuid != Some(table.uuid()) || generation.synced_at.is_none() {
        return false;
    }
    let Some(asked) = snapshot.filter(|_| generation.snapshot != snapshot) else { return true };
    let Some(synced) = generation.snapshot.and_then(|id| depth(lineage, id)) else { return false };
    match lineage.place(asked) {
        Place::Ancestor { depth } => synced <= depth,
        Place::Gone => synced == 0,
        Place::Staged | Place::Unknown => false,
    }
}

fn depth(lineage: &Lineage, id: SnapshotId) -> Option<usize> {
    if let Place::Ancestor { depth } = lineage.place(id) { Some(depth) } else { None }
}
