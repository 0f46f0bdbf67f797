//! Embedding a text and overwriting a vector are paid for only when the text changed.

use icesync_testkit::{Job, PyTable, Replay, World, articles};
use serde_json::json;

/// Ten articles, synced.
async fn synced(world: &World) -> (PyTable, Replay<'_>) {
    let table = world.articles("db.articles").await;
    let spec = json!({
        "table": "db.articles", "text": ["body"], "metadata": ["category", "views"], "chunking": {"max_chars": 20},
    });
    let mut replay = Replay::new(world, "articles", spec).await;
    world.replica().await;
    replay.sync(table.append(articles(1..=10)).await, &articles(1..=10)).await;
    (table, replay)
}

fn work(job: &Job) -> [u64; 4] {
    ["rows_changed", "texts_embedded", "records_written", "records_deleted"].map(|name| job.count(name))
}

#[tokio::test]
async fn a_rewrite_with_no_change_embeds_and_writes_nothing() {
    let world = World::new().await;
    let (table, mut replay) = synced(&world).await;
    let job = replay.sync(table.overwrite(articles((1..=10).rev())).await, &articles(1..=10)).await;
    assert_eq!(work(&job), [0; 4]);
}

#[tokio::test]
async fn a_change_to_a_column_outside_the_spec_writes_nothing() {
    let world = World::new().await;
    let (table, mut replay) = synced(&world).await;
    let job = replay.sync(table.update("id <= 3", json!({"title": "New"})).await, &table.rows().await).await;
    assert_eq!(work(&job), [0; 4]);
}

#[tokio::test]
async fn a_metadata_change_embeds_nothing() {
    let world = World::new().await;
    let (table, mut replay) = synced(&world).await;
    let job = replay.sync(table.update("id <= 3", json!({"category": "old"})).await, &table.rows().await).await;
    assert_eq!(work(&job), [3, 0, 3, 0]);
}

#[tokio::test]
async fn a_value_set_to_null_loses_its_key_whether_or_not_the_text_changes() {
    let world = World::new().await;
    let (table, mut replay) = synced(&world).await;
    table.update("id = 1", json!({"category": null})).await;
    let snapshot = table.update("id = 2", json!({"category": null, "body": "Edited."})).await;
    assert_eq!(work(&replay.sync(snapshot, &table.rows().await).await), [2, 1, 2, 0]);
    let records = world.database.records("articles").await;
    assert_eq!(["1", "2", "3"].map(|id| records[id].metadata.contains_key("category")), [false, false, true]);
}

#[tokio::test]
async fn a_shortened_text_loses_its_tail_chunks_and_a_blank_one_all() {
    let world = World::new().await;
    let (table, mut replay) = synced(&world).await;
    table.delete("id > 1").await;
    for (body, ids, embedded) in [
        ("The first sentence. The second one. And then a third.", &["1", "1#1", "1#2"][..], 3),
        ("The first sentence.", &["1"], 0),
        (" \n", &[], 0),
    ] {
        let job = replay.sync(table.update("id = 1", json!({"body": body})).await, &table.rows().await).await;
        assert_eq!(world.database.ids("articles").await, ids);
        assert_eq!(job.count("texts_embedded"), embedded);
    }
}

#[tokio::test]
async fn the_result_does_not_depend_on_batch_size() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    table.append(articles(1..=30)).await;
    let first =
        table.update("id <= 5", json!({"body": "One short sentence. Two short sentences. Three of them."})).await;
    table.delete("id > 22").await;
    table.update("id in (2, 3, 9)", json!({"body": "Only one is left."})).await;
    let second = table.update("id in (4, 10, 11)", json!({"category": null})).await;

    let mut results = Vec::new();
    for size in [1, 7, 300] {
        let name = format!("size{size}");
        let spec =
            json!({"table": "db.articles", "text": ["body"], "metadata": ["category"], "chunking": {"max_chars": 24}});
        let mut replay = Replay::new(&world, &name, spec).await;
        let batches = json!({"batch_size": size});
        let replica = world.replica_with(json!({"chroma": batches, "embedders": {"default": batches}})).await;
        for snapshot in [first, second] {
            replay.sync(format!("{snapshot}/{name}"), &table.rows_at(snapshot).await).await;
        }
        assert!(world.embedder.take_requests().iter().all(|request| request.texts().len() <= size));
        results.push(world.database.records(&name).await);
        replica.terminate().await;
    }
    assert!(results.iter().all(|records| *records == results[0]));
}
