//! The writes that wait for their turn at one collection. Those that wait together go as one request, since Chroma
//! pays for each request as well as for each record.

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use icesync_api::Result;
use icesync_chroma::{Capacity, Operation};
use tokio::sync::{Semaphore, SetOnce};

use crate::Change;

/// Well below Chroma's 40 MiB.
const MAX_REQUEST_BYTES: usize = 8 * 1024 * 1024;

/// What Chroma said, if it refused a request.
pub(crate) type Refusal = Option<String>;

/// The changes of one request, as they were handed in.
pub(crate) type Load = Vec<Arc<[Change]>>;

/// Writes that wait at the same time must be of different records. One may be dropped only along with all others.
#[derive(Default)]
pub(crate) struct Outbox {
    turns: OnceLock<Semaphore>,
    waiting: Mutex<Vec<Arc<Parcel>>>,
    /// Whether a joint request was refused although each of its parts is accepted. Then none is made again.
    is_size_limited: AtomicBool,
}

struct Parcel {
    operation: Operation,
    changes: Arc<[Change]>,
    outcome: SetOnce<Result<Refusal>>,
}

impl Outbox {
    /// Has the changes sent, by this caller's `request` or by another's. A refusal is always of these changes alone.
    pub(crate) async fn send<F: Future<Output = Result<Refusal>>>(
        &self,
        capacity: Capacity,
        operation: Operation,
        changes: &[&Change],
        request: impl Fn(Load) -> F,
    ) -> Result<Refusal> {
        let changes = changes.iter().copied().cloned().collect();
        let own = Arc::new(Parcel { operation, changes, outcome: SetOnce::new() });
        self.waiting.lock().expect("never poisoned").push(own.clone());
        let turn = tokio::select! {
            biased;
            outcome = own.outcome.wait() => return outcome.clone(),
            turn = self.turns.get_or_init(|| Semaphore::new(capacity.writes)).acquire() => turn,
        };
        let load = self.take(&own, capacity.of(operation));
        if !load.is_empty() {
            let outcome = request(load.iter().map(|parcel| parcel.changes.clone()).collect()).await;
            if load.len() > 1 && matches!(outcome, Ok(Some(_))) {
                self.send_singly(&load, request).await;
            } else {
                self.settle(&load, outcome);
            }
        }
        drop(turn);
        own.outcome.wait().await.clone()
    }

    /// Finds out whose fault it was that a joint request was refused.
    async fn send_singly<F: Future<Output = Result<Refusal>>>(
        &self,
        mut load: &[Arc<Parcel>],
        request: impl Fn(Load) -> F,
    ) {
        let mut all_accepted = true;
        while let [parcel, ..] = load {
            let outcome = request(vec![parcel.changes.clone()]).await;
            all_accepted &= outcome == Ok(None);
            let (settled, rest) = load.split_at(if outcome.is_ok() { 1 } else { load.len() });
            self.settle(settled, outcome);
            load = rest;
        }
        self.is_size_limited.fetch_or(all_accepted, Relaxed);
    }

    /// A failure ends the run, so the like writes that wait behind it share it rather than each wait for a timeout.
    fn settle(&self, load: &[Arc<Parcel>], outcome: Result<Refusal>) {
        let mut waiting = self.waiting.lock().expect("never poisoned");
        let doomed = waiting.extract_if(.., |parcel| outcome.is_err() && parcel.operation == load[0].operation);
        load.iter().cloned().chain(doomed).for_each(|parcel| drop(parcel.outcome.set(outcome.clone())));
    }

    /// `own` and the later parcels that fit in its request, or none if it has gone with another.
    fn take(&self, own: &Arc<Parcel>, most: usize) -> Vec<Arc<Parcel>> {
        let mut waiting = self.waiting.lock().expect("never poisoned");
        let Some(start) = waiting.iter().position(|parcel| Arc::ptr_eq(parcel, own)) else { return Vec::new() };
        let mut load = vec![waiting.remove(start)];
        let mut room = Room::new(if self.is_size_limited.load(Relaxed) { 0 } else { most });
        if room.admits(&own.changes) {
            let fits = |parcel: &mut Arc<Parcel>| parcel.operation == own.operation && room.admits(&parcel.changes);
            load.extend(waiting.extract_if(start.., fits));
        }
        load
    }
}

/// What is left of one request, by count and by rough size. A request that is too large even so is refused.
pub(crate) struct Room {
    records: usize,
    bytes: usize,
}

impl Room {
    pub(crate) fn new(records: usize) -> Self {
        Self { records, bytes: MAX_REQUEST_BYTES }
    }

    /// Takes all of the changes or none.
    pub(crate) fn admits(&mut self, changes: &[Change]) -> bool {
        let bytes = changes.iter().map(|change| change.record.document.len() + 6 * change.record.vector.len()).sum();
        let left = self.records.checked_sub(changes.len()).zip(self.bytes.checked_sub(bytes));
        left.map(|(records, bytes)| *self = Self { records, bytes }).is_some()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use icesync_api::{Fault, Reason, RowId};

    use super::*;

    /// Sends parcels at once, each letter a record and capitals as deletes. Chroma refuses `x` and more than five
    /// records, and `z` breaks it.
    async fn send(capacity: (usize, usize), parcels: &[&str]) -> (Vec<String>, Vec<&'static str>) {
        let (outbox, requests) = (Outbox::default(), Mutex::new(Vec::new()));
        let request = async |load: Load| {
            let ids: String = load.concat().iter().map(|change| change.record.id.as_str()).collect();
            requests.lock().unwrap().push(ids.clone());
            tokio::task::yield_now().await;
            match ids.contains('z') {
                true => Err(Fault::outage(Reason::ChromaUnavailable, "down")),
                false => Ok((ids.contains('x') || ids.len() > 5).then(String::new)),
            }
        };
        let send = async |ids: &&str| {
            let change = |id: char| Change::delete(&RowId::from_stored("row"), &id.to_string(), None);
            let changes: Vec<_> = ids.chars().map(change).collect();
            let operation = if ids.starts_with(char::is_uppercase) { Operation::Delete } else { Operation::Upsert };
            let capacity = Capacity { records: capacity.0, updates: 0, writes: capacity.1 };
            match outbox.send(capacity, operation, &Vec::from_iter(&changes), &request).await {
                Ok(None) => "written",
                Ok(Some(_)) => "refused",
                Err(_) => "failed",
            }
        };
        let outcomes = join_all(parcels.iter().map(send)).await;
        (requests.into_inner().unwrap(), outcomes)
    }

    #[tokio::test]
    async fn writes_of_one_kind_that_wait_together_share_a_request_up_to_its_size() {
        let (requests, outcomes) = send((4, 1), &["a", "bc", "D", "ef", "G", "h"]).await;
        assert_eq!(requests, ["a", "bcef", "DG", "h"]);
        assert_eq!(outcomes, ["written"; 6]);
        assert_eq!(send((4, 2), &["a", "b", "c", "d", "e"]).await.0, ["a", "b", "cde"]);
    }

    #[tokio::test]
    async fn a_refusal_is_told_only_to_the_write_that_earned_it() {
        let (requests, outcomes) = send((2, 1), &["a", "b", "x", "c", "d"]).await;
        assert_eq!(requests, ["a", "bx", "b", "x", "cd"]);
        assert_eq!(outcomes, ["written", "written", "refused", "written", "written"]);
    }

    #[tokio::test]
    async fn after_a_refusal_for_size_writes_go_alone() {
        let (requests, outcomes) = send((6, 1), &["a", "bcd", "efg", "h", "i"]).await;
        assert_eq!(requests, ["a", "bcdefg", "bcd", "efg", "h", "i"]);
        assert_eq!(outcomes, ["written"; 5]);
    }

    #[tokio::test]
    async fn a_failure_ends_the_like_writes_that_wait_and_leaves_deletes_their_try() {
        let (requests, outcomes) = send((2, 1), &["a", "b", "z", "c", "D"]).await;
        assert_eq!(requests, ["a", "bz", "D"]);
        assert_eq!(outcomes, ["written", "failed", "failed", "failed", "written"]);
    }
}
