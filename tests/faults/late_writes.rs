//! Writes that land after later ones. Chroma cannot refuse them, so they have to be found and undone.

use std::time::Duration;

use icesync_testkit::{Deletes, Request, Rule, eventually};
use serde_json::json;

use super::scene::{DOCS, Scene, TABLE, doc, docs, edition, for_each, moved, short_lease};

/// A controller that gives up on a request after two seconds, with rows 1 to 3 synced.
async fn impatient() -> Scene {
    let mut scene = Scene::new().await;
    scene.replica_with(json!({"chroma": {"timeout": "2s"}})).await;
    scene.publish(&docs(1..=3), &[]).await;
    scene
}

fn hold_next(scene: &Scene, route: &'static str) -> Rule {
    scene.proxy.on(move |request| request.route() == route).times(1).hold()
}

#[tokio::test]
async fn a_write_that_timed_out_and_lands_after_later_ones_is_undone() {
    let long = doc(1, "The first chunk of a long row. The second chunk of a long row.", "red");
    let cases = [
        ("a deleted row comes back", ("upsert", docs([4]), vec![])),
        ("an old text comes back", ("upsert", edition("second", [1]), vec![])),
        ("a lost chunk comes back", ("upsert", vec![long], vec![])),
        ("old access comes back", ("update", moved(docs([1])), vec![])),
        ("a live row goes", ("delete", vec![], vec![1])),
    ];
    for_each(cases, async |(route, put, deleted)| {
        let mut scene = impatient().await;
        let late = hold_next(&scene, route);
        scene.publish(&put, &deleted).await;
        scene.publish(&docs(1..=3), &[4]).await;
        scene.rechecked_once().await;
        scene.assert_equal().await;

        late.release().await;
        assert!(scene.compare(DOCS, &scene.rows()).await.is_err(), "the late write did no harm");
        scene.assert_ends_equal().await;
    })
    .await;
}

#[tokio::test]
async fn every_row_of_a_joint_write_of_unknown_outcome_is_rechecked() {
    let mut scene = Scene::new().await;
    scene.replica().await;
    let is_joint = |request: &Request| request.writes_vectors() && request.ids().len() > 300;
    scene.proxy.on(is_joint).times(1).fail(502);
    scene.proxy.on(Request::writes_vectors).delay(Duration::from_secs(1));
    scene.publish(&docs(1..=1500), &[]).await;

    let mut sent = scene.proxy.requests().into_iter().find(is_joint).unwrap().ids();
    sent.sort();
    let rechecks = scene.keys.list(&format!("requests/{DOCS}/")).await;
    assert_eq!(Vec::from_iter(rechecks.values().map(|recheck| &recheck["rows"])), [&json!(sent)]);
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_late_update_does_not_make_a_newer_text_pass_for_the_older_one() {
    let mut scene = impatient().await;
    let late = hold_next(&scene, "update");
    scene.publish(&moved(docs([1])), &[]).await;
    scene.publish(&moved(edition("second", [1])), &[]).await;
    scene.rechecked_once().await;
    late.release().await;

    scene.publish(&moved(docs([1])), &[]).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_recheck_runs_again_by_itself_after_the_settling_time() {
    let mut scene = Scene::new().await;
    scene.replica_with(json!({"settle_time": "2s"})).await;
    scene.publish(&docs([1]), &[]).await;
    scene.proxy.on(Request::writes_records).times(1).drop_reply();
    scene.publish(&docs([2]), &[]).await;
    eventually("the recheck to go", || async { scene.keys.list("requests/").await.is_empty() }).await;

    let history = scene.keys.history().await.into_iter().filter(|change| change.key.starts_with("requests/"));
    let waits: Vec<_> = history.map(|change| change.value.map(|request| request["again_at"].is_string())).collect();
    assert!(waits.ends_with(&[Some(false), Some(true), None]), "{waits:?}");
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_dead_replicas_late_write_is_undone_although_the_spec_has_changed_since() {
    let mut scene = Scene::new().await;
    scene.deletes = Deletes::CopyOnWrite;
    let victim = scene.replica_with(short_lease()).await;
    scene.publish(&docs(1..=3), &[]).await;
    let late = hold_next(&scene, "update");
    scene.change(&moved(docs([1])), &[]).await;
    late.hit().await;
    victim.kill();

    // Without the column, no row differs between the two snapshots.
    scene.edit_spec(DOCS, json!({"access": null})).await;
    scene.replica().await;
    scene.sync(TABLE, scene.head()).await;
    scene.rechecked_once().await;
    late.release().await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn the_scheduled_repair_undoes_a_write_that_lands_after_the_settling_time() {
    let mut scene = impatient().await;
    let late = hold_next(&scene, "upsert");
    scene.publish(&docs([4]), &[]).await;
    scene.publish(&[], &[4]).await;
    scene.settle().await;
    late.release().await;
    assert_eq!(scene.database.ids(DOCS).await, ["1", "2", "3", "4"]);

    scene.edit_spec(DOCS, json!({"verify_every": "1s"})).await;
    scene.converges(DOCS, &scene.rows()).await;
}

#[tokio::test]
async fn a_delete_in_the_middle_of_a_repair_does_not_hide_a_stray_record() {
    let mut scene = Scene::new().await;
    scene.replica().await;
    scene.publish(&docs(1..=3000), &[]).await;
    let stray = json!({"ids": ["stray"], "documents": ["Stray."], "embeddings": [[1, 0, 0, 0, 0, 0, 0, 0]]});
    scene.database.post(DOCS, "add", stray).await;

    let reads = scene.proxy.on(|request| request.route() == "get").hold_reply();
    scene.keys.put("requests/docs/test", json!({"action": "repair"})).await;
    reads.hit().await;
    // As many records go as are stray, so Chroma's count is the one that the repair expects.
    let key = scene.change(&[], &[1]).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    reads.lift();
    scene.completed(&key).await;
    scene.assert_ends_equal().await;
}
