//! All that commands print. Stored text is someone else's, so it never reaches the terminal as control characters.

use std::{
    fmt::{Display, Write as _},
    io::{ErrorKind, Write as _, stderr, stdout},
};

use anyhow::{Context, Result};
use comfy_table::{Table, presets::NOTHING};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's result: the value for scripts, or what `describe` makes of it for people.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T, &mut Page)) -> Result<()> {
        if self.json {
            return print_json(value);
        }
        let mut page = Page::default();
        describe(value, &mut page);
        print(page.0.as_bytes())
    }
}

/// Text for people.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.0 += &printable(&text.to_string());
        self.0.push('\n');
    }

    /// A message that may have several lines.
    pub fn message(&mut self, text: &str) {
        self.0 += &indented(text);
    }

    /// A blank line, unless the page starts here or already has one.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Aligned columns under a header, or nothing if there are no rows.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_some() {
            self.gap();
            self.align([header.map(str::to_owned)].into_iter().chain(rows));
        }
    }

    /// Labelled values, less the empty ones.
    pub fn fields<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, String)>) {
        let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
        self.align(filled.map(|(label, value)| [format!("{label}:"), value]));
    }

    fn align<const N: usize>(&mut self, rows: impl Iterator<Item = [String; N]>) {
        let mut table = Table::new();
        table.load_preset(NOTHING).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        for line in table.lines() {
            self.0 += line.trim_end();
            self.0.push('\n');
        }
    }
}

/// A reader that has gone, such as `head`, is no error, and does not change the exit code.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut json = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        // Inside strings a newline is already escaped.
        if is_unsafe(c) && c != '\n' { write!(json, "\\u{:04x}", u32::from(c))? } else { json.push(c) }
    }
    print((json + "\n").as_bytes())
}

/// Says something beside the result, on stderr.
pub fn note(text: &str) {
    drop(stderr().write_all(indented(text).as_bytes()));
}

/// The indent keeps a later line from passing for one of ours.
fn indented(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n  ") + "\n"
}

pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Control characters, and those that break a line or turn its direction.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of a text, on one line.
pub fn excerpt(text: &str, chars: usize) -> String {
    let line = text.split_whitespace().take(chars).collect::<Vec<_>>().join(" ");
    line.char_indices().nth(chars).map_or_else(|| line.clone(), |(end, _)| format!("{}...", &line[..end]))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A length of time in its two largest units.
pub fn span(seconds: f64) -> String {
    match seconds.round() as u64 {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h{}m", s / 3600, s / 60 % 60),
        s => format!("{}d{}h", s / 86_400, s / 3600 % 24),
    }
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", span(Timestamp::now().duration_since(time).as_secs_f64()))
}
