//! From a row's values to what Chroma stores as metadata.

use icesync_api::{Reason, Result};
use icesync_lake::{Kind, Row, Value};
use serde_json::{Map, Value as Json};

use crate::{
    SetAside,
    columns::{Resolver, flat_kind, unsuitable},
    limits,
    order::{instant, written_double},
};

/// Why a column is copied. Of a column's roles, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Metadata,
    Key,
    Access,
}

struct Field {
    name: String,
    slot: usize,
    role: Role,
}

pub struct Metadata {
    fields: Vec<Field>,
}

impl Metadata {
    pub fn compile(key: &[String], metadata: &[String], access: &[String], resolver: &mut Resolver) -> Result<Self> {
        let mut fields: Vec<Field> = Vec::new();
        let parts = [("key", key, Role::Key), ("metadata", metadata, Role::Metadata), ("access", access, Role::Access)];
        for (part, names, role) in parts {
            for name in names {
                let (slot, kind) = resolver.read(name, part)?;
                match flat_kind(&kind) {
                    None => {
                        return Err(unsuitable(part, name, &kind, "Chroma holds only primitives and lists of them"));
                    }
                    Some(Kind::Float | Kind::Double) if role == Role::Access => {
                        return Err(unsuitable(
                            part,
                            name,
                            &kind,
                            "Chroma rounds floats, so use a string or an integer",
                        ));
                    }
                    Some(_) => {}
                }
                match fields.iter_mut().find(|field| field.name == *name) {
                    Some(field) => field.role = field.role.max(role),
                    None => fields.push(Field { name: name.clone(), slot, role }),
                }
            }
        }
        Ok(Self { fields })
    }

    /// Fails if the row does not say who may see it.
    pub fn render(&self, row: &Row) -> Result<Map<String, Json>, SetAside> {
        let mut metadata = Map::with_capacity(self.fields.len());
        for Field { name, slot, role } in &self.fields {
            if let Some(value) = convert(&row.values[*slot], *role) {
                metadata.insert(name.clone(), value);
            } else if *role == Role::Access {
                let message = format!("the access column `{name}` is NULL or empty; give it a value");
                return Err(SetAside::new(Reason::MissingAccess, message));
            }
        }
        Ok(metadata)
    }

    /// The name of an access column in which two rows differ. Order and repeats in a list make no difference.
    pub fn access_difference(&self, a: &Row, b: &Row) -> Option<&str> {
        let grants = |value: &Value| {
            let texts = items(value).iter().filter_map(Value::to_text).filter(|text| !text.is_empty());
            texts.map(|text| text.into_owned()).collect::<std::collections::BTreeSet<_>>()
        };
        let differs = |field: &&Field| grants(&a.values[field.slot]) != grants(&b.values[field.slot]);
        self.fields.iter().filter(|field| field.role == Role::Access).find(differs).map(|field| field.name.as_str())
    }
}

/// The items of a list, or else the value alone.
pub fn items(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}

pub fn check_size(metadata: &Map<String, Json>, records: usize) -> Result<(), SetAside> {
    const CURE: &str = "take the largest column out of `metadata`";
    let bytes: usize = metadata.iter().map(|(name, value)| name.len() + size(value)).sum();
    if bytes > limits::RECORD_METADATA_BYTES {
        return Err(SetAside::too_large("the metadata's size in bytes", bytes, limits::RECORD_METADATA_BYTES, CURE));
    }
    if bytes * records > limits::ROW_METADATA_BYTES {
        let what = "the size in bytes of the metadata of all chunks";
        return Err(SetAside::too_large(what, bytes * records, limits::ROW_METADATA_BYTES, CURE));
    }
    Ok(())
}

fn size(value: &Json) -> usize {
    match value {
        Json::String(text) => text.len() + 3,
        Json::Array(items) => items.iter().map(size).sum(),
        _ => 8,
    }
}

fn convert(value: &Value, role: Role) -> Option<Json> {
    let text = || value.to_text().map(Json::from);
    match value {
        Value::Null | Value::Map(_) | Value::Struct(_) => None,
        Value::List(items) => {
            let items: Vec<_> = items.iter().filter_map(|item| convert(item, role)).collect();
            (!items.is_empty()).then_some(Json::Array(items))
        }
        Value::Bool(value) => Some((*value).into()),
        Value::Int(value) => Some((*value).into()),
        Value::Text(_) | Value::Uuid(_) | Value::Bytes(_) => text().filter(|text| role != Role::Access || text != ""),
        // Two values that grant different access must never become one.
        Value::Decimal { .. } | Value::Time(_) | Value::Timestamp { .. } if role == Role::Access => text(),
        Value::Decimal { .. } if role == Role::Key => text(),
        Value::Float(_) | Value::Double(_) | Value::Decimal { .. } => {
            serde_json::Number::from_f64(written_double(value)?).map(Json::Number)
        }
        Value::Time(micros) => Some(micros.div_euclid(1_000_000).into()),
        Value::Date(_) | Value::Timestamp { .. } => {
            i64::try_from(instant(value)?.div_euclid(1_000_000_000)).ok().map(Json::from)
        }
    }
}

/// Whether Chroma, holding `stored`, holds what writing `ours` would give.
///
/// Chroma parses floats inexactly: about one double in ten reads back one or two steps away from what was sent.
pub fn same_value(ours: &Json, stored: &Json) -> bool {
    const STEPS: u64 = 3;
    match (ours, stored) {
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_value(a, b)),
        (Json::Number(a), Json::Number(b)) if a.is_f64() && b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| a == b || a.to_bits().abs_diff(b.to_bits()) <= STEPS)
        }
        _ => ours == stored,
    }
}
