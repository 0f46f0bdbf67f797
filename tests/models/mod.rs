//! Changing a collection's model: rebuild, switch, rollback and clean-up.

mod canaries;
mod commands;
mod crashes;
mod measure;
mod promotion;
mod readers;
mod rebuilds;
mod retired;

use std::ops::Deref;

use icesync_testkit::{Deletes, Request, Row, Rule, RustTable, World, articles, differences, eventually_ok, rows};
use serde_json::{Value, json};

const NAME: &str = "articles";
const TABLE: &str = "db.articles";
/// The models of the embedders `default` and `other`.
const OLD: &str = "first-8";
const NEW: &str = "second-12";

/// A synced collection under [`OLD`], and the rows that its table has.
struct Scene {
    world: World,
    table: RustTable,
    rows: Vec<Row>,
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Scene {
    /// Five rows, and one replica.
    async fn new() -> Self {
        Self::on(World::new().await, 5).await
    }

    async fn on(mut world: World, count: i64) -> Self {
        world.configure(json!({"embedders": {"third": world.embedder.config("third-16")}}));
        let columns = "id long, title string, body string, category string, views long";
        let table = RustTable::create(&world.catalog, TABLE, 2, columns).await;
        world.spec(NAME, json!({"table": TABLE, "text": ["body"], "access": ["category"]})).await;
        world.replica().await;
        let mut scene = Self { world, table, rows: Vec::new() };
        scene.publish(&[], articles(1..=count)).await;
        scene.embedder.take_texts();
        scene
    }

    /// Deletes some rows and adds others, in one snapshot.
    async fn commit(&mut self, deleted: &[i64], added: Vec<Row>) -> i64 {
        let mut commit = self.table.begin();
        if !deleted.is_empty() {
            let keys: Vec<_> = deleted.iter().map(|id| json!({"id": id})).collect();
            commit = commit.delete(Deletes::CopyOnWrite, &rows(keys));
        }
        if !added.is_empty() {
            commit = commit.add(&added);
        }
        self.rows.retain(|row| !deleted.iter().any(|id| row["id"] == *id));
        self.rows.extend(added);
        commit.commit().await
    }

    /// Commits, and waits for the job.
    async fn publish(&mut self, deleted: &[i64], added: Vec<Row>) {
        let snapshot = self.commit(deleted, added).await;
        self.sync(TABLE, snapshot).await;
    }

    async fn edit(&self, changes: Value) {
        self.edit_spec(NAME, changes).await;
    }

    async fn stored_spec(&self) -> Value {
        self.keys.get(&format!("specs/{NAME}")).await.unwrap()
    }

    async fn spec_revision(&self) -> i64 {
        self.keys.history().await.iter().rfind(|change| change.key.starts_with("specs/")).unwrap().revision
    }

    /// Files a request, and waits until it is removed.
    async fn ask(&self, request: Value) {
        self.keys.wait_absent(&self.file(request).await).await;
    }

    async fn file(&self, request: Value) -> String {
        let key = format!("requests/{NAME}/{}", request["action"].as_str().unwrap());
        self.keys.put(&key, request).await;
        key
    }

    async fn state_when(&self, check: impl Fn(&Value) -> bool) -> Value {
        self.keys.wait(&format!("state/{NAME}"), check).await
    }

    /// Waits for a phase of the rebuild under the spec as it is stored now, and gives the rebuild.
    async fn rebuild_is(&self, phase: &str) -> Value {
        let edited = self.spec_revision().await;
        let is_there =
            |state: &Value| state["rebuild"]["phase"] == phase && state["rebuild"]["spec_revision"] == edited;
        self.state_when(is_there).await["rebuild"].take()
    }

    /// Waits until the state names `model` as live, with nothing left to build.
    async fn live_is(&self, model: &str) -> Value {
        self.state_when(|state| is_settled_on(state, model)).await
    }

    /// Migrates to [`NEW`], and gives the name of the retired collection.
    async fn migrate(&self) -> String {
        self.edit(json!({"embedder": "other"})).await;
        let retired = name_of(&self.live_is(NEW).await["retired"]);
        self.embedder.take_texts();
        retired
    }

    /// Holds every request for vectors of one model.
    fn hold(&self, model: &'static str) -> Rule {
        self.embedder.on(asks_for(model)).hold()
    }

    async fn id_of(&self, collection: &str) -> Value {
        self.database.collection(collection).await.unwrap_or_default()["id"].take()
    }

    async fn differences(&self, collection: &str, model: &str) -> Vec<String> {
        differences(&self.stored_spec().await, model, &self.rows, &self.database.records(collection).await)
    }

    /// Checks that a collection equals the table, in vectors of `model`.
    async fn assert_equal(&self, collection: &str, model: &str) {
        assert_eq!(self.differences(collection, model).await, [""; 0], "{collection} under {model}");
    }

    async fn becomes_equal(&self, collection: &str, model: &str) {
        eventually_ok(&format!("{collection} to equal the table under {model}"), || async {
            let found = self.differences(collection, model).await;
            if found.is_empty() { Ok(()) } else { Err(found.join("\n")) }
        })
        .await;
    }

    /// Checks that Chroma has the collections that the state names, under those names, and no others.
    async fn assert_no_strays(&self) {
        let state = self.state(NAME).await;
        let standbys = [&state["rebuild"], &state["retired"]].into_iter().filter(|standby| !standby.is_null());
        let mut named: Vec<_> = standbys.map(|standby| (name_of(standby), standby["collection_id"].clone())).collect();
        named.push((NAME.into(), state["collection_id"].clone()));
        named.sort_by(|a, b| a.0.cmp(&b.0));
        let mut found = Vec::new();
        for name in self.database.collection_names().await {
            found.push((name.clone(), self.id_of(&name).await));
        }
        assert_eq!(found, named);
    }

    /// Each live collection that the state has named since the first sync, as its id and its model.
    async fn live_history(&self) -> Vec<(Value, String)> {
        let changes = self.keys.history().await.into_iter().filter(|change| change.key.starts_with("state/"));
        let states = changes.filter_map(|change| change.value).skip_while(|state| state["synced_at"].is_null());
        let mut named: Vec<_> = states.map(|state| (state["collection_id"].clone(), model_of(&state).into())).collect();
        named.dedup();
        named
    }
}

fn is_settled_on(state: &Value, model: &str) -> bool {
    model_of(state) == model && state["rebuild"].is_null() && state["switch"].is_null()
}

fn model_of(generation: &Value) -> &str {
    generation["model"]["identity"].as_str().unwrap_or_default().trim_start_matches("openai:")
}

fn name_of(standby: &Value) -> String {
    standby["name"].as_str().unwrap_or_else(|| panic!("no name in {standby}")).into()
}

fn message_of(standby: &Value) -> &str {
    standby["message"].as_str().unwrap_or_default()
}

fn asks_for(model: &'static str) -> impl Fn(&Request) -> bool {
    move |request| request.json()["model"] == model
}

fn renames(request: &Request) -> bool {
    request.json()["new_name"].is_string()
}

/// The second rename of a switch.
fn takes_the_name(request: &Request) -> bool {
    request.json()["new_name"] == NAME
}
