//! Paid embeddings and progress, kept from one try to the next.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use icesync_api::{Counts, Hash, Progress};
use icesync_embed::Ticket;

/// Far more than is ever under way. Beyond it are only texts that changed again before they were written.
const MAX_PAID: usize = 20_000;

/// What outlives a run that fails, so that the next one goes on from it.
pub struct Carry {
    /// The embeddings that are ordered and not yet written. Holding a ticket keeps its text from being sent again.
    paid: Mutex<HashMap<Hash, Ticket>>,
    progress: Mutex<Progress>,
    observer: Box<dyn Fn(Counts) + Send + Sync>,
}

impl Carry {
    /// `observer` is told of each piece of work as it is done.
    pub fn new(observer: impl Fn(Counts) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { paid: Mutex::default(), progress: Mutex::default(), observer: Box::new(observer) })
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("never poisoned")
    }

    pub(crate) fn count(&self, done: Counts) {
        self.progress().counts += done;
        (self.observer)(done);
    }

    pub(crate) fn keep(&self, tickets: impl Iterator<Item = (Hash, Ticket)>) {
        let mut paid = self.paid();
        if paid.len() > MAX_PAID {
            paid.clear();
        }
        paid.extend(tickets);
    }

    pub(crate) fn paid(&self) -> MutexGuard<'_, HashMap<Hash, Ticket>> {
        self.paid.lock().expect("never poisoned")
    }
}
