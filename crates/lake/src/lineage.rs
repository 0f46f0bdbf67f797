//! Where a snapshot stands in the history of a branch.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use icesync_api::SnapshotId;

use crate::format::metadata::{Commit, MAIN, Metadata};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub committed_at: jiff::Timestamp,
    /// Always 0 in format version 1.
    pub sequence_number: i64,
    /// Rows in its data files, as its writer counted them. Rows that delete files remove are among them.
    pub rows: Option<u64>,
}

impl From<&Commit> for Snapshot {
    fn from(commit: &Commit) -> Self {
        Self {
            id: SnapshotId(commit.snapshot_id),
            committed_at: jiff::Timestamp::from_millisecond(commit.timestamp_ms).unwrap_or_default(),
            sequence_number: commit.sequence_number,
            rows: commit.summary.as_ref().and_then(|summary| summary.total_records.as_ref()?.parse().ok()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The head has depth 0.
    Ancestor {
        depth: usize,
    },
    /// It was on the branch: rolled away, known to have expired, or older than a gap that expiry left.
    Gone,
    /// It is in the table, but never was on the branch.
    Staged,
    Unknown,
}

#[derive(Clone)]
pub struct Lineage {
    metadata: Arc<Metadata>,
    is_main: bool,
    ancestors: Vec<Snapshot>,
    depths: HashMap<SnapshotId, usize>,
}

impl Lineage {
    pub(crate) fn new(metadata: Arc<Metadata>, branch: &str) -> Self {
        let ancestors: Vec<_> = metadata.ancestry(metadata.refs.get(branch).copied()).map(Snapshot::from).collect();
        let depths = ancestors.iter().enumerate().map(|(depth, snapshot)| (snapshot.id, depth)).collect();
        Self { metadata, is_main: branch == MAIN, ancestors, depths }
    }

    pub fn head(&self) -> Option<SnapshotId> {
        self.ancestors.first().map(|snapshot| snapshot.id)
    }

    /// The head first.
    pub fn ancestors(&self) -> &[Snapshot] {
        &self.ancestors
    }

    pub fn place(&self, id: SnapshotId) -> Place {
        if let Some(&depth) = self.depths.get(&id) {
            return Place::Ancestor { depth };
        }
        match self.metadata.snapshots.get(&id.0) {
            Some(commit) if self.was_rolled_away(id.0) || self.is_behind_a_gap(commit) => Place::Gone,
            Some(_) => Place::Staged,
            None if self.has_expired(id.0) => Place::Gone,
            None => Place::Unknown,
        }
    }

    fn has_expired(&self, id: i64) -> bool {
        let Metadata { log, snapshots, .. } = &*self.metadata;
        log.contains(&id) || snapshots.values().any(|commit| commit.parent_snapshot_id == Some(id))
    }

    /// Iceberg logs the heads of `main` alone.
    fn was_rolled_away(&self, id: i64) -> bool {
        let mut seen = HashSet::new();
        let mut reaches = |head: &i64| {
            let ancestry = self.metadata.ancestry(Some(*head)).map(|commit| commit.snapshot_id);
            ancestry.take_while(|ancestor| seen.insert(*ancestor)).any(|ancestor| ancestor == id)
        };
        self.is_main && self.metadata.log.iter().any(&mut reaches)
    }

    fn is_behind_a_gap(&self, commit: &Commit) -> bool {
        let oldest = self.ancestors.last().and_then(|oldest| self.metadata.snapshots.get(&oldest.id.0));
        oldest.is_some_and(|oldest| {
            // pyiceberg erases the id of an expired parent, but rows that the snapshot did not add betray it.
            let inherits = oldest.summary.as_ref().is_some_and(|rows| rows.total_records != rows.added_records);
            let age = |commit: &Commit| (commit.sequence_number, commit.timestamp_ms);
            (oldest.parent_snapshot_id.is_some() || inherits) && age(commit) < age(oldest)
        })
    }
}
