//! The one queue of an embedder: it forms batches across calls and hands them to a backend.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
};

use futures::{FutureExt, future::BoxFuture};
use icesync_api::{Fault, Hash, Result};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::{
    Ticket, interrupted,
    pace::Pace,
    ticket::{Item, Stub, lock},
};

pub trait Backend: Send + Sync {
    /// How many batches may be under way at once.
    fn concurrency(&self) -> usize;

    /// How large the next batch may be. A text that is larger by itself goes alone.
    fn limits(&self) -> Limits;

    /// Gives each wanted item its outcome, or fails for a reason that holds for any text.
    fn run<'a>(&'a self, batch: &'a [Item]) -> BoxFuture<'a, Result<()>>;
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub texts: usize,
    pub tokens: usize,
    pub bytes: usize,
}

pub struct Queue {
    backend: Arc<dyn Backend>,
    pace: Arc<Pace>,
    permits: Arc<Semaphore>,
    runtime: Handle,
    backlog: Mutex<Backlog>,
}

impl Queue {
    pub fn new(backend: Arc<dyn Backend>, pace: Arc<Pace>) -> Self {
        let permits = Arc::new(Semaphore::new(backend.concurrency().min(Semaphore::MAX_PERMITS)));
        Self { backend, pace, permits, runtime: Handle::current(), backlog: Mutex::default() }
    }

    pub fn limits(&self) -> Limits {
        self.backend.limits()
    }

    pub fn push(self: &Arc<Self>, inputs: impl IntoIterator<Item = Arc<str>>) -> Vec<Ticket> {
        let inputs = inputs.into_iter().map(|input| (Hash::of(&*input), input)).collect();
        let mut backlog = lock(&self.backlog);
        let tickets = backlog.add(inputs);
        if !std::mem::replace(&mut backlog.is_served, true) {
            self.runtime.spawn(self.clone().dispatch());
        }
        tickets
    }

    /// Runs while there is a backlog. A batch is formed only once it can start, so that it holds the most urgent
    /// texts and none that were dropped during the wait.
    async fn dispatch(self: Arc<Self>) {
        while let Ok(permit) = self.permits.clone().acquire_owned().await {
            let turn = self.pace.turn().await;
            let mut backlog = lock(&self.backlog);
            match turn {
                Ok(turn) => {
                    let batch = backlog.take(self.backend.limits());
                    if !batch.is_empty() {
                        turn.spend(batch.iter().map(|item| item.tokens).sum());
                        self.runtime.spawn(self.clone().run(batch, permit));
                    }
                }
                Err(fault) => backlog.fail(&fault),
            }
            if backlog.calls.is_empty() {
                backlog.is_served = false;
                return;
            }
        }
    }

    async fn run(self: Arc<Self>, batch: Vec<Item>, _permit: OwnedSemaphorePermit) {
        let result = AssertUnwindSafe(self.backend.run(&batch)).catch_unwind().await;
        if let Err(fault) = result.unwrap_or_else(|_| Err(interrupted())) {
            // The rest would meet the same fault, one round of batches after another. They go first, since a caller
            // that hears of the fault may queue its texts again at once.
            lock(&self.backlog).fail(&fault);
            batch.iter().for_each(|item| item.fail(&fault));
        }
    }
}

#[derive(Default)]
struct Backlog {
    /// Oldest first. None is empty.
    calls: VecDeque<VecDeque<Stub>>,
    /// Every live ticket by its input, and dead ones until the next sweep.
    known: HashMap<Hash, Stub>,
    sweep_at: usize,
    oldest_is_next: bool,
    /// Whether a dispatcher is running.
    is_served: bool,
}

impl Backlog {
    fn add(&mut self, inputs: Vec<(Hash, Arc<str>)>) -> Vec<Ticket> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, stub| stub.is_wanted());
            self.sweep_at = 2 * self.known.len() + 1024;
        }
        let mut call = Vec::with_capacity(inputs.len());
        let mut tickets = Vec::with_capacity(inputs.len());
        for (hash, input) in inputs {
            let length = input.len();
            let ticket = self.known.get(&hash).and_then(Stub::share).unwrap_or_else(|| Ticket::new(input));
            self.known.insert(hash, ticket.stub());
            // A shared ticket joins this call too, and goes with whichever call is served first.
            call.push((length, ticket.stub()));
            tickets.push(ticket);
        }
        // Texts of like length need the least padding, and with the longest first the workers finish together.
        call.sort_by_key(|(length, _)| Reverse(*length));
        if !call.is_empty() {
            self.calls.push_back(call.into_iter().map(|(_, stub)| stub).collect());
        }
        tickets
    }

    /// Batches go in turn to the shortest call, so that a small job overtakes a backfill, and to the oldest, so that
    /// nothing starves. The calls of one backfill still finish one by one, which lets its writes overlap.
    fn take(&mut self, limits: Limits) -> Vec<Item> {
        let by_age = self.oldest_is_next;
        self.oldest_is_next = !by_age;
        let (mut batch, mut tokens, mut bytes) = (Vec::new(), 0, 0);
        while let Some(at) = (0..self.calls.len()).min_by_key(|at| if by_age { 0 } else { self.calls[*at].len() }) {
            let call = &mut self.calls[at];
            while let Some(stub) = call.front() {
                if let Some(item) = stub.unsent() {
                    tokens += item.tokens;
                    bytes += item.input.len();
                    let fits = batch.len() < limits.texts && tokens <= limits.tokens && bytes <= limits.bytes;
                    if !fits && !batch.is_empty() {
                        return batch;
                    }
                    stub.mark_sent();
                    batch.push(item);
                }
                call.pop_front();
            }
            self.calls.remove(at);
        }
        batch
    }

    fn fail(&mut self, fault: &Fault) {
        for stub in self.calls.drain(..).flatten() {
            if let Some(item) = stub.unsent() {
                stub.mark_sent();
                item.fail(fault);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEN: Limits = Limits { texts: 10, tokens: usize::MAX, bytes: usize::MAX };

    fn add(backlog: &mut Backlog, name: &str, count: usize) -> Vec<Ticket> {
        let inputs = (0..count).map(|n| format!("{name}{n:04}"));
        backlog.add(inputs.map(|input| (Hash::of(&input), input.into())).collect())
    }

    /// The first letters of the next batch's texts.
    fn take(backlog: &mut Backlog) -> String {
        backlog.take(TEN).iter().map(|item| &item.input[..1]).collect()
    }

    #[test]
    fn calls_of_one_size_finish_in_order_and_share_batches() {
        let mut backlog = Backlog::default();
        let _open = ["a", "b", "c"].map(|name| add(&mut backlog, name, 15));
        let batches = [(); 5].map(|()| take(&mut backlog));
        assert_eq!(batches, ["aaaaaaaaaa", "aaaaabbbbb", "bbbbbbbbbb", "cccccccccc", "ccccc"]);
    }

    #[test]
    fn a_stream_of_small_calls_does_not_starve_a_large_one() {
        let mut backlog = Backlog::default();
        let _large = add(&mut backlog, "L", 100);
        let _small: Vec<_> = (0..50).map(|n| add(&mut backlog, &format!("s{n}-"), 5)).collect();
        let served: String = (0..10).map(|_| take(&mut backlog)).collect();
        assert_eq!((served.matches('L').count(), served.matches('s').count()), (50, 50));
    }

    #[test]
    fn a_small_call_does_not_wait_for_a_text_that_it_shares_with_a_backfill() {
        let mut backlog = Backlog::default();
        let _open = [add(&mut backlog, "a", 300), add(&mut backlog, "b", 300), add(&mut backlog, "b", 2)];
        assert_eq!(take(&mut backlog), "bbaaaaaaaa");
        let rest: String = (0..100).map(|_| take(&mut backlog)).collect();
        assert_eq!(rest.matches('b').count(), 298);
    }

    #[test]
    fn dropped_tickets_are_forgotten() {
        let mut backlog = Backlog::default();
        for n in 0..100 {
            add(&mut backlog, &format!("{n}-"), 300);
            assert_eq!(take(&mut backlog), "");
        }
        assert!(backlog.known.len() < 2000 && backlog.calls.is_empty());
    }
}
