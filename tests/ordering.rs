//! Order comes from the table's history, never from ids or arrival.

use icesync_testkit::{Deletes, Row, RustTable, World, rows};
use serde_json::json;

fn version(number: i64) -> Vec<Row> {
    rows(json!([{"id": 1, "body": format!("Version {number}.")}]))
}

/// One row, rewritten by each snapshot. The snapshots get these ids.
async fn versions(world: &World, ids: &[i64]) {
    let mut table = RustTable::create(&world.catalog, "db.notes", 2, "id long, body string").await;
    for (number, id) in (1..).zip(ids) {
        let commit = table.begin().with_id(*id).delete(Deletes::CopyOnWrite, &rows(json!([{"id": 1}])));
        commit.add(&version(number)).commit().await;
    }
}

#[tokio::test]
async fn jobs_put_while_no_controller_ran_collapse_into_one_sync_to_the_newest() {
    let world = World::new().await;
    versions(&world, &[50, 10, 40, 30, 20]).await;
    let mut keys = Vec::new();
    for snapshot in [40, 30, 10, 50] {
        keys.push(world.submit("db.notes", snapshot).await);
    }

    world.replica().await;
    let mut embedded = Vec::new();
    for key in &keys {
        let job = world.completed(key).await;
        assert_eq!(job.snapshot("db.notes"), Some(30), "{job:?}");
        embedded.push(job.count("texts_embedded"));
    }
    assert_eq!(embedded, [0, 1, 0, 0]);
    assert_eq!(world.embedder.texts(), ["Version 4."]);
    world.assert_holds("db.notes", &version(4)).await;
}

#[tokio::test]
async fn jobs_that_arrive_during_a_run_collapse_into_the_next() {
    let world = World::new().await;
    versions(&world, &[4, 3, 2, 1]).await;
    world.replica().await;
    let hold = world.embedder.always().hold();
    let mut keys = vec![world.submit("db.notes", 4).await];
    hold.hit().await;
    for snapshot in [1, 3, 2] {
        keys.push(world.submit("db.notes", snapshot).await);
    }

    hold.lift();
    for key in &keys {
        world.completed(key).await;
    }
    assert_eq!(world.embedder.texts(), ["Version 1.", "Version 4."]);
    world.assert_holds("db.notes", &version(4)).await;
}

#[tokio::test]
async fn a_late_job_is_superseded_and_takes_nothing_back() {
    let world = World::new().await;
    versions(&world, &[9, 5]).await;
    world.replica().await;
    assert_eq!(world.sync("db.notes", 5).await.reason(), "Synced");
    world.take_written_ids();

    let late = world.sync("db.notes", 9).await;
    assert_eq!((late.reason(), late.snapshot("db.notes")), ("Superseded", Some(5)));
    assert_eq!(world.take_written_ids(), [""; 0]);
    world.assert_holds("db.notes", &version(2)).await;
}

#[tokio::test]
async fn a_late_job_takes_nothing_back_even_when_the_state_is_lost() {
    let world = World::new().await;
    versions(&world, &[9, 5]).await;
    world.replica().await;
    world.sync("db.notes", 5).await;

    world.keys.delete("state/db.notes").await;
    world.sync("db.notes", 9).await;
    world.assert_holds("db.notes", &version(2)).await;
    assert_eq!(world.embedder.texts(), ["Version 2."]);
}
