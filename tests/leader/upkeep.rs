use icesync_testkit::{Chroma, Etcd, World, articles, eventually};
use serde_json::json;

use crate::observe::three_articles;

#[tokio::test]
async fn completed_jobs_are_pruned_by_age_and_failed_and_waiting_ones_stay() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    world.replica_with(json!({"retention": {"completed": "1s"}})).await;
    world.attempt("db.articles", 7).await;
    world.submit_with("db.articles", 8, json!({"depends_on": ["db.other/1"]})).await;
    world.keys.wait_absent(&world.submit("db.articles", snapshot).await).await;

    assert_eq!(world.state("articles").await["snapshot"], snapshot.to_string());
    assert_eq!(world.keys.list("jobs/db.articles/").await.into_keys().collect::<Vec<_>>(), ["7", "8"]);
}

#[tokio::test]
async fn a_table_keeps_only_so_many_finished_jobs() {
    let world = World::new().await;
    three_articles(&world, json!({})).await;
    // More than one transaction can delete.
    futures::future::join_all((1..=300).map(|id| world.submit_with("db.articles", id, "not JSON"))).await;
    world.replica_with(json!({"retention": {"per_table": 2}})).await;
    eventually("two jobs to be left", || async { world.keys.list("jobs/").await.len() == 2 }).await;
    let newest = world.submit("db.articles", "main").await;
    world.completed(&newest).await;
    eventually("an older job to go", || async { world.keys.list("jobs/").await.len() == 2 }).await;
    assert_eq!(world.job(&newest).await.status(), "COMPLETED");
}

#[tokio::test]
async fn etcds_history_is_compacted_and_work_goes_on() {
    let world = World::on(Etcd::private(1).await, Chroma::shared().await).await;
    let (table, snapshot) = three_articles(&world, json!({})).await;
    world.replica_with(json!({"etcd": {"compact_after": "1s"}})).await;
    let old = world.keys.put("unrelated", 1).await;
    world.sync("db.articles", snapshot).await;
    eventually("the old revision to go", || world.etcd.has_compacted(old)).await;

    world.sync("db.articles", table.append(articles([4])).await).await;
    world.assert_holds("articles", &articles(1..=4)).await;
}

#[tokio::test]
async fn verify_every_mends_drift_with_no_job_and_zero_turns_it_off() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({"verify_every": "1s"})).await;
    world.spec("never", json!({"table": "db.articles", "text": ["body"], "verify_every": 0})).await;
    world.replica().await;
    world.sync("db.articles", snapshot).await;
    world.embedder.take_texts();
    for name in ["never", "articles"] {
        world.database.post(name, "delete", json!({"ids": ["2"]})).await;
    }

    world.converges("articles", &articles(1..=3)).await;
    let mended = jiff::Timestamp::now().to_string();
    let is_clean = |it: &serde_json::Value| it["drift"] == 0 && it["at"].as_str() > Some(&mended);
    world.keys.wait("state/articles", |state| is_clean(&state["verified"])).await;
    let history = world.keys.history().await;
    assert!(history.iter().flat_map(|change| &change.value).any(|state| state["verified"]["drift"] == 1));
    assert_eq!(world.embedder.texts(), ["Body 2."]);
    assert_eq!(world.database.ids("never").await, ["1", "3"]);
}
