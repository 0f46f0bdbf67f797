//! Feeds the Parquet decoder from a file, wherever it lies.
//!
//! A remote file is fetched in blocks: near ranges are merged, long ones split, and the next blocks of each column are
//! on their way while one is decoded. So a row group of any size takes a few blocks of memory a column.

use std::{
    collections::VecDeque,
    fmt::Display,
    ops::Range,
    sync::{Arc, Mutex},
};

use bytes::{Buf, Bytes};
use parquet::{
    errors::ParquetError,
    file::reader::{ChunkReader, Length},
};

use crate::{
    error::{Error, Read},
    format::manifest::File,
    reading::{Download, Reading, lock},
    storage,
};

const BLOCK: u64 = 1 << 20;
/// Reading over a gap this short costs less than another request.
const GAP: u64 = 64 << 10;
const BLOCKS_AHEAD: usize = 2;
const REMOTE_TAIL: u64 = 64 << 10;
const LOCAL_TAIL: u64 = 8 << 10;
/// Enough for most page headers.
const PEEK: u64 = 256;

#[derive(Clone)]
pub(super) struct Source(Arc<Shared>);

struct Shared {
    reading: Reading,
    path: Arc<str>,
    size: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    local: Option<std::fs::File>,
    tail: Bytes,
    /// In the order of the file.
    blocks: Vec<Block>,
    /// The blocks that hold memory, the least recently used first.
    held: VecDeque<usize>,
    capacity: usize,
    /// The decoder reduces errors to text, so ours waits here.
    failure: Option<Error>,
}

#[derive(Default)]
struct Block {
    range: Range<u64>,
    was_requested: bool,
    download: Option<Download>,
    bytes: Option<Bytes>,
}

impl Source {
    pub fn new(reading: &Reading, file: &File) -> Read<Self> {
        file.check()?;
        let (reading, path) = (reading.clone(), file.path.clone());
        Ok(Self(Arc::new(Shared { reading, path, size: file.size, state: Mutex::default() })))
    }

    pub fn read_tail(&self) -> Read<Bytes> {
        let length = if storage::is_local(&self.0.path) { LOCAL_TAIL } else { REMOTE_TAIL };
        let mut state = lock(&self.0.state);
        state.tail = self.0.fetch(&mut state, self.0.size.saturating_sub(length)..self.0.size)?;
        Ok(state.tail.clone())
    }

    /// Announces what will be read: for each row group, the ranges of each column.
    pub fn expect<'a>(&self, tail: Bytes, groups: impl Iterator<Item = &'a [Vec<Range<u64>>]>) {
        let mut state = lock(&self.0.state);
        if !tail.is_empty() {
            state.tail = tail;
        }
        if storage::is_local(&self.0.path) {
            return;
        }
        let mut ranges = Vec::new();
        for columns in groups {
            let span = |column: &Vec<Range<u64>>| Some(column.last()?.end.saturating_sub(column.first()?.start));
            let spans = columns.iter().filter_map(span);
            let blocks: u64 =
                spans.map(|span| (span + GAP).min((1 + BLOCKS_AHEAD as u64) * BLOCK)).sum::<u64>() / BLOCK;
            state.capacity = state.capacity.max(columns.len() + blocks as usize + BLOCKS_AHEAD);
            ranges.extend(columns.iter().flatten().cloned());
        }
        let known = self.0.size - state.tail.len() as u64;
        ranges.retain(|range| range.start < known);
        state.blocks = blocks(ranges).into_iter().map(|range| Block { range, ..Block::default() }).collect();
    }

    /// Asks for the start of every column at once. The decoder would ask for one after the other.
    pub fn start(&self, columns: &[Vec<Range<u64>>]) {
        let mut state = lock(&self.0.state);
        for range in columns.iter().flat_map(|column| column.iter().take(2)) {
            if let Some(block) = state.block_at(range.start) {
                self.0.request(&mut state, block);
            }
        }
    }

    /// Why the decoder failed.
    pub fn explain(&self, error: impl Display) -> Error {
        lock(&self.0.state).failure.take().unwrap_or_else(|| Error::damaged(&self.0.path, error))
    }

    /// Some bytes from `start` on: as many as are at hand, or else those up to `end`.
    fn piece(&self, start: u64, end: u64) -> Result<Bytes, ParquetError> {
        let mut state = lock(&self.0.state);
        self.0.piece(&mut state, start..end.min(self.0.size)).map_err(|error| {
            state.failure = Some(error);
            ParquetError::General("the read failed".into())
        })
    }
}

impl Shared {
    fn piece(&self, state: &mut State, range: Range<u64>) -> Read<Bytes> {
        if range.is_empty() {
            return Err(Error::damaged(&self.path, "it points past its own end"));
        }
        if let Some(within) = range.start.checked_sub(self.size - state.tail.len() as u64) {
            return Ok(state.tail.slice(within as usize..));
        }
        let Some(at) = state.block_at(range.start) else { return self.fetch(state, range) };
        for ahead in at + 1..state.blocks.len().min(at + 1 + BLOCKS_AHEAD) {
            if !state.blocks[ahead].was_requested {
                self.request(state, ahead);
            }
        }
        self.request(state, at);
        let block = &mut state.blocks[at];
        if let Some(download) = block.download.take() {
            block.bytes = Some(download.wait()?);
        }
        Ok(block.bytes.clone().unwrap_or_default().slice((range.start - block.range.start) as usize..))
    }

    fn request(&self, state: &mut State, at: usize) {
        let block = &mut state.blocks[at];
        if block.bytes.is_none() && block.download.is_none() {
            block.was_requested = true;
            block.download = Some(self.reading.download(&self.path, Some(block.range.clone())));
        }
        state.held.retain(|held| *held != at);
        state.held.push_back(at);
        if state.held.len() > state.capacity
            && let Some(oldest) = state.held.pop_front()
        {
            (state.blocks[oldest].download, state.blocks[oldest].bytes) = (None, None);
        }
    }

    fn fetch(&self, state: &mut State, range: Range<u64>) -> Read<Bytes> {
        if state.local.is_none() && storage::is_local(&self.path) {
            state.local = Some(storage::open(&self.path)?);
        }
        match &state.local {
            Some(file) => self.reading.table.storage.read_local(file, &self.path, Some(range)),
            None => self.reading.read(&self.path, Some(range)),
        }
    }
}

impl State {
    fn block_at(&self, offset: u64) -> Option<usize> {
        let at = self.blocks.partition_point(|block| block.range.end <= offset);
        self.blocks.get(at)?.range.contains(&offset).then_some(at)
    }
}

fn blocks(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end + GAP => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    let split = |range: Range<u64>| range.clone().step_by(BLOCK as usize).map(move |at| at..range.end.min(at + BLOCK));
    merged.into_iter().flat_map(split).collect()
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for Source {
    type T = Onward;

    fn get_read(&self, start: u64) -> Result<Onward, ParquetError> {
        Ok(Onward { source: self.clone(), next: start, piece: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let (end, mut joined) = (start.saturating_add(length as u64), Vec::new());
        while joined.len() < length {
            let mut piece = self.piece(start + joined.len() as u64, end)?;
            piece.truncate(length - joined.len());
            if piece.len() == length {
                return Ok(piece);
            }
            joined.extend_from_slice(&piece);
        }
        Ok(joined.into())
    }
}

/// Reads on from an offset, for a page header of unknown length.
pub(super) struct Onward {
    source: Source,
    next: u64,
    piece: Bytes,
}

impl std::io::Read for Onward {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.piece.is_empty() && self.next < self.source.len() {
            self.piece = self.source.piece(self.next, self.next + PEEK.max(buffer.len() as u64))?;
            self.next += self.piece.len() as u64;
        }
        let length = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_share_a_request_and_long_ones_are_split() {
        let far = 10 * BLOCK;
        let planned = blocks(vec![far..far + BLOCK + 5, 100..200, 4..50, 7..7]);
        assert_eq!(planned, [4..200, far..far + BLOCK, far + BLOCK..far + BLOCK + 5]);
    }
}
