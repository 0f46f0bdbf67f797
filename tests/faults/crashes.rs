//! `kill -9`, and a pause past the lease, at every step of a job.
//!
//! Each write to etcd lies between two requests to other services, so stopping a replica at each of those requests
//! leaves every state that it can leave.

use icesync_testkit::{Deletes, Replica, Request, Row, Rule, eventually};
use serde_json::{Value, json};

use super::scene::{DOCS, Scene, doc, docs, edition, for_each, moved, short_lease};

#[derive(Clone, Copy, Debug)]
enum Step {
    Reading,
    Embedding,
    /// The nth write is on its way, and lands after the successor has finished.
    Sent(usize),
    /// The nth write has landed, and its answer has not come.
    Landed(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Sync {
    First,
    Later,
}

fn before() -> Vec<Row> {
    let long = doc(4, "The first chunk of a long row. The second chunk of a long row.", "red");
    [docs(1..=3), vec![long]].concat()
}

/// A controller that has synced what comes before the job.
async fn prepare(sync: Sync, settings: Value) -> (Scene, Replica) {
    let mut scene = Scene::new().await;
    // A delete file would name the keys of both commits, where rewritten rows cancel out.
    scene.deletes = Deletes::CopyOnWrite;
    let replica = scene.replica_with(settings).await;
    if sync == Sync::Later {
        scene.publish(&before(), &[]).await;
    }
    scene.proxy.take_requests();
    (scene, replica)
}

/// It needs every kind of write: a new text, a delete, new access, a lost chunk and a new row.
async fn submit_job(scene: &mut Scene) -> String {
    scene.change(&[edition("second", [1, 4, 5]), moved(docs([3]))].concat(), &[2]).await
}

async fn steps(sync: Sync) -> Vec<(Step, Step)> {
    let (mut scene, _) = prepare(sync, json!({})).await;
    let key = submit_job(&mut scene).await;
    scene.completed(&key).await;
    let writes = scene.proxy.requests().into_iter().filter(Request::writes).count();
    assert!(writes >= if sync == Sync::First { 3 } else { 6 }, "the job has only {writes} writes");
    let writes = (0..writes).flat_map(|n| [Step::Sent(n), Step::Landed(n)]);
    [Step::Reading, Step::Embedding].into_iter().chain(writes).map(|step| (step, step)).collect()
}

/// Stops the replica at a step. The next commit takes the job's changes back, so that the difference from the synced
/// snapshot shows none of what the job wrote. A successor then finishes both jobs.
async fn take_over(sync: Sync, step: Step, stop: fn(&Replica)) -> (Scene, Replica, Rule) {
    let (mut scene, victim) = prepare(sync, short_lease()).await;
    let rule = match step {
        Step::Reading => scene.proxy.always().times(1).hold_reply(),
        Step::Embedding => scene.embedder.always().times(1).hold(),
        Step::Sent(n) => scene.proxy.on(Request::writes).skip(n).times(1).hold(),
        Step::Landed(n) => scene.proxy.on(Request::writes).skip(n).times(1).hold_reply(),
    };
    let interrupted = submit_job(&mut scene).await;
    rule.hit().await;
    stop(&victim);

    let next = scene.change(&before(), &[5]).await;
    let successor = scene.replica().await;
    for key in [interrupted, next] {
        assert_eq!(scene.completed(&key).await["processing_node"], successor.name);
    }
    scene.assert_equal().await;
    let results = scene.job(&format!("jobs/db.docs/{}", scene.head())).await;
    if sync == Sync::Later && matches!(step, Step::Landed(1..)) {
        assert!(results.count("rows_changed") > 0, "the job completed before the rows were put right: {results:?}");
    }
    (scene, victim, rule)
}

async fn survives_a_kill(sync: Sync) {
    for_each(steps(sync).await, async |step| {
        let (scene, _, rule) = take_over(sync, step, Replica::kill).await;
        scene.rechecked_once().await;
        rule.release().await;
        scene.assert_ends_equal().await;
    })
    .await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_a_first_sync() {
    survives_a_kill(Sync::First).await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_a_later_sync() {
    survives_a_kill(Sync::Later).await;
}

#[tokio::test]
async fn a_pause_past_the_lease_at_any_step() {
    for_each(steps(Sync::Later).await, async |step| {
        let (scene, sleeper, rule) = take_over(Sync::Later, step, Replica::pause).await;
        // The successor's rechecks are over, so only the sleeper can know of its late write.
        scene.settle().await;
        let awake = scene.keys.put("awake", "").await;
        rule.release().await;
        sleeper.resume();
        let member = format!("members/{}", sleeper.name);
        eventually("the sleeper to join again", || async { scene.keys.get(&member).await.is_some() }).await;
        scene.converges(DOCS, &scene.rows()).await;
        scene.assert_ends_equal().await;

        for change in scene.keys.history().await.into_iter().filter(|change| change.revision > awake) {
            assert!(!change.key.starts_with("jobs/"), "a finished job was written again: {change:?}");
            let synced = change.value.as_ref().filter(|_| change.key == "state/docs").map(|state| &state["snapshot"]);
            // A stamp that landed late makes the next run forget the synced snapshot.
            let allowed = [json!(scene.head().to_string()), json!(null)];
            assert!(synced.is_none_or(|synced| allowed.contains(synced)), "the state went back: {change:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn what_a_failed_run_wrote_is_undone_although_no_recheck_follows() {
    let (mut scene, _) = prepare(Sync::Later, json!({})).await;
    scene.embedder.always().fail(401);
    let failed = submit_job(&mut scene).await;
    scene.finished(&failed).await.assert_failed("Unauthorized", &[]);
    assert!(!scene.database.ids(DOCS).await.contains(&"2".into()));

    scene.embedder.heal();
    scene.publish(&before(), &[5]).await;
    scene.assert_ends_equal().await;
}
