//! The only place where records are written.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use icesync_api::{Attempt, Counts, Fault, Reason, Result, RowId};
use icesync_chroma::{Collection, Error, Operation};
use icesync_lake::Table;
use icesync_records::SetAside;
use tokio::sync::Mutex;

use crate::{
    Carry, Change, Engine, Gate, Site, Source,
    outbox::{Load, Outbox, Refusal, Room},
};

/// For a server that answers with an error now and then. Longer trouble ends the run, and the next one compares anew.
const PAUSES: [Duration; 3] = [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(500)];
const LONGEST_THROTTLE: Duration = Duration::from_secs(2);
/// So many records refused one by one, with none accepted, means that Chroma refuses everything.
const MAX_REFUSALS_IN_A_ROW: usize = 32;

pub(crate) struct Writer {
    pub(crate) engine: Arc<Engine>,
    pub(crate) gate: Arc<dyn Gate>,
    pub(crate) source: Arc<Source>,
    pub(crate) carry: Arc<Carry>,
    pub(crate) site: Mutex<Site>,
    /// The table and the attempt that the next write belongs to.
    pub(crate) table: Table,
    pub(crate) attempt: Attempt,
    /// The collection and the job, for the audit log.
    pub(crate) name: String,
    pub(crate) job: String,
    pub(crate) outbox: Outbox,
    /// The length of the collection's vectors, or 0 before the first.
    pub(crate) dimension: AtomicUsize,
    /// The records that Chroma has refused since it last accepted one.
    pub(crate) refusals: AtomicUsize,
}

impl Writer {
    pub(crate) async fn announce(&self) -> Result<Collection> {
        self.site.lock().await.announce(&*self.gate, &self.source, &self.table, self.attempt.clone()).await
    }

    /// Carries out those of the changes that have this operation, and gives the rows that Chroma will not take.
    pub(crate) async fn write(&self, operation: Operation, changes: &[Change]) -> Result<Vec<(RowId, SetAside)>> {
        let mut changes: Vec<_> = changes.iter().filter(|change| change.operation == operation).collect();
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let collection = self.announce().await?;
        if let Some(audit) = &self.engine.audit {
            audit.append(&self.name, self.attempt.snapshot, &self.job, &changes).await?;
        }
        if self.dimension.load(Relaxed) == 0 {
            commonest_dimension_first(&mut changes);
        }
        let mut parts = batches(&changes, self.engine.chroma.capacity().await?.of(operation));
        parts.reverse();

        // A refusal is of a whole request, so it is halved until what is too large fits or the bad records are alone.
        let (mut suspects, mut cleared) = (Vec::new(), 0);
        while let Some(part) = parts.pop() {
            match self.send(&collection, operation, part).await? {
                None => cleared = suspects.len(),
                Some(_) if part.len() > 1 => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
                Some(said)
                    if operation == Operation::Delete
                        || self.refusals.fetch_add(1, Relaxed) >= MAX_REFUSALS_IN_A_ROW =>
                {
                    return Err(refused(part[0], &said));
                }
                Some(said) => suspects.push((part[0], said)),
            }
        }
        // A record is bad only if it is refused again after Chroma has accepted another.
        if let Some((suspect, said)) = suspects.get(cleared) {
            let witness =
                changes.iter().find(|change| suspects.iter().all(|(suspect, _)| suspect.record.id != change.record.id));
            let is_sound = match witness {
                Some(witness) => self.send(&collection, operation, &[witness]).await?.is_none(),
                // The records that it holds vouch for its dimension, unless all of them are to be replaced.
                None => {
                    let dimension = self.dimension.load(Relaxed);
                    let is_odd = |(change, _): &(&Change, _)| ![0, dimension].contains(&change.record.vector.len());
                    dimension > 0 && suspects.iter().all(is_odd) && collection.count().await? > suspects.len()
                }
            };
            if !is_sound {
                return Err(refused(suspect, said));
            }
        }
        let mut bad = Vec::new();
        for (suspect, _) in suspects {
            if let Some(said) = self.send(&collection, operation, &[suspect]).await? {
                let message =
                    format!("Chroma refuses its record ({said}); check the size of its metadata and its vector");
                bad.push((suspect.row.clone(), SetAside { reason: Reason::ChromaRefused, message }));
            }
        }
        Ok(bad)
    }

    async fn send(&self, collection: &Collection, operation: Operation, changes: &[&Change]) -> Result<Refusal> {
        let capacity = self.engine.chroma.capacity().await?;
        self.outbox.send(capacity, operation, changes, |load| self.request(collection, operation, load)).await
    }

    async fn request(&self, collection: &Collection, operation: Operation, load: Load) -> Result<Refusal> {
        let changes: Vec<_> = load.iter().flat_map(|changes| changes.iter()).collect();
        let records: Vec<_> = changes.iter().map(|change| &change.record).collect();
        let mut pauses = PAUSES.into_iter();
        loop {
            self.gate.pass()?;
            let answer = collection.write(operation, &records).await;
            if answer.as_ref().is_err_and(Error::outcome_is_unknown) || !self.gate.is_held() {
                self.gate.doubt(changes.iter().map(|change| change.row.clone()).collect()).await;
            }
            let pause = match (answer, pauses.next()) {
                (Ok(()), _) => break,
                (Err(Error::Refused(said)), _) => return Ok(Some(said)),
                (Err(Error::Server(_)), Some(pause)) => pause,
                (Err(Error::Declined(Fault::Throttled { after, .. })), Some(_)) if after <= LONGEST_THROTTLE => after,
                (Err(error), _) => return Err(error.into()),
            };
            tokio::time::sleep(pause).await;
        }
        self.carry.count(match operation {
            Operation::Delete => Counts { records_deleted: records.len() as u64, ..Counts::default() },
            Operation::Upsert | Operation::Update => {
                Counts { records_written: records.len() as u64, ..Counts::default() }
            }
        });
        if operation == Operation::Upsert {
            self.dimension.store(records[0].vector.len(), Relaxed);
        }
        if operation != Operation::Delete {
            self.refusals.store(0, Relaxed);
        }
        Ok(None)
    }
}

fn refused(change: &Change, said: &str) -> Fault {
    let message = format!(
        "Chroma refused the record `{}` ({said}) and accepted no other; check its quotas, and that the vectors have \
         the collection's dimension",
        change.record.id
    );
    Fault::stalled(Reason::ChromaRefused, message)
}

/// The first vector that Chroma accepts fixes the collection's dimension, so it must not be an odd one.
fn commonest_dimension_first(changes: &mut [&Change]) {
    let mut counts = HashMap::<usize, usize>::new();
    changes.iter().for_each(|change| *counts.entry(change.record.vector.len()).or_default() += 1);
    changes.sort_by_key(|change| std::cmp::Reverse(counts[&change.record.vector.len()]));
}

fn batches<'a>(mut changes: &'a [&'a Change], most: usize) -> Vec<&'a [&'a Change]> {
    let mut batches = Vec::new();
    while !changes.is_empty() {
        let mut room = Room::new(most);
        let fits = |change: &&&Change| room.admits(std::slice::from_ref(change));
        let (batch, rest) = changes.split_at(changes.iter().take_while(fits).count().max(1));
        batches.push(batch);
        changes = rest;
    }
    batches
}
