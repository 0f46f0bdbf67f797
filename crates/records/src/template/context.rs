//! A row as a template sees it: under the names that the template uses, whatever the columns are called now.

use std::collections::{BTreeMap, BTreeSet};

use icesync_api::Result;
use icesync_lake::{Column, Kind, Value};
use minijinja::Value as Jinja;
use serde_json::json;

use super::uses::{Path, Uses};
use crate::{
    columns::{Resolver, type_name},
    order::written_double,
};

/// Reaches columns whose names are not identifiers, as in `row["Product Name"]`, unless a column is called so.
const WHOLE_ROW: &str = "row";

pub enum Context {
    Names(BTreeMap<String, Context>),
    Column(usize, Shape),
}

pub enum Shape {
    Primitive {
        kind: Kind,
        /// A decimal is text, which keeps its scale, unless the template calculates with it.
        is_number: bool,
    },
    List(Box<Shape>),
    Map(Box<Shape>),
    /// Each field's name in the template, and its place in the struct.
    Struct(Vec<(String, usize, Shape)>),
}

struct Builder<'a, 'b> {
    field: &'a str,
    resolver: &'a mut Resolver<'b>,
    /// Every name that the template could mean as a field.
    mentioned: BTreeSet<&'a str>,
    /// Every name that a field of a column in use has.
    offered: BTreeSet<String>,
    has_map: bool,
}

impl Context {
    pub fn new(field: &str, uses: &Uses, resolver: &mut Resolver) -> Result<Self> {
        let inner = uses.paths.iter().flat_map(|path| &path.parts[1..]);
        let mentioned = uses.fields.iter().chain(&uses.strings).chain(inner).map(String::as_str).collect();
        let mut builder = Builder { field, resolver, mentioned, offered: BTreeSet::new(), has_map: false };
        let mut root = Self::Names(BTreeMap::new());
        // Of two uses of a column, the later one decides how it is seen.
        let mut paths: Vec<_> = uses.paths.iter().collect();
        paths.sort_by_key(|path| path.is_calculated_with);
        for path in paths {
            if let Some((parts, column)) = builder.column(path)? {
                root.insert(parts, column);
            }
        }
        let Builder { resolver, offered, has_map, .. } = builder;
        match uses.fields.iter().find(|name| !offered.contains(*name) && !has_map && !uses.makes_fields) {
            Some(name) => Err(resolver.missing_among(name, field, offered.iter().map(String::as_str).collect())),
            None => Ok(root),
        }
    }

    /// A whole struct stands in for any of its fields.
    fn insert(&mut self, parts: &[String], column: Self) {
        match (parts.split_first(), self) {
            (None, node) => *node = column,
            (Some((name, rest)), Self::Names(names)) => {
                names.entry(name.clone()).or_insert_with(|| Self::Names(BTreeMap::new())).insert(rest, column);
            }
            (Some(_), Self::Column(..)) => {}
        }
    }

    pub fn of(&self, row: &[Value]) -> Jinja {
        self.fill(&|slot, shape| shape.convert(&row[slot]))
    }

    /// A made-up row of the smallest values.
    pub fn sample(&self) -> Jinja {
        self.fill(&|_, shape| shape.sample())
    }

    fn fill(&self, value: &impl Fn(usize, &Shape) -> Jinja) -> Jinja {
        match self {
            Self::Names(names) => Jinja::from_pairs(names.iter().map(|(name, node)| (name.as_str(), node.fill(value)))),
            Self::Column(slot, shape) => value(*slot, shape),
        }
    }

    pub fn describe(&self) -> serde_json::Value {
        match self {
            Self::Names(names) => names.iter().map(|(name, node)| json!([name, node.describe()])).collect(),
            Self::Column(_, shape) => shape.describe(),
        }
    }
}

impl Builder<'_, '_> {
    /// The longest start of the path that is a column, and that column.
    fn column<'p>(&mut self, path: &'p Path) -> Result<Option<(&'p [String], Context)>> {
        let parts = &path.parts;
        let first = usize::from(parts.len() > 1 && parts[0] == WHOLE_ROW && self.resolver.find(WHOLE_ROW).is_none());
        let name = |end: usize| parts[first..end].join(".");
        let missing = |resolver: &Resolver| resolver.missing(&name(parts.len()), self.field);
        let Some(end) = (first + 1..=parts.len()).rev().find(|end| self.resolver.find(&name(*end)).is_some()) else {
            return if path.is_optional { Ok(None) } else { Err(missing(self.resolver)) };
        };
        let (slot, kind) = self.resolver.read(&name(end), self.field)?;
        if end < parts.len() && !matches!(kind, Kind::Map(..)) {
            return Err(missing(self.resolver));
        }
        let shape = self.shape(&name(end), &kind, path.is_calculated_with)?;
        Ok(Some((&parts[..end], Context::Column(slot, shape))))
    }

    fn shape(&mut self, path: &str, kind: &Kind, is_number: bool) -> Result<Shape> {
        // What a loop does with the values inside a column is not followed, so they are ready for arithmetic.
        Ok(match kind {
            Kind::List(item) => Shape::List(Box::new(self.shape(&format!("{path}.element"), item, true)?)),
            Kind::Map(_, value) => {
                self.has_map = true;
                Shape::Map(Box::new(self.shape(&format!("{path}.value"), value, true)?))
            }
            Kind::Struct(fields) => Shape::Struct(self.fields(path, fields)?),
            _ => Shape::Primitive { kind: kind.clone(), is_number },
        })
    }

    /// Each field under the names by which the template mentions it, or else under its own.
    fn fields(&mut self, path: &str, fields: &[Column]) -> Result<Vec<(String, usize, Shape)>> {
        let mut named = BTreeSet::new();
        for name in &self.mentioned {
            let dotted = format!("{path}.{name}");
            let last_id = self.resolver.last_id(&dotted);
            let by_id = || fields.iter().position(|field| Some(field.field_id) == last_id);
            if let Some(place) = fields.iter().position(|field| field.name == *name).or_else(by_id) {
                self.resolver.field_ids.insert(dotted, fields[place].field_id);
                named.insert((place, *name));
            } else if last_id.is_some() {
                let names = fields.iter().map(|field| field.name.as_str()).collect();
                return Err(self.resolver.missing_among(&dotted, self.field, names));
            }
        }
        for (place, field) in fields.iter().enumerate() {
            if !named.iter().any(|(other, _)| *other == place) {
                named.insert((place, &field.name));
            }
        }
        let field = |(place, name): (usize, &str)| {
            self.offered.insert(name.to_owned());
            Ok((name.to_owned(), place, self.shape(&format!("{path}.{name}"), &fields[place].kind, true)?))
        };
        named.into_iter().map(field).collect()
    }
}

impl Shape {
    fn convert(&self, value: &Value) -> Jinja {
        match (self, value) {
            (Self::List(item), Value::List(items)) => {
                // Filters such as `selectattr` fail on an undefined item, so a NULL struct is one with no fields.
                let convert = |value: &Value| match (&**item, value) {
                    (Self::Struct(_), Value::Null) => Jinja::from(BTreeMap::<String, Jinja>::new()),
                    _ => item.convert(value),
                };
                items.iter().map(convert).collect()
            }
            (Self::Map(shape), Value::Map(entries)) => {
                Jinja::from_pairs(entries.iter().map(|(key, value)| (primitive(key, false), shape.convert(value))))
            }
            (Self::Struct(fields), Value::Struct(values)) => Jinja::from_pairs(
                fields.iter().map(|(name, place, shape)| (name.as_str(), shape.convert(&values[*place]))),
            ),
            (Self::Primitive { is_number, .. }, _) => primitive(value, *is_number),
            _ => Jinja::UNDEFINED,
        }
    }

    fn sample(&self) -> Jinja {
        match self {
            Self::List(item) => Jinja::from(vec![item.sample()]),
            Self::Map(value) => Jinja::from_pairs([("1", value.sample())]),
            Self::Struct(fields) => {
                Jinja::from_pairs(fields.iter().map(|(name, _, shape)| (name.as_str(), shape.sample())))
            }
            Self::Primitive { kind: Kind::Bool, .. } => true.into(),
            Self::Primitive { kind: Kind::Int | Kind::Float | Kind::Double, .. }
            | Self::Primitive { kind: Kind::Decimal { .. }, is_number: true } => 1.into(),
            Self::Primitive { .. } => "1".into(),
        }
    }

    fn describe(&self) -> serde_json::Value {
        match self {
            Self::Primitive { kind, .. } => type_name(kind).into(),
            Self::List(inner) | Self::Map(inner) => inner.describe(),
            Self::Struct(fields) => fields.iter().map(|(name, _, shape)| json!([name, shape.describe()])).collect(),
        }
    }
}

fn primitive(value: &Value, is_number: bool) -> Jinja {
    let converted = match value {
        Value::Bool(truth) => Some((*truth).into()),
        Value::Int(number) => Some((*number).into()),
        Value::Float(_) | Value::Double(_) => written_double(value).map(Jinja::from),
        Value::Decimal { .. } if is_number => written_double(value).map(Jinja::from),
        _ => value.to_text().map(Jinja::from),
    };
    converted.unwrap_or(Jinja::UNDEFINED)
}
