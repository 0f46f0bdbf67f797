//! A Chroma that is down, slow, restarted, restored, or has lost the collection.

use std::time::Duration;

use icesync_testkit::{Chroma, Etcd, Request, World, eventually};
use serde_json::json;

use super::scene::{DOCS, Inject, Scene, TABLE, bodies, doc, docs, edition, for_each, moved};

/// A controller, with rows 1 to 3 synced.
async fn synced(chroma: std::sync::Arc<Chroma>) -> Scene {
    let mut scene = Scene::on(World::on(Etcd::shared().await, chroma).await).await;
    scene.replica().await;
    scene.publish(&docs(1..=3), &[]).await;
    scene.embedder.take_texts();
    scene
}

#[tokio::test]
async fn paid_embeddings_survive_every_kind_of_failed_write() {
    let cases: [(&str, Inject); 8] = [
        ("no connection", |writes| writes.times(2).hang_up()),
        ("unavailable", |writes| writes.times(6).fail(503)),
        ("an error of its own", |writes| writes.times(6).fail(500)),
        ("throttled", |writes| writes.times(1).throttle(3)),
        ("slower than the timeout", |writes| writes.times(1).delay(Duration::from_secs(4))),
        ("a lost reply", |writes| writes.times(1).drop_reply()),
        ("half a reply", |writes| writes.times(1).cut_reply()),
        ("a proxy's page for a reply", |writes| writes.times(5).answer_with(|_| "<html>Sign in</html>")),
    ];
    for_each(cases, async |inject| {
        let mut scene = Scene::new().await;
        scene.replica_with(json!({"chroma": {"timeout": "3s", "batch_size": 8}})).await;
        let rule = inject(scene.proxy.on(Request::writes_vectors).skip(1));
        scene.publish(&docs(1..=20), &[]).await;
        rule.hit().await;
        scene.assert_ends_equal().await;
        assert_eq!(scene.embedder.texts(), bodies(&scene.rows()));
    })
    .await;
}

#[tokio::test]
async fn jobs_wait_while_chroma_is_down_and_a_backfill_outlives_its_crash() {
    let mut scene = Scene::on(World::on(Etcd::shared().await, Chroma::private().await).await).await;
    // With no proxy between them, so that connections are really refused.
    scene.replica_with(json!({"chroma": {"url": scene.chroma.url()}})).await;
    let later = scene.embedder.always().skip(5).hold();
    let backfill = scene.change(&docs(1..=1000), &[]).await;
    eventually("the first records", || async { !scene.database.ids(DOCS).await.is_empty() }).await;
    scene.chroma.stop();
    later.lift();
    scene.waiting(&backfill, "ChromaUnavailable").await;
    let next = scene.change(&[], &[1]).await;
    scene.waiting(&next, "ChromaUnavailable").await;

    scene.chroma.start().await;
    scene.completed(&backfill).await;
    scene.completed(&next).await;
    scene.assert_ends_equal().await;
    assert_eq!(scene.embedder.texts(), bodies(&docs(1..=1000)));
}

#[tokio::test]
async fn an_older_copy_of_chroma_is_put_right_by_any_job_or_repair() {
    let mut scene = synced(Chroma::private().await).await;
    let (first, backup) = (scene.head(), scene.chroma.backup().await);
    scene.publish(&edition("second", [1, 4]), &[2]).await;
    for by_job in [true, false] {
        scene.chroma.restore(&backup).await;
        scene.assert_holds(DOCS, &docs(1..=3)).await;
        scene.embedder.take_texts();
        if by_job {
            assert_eq!(scene.sync(TABLE, first).await.reason(), "Superseded");
        } else {
            scene.request("repair").await;
        }
        scene.assert_ends_equal().await;
        assert_eq!(scene.embedder.texts(), bodies(&edition("second", [1, 4])));
    }

    // A run that has looked at the stamp, and has yet to write its own over it.
    let reading = scene.proxy.on(|request| request.route() == "get").times(1).hold_reply();
    let key = scene.change(&docs([5]), &[]).await;
    reading.hit().await;
    tokio::join!(scene.chroma.restore(&backup), tokio::time::sleep(Duration::from_secs(1)));
    reading.lift();
    scene.completed(&key).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn the_leader_notices_an_older_copy_or_a_dropped_collection_without_any_job() {
    let mut scene = synced(Chroma::private().await).await;
    scene.edit_spec(DOCS, json!({"verify_every": null})).await;
    scene.publish(&docs([4]), &[]).await;
    let backup = scene.chroma.backup().await;
    scene.publish(&[], &[2]).await;
    for restore in [true, false] {
        // It looks as it takes office, and then only once a minute.
        scene.leader().await.terminate().await;
        match restore {
            true => scene.chroma.restore(&backup).await,
            false => scene.database.drop_collection(DOCS).await,
        }
        scene.replica().await;
        scene.converges(DOCS, &scene.rows()).await;
        scene.assert_ends_equal().await;
    }
}

#[tokio::test]
async fn the_leader_leaves_a_collection_with_a_later_releases_stamp_alone() {
    let scene = synced(Chroma::shared().await).await;
    scene.edit_spec(DOCS, json!({"verify_every": null})).await;
    // The leader goes by name, so once it has repaired this one it has passed the other.
    scene.spec("later", scene.keys.get(&format!("specs/{DOCS}")).await.unwrap()).await;
    scene.sync(TABLE, scene.head()).await;
    scene.settle().await;
    scene.leader().await.terminate().await;
    scene.database.drop_collection("later").await;
    scene.proxy.on(|request| request.path.ends_with("offset=0")).rewrite(|listed| {
        listed[0]["metadata"]["icesync:format"] = 2.into();
    });
    let leader = scene.replica().await;
    scene.converges("later", &scene.rows()).await;
    assert_eq!(leader.log().matches("will be repaired").count(), 1, "{}", leader.log());
}

#[tokio::test]
async fn a_dropped_collection_is_built_again_between_runs_and_under_one() {
    let mut scene = synced(Chroma::shared().await).await;
    scene.database.drop_collection(DOCS).await;
    scene.publish(&docs([4]), &[1]).await;
    scene.assert_equal().await;

    // The stamp, the records, and the stamp again.
    for (passed, id) in (0..3).zip(5..) {
        let write = scene.proxy.on(Request::writes).skip(passed).times(1).hold();
        let key = scene.change(&docs([id]), &[]).await;
        write.hit().await;
        scene.database.drop_collection(DOCS).await;
        write.lift();
        scene.completed(&key).await;
        scene.assert_ends_equal().await;
    }
}

#[tokio::test]
async fn a_refused_record_is_set_aside_but_a_chroma_that_refuses_all_removes_nothing() {
    let mut scene = synced(Chroma::shared().await).await;
    scene.proxy.on(Request::writes_vectors).fail(422);
    let key = scene.change(&edition("second", 1..=3), &[]).await;
    scene.finished(&key).await.assert_failed("ChromaRefused", &["accepted no other"]);
    scene.assert_holds(DOCS, &docs(1..=3)).await;
    assert_eq!(scene.dead_letters().await, [""; 0]);

    scene.proxy.heal();
    scene.proxy.on(|request| request.contains("Unwelcome")).fail(422);
    assert_eq!(scene.publish(&[doc(2, "Unwelcome.", "red")], &[]).await.count("rows_set_aside"), 1);
    scene.assert_holds(DOCS, &edition("second", [1, 3])).await;
    assert_eq!(scene.dead_letters().await, ["2"]);

    scene.proxy.heal();
    scene.request("retry").await;
    scene.completed(&key).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_row_whose_new_access_is_refused_does_not_stay_with_its_old_readers() {
    let mut scene = synced(Chroma::shared().await).await;
    let long = [doc(2, "The first sentence of the row. And the second sentence of it.", "red")];
    scene.publish(&long, &[]).await;
    scene.proxy.on(|request| request.contains("blue")).fail(422);
    let key = scene.change(&moved(long.into()), &[]).await;
    scene.finished(&key).await.assert_failed("ChromaRefused", &["accepted no other"]);
    scene.assert_holds(DOCS, &docs([1, 3])).await;

    scene.proxy.heal();
    scene.request("retry").await;
    scene.completed(&key).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_refusal_early_in_a_large_commit_does_not_leave_later_rows_with_their_old_readers() {
    let mut scene = synced(Chroma::shared().await).await;
    scene.publish(&docs(4..=4000), &[]).await;
    scene.proxy.on(|request| request.contains("blue")).fail(422);
    let key = scene.change(&moved(docs(2..4000)), &[4000]).await;
    scene.finished(&key).await.assert_failed("ChromaRefused", &["accepted no other"]);
    scene.assert_holds(DOCS, &docs([1])).await;
}

#[tokio::test]
async fn an_edit_of_access_that_chroma_refuses_removes_nothing() {
    let scene = synced(Chroma::shared().await).await;
    scene.proxy.on(|request| request.writes_records() && request.contains("body")).fail(422);
    scene.edit_spec(DOCS, json!({"access": ["team", "body"]})).await;
    scene.attempt(TABLE, scene.head()).await.assert_failed("ChromaRefused", &["accepted no other"]);
    assert_eq!(scene.database.ids(DOCS).await, ["1", "2", "3"]);
}

#[tokio::test]
async fn failures_that_are_spread_over_a_backfill_do_not_add_up_to_a_failed_job() {
    let mut scene = Scene::new().await;
    scene.replica_with(json!({"chroma": {"batch_size": 1}})).await;
    // Every other write fails, in a way that is tried only 8 times in a row.
    let writes = std::sync::atomic::AtomicUsize::new(0);
    let is_odd = move || writes.fetch_add(1, std::sync::atomic::Ordering::SeqCst) % 2 == 1;
    let failures = scene.proxy.on(move |request| request.writes_vectors() && is_odd()).fail(404);
    scene.publish(&docs(1..=12), &[]).await;
    assert!(failures.hits() > 8);
    scene.assert_ends_equal().await;
}
