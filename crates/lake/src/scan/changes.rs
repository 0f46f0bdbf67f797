//! The keys that differ between two snapshots.
//!
//! Only the live files of both are compared. What a snapshot says it did, and the commits between the two, play no
//! part, so appends, rewrites, rollbacks and skipped commits are one case.

use std::sync::Mutex;

use icesync_api::{Fault, Reason, SnapshotId};

use super::{Contents, Part, deletes::Deletes, equality::Comparison, index::Locator, positions, tally};
use crate::{
    Changes, Fresh, Selection,
    error::{Error, Read},
    format::manifest::{Content, File},
    hashing::{IdMap, IdSet},
    read::Key,
    reading::{Reading, lock},
};

/// Where a file loses fewer than one row in so many, only their keys are read. They may then be reported although
/// they were written again unchanged, but a small delete does not cost the file's text.
const SPARSE: u64 = 20;

pub(crate) fn changes(reading: &Reading, from: Option<SnapshotId>, to: Option<SnapshotId>) -> Read<Changes> {
    let everything = || Changes { keys: Selection::All, fresh: Fresh::default() };
    if from.is_some_and(|from| reading.table.snapshot(from).is_none()) {
        return Ok(everything());
    }
    if from == to {
        return Ok(Changes::default());
    }
    let after = Contents::of(reading, to)?;
    match Contents::of(reading, from).and_then(|before| compare(reading, &before, &after)) {
        Err(error) if from.is_some() && may_lie_in_the_past(&error, &after) => {
            let cause = Fault::from(error);
            tracing::warn!(table = %reading.table.name, %cause, "the changes are unknown, so all keys will be compared");
            Ok(everything())
        }
        changes => Ok(changes?.unwrap_or_else(everything)),
    }
}

/// The live rows of the files that came after a sequence number.
pub(crate) fn written_after(reading: &Reading, sequence: i64, at: Option<SnapshotId>) -> Read<Fresh> {
    let contents = Contents::of(reading, at)?;
    let later: Vec<_> = contents.data().filter(|file| file.sequence > sequence).collect();
    let parts: Vec<_> = later.iter().copied().map(Part::whole).collect();
    let live = Deletes::load(reading, &contents, &later)?.live_of_each(reading, &parts)?;
    let mut fresh = Fresh::default();
    fresh.includes_rewritten = true;
    tally::cancel(reading, Vec::new(), live, &mut fresh)?;
    Ok(fresh)
}

/// The earlier snapshot may be expired, damaged, or of other types than the table that replaced it, and nobody can
/// mend that. If the later one is at fault after all, reading its rows will say so.
fn may_lie_in_the_past(error: &Error, after: &Contents) -> bool {
    match error {
        Error::Gone(_) => true,
        Error::Damaged { path, .. } => !after.files().any(|file| *file.path == **path),
        Error::Fault(fault) => fault.reason() == Reason::UnreadableTable,
        Error::Cancelled => false,
    }
}

/// Whether a file was imported, overwritten and imported again, so that its earlier rows are lost.
fn is_overwritten(removed: &[&File], added: &[&File]) -> bool {
    let sizes: IdMap<u64> = removed.iter().map(|file| (file.path_id, file.size)).collect();
    added.iter().any(|file| sizes.get(&file.path_id).is_some_and(|size| *size != file.size))
}

fn compare(reading: &Reading, before: &Contents, after: &Contents) -> Read<Option<Changes>> {
    let is_data = |file: &&File| file.content == Content::Data;
    let (removed, lifted): (Vec<_>, Vec<_>) = before.without(after).into_iter().partition(is_data);
    let (added, imposed): (Vec<_>, Vec<_>) = after.without(before).into_iter().partition(is_data);
    if is_overwritten(&removed, &added) {
        return Ok(None);
    }
    let Suspects { by_position, by_value, mut named } = suspects(reading, after, &added, &lifted, &imposed)?;

    let kept: Vec<_> = by_position.iter().chain(&by_value).map(|part| part.file).collect();
    let deletes_before = Deletes::load(reading, before, &[&removed[..], &kept].concat())?;
    let deletes_after = Deletes::load(reading, after, &[&added[..], &kept].concat())?;
    let whole = |files: &[_]| files.iter().copied().map(Part::whole).collect::<Vec<_>>();
    let mut lost = deletes_before.live_of_each(reading, &whole(&removed))?;
    let mut gained = deletes_after.live_of_each(reading, &whole(&added))?;

    // A rewritten delete file names mostly positions that were deleted before.
    let really =
        |part: Part<'_>| part.positions & (deletes_before.positions(part.file) ^ deletes_after.positions(part.file));
    let by_position = by_position.into_iter().map(|part| Part { file: part.file, positions: really(part) });
    let suspects = merge(by_position.chain(by_value));
    let were_live = deletes_before.live_of_each(reading, &suspects)?;
    for (was, is) in were_live.into_iter().zip(deletes_after.live_of_each(reading, &suspects)?) {
        let (file, died, revived) = (was.file, &was.positions - &is.positions, is.positions - was.positions);
        let side = if died.len() * SPARSE < file.rows { &mut named } else { &mut lost };
        side.push(Part { file, positions: died });
        gained.push(Part { file, positions: revived });
    }

    let mut fresh = Fresh::default();
    let Some(unmatched) = tally::cancel(reading, lost, gained, &mut fresh)? else { return Ok(None) };
    named.extend(unmatched);
    Ok(Some(Changes { keys: keys(reading, merge(named))?, fresh }))
}

/// Rows of the files that both snapshots have, which the deletes that only one has may concern.
#[derive(Default)]
struct Suspects<'a> {
    by_position: Vec<Part<'a>>,
    by_value: Vec<Part<'a>>,
    /// Delete files that name the keys themselves.
    named: Vec<Part<'a>>,
}

fn suspects<'a>(
    reading: &Reading,
    after: &'a Contents,
    added: &[&File],
    lifted: &[&'a File],
    imposed: &[&'a File],
) -> Read<Suspects<'a>> {
    let mut suspects = Suspects::default();
    if lifted.is_empty() && imposed.is_empty() {
        return Ok(suspects);
    }
    let added: IdSet = added.iter().map(|file| file.id).collect();
    let kept: Vec<_> = after.data().filter(|file| !added.contains(&file.id)).collect();

    let mut positions = positions::deleted(reading, lifted.iter().chain(imposed).copied(), &kept)?;
    suspects
        .by_position
        .extend(kept.iter().filter_map(|file| Some(Part { file, positions: positions.remove(&file.id)? })));

    let (naming, mut searching): (Vec<_>, Vec<_>) = Comparison::group(reading, imposed.iter().copied(), &kept)
        .into_iter()
        .partition(|comparison| reading.key().iter().all(|id| comparison.fields.contains(id)));
    for file in naming.iter().flat_map(Comparison::files) {
        file.check()?;
        suspects.named.push(Part::whole(file));
    }
    // A lifted delete is searched for even by key: compaction lifts many, and brings back no row.
    searching.extend(Comparison::group(reading, lifted.iter().copied(), &kept));
    for comparison in searching {
        let files: Vec<_> = kept.iter().copied().filter(|file| comparison.applies_to(file)).collect();
        let probes = comparison.hashes(reading)?.concat();
        let found = Locator::new(reading, &comparison.fields, after)?.locate(&files, probes, |_| true)?;
        suspects.by_value.extend(found.into_iter().map(|(file, hits)| hits.part(file, |_| true)));
    }
    Ok(suspects)
}

/// One part for each file that has any rows.
fn merge<'a>(parts: impl IntoIterator<Item = Part<'a>>) -> Vec<Part<'a>> {
    let mut merged: IdMap<Part> = IdMap::default();
    for Part { file, positions } in parts.into_iter().filter(|part| !part.positions.is_empty()) {
        merged.entry(file.id).or_insert(Part { file, positions: Default::default() }).positions |= positions;
    }
    merged.into_values().collect()
}

fn keys(reading: &Reading, parts: Vec<Part>) -> Read<Selection> {
    let selection = Mutex::new(Selection::default());
    reading.each(&parts, Part::extent, |part| {
        if lock(&selection).count().is_none() {
            return Ok(());
        }
        let mut key = Key::default();
        reading.scan(part.file, reading.key(), &part.positions, |batch| {
            let mut selection = lock(&selection);
            for row in 0..batch.len() {
                batch.key(row, reading.key().len(), &mut key);
                selection.insert_text(&key.id);
            }
            Ok(())
        })
    })?;
    Ok(std::mem::take(&mut lock(&selection)))
}
