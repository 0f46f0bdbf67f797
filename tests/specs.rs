//! What each field of a spec does to the records, on tables that pyiceberg wrote.

mod edits;
mod limits;
mod text;
mod types;

use std::collections::BTreeMap;

use icesync_testkit::{PyTable, World, eventually};
use serde_json::{Value, json};

const TABLE: &str = "db.things";
const COLLECTION: &str = "things";

/// A table with these rows, and a replica.
async fn start(columns: &str, rows: Value) -> (World, PyTable) {
    let world = World::new().await;
    let table = PyTable::create(&world.catalog, TABLE, columns).await;
    tokio::join!(table.append(rows), world.replica());
    (world, table)
}

async fn put_spec(world: &World, collection: &str, mut spec: Value) {
    spec["table"] = TABLE.into();
    world.spec(collection, spec).await;
}

async fn sync_as(world: &World, spec: Value) {
    put_spec(world, COLLECTION, spec).await;
    world.sync(TABLE, "main").await;
}

/// By id.
async fn documents(world: &World, collection: &str) -> Value {
    world.database.records(collection).await.into_iter().map(|(id, record)| (id, record.document)).collect()
}

/// By id, without icesync's own keys.
async fn metadata(world: &World, collection: &str) -> Value {
    let mut records = world.database.records(collection).await;
    records.values_mut().for_each(|record| record.metadata.retain(|name, _| !name.starts_with("icesync:")));
    records.into_iter().map(|(id, record)| (id, record.metadata)).collect()
}

/// The reason for each row that is set aside.
async fn set_aside(world: &World) -> Value {
    let letters = world.keys.list(&format!("deadletters/{COLLECTION}/")).await;
    let reason =
        |(key, letter): (String, Value)| (key.rsplit('/').next().unwrap().to_owned(), letter["reason"].clone());
    json!(letters.into_iter().map(reason).collect::<BTreeMap<_, _>>())
}

fn forget_work(world: &World) {
    world.embedder.take_texts();
    world.take_written_ids();
}

/// A repair compares every record with its row, so it would write whatever does not read back as it was sent.
async fn assert_a_full_pass_writes_nothing(world: &World, collections: &[&str]) {
    forget_work(world);
    for collection in collections {
        world.keys.put(&format!("requests/{collection}/again"), json!({"action": "repair"})).await;
    }
    eventually("the repairs to finish", || async { world.keys.list("requests/").await.is_empty() }).await;
    assert_eq!((world.embedder.take_texts(), world.take_written_ids()), (vec![], vec![]));
}

#[tokio::test]
async fn a_filter_publishes_a_row_only_while_it_is_true() {
    let row = |id, status: Option<&str>, lang: Option<&str>, day| json!({"id": id, "body": format!("Body {id}"), "status": status, "source": {"lang": lang}, "day": day});
    let rows = json!([
        row(1, Some("live"), Some("en"), "2024-03-01"),
        row(2, Some("draft"), Some("en"), "2024-03-01"),
        row(3, None, Some("de"), "2024-03-01"),
        row(4, Some("live"), None, "2024-03-01"),
    ]);
    let (world, table) = start("id long, body string, status string, source struct<lang string>, day date", rows).await;
    // A file whose bounds rule it out.
    table.append([row(5, Some("live"), Some("de"), "2023-12-31")]).await;
    sync_as(&world, json!({"filter": "status <> 'draft' AND source.lang IN ('en', 'de') AND day >= '2024-01-01'"}))
        .await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": "Body 1"}));
    assert_eq!(world.embedder.take_texts(), ["Body 1"]);

    table.update("id = 1", json!({"day": "2020-01-01"})).await;
    world.sync(TABLE, table.update("id = 5", json!({"day": "2024-01-01"})).await).await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"5": "Body 5"}));
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}

#[tokio::test]
async fn latest_by_picks_the_row_before_the_filter_judges_it() {
    let version =
        |id, version, gone| json!({"id": id, "body": format!("v{version}"), "version": version, "gone": gone});
    let (world, table) =
        start("id long, body string, version int, gone boolean", json!([version(1, 2, false), version(2, 1, false)]))
            .await;
    table.append([version(1, 1, false)]).await;
    // Its file holds no row that the filter keeps, and must be read all the same.
    table.append([version(2, 2, true)]).await;
    sync_as(&world, json!({"latest_by": "version", "filter": "NOT gone"})).await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": "v2"}));
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;

    world.sync(TABLE, table.delete("version = 2").await).await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": "v1", "2": "v1"}));
}

#[tokio::test]
async fn ready_vectors_are_stored_as_they_are_and_bad_ones_set_their_row_aside() {
    let long = "word ".repeat(5000);
    let rows = json!([
        {"id": 1, "body": long, "embedding": [0.5, -2.0]},
        {"id": 2, "body": "b", "embedding": [1.0, "NaN"]},
        {"id": 3, "body": "c"},
    ]);
    let (world, table) = start("id long, body string, embedding list<double>", rows).await;
    sync_as(&world, json!({"vector": "embedding", "space": "l2"})).await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": long.trim()}));
    assert_eq!(world.database.records(COLLECTION).await["1"].vector, [0.5, -2.0]);
    assert_eq!(set_aside(&world).await, json!({"2": "InvalidRow", "3": "InvalidRow"}));

    world.sync(TABLE, table.update("id <= 2", json!({"embedding": [3.0, 4.0]})).await).await;
    let records = world.database.records(COLLECTION).await;
    assert_eq!(records.values().map(|record| &record.vector).collect::<Vec<_>>(), [&[3.0, 4.0]; 2]);
    assert_eq!(set_aside(&world).await, json!({"3": "InvalidRow"}));
    assert!(world.embedder.take_texts().is_empty());
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}

#[tokio::test]
async fn one_vector_of_another_dimension_is_set_aside_and_all_of_them_fail_the_job() {
    let rows = [1, 2, 3].map(|id| json!({"id": id, "body": "b", "tenant": "all", "embedding": [1.0, 2.0]}));
    let (world, table) = start("id long, body string, tenant string, embedding list<double>", json!(rows)).await;
    sync_as(&world, json!({"vector": "embedding", "access": ["tenant"]})).await;
    world.sync(TABLE, table.update("id = 1", json!({"tenant": "hr", "embedding": [1.0]})).await).await;
    assert_eq!(set_aside(&world).await, json!({"1": "ChromaRefused"}));
    assert_eq!(world.database.ids(COLLECTION).await, ["2", "3"]);

    let snapshot = table.update("id > 1", json!({"embedding": [1.0]})).await;
    world.attempt(TABLE, snapshot).await.assert_failed("ChromaRefused", &["dimension"]);
    assert_eq!(world.database.ids(COLLECTION).await, ["2", "3"]);
}

#[tokio::test]
async fn a_template_that_fails_on_every_row_fails_the_job_and_removes_nothing() {
    let (world, _) = start("id long, body string", json!([{"id": 1, "body": "a"}, {"id": 2, "body": "b"}])).await;
    sync_as(&world, json!({})).await;
    for template in ["{{ id | length }}", "{{ body | round }}", " "] {
        put_spec(&world, COLLECTION, json!({"template": template})).await;
        world.attempt(TABLE, "main").await.assert_failed("InvalidSpec", &["template"]);
        assert_eq!(documents(&world, COLLECTION).await, json!({"1": "a", "2": "b"}));
    }
}

#[tokio::test]
async fn a_row_that_does_not_say_who_may_see_it_is_set_aside() {
    let row =
        |id, readers: &[&str]| json!({"id": id, "body": "text", "tenant": "9007199254740993", "readers": readers});
    let rows =
        json!([row(1, &["ann", "bo"]), row(2, &[]), row(3, &["ann"]), row(3, &["bo"]), row(4, &[]), row(5, &["bo"])]);
    let (world, table) = start("id long, body string, tenant decimal(20,0), readers list<string>", rows).await;
    sync_as(&world, json!({"access": ["tenant", "readers"], "filter": "id <> 4"})).await;
    assert_eq!(set_aside(&world).await, json!({"2": "MissingAccess", "3": "AmbiguousAccess"}));
    let visible = json!({"where": {"$and": [{"tenant": "9007199254740993"}, {"readers": {"$contains": "ann"}}]}});
    assert_eq!(world.database.post(COLLECTION, "get", visible).await["ids"], json!(["1"]));

    world.sync(TABLE, table.update("id = 1", json!({"tenant": null})).await).await;
    assert_eq!(world.database.ids(COLLECTION).await, ["5"]);
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}
