//! One table and its collection, beside a plain model of the rows.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, resume_unwind};

use futures::{FutureExt, StreamExt};
use icesync_testkit::{Deletes, Job, Row, Rule, RustTable, When, World, eventually, rows};
use serde_json::{Value, json};

pub const TABLE: &str = "db.docs";
pub const DOCS: &str = "docs";

/// Each sentence of `body` is a chunk of its own, and `team` decides who may see the row.
pub fn doc(id: i64, body: &str, team: &str) -> Row {
    rows([json!({"id": id, "body": body, "team": team})]).remove(0)
}

pub fn docs(ids: impl IntoIterator<Item = i64>) -> Vec<Row> {
    edition("first", ids)
}

pub fn edition(name: &str, ids: impl IntoIterator<Item = i64>) -> Vec<Row> {
    ids.into_iter().map(|id| doc(id, &format!("The {name} text of row {id}."), "red")).collect()
}

/// The rows, given to another team.
pub fn moved(mut rows: Vec<Row>) -> Vec<Row> {
    rows.iter_mut().for_each(|row| row["team"] = "blue".into());
    rows
}

/// Sorted, as the embedder lists them.
pub fn bodies(rows: &[Row]) -> Vec<String> {
    let mut bodies: Vec<String> = rows.iter().map(|row| row["body"].as_str().unwrap().into()).collect();
    bodies.sort();
    bodies
}

/// Sets a rule's action, and so injects a fault.
pub type Inject = fn(When) -> Rule;

pub fn short_lease() -> Value {
    json!({"etcd": {"lease_ttl": "3s"}})
}

/// Runs a test for each case, a few at once since they mostly wait, and names the case that fails.
pub async fn for_each<C, F: Future<Output = ()>>(
    cases: impl IntoIterator<Item = (impl std::fmt::Debug, C)>,
    test: impl Fn(C) -> F,
) {
    let test = &test;
    let run = |(name, case)| async move {
        if let Err(panic) = AssertUnwindSafe(test(case)).catch_unwind().await {
            eprintln!("--- the case that failed: {name:?}");
            resume_unwind(panic);
        }
    };
    futures::stream::iter(cases).for_each_concurrent(4, run).await;
}

/// No scheduled repair hides a fault here, and rechecks wait for [`World::settle`].
pub struct Scene {
    world: World,
    pub table: RustTable,
    pub deletes: Deletes,
    model: BTreeMap<i64, Row>,
}

impl Scene {
    pub async fn new() -> Self {
        Self::on(World::new().await).await
    }

    pub async fn on(mut world: World) -> Self {
        world.configure(json!({"settle_time": "1h"}));
        let table = RustTable::create(&world.catalog, TABLE, 2, "id long, body string, team string").await;
        let chunking = json!({"max_chars": 40, "overlap": 0});
        let spec =
            json!({"table": TABLE, "text": ["body"], "access": ["team"], "chunking": chunking, "verify_every": 0});
        world.spec(DOCS, spec).await;
        Self { world, table, deletes: Deletes::Equality, model: BTreeMap::new() }
    }

    /// Commits rows in place of those with their ids, and deletes others.
    pub async fn commit(&mut self, put: &[Row], deleted: &[i64]) -> i64 {
        let id = |row: &Row| row["id"].as_i64().unwrap();
        let gone = put.iter().map(id).chain(deleted.iter().copied()).filter(|id| self.model.remove(id).is_some());
        let gone = rows(gone.map(|id| json!({"id": id})).collect::<Vec<_>>());
        self.model.extend(put.iter().map(|row| (id(row), row.clone())));
        let mut commit = self.table.begin();
        if !gone.is_empty() {
            commit = commit.delete(self.deletes, &gone);
        }
        if !put.is_empty() {
            commit = commit.add(put);
        }
        commit.commit().await
    }

    /// Commits and submits, and gives the job's key.
    pub async fn change(&mut self, put: &[Row], deleted: &[i64]) -> String {
        let snapshot = self.commit(put, deleted).await;
        self.submit(TABLE, snapshot).await
    }

    /// Commits and waits for the job.
    pub async fn publish(&mut self, put: &[Row], deleted: &[i64]) -> Job {
        let key = self.change(put, deleted).await;
        self.completed(&key).await
    }

    pub fn head(&self) -> i64 {
        self.table.reference("main").unwrap()
    }

    pub fn rows(&self) -> Vec<Row> {
        self.model.values().cloned().collect()
    }

    /// Waits until a job says why it has to wait.
    pub async fn waiting(&self, key: &str, reason: &str) {
        let job = self.job_when(key, |job| job.is_finished() || job.reason() == reason).await;
        assert_eq!(job.status(), "PENDING", "{job:?}");
    }

    pub async fn request(&self, action: &str) {
        let key = format!("requests/{DOCS}/test");
        self.keys.put(&key, json!({"action": action})).await;
        self.keys.wait_absent(&key).await;
    }

    /// The ids of the rows that have a dead letter.
    pub async fn dead_letters(&self) -> Vec<String> {
        self.keys.list(&format!("deadletters/{DOCS}/")).await.into_keys().collect()
    }

    /// Waits until the rechecks that are filed have had their first run, and nobody works.
    pub async fn rechecked_once(&self) {
        eventually("the rechecks to run once", || async {
            let keys = self.keys.list("").await;
            let waits = |key: &str, value: &Value| key.starts_with("requests/") && value["again_at"].is_null();
            !keys.iter().any(|(key, value)| key.starts_with("claims/") || waits(key, value))
        })
        .await;
    }

    pub async fn assert_equal(&self) {
        self.assert_holds(DOCS, &self.rows()).await;
    }

    /// Once all work is done, the collection equals the table and the state says so.
    pub async fn assert_ends_equal(&self) {
        self.settle().await;
        self.assert_equal().await;
        let state = self.state(DOCS).await;
        let expected = (&json!(self.head().to_string()), &json!([]), &json!(0));
        assert_eq!((&state["snapshot"], &state["attempts"], &state["rows_set_aside"]), expected, "{state:#}");
    }
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
