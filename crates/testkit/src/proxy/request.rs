//! A request as the proxy saw it.

use axum::body::Bytes;
use axum::http::{HeaderMap, Method};
use serde_json::Value;

use crate::database::{items, text};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn contains(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(text)
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The last segment of the path, such as `upsert`.
    pub fn route(&self) -> &str {
        self.path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    /// Whether it asks Chroma to change records.
    pub fn writes_records(&self) -> bool {
        self.writes_vectors() || ["update", "delete"].contains(&self.route())
    }

    /// Whether it asks Chroma to store whole records.
    pub fn writes_vectors(&self) -> bool {
        ["add", "upsert"].contains(&self.route())
    }

    /// Whether it asks Chroma to change records, or to create, stamp, rename or drop a collection.
    pub fn writes(&self) -> bool {
        self.method != Method::GET && !["get", "query"].contains(&self.route())
    }

    /// The name or UUID by which it addresses a Chroma collection.
    pub fn collection(&self) -> Option<&str> {
        self.path.split_once("/collections/")?.1.split(['/', '?']).next()
    }

    /// The record ids in a request to Chroma.
    pub fn ids(&self) -> Vec<String> {
        items(&self.json()["ids"]).iter().map(text).collect()
    }

    /// The texts in a request to an embedder.
    pub fn texts(&self) -> Vec<String> {
        crate::embedder::inputs(&self.json())
    }
}
