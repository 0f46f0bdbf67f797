//! The catalog's settings.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Iceberg's usual property names, as in `.pyiceberg.yaml`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CatalogConfig(pub BTreeMap<String, String>);

impl CatalogConfig {
    pub fn get(&self, property: &str) -> Option<&str> {
        self.0.get(property).map(String::as_str)
    }
}

/// Shows the names alone: any value may be, or hold, a secret.
impl std::fmt::Debug for CatalogConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Turns nested properties, such as `s3: {region: x}`, into dotted ones.
pub(super) fn flatten(config: &mut Map<String, Value>) -> Result<(), String> {
    let Some(Value::Object(catalog)) = config.get_mut("catalog") else { return Ok(()) };
    let mut nested: Vec<_> = std::mem::take(catalog).into_iter().collect();
    while let Some((name, value)) = nested.pop() {
        match value {
            Value::Object(inner) => {
                nested.extend(inner.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
            }
            Value::Null => {}
            // YAML has already rounded it, and it may be a key that only looks like a number.
            Value::Number(number) if number.is_f64() => {
                return Err(format!("put the value of `catalog.{name}` in quotes"));
            }
            value => drop(catalog.insert(name, value)),
        }
    }
    Ok(())
}
