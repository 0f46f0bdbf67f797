//! A three-node etcd that loses its leader, its quorum, its history or its latest data.

use icesync_testkit::{Chroma, Etcd, Request, World, eventually};
use serde_json::json;

use super::scene::{DOCS, Scene, TABLE, docs, edition, short_lease};

async fn scene() -> Scene {
    Scene::on(World::on(Etcd::private(3).await, Chroma::shared().await).await).await
}

#[tokio::test]
async fn jobs_go_on_while_the_leader_or_any_one_node_is_dead_or_frozen() {
    let mut scene = scene().await;
    let etcd = scene.etcd.clone();
    tokio::join!(scene.replica(), scene.replica());
    scene.publish(&docs(1..=9), &[]).await;
    // A replica talks to one node at a time, so each of them has a turn.
    for (round, node) in (1..).zip([None, Some(0), Some(1), Some(2)]) {
        let write = scene.proxy.on(Request::writes_records).times(1).hold_reply();
        let under_way = scene.change(&edition("second", [round]), &[]).await;
        write.hit().await;
        let (node, is_killed) = (node.unwrap_or(etcd.leader().await), node.is_none());
        if is_killed {
            etcd.stop(node)
        } else {
            etcd.pause(node)
        }
        write.lift();

        scene.completed(&under_way).await;
        scene.publish(&docs([10 + round]), &[round]).await;
        scene.assert_equal().await;
        etcd.start(node);
        etcd.resume(node);
    }
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn without_a_quorum_nothing_is_written_and_afterwards_the_job_finishes() {
    let mut scene = scene().await;
    let replica = scene.replica_with(short_lease()).await;
    scene.publish(&docs(1..=3), &[]).await;
    let embedding = scene.embedder.always().hold();
    let key = scene.change(&edition("second", 1..=3), &[]).await;
    embedding.hit().await;

    (0..2).for_each(|node| scene.etcd.stop(node));
    eventually("the replica not to be ready", || async { replica.get("/readyz").await.0 == 503 }).await;
    eventually("its lease to end", || async { replica.log().contains("the lease was lost") }).await;
    embedding.release().await;
    assert_eq!(replica.get("/healthz").await.0, 200);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(!scene.proxy.requests().iter().any(|request| request.contains("second")), "it wrote without a lease");

    (0..2).for_each(|node| scene.etcd.start(node));
    scene.completed(&key).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_replica_whose_watch_history_is_gone_sees_what_it_missed() {
    let mut scene = scene().await;
    let replica = scene.replica_with(json!({"etcd": {"lease_ttl": "5m"}})).await;
    scene.publish(&docs(1..=3), &[]).await;

    replica.pause();
    (0..3).for_each(|node| scene.etcd.stop(node));
    (0..3).for_each(|node| scene.etcd.start(node));
    let missed = scene.change(&docs([4]), &[1]).await;
    scene.edit_spec(DOCS, json!({"access": null})).await;
    scene.etcd.compact().await;
    replica.resume();

    scene.completed(&missed).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_restored_etcd_does_not_take_the_collection_back_in_time() {
    let mut scene = scene().await;
    let replica = scene.replica().await;
    scene.publish(&docs(1..=3), &[]).await;
    replica.terminate().await;
    let old = scene.change(&docs([4]), &[]).await;
    let backup = scene.etcd.snapshot().await;
    scene.replica().await;
    scene.publish(&edition("second", [1, 5]), &[2, 4]).await;
    scene.embedder.take_texts();
    scene.take_written_ids();

    scene.etcd.restore(&backup).await;
    assert_eq!(scene.completed(&old).await.reason(), "Superseded");
    assert_eq!((scene.embedder.texts(), scene.take_written_ids()), (vec![], vec![]));
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_worker_whose_claim_a_restore_has_erased_owns_up_to_its_late_write() {
    let mut scene = scene().await;
    scene.configure(json!({"etcd": {"lease_ttl": "5m"}}));
    tokio::join!(scene.replica(), scene.replica());
    scene.publish(&docs(1..=3), &[]).await;
    let backup = scene.etcd.snapshot().await;
    // The claim is then of a revision that the restored etcd does not reach again.
    for _ in 0..100 {
        scene.keys.put("unrelated", "").await;
    }
    let late = scene.proxy.on(Request::writes_records).times(1).hold();
    scene.change(&docs([4]), &[]).await;
    late.hit().await;

    scene.etcd.restore(&backup).await;
    let next = scene.commit(&[], &[4]).await;
    scene.sync(TABLE, next).await;
    scene.settle().await;
    late.release().await;
    scene.converges(DOCS, &scene.rows()).await;
    scene.assert_ends_equal().await;
}
