//! What is remembered about files. They never change, so nothing here goes stale; it is only evicted.

use std::sync::{Arc, Mutex};

use moka::{policy::EvictionPolicy, sync::Cache};

use crate::{
    error::Read,
    format::manifest::File,
    read::Footer,
    scan::{Contents, DeletedPositions, KeyIndex},
};

/// A least-recently-used cache of at most so many bytes.
pub(crate) struct Bounded<T>(Cache<u128, (T, usize)>);

impl<T: Clone + Send + Sync + 'static> Bounded<T> {
    fn new(bytes: u64) -> Self {
        const BOOKKEEPING: usize = 256;
        let cache = Cache::builder().max_capacity(bytes).eviction_policy(EvictionPolicy::lru());
        Self(cache.weigher(|_, (_, bytes)| u32::try_from(*bytes + BOOKKEEPING).unwrap_or(u32::MAX)).build())
    }

    pub fn get(&self, key: u128) -> Option<T> {
        self.0.get(&key).map(|(value, _)| value)
    }

    pub fn insert(&self, key: u128, value: T, bytes: usize) {
        self.0.insert(key, (value, bytes));
    }

    /// `load` also says how many bytes the value takes. Readers do not wait for each other's loads, so that one that
    /// is cancelled cannot fail another.
    pub fn get_or_load(&self, key: u128, load: impl FnOnce() -> Read<(T, usize)>) -> Read<T> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        self.insert(key, value.clone(), bytes);
        Ok(value)
    }
}

pub(crate) struct Caches {
    pub snapshots: Bounded<Arc<Contents>>,
    pub manifests: Bounded<Arc<Vec<File>>>,
    pub footers: Bounded<Arc<Footer>>,
    pub positions: Bounded<Arc<DeletedPositions>>,
    pub equalities: Bounded<Arc<[u128]>>,
    pub indexes: Bounded<Arc<Mutex<KeyIndex>>>,
    /// The most that one index may take.
    pub index_bytes: usize,
}

impl Caches {
    pub fn new(bytes: u64) -> Self {
        Self {
            snapshots: Bounded::new(bytes / 16),
            manifests: Bounded::new(bytes / 8),
            footers: Bounded::new(bytes / 32),
            positions: Bounded::new(bytes / 16),
            equalities: Bounded::new(bytes / 8),
            indexes: Bounded::new(bytes / 2),
            index_bytes: (bytes / 2 / 10 * 9).min(u32::MAX.into()) as usize,
        }
    }
}
