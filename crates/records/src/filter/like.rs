//! The patterns of LIKE and ILIKE, matched without backtracking.

use icesync_api::Result;

use super::refused;

pub struct Pattern {
    /// What stands between the `%` signs. `None` is a `_`.
    parts: Vec<Vec<Option<char>>>,
    ignores_case: bool,
}

impl Pattern {
    pub fn new(pattern: &str, escape: Option<&str>, ignores_case: bool) -> Result<Self> {
        if escape.is_some_and(|escape| escape.chars().count() > 1) {
            return Err(refused("has an ESCAPE of more than one character"));
        }
        if escape.is_none() && pattern.contains('\\') {
            return Err(refused(
                "has a backslash in a LIKE pattern, which SQL engines read differently; \
                 add ESCAPE '\\' if it escapes the next character, and ESCAPE '' if not",
            ));
        }
        let escape = escape.and_then(|escape| escape.chars().next());
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        let mut characters = pattern.chars();
        while let Some(c) = characters.next() {
            match c {
                c if Some(c) == escape => {
                    let c = characters.next().ok_or_else(|| refused("has a LIKE pattern that ends in its ESCAPE"))?;
                    part.push(Some(fold(c, ignores_case)));
                }
                '%' => parts.push(std::mem::take(&mut part)),
                '_' => part.push(None),
                c => part.push(Some(fold(c, ignores_case))),
            }
        }
        parts.push(part);
        Ok(Self { parts, ignores_case })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.rest_after(text).is_some_and(str::is_empty)
    }

    fn rest_after<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (first, others) = self.parts.split_first()?;
        let mut rest = self.strip(text, first)?;
        let Some((last, middle)) = others.split_last() else { return Some(rest) };
        // The earliest match of each part leaves the most for the next.
        for part in middle.iter().filter(|part| !part.is_empty()) {
            rest = rest.char_indices().find_map(|(at, _)| self.strip(&rest[at..], part))?;
        }
        let tail = rest.char_indices().rev().take(last.len()).last().map_or("", |(at, _)| &rest[at..]);
        self.strip(tail, last)
    }

    fn strip<'a>(&self, text: &'a str, part: &[Option<char>]) -> Option<&'a str> {
        let mut rest = text.chars();
        let matches = |wanted: &Option<char>| {
            rest.next().is_some_and(|c| wanted.is_none_or(|wanted| wanted == fold(c, self.ignores_case)))
        };
        part.iter().all(matches).then_some(rest.as_str())
    }
}

fn fold(c: char, ignores_case: bool) -> char {
    if ignores_case { c.to_lowercase().next().unwrap_or(c) } else { c }
}
