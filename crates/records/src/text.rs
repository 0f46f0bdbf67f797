//! A row's whole text, before it is chunked.

use std::borrow::Cow;

use icesync_api::{Format, Result, Spec};
use icesync_lake::{Row, Value};

use crate::{
    SetAside,
    columns::{Resolver, flat_kind, unsuitable},
    html,
    infer::default_text,
    limits,
    template::Template,
};

pub struct Text {
    columns: Vec<usize>,
    /// Stands in place of the columns.
    pub template: Option<Template>,
    is_html: bool,
}

impl Text {
    pub fn compile(spec: &Spec, key: &[String], resolver: &mut Resolver) -> Result<Self> {
        let template =
            spec.template.as_ref().map(|source| Template::compile("template", source, resolver)).transpose()?;
        let names = match (&template, spec.text.as_slice()) {
            (None, []) => vec![default_text(resolver, key)?],
            (_, names) => names.to_vec(),
        };
        let read = |name: &String| match resolver.read(name, "text")? {
            (slot, kind) if flat_kind(&kind).is_some() => Ok(slot),
            (_, kind) => Err(unsuitable("text", name, &kind, "use `template` and loop over it")),
        };
        let columns = names.iter().map(read).collect::<Result<_>>()?;
        Ok(Self { columns, template, is_html: spec.chunking.format == Format::Html })
    }

    /// Without NUL characters, and not yet trimmed.
    pub fn render<'a>(&self, row: &'a Row) -> Result<Cow<'a, str>, SetAside> {
        let templated = self.template.as_ref().map(|template| template.render(row)).transpose()?;
        let values = self.columns.iter().filter_map(|slot| value_text(&row.values[*slot]));
        let mut text = Cow::Borrowed("");
        let mut bytes = 0;
        for part in templated.map(Cow::Owned).into_iter().chain(values) {
            bytes += part.len();
            if bytes > limits::TEXT_BYTES {
                let cure = "split the row, or take its start with a template such as `{{ body[:1000000] }}`";
                return Err(SetAside::too_large("the text's size in bytes", bytes, limits::TEXT_BYTES, cure));
            }
            let part = without_nul(part);
            // Column by column, so that a tag left open in one cannot hide the next.
            let part = if self.is_html { html::to_text(&part).into() } else { part };
            if part.trim_start().is_empty() {
                continue;
            }
            if text.is_empty() {
                text = part;
            } else {
                text.to_mut().extend(["\n\n", &part]);
            }
        }
        Ok(text)
    }
}

fn value_text(value: &Value) -> Option<Cow<'_, str>> {
    let Value::List(items) = value else { return value.to_text() };
    let items: Vec<_> = items.iter().filter_map(Value::to_text).filter(|item| !item.is_empty()).collect();
    Some(items.join(", ").into())
}

/// NUL characters break Chroma's full-text search.
pub fn without_nul(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "").into() } else { text }
}
