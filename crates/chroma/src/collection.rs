//! Reading one collection, and changing its name and metadata.

use std::{sync::Arc, time::Duration};

use icesync_api::{Fault, Metadata};
use reqwest::Method;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use crate::{Chroma, Error};

/// Chroma pages by skipping, so small pages make a listing quadratic. Past 32,000 rows it fails.
const IDS_PER_PAGE: usize = 30_000;
/// Reads are safe to repeat, and one hiccup should not restart a long pass.
const READ_PAUSES: [Duration; 3] = [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(500)];

/// A collection by its UUID, which stays the same when it is renamed.
#[derive(Clone)]
pub struct Collection {
    pub(crate) chroma: Chroma,
    pub(crate) id: Arc<str>,
}

/// What a read returns beside ids and metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Include {
    Metadata,
    /// Documents and vectors too.
    Everything,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub id: String,
    pub metadata: Metadata,
    pub document: Option<String>,
    /// What is not finite comes back as NaN.
    pub vector: Option<Vec<f32>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub record: Stored,
    pub distance: f32,
}

#[derive(Deserialize)]
struct Columns {
    ids: Vec<String>,
    metadatas: Option<Vec<Option<Metadata>>>,
    documents: Option<Vec<Option<String>>>,
    embeddings: Option<Vec<Option<Vec<Coordinate>>>>,
}

/// Parsing these is much of the work of `verify`, and by way of `f64` it takes a third less time.
#[derive(Deserialize)]
#[serde(from = "Option<f64>")]
struct Coordinate(f32);

impl From<Option<f64>> for Coordinate {
    fn from(number: Option<f64>) -> Self {
        Self(number.unwrap_or(f64::NAN) as f32)
    }
}

impl Columns {
    fn into_records(self) -> impl Iterator<Item = Stored> {
        let mut metadatas = self.metadatas.into_iter().flatten();
        let mut documents = self.documents.into_iter().flatten();
        let mut vectors = self.embeddings.into_iter().flatten();
        self.ids.into_iter().map(move |id| Stored {
            id,
            metadata: metadatas.next().flatten().unwrap_or_default(),
            document: documents.next().flatten(),
            vector: vectors.next().flatten().map(|vector| vector.into_iter().map(|Coordinate(x)| x).collect()),
        })
    }
}

impl Include {
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Metadata => &["metadatas"],
            Self::Everything => &["metadatas", "documents", "embeddings"],
        }
    }
}

impl Collection {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub async fn count(&self) -> Result<usize, Error> {
        self.read(Method::GET, "count", None).await
    }

    /// Those of the records that exist, in any order. Its cost does not depend on the collection's size.
    pub async fn get(&self, ids: &[String], include: Include) -> Result<Vec<Stored>, Error> {
        let mut records = Vec::with_capacity(ids.len());
        for ids in ids.chunks(self.chroma.capacity().await?.records) {
            records.extend(self.page(json!({"ids": ids, "include": include.fields()})).await?.into_records());
        }
        Ok(records)
    }

    /// The records whose metadata has one of `values` under `key`. Its cost grows with the collection's size.
    pub async fn get_where(&self, key: &str, values: &[&str], include: Include) -> Result<Vec<Stored>, Error> {
        let limit = self.chroma.capacity().await?.records;
        let mut records = Vec::new();
        for values in values.chunks(limit) {
            for offset in (0..).step_by(limit) {
                let filter = json!({key: {"$in": values}});
                let page = self
                    .page(json!({"where": filter, "include": include.fields(), "limit": limit, "offset": offset}))
                    .await?;
                let last = page.ids.len() < limit;
                records.extend(page.into_records());
                if last {
                    break;
                }
            }
        }
        Ok(records)
    }

    /// Shows every id to `visit`. Ids are skipped if records are deleted meanwhile.
    pub async fn visit_ids(&self, mut visit: impl FnMut(String)) -> Result<(), Error> {
        let (mut limit, mut offset) = (IDS_PER_PAGE, 0);
        let least = self.chroma.capacity().await?.records;
        loop {
            match self.page(json!({"include": [], "limit": limit, "offset": offset})).await {
                Ok(page) if page.ids.is_empty() => return Ok(()),
                Ok(page) => {
                    offset += page.ids.len();
                    page.ids.into_iter().for_each(&mut visit);
                }
                // Chroma Cloud has a quota on the size of a page.
                Err(Error::Refused(_)) if limit > least => limit = least,
                Err(error) => return Err(error),
            }
        }
    }

    /// The nearest records, nearest first. `filter` is a `where` of Chroma's.
    pub async fn query(&self, vector: &[f32], limit: usize, filter: Option<&Value>) -> Result<Vec<Hit>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            ids: [Vec<String>; 1],
            metadatas: [Vec<Option<Metadata>>; 1],
            documents: [Vec<Option<String>>; 1],
            distances: [Vec<Option<f32>>; 1],
        }
        let include = ["metadatas", "documents", "distances"];
        let body = json!({"query_embeddings": [vector], "n_results": limit, "where": filter, "include": include});
        let Answer { ids: [ids], metadatas: [metadatas], documents: [documents], distances: [distances] } =
            self.read(Method::POST, "query", Some(body)).await?;
        let records = Columns { ids, metadatas: Some(metadatas), documents: Some(documents), embeddings: None };
        let hit = |(record, distance): (_, Option<f32>)| Hit { record, distance: distance.unwrap_or(f32::NAN) };
        Ok(records.into_records().zip(distances).map(hit).collect())
    }

    /// Replaces all of the collection's metadata.
    pub async fn set_metadata(&self, metadata: &Metadata) -> Result<(), Error> {
        self.modify(json!({"new_metadata": metadata})).await
    }

    pub async fn set_embedding_function(&self, function: &Value) -> Result<(), Error> {
        self.modify(json!({"new_configuration": {"embedding_function": function}})).await
    }

    pub async fn rename(&self, name: &str) -> Result<(), Error> {
        self.modify(json!({"new_name": name})).await
    }

    async fn modify(&self, body: Value) -> Result<(), Error> {
        let body = Some(body.to_string().into());
        self.chroma.transport.call::<IgnoredAny>(Method::PUT, &["collections", &self.id], body).await.map(drop)
    }

    async fn page(&self, body: Value) -> Result<Columns, Error> {
        self.read(Method::POST, "get", Some(body)).await
    }

    async fn read<T: DeserializeOwned>(&self, method: Method, route: &str, body: Option<Value>) -> Result<T, Error> {
        let mut pauses = READ_PAUSES.into_iter();
        loop {
            let body = body.as_ref().map(|body| body.to_string().into());
            let answer = self.chroma.transport.call(method.clone(), &["collections", &self.id, route], body).await;
            let pause = match (&answer, pauses.next()) {
                (Err(Error::Server(_)), Some(pause)) => pause,
                (Err(Error::Declined(Fault::Throttled { after, .. })), Some(_)) if after.as_secs() <= 2 => *after,
                _ => return answer,
            };
            tokio::time::sleep(pause).await;
        }
    }
}
