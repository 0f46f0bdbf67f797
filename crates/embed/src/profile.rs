//! What callers may know about a model, whoever runs it.

use icesync_api::Hash;
use serde_json::{Value, json};

use crate::{prefixes::Prefixes, tokens::Window};

const MAX_IDENTITY_BYTES: usize = 200;

/// No Chroma client has a function of this name, so each stops with an error that quotes it. With no function at
/// all they would silently embed queries with MiniLM.
const NO_CLIENT_FUNCTION: &str = "icesync_pass_query_embeddings";

pub struct Profile {
    pub identity: String,
    pub dimension: Option<usize>,
    pub is_normalized: Option<bool>,
    pub window: Window,
    pub prefixes: Prefixes,
    /// The name and config of a function with which Chroma's clients get the right query vector, if there is one.
    pub client_function: Option<(&'static str, Value)>,
}

impl Profile {
    pub fn embedding_function(&self) -> Value {
        let known = |(name, config): &(&str, Value)| function(name, config);
        self.client_function.as_ref().map_or_else(|| no_embedding_function(&self.identity), known)
    }
}

/// What a collection names if no function of Chroma's clients gives the vectors of its `model`.
pub fn no_embedding_function(model: &str) -> Value {
    function(NO_CLIENT_FUNCTION, &json!({"model": model}))
}

fn function(name: &str, config: &Value) -> Value {
    json!({"type": "known", "name": name, "config": config})
}

/// Identities are stored with collections: a change to this format makes every model look new.
pub fn identity(model: String, prefixes: &Prefixes) -> String {
    let mut identity = model;
    for (role, prefix) in [("document", &prefixes.document), ("query", &prefixes.query)] {
        if !prefix.is_empty() {
            identity += &format!(" {role}={}", json!(prefix));
        }
    }
    if identity.len() > MAX_IDENTITY_BYTES {
        let hash = format!("~{}", Hash::of(&identity));
        identity.truncate(identity.floor_char_boundary(MAX_IDENTITY_BYTES - hash.len()));
        identity += &hash;
    }
    identity
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_identities_are_shortened_and_stay_distinct() {
        let with = |end| identity("m".into(), &Prefixes { document: "é".repeat(300) + end, query: String::new() });
        assert!(with("a").len() <= 200 && with("a").starts_with("m document=\"éé"));
        assert_ne!(with("a"), with("b"));
    }
}
