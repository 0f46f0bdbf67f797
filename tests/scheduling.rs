//! When and where a job runs: `suspend`, `group`, `depends_on` and the spread over replicas.

use std::collections::BTreeSet;

use icesync_testkit::{Job, World, articles};
use serde_json::json;

use crate::observe::three_articles;

async fn held(world: &World, key: &str, reason: &str) -> Job {
    world.job_when(key, |job| (job.status(), job.reason()) == ("PENDING", reason)).await
}

async fn submit_after(world: &World, job: &str, dependency: &str) -> String {
    let (table, snapshot) = job.split_once('/').unwrap();
    world.submit_with(table, snapshot, json!({"depends_on": [dependency]})).await
}

#[tokio::test]
async fn a_suspension_holds_jobs_and_costs_no_embedding() {
    let world = World::new().await;
    let (table, first) = three_articles(&world, json!({})).await;
    world.spec("sibling", json!({"table": "db.articles", "text": ["title"]})).await;
    world.replica().await;
    world.sync("db.articles", first).await;
    world.embedder.take_texts();

    world.edit_spec("articles", json!({"suspend": true})).await;
    let key = world.submit("db.articles", table.append(articles([4])).await).await;
    assert!(held(&world, &key, "Suspended").await.error().contains("icesync resume"));
    world.converges("sibling", &articles(1..=4)).await;
    held(&world, &key, "Suspended").await;
    world.assert_holds("articles", &articles(1..=3)).await;

    world.edit_spec("articles", json!({"suspend": false})).await;
    assert!(world.completed(&key).await["last_error"].is_null());
    world.assert_holds("articles", &articles(1..=4)).await;
    assert_eq!(world.embedder.texts(), ["Body 4.", "Title 4"]);
}

#[tokio::test]
async fn a_suspension_stops_a_run() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    world.replica().await;
    let hold = world.embedder.on(|request| request.contains("Body")).hold();
    let key = world.submit("db.articles", snapshot).await;
    hold.hit().await;

    world.edit_spec("articles", json!({"suspend": true})).await;
    held(&world, &key, "Suspended").await;
    world.keys.wait_absent("claims/articles").await;
    hold.release().await;
    assert_eq!(world.take_written_ids(), [""; 0]);
    assert_eq!(world.state("articles").await["conditions"][1]["status"], false);

    world.edit_spec("articles", json!({"suspend": false})).await;
    world.completed(&key).await;
    world.assert_holds("articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn a_collection_is_served_by_its_group_alone() {
    let world = World::new().await;
    let (table, snapshot) = three_articles(&world, json!({"group": "gpu"})).await;
    let plain = world.replica().await;
    let key = world.submit("db.articles", snapshot).await;
    assert!(held(&world, &key, "NoReplica").await.error().contains("`gpu`"));

    let gpu = world.replica_with(json!({"group": "gpu"})).await;
    assert_eq!(world.completed(&key).await["processing_node"], gpu.name);
    world.edit_spec("articles", json!({"group": null})).await;
    assert_eq!(world.sync("db.articles", table.append(articles([4])).await).await["processing_node"], plain.name);
    assert_eq!(world.embedder.texts().len(), 4);

    plain.terminate().await;
    held(&world, &world.submit("db.articles", "main").await, "NoReplica").await;
}

#[tokio::test]
async fn a_job_waits_until_the_snapshot_that_it_depends_on_is_synced() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let authors = world.articles("db.authors").await;
    let needed = format!("db.authors/{}", authors.append(articles([1])).await);
    world.replica().await;
    world.sync("db.authors", "main").await;

    // It never had a job of its own, and is in the collection all the same.
    world.completed(&submit_after(&world, &format!("db.articles/{snapshot}"), &needed).await).await;

    let next = authors.append(articles([2])).await;
    let key = submit_after(&world, "db.articles/main", &format!("db.authors/{next}")).await;
    assert!(held(&world, &key, "WaitingForDependency").await.error().contains(&next.to_string()));
    let hold = world.embedder.on(|request| request.contains("Body 2.")).hold();
    world.submit("db.authors", next).await;
    hold.hit().await;
    assert_eq!(world.job(&key).await.reason(), "WaitingForDependency");
    hold.lift();
    world.completed(&key).await;
    world.assert_holds("db.authors", &articles(1..=2)).await;
}

#[tokio::test]
async fn neither_an_old_job_for_a_branch_nor_one_for_a_sibling_meets_a_dependency() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let authors = world.articles("db.authors").await;
    authors.append(articles([1])).await;
    for collection in ["one", "two"] {
        world.spec(collection, json!({"table": "db.authors", "text": ["body"]})).await;
    }
    world.replica().await;
    world.sync("db.authors", "main").await;
    let head = authors.append(articles([2])).await;
    world.sync("db.authors", format!("{head}/one")).await;

    let by_branch = submit_after(&world, "db.articles/main", "db.authors/main").await;
    let by_id = submit_after(&world, &format!("db.articles/{snapshot}"), &format!("db.authors/{head}")).await;
    for key in [&by_branch, &by_id] {
        assert!(held(&world, key, "WaitingForDependency").await.error().contains("submit one"));
    }
    world.sync("db.authors", format!("{head}/two")).await;
    world.completed(&by_branch).await;
    world.completed(&by_id).await;
}

#[tokio::test]
async fn a_failed_dependency_fails_all_that_wait_for_it() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    world.replica().await;
    let second = submit_after(&world, "db.articles/main", "db.missing/1").await;
    let third = submit_after(&world, &format!("db.articles/{snapshot}"), "db.articles/main").await;
    held(&world, &third, "WaitingForDependency").await;

    world.attempt("db.missing", 1).await.assert_failed("UnknownTable", &[]);
    world.finished(&second).await.assert_failed("DependencyFailed", &["db.missing/1"]);
    world.finished(&third).await.assert_failed("DependencyFailed", &["db.articles/main"]);
    assert_eq!(world.database.collection_names().await, [""; 0]);
}

#[tokio::test]
async fn every_job_on_a_cycle_fails() {
    let world = World::new().await;
    world.replica().await;
    world.finished(&submit_after(&world, "db.self/1", "db.self/1").await).await.assert_failed("DependencyCycle", &[]);

    let mut keys = Vec::new();
    for (job, dependency) in [("db.a/1", "db.b/1"), ("db.b/1", "db.c/1"), ("db.c/1", "db.a/1")] {
        keys.push(submit_after(&world, job, dependency).await);
    }
    let mut reasons = BTreeSet::new();
    for key in keys {
        reasons.insert(world.finished(&key).await.reason().to_owned());
    }
    reasons.remove("DependencyFailed");
    assert_eq!(reasons, ["DependencyCycle".to_owned()].into());
}

#[tokio::test]
async fn collections_spread_over_all_replicas() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles([1])).await;
    let names: Vec<_> = (0..24).map(|number| format!("part-{number}")).collect();
    for name in &names {
        world.spec(name, json!({"table": "db.articles", "text": ["body"]})).await;
    }
    let replicas = [world.replica().await, world.replica().await, world.replica().await];
    world.sync("db.articles", snapshot).await;

    let history = world.keys.history().await;
    let claims = history.iter().filter(|change| change.key.starts_with("claims/"));
    let claims: BTreeSet<_> = claims.filter_map(|it| Some((it.value.as_ref()?["node"].as_str()?, &it.key))).collect();
    for replica in replicas {
        let share = claims.iter().filter(|(node, _)| *node == replica.name).count();
        assert!((3..=14).contains(&share), "{} took {share} of 24", replica.name);
    }
    for name in &names {
        world.assert_holds(name, &articles([1])).await;
    }
}
