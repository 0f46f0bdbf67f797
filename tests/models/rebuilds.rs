//! What can happen while the second collection is being built.

use icesync_testkit::{Proxy, vector};

use super::*;

/// Starts a rebuild under [`NEW`] whose embedder does not answer until the rule is lifted.
async fn start_slowly(scene: &Scene) -> Rule {
    let slow = scene.hold(NEW);
    scene.edit(json!({"embedder": "other"})).await;
    slow.hit().await;
    eventually_ok("the rebuild's collection", || async {
        (scene.database.collection_names().await.len() == 2).then_some(()).ok_or_else(String::new)
    })
    .await;
    slow
}

#[tokio::test]
async fn the_live_collection_takes_jobs_under_its_old_model_during_the_build() {
    let mut scene = Scene::new().await;
    let slow = start_slowly(&scene).await;
    assert!(scene.keys.get(&format!("claims/{NAME}/rebuild")).await.is_some());

    scene.publish(&[1], articles([6])).await;
    scene.assert_equal(NAME, OLD).await;
    assert_eq!(scene.embedder.texts(), ["Body 6."]);
    // No job has asked for this snapshot, so neither collection may show it.
    let published = scene.rows.clone();
    scene.commit(&[], articles([7])).await;
    scene.rows = published;

    slow.lift();
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn the_full_comparison_mends_what_the_build_did_not_write() {
    let scene = Scene::new().await;
    let built = scene.proxy.on(Request::writes_vectors).times(1).hold_reply();
    scene.edit(json!({"embedder": "other"})).await;
    built.hit().await;
    let name = name_of(&scene.state(NAME).await["rebuild"]);
    scene.database.post(&name, "delete", json!({"ids": ["2"]})).await;
    scene.database.post(&name, "add", json!({"ids": ["stray"], "embeddings": [vector(NEW, "stray")]})).await;
    let switch = scene.proxy.on(renames).hold();
    built.lift();

    switch.hit().await;
    scene.assert_equal(&name, NEW).await;
}

#[tokio::test]
async fn a_second_edit_replaces_the_rebuild() {
    let scene = Scene::new().await;
    start_slowly(&scene).await;
    scene.edit(json!({"embedder": "third"})).await;

    let state = scene.live_is("third-16").await;
    assert_eq!(model_of(&state["retired"]), OLD);
    scene.assert_equal(NAME, "third-16").await;
    scene.assert_no_strays().await;
}

#[tokio::test]
async fn reverting_the_edit_cancels_the_rebuild_and_cleans_up() {
    let scene = Scene::new().await;
    start_slowly(&scene).await;
    scene.edit(json!({"embedder": null})).await;

    scene.live_is(OLD).await;
    scene.keys.wait_absent(&format!("claims/{NAME}/rebuild")).await;
    assert_eq!(scene.database.collection_names().await, [NAME]);
    assert_eq!(scene.live_history().await.len(), 1);
    assert_eq!(scene.embedder.texts(), [""; 0]);
}

#[tokio::test]
async fn an_edit_of_the_filter_during_the_build_reaches_both_collections() {
    let mut scene = Scene::new().await;
    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
    scene.rebuild_is("Ready").await;
    let switch = scene.proxy.on(renames).hold();
    scene.edit(json!({"filter": "id > 2", "promote": "auto"})).await;
    scene.rows.drain(..2);

    switch.hit().await;
    scene.assert_equal(&name_of(&scene.state(NAME).await["rebuild"]), NEW).await;
    switch.lift();
    scene.becomes_equal(&name_of(&scene.live_is(NEW).await["retired"]), OLD).await;
}

#[tokio::test]
async fn an_unknown_embedder_stalls_only_the_rebuild() {
    let mut scene = Scene::new().await;
    scene.edit(json!({"embedder": "ohter"})).await;
    let rebuild = scene.rebuild_is("Stalled").await;
    assert!(message_of(&rebuild).contains("no embedder `ohter`"), "{rebuild}");
    scene.publish(&[1], articles([6])).await;
    scene.assert_equal(NAME, OLD).await;

    scene.migrate().await;
    scene.assert_equal(NAME, NEW).await;
    scene.assert_no_strays().await;
}

#[tokio::test]
async fn a_rebuild_waits_out_an_outage_and_is_retried_after_a_refusal() {
    let scene = Scene::new().await;
    let outage = scene.embedder.on(asks_for(NEW)).fail(503);
    let refusal = scene.embedder.on(asks_for(NEW)).fail(401);
    scene.edit(json!({"embedder": "other"})).await;
    let waiting = scene.state_when(|state| message_of(&state["rebuild"]).contains("503")).await;
    assert_eq!(waiting["rebuild"]["phase"], "Building");

    outage.lift();
    assert!(message_of(&scene.rebuild_is("Stalled").await).contains("401"));
    refusal.lift();
    scene.ask(json!({"action": "retry"})).await;
    scene.live_is(NEW).await;
}

#[tokio::test]
async fn a_new_model_is_the_way_out_when_the_old_one_is_withdrawn() {
    let mut scene = Scene::new().await;
    scene.embedder.on(asks_for(OLD)).fail(404);
    let snapshot = scene.commit(&[1], articles([6])).await;
    let key = scene.submit(TABLE, snapshot).await;
    assert_eq!(scene.finished(&key).await.status(), "FAILED");

    scene.migrate().await;
    scene.job_when(&key, |job| job.status() == "COMPLETED").await;
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn a_replica_that_gives_the_new_name_another_model_refuses_the_rebuild() {
    let scene = Scene::new().await;
    let slow = start_slowly(&scene).await;
    scene.leader().await.terminate().await;
    slow.lift();

    let impostor = scene.replica_with(json!({"embedders": {"other": {"model": "impostor-12"}}})).await;
    let rebuild = scene.rebuild_is("Stalled").await;
    assert!(message_of(&rebuild).contains("impostor-12"), "{rebuild}");
    assert!(!scene.embedder.requests().iter().any(asks_for("impostor-12")));

    impostor.terminate().await;
    scene.replica().await;
    scene.ask(json!({"action": "retry"})).await;
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn a_change_of_space_embeds_nothing_and_keeps_each_vectors_length() {
    let world = World::new().await;
    let long = json!({"data": [{"index": 0, "embedding": [3, 4, 0, 0, 0, 0, 0, 0]}]});
    world.embedder.on(|request| request.texts() == ["Body 6."]).times(1).answer(200, long);
    let mut scene = Scene::on(world, 5).await;
    scene.publish(&[], articles([6])).await;
    scene.edit(json!({"space": "ip"})).await;

    let retired = name_of(&scene.state_when(|state| state["model"]["space"] == "ip").await["retired"]);
    assert_eq!(scene.database.collection(NAME).await.unwrap()["configuration_json"]["hnsw"]["space"], "ip");
    let copied = &scene.database.records(NAME).await["6"].vector;
    assert!((copied[0] - 3.0).abs() < 1e-5 && (copied[1] - 4.0).abs() < 1e-5, "{copied:?}");

    // One embedding serves both collections.
    scene.publish(&[6], articles([7])).await;
    scene.assert_equal(NAME, OLD).await;
    scene.becomes_equal(&retired, OLD).await;
    assert_eq!(scene.embedder.texts(), ["Body 7."]);
}

#[tokio::test]
async fn a_column_of_ready_vectors_can_replace_an_embedder_and_be_rolled_back() {
    let world = World::new().await;
    let table =
        icesync_testkit::PyTable::create(&world.catalog, TABLE, "id long, body string, embedding list<float>").await;
    let snapshot = table.append(json!([{"id": 1, "body": "One.", "embedding": [0.6, 0.8]}])).await;
    world.spec(NAME, json!({"table": TABLE, "text": ["body"], "embedder": "other"})).await;
    world.replica().await;
    world.sync(TABLE, snapshot).await;
    let state = format!("state/{NAME}");

    world.edit_spec(NAME, json!({"embedder": null, "vector": "embedding"})).await;
    world.keys.wait(&state, |state| state["model"]["vector"] == "embedding").await;
    world.assert_holds(NAME, &table.rows().await).await;

    world.keys.put(&format!("requests/{NAME}/1"), json!({"action": "rollback"})).await;
    world.keys.wait(&state, |state| is_settled_on(state, NEW)).await;
    world.assert_holds(NAME, &table.rows().await).await;
    assert_eq!(world.embedder.texts(), ["One."]);
}

#[tokio::test]
async fn a_purge_removes_every_generation_and_nothing_else() {
    let scene = Scene::new().await;
    scene.migrate().await;
    let slow = scene.hold("third-16");
    scene.edit(json!({"embedder": "third"})).await;
    slow.hit().await;
    let theirs = format!("{NAME}.icesync-0123abcd");
    scene.database.create_collection(&theirs, json!({})).await;

    scene.keys.delete(&format!("specs/{NAME}")).await;
    scene.ask(json!({"action": "purge"})).await;
    scene.keys.wait_absent(&format!("claims/{NAME}")).await;
    assert_eq!(scene.database.collection_names().await, [theirs]);
    let left = scene.keys.list("").await;
    assert!(!left.keys().any(|key| key.contains(&format!("/{NAME}"))), "{left:?}");
}

#[tokio::test]
async fn a_new_model_that_a_replica_cannot_load_holds_up_no_job() {
    let mut world = World::new().await;
    let hub = Proxy::start(&world.embedder.url()).await;
    hub.always().fail(503);
    let cache = world.folder.path().join("hub").display().to_string();
    let variables = [("HF_ENDPOINT", hub.url()), ("HF_HOME", cache.clone()), ("HF_HUB_CACHE", cache)];
    world.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    world.env.push(("HF_HUB_OFFLINE".into(), "0".into()));
    let mut scene = Scene::on(world, 5).await;
    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;

    for (id, meets_it_in_a_promotion) in [(6, false), (7, true)] {
        scene.rebuild_is("Ready").await;
        scene.leader().await.terminate().await;
        if meets_it_in_a_promotion {
            scene.file(json!({"action": "promote"})).await;
        }
        let cut_off = scene.replica_with(json!({"embedders": {"other": {"tokenizer": "some/model"}}})).await;
        scene.publish(&[], articles([id])).await;
        scene.assert_equal(NAME, OLD).await;
        scene.state_when(|state| message_of(&state["rebuild"]).contains("some/model")).await;
        cut_off.terminate().await;
        scene.replica().await;
    }
    scene.ask(json!({"action": "retry"})).await;
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
}
