//! Schemas and name mappings.

use serde::Deserialize;

use crate::{Column, Kind};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    pub identifier_field_ids: Option<Vec<i32>>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Field {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    /// What rows that were written before the field existed have in it.
    #[serde(default)]
    pub initial_default: serde_json::Value,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum Type {
    Primitive(String),
    Struct { fields: Vec<Field> },
    List { element: Box<Type> },
    Map { key: Box<Type>, value: Box<Type> },
}

impl Type {
    /// `None` for a type that cannot be read, such as `variant`. Fields of such a type count as absent.
    pub fn kind(&self) -> Option<Kind> {
        let name = match self {
            Self::Primitive(name) => name,
            Self::Struct { fields } => return Some(Kind::Struct(fields.iter().filter_map(Field::column).collect())),
            Self::List { element } => return Some(Kind::List(element.kind()?.into())),
            Self::Map { key, value } => return Some(Kind::Map(key.kind()?.into(), value.kind()?.into())),
        };
        let mut parts = name.split(['(', '[', ',', ')']).map(str::trim);
        Some(match parts.next()? {
            "boolean" => Kind::Bool,
            "int" | "long" => Kind::Int,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "decimal" => Kind::Decimal { scale: parts.nth(1)?.parse().ok().filter(|scale| *scale <= 38)? },
            "date" => Kind::Date,
            "time" => Kind::Time,
            "timestamp" | "timestamp_ns" => Kind::Timestamp { zoned: false },
            "timestamptz" | "timestamptz_ns" => Kind::Timestamp { zoned: true },
            "string" => Kind::Text,
            "uuid" => Kind::Uuid,
            "binary" | "fixed" | "geometry" | "geography" | "unknown" => Kind::Bytes,
            _ => return None,
        })
    }

    pub fn is(&self, primitive: &str) -> bool {
        matches!(self, Self::Primitive(name) if name == primitive)
    }

    /// Nanoseconds in one unit of a timestamp.
    pub fn tick(&self) -> i128 {
        if self.is("timestamp_ns") || self.is("timestamptz_ns") { 1 } else { 1000 }
    }

    pub fn fields(&self) -> &[Field] {
        if let Self::Struct { fields } = self { fields } else { &[] }
    }
}

impl Field {
    pub fn column(&self) -> Option<Column> {
        Some(Column { name: self.name.clone(), field_id: self.id, kind: self.ty.kind()? })
    }
}

/// The structs that lead to a field, and then the field.
pub(crate) fn path_to(fields: &[Field], id: i32) -> Option<Vec<&Field>> {
    fields.iter().find_map(|field| {
        let rest = if field.id == id { Vec::new() } else { path_to(field.ty.fields(), id)? };
        Some([vec![field], rest].concat())
    })
}

/// The id of the field with this dotted name. A name may itself hold dots, and then wins.
pub(crate) fn id_of(fields: &[Field], name: &str) -> Option<i32> {
    let inside = |field: &Field| id_of(field.ty.fields(), name.strip_prefix(&field.name)?.strip_prefix('.')?);
    fields.iter().find(|field| field.name == name).map(|field| field.id).or_else(|| fields.iter().find_map(inside))
}

/// Gives ids to the columns of files that were written without them.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MappedField {
    pub field_id: Option<i32>,
    pub names: Vec<String>,
    #[serde(default)]
    pub fields: Vec<MappedField>,
}
