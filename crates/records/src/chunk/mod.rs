//! Splits a long text into documents that fit the model.
//!
//! Packing from the start would move every later boundary when a paragraph is added, and each moved chunk costs an
//! embedding. So the text is cut at every sentence, and cuts are then taken back, weakest first, while the two sides
//! fit together. A cut's strength depends only on the text around it, so an edit moves only the cuts near it.

mod cuts;
mod markdown;
mod size;

use std::{ops::Range, sync::Arc};

use icesync_api::{Chunking, Format, Reason};

use self::{
    cuts::{Cut, Rank},
    size::Size,
};
use crate::{SetAside, limits};

/// No text needs more bytes than this for one token or character of overlap to be worth looking for.
const BYTES_PER_UNIT: usize = 16;

/// What the embedding model can take.
#[derive(Clone)]
pub struct Window {
    pub max_tokens: usize,
    /// Set where `count` only estimates: a text of at most this many bytes surely fits.
    pub max_bytes: Option<usize>,
    pub count: Arc<dyn Fn(&str) -> usize + Send + Sync>,
}

pub struct Chunker {
    window: Window,
    limit: Size,
    overlap: usize,
    /// Whether `overlap` is in characters, and not in tokens.
    in_chars: bool,
    is_markdown: bool,
}

/// The text from one cut to the next.
struct Piece {
    start: usize,
    /// Of the cut at its start: the rank, then a hash of the text around it.
    strength: (Rank, u64),
    size: Size,
}

impl Chunker {
    pub fn new(chunking: &Chunking, window: Window) -> Self {
        let limit = Size {
            tokens: chunking.max_tokens.unwrap_or(usize::MAX).min(window.max_tokens),
            chars: chunking.max_chars.unwrap_or(usize::MAX).min(limits::DOCUMENT_BYTES),
            bytes: window.max_bytes.unwrap_or(usize::MAX).min(limits::DOCUMENT_BYTES),
        };
        let (in_chars, is_markdown) = (chunking.max_chars.is_some(), chunking.format == Format::Markdown);
        Self { window, limit, overlap: chunking.overlap, in_chars, is_markdown }
    }

    /// `text` is trimmed and not empty. Every document starts with `prefix`.
    pub fn split(&self, prefix: &str, text: &str) -> Result<Vec<Arc<str>>, SetAside> {
        if let Some(whole) = self.document(prefix, text) {
            return Ok(vec![whole]);
        }
        let room = self.room_after(prefix)?;
        // A chunk keeps a quarter of its room for new text.
        let overlap = self.overlap.min(self.units(room) * 3 / 4);
        let budget = room.scaled(self.units(room) - overlap, self.units(room));

        let mut pieces = Vec::new();
        let mut sentences = cuts::sentences(text);
        if self.is_markdown {
            markdown::rank(text, &mut sentences);
        }
        self.gather(text, 0..text.len(), Rank::Paragraph, sentences, budget, &mut pieces);
        let starts = merge(&pieces, budget);
        drop(pieces);

        let ends = starts.iter().copied().skip(1).chain([text.len()]);
        let mut todo: Vec<_> = starts.iter().zip(ends).map(|(start, end)| *start..end).collect();
        todo.reverse();
        let mut documents = Vec::new();
        let mut previous = 0;
        while let Some(range) = todo.pop() {
            let chunks = documents.len() + todo.len() + 1;
            if chunks > limits::CHUNKS {
                let cure = "split the row, or raise the chunk size";
                return Err(SetAside::too_large("the number of chunks", chunks, limits::CHUNKS, cure));
            }
            if text[range.clone()].trim().is_empty() {
                continue;
            }
            let start = self.overlap_start(text, previous..range.start, overlap);
            let from = |start: usize| self.document(prefix, text[start..range.end].trim());
            let shorter = || from(self.overlap_start(text, start..range.start, overlap / 2));
            if let Some(document) = from(start).or_else(shorter).or_else(|| from(range.start)) {
                documents.push(document);
                previous = start;
            } else {
                // Tokens do not always add up: joined pieces can count more than their sum.
                let middle = cuts::middle(text, range.clone()).ok_or_else(no_room)?;
                todo.extend([middle..range.end, range.start..middle]);
            }
        }
        Ok(documents)
    }

    /// The document, if it is within every limit.
    fn document(&self, prefix: &str, text: &str) -> Option<Arc<str>> {
        if prefix.len() + text.len() > self.limit.bytes {
            return None;
        }
        let document: Arc<str> = if prefix.is_empty() { text.into() } else { [prefix, text].concat().into() };
        // A token takes at least a byte, but for a mark that some tokenizers put first. Outside ASCII, normalization
        // can turn one character into many.
        let surely_fits = document.len() < self.limit.tokens.min(self.limit.chars) && document.is_ascii();
        (surely_fits || self.measure(&document).within(self.limit)).then_some(document)
    }

    fn measure(&self, text: &str) -> Size {
        Size { tokens: (self.window.count)(text), chars: text.chars().count(), bytes: text.len() }
    }

    fn units(&self, size: Size) -> usize {
        if self.in_chars { size.chars } else { size.tokens }
    }

    fn room_after(&self, prefix: &str) -> Result<Size, SetAside> {
        if prefix.is_empty() {
            return Ok(self.limit);
        }
        let size = (prefix.len() < self.limit.bytes).then(|| self.measure(prefix));
        size.filter(|size| size.within(self.limit.scaled(7, 8))).map(|size| self.limit - size).ok_or_else(no_room)
    }

    /// Measures the pieces between `cuts`, and cuts finer those that exceed the budget.
    fn gather(
        &self,
        text: &str,
        range: Range<usize>,
        first: Rank,
        mut cuts: Vec<Cut>,
        budget: Size,
        out: &mut Vec<Piece>,
    ) {
        cuts::thin(text, &mut cuts, budget.least());
        let mut cut = Cut { at: range.start, rank: first };
        for next in cuts.into_iter().chain([Cut { at: range.end, rank: first }]) {
            let piece = cut.at..next.at;
            // What is too long in bytes is never tokenized, which keeps the time linear.
            let size = (piece.len() <= budget.bytes).then(|| self.measure(&text[piece.clone()]));
            let fits = size.is_some_and(|size| size.within(budget));
            let finer = if fits { Vec::new() } else { cuts::finer(text, piece.clone(), budget.least()) };
            if finer.is_empty() {
                let size = size.unwrap_or_else(|| self.measure(&text[piece.clone()]));
                out.push(Piece { start: cut.at, strength: (cut.rank, cuts::hash_around(text, piece)), size });
            } else {
                self.gather(text, piece, cut.rank, finer, budget, out);
            }
            cut = next;
        }
    }

    /// Where the longest end of `before` starts that is within `overlap`: at a word, if the text has words.
    fn overlap_start(&self, text: &str, before: Range<usize>, overlap: usize) -> usize {
        if overlap == 0 {
            return before.end;
        }
        let from = text.ceil_char_boundary(before.end.saturating_sub(overlap * BYTES_PER_UNIT)).max(before.start);
        let earliest = |starts: Vec<usize>| {
            let too_long = |start: &usize| {
                let tail = text[*start..before.end].trim_start();
                overlap < if self.in_chars { tail.chars().count() } else { (self.window.count)(tail) }
            };
            starts.get(starts.partition_point(too_long)).copied()
        };
        let words = cuts::words(text, from..before.end).map(|cut| cut.at);
        let words = (from == before.start).then_some(from).into_iter().chain(words).collect();
        let characters = || (from..before.end).filter(|at| text.is_char_boundary(*at)).collect();
        let is_inside_word = !text[before.end..].starts_with(char::is_whitespace);
        earliest(words).or_else(|| is_inside_word.then(characters).and_then(earliest)).unwrap_or(before.end)
    }
}

/// Takes back cuts, weakest first, while the two sides fit together. Returns where the chunks start.
fn merge(pieces: &[Piece], budget: Size) -> Vec<usize> {
    let mut order: Vec<_> = (1..pieces.len()).collect();
    order.sort_unstable_by_key(|index| (pieces[*index].strength, *index));
    // Each end of a run of pieces names the other end, and the first holds the run's size.
    let mut other_end: Vec<_> = (0..pieces.len()).collect();
    let mut sizes: Vec<_> = pieces.iter().map(|piece| piece.size).collect();
    for right in order {
        let (first, last) = (other_end[right - 1], other_end[right]);
        let joined = sizes[first] + sizes[right];
        if joined.within(budget) {
            (sizes[first], other_end[first], other_end[last]) = (joined, last, first);
        }
    }
    let firsts =
        std::iter::successors(Some(0), |first| Some(other_end[*first] + 1).filter(|next| *next < pieces.len()));
    firsts.map(|first| pieces[first].start).collect()
}

fn no_room() -> SetAside {
    let message = "a chunk has no room for text; raise the chunk size, or shorten `chunking.prefix`";
    SetAside::new(Reason::RowTooLarge, message)
}
