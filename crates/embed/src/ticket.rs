//! One text on its way to a vector: the caller's end, and the backend's.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use icesync_api::{Fault, Result};
use tokio::sync::SetOnce;

use crate::tokens::estimate;

/// The embedder takes other texts, but not this one.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// Never holds the text.
    pub message: String,
}

type Outcome = Result<Result<Arc<[f32]>, Refusal>>;

/// The claim to one text's vector. Once every clone is dropped, a text that has not been sent never is.
#[derive(Clone)]
pub struct Ticket(Arc<Slot>);

struct Slot {
    /// Taken by the batch that sends it, so a text that waits in several calls goes once.
    input: Mutex<Option<Arc<str>>>,
    outcome: SetOnce<Outcome>,
    cost: Mutex<Option<u64>>,
}

impl Ticket {
    pub(crate) fn new(input: Arc<str>) -> Self {
        Self(Arc::new(Slot { input: Mutex::new(Some(input)), outcome: SetOnce::new(), cost: Mutex::new(None) }))
    }

    /// The outer error is about the service, the inner one about this text alone. Cancel-safe and repeatable.
    pub async fn wait(&self) -> Result<Result<Arc<[f32]>, Refusal>> {
        self.0.outcome.wait().await.clone()
    }

    /// The tokens that were paid. It is `Some` exactly once across all clones, after success.
    pub fn take_cost(&self) -> Option<u64> {
        lock(&self.0.cost).take()
    }

    pub(crate) fn stub(&self) -> Stub {
        Stub(Arc::downgrade(&self.0))
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ticket").field("done", &self.0.outcome.initialized()).finish()
    }
}

/// What the queue keeps of a ticket. It keeps neither the text nor the vector alive.
pub(crate) struct Stub(Weak<Slot>);

impl Stub {
    pub fn is_wanted(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// The ticket, unless it is gone or has ended without a vector.
    pub fn share(&self) -> Option<Ticket> {
        self.0.upgrade().filter(|slot| matches!(slot.outcome.get(), None | Some(Ok(Ok(_))))).map(Ticket)
    }

    /// The work that is left, unless the ticket is gone or another batch has it.
    pub fn unsent(&self) -> Option<Item> {
        let input = lock(&self.0.upgrade()?.input).clone()?;
        Some(Item { tokens: estimate(&input), input, stub: Self(self.0.clone()) })
    }

    pub fn mark_sent(&self) {
        if let Some(slot) = self.0.upgrade() {
            lock(&slot.input).take();
        }
    }
}

/// A text in a batch. Only the first outcome that it is given counts.
pub(crate) struct Item {
    /// With its prefix.
    pub input: Arc<str>,
    /// An estimate.
    pub tokens: usize,
    stub: Stub,
}

impl Item {
    pub fn is_wanted(&self) -> bool {
        self.stub.is_wanted()
    }

    pub fn succeed(&self, vector: Arc<[f32]>, cost: u64) {
        self.settle(Ok(Ok(vector)), Some(cost));
    }

    pub fn refuse(&self, message: String) {
        self.settle(Ok(Err(Refusal { message })), None);
    }

    pub fn fail(&self, fault: &Fault) {
        self.settle(Err(fault.clone()), None);
    }

    fn settle(&self, outcome: Outcome, cost: Option<u64>) {
        let Some(slot) = self.stub.0.upgrade() else { return };
        // Held across the wake-up, so that a waiter finds the cost.
        let mut unclaimed = lock(&slot.cost);
        if slot.outcome.set(outcome).is_ok() {
            *unclaimed = cost;
        }
    }
}

/// Whether an index can do anything with the vector. Cosine is undefined for one of zeros.
pub(crate) fn is_sound(vector: &[f32]) -> bool {
    vector.iter().all(|x| x.is_finite()) && vector.iter().any(|x| *x != 0.0)
}

/// No lock in this crate guards an invariant that a panic could leave half-kept.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
