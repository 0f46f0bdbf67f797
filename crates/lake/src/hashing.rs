//! Hashes that live only in this process, and maps keyed by them.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasherDefault, Hash, Hasher},
};

use xxhash_rust::xxh3::Xxh3Default;

pub(crate) type IdMap<T> = HashMap<u128, T, BuildHasherDefault<Prehashed>>;
pub(crate) type IdSet = HashSet<u128, BuildHasherDefault<Prehashed>>;

/// Wide enough to stand for the value itself.
pub(crate) fn fingerprint(value: impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

/// For keys that are hashes already.
#[derive(Default)]
pub(crate) struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().copied().map_or(0, u64::from_le_bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
