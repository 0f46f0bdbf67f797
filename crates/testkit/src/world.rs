//! Everything that one end-to-end test needs.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::database::text;
use crate::embedder::sorted;
use crate::{
    Chroma, Database, Embedder, Etcd, Job, Keys, Output, Port, Process, Proxy, PyTable, Replica, Request, Row,
    SqlCatalog, differences, eventually, eventually_ok, scratch,
};

const LONG_AGO: &str = "2000-01-01T00:00:00Z";

/// A key prefix in etcd, a database in Chroma, a catalog and an embedder that no other test sees, and the replicas
/// that use them. When a test fails, the replicas' logs are printed.
///
/// ```text
/// let world = World::new().await;
/// let table = world.articles("db.articles").await;
/// world.spec("articles", json!({"table": "db.articles", "text": ["body"]})).await;
/// world.replica().await;
/// let job = world.sync("db.articles", table.append(articles(1..=10)).await).await;
/// assert_eq!(job.count("texts_embedded"), 10);
/// world.assert_holds("articles", &table.rows().await).await;
/// ```
pub struct World {
    replicas: Mutex<Vec<Replica>>,
    pub etcd: Arc<Etcd>,
    pub keys: Keys,
    pub chroma: Arc<Chroma>,
    pub database: Database,
    /// Replicas reach Chroma through it.
    pub proxy: Proxy,
    pub embedder: Embedder,
    pub catalog: SqlCatalog,
    /// What replicas and commands start from. Its embedders are `default`, of 8 dimensions, and `other`, of 12.
    pub config: Value,
    /// Variables for replicas and commands.
    pub env: Vec<(String, String)>,
    /// By default, the binary that Cargo built with this test.
    pub binary: PathBuf,
    pub folder: TempDir,
    serial: AtomicUsize,
}

impl World {
    /// On the servers that this process's tests share.
    pub async fn new() -> Self {
        let (etcd, chroma) = tokio::join!(Etcd::shared(), Chroma::shared());
        Self::on(etcd, chroma).await
    }

    /// For a test that disturbs a server: `World::on(Etcd::private(3).await, Chroma::shared().await)`.
    pub async fn on(etcd: Arc<Etcd>, chroma: Arc<Chroma>) -> Self {
        let (keys, database, catalog) =
            tokio::join!(Keys::new(etcd.clone()), Database::create(&chroma), SqlCatalog::new());
        let (proxy, embedder) = (Proxy::start(&chroma.url()).await, Embedder::start().await);
        let mut config = json!({
            "etcd": etcd.config(),
            "catalog": catalog.config(),
            "chroma": {"url": proxy.url(), "database": database.name},
            "embedders": {"default": embedder.config("first-8"), "other": embedder.config("second-12")},
            "settle_time": "1s",
        });
        config["etcd"]["prefix"] = keys.prefix.as_str().into();
        let test = std::env::current_exe().expect("the test has a path");
        let binary = test.parent().expect("the test is in a folder").with_file_name("icesync");
        let (replicas, env, serial) = Default::default();
        let folder = scratch();
        Self { replicas, etcd, keys, chroma, database, proxy, embedder, catalog, config, env, binary, folder, serial }
    }

    /// Changes the configuration of whatever starts later. Objects merge, and null removes a setting.
    pub fn configure(&mut self, overrides: Value) {
        merge(&mut self.config, overrides);
    }

    /// An empty table with the columns of [`crate::articles`], written by pyiceberg.
    pub async fn articles(&self, name: &str) -> PyTable {
        PyTable::create(&self.catalog, name, "id long, title string, body string, category string, views long").await
    }

    pub async fn spec(&self, collection: &str, spec: Value) {
        self.keys.put(&format!("specs/{collection}"), spec).await;
    }

    /// Changes a stored spec. Objects merge, and null removes a field.
    pub async fn edit_spec(&self, collection: &str, changes: Value) {
        let mut spec = self.keys.get(&format!("specs/{collection}")).await.expect("the spec exists");
        merge(&mut spec, changes);
        self.spec(collection, spec).await;
    }

    /// Starts a controller, and waits until it is a member.
    pub async fn replica(&self) -> Replica {
        self.replica_with(json!({})).await
    }

    pub async fn replica_with(&self, overrides: Value) -> Replica {
        let replica = self.spawn_replica(overrides);
        eventually(&format!("{} to become a member", replica.name), || async {
            replica.assert_not_crashed();
            self.keys.list("members/").await.values().any(|member| member["node"] == replica.name)
        })
        .await;
        replica
    }

    /// Starts a controller without waiting for it.
    pub fn spawn_replica(&self, mut overrides: Value) -> Replica {
        let mut replicas = self.replicas.lock().unwrap();
        let (number, port) = (replicas.len() + 1, Port::reserve());
        let name = overrides["node"].as_str().map_or_else(|| format!("replica-{number}"), str::to_owned);
        merge(&mut overrides, json!({"node": name, "listen": port.address}));
        let log = self.folder.path().join(format!("replica-{number}.log"));
        let replica = Replica::new(name, port, Process::spawn(&mut self.command(&["controller"], overrides), &log));
        replicas.push(replica.clone());
        replica
    }

    /// Waits until a running replica leads.
    pub async fn leader(&self) -> Replica {
        self.holder("leader").await
    }

    /// Waits until a running replica has claimed a collection.
    pub async fn claimant(&self, collection: &str) -> Replica {
        self.holder(&format!("claims/{collection}")).await
    }

    async fn holder(&self, key: &str) -> Replica {
        eventually_ok(&format!("a running replica to hold {key}"), || async {
            let value = self.keys.get(key).await.unwrap_or_default();
            let replicas = self.replicas.lock().unwrap();
            let mut running = replicas.iter().filter(|replica| replica.process.status().is_none());
            running.find(|replica| value["node"] == replica.name).cloned().ok_or_else(|| format!("it is {value}"))
        })
        .await
    }

    /// Runs a subcommand, such as `["verify", "articles", "--json"]`.
    pub async fn cli(&self, arguments: &[&str]) -> Output {
        Output::of(self.command(arguments, json!({}))).await
    }

    /// A subcommand with this world's configuration, for [`Output::of`] or [`Process::spawn`].
    pub fn command(&self, arguments: &[&str], overrides: Value) -> Command {
        let mut config = self.config.clone();
        merge(&mut config, overrides);
        let file = self.folder.path().join(format!("icesync-{}.yaml", self.serial.fetch_add(1, SeqCst)));
        std::fs::write(&file, format!("{config:#}")).expect("the configuration is written");
        let mut command = Command::new(&self.binary);
        command.args(arguments).arg("--config").arg(file).envs(self.env.clone()).current_dir(self.folder.path());
        command
    }

    /// Puts the job `{}`, and returns its key.
    pub async fn submit(&self, table: &str, snapshot: impl Display) -> String {
        self.submit_with(table, snapshot, "{}").await
    }

    pub async fn submit_with(&self, table: &str, snapshot: impl Display, body: impl ToString) -> String {
        let key = format!("jobs/{table}/{snapshot}");
        self.keys.put(&key, body).await;
        key
    }

    /// Submits a job and waits for it to complete.
    pub async fn sync(&self, table: &str, snapshot: impl Display) -> Job {
        self.completed(&self.submit(table, snapshot).await).await
    }

    /// Submits a job and waits for it to complete or fail.
    pub async fn attempt(&self, table: &str, snapshot: impl Display) -> Job {
        self.finished(&self.submit(table, snapshot).await).await
    }

    pub async fn completed(&self, key: &str) -> Job {
        let job = self.finished(key).await;
        assert_eq!(job.status(), "COMPLETED", "{key} is {job:?}");
        job
    }

    pub async fn finished(&self, key: &str) -> Job {
        self.job_when(key, Job::is_finished).await
    }

    pub async fn job_when(&self, key: &str, check: impl Fn(&Job) -> bool) -> Job {
        eventually_ok(key, || async {
            self.assert_no_crash();
            let job = self.job(key).await;
            if check(&job) {
                return Ok(job);
            }
            let (claims, states) = (self.keys.list("claims/").await, self.keys.list("state/").await);
            Err(format!("it is {job:?}\nclaims: {:#}\nstates: {:#}", json!(claims), json!(states)))
        })
        .await
    }

    /// Null if there is no such job.
    pub async fn job(&self, key: &str) -> Job {
        Job(self.keys.get(key).await.unwrap_or_default())
    }

    /// Null if the collection has no state.
    pub async fn state(&self, collection: &str) -> Value {
        self.keys.get(&format!("state/{collection}")).await.unwrap_or_default()
    }

    /// Waits until no job is open and no request or claim is left. It cuts settling times short, so that a test can
    /// set a long `settle_time` and decide by itself when the last late write has landed.
    pub async fn settle(&self) {
        eventually_ok("all work to be done", || async {
            self.assert_no_crash();
            let mut left = self.keys.list("").await;
            left.retain(|key, value| match key.split('/').next() {
                Some("jobs") => !Job(value.clone()).is_finished(),
                kind => kind == Some("requests") || kind == Some("claims"),
            });
            for (key, request) in &left {
                if request["again_at"].as_str().is_some_and(|at| at != LONG_AGO) {
                    let mut due = request.clone();
                    due["again_at"] = LONG_AGO.into();
                    self.keys.put(key, due).await;
                }
            }
            if left.is_empty() { Ok(()) } else { Err(format!("{:#}", json!(left))) }
        })
        .await
    }

    /// The ids of the records that replicas asked Chroma to write or delete since the last call, sorted.
    pub fn take_written_ids(&self) -> Vec<String> {
        let requests = self.proxy.take_requests();
        sorted(requests.iter().filter(|request| request.writes_records()).flat_map(Request::ids).collect())
    }

    /// Checks ids, documents, metadata and vectors against the rows, under the collection's stored spec.
    /// See [`differences`] for what of a spec is understood.
    pub async fn assert_holds(&self, collection: &str, rows: &[Row]) {
        if let Err(differences) = self.compare(collection, rows).await {
            panic!("{collection} does not equal its table:\n{differences}");
        }
    }

    /// Waits until [`Self::assert_holds`] would pass.
    pub async fn converges(&self, collection: &str, rows: &[Row]) {
        eventually_ok(&format!("{collection} to equal its table"), || self.compare(collection, rows)).await
    }

    pub async fn compare(&self, collection: &str, rows: &[Row]) -> Result<(), String> {
        self.assert_no_crash();
        let spec = self.keys.get(&format!("specs/{collection}")).await.ok_or("it has no spec")?;
        let model = text(&self.config["embedders"][spec["embedder"].as_str().unwrap_or("default")]["model"]);
        let found = differences(&spec, &model, rows, &self.database.records(collection).await);
        let first = found[..found.len().min(12)].join("\n");
        if found.is_empty() { Ok(()) } else { Err(format!("{first}\n({} in all)", found.len())) }
    }

    fn assert_no_crash(&self) {
        let replicas = self.replicas.lock().unwrap().clone();
        replicas.iter().for_each(Replica::assert_not_crashed);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for replica in self.replicas.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).iter() {
            replica.kill();
            if std::thread::panicking() {
                eprintln!("--- the end of the log of {}\n{}", replica.name, replica.process.log_tail());
            }
        }
    }
}

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (name, change) in changes {
                if change.is_null() {
                    base.shift_remove(&name);
                } else {
                    merge(base.entry(name).or_insert(Value::Null), change);
                }
            }
        }
        (base, changes) => *base = changes,
    }
}
