//! `suspend`, `resume`, `retry`, `promote`, `rollback` and `delete`.

use icesync_testkit::{World, articles};
use serde_json::json;

use super::{assert_says, refuse, run, spec, synced};

#[tokio::test]
async fn a_suspended_collection_holds_its_jobs_until_it_is_resumed() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    assert_eq!(run(&world, "suspend articles --json", 0).await.json()["changed"], true);
    assert_says(&run(&world, "suspend articles", 0).await.stdout, &["already suspended"]);
    let job = world.submit("db.articles", table.delete("id > 5").await).await;
    world.job_when(&job, |job| job.reason() == "Suspended").await;
    assert_says(&run(&world, "repair articles", 2).await.stderr, &["icesync resume articles"]);
    world.assert_holds("articles", &articles(1..=10)).await;

    run(&world, "resume articles", 0).await;
    run(&world, "wait articles", 0).await;
    world.assert_holds("articles", &articles(1..=5)).await;
}

#[tokio::test]
async fn retry_runs_dead_letters_and_failed_jobs_again() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    let refusal = refuse(&world, "Body 11.");
    world.sync("db.articles", table.append(articles(11..=12)).await).await;
    world.attempt("db.articles", "later").await.assert_failed("UnknownSnapshot", &[]);
    assert_says(&run(&world, "retry articles", 1).await.stdout, &["db.articles/later still fails"]);

    refusal.lift();
    table.tag("later", table.append(articles([13])).await).await;
    assert_says(&run(&world, "retry articles", 0).await.stdout, &["1 job run again", "0 rows set aside"]);
    assert_eq!(world.job("jobs/db.articles/later").await.status(), "COMPLETED");
    world.assert_holds("articles", &articles(1..=13)).await;
}

#[tokio::test]
async fn promote_and_rollback_return_once_the_name_has_switched() {
    let world = World::new().await;
    synced(&world, spec()).await;
    assert_says(&run(&world, "promote articles", 2).await.stderr, &["there is no rebuild"]);
    assert_says(&run(&world, "rollback articles", 2).await.stderr, &["no earlier collection"]);

    world.edit_spec("articles", json!({"embedder": "other", "promote": "manual"})).await;
    assert_says(&run(&world, "promote articles", 0).await.stdout, &["live with the model", "second-12"]);
    world.assert_holds("articles", &articles(1..=10)).await;
    run(&world, "verify articles --deep", 0).await;

    world.embedder.take_texts();
    let back = run(&world, "rollback articles --json", 0).await.json();
    assert_eq!([&back["result"], &back["state"]["model"]["embedder"]], ["done", "default"]);
    world.assert_holds("articles", &articles(1..=10)).await;
    assert!(world.embedder.texts().is_empty());

    run(&world, "delete articles --purge", 0).await;
    assert!(world.database.collection_names().await.is_empty());
}

#[tokio::test]
async fn delete_keeps_the_collection_until_it_is_purged() {
    let world = World::new().await;
    synced(&world, spec()).await;
    assert_says(&run(&world, "delete articels --purge", 2).await.stderr, &["did you mean `articles`"]);
    run(&world, "delete articles", 0).await;
    assert_eq!((world.keys.get("specs/articles").await, world.database.ids("articles").await.len()), (None, 10));
    run(&world, "delete articles --purge", 0).await;
    assert_eq!((world.keys.get("state/articles").await, world.database.collection_names().await), (None, vec![]));
}

#[tokio::test]
async fn without_a_replica_a_request_is_filed_and_stays() {
    let world = World::new().await;
    world.spec("articles", spec()).await;
    assert_says(&run(&world, "repair articles --no-wait", 0).await.stderr, &["no replica is running"]);
    assert_eq!(run(&world, "retry articles --timeout 200ms --json", 3).await.json()["result"], "timeout");
    let requests: Vec<_> = world.keys.list("requests/articles/").await.into_values().collect();
    assert_eq!(requests, [json!({"action": "repair"}), json!({"action": "retry"})]);
}
