//! One test's keys in etcd. Every key here is relative to the test's prefix, as in `jobs/db.table/7`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use etcd_client::{Client, EventType, GetOptions, KeyValue, WatchOptions};
use serde_json::Value;

use crate::{Etcd, eventually_ok};

#[derive(Clone)]
pub struct Keys {
    pub prefix: String,
    etcd: Arc<Etcd>,
    client: Arc<Mutex<Client>>,
    first_revision: i64,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub revision: i64,
    pub key: String,
    /// `None` for a deletion.
    pub value: Option<Value>,
}

impl Keys {
    pub async fn new(etcd: Arc<Etcd>) -> Self {
        let prefix = format!("/sync-{:016x}", rand::random::<u64>());
        let mut keys = Self { prefix, client: Arc::new(Mutex::new(etcd.client().await)), etcd, first_revision: 0 };
        keys.first_revision = keys.mark().await;
        keys
    }

    /// Takes JSON or any other text, and returns the revision.
    pub async fn put(&self, key: &str, value: impl ToString) -> i64 {
        self.put_bytes(key, value.to_string().as_bytes()).await
    }

    pub async fn put_bytes(&self, key: &str, value: &[u8]) -> i64 {
        let reply = self.call(|mut client| async move { client.put(self.path(key), value, None).await }).await;
        reply.header().expect("a header").revision()
    }

    pub async fn delete(&self, key: &str) {
        self.call(|mut client| async move { client.delete(self.path(key), None).await }).await;
    }

    /// A value that is not JSON comes as a string.
    pub async fn get(&self, key: &str) -> Option<Value> {
        let reply = self.call(|mut client| async move { client.get(self.path(key), None).await }).await;
        reply.kvs().first().map(value)
    }

    /// Every key that begins with `start`, without that beginning.
    pub async fn list(&self, start: &str) -> BTreeMap<String, Value> {
        let start = &self.path(start);
        let reply = self.call(|client| async move {
            let mut client = client.kv_client().max_decoding_message_size(usize::MAX);
            client.get(start.as_str(), Some(GetOptions::new().with_prefix())).await
        });
        let name = |pair: &KeyValue| String::from_utf8_lossy(&pair.key()[start.len()..]).into_owned();
        reply.await.kvs().iter().map(|pair| (name(pair), value(pair))).collect()
    }

    /// Waits until a key has a value that satisfies `check`.
    pub async fn wait(&self, key: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually_ok(key, || async {
            let value = self.get(key).await.ok_or("it is absent")?;
            if check(&value) { Ok(value) } else { Err(format!("it is {value:#}")) }
        })
        .await
    }

    pub async fn wait_absent(&self, key: &str) {
        let absent = || async { self.get(key).await.map_or(Ok(()), |value| Err(format!("it is {value:#}"))) };
        eventually_ok(&format!("{key} to go"), absent).await
    }

    /// Every write and deletion so far, in order. The changes of one transaction share a revision.
    pub async fn history(&self) -> Vec<Change> {
        let end = self.mark().await;
        let options = WatchOptions::new().with_prefix().with_start_revision(self.first_revision);
        let mut client = self.etcd.client().await.watch_client().max_decoding_message_size(usize::MAX);
        let mut watch = client.watch(self.prefix.as_str(), Some(options)).await.expect("etcd can be watched");
        let mut changes = Vec::new();
        loop {
            let reply = watch.message().await.expect("the watch lasts").expect("the watch lasts");
            assert!(!reply.canceled(), "etcd's history was compacted");
            for (kind, pair) in reply.events().iter().filter_map(|event| Some((event.event_type(), event.kv()?))) {
                if pair.mod_revision() >= end {
                    return changes;
                }
                if let Some(key) = String::from_utf8_lossy(pair.key()).strip_prefix(&self.path("")) {
                    let value = (kind == EventType::Put).then(|| value(pair));
                    changes.push(Change { revision: pair.mod_revision(), key: key.into(), value });
                }
            }
        }
    }

    /// Writes a key that a watch of the prefix sees and icesync does not.
    async fn mark(&self) -> i64 {
        let reply = self.call(|mut client| async move { client.put(format!("{}.mark", self.prefix), "", None).await });
        reply.await.header().expect("a header").revision()
    }

    /// Rides out a lost node or an expired token.
    async fn call<T, F: Future<Output = Result<T, etcd_client::Error>>>(&self, call: impl Fn(Client) -> F) -> T {
        eventually_ok("etcd to answer", || async {
            let client = self.client.lock().unwrap().clone();
            let reply = call(client).await;
            if reply.is_err() {
                let client = self.etcd.client().await;
                *self.client.lock().unwrap() = client;
            }
            reply.map_err(|error| error.to_string())
        })
        .await
    }

    fn path(&self, key: &str) -> String {
        format!("{}/{key}", self.prefix)
    }
}

fn value(pair: &KeyValue) -> Value {
    serde_json::from_slice(pair.value()).unwrap_or_else(|_| String::from_utf8_lossy(pair.value()).into())
}
