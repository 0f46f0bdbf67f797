//! Embeds some records again, to find vectors that look sound and are not those of their text.

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use icesync_api::Result;
use icesync_chroma::Operation;
use icesync_embed::Embedder;

use crate::{Finding, diff::norm};

/// Of the vector's length. For unit vectors it is a cosine of 0.99, which allows for runtimes that round differently.
const TOLERANCE: f32 = 0.14;

pub(super) struct Sample {
    embedder: Embedder,
    size: u64,
    records: u64,
    /// It starts at random, so that each survey picks other records.
    position: AtomicU64,
}

impl Sample {
    pub(super) fn new(embedder: Embedder, size: usize, records: usize) -> Self {
        let records = records.max(1) as u64;
        let start = RandomState::new().hash_one(()) % records;
        Self { embedder, size: records.min(size as u64), records, position: start.into() }
    }

    /// True for exactly `size` of any `records` calls in a row.
    fn picks(&self) -> bool {
        self.position.fetch_add(self.size, Relaxed) % self.records < self.size
    }

    pub(super) async fn embed_again(&self, findings: &mut [Finding]) -> Result<()> {
        let (mut picked, mut texts) = (Vec::new(), Vec::new());
        for (index, found) in findings.iter().enumerate() {
            let replaced = found.diff.changes.iter().filter(|change| change.operation != Operation::Update);
            let kept = found.held.iter().filter(|stored| replaced.clone().all(|change| change.record.id != stored.id));
            for stored in kept.filter(|_| self.picks()) {
                texts.push(stored.document.as_deref().unwrap_or_default().into());
                picked.push((index, stored.id.clone(), stored.vector.clone().unwrap_or_default()));
            }
        }
        for ((index, id, held), ticket) in picked.into_iter().zip(self.embedder.embed(&texts)) {
            // A text that is refused today says nothing about the vector that it once got.
            if let Ok(made) = ticket.wait().await? {
                findings[index].sampled.push((id, is_alike(&held, &made)));
            }
        }
        Ok(())
    }
}

fn is_alike(held: &[f32], made: &[f32]) -> bool {
    let gap: Vec<_> = held.iter().zip(made).map(|(a, b)| a - b).collect();
    held.len() == made.len() && norm(&gap) <= TOLERANCE * norm(made)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_alike_and_another_direction_length_or_dimension_is_not() {
        let made = [0.6, 0.8];
        assert!(is_alike(&[0.62, 0.785], &made));
        for held in [&[0.8, 0.6][..], &[1.2, 1.6], &[0.6, 0.8, 0.0], &[f32::NAN, 0.8]] {
            assert!(!is_alike(held, &made), "{held:?}");
        }
    }
}
