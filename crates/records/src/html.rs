//! HTML reduced to its text.
//!
//! Tags are scanned and no tree is built, so time is linear and the stack flat however the markup nests.

use html5ever::data::{C1_REPLACEMENTS, NAMED_ENTITIES};

/// Elements whose content is not markup and is not shown.
const HIDDEN_RAW: [&str; 5] = ["script", "style", "iframe", "noembed", "noframes"];
/// Elements whose content is markup that is not shown.
const HIDDEN: [&str; 3] = ["template", "noscript", "svg"];
const LONGEST_ENTITY: usize = 32;

/// What stands between two pieces of text. Where several meet, the widest wins.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Gap {
    #[default]
    None,
    Space,
    Line,
    Paragraph,
}

fn gap_at(element: &str) -> Gap {
    match element {
        "address" | "article" | "aside" | "blockquote" | "body" | "center" | "details" | "dialog" | "dl"
        | "fieldset" | "figure" | "footer" | "form" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "header" | "hr"
        | "main" | "menu" | "nav" | "ol" | "p" | "pre" | "section" | "table" | "title" | "ul" => Gap::Paragraph,
        "br" | "caption" | "dd" | "div" | "dt" | "figcaption" | "legend" | "li" | "option" | "summary" | "textarea"
        | "tr" => Gap::Line,
        "button" | "img" | "input" | "select" | "td" | "th" => Gap::Space,
        _ => Gap::None,
    }
}

#[derive(Default)]
struct Page {
    text: String,
    gap: Gap,
    open_pre: usize,
    open_hidden: usize,
}

pub fn to_text(html: &str) -> String {
    let mut page = Page::default();
    let mut rest = html;
    while let Some(start) = rest.find(['<', '&']) {
        page.write(&rest[..start]);
        rest = &rest[start..];
        rest = if rest.starts_with('<') { page.markup(rest) } else { page.entity(rest) };
    }
    page.write(rest);
    page.text
}

impl Page {
    fn write(&mut self, text: &str) {
        text.chars().for_each(|c| self.push(c));
    }

    fn push(&mut self, c: char) {
        if self.open_hidden > 0 || c == '\0' {
            return;
        }
        if self.open_pre == 0 && (c.is_ascii_whitespace() || c == '\u{a0}') {
            return self.widen(Gap::Space);
        }
        let gap = std::mem::take(&mut self.gap);
        if !self.text.is_empty() {
            self.text.push_str(["", " ", "\n", "\n\n"][gap as usize]);
        }
        self.text.push(c);
    }

    fn widen(&mut self, gap: Gap) {
        if gap > self.gap {
            self.gap = gap;
        }
    }

    /// Takes what starts with `<`, and returns what follows it.
    fn markup<'a>(&mut self, html: &'a str) -> &'a str {
        let after = |end| html[2..].split_once(end).map_or("", |(_, rest)| rest);
        let is_end = html.starts_with("</");
        let tag = &html[1 + usize::from(is_end)..];
        if html.starts_with("<!--") {
            return after("-->");
        }
        if !tag.starts_with(|c: char| c.is_ascii_alphabetic()) {
            if is_end || tag.starts_with(['!', '?']) {
                return after(">");
            }
            self.push('<');
            return tag;
        }
        let (name, attributes) = tag.split_at(tag.find(ends_name).unwrap_or(tag.len()));
        let name = name.to_ascii_lowercase();
        let (is_empty, rest) = skip_attributes(attributes);
        self.widen(if name == "br" && self.gap == Gap::Line { Gap::Paragraph } else { gap_at(&name) });
        let step =
            |open: &mut usize| *open = if is_end { open.saturating_sub(1) } else { *open + usize::from(!is_empty) };
        match name.as_str() {
            "pre" => step(&mut self.open_pre),
            name if HIDDEN.contains(&name) => step(&mut self.open_hidden),
            name if HIDDEN_RAW.contains(&name) && !is_end && !is_empty => return skip_to_end_tag(rest, name),
            _ => {}
        }
        rest
    }

    /// Takes what starts with `&`, and returns what follows it.
    fn entity<'a>(&mut self, html: &'a str) -> &'a str {
        let reference = &html[1..];
        let (characters, rest) = numeric(reference).or_else(|| named(reference)).unwrap_or((['&', '\0'], reference));
        characters.into_iter().for_each(|c| self.push(c));
        rest
    }
}

fn ends_name(c: char) -> bool {
    c.is_ascii_whitespace() || c == '/' || c == '>'
}

/// Whether the tag closes itself, and what follows it.
fn skip_attributes(mut rest: &str) -> (bool, &str) {
    while let Some(at) = rest.find(['=', '>']) {
        if rest[at..].starts_with('>') {
            return (rest[..at].ends_with('/'), &rest[at + 1..]);
        }
        let value = rest[at + 1..].trim_ascii_start();
        rest = match value.chars().next() {
            Some(quote @ ('"' | '\'')) => value[1..].split_once(quote).map_or("", |(_, rest)| rest),
            _ => value.trim_start_matches(|c: char| !c.is_ascii_whitespace() && c != '>'),
        };
    }
    (false, "")
}

fn skip_to_end_tag<'a>(html: &'a str, name: &str) -> &'a str {
    let closes = |tag: &&str| {
        let split = tag[2..].split_at_checked(name.len());
        split.is_some_and(|(found, rest)| found.eq_ignore_ascii_case(name) && rest.starts_with(ends_name))
    };
    html.match_indices("</").map(|(at, _)| &html[at..]).find(closes).unwrap_or("")
}

/// A reference stands for one or two characters. NUL fills the second place.
fn numeric(reference: &str) -> Option<([char; 2], &str)> {
    let number = reference.strip_prefix('#')?;
    let (radix, number) = number.strip_prefix(['x', 'X']).map_or((10, number), |hex| (16, hex));
    let (digits, rest) = number.split_at(number.find(|c: char| !c.is_digit(radix)).unwrap_or(number.len()));
    let character = match u32::from_str_radix(digits, radix) {
        _ if digits.is_empty() => return None,
        Ok(code @ 0x80..=0x9f) => C1_REPLACEMENTS[code as usize - 0x80],
        code => code.ok().and_then(char::from_u32),
    };
    Some(([character.unwrap_or(char::REPLACEMENT_CHARACTER), '\0'], rest.strip_prefix(';').unwrap_or(rest)))
}

fn named(reference: &str) -> Option<([char; 2], &str)> {
    // The table also holds every start of a name, with no characters.
    let starts = (1..=LONGEST_ENTITY).map_while(|end| Some((end, NAMED_ENTITIES.get(reference.get(..end)?)?)));
    let (end, (first, second)) = starts.filter(|(_, (first, _))| *first != 0).last()?;
    Some(([char::from_u32(*first)?, char::from_u32(*second)?], &reference[end..]))
}
