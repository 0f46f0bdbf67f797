//! Ready vectors.

use std::sync::Arc;

use icesync_api::{Hash, Reason, Result};
use icesync_lake::{Kind, Row, Value};

use crate::{
    SetAside,
    columns::{Resolver, unsuitable},
    limits,
};

pub struct VectorColumn {
    name: String,
    slot: usize,
}

impl VectorColumn {
    pub fn compile(name: &str, resolver: &mut Resolver) -> Result<Self> {
        match resolver.read(name, "vector")? {
            (slot, Kind::List(item)) if matches!(*item, Kind::Float | Kind::Double) => {
                Ok(Self { name: name.to_owned(), slot })
            }
            (_, kind) => Err(unsuitable("vector", name, &kind, "name a list of floats or doubles")),
        }
    }

    pub fn render(&self, row: &Row) -> Result<Arc<[f32]>, SetAside> {
        let bad = |fault| SetAside::new(Reason::InvalidRow, format!("the vector in `{}` {fault}", self.name));
        let items = match &row.values[self.slot] {
            Value::List(items) if !items.is_empty() => items,
            _ => return Err(bad("is NULL or empty; fill it, or leave such rows out with `filter`")),
        };
        if items.len() > limits::DIMENSIONS {
            let cure = "name a column of embeddings";
            return Err(SetAside::too_large("the vector's dimension", items.len(), limits::DIMENSIONS, cure));
        }
        let narrow = |item: &Value| match item {
            Value::Float(number) => *number,
            Value::Double(number) => *number as f32,
            _ => f32::NAN,
        };
        let vector: Arc<[f32]> = items.iter().map(narrow).collect();
        if vector.iter().all(|number| number.is_finite()) {
            Ok(vector)
        } else {
            Err(bad("holds a NULL, a NaN or a number too large for 32 bits; compute it again"))
        }
    }
}

pub fn hash_with(document: &str, vector: &[f32]) -> Hash {
    // A document holds no NUL, so this one marks its end.
    let mut bytes = Vec::with_capacity(document.len() + 1 + 4 * vector.len());
    bytes.extend_from_slice(document.as_bytes());
    bytes.push(0);
    bytes.extend(vector.iter().flat_map(|number| number.to_le_bytes()));
    Hash::of(bytes)
}
