//! What keeps a verified rebuild from going live.

use super::*;

/// The test server's vectors are hashes, so a query finds a row only by having its very text.
fn canaries(max_drop: f64) -> Value {
    let queries: Vec<_> = (1..=4).map(|id| json!({"query": format!("Body {id}."), "expect": [id]})).collect();
    json!({"queries": queries, "top_k": 1, "max_drop": max_drop})
}

/// Has the new model answer one of the four queries with the vector of another row.
fn spoil_a_query(scene: &Scene) -> Rule {
    let is_the_query = |request: &Request| asks_for(NEW)(request) && request.texts() == ["Body 1."];
    let answer = json!({"data": [{"index": 0, "embedding": icesync_testkit::vector(NEW, "Body 5.")}]});
    scene.embedder.on(is_the_query).answer(200, answer)
}

async fn blocked() -> (Scene, Rule) {
    let scene = Scene::new().await;
    let spoiled = spoil_a_query(&scene);
    scene.edit(json!({"embedder": "other", "canaries": canaries(0.0)})).await;
    let rebuild = scene.rebuild_is("Blocked").await;
    assert!(message_of(&rebuild).contains("falls from 1.00 to 0.75"), "{rebuild}");
    (scene, spoiled)
}

#[tokio::test]
async fn a_drop_in_recall_blocks_the_switch_until_it_is_forced() {
    let (mut scene, _) = blocked().await;
    scene.ask(json!({"action": "promote"})).await;
    scene.publish(&[5], articles([6])).await;
    scene.assert_equal(NAME, OLD).await;

    scene.ask(json!({"action": "promote", "force": true})).await;
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn allowing_the_drop_lets_the_same_rebuild_through() {
    let (scene, _) = blocked().await;
    let built = scene.state(NAME).await["rebuild"]["collection_id"].take();
    scene.edit(json!({"canaries": canaries(0.25)})).await;
    assert_eq!(scene.live_is(NEW).await["collection_id"], built);
}

#[tokio::test]
async fn retry_runs_the_canaries_again() {
    let (scene, spoiled) = blocked().await;
    spoiled.lift();
    scene.ask(json!({"action": "retry"})).await;
    scene.live_is(NEW).await;
}

#[tokio::test]
async fn a_query_that_both_collections_miss_blocks_nothing() {
    let scene = Scene::new().await;
    let queries = json!([{"query": "Body 1.", "expect": ["1", "deleted long ago"]}]);
    scene.edit(json!({"embedder": "other", "canaries": {"queries": queries}})).await;
    scene.live_is(NEW).await;
}

#[tokio::test]
async fn a_row_that_only_the_new_model_refuses_blocks_the_switch_and_gets_its_dead_letter_after_it() {
    let mut world = World::new().await;
    world.configure(json!({"settle_time": "1h"}));
    let scene = Scene::on(world, 5).await;
    scene.embedder.on(|request| asks_for(NEW)(request) && request.contains("Body 3.")).fail(400);
    scene.edit(json!({"embedder": "other"})).await;
    let rebuild = scene.rebuild_is("Blocked").await;
    assert!(message_of(&rebuild).contains("sets 1 rows aside"), "{rebuild}");
    assert!(scene.keys.list("deadletters/").await.is_empty());

    scene.ask(json!({"action": "promote", "force": true})).await;
    scene.keys.wait(&format!("deadletters/{NAME}/3"), |letter| letter["reason"] == "EmbedderRefused").await;
    scene.state_when(|state| state["rows_set_aside"] == 1 && state["rows_unlisted"] == 0).await;
    assert_eq!(scene.database.ids(NAME).await, ["1", "2", "4", "5"]);

    scene.ask(json!({"action": "rollback"})).await;
    scene.keys.wait_absent(&format!("deadletters/{NAME}/3")).await;
    scene.state_when(|state| state["rows_set_aside"] == 0).await;
    scene.assert_equal(NAME, OLD).await;
}
