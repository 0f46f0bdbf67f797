//! `wait`, and its exit codes.

use icesync_testkit::{Process, World, articles, eventually};
use serde_json::json;

use super::{assert_says, run, spec, synced};

#[tokio::test]
async fn it_answers_from_the_state_once_the_jobs_are_pruned() {
    let mut world = World::new().await;
    let table = world.articles("db.articles").await;
    let (first, second) = (table.append(articles(1..=2)).await, table.append(articles(3..=4)).await);
    world.configure(json!({"retention": {"completed": "1s"}}));
    world.spec("articles", spec()).await;
    let replica = world.replica().await;
    let job = world.submit("db.articles", second).await;
    world.keys.wait_absent(&job).await;
    replica.terminate().await;

    for asked in [first.to_string(), second.to_string(), "main".into()] {
        let report = run(&world, &format!("wait articles {asked} --timeout 0 --json"), 0).await.json();
        assert_eq!([&report["result"], &report["synced_snapshot"]], ["searchable", &second.to_string()]);
    }
    let third = table.append(articles([5])).await;
    let late = run(&world, &format!("wait articles {third} --timeout 1s"), 3).await;
    assert_says(&late.stdout, &["not searchable in time", "no replica is running"]);
    // A pipeline that can reach etcd alone.
    world.configure(json!({"catalog": null}));
    run(&world, &format!("wait articles {second}"), 0).await;
}

#[tokio::test]
async fn it_returns_only_when_the_snapshot_is_searchable() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    let snapshot = table.append(articles([11])).await.to_string();
    let log = world.folder.path().join("wait.log");
    let waiting = Process::spawn(&mut world.command(&["wait", "articles", &snapshot], json!({})), &log);
    eventually("it to say why it waits", || async { waiting.log().contains("no job is open") }).await;

    let held = world.embedder.always().hold();
    world.submit("db.articles", &snapshot).await;
    held.hit().await;
    run(&world, &format!("wait articles {snapshot} --timeout 0"), 3).await;
    assert_eq!(waiting.status(), None);
    held.lift();
    assert!(waiting.exited().await.success(), "{}", waiting.log());
    world.assert_holds("articles", &articles(1..=11)).await;
}

#[tokio::test]
async fn failure_error_and_rows_set_aside_each_have_their_code() {
    let mut world = World::new().await;
    let table = synced(&world, spec()).await;
    world.sync("db.articles", table.append(json!([{"body": "It has no key."}])).await).await;
    run(&world, "wait articles --max-set-aside 1", 0).await;
    assert_eq!(run(&world, "wait articles --max-set-aside 0 --json", 4).await.json()["rows_set_aside"], 1);
    assert_says(&run(&world, "wait articles 7", 1).await.stdout, &["has no snapshot 7"]);
    assert_says(&run(&world, "wait articels --timeout 0", 3).await.stdout, &["did you mean `articles`"]);

    world.edit_spec("articles", json!({"text": ["bdoy"]})).await;
    assert_says(&run(&world, "wait articles", 1).await.stdout, &["bdoy"]);
    world.edit_spec("articles", json!({"text": ["title"]})).await;
    run(&world, "wait articles", 0).await;
    world.assert_holds("articles", &articles(1..=10)).await;

    let closed = icesync_testkit::Port::reserve();
    world.configure(json!({"etcd": {"endpoints": [closed.url()]}}));
    assert_says(&run(&world, "wait articles", 2).await.stderr, &["cannot use etcd"]);
}
