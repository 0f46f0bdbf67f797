//! Writing records.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use icesync_api::Metadata;
use reqwest::Method;
use serde::{Serialize, Serializer, de::IgnoredAny};

use crate::{Collection, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Vector, document and metadata.
    Upsert,
    /// Metadata alone, which costs Chroma a thirtieth of an overwrite. An unknown id is ignored.
    Update,
    /// By id only: Chroma reads an empty filter as "everything".
    Delete,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub id: String,
    pub document: Arc<str>,
    pub vector: Arc<[f32]>,
    /// Chroma merges it into what the record has. A null removes its key.
    pub metadata: Metadata,
}

#[derive(Serialize)]
struct Body<'a> {
    ids: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadatas: Option<Vec<&'a Metadata>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    documents: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    embeddings: Option<Vec<Vector<'a>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Base64(#[serde(serialize_with = "pack")] &'a [f32]),
    Numbers(&'a [f32]),
}

impl Collection {
    /// Sends the records in one request, once. Chroma takes all of them or none.
    pub async fn write(&self, operation: Operation, records: &[&Record]) -> Result<(), Error> {
        if records.is_empty() {
            return Ok(());
        }
        let encode =
            if self.chroma.limits().await?.supports_base64_encoding { Vector::Base64 } else { Vector::Numbers };
        let upsert = operation == Operation::Upsert;
        let body = Body {
            ids: records.iter().map(|record| record.id.as_str()).collect(),
            metadatas: (operation != Operation::Delete)
                .then(|| records.iter().map(|record| &record.metadata).collect()),
            documents: upsert.then(|| records.iter().map(|record| &*record.document).collect()),
            embeddings: upsert.then(|| records.iter().map(|record| encode(&record.vector)).collect()),
        };
        let body = serde_json::to_vec(&body).expect("records have string keys");
        let route = match operation {
            Operation::Upsert => "upsert",
            Operation::Update => "update",
            Operation::Delete => "delete",
        };
        self.chroma
            .transport
            .call::<IgnoredAny>(Method::POST, &["collections", &self.id, route], Some(body))
            .await
            .map(drop)
    }
}

fn pack<S: Serializer>(vector: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    let bytes: Vec<_> = vector.iter().map(|x| x.to_le_bytes()).collect();
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes.as_flattened()))
}
