//! Carries out the differences of one batch of rows: first all that needs no embedder, then the rest.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use icesync_api::{Counts, Fault, Hash, Reason, Result, RowId};
use icesync_chroma::{Collection, Include, Operation};
use icesync_embed::{Embedder, Ticket};
use icesync_lake::{Fresh, Group};
use icesync_records::SetAside;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    Change, Ledger, Origin, ROW, RowDiff,
    compare::{Comparison, Lookup},
    diff::hash_of,
    writer::Writer,
};

/// With a slow model, rows are written as they become ready rather than when their whole batch is.
const WRITE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Mender {
    pub(crate) writer: Writer,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) fresh: Fresh,
    /// A collection with vectors of the same model, from which they are copied rather than made again.
    pub(crate) donor: Option<Collection>,
}

#[derive(Default)]
pub(crate) struct Mended {
    /// The rows that still need the embedder.
    pub(crate) waiting: Vec<Group>,
    /// Why, if the embedder failed.
    pub(crate) blocked: Option<Fault>,
    /// The ids of the records that the batch's rows have now.
    pub(crate) records: Vec<String>,
    pub(crate) rows_changed: u64,
}

enum Embedded {
    Ready(RowDiff),
    Refused(RowId, SetAside),
    Blocked(Fault),
}

impl Mender {
    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("never poisoned")
    }

    /// With `until`, it also waits for embeddings, until that is cancelled. Writes are never cut short.
    pub(crate) async fn mend(
        &self,
        groups: Vec<Group>,
        comparison: &Comparison,
        until: Option<&CancellationToken>,
    ) -> Result<Mended> {
        let (groups, mut diffs): (Vec<_>, Vec<_>) = comparison.rows(groups, &self.fresh).await?.into_iter().unzip();
        self.reuse_vectors(&mut diffs, comparison, until.is_some()).await?;

        let mut mended = Mended::default();
        let restricted = groups.iter().zip(&diffs).filter(|(_, diff)| diff.access_changed);
        let restricted: Vec<_> = restricted.map(|(group, _)| group.clone()).collect();
        let (mut now, mut done, mut later) = (Vec::new(), Vec::new(), Vec::new());
        for (group, mut diff) in groups.into_iter().zip(diffs) {
            let (start, changed) = (now.len(), !diff.changes.is_empty());
            if diff.texts_to_embed().next().is_none() {
                now.append(&mut diff.changes);
                mended.records.extend(records_after(&diff, &now[start..]));
                done.push((diff, changed));
            } else {
                take_urgent(&mut diff, &mut now);
                mended.records.extend(records_after(&diff, &now[start..]));
                later.push((group, diff));
            }
        }
        let embedder = until.zip(self.writer.source.embedder.as_ref()).filter(|_| !later.is_empty());
        // Ordered before the cheap writes, so that the two overlap.
        let tickets = embedder.map(|(until, embedder)| (until, self.order(embedder, &later)));
        let applied = self.apply(now, done, Vec::new(), 0).await;
        if applied.as_ref().is_err_and(|fault| comparison.calls_for_withdrawal(fault)) {
            self.withdraw(restricted, comparison).await?;
        }
        mended.rows_changed += applied?;
        match tickets {
            Some((until, tickets)) => self.write_as_embedded(later, tickets, until, &mut mended).await?,
            None => mended.waiting = later.into_iter().map(|(group, _)| group).collect(),
        }
        Ok(mended)
    }

    /// Fetches the vectors that need not be made again. A hash that no longer matches sends its text to the embedder.
    async fn reuse_vectors(&self, diffs: &mut [RowDiff], comparison: &Comparison, embedding: bool) -> Result<()> {
        // A row that has to wait for the embedder anyway is compared again then.
        let due = |diff: &&mut RowDiff| embedding || diff.access_changed || diff.texts_to_embed().next().is_none();
        let mut changes: Vec<_> = diffs.iter_mut().filter(due).flat_map(|diff| &mut diff.changes).collect();
        let moved = |change: &Change| if let Origin::Record(id) = &change.origin { Some(id.clone()) } else { None };
        copy_vectors(comparison.collection.as_ref(), &mut changes, moved).await?;
        let donated = |change: &Change| (change.origin == Origin::Embedder).then(|| change.record.id.clone());
        copy_vectors(self.donor.as_ref().filter(|_| embedding), &mut changes, donated).await
    }

    fn order(&self, embedder: &Embedder, rows: &[(Group, RowDiff)]) -> Vec<Ticket> {
        let changes = || rows.iter().flat_map(|(_, diff)| diff.texts_to_embed());
        let tickets = embedder.embed(&changes().map(|change| change.record.document.clone()).collect::<Vec<_>>());
        self.writer.carry.keep(changes().filter_map(|change| change.hash).zip(tickets.iter().cloned()));
        tickets
    }

    async fn write_as_embedded(
        &self,
        rows: Vec<(Group, RowDiff)>,
        tickets: Vec<Ticket>,
        until: &CancellationToken,
        mended: &mut Mended,
    ) -> Result<()> {
        // Recording the attempt takes about as long as a short embedding, so it is done meanwhile.
        self.writer.announce().await?;
        let mut tickets = tickets.into_iter();
        let mut groups = HashMap::new();
        let mut pending = FuturesUnordered::new();
        for (group, diff) in rows {
            let own = tickets.by_ref().take(diff.texts_to_embed().count()).collect();
            groups.insert(diff.row.clone(), group);
            pending.push(self.embedded(diff, own));
        }
        while !pending.is_empty() && mended.blocked.is_none() && !until.is_cancelled() {
            let (mut changes, mut done, mut refused, mut made) = (Vec::new(), Vec::new(), Vec::new(), 0);
            let deadline = Instant::now() + WRITE_EVERY;
            loop {
                let next = tokio::select! {
                    biased;
                    next = pending.next() => next,
                    () = until.cancelled() => None,
                    () = sleep_until(deadline) => None,
                };
                match next {
                    Some((Embedded::Ready(mut diff), paid_for)) => {
                        made += paid_for;
                        groups.remove(&diff.row);
                        changes.append(&mut diff.changes);
                        done.push((diff, true));
                    }
                    Some((Embedded::Refused(row, why), _)) => {
                        groups.remove(&row);
                        refused.push((row, why));
                    }
                    Some((Embedded::Blocked(fault), _)) => mended.blocked = Some(fault),
                    None => break,
                }
            }
            mended.rows_changed += self.apply(changes, done, refused, made).await?;
        }
        mended.waiting = groups.into_values().collect();
        Ok(())
    }

    /// Waits for a row's vectors. It also says how many of them were paid for here.
    async fn embedded(&self, mut diff: RowDiff, tickets: Vec<Ticket>) -> (Embedded, u64) {
        let mut made = 0;
        let changes = diff.changes.iter_mut().filter(|change| change.origin == Origin::Embedder);
        for (change, ticket) in changes.zip(tickets) {
            let vector = match ticket.wait().await {
                Ok(Ok(vector)) => vector,
                Ok(Err(refusal)) => {
                    let why = SetAside { reason: Reason::EmbedderRefused, message: refusal.message };
                    return (Embedded::Refused(change.row.clone(), why), made);
                }
                Err(fault) => return (Embedded::Blocked(fault), made),
            };
            if let Some(tokens) = ticket.take_cost() {
                made += 1;
                self.writer.carry.count(Counts { texts_embedded: 1, tokens, ..Counts::default() });
            }
            let dimension = self.writer.dimension.load(Relaxed);
            if dimension != 0 && vector.len() != dimension {
                self.writer.carry.paid().retain(|hash, _| Some(*hash) != change.hash);
                return (Embedded::Blocked(wrong_dimension(vector.len(), dimension)), made);
            }
            change.record.vector = vector;
        }
        (Embedded::Ready(diff), made)
    }

    /// Writes changes, and books the rows that they finish. `made` of their vectors were paid for. It gives the number
    /// of rows that changed.
    async fn apply(
        &self,
        changes: Vec<Change>,
        done: Vec<(RowDiff, bool)>,
        mut refused: Vec<(RowId, SetAside)>,
        made: u64,
    ) -> Result<u64> {
        // A row's surplus chunks go after its upsert, so that it is never missing. All other deletes go first.
        let replaced: std::collections::HashSet<_> = changes
            .iter()
            .filter(|change| change.operation == Operation::Upsert)
            .map(|change| change.row.clone())
            .collect();
        let is_surplus = |change: &Change| change.operation == Operation::Delete && replaced.contains(&change.row);
        let (surplus, changes): (Vec<_>, Vec<_>) = changes.into_iter().partition(is_surplus);
        for operation in [Operation::Delete, Operation::Update, Operation::Upsert] {
            refused.extend(self.writer.write(operation, &changes).await?);
        }
        self.writer.write(Operation::Delete, &surplus).await?;
        let removed = self.remove(&refused).await?;

        let mut paid = self.writer.carry.paid();
        changes.iter().filter_map(|change| change.hash).for_each(|hash| drop(paid.remove(&hash)));
        let (mut ledger, snapshot) = (self.ledger(), self.writer.attempt.snapshot);
        let (mut rows_changed, mut wanted) = (removed, 0);
        for (diff, changed) in done {
            rows_changed += u64::from(changed);
            wanted += diff.wanted as u64;
            match diff.set_aside {
                Some(why) => ledger.set_aside(&diff.row, why, diff.rows, snapshot),
                None => ledger.clear(&diff.row),
            }
        }
        refused.into_iter().for_each(|(row, why)| ledger.set_aside(&row, why, 1, snapshot));
        let texts_avoided = wanted.saturating_sub(made);
        self.writer.carry.count(Counts { rows_changed, texts_avoided, ..Counts::default() });
        Ok(rows_changed)
    }

    /// Deletes those of the rows that still have their old `access`, which must not last until a person has acted.
    async fn withdraw(&self, groups: Vec<Group>, comparison: &Comparison) -> Result<()> {
        let rows = Comparison { lookup: Lookup::ByRow, ..comparison.clone() }.rows(groups, &self.fresh).await?;
        let exposed = rows.iter().map(|(_, diff)| diff).filter(|diff| diff.access_changed);
        let deletes = exposed.flat_map(|diff| diff.held.iter().map(|id| Change::delete(&diff.row, id, None)));
        self.writer.write(Operation::Delete, &deletes.collect::<Vec<_>>()).await.map(drop)
    }

    /// Removes every record of rows that a service refused, and says how many of the rows had any.
    async fn remove(&self, refused: &[(RowId, SetAside)]) -> Result<u64> {
        if refused.is_empty() {
            return Ok(0);
        }
        let collection = self.writer.announce().await?;
        let mut rows: Vec<_> = refused.iter().map(|(row, _)| row.as_str()).collect();
        rows.sort_unstable();
        rows.dedup();
        let held = collection.get_where(ROW, &rows, Include::Metadata).await?;
        let delete = |stored| Some(Change::delete(&crate::diff::row_of(stored)?, &stored.id, hash_of(stored)));
        let deletes: Vec<_> = held.iter().filter_map(delete).collect();
        self.writer.write(Operation::Delete, &deletes).await?;
        Ok(rows.iter().filter(|row| deletes.iter().any(|change| change.row.as_str() == **row)).count() as u64)
    }
}

/// Moves to `now` what must not wait for a row's embeddings. After a change of access that is everything else, and
/// the records that are to be embedded again are deleted, so that neither old readers nor old text outlive it.
fn take_urgent(diff: &mut RowDiff, now: &mut Vec<Change>) {
    let revoked = diff.access_changed;
    now.extend(diff.changes.extract_if(.., |change| {
        change.operation == Operation::Update || (revoked && change.origin != Origin::Embedder)
    }));
    for change in diff.changes.iter_mut().filter(|change| revoked && change.exists) {
        now.push(Change::delete(&change.row, &change.record.id, change.old_hash.take()));
        change.exists = false;
    }
}

/// The ids of a row's records once `written` is carried out.
fn records_after(diff: &RowDiff, written: &[Change]) -> impl Iterator<Item = String> + use<> {
    let mut ids: std::collections::HashSet<_> = diff.held.iter().cloned().collect();
    for change in written {
        match change.operation {
            Operation::Delete => ids.remove(&change.record.id),
            Operation::Upsert | Operation::Update => ids.insert(change.record.id.clone()),
        };
    }
    ids.into_iter()
}

/// Gives each change for which `id_of` names a record of `collection` the vector of that record, if it is of the same
/// text. The others are left to the embedder.
async fn copy_vectors(
    collection: Option<&Collection>,
    changes: &mut [&mut Change],
    id_of: impl Fn(&Change) -> Option<String>,
) -> Result<()> {
    let mut ids: Vec<_> = changes.iter().filter_map(|change| id_of(change)).collect();
    let Some(collection) = collection.filter(|_| !ids.is_empty()) else { return Ok(()) };
    ids.sort_unstable();
    ids.dedup();
    let found = match collection.get(&ids, Include::Everything).await {
        // A donor may be dropped at any time.
        Err(icesync_chroma::Error::NotFound(_)) => Vec::new(),
        found => found?,
    };
    let vectors: HashMap<Hash, Arc<[f32]>> =
        found.into_iter().filter_map(|stored| Some((hash_of(&stored)?, stored.vector?.into()))).collect();
    for change in changes.iter_mut().filter(|change| id_of(change).is_some()) {
        match change.hash.and_then(|hash| vectors.get(&hash)) {
            Some(vector) => (change.origin, change.record.vector) = (Origin::Settled, vector.clone()),
            None => change.origin = Origin::Embedder,
        }
    }
    Ok(())
}

fn wrong_dimension(given: usize, held: usize) -> Fault {
    let message = format!(
        "the embedder gave a vector of {given} dimensions, and the collection's have {held}; check which model its \
         server runs"
    );
    Fault::failed(Reason::EmbedderRefused, message)
}
