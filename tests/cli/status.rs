//! `status`, through the life of a collection.

use icesync_testkit::{World, articles};
use serde_json::json;

use super::{assert_says, each, run, spec, synced};

#[tokio::test]
async fn it_shows_what_is_behind_and_puts_what_needs_a_person_first() {
    let mut world = World::new().await;
    assert_says(&run(&world, "status", 0).await.stdout, &["no collections", "no replica is running"]);
    let table = synced(&world, spec()).await;
    let synced = table.head().await;
    world.keys.wait_absent("claims/articles").await;
    world.leader().await;
    let fresh = run(&world, "status", 0).await.stdout;
    assert_says(&fresh, &[&format!("articles db.articles Ready {synced}"), "replica-1 leader default"]);

    table.append(articles([11])).await;
    table.append(articles([12])).await;
    world.spec("typo", json!({"table": "db.articles", "text": ["bdoy"]})).await;
    world.attempt("db.articles", "main/typo").await;
    assert_says(&run(&world, "status", 0).await.stdout, &["Behind", "2 commits", "bdoy", "1 job failed"]);
    let all = run(&world, "status --json", 0).await.json();
    assert_eq!(each(&all["collections"], "health"), json!(["Stalled", "Behind"]));
    let one = run(&world, "status articles --json", 0).await.json();
    assert_eq!(each(&one["collections"], "name"), json!(["articles"]));
    assert_eq!(each(&one["jobs"], "id"), json!([format!("db.articles/{synced}")]));
    assert_says(&run(&world, "status articels", 2).await.stderr, &["did you mean `articles`"]);

    world.configure(json!({"catalog": {"uri": "sqlite:///absent.db"}}));
    assert_says(&run(&world, "status articles", 0).await.stdout, &["Behind: not known", "cannot be read from here"]);
    world.configure(json!({"catalog": null}));
    assert_says(&run(&world, "status", 0).await.stderr, &["no `catalog.uri`"]);
}

#[tokio::test]
async fn it_shows_a_rebuilds_progress_cost_and_wait() {
    let world = World::new().await;
    synced(&world, spec()).await;
    let embedding = world.embedder.always().hold();
    world.edit_spec("articles", json!({"embedder": "other", "promote": "manual"})).await;
    embedding.hit().await;
    assert_says(&run(&world, "status", 0).await.stdout, &["articles: rebuild: Building, 0% built"]);

    embedding.lift();
    world.keys.wait("state/articles", |state| state["rebuild"]["phase"] == "Ready").await;
    // The embedder counts a word as a token, and each text has two.
    let built = ["Ready, 100% built", "10 texts embedded, 20 tokens", "`icesync promote articles` makes it live"];
    for line in ["status", "status articles"] {
        assert_says(&run(&world, line, 0).await.stdout, &built);
    }
    run(&world, "promote articles", 0).await;
    assert_says(&run(&world, "status articles", 0).await.stdout, &["Model: other", "Retired: default", "rollback"]);
}
