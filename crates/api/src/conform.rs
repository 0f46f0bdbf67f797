//! Reads a document as people write it. The type's JSON Schema says which fields exist and what each holds, so a
//! quoted number or a lone name in place of a list means what it looks like, and a typo is refused.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The text of a document, without the byte-order mark that some editors add.
pub(crate) fn text(bytes: &[u8], limit: usize) -> Result<&str, String> {
    if bytes.len() > limit {
        return Err(format!("it has {} bytes, and the limit is {limit}; make it shorter", bytes.len()));
    }
    let text = str::from_utf8(bytes).map_err(|error| format!("it is not UTF-8 ({error}); save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// The documents of a YAML or JSON text.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, String> {
    // No snippet: the line at fault may hold a secret.
    let options = serde_saphyr::options! {
        strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| format!("it is not JSON or YAML: {error}"))
}

pub(crate) fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

pub(crate) fn read<T: DeserializeOwned>(mut value: Value, schema: &Value) -> Result<T, String> {
    conform(&mut value, schema, "")?;
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        Some(_) => format!("`{}`: {}", error.path(), error.inner()),
        None => error.inner().to_string(),
    })
}

/// The candidate that `name` was probably meant to be.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|other| (strsim::jaro_winkler(&name, &other.to_lowercase()), other));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

fn conform(value: &mut Value, schema: &Value, path: &str) -> Result<(), String> {
    // An optional field is its own schema or null.
    let schema = schema["anyOf"].get(0).unwrap_or(schema);
    let wants =
        |kind: &str| schema["type"] == kind || schema["type"].as_array().is_some_and(|all| all.contains(&kind.into()));
    match value {
        Value::Object(fields) => return conform_fields(fields, schema, path),
        Value::Array(items) => return items.iter_mut().try_for_each(|item| conform(item, &schema["items"], path)),
        Value::Null => {}
        // Serde's own message would quote the value, which may be an address with a password.
        _ if wants("object") && path.is_empty() => return Err("it is not a map of fields; write `name: value`".into()),
        _ if wants("object") => {
            return Err(format!(
                "`{}` is not a map of fields; write `name: value` below it",
                path.trim_end_matches('.')
            ));
        }
        _ if wants("array") => {
            *value = match value.take() {
                Value::String(list) => list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
                item => vec![item].into(),
            };
            return conform(value, schema, path);
        }
        Value::String(_) if wants("string") => {}
        Value::String(text) => {
            if let Ok(scalar @ (Value::Number(_) | Value::Bool(_))) = serde_json::from_str(&text.to_lowercase()) {
                *value = scalar;
            }
        }
        _ if wants("string") => *value = value.to_string().into(),
        _ => {}
    }
    Ok(())
}

fn conform_fields(fields: &mut Map<String, Value>, schema: &Value, path: &str) -> Result<(), String> {
    let known = || schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    for (name, value) in fields.iter_mut() {
        let field = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
        if field == false {
            return Err(match nearest(name, known()) {
                Some(meant) => format!("unknown field `{path}{name:.80}`; did you mean `{meant}`?"),
                None => format!("unknown field `{path}{name:.80}`; use {}", known().collect::<Vec<_>>().join(", ")),
            });
        }
        conform(value, field, &format!("{path}{name}."))?;
    }
    // A field left empty takes its default.
    fields.retain(|name, value| !value.is_null() || schema["properties"].get(name).is_none());
    Ok(())
}
