use icesync_testkit::{World, articles, eventually};
use serde_json::json;

use crate::observe::three_articles;

fn key(snapshot: i64) -> String {
    format!("jobs/db.articles/{snapshot}/articles")
}

/// How often the leader has put a job.
async fn submissions(world: &World) -> usize {
    let history = world.keys.history().await;
    history.iter().filter(|change| change.value == Some(json!({"submitted_by": "follow"}))).count()
}

#[tokio::test]
async fn each_move_of_the_branch_gets_one_job_under_any_leader() {
    let world = World::new().await;
    let (table, first) = three_articles(&world, json!({"follow": "100ms"})).await;
    world.replica().await;
    world.replica().await;
    world.completed(&key(first)).await;
    world.assert_holds("articles", &articles(1..=3)).await;

    table.branch("draft", first).await.append(articles([9])).await;
    world.leader().await.terminate().await;
    world.completed(&key(table.delete("id = 1").await)).await;
    world.assert_holds("articles", &articles(2..=3)).await;
    assert_eq!(submissions(&world).await, 2);

    table.rollback(first).await;
    world.converges("articles", &articles(1..=3)).await;
    world.completed(&key(first)).await;
    assert_eq!(submissions(&world).await, 3);
}

#[tokio::test]
async fn a_table_is_followed_from_before_it_exists_until_after_it_is_replaced() {
    let world = World::new().await;
    world.spec("articles", json!({"table": "db.articles", "text": ["body"], "follow": "100ms"})).await;
    let replica = world.replica().await;
    eventually("a complaint", || async { replica.log().contains("cannot follow the table") }).await;

    let table = world.articles("db.articles").await;
    world.completed("jobs/db.articles/main/articles").await;
    world.completed(&key(table.append(articles(1..=3)).await)).await;
    assert_eq!(replica.log().matches("cannot follow the table").count(), 1);

    world.catalog.drop_table("db.articles").await;
    world.articles("db.articles").await.append(articles([7])).await;
    world.converges("articles", &articles([7])).await;
}

#[tokio::test]
async fn a_change_of_schema_alone_is_followed_and_a_failed_job_is_not_put_over_and_over() {
    let world = World::new().await;
    let (table, snapshot) = three_articles(&world, json!({"follow": "100ms", "metadata": ["lang"]})).await;
    world.replica().await;
    world.finished(&key(snapshot)).await.assert_failed("MissingColumn", &["lang"]);
    // By the time that a newer spec is followed, this one has been polled again.
    world.spec("other", json!({"table": "db.articles", "text": ["body"], "follow": "1h"})).await;
    world.completed(&format!("jobs/db.articles/{snapshot}/other")).await;

    table.add_columns("lang string").await;
    world.job_when(&key(snapshot), |job| job.status() == "COMPLETED").await;
    world.assert_holds("articles", &table.rows().await).await;
    assert_eq!(submissions(&world).await, 3);
}

#[tokio::test]
async fn a_suspended_collection_is_not_followed_until_it_is_resumed() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({"follow": "100ms", "suspend": true})).await;
    world.spec("other", json!({"table": "db.articles", "text": ["body"], "follow": "100ms"})).await;
    world.replica().await;
    world.completed(&format!("jobs/db.articles/{snapshot}/other")).await;
    assert_eq!(submissions(&world).await, 1);

    world.edit_spec("articles", json!({"suspend": false})).await;
    world.converges("articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn jobs_do_not_pile_up_through_an_outage() {
    let world = World::new().await;
    let (table, _) = three_articles(&world, json!({"follow": "100ms"})).await;
    let outage = world.proxy.always().hang_up();
    world.replica().await;
    for id in 4..=22 {
        world.keys.wait(&key(table.append(articles([id])).await), |_| true).await;
    }
    assert_eq!(world.keys.list("jobs/").await.len(), 16);
    outage.lift();
    world.converges("articles", &articles(1..=22)).await;
}
