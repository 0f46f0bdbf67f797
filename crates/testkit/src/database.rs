//! One test's database in Chroma, read and tampered with past any fault proxy.

use std::collections::BTreeMap;

use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};

use crate::tls::http_client;
use crate::{Chroma, eventually_ok};

const PAGE: usize = 5000;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub document: String,
    pub metadata: Map<String, Value>,
    pub vector: Vec<f32>,
}

/// By id.
pub type Records = BTreeMap<String, Record>;

pub struct Database {
    pub name: String,
    url: String,
    client: reqwest::Client,
}

impl Database {
    pub async fn create(chroma: &Chroma) -> Self {
        Self::create_for(chroma, "default_tenant").await
    }

    /// Under a new tenant, whose name comes first.
    pub async fn with_tenant(chroma: &Chroma) -> (String, Self) {
        let tenant = format!("tenant-{:016x}", rand::random::<u64>());
        let reply = http_client().post(format!("{}/api/v2/tenants", chroma.url())).json(&json!({"name": tenant}));
        reply.send().await.and_then(reqwest::Response::error_for_status).expect("Chroma creates a tenant");
        let database = Self::create_for(chroma, &tenant).await;
        (tenant, database)
    }

    async fn create_for(chroma: &Chroma, tenant: &str) -> Self {
        let name = format!("test-{:016x}", rand::random::<u64>());
        let (client, databases) = (http_client(), format!("{}/api/v2/tenants/{tenant}/databases", chroma.url()));
        let reply = client.post(&databases).json(&json!({"name": name})).send().await;
        reply.and_then(reqwest::Response::error_for_status).expect("Chroma creates a database");
        Self { url: format!("{databases}/{name}/collections"), name, client }
    }

    /// Sorted.
    pub async fn collection_names(&self) -> Vec<String> {
        let listed = self.call(Method::GET, "", None).await.expect("the database exists");
        let mut names: Vec<String> = items(&listed).iter().map(|collection| text(&collection["name"])).collect();
        names.sort();
        names
    }

    /// Chroma's description of a collection: `id`, `metadata`, `dimension`, `configuration_json` and more.
    pub async fn collection(&self, name: &str) -> Option<Value> {
        self.call(Method::GET, &format!("/{name}"), None).await
    }

    /// `settings` may have `metadata` and `configuration`.
    pub async fn create_collection(&self, name: &str, mut settings: Value) {
        settings["name"] = name.into();
        self.call(Method::POST, "", Some(&settings)).await.expect("the database exists");
    }

    pub async fn drop_collection(&self, name: &str) {
        self.call(Method::DELETE, &format!("/{name}"), None).await.expect("the collection exists");
    }

    /// Calls one of a collection's record routes: `add`, `upsert`, `update`, `delete`, `get` or `query`.
    pub async fn post(&self, collection: &str, route: &str, body: Value) -> Value {
        let reply = self.try_post(collection, route, &body).await;
        reply.unwrap_or_else(|| panic!("Chroma has no collection {collection}"))
    }

    /// Every record. A collection that does not exist has none.
    pub async fn records(&self, collection: &str) -> Records {
        let mut records = Records::new();
        for offset in (0..).step_by(PAGE) {
            let body = json!({"limit": PAGE, "offset": offset, "include": ["documents", "metadatas", "embeddings"]});
            let page = self.try_post(collection, "get", &body).await.unwrap_or_default();
            for (index, id) in items(&page["ids"]).iter().enumerate() {
                let numbers = items(&page["embeddings"][index]).iter();
                let record = Record {
                    document: text(&page["documents"][index]),
                    metadata: page["metadatas"][index].as_object().cloned().unwrap_or_default(),
                    vector: numbers.map(|number| number.as_f64().unwrap_or(f64::NAN) as f32).collect(),
                };
                records.insert(text(id), record);
            }
            if items(&page["ids"]).len() < PAGE {
                break;
            }
        }
        records
    }

    /// Sorted as text.
    pub async fn ids(&self, collection: &str) -> Vec<String> {
        self.records(collection).await.into_keys().collect()
    }

    async fn try_post(&self, collection: &str, route: &str, body: &Value) -> Option<Value> {
        let id = text(&self.collection(collection).await?["id"]);
        self.call(Method::POST, &format!("/{id}/{route}"), Some(body)).await
    }

    /// `None` for what is not found. A failed connection is tried again, since a restart leaves dead ones in the pool.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        let reply = eventually_ok("Chroma to answer", || async {
            let request = self.client.request(method.clone(), format!("{}{path}", self.url));
            let request = body.into_iter().fold(request, reqwest::RequestBuilder::json);
            let reply = request.send().await.map_err(|error| format!("{error:?}"))?;
            // Chroma fails some of the reads that meet a write.
            if path.ends_with("/get") && reply.status().is_server_error() {
                return Err(reply.text().await.unwrap_or_default());
            }
            Ok(reply)
        })
        .await;
        let (status, body) = (reply.status(), reply.text().await.expect("Chroma's reply is whole"));
        assert!(status.is_success() || status == StatusCode::NOT_FOUND, "{method} {path}: {status} {body}");
        status.is_success().then(|| serde_json::from_str(&body).expect("Chroma answers in JSON"))
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string as it is, null as nothing, and anything else as JSON.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
