//! Where a text can be cut, and how good each place is.
//!
//! A cut comes before white space, since many tokenizers count a space as part of the word after it.

use std::{cmp::Reverse, ops::Range};

use xxhash_rust::xxh3::xxh3_64;

/// From the worst place for a cut to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    InsideWord,
    Word,
    AfterHeading,
    /// A line break inside a sentence.
    Line,
    Sentence,
    /// A line break after a sentence, or before the item of a list.
    Item,
    Paragraph,
    Heading(Reverse<usize>),
}

#[derive(Clone, Copy)]
pub struct Cut {
    pub at: usize,
    pub rank: Rank,
}

/// The cuts between sentences, lines and paragraphs.
pub fn sentences(text: &str) -> Vec<Cut> {
    let mut cuts = Vec::new();
    let mut word_start = 0;
    let cut_word = |word: Range<usize>, cuts: &mut Vec<Cut>| {
        // Chinese and Japanese end a sentence with no space after it.
        let ends = text[word.clone()].match_indices(['。', '！', '？']).map(|(at, stop)| word.start + at + stop.len());
        let inside = ends.filter(|at| *at < word.end && text[*at..].starts_with(char::is_alphanumeric));
        cuts.extend(inside.map(|at| Cut { at, rank: Rank::Sentence }));
    };
    for gap in gaps(text, 0..text.len()) {
        cut_word(word_start..gap.start, &mut cuts);
        let word = text[word_start..gap.start].trim_end_matches(['"', '\'', ')', ']', '”', '’', '»', '*', '_', '」']);
        let ends_sentence = word.ends_with(['.', '!', '?', '…', '。', '！', '？', '।', '؟'])
            && !text[gap.end..].starts_with(char::is_lowercase);
        let rank = match (text[gap.clone()].matches('\n').count(), ends_sentence) {
            (0, false) => None,
            (0, true) => Some(Rank::Sentence),
            (1, false) => Some(Rank::Line),
            (1, true) => Some(Rank::Item),
            _ => Some(Rank::Paragraph),
        };
        cuts.extend(rank.map(|rank| Cut { at: gap.start, rank }));
        word_start = gap.end;
    }
    cut_word(word_start..text.len(), &mut cuts);
    cuts
}

pub fn words(text: &str, range: Range<usize>) -> impl Iterator<Item = Cut> {
    let start = range.start;
    gaps(text, range).filter(move |gap| gap.start > start).map(|gap| Cut { at: gap.start, rank: Rank::Word })
}

/// Cuts for a piece that is too large: between words, or else inside its one word. None for a single character.
pub fn finer(text: &str, range: Range<usize>, budget: usize) -> Vec<Cut> {
    let mut cuts: Vec<_> = words(text, range.clone()).collect();
    if !cuts.is_empty() {
        return cuts;
    }
    // Where the hash of the last few bytes says so, so that the cuts move with the text. Text that repeats may never
    // have such a place, and is cut by length.
    let usual = (budget / 4).max(1);
    let mut last = range.start;
    for at in (range.start + 1..range.end).filter(|at| text.is_char_boundary(*at)) {
        let is_chosen = || hash_before(text, at).is_multiple_of(usual as u64);
        if at - last >= 4 * usual || (at - last >= usual / 4 && is_chosen()) {
            cuts.push(Cut { at, rank: Rank::InsideWord });
            last = at;
        }
    }
    if cuts.is_empty() {
        cuts.extend(middle(text, range).map(|at| Cut { at, rank: Rank::InsideWord }));
    }
    cuts
}

/// Drops most cuts between very short pieces, since each piece costs memory and a call to the tokenizer.
pub fn thin(text: &str, cuts: &mut Vec<Cut>, budget: usize) {
    let Some(&first) = cuts.first() else { return };
    let (mut before, mut last_kept) = (first, first.at);
    cuts.retain(|cut| {
        let is_minor = cut.at > before.at && cut.at - before.at < budget / 8 && cut.rank == before.rank;
        let keep = !is_minor || cut.at - last_kept > budget / 2 || hash_before(text, cut.at).is_multiple_of(4);
        before = *cut;
        if keep {
            last_kept = cut.at;
        }
        keep
    });
}

/// A place near the middle, between words if there is one. `None` for a single character.
pub fn middle(text: &str, range: Range<usize>) -> Option<usize> {
    let half = range.start.midpoint(range.end);
    let between_words = words(text, range.clone()).map(|cut| cut.at).min_by_key(|at| at.abs_diff(half));
    let mut anywhere = [text.floor_char_boundary(half), text.ceil_char_boundary(half)].into_iter();
    between_words.or_else(|| anywhere.find(|at| range.start < *at && *at < range.end))
}

/// Orders cuts of one rank. It takes in a little on both sides, since short pieces repeat.
pub fn hash_around(text: &str, piece: Range<usize>) -> u64 {
    const CONTEXT: usize = 24;
    xxh3_64(&text.as_bytes()[piece.start.saturating_sub(CONTEXT)..piece.end.max(piece.start + CONTEXT).min(text.len())])
}

fn hash_before(text: &str, at: usize) -> u64 {
    xxh3_64(&text.as_bytes()[at.saturating_sub(16)..at])
}

/// The runs of white space.
fn gaps(text: &str, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut from = range.start;
    std::iter::from_fn(move || {
        let start = from + text[from..range.end].find(char::is_whitespace)?;
        from = range.end - text[start..range.end].trim_start().len();
        Some(start..from)
    })
}
