//! Brings together the rows that share a key, in bounded memory, whatever files they are in.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read as _, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Buf;
use icesync_api::{Fault, Reason, RowId};

use crate::{
    Group, Row,
    error::{Error, Read},
    read::encoding,
};

const MAX_GROUP_BYTES: usize = 256 << 20;

/// Tells which keys may occur more than once: two Bloom filters, of keys seen and of keys seen again. Past its
/// greatest size it errs more often, which only sends more rows through the [`Sorter`].
pub(super) struct Repeats {
    once: Vec<AtomicU64>,
    again: Vec<AtomicU64>,
}

impl Repeats {
    pub fn new(rows: u64) -> Self {
        let words = |count| (0..count).map(|_| AtomicU64::new(0)).collect();
        let count = (rows / 2).clamp(64, 4 << 20);
        Self { once: words(count), again: words(count) }
    }

    pub fn record(&self, hash: u128) {
        let (word, bits) = self.place(hash);
        // All of a key's bits are in one word, so of two threads with one key, one sees the other's.
        if self.once[word].fetch_or(bits, Ordering::Relaxed) & bits == bits {
            self.again[word].fetch_or(bits, Ordering::Relaxed);
        }
    }

    pub fn may_repeat(&self, hash: u128) -> bool {
        let (word, bits) = self.place(hash);
        self.again[word].load(Ordering::Relaxed) & bits == bits
    }

    pub fn any(&self) -> bool {
        self.again.iter().any(|word| word.load(Ordering::Relaxed) != 0)
    }

    /// Uses only the upper half of the hash, which follows the id.
    fn place(&self, hash: u128) -> (usize, u64) {
        let bits = (0..6).fold(0, |bits, n| bits | 1 << ((hash >> (64 + 6 * n)) as u64 & 63));
        ((hash >> 100) as usize % self.once.len(), bits)
    }
}

/// Ordered by key, then from the most recently written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Twin {
    pub id: String,
    pub recency: Reverse<u64>,
    /// The row's [`encoding`]. Empty if its key is not valid.
    pub row: Vec<u8>,
}

impl Twin {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let header = [self.id.len() as u64, self.row.len() as u64, self.recency.0].map(u64::to_le_bytes);
        [header.as_flattened(), self.id.as_bytes(), &self.row].into_iter().try_for_each(|bytes| out.write_all(bytes))
    }

    fn read(run: &mut BufReader<Run>) -> io::Result<Option<Self>> {
        if run.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = [0; 24];
        run.read_exact(&mut header)?;
        let mut header = header.as_slice();
        let (mut id, mut row) = (vec![0; header.get_u64_le() as usize], vec![0; header.get_u64_le() as usize]);
        run.read_exact(&mut id)?;
        run.read_exact(&mut row)?;
        Ok(Some(Self {
            id: String::from_utf8(id).map_err(io::Error::other)?,
            recency: Reverse(header.get_u64_le()),
            row,
        }))
    }
}

/// Sorts in memory up to a limit, and beyond it in runs on a temporary file that has no name.
pub(super) struct Sorter {
    limit: usize,
    twins: Vec<Twin>,
    bytes: usize,
    spill: Option<File>,
    runs: Vec<Range<u64>>,
}

struct Run<'a>(&'a File, Range<u64>);

impl io::Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min((self.1.end - self.1.start) as usize);
        self.0.read_exact_at(&mut buffer[..length], self.1.start)?;
        self.1.start += length as u64;
        Ok(length)
    }
}

impl Sorter {
    pub fn new(limit: usize) -> Self {
        Self { limit, twins: Vec::new(), bytes: 0, spill: None, runs: Vec::new() }
    }

    pub fn push(&mut self, twin: Twin) -> Read<()> {
        self.bytes += 2 * size_of::<Twin>() + twin.id.len() + twin.row.capacity();
        self.twins.push(twin);
        if self.bytes > self.limit { self.write_run().map_err(no_room) } else { Ok(()) }
    }

    fn write_run(&mut self) -> io::Result<()> {
        let file = self.spill.take().map_or_else(tempfile::tempfile, Ok)?;
        let mut out = BufWriter::with_capacity(256 << 10, self.spill.insert(file));
        self.twins.sort_unstable();
        self.twins.drain(..).try_for_each(|twin| twin.write(&mut out))?;
        self.runs.push(self.runs.last().map_or(0, |run| run.end)..out.stream_position()?);
        self.bytes = 0;
        Ok(())
    }

    pub fn drain(&mut self, mut emit: impl FnMut(Group) -> Read<()>) -> Read<()> {
        self.twins.sort_unstable();
        let mut in_memory = self.twins.drain(..);
        let buffer = (self.limit / self.runs.len().max(1)).clamp(4 << 10, 256 << 10);
        let runs = self.spill.iter().flat_map(|file| self.runs.iter().map(move |run| Run(file, run.clone())));
        let mut runs: Vec<_> = runs.map(|run| BufReader::with_capacity(buffer, run)).collect();
        let sources = runs.len() + 1;
        let mut next = |source: usize| {
            let twin = runs.get_mut(source).map_or_else(|| Ok(in_memory.next()), Twin::read).map_err(no_room)?;
            Ok(twin.map(|twin| Reverse((twin, source))))
        };
        let mut heads = (0..sources).map(&mut next).filter_map(Result::transpose).collect::<Read<BinaryHeap<_>>>()?;

        let (mut rows, mut invalid, mut bytes) = (Vec::new(), 0, 0);
        while let Some(Reverse((twin, source))) = heads.pop() {
            heads.extend(next(source)?);
            if twin.row.is_empty() {
                invalid += 1;
            } else {
                let row = Row { values: encoding::decode(&twin.row), digest: encoding::digest(&twin.row) };
                bytes += row.weight();
                rows.push(row);
            }
            if bytes > MAX_GROUP_BYTES && rows.len() > 1 {
                return Err(Error::unreadable(format!(
                    "more than {} rows, and {} MiB, share one key; choose a `key` that tells rows apart",
                    rows.len() - 1,
                    MAX_GROUP_BYTES >> 20
                )));
            }
            if heads.peek().is_none_or(|Reverse((next, _))| next.id != twin.id) {
                emit(Group { id: RowId::from_stored(&twin.id), rows: std::mem::take(&mut rows), invalid })?;
                (invalid, bytes) = (0, 0);
            }
        }
        Ok(())
    }
}

fn no_room(error: io::Error) -> Error {
    let cure = "point TMPDIR at a writable folder with room for them";
    Fault::failed(Reason::StorageUnavailable, format!("cannot sort rows that share keys on disk: {error}; {cure}"))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn twins_meet_newest_first_however_often_the_sorter_spills() {
        for limit in [0, 1000, usize::MAX] {
            let mut sorter = Sorter::new(limit);
            for n in 0..90u8 {
                let row = if n % 3 == 2 { Vec::new() } else { [2, n, 0, 0, 0, 0, 0, 0, 0].into() };
                sorter.push(Twin { id: format!("key {}", n % 3), recency: Reverse(n.into()), row }).unwrap();
            }
            let mut groups = Vec::new();
            let collect = |group: Group| {
                groups.push((group.rows.into_iter().flat_map(|row| row.values).collect::<Vec<_>>(), group.invalid));
                Ok(())
            };
            sorter.drain(collect).unwrap();
            let versions = |key: i64| (0..30).rev().map(|n| Value::Int(3 * n + key)).collect();
            assert_eq!(groups, [(versions(0), 0), (versions(1), 0), (Vec::new(), 30)]);
        }
    }
}
