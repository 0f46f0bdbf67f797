//! What a collection says about itself, and collections that are not ours.

use icesync_testkit::{Request, World, articles};
use serde_json::json;

#[tokio::test]
async fn a_collection_is_stamped_with_its_table_snapshot_and_space() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.spec("cosine", json!({"table": "db.articles", "text": ["body"]})).await;
    world.spec("euclid", json!({"table": "db.articles", "text": ["body"], "space": "l2"})).await;
    world.replica().await;
    let first = table.append(articles([1])).await.to_string();
    world.sync("db.articles", &first).await;
    let second = table.append(articles([2])).await.to_string();
    world.sync("db.articles", &second).await;

    for (name, space) in [("cosine", "cosine"), ("euclid", "l2")] {
        let collection = world.database.collection(name).await.unwrap();
        let stamp = ["table", "snapshot", "space"].map(|field| &collection["metadata"][format!("icesync:{field}")]);
        assert_eq!(stamp, ["db.articles", &second, space]);
        assert!(collection["metadata"]["icesync:model"].as_str().unwrap().contains("first-8"), "{collection}");
        assert_eq!(collection["configuration_json"]["hnsw"]["space"], space);
        assert_eq!(world.state(name).await["collection_id"], collection["id"]);

        let records = world.database.records(name).await;
        assert_eq!(["1", "2"].map(|id| &records[id].metadata["icesync:snapshot"]), [first.as_str(), &second]);
    }
}

#[tokio::test]
async fn only_the_default_model_names_chromas_default_embedding_function() {
    let mut world = World::new().await;
    world.configure(json!({"embedders": {"default": null}}));
    let snapshot = world.articles("db.articles").await.append(articles([1])).await;
    world.spec("local", json!({"table": "db.articles", "text": ["body"]})).await;
    world.spec("hosted", json!({"table": "db.articles", "text": ["body"], "embedder": "other"})).await;
    world.replica().await;
    world.sync("db.articles", snapshot).await;

    let local = world.database.collection("local").await.unwrap();
    assert_eq!(
        local["configuration_json"]["embedding_function"],
        json!({"type": "known", "name": "default", "config": {}})
    );
    assert_eq!(local["dimension"], 384);
    // Where none is named, Chroma's clients silently embed queries with the default.
    let function = &world.database.collection("hosted").await.unwrap()["configuration_json"]["embedding_function"];
    assert!(function["type"] == "known" && function["name"] != "default", "{function}");
    assert!(function.to_string().contains("second-12"), "{function}");
}

#[tokio::test]
async fn a_foreign_collection_is_refused_untouched_until_it_is_adopted() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    let settings = json!({"metadata": {"owner": "search"}, "configuration": {"hnsw": {"space": "cosine"}}});
    world.database.create_collection("articles", settings).await;
    let theirs = json!({
        "ids": ["1", "stray"], "documents": ["Body 1.", "Theirs."], "metadatas": [{"old": 1}, {"old": 2}],
        "embeddings": [[1, 0, 0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0, 0, 0]],
    });
    world.database.post("articles", "add", theirs).await;
    world.spec("articles", json!({"table": "db.articles", "text": ["body"]})).await;
    world.replica().await;

    world.attempt("db.articles", snapshot).await.assert_failed("ForeignCollection", &["articles", "adopt"]);
    assert!(!world.proxy.requests().iter().any(Request::writes));

    world.edit_spec("articles", json!({"adopt": true, "embedder": "other"})).await;
    world.attempt("db.articles", snapshot).await.assert_failed("ForeignCollection", &["8 dimensions", "12"]);
    assert!(!world.proxy.requests().iter().any(Request::writes));

    world.edit_spec("articles", json!({"embedder": null})).await;
    world.sync("db.articles", snapshot).await;
    world.assert_holds("articles", &articles(1..=3)).await;
    assert_eq!(world.database.collection("articles").await.unwrap()["metadata"]["owner"], "search");
}

#[tokio::test]
async fn an_empty_collection_that_someone_made_beforehand_is_used() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.database.create_collection("db.articles", json!({})).await;
    world.replica().await;

    world.sync("db.articles", snapshot).await;
    world.assert_holds("db.articles", &articles(1..=3)).await;
    let collection = world.database.collection("db.articles").await.unwrap();
    assert_eq!(collection["configuration_json"]["hnsw"]["space"], "cosine");
}

#[tokio::test]
async fn a_collection_keeps_its_table_when_the_spec_names_another() {
    let world = World::new().await;
    let first = world.articles("db.first").await.append(articles([1])).await;
    let second = world.articles("db.second").await.append(articles([2])).await;
    world.spec("articles", json!({"table": "db.first", "text": ["body"]})).await;
    world.replica().await;
    world.sync("db.first", first).await;

    world.edit_spec("articles", json!({"table": "db.second"})).await;
    world.attempt("db.second", second).await.assert_failed("ForeignCollection", &["db.first"]);
    assert_eq!(world.database.ids("articles").await, ["1"]);
}

#[tokio::test]
async fn a_replica_that_gives_the_embedders_name_another_model_refuses_the_work() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    let first = world.replica().await;
    world.sync("db.articles", table.append(articles([1])).await).await;
    first.terminate().await;

    world.replica_with(json!({"embedders": {"default": {"model": "impostor-8"}}})).await;
    let key = world.submit("db.articles", table.append(articles([2])).await).await;
    let job = world.job_when(&key, |job| job.is_finished() || job.reason() == "ModelChanged").await;
    assert!(job.reason() == "ModelChanged" && job.error().contains("impostor-8"), "{job:?}");
    world.assert_holds("db.articles", &articles([1])).await;
}
