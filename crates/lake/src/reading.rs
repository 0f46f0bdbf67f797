//! One call's access to a table.
//!
//! Decoding is CPU work, so everything below [`Table`] is blocking code on threads of its own, which hands only its
//! downloads to the runtime.

use std::{
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Projection, Table,
    caches::Bounded,
    error::{Error, Read},
    storage,
};

/// Workers hold about this much of their files at once, unless the cores alone need more.
const WORKING_BYTES: u64 = 32 << 20;
const MAX_DOWNLOADS: u64 = 32;

#[derive(Clone)]
pub(crate) struct Reading {
    pub table: Table,
    pub projection: Arc<Projection>,
    /// The field ids of the projection.
    pub fields: Arc<[i32]>,
    runtime: Handle,
    abandoned: CancellationToken,
}

/// Goes on in the background, and stops when dropped.
pub(crate) struct Download(AbortOnDropHandle<Read<Bytes>>);

impl Download {
    pub fn wait(self) -> Read<Bytes> {
        futures::executor::block_on(self.0).map_err(|_| Error::Cancelled)?
    }
}

impl Reading {
    /// Runs `work` off the async threads. Dropping the future stops it at its next batch.
    pub async fn run<T: Send + 'static>(
        table: Table,
        projection: Arc<Projection>,
        work: impl FnOnce(&Self) -> Read<T> + Send + 'static,
    ) -> Read<T> {
        let name = table.name.clone();
        let fields = projection.columns.iter().map(|column| column.field_id).collect();
        let reading =
            Self { table, projection, fields, runtime: Handle::current(), abandoned: CancellationToken::new() };
        let _stop = reading.abandoned.clone().drop_guard();
        let span = tracing::Span::current();
        let ended = tokio::task::spawn_blocking(move || span.in_scope(|| work(&reading))).await;
        ended.map_err(|error| match error.is_panic() {
            true => Error::damaged(&format!("a file of table `{name}`"), "it made the decoder fail"),
            false => Error::Cancelled,
        })?
    }

    pub fn key(&self) -> &[i32] {
        &self.fields[..self.projection.key_len]
    }

    pub fn go_on(&self) -> Read<()> {
        if self.abandoned.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn download(&self, path: &Arc<str>, range: Option<Range<u64>>) -> Download {
        let read = self.table.storage.clone().read(path.clone(), range);
        let read = self.abandoned.clone().run_until_cancelled_owned(read);
        Download(AbortOnDropHandle::new(self.runtime.spawn(async { read.await.unwrap_or(Err(Error::Cancelled)) })))
    }

    pub fn read(&self, path: &Arc<str>, range: Option<Range<u64>>) -> Read<Bytes> {
        if storage::is_local(path) {
            return self.table.storage.read_local(&storage::open(path)?, path, range);
        }
        self.download(path, range).wait()
    }

    /// The result of `work` for each item, in their order. `file` gives the path and size of what an item reads:
    /// local files get a thread a core, and remote ones as many as hide the store's latency within bounded memory.
    pub fn each<T: Sync, R: Send + Sync>(
        &self,
        items: &[T],
        file: impl Fn(&T) -> (&str, u64),
        work: impl Fn(&T) -> Read<R> + Sync,
    ) -> Read<Vec<R>> {
        static CORES: OnceLock<usize> = OnceLock::new();
        let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from).min(8));
        let remote = items.iter().map(file).filter(|(path, _)| !storage::is_local(path)).map(|(_, size)| size).max();
        let downloads = remote.map_or(0, |size| (WORKING_BYTES / size.max(1)).clamp(4, MAX_DOWNLOADS));

        let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let worker = || {
            while failure.get().is_none() {
                let n = next.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(n) else { return };
                match self.go_on().and_then(|()| work(item)) {
                    Ok(result) => drop(results[n].set(result)),
                    Err(error) => drop(failure.set(error)),
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..cores.max(downloads as usize).min(items.len()) {
                scope.spawn(worker);
            }
            worker();
        });
        failure.into_inner().map_or_else(|| Ok(results.into_iter().filter_map(OnceLock::into_inner).collect()), Err)
    }

    /// Like [`Self::each`], but only for the items that the cache lacks. `load` also gives the bytes that a value takes.
    pub fn cached<T: Sync, R: Clone + Send + Sync + 'static>(
        &self,
        cache: &Bounded<R>,
        items: &[T],
        id: impl Fn(&T) -> u128 + Sync,
        file: impl Fn(&T) -> (&str, u64),
        load: impl Fn(&T) -> Read<(R, usize)> + Sync,
    ) -> Read<Vec<R>> {
        let known: Vec<_> = items.iter().map(|item| cache.get(id(item))).collect();
        let missing: Vec<_> =
            items.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(item, _)| item).collect();
        let loaded = self.each(&missing, |item| file(item), |item| cache.get_or_load(id(item), || load(item)))?;
        let mut loaded = loaded.into_iter();
        Ok(known.into_iter().filter_map(|known| known.or_else(|| loaded.next())).collect())
    }
}

/// A worker's panic reaches the caller through its thread, so the poison says nothing new.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
