//! The collection that was live before: its window, and going back to it.

use super::*;

#[tokio::test]
async fn the_old_collection_gets_every_change_through_its_window_and_is_then_dropped() {
    let mut scene = Scene::new().await;
    let retired = scene.migrate().await;
    scene.publish(&[1, 2], rows(json!([{"id": 2, "body": "Rewritten.", "category": "faq"}]))).await;
    scene.becomes_equal(&retired, OLD).await;

    // A window that ends a little from now, so that it is the clock that ends it.
    let retired_at: jiff::Timestamp =
        scene.state(NAME).await["retired"]["retired_at"].as_str().unwrap().parse().unwrap();
    let window = jiff::Timestamp::now().duration_since(retired_at).as_secs() + 3;
    scene.edit(json!({"rollback_window": window})).await;
    scene.state_when(|state| state["retired"].is_null()).await;
    assert!(jiff::Timestamp::now().duration_since(retired_at).as_secs() >= window);
    assert_eq!(scene.database.collection_names().await, [NAME]);
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn a_completed_job_has_made_its_deletes_and_access_changes_there_even_without_the_old_embedder() {
    for status in [503, 401] {
        let mut scene = Scene::new().await;
        let retired = scene.migrate().await;
        let fault = scene.embedder.on(asks_for(OLD)).fail(status);
        scene.publish(&[], articles([6])).await;
        scene.state_when(|state| message_of(&state["retired"]).contains(&status.to_string())).await;

        let moved = json!([
            {"id": 2, "body": "Body 2.", "category": "secret"},
            {"id": 3, "body": "Rewritten.", "category": "secret"},
        ]);
        scene.publish(&[1, 2, 3], rows(moved)).await;
        let records = scene.database.records(&retired).await;
        assert_eq!(records.keys().collect::<Vec<_>>(), ["2", "4", "5"]);
        assert_eq!(records["2"].metadata["category"], "secret");
        scene.assert_equal(NAME, NEW).await;

        fault.lift();
        scene.becomes_equal(&retired, OLD).await;
        scene.state_when(|state| state["retired"]["message"].is_null()).await;
    }
}

#[tokio::test]
async fn rollback_embeds_nothing_and_puts_the_spec_back() {
    let mut scene = Scene::new().await;
    let old_id = scene.id_of(NAME).await;
    scene.edit(json!({"embedder": "other", "space": "l2", "metadata": ["title"]})).await;
    let state = scene.live_is(NEW).await;
    scene.publish(&[1], articles([6])).await;
    scene.becomes_equal(&name_of(&state["retired"]), OLD).await;
    scene.embedder.take_texts();

    scene.ask(json!({"action": "rollback"})).await;
    let after = scene.live_is(OLD).await;
    let spec = scene.stored_spec().await;
    assert_eq!(json!([spec["embedder"], spec["space"], spec["metadata"]]), json!([null, "cosine", ["title"]]));
    scene.assert_equal(NAME, OLD).await;
    scene.assert_no_strays().await;
    let old = (old_id, OLD.to_owned());
    assert_eq!(scene.live_history().await, [old.clone(), (state["collection_id"].clone(), NEW.into()), old]);

    // The collection that was rolled back has a window of its own, so trying again costs nothing either.
    assert_eq!(after["retired"]["collection_id"], state["collection_id"]);
    scene.edit(json!({"embedder": "other"})).await;
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
    scene.assert_no_strays().await;
    assert_eq!(scene.embedder.texts(), [""; 0]);
}

#[tokio::test]
async fn rollback_waits_for_the_rows_of_completed_jobs_unless_it_is_forced() {
    for force in [false, true] {
        let mut scene = Scene::new().await;
        scene.migrate().await;
        let outage = scene.embedder.on(asks_for(OLD)).fail(503);
        scene.publish(&[], articles([6])).await;
        scene.file(json!({"action": "rollback", "force": force})).await;
        if force {
            scene.live_is(OLD).await;
        } else {
            scene.publish(&[1], articles([7])).await;
            scene.assert_equal(NAME, NEW).await;
        }
        outage.lift();
        scene.live_is(OLD).await;
        scene.becomes_equal(NAME, OLD).await;
    }
}

#[tokio::test]
async fn rollback_is_the_way_out_when_the_new_model_fails() {
    for status in [503, 401] {
        let mut scene = Scene::new().await;
        scene.migrate().await;
        scene.embedder.on(asks_for(NEW)).fail(status);
        let snapshot = scene.commit(&[1], articles([6])).await;
        let key = scene.submit(TABLE, snapshot).await;
        scene.job_when(&key, |job| job.error().contains(&status.to_string())).await;

        scene.ask(json!({"action": "rollback"})).await;
        scene.job_when(&key, |job| job.status() == "COMPLETED").await;
        scene.assert_equal(NAME, OLD).await;
    }
}

#[tokio::test]
async fn rollback_cancels_a_later_rebuild() {
    let scene = Scene::new().await;
    scene.migrate().await;
    let slow = scene.hold("third-16");
    scene.edit(json!({"embedder": "third"})).await;
    slow.hit().await;

    scene.ask(json!({"action": "rollback"})).await;
    scene.live_is(OLD).await;
    scene.assert_equal(NAME, OLD).await;
    scene.assert_no_strays().await;
}

#[tokio::test]
async fn dropping_the_old_collection_or_its_embedder_ends_the_window() {
    let mut scene = Scene::new().await;
    scene.database.drop_collection(&scene.migrate().await).await;
    scene.publish(&[1], articles([6])).await;
    scene.state_when(|state| state["retired"].is_null()).await;

    scene.edit(json!({"embedder": "third"})).await;
    scene.live_is("third-16").await;
    scene.leader().await.terminate().await;
    scene.replica_with(json!({"embedders": {"other": null}})).await;
    scene.publish(&[2], articles([7])).await;
    assert_eq!(scene.database.collection_names().await, [NAME]);
    scene.assert_equal(NAME, "third-16").await;
}

#[tokio::test]
async fn a_replica_that_gives_the_old_name_another_model_refuses_the_work_and_keeps_the_way_back() {
    let mut scene = Scene::new().await;
    let retired = scene.migrate().await;
    scene.leader().await.terminate().await;
    scene.replica_with(json!({"embedders": {"default": {"model": "impostor-8"}}})).await;
    let snapshot = scene.table.append(&articles([6])).await;
    scene.attempt(TABLE, snapshot).await.assert_failed("ModelChanged", &["impostor-8", "rollback_window: 0"]);
    scene.assert_equal(&retired, OLD).await;

    scene.edit(json!({"rollback_window": 0})).await;
    scene.sync(TABLE, snapshot).await;
    assert_eq!(scene.database.collection_names().await, [NAME]);
}

#[tokio::test]
async fn a_repair_drops_an_old_collection_that_the_state_has_lost() {
    let mut scene = Scene::new().await;
    scene.migrate().await;
    scene.leader().await.terminate().await;
    scene.keys.delete(&format!("state/{NAME}")).await;
    scene.replica().await;
    scene.publish(&[1], Vec::new()).await;

    scene.ask(json!({"action": "repair"})).await;
    assert_eq!(scene.database.collection_names().await, [NAME]);
    scene.assert_equal(NAME, NEW).await;
}

#[tokio::test]
async fn going_back_by_an_edit_embeds_again_if_the_old_collection_is_gone() {
    let scene = Scene::new().await;
    let retired = scene.migrate().await;
    let id = scene.id_of(&retired).await;
    let is_copying =
        move |request: &Request| id == request.collection().unwrap_or_default() && request.contains("embeddings");
    let copying = scene.proxy.on(is_copying).hold();
    scene.edit(json!({"embedder": null})).await;
    copying.hit().await;
    scene.database.drop_collection(&retired).await;
    copying.lift();
    scene.live_is(OLD).await;
    scene.assert_equal(NAME, OLD).await;
    assert_eq!(scene.embedder.texts().len(), 5);
}
