//! Ranks cuts by the structure of Markdown, so that sections, code blocks and list items stay whole where they fit.

use std::cmp::Reverse;

use super::cuts::{Cut, Rank};

pub fn rank(text: &str, cuts: &mut [Cut]) {
    let first_line = text.lines().next().unwrap_or_default();
    let mut open_fence = fence(first_line);
    let mut in_heading = heading_level(text).is_some();
    for cut in cuts {
        let rest = text[cut.at..].trim_start();
        if !text[cut.at..text.len() - rest.len()].contains('\n') {
            if in_heading || open_fence.is_some() {
                cut.rank = Rank::Word;
            }
            continue;
        }
        let line = rest.lines().next().unwrap_or_default();
        if let Some(open) = open_fence {
            cut.rank = if cut.rank == Rank::Paragraph { Rank::Sentence } else { Rank::Line };
            let closes = fence(line).is_some_and(|close| close.starts_with(open) && close == line.trim_end());
            open_fence = open_fence.filter(|_| !closes);
            continue;
        }
        open_fence = fence(line);
        let level = heading_level(rest).filter(|_| open_fence.is_none());
        cut.rank = match level {
            _ if in_heading => Rank::AfterHeading,
            Some(level) => Rank::Heading(Reverse(level)),
            None if open_fence.is_some() => Rank::Paragraph,
            None if starts_item(line) => cut.rank.max(Rank::Item),
            None => cut.rank,
        };
        in_heading = level.is_some() || (in_heading && underline_level(line).is_some());
    }
}

/// The backticks or tildes with which a line opens or closes a code block.
fn fence(line: &str) -> Option<&str> {
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let info = line.trim_start_matches(mark);
    Some(&line[..line.len() - info.len()]).filter(|fence| fence.len() >= 3 && !info.contains('`'))
}

/// Of the heading with which `text` starts.
fn heading_level(text: &str) -> Option<usize> {
    let title = text.trim_start_matches('#');
    let hashes = text.len() - title.len();
    if (1..=6).contains(&hashes) && title.starts_with([' ', '\t']) {
        return Some(hashes);
    }
    text.lines().nth(1).and_then(underline_level)
}

fn underline_level(line: &str) -> Option<usize> {
    let line = line.trim_end();
    ["==", "--"]
        .iter()
        .position(|mark| line.starts_with(mark) && line.bytes().all(|c| c == mark.as_bytes()[0]))
        .map(|n| n + 1)
}

fn starts_item(line: &str) -> bool {
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let marks: &[&str] = if after_number.len() < line.len() { &[". ", ") "] } else { &["- ", "* ", "+ ", "|"] };
    marks.iter().any(|mark| after_number.starts_with(mark))
}
