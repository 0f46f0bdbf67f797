//! When a rebuild takes the name, and what can get between the two renames.

use std::time::Duration;

use super::*;

#[tokio::test]
async fn naming_another_embedder_builds_a_collection_that_takes_the_name() {
    let scene = Scene::new().await;
    let old_id = scene.id_of(NAME).await;
    scene.edit(json!({"embedder": "other"})).await;

    let state = scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
    scene.assert_equal(&name_of(&state["retired"]), OLD).await;
    scene.assert_no_strays().await;
    assert_eq!(scene.live_history().await, [(old_id, OLD.into()), (scene.id_of(NAME).await, NEW.into())]);
    assert_eq!(scene.embedder.texts(), ["Body 1.", "Body 2.", "Body 3.", "Body 4.", "Body 5."]);
}

#[tokio::test]
async fn a_manual_rebuild_stays_in_sync_until_it_is_promoted() {
    let mut scene = Scene::new().await;
    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
    let rebuild = scene.rebuild_is("Ready").await;
    assert_eq!([&rebuild["cost"]["texts_embedded"], &rebuild["cost"]["tokens"]], [5, 10]);

    scene.publish(&[1], articles([6])).await;
    scene.becomes_equal(&name_of(&rebuild), NEW).await;
    scene.assert_equal(NAME, OLD).await;

    scene.ask(json!({"action": "promote"})).await;
    assert_eq!(scene.live_is(NEW).await["collection_id"], rebuild["collection_id"]);
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn an_early_promote_waits_for_its_rebuild_and_passes_no_other() {
    let scene = Scene::new().await;
    let slow = scene.hold(NEW);
    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
    slow.hit().await;
    let request = scene.file(json!({"action": "promote"})).await;
    scene.edit(json!({"embedder": "third"})).await;
    scene.keys.wait_absent(&request).await;
    scene.rebuild_is("Ready").await;

    scene.edit(json!({"embedder": "other"})).await;
    scene.file(json!({"action": "promote"})).await;
    scene.state_when(|state| model_of(&state["rebuild"]) == NEW).await;
    slow.lift();
    scene.live_is(NEW).await;
    let models: Vec<_> = scene.live_history().await.into_iter().map(|(_, model)| model).collect();
    assert_eq!(models, [OLD, NEW]);
}

#[tokio::test]
async fn requests_with_nothing_to_promote_or_roll_back_are_removed() {
    let scene = Scene::new().await;
    scene.proxy.take_requests();
    scene.ask(json!({"action": "promote"})).await;
    scene.ask(json!({"action": "rollback"})).await;
    assert!(!scene.proxy.requests().iter().any(Request::writes));
}

#[tokio::test]
async fn a_rebuild_that_lags_says_why_and_is_not_promoted_until_it_has_caught_up() {
    let mut scene = Scene::new().await;
    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
    scene.rebuild_is("Ready").await;
    let outage = scene.embedder.on(asks_for(NEW)).fail(503);
    scene.publish(&[], articles([6])).await;
    scene.file(json!({"action": "promote", "force": true})).await;
    scene.state_when(|state| message_of(&state["rebuild"]).contains("503")).await;
    scene.publish(&[1], articles([7])).await;
    scene.assert_equal(NAME, OLD).await;

    outage.lift();
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn a_model_that_answers_more_slowly_than_commits_come_still_goes_live() {
    let mut scene = Scene::new().await;
    scene.embedder.on(asks_for(NEW)).delay(Duration::from_secs(3));
    scene.edit(json!({"embedder": "other"})).await;
    let mut next = 6;
    while !is_settled_on(&scene.state(NAME).await, NEW) {
        assert!(next < 300, "it never caught up: {:#}", scene.state(NAME).await);
        let snapshot = scene.commit(&[], articles([next])).await;
        scene.submit(TABLE, snapshot).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
        next += 1;
    }
    scene.becomes_equal(NAME, NEW).await;
}

#[tokio::test]
async fn what_others_keep_in_the_collections_metadata_goes_with_the_name() {
    let world = World::new().await;
    let settings = json!({"metadata": {"owner": "search"}, "configuration": {"hnsw": {"space": "cosine"}}});
    world.database.create_collection(NAME, settings).await;
    let scene = Scene::on(world, 5).await;
    scene.migrate().await;
    assert_eq!(scene.database.collection(NAME).await.unwrap()["metadata"]["owner"], "search");
}

/// Stops a promotion between its two renames. Lifting the rule lets it try again.
async fn open_the_gap(scene: &Scene) -> (Rule, Value) {
    let refusal = scene.proxy.on(takes_the_name).fail(503);
    scene.edit(json!({"embedder": "other"})).await;
    refusal.hit().await;
    (refusal, scene.state(NAME).await)
}

#[tokio::test]
async fn an_empty_collection_that_a_reader_makes_in_the_gap_gives_way() {
    let scene = Scene::new().await;
    let (refusal, state) = open_the_gap(&scene).await;
    scene.database.create_collection(NAME, json!({})).await;
    refusal.lift();

    assert_eq!(scene.live_is(NEW).await["collection_id"], state["switch"]["incoming"]);
    scene.assert_no_strays().await;
}

#[tokio::test]
async fn a_collection_that_someone_fills_in_the_gap_is_left_alone() {
    let scene = Scene::new().await;
    let (refusal, _) = open_the_gap(&scene).await;
    let paused = scene.proxy.on(|request| request.collection() == Some(NAME)).hold();
    paused.hit().await;
    scene.database.create_collection(NAME, json!({})).await;
    scene.database.post(NAME, "add", json!({"ids": ["theirs"], "embeddings": [[1.0]]})).await;
    refusal.lift();
    paused.lift();

    scene.state_when(|state| state["conditions"].to_string().contains("during the switch")).await;
    assert_eq!(scene.database.ids(NAME).await, ["theirs"]);
    scene.database.drop_collection(NAME).await;
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn a_switch_is_undone_if_the_incoming_collection_is_gone() {
    let scene = Scene::new().await;
    let (refusal, state) = open_the_gap(&scene).await;
    let slow = scene.hold(NEW);
    scene.database.drop_collection(&name_of(&state["rebuild"])).await;
    refusal.lift();
    scene.state_when(|state| state["switch"].is_null()).await;
    assert_eq!(scene.id_of(NAME).await, state["collection_id"]);
    scene.assert_equal(NAME, OLD).await;

    slow.lift();
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
    scene.assert_no_strays().await;
}
