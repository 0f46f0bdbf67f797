//! Position delete files and deletion vectors.

use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};

use crate::{
    Value,
    error::{Error, Read},
    format::manifest::{Content, DELETED_PATH, DELETED_POSITION, File},
    hashing::{IdMap, fingerprint},
    reading::Reading,
};

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// What one delete file removes, by the `path_id` of each data file.
pub(crate) type DeletedPositions = IdMap<RoaringBitmap>;

/// The positions that `deletes` remove, by the id of each of the `data` files that loses any.
pub(super) fn deleted<'a>(
    reading: &Reading,
    deletes: impl Iterator<Item = &'a File>,
    data: &[&File],
) -> Read<IdMap<RoaringBitmap>> {
    let mut deletes: Vec<_> = deletes.filter(|file| !matches!(file.content, Content::Equality(_))).collect();
    if deletes.is_empty() {
        return Ok(IdMap::default());
    }
    let applies = |delete: &File, file: &File| {
        delete.sequence >= file.sequence && (delete.target.is_some() || delete.partition_id == file.partition_id)
    };
    let mut by_path: IdMap<Vec<&File>> = IdMap::default();
    let mut oldest: IdMap<i64> = IdMap::default();
    for file in data {
        by_path.entry(file.path_id).or_default().push(file);
        oldest
            .entry(file.partition_id)
            .and_modify(|oldest| *oldest = file.sequence.min(*oldest))
            .or_insert(file.sequence);
    }
    deletes.retain(|delete| match delete.target {
        Some(target) => by_path.contains_key(&target),
        None => oldest.get(&delete.partition_id).is_some_and(|oldest| delete.sequence >= *oldest),
    });

    let cache = &reading.table.caches.positions;
    let loaded = reading.cached(cache, &deletes, |file| file.id, |file| file.extent(), |file| load(reading, file))?;
    let mut deleted: IdMap<RoaringBitmap> = IdMap::default();
    for (delete, removed) in deletes.iter().zip(&loaded) {
        for (path_id, positions) in removed.iter() {
            // A vector holds all earlier deletes of its file, so adding those changes nothing.
            for file in by_path.get(path_id).into_iter().flatten().filter(|file| applies(delete, file)) {
                *deleted.entry(file.id).or_default() |= positions;
            }
        }
    }
    Ok(deleted)
}

fn load(reading: &Reading, file: &File) -> Read<(Arc<DeletedPositions>, usize)> {
    let mut deleted = DeletedPositions::default();
    if let (Content::Vector(range), Some(target)) = (&file.content, file.target) {
        file.check()?;
        let vector = parse_vector(&reading.read(&file.path, Some(range.clone()))?);
        deleted.insert(target, vector.ok_or_else(|| Error::damaged(&file.path, "a deletion vector fails its checks"))?);
    } else {
        reading.scan(file, &[DELETED_PATH, DELETED_POSITION], &file.all_positions(), |batch| {
            for row in 0..batch.len() {
                let (Value::Text(path), Value::Int(position)) = (batch.value(row, 0), batch.value(row, 1)) else {
                    return Err(Error::damaged(&file.path, "a position delete is NULL"));
                };
                deleted.entry(fingerprint(path)).or_default().extend(u32::try_from(position));
            }
            Ok(())
        })?;
    }
    let bytes = deleted.values().map(|positions| 128 + positions.serialized_size()).sum();
    Ok((Arc::new(deleted), bytes))
}

/// A length, a magic number, a 64-bit Roaring bitmap, and a checksum of the middle two.
fn parse_vector(blob: &[u8]) -> Option<RoaringBitmap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (checked, checksum) = rest.split_last_chunk()?;
    if u32::from_be_bytes(*length) as usize != checked.len()
        || u32::from_be_bytes(*checksum) != crc32fast::hash(checked)
    {
        return None;
    }
    let positions = RoaringTreemap::deserialize_from(checked.strip_prefix(&VECTOR_MAGIC)?).ok()?;
    Some(positions.bitmaps().find(|(upper, _)| *upper == 0).map(|(_, lower)| lower.clone()).unwrap_or_default())
}
