//! Reading a successful answer, and trusting none of it.

use std::{borrow::Cow, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::ticket::is_sound;

pub struct Answer {
    /// One for each input, in the inputs' order: sound, and all of one length.
    pub vectors: Vec<Arc<[f32]>>,
    /// What the server says that it counted.
    pub tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    data: Vec<Entry<'a>>,
    #[serde(default)]
    usage: serde_json::Value,
}

#[derive(Deserialize)]
struct Entry<'a> {
    index: Option<usize>,
    #[serde(borrow)]
    embedding: &'a RawValue,
}

#[derive(Deserialize)]
struct Base64<'a>(#[serde(borrow)] Cow<'a, str>);

/// The error says what the server answered with. Parsers' messages are dropped, since they quote the body.
pub fn read(body: &[u8], inputs: usize, dimension: Option<usize>) -> Result<Answer, String> {
    let body: Body = serde_json::from_slice(body).map_err(|_| "something other than a JSON list of embeddings")?;
    if body.data.len() != inputs {
        return Err(format!("{} vectors for {inputs} texts", body.data.len()));
    }
    // Some servers leave out an index of 0, as protobuf does, and some all of them.
    let is_indexed = body.data.iter().any(|entry| entry.index.is_some());
    let mut entries: Vec<_> = body.data.iter().collect();
    entries.sort_by_key(|entry| entry.index.unwrap_or(0));
    if is_indexed && entries.iter().enumerate().any(|(at, entry)| entry.index.unwrap_or(0) != at) {
        return Err("indexes that are repeated or out of range".into());
    }
    let vectors: Option<Vec<_>> = entries.iter().map(|entry| decode(entry.embedding.get())).collect();
    let vectors = vectors.filter(|vectors| vectors.iter().all(|vector| is_sound(vector)));
    let vectors = vectors.ok_or("a vector that is not finite, or all zeros")?;
    let expected = dimension.or(vectors.first().map(|vector| vector.len())).unwrap_or(0);
    if let Some(odd) = vectors.iter().find(|vector| vector.len() != expected) {
        return Err(format!("a vector of {} dimensions, not {expected}", odd.len()));
    }
    let tokens = ["prompt_tokens", "total_tokens"].iter().find_map(|key| body.usage[key].as_u64().filter(|n| *n > 0));
    Ok(Answer { vectors, tokens })
}

fn decode(json: &str) -> Option<Arc<[f32]>> {
    if !json.starts_with('"') {
        return serde_json::from_str(json).ok();
    }
    let bytes = BASE64_STANDARD.decode(&*serde_json::from_str::<Base64>(json).ok()?.0).ok()?;
    let (floats, rest) = bytes.as_chunks();
    rest.is_empty().then(|| floats.iter().map(|float| f32::from_le_bytes(*float)).collect())
}
