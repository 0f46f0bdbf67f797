//! The live rows of a snapshot, grouped by key.
//!
//! A census of the key columns comes first, and tells which keys have twins. Then the rows are read file by file: one
//! that is alone with its key goes straight out, and the others wait in the sorter for their twins.

use std::{
    cmp::Reverse,
    sync::{
        Mutex,
        atomic::{AtomicU8, Ordering},
    },
};

use icesync_api::{RowId, SnapshotId};
use roaring::RoaringBitmap;
use tokio::sync::mpsc;

use super::{
    Contents, Part,
    bounds::{KeyValues, is_pruned},
    deletes::Deletes,
    index::Locator,
    twins::{Repeats, Sorter, Twin},
};
use crate::{
    Group, KeySet, Row, Selection,
    error::{Error, Read},
    hashing::IdSet,
    read::{Key, hash_id},
    reading::{Reading, lock},
};

const BATCH_GROUPS: usize = 256;
const BATCH_BYTES: usize = 2 << 20;
const SORTER_BYTES: usize = 16 << 20;

pub(crate) fn rows(
    reading: &Reading,
    at: Option<SnapshotId>,
    selection: &Selection,
    sender: mpsc::Sender<Vec<Group>>,
) -> Read<()> {
    if selection.is_empty() {
        return Ok(());
    }
    let contents = Contents::of(reading, at)?;
    let outbox = Outbox { sender, pending: Mutex::default() };
    match selection {
        Selection::All => all(reading, &contents, &outbox)?,
        Selection::Keys(keys) => some(reading, &contents, keys, &outbox)?,
    }
    outbox.flush()
}

fn all(reading: &Reading, contents: &Contents, outbox: &Outbox) -> Read<()> {
    let mut listed = IdSet::default();
    let files: Vec<_> = contents.data().filter(|file| listed.insert(file.id)).collect();
    let deletes = Deletes::load(reading, contents, &files)?;
    let locator = Locator::new(reading, reading.key(), contents)?;
    let repeats = Repeats::new(files.iter().map(|file| file.rows).sum());
    let live = reading.each(
        &files,
        |file| file.extent(),
        |file| {
            let live = deletes.live(reading, &Part::whole(file))?;
            let mut positions = live.positions.iter().peekable();
            locator.read(file, |position, key| {
                if positions.next_if_eq(&position).is_some() {
                    repeats.record(key.hash);
                }
            })?;
            Ok(live)
        },
    )?;
    drop(deletes);

    let (pruned, mut parts): (Vec<_>, Vec<_>) = live.into_iter().partition(|part| is_pruned(reading, part.file));
    if repeats.any() {
        parts.extend(
            reading.each(&pruned, Part::extent, |part| narrow(reading, part, |key| repeats.may_repeat(key.hash)))?,
        );
    }
    deliver(reading, parts, |key| repeats.may_repeat(key.hash), outbox)
}

fn some(reading: &Reading, contents: &Contents, keys: &KeySet, outbox: &Outbox) -> Read<()> {
    let values = std::cell::LazyCell::new(|| KeyValues::new(reading, keys));
    let (files, probes) = (contents.data().collect::<Vec<_>>(), keys.iter().map(hash_id).collect());
    let found =
        Locator::new(reading, reading.key(), contents)?.locate(&files, probes, |file| values.may_be_in(file))?;
    let deletes = Deletes::load(reading, contents, &found.iter().map(|(file, _)| *file).collect::<Vec<_>>())?;
    // A key that is upserted again and again leaves a dead row in many files, and none of them needs reading.
    let candidates = found
        .into_iter()
        .map(|(file, hits)| hits.part(file, |probe| !deletes.would_delete(reading.key(), file, probe)))
        .filter(|part| !part.positions.is_empty());

    // How often each key is live, up to twice.
    let counts: Vec<_> = keys.iter().map(|_| AtomicU8::new(0)).collect();
    let count_of = |key: &Key| keys.position(&key.id).map(|at| &counts[at]);
    let raise = |count: &AtomicU8| count.update(Ordering::Relaxed, Ordering::Relaxed, |count| (count + 1).min(2));
    let parts = reading.each(&candidates.collect::<Vec<_>>(), Part::extent, |part| {
        narrow(reading, &deletes.live(reading, part)?, |key| count_of(key).map(raise).is_some())
    })?;
    drop(deletes);

    for (id, _) in keys.iter().zip(&counts).filter(|(_, count)| count.load(Ordering::Relaxed) == 0) {
        outbox.push(Group { id: RowId::from_stored(id), rows: Vec::new(), invalid: 0 })?;
    }
    // A small commit stays one batch, which is one round of requests further on.
    if counts.len() > BATCH_GROUPS {
        outbox.flush()?;
    }
    deliver(reading, parts, |key| count_of(key).is_some_and(|count| count.load(Ordering::Relaxed) > 1), outbox)
}

/// The rows of a part whose key is wanted.
fn narrow<'a>(reading: &Reading, part: &Part<'a>, wanted: impl Fn(&Key) -> bool) -> Read<Part<'a>> {
    let (mut key, mut positions) = (Key::default(), RoaringBitmap::new());
    reading.scan(part.file, reading.key(), &part.positions, |batch| {
        for (row, position) in batch.positions.iter().enumerate() {
            batch.key(row, reading.key().len(), &mut key);
            if wanted(&key) {
                positions.insert(*position);
            }
        }
        Ok(())
    })?;
    Ok(Part { file: part.file, positions })
}

fn deliver(
    reading: &Reading,
    mut parts: Vec<Part>,
    may_repeat: impl Fn(&Key) -> bool + Sync,
    outbox: &Outbox,
) -> Read<()> {
    parts.retain(|part| !part.positions.is_empty());
    // Format version 1 has no sequence numbers, so the time of the commit stands in.
    let committed = |id| reading.table.metadata.snapshots.get(&id).map(|commit| commit.timestamp_ms);
    parts.sort_by_cached_key(|part| (part.file.sequence, part.file.snapshot_id.and_then(committed), &*part.file.path));
    let ranked: Vec<_> = (0u64..).zip(parts).collect();

    let sorter = Mutex::new(Sorter::new(SORTER_BYTES));
    reading.each(
        &ranked,
        |(_, part)| part.extent(),
        |(rank, part)| {
            let mut key = Key::default();
            reading.scan(part.file, &reading.fields, &part.positions, |batch| {
                batch.positions.iter().enumerate().try_for_each(|(row, position)| {
                    batch.key(row, reading.key().len(), &mut key);
                    if key.is_valid && !may_repeat(&key) {
                        let rows = vec![Row { values: batch.values(row), digest: 0 }];
                        return outbox.push(Group { id: RowId::from_stored(&key.id), rows, invalid: 0 });
                    }
                    let mut bytes = Vec::new();
                    if key.is_valid {
                        batch.encode(row, 0..reading.fields.len(), &mut bytes);
                    }
                    let recency = Reverse(rank << 32 | u64::from(*position));
                    lock(&sorter).push(Twin { id: key.id.clone(), recency, row: bytes })
                })
            })
        },
    )?;
    lock(&sorter).drain(|group| outbox.push(group))
}

/// Gathers the groups of all workers into batches. While the receiver lags, they wait here.
struct Outbox {
    sender: mpsc::Sender<Vec<Group>>,
    /// With their size.
    pending: Mutex<(Vec<Group>, usize)>,
}

impl Outbox {
    fn push(&self, group: Group) -> Read<()> {
        let bytes: usize = group.rows.iter().map(Row::weight).sum();
        let mut pending = lock(&self.pending);
        pending.0.push(group);
        pending.1 += bytes;
        if pending.0.len() < BATCH_GROUPS && pending.1 < BATCH_BYTES { Ok(()) } else { self.send(&mut pending) }
    }

    fn flush(&self) -> Read<()> {
        self.send(&mut lock(&self.pending))
    }

    fn send(&self, pending: &mut (Vec<Group>, usize)) -> Read<()> {
        let (groups, _) = std::mem::take(pending);
        if groups.is_empty() { Ok(()) } else { self.sender.blocking_send(groups).map_err(|_| Error::Cancelled) }
    }
}
