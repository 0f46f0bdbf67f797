//! Turns a collection's backlog into runs that head for one snapshot.

use std::{collections::BTreeMap, sync::Arc};

use icesync_api::{Fault, Job, JobId, Outcome, Reason, Result, SnapshotId, SnapshotRef, Spec};
use icesync_engine::{Carry, Ledger, Run, Site};
use icesync_lake::Table;

use crate::{
    gate::ClaimGate,
    hold::{Edit, Hold},
    order,
    slot::Slot,
};

/// The snapshot that each job asks for.
pub(crate) type Asked = BTreeMap<JobId, Option<SnapshotId>>;

/// Resolves the taken jobs, and gives those that cannot be published their outcome at once.
pub(crate) async fn resolve_jobs(hold: &Hold, table: &Table, branch: &str) -> Result<Asked> {
    let lineage = table.lineage(branch)?;
    let live = hold.state().live;
    let held: Vec<_> = live.attempts.iter().filter_map(|attempt| attempt.snapshot).chain(live.snapshot).collect();
    let (mut asked, mut outcomes) = (Asked::new(), BTreeMap::new());
    for (id, entry) in hold.jobs() {
        let Some(reference) = id.snapshot() else { continue };
        match order::resolve(table, branch, &lineage, &reference, &held) {
            Ok(snapshot) => drop(asked.insert(id, snapshot)),
            Err(_) if entry.job.target(&id).is_none() && is_for_a_sibling(hold, table, &reference) => {
                outcomes.insert(id, Outcome::idle(live.snapshot, Reason::OtherBranch));
            }
            Err(fault) => {
                tracing::warn!(job = %id, error = %fault, "the job failed");
                outcomes.insert(id, Outcome::failed(&fault));
            }
        }
    }
    if !outcomes.is_empty() {
        hold.commit(
            Edit::default()
                .jobs(&|id, job| outcomes.get(id).into_iter().for_each(|it| conclude(hold, id, job, it.clone()))),
        )
        .await?;
    }
    Ok(asked)
}

/// Whether another spec of the table is over a branch that has the snapshot.
fn is_for_a_sibling(hold: &Hold, table: &Table, reference: &SnapshotRef) -> bool {
    let view = hold.replica.mirror.view();
    let has_it = |spec: &Arc<Spec>| {
        table
            .lineage(&spec.branch)
            .and_then(|lineage| order::resolve(table, &spec.branch, &lineage, reference, &[]))
            .is_ok()
    };
    view.collections_of(&hold.table).filter_map(|name| view.spec(name)).any(has_it)
}

/// Gives a job this collection's outcome, which finishes it if no other collection's is missing.
pub(crate) fn conclude(hold: &Hold, id: &JobId, job: &mut Job, outcome: Outcome) {
    job.results.insert(hold.collection.clone(), outcome);
    job.processing_node = Some(hold.replica.node.clone());
    job.attempts = job.attempts.max(1);
    let targets = hold.replica.mirror.view().targets(id, job).unwrap_or_default();
    job.conclude(&targets);
}

/// Looks at one of the collection's generations, and binds the spec to it. Nothing is written.
pub(crate) async fn open(hold: &Arc<Hold>, slot: Slot, table: &Table, carry: Arc<Carry>) -> Result<Run> {
    let (engine, spec, state) = (&hold.replica.engine, hold.spec()?, hold.state());
    let gone = || Fault::stalled(Reason::ChromaRefused, "the collection is no longer in Chroma");
    let (name, generation) = slot.get(&hold.collection, &state).ok_or_else(gone)?;
    let mut site = Site::inspect(&engine.chroma, name, generation.clone(), &spec, table).await?;
    if slot == Slot::Rebuild && state.live.synced_at.is_some() {
        site = site.succeeding(&state.live);
    }
    if Slot::standbys(&state).contains(&slot) && site.model().is_none() {
        return Err(gone());
    }
    let source = engine.source(&spec, table, &state.field_ids_in(&table.uuid()), &site).await?;
    // Only the live collection has dead letters. The others count their rows.
    let ledger = match slot {
        Slot::Live => {
            let has_letters = generation.rows_set_aside > 0
                || !site.has_base(&source)
                || !generation.attempts.is_empty()
                || state.retired.is_some();
            let letters =
                if has_letters { hold.replica.store.dead_letters(&hold.collection).await? } else { BTreeMap::new() };
            Ledger::new(letters, generation.rows_unlisted, engine.config.max_dead_letters)
        }
        Slot::Rebuild | Slot::Retired => Ledger::new(BTreeMap::new(), generation.rows_set_aside, 0),
    };
    let gate = Arc::new(ClaimGate { hold: hold.clone(), slot });
    let is_another = |id: &&String| slot != Slot::Live && generation.collection_id.as_ref() != Some(id);
    let donor = state.donor(&source.model).filter(is_another).map(|id| engine.chroma.collection(id));
    Ok(Run::new(engine, name, site, source, table, gate, carry).with_ledger(ledger).with_donor(donor))
}
