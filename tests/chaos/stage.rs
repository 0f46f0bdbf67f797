//! The servers and replicas of a chaos run, all of them its own.

use std::cell::RefCell;
use std::time::Duration;

use icesync_testkit::{Chroma, Etcd, ObjectStore, Replica, World};
use serde_json::json;

pub const LEASE: Duration = Duration::from_secs(3);
/// How long replicas wait for Chroma and the embedder.
pub const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Stage {
    pub world: World,
    pub store: ObjectStore,
    replicas: RefCell<Vec<Replica>>,
}

impl Stage {
    pub async fn new() -> Self {
        let (etcd, chroma) = tokio::join!(Etcd::private(3), Chroma::private());
        let mut world = World::on(etcd, chroma).await;
        let store = ObjectStore::start(&mut world).await;
        let timeout = TIMEOUT.as_secs();
        world.configure(json!({
            "etcd": {"lease_ttl": LEASE.as_secs()}, "settle_time": "1h", "retention": {"per_table": 100},
            // Small batches make a job many writes, and so give a fault many places to fall.
            "chroma": {"timeout": timeout, "batch_size": 8}, "embedders": {"default": {"timeout": timeout}},
        }));
        let replicas = futures::future::join_all([(); 3].map(|()| world.replica())).await.into();
        Self { world, store, replicas }
    }

    /// A replica that holds a claim, if any does.
    pub async fn victim(&self, pick: usize) -> Replica {
        let (claims, mut replicas) = (self.world.keys.list("claims/").await, self.replicas.borrow().clone());
        replicas.rotate_left(pick % 3);
        let is_busy = |replica: &&Replica| claims.values().any(|claim| claim["node"] == replica.name);
        replicas.iter().find(is_busy).unwrap_or(&replicas[0]).clone()
    }

    pub async fn replace(&self, ended: &Replica) {
        let new = self.world.replica().await;
        let mut replicas = self.replicas.borrow_mut();
        replicas.retain(|replica| replica.name != ended.name);
        replicas.push(new);
    }

    /// The proxies would keep every request of a long run.
    pub fn forget_requests(&self) {
        for proxy in [&self.world.proxy, &self.world.embedder, &self.store] {
            proxy.take_requests();
        }
    }
}
