//! What readers see while the model changes under continuous commits.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use icesync_testkit::{program, vector};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::sleep;

use super::*;

pub(super) const ROWS: i64 = 200;

/// A client that knows only the collection's name.
pub(super) struct Reader {
    client: reqwest::Client,
    collections: String,
}

impl Reader {
    pub(super) fn new(world: &World) -> Self {
        let (chroma, database) = (world.chroma.url(), &world.database.name);
        let collections = format!("{chroma}/api/v2/tenants/default_tenant/databases/{database}/collections");
        Self { client: reqwest::Client::builder().no_proxy().build().unwrap(), collections }
    }

    /// `None` while the name does not resolve.
    pub(super) async fn look_up(&self) -> Option<Value> {
        let reply = self.client.get(format!("{}/{NAME}", self.collections)).send().await.unwrap();
        if reply.status() == 404 { None } else { Some(reply.error_for_status().unwrap().json().await.unwrap()) }
    }

    async fn post(&self, collection: &Value, route: &str, body: Value) -> Value {
        let url = format!("{}/{}/{route}", self.collections, collection["id"].as_str().unwrap());
        let reply = self.client.post(url).json(&body).send().await.unwrap();
        assert!(reply.status().is_success(), "{route}: {}", reply.text().await.unwrap());
        reply.json().await.unwrap()
    }

    /// Reads once, checks what came, and gives the model that the collection names.
    async fn read(&self, promises: &Mutex<Promises>) -> Option<String> {
        let before = promises.lock().unwrap().clone();
        let collection = self.look_up().await?;
        let model = collection["configuration_json"]["embedding_function"]["config"]["model_name"].as_str().unwrap();

        let include = ["documents", "embeddings"];
        let query = json!({"query_embeddings": [vector(model, "anything")], "n_results": 20, "include": include});
        let hits = self.post(&collection, "query", query).await;
        let documents = hits["documents"][0].as_array().unwrap();
        assert!(!documents.is_empty());
        // Chroma gives no document for a record that is deleted while the query runs.
        for (index, document) in documents.iter().enumerate().filter(|(_, document)| !document.is_null()) {
            let found: Vec<f32> = serde_json::from_value(hits["embeddings"][0][index].clone()).unwrap();
            let right = vector(model, document.as_str().unwrap());
            assert!(found.len() == right.len() && found.iter().zip(right).all(|(a, b)| (a - b).abs() < 1e-5));
        }

        let all = self.post(&collection, "get", json!({"include": []})).await;
        let [hits, all] = [&hits["ids"][0], &all["ids"]].map(|ids| {
            ids.as_array().unwrap().iter().map(|id| id.as_str().unwrap().parse().unwrap()).collect::<BTreeSet<i64>>()
        });
        let last_doomed = promises.lock().unwrap().last_doomed;
        let missing: Vec<_> = (last_doomed + 1..=before.last_added).filter(|id| !all.contains(id)).collect();
        assert_eq!(missing, [0; 0], "rows are missing under {model}");
        let deleted: Vec<_> = hits.union(&all).filter(|id| **id <= before.last_deleted).collect();
        assert!(deleted.is_empty(), "deleted rows show under {model}: {deleted:?}");
        Some(model.into())
    }
}

/// Each commit deletes the lowest id and adds the next one.
#[derive(Clone)]
pub(super) struct Promises {
    /// By jobs that are completed.
    last_added: i64,
    last_deleted: i64,
    /// By a commit, whether or not its job is completed.
    last_doomed: i64,
}

impl Promises {
    pub(super) fn new() -> Mutex<Self> {
        Mutex::new(Self { last_added: ROWS, last_deleted: 0, last_doomed: 0 })
    }
}

impl Scene {
    async fn turn_over_a_row(&mut self, promises: &Mutex<Promises>) {
        let id = promises.lock().unwrap().last_doomed + 1;
        promises.lock().unwrap().last_doomed = id;
        self.publish(&[id], articles([ROWS + id])).await;
        *promises.lock().unwrap() = Promises { last_added: ROWS + id, last_deleted: id, last_doomed: id };
    }

    /// Migrates, then goes back and forth by rollbacks. Commits follow each other all the while.
    pub(super) async fn switch_under_commits(&mut self, switches: usize, promises: &Mutex<Promises>) {
        for (switch, model) in [NEW, OLD].into_iter().cycle().take(switches).enumerate() {
            self.turn_over_a_row(promises).await;
            match switch {
                0 => self.edit(json!({"embedder": "other"})).await,
                _ => drop(self.file(json!({"action": "rollback"})).await),
            }
            let start = Instant::now();
            while !is_settled_on(&self.state(NAME).await, model) {
                assert!(start.elapsed() < Duration::from_secs(120), "{:#}", self.state(NAME).await);
                self.turn_over_a_row(promises).await;
            }
            self.turn_over_a_row(promises).await;
        }
    }
}

#[tokio::test]
async fn a_reader_never_sees_two_models_a_partly_built_collection_or_a_deleted_row() {
    let mut world = World::new().await;
    // Small, slow batches, so that many commits and reads fall within the build.
    world.configure(json!({"embedders": {"other": {"batch_size": 10, "concurrency": 2}}}));
    world.embedder.on(asks_for(NEW)).delay(Duration::from_millis(200));
    let mut scene = Scene::on(world, ROWS).await;
    scene.replica().await;
    let (reader, promises, mut seen) = (Reader::new(&scene), Promises::new(), Vec::new());

    let read = async {
        loop {
            seen.extend(reader.read(&promises).await);
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        () = read => {}
        () = scene.switch_under_commits(2, &promises) => {}
    }
    seen.dedup();
    assert_eq!(seen, [OLD, NEW, OLD]);
    scene.assert_equal(NAME, OLD).await;
    scene.assert_no_strays().await;
}

#[tokio::test]
async fn chromas_python_client_embeds_query_texts_with_the_model_of_the_collection_that_it_gets() {
    let scene = Scene::new().await;
    let mut python = tokio::process::Command::new(program("../venv/bin/python"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/query_texts.py"))
        .args([&scene.chroma.url(), &scene.database.name, NAME])
        .env_clear()
        .envs([("CHROMA_OPENAI_API_KEY", "unused"), ("ANONYMIZED_TELEMETRY", "False")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut input, mut output) = (python.stdin.take().unwrap(), BufReader::new(python.stdout.take().unwrap()).lines());
    // It gives the model that the client asked the embedding server for.
    let mut ask = async |handle: &str| {
        scene.embedder.take_requests();
        input.write_all(format!("{handle}Body 3.\n").as_bytes()).await.unwrap();
        let answer = output.next_line().await.unwrap().expect("the client answers");
        let (id, distance): (String, f32) = serde_json::from_str(&answer).unwrap();
        assert!(id == "3" && distance.abs() < 1e-5, "{answer}");
        scene.embedder.take_requests().iter().map(|request| request.json()["model"].take()).collect::<Vec<_>>()
    };
    assert_eq!(ask("").await, [OLD]);

    scene.migrate().await;
    assert_eq!(ask("").await, [NEW]);
    assert_eq!(ask("kept:").await, [OLD]);

    scene.ask(json!({"action": "rollback"})).await;
    scene.live_is(OLD).await;
    assert_eq!(ask("").await, [OLD]);
}
