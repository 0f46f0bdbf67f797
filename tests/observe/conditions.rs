use icesync_testkit::{Request, World, articles};
use serde_json::{Value, json};

use super::{page::page_with, three_articles};

/// The true conditions of `articles`, each as its type, its reason and the spec revision that it observed.
async fn conditions(world: &World) -> Value {
    let state = world.state("articles").await;
    let all = state["conditions"].as_array().unwrap();
    assert_eq!(all.iter().map(|it| &it["type"]).collect::<Vec<_>>(), ["Ready", "Reconciling", "Stalled"]);
    let true_ones = all.iter().filter(|it| it["status"] == true);
    true_ones.map(|it| json!([it["type"], it["reason"], it["observed_revision"]])).collect()
}

async fn settled(world: &World, revision: i64) -> Value {
    world.keys.wait("state/articles", |state| state["spec_revision"] == revision).await;
    conditions(world).await
}

#[tokio::test]
async fn each_condition_names_the_spec_revision_that_it_is_about() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let put =
        async |text: &str| world.keys.put("specs/articles", json!({"table": "db.articles", "text": [text]})).await;
    let first = put("body").await;
    world.replica().await;

    let hold = world.proxy.on(Request::writes_records).hold();
    let key = world.submit("db.articles", snapshot).await;
    hold.hit().await;
    assert_eq!(conditions(&world).await, json!([["Reconciling", "Syncing", first]]));
    hold.lift();
    world.completed(&key).await;
    assert_eq!(conditions(&world).await, json!([["Ready", "Synced", first]]));

    let wrong = put("tilte").await;
    assert_eq!(settled(&world, wrong).await, json!([["Stalled", "MissingColumn", wrong]]));
    let unreadable = world.keys.put("specs/articles", json!({"table": "db.articles", "txet": ["title"]})).await;
    assert_eq!(settled(&world, unreadable).await, json!([["Stalled", "InvalidSpec", unreadable]]));
    let mended = put("title").await;
    assert_eq!(settled(&world, mended).await, json!([["Ready", "Synced", mended]]));
    world.assert_holds("articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn reconciling_gives_an_outage_as_its_reason_and_ends_with_it() {
    let world = World::new().await;
    let (table, snapshot) = three_articles(&world, json!({})).await;
    world.replica().await;
    world.sync("db.articles", snapshot).await;
    let ready = conditions(&world).await;

    let outage = world.proxy.always().hang_up();
    let key = world.submit("db.articles", table.append(articles([4])).await).await;
    world.job_when(&key, |job| job.reason() == "ChromaUnavailable").await;
    assert_eq!(conditions(&world).await, json!([["Reconciling", "ChromaUnavailable", ready[0][2]]]));
    outage.lift();
    world.completed(&key).await;
    assert_eq!(conditions(&world).await, ready);
}

#[tokio::test]
async fn reconciling_ends_when_the_work_that_waited_is_withdrawn() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    world.replica().await;
    world.sync("db.articles", snapshot).await;
    let ready = conditions(&world).await;

    world.proxy.always().hang_up();
    world.keys.put("requests/articles/1", json!({"action": "repair"})).await;
    world.keys.wait("state/articles", |state| state["conditions"][1]["status"] == true).await;
    world.keys.delete("requests/articles/1").await;
    world.keys.wait_absent("claims/articles").await;
    assert_eq!(conditions(&world).await, ready);
}

#[tokio::test]
async fn none_is_true_after_a_cancelled_run() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let replica = world.replica().await;
    let hold = world.embedder.on(|request| request.contains("Body")).hold();
    let key = world.submit("db.articles", snapshot).await;
    hold.hit().await;
    world.keys.delete(&key).await;
    world.keys.wait_absent("claims/articles").await;
    assert_eq!(conditions(&world).await, json!([]));
    assert!(page_with(&replica, &["articles db.articles Behind"]).await.contains("its last run did not finish"));
}
