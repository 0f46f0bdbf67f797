//! Cancels the rows that a snapshot lost against those that it gained, by digest.

use std::sync::Mutex;

use roaring::RoaringBitmap;

use super::Part;
use crate::{
    Fresh,
    error::Read,
    read::encoding,
    reading::{Reading, lock},
};

/// At 16 bytes each. More rows are read in several passes, each over a share of the digests.
const ROWS_A_PASS: u64 = 12_000_000;
const MAX_PASSES: u64 = 16;

/// The rows of both sides that found no equal on the other. `None` if there are too many rows to try.
pub(super) fn cancel<'a>(
    reading: &Reading,
    lost: Vec<Part<'a>>,
    gained: Vec<Part<'a>>,
    fresh: &mut Fresh,
) -> Read<Option<Vec<Part<'a>>>> {
    if gained.iter().all(|part| part.positions.is_empty()) {
        return Ok(Some(lost));
    }
    // Rows are numbered through all parts, the lost ones first.
    let (mut numbered, mut total) = (Vec::new(), 0);
    let first_gained: u64 = lost.iter().map(|part| part.positions.len()).sum();
    for part in lost.into_iter().chain(gained) {
        let first = total;
        total += part.positions.len();
        numbered.push((first as u32, part));
    }
    let passes = total.div_ceil(ROWS_A_PASS);
    if passes > MAX_PASSES {
        return Ok(None);
    }

    let mut unmatched = RoaringBitmap::new();
    for pass in 0..passes {
        // The upper 96 bits of a digest, then the row's number.
        let entries = Mutex::new(Vec::<u128>::with_capacity((total / passes * 101 / 100) as usize));
        reading.each(
            &numbered,
            |(_, part)| part.extent(),
            |(first, part)| {
                let (mut numbers, mut bytes) = (*first.., Vec::new());
                reading.scan(part.file, &reading.fields, &part.positions, |batch| {
                    let digests = (0..batch.len()).zip(&mut numbers).map(|(row, number)| {
                        bytes.clear();
                        batch.encode(row, 0..reading.fields.len(), &mut bytes);
                        encoding::digest(&bytes) >> 32 << 32 | u128::from(number)
                    });
                    let mine: Vec<_> = digests.filter(|entry| (entry >> 64) as u64 % passes == pass).collect();
                    lock(&entries).extend(mine);
                    Ok(())
                })
            },
        )?;
        let mut entries = lock(&entries);
        entries.sort_unstable();
        let mut numbers = Vec::new();
        for equal in entries.chunk_by(|a, b| a >> 32 == b >> 32) {
            let lost = equal.partition_point(|entry| u64::from(*entry as u32) < first_gained);
            // Equal rows have one key, so any of them can stand for the surplus.
            if 2 * lost != equal.len() {
                numbers.push(equal[0] as u32);
            }
            if 2 * lost < equal.len() {
                fresh.insert((equal[0] >> 64) as u64);
            }
        }
        numbers.sort_unstable();
        unmatched |= numbers.into_iter().collect::<RoaringBitmap>();
    }
    let remainder = |(first, part): (u32, Part<'a>)| {
        let numbers = unmatched.range(first..first + part.positions.len() as u32);
        Part {
            file: part.file,
            positions: numbers.filter_map(|number| part.positions.select(number - first)).collect(),
        }
    };
    Ok(Some(numbered.into_iter().map(remainder).collect()))
}
