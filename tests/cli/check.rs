//! `check` uses each connection, and names what to fix.

use icesync_testkit::{Output, Port, World, articles};
use serde_json::json;

use super::{assert_says, each, run, spec};

#[tokio::test]
async fn it_reads_the_tables_calls_each_embedder_and_leaves_nothing() {
    let world = World::new().await;
    world.articles("db.articles").await.append(articles(1..=2)).await;
    world.spec("articles", spec()).await;
    let said = run(&world, "check", 0).await.stdout;
    assert_says(
        &said,
        &["etcd ok", "catalog ok", "table db.articles ok", "chroma ok", "8 dimensions", "12 dimensions"],
    );
    assert_eq!(world.embedder.requests().len(), 2);
    assert_eq!(world.keys.list("").await.into_keys().collect::<Vec<_>>(), ["specs/articles"]);
    assert_says(&run(&world, "check --table db.articels", 1).await.stdout, &["table db.articels FAILED"]);
}

#[tokio::test]
async fn each_broken_connection_fails_alone_and_names_its_setting() {
    let (world, closed) = (World::new().await, Port::reserve());
    let cases = [
        ("etcd", json!({"etcd": {"endpoints": [closed.url()]}}), "etcd.endpoints"),
        ("catalog", json!({"catalog": {"uri": "sqlite:///absent.db"}}), "catalog.uri"),
        ("chroma", json!({"chroma": {"url": closed.url()}}), "chroma.url"),
        ("chroma", json!({"chroma": {"database": "absent"}}), "no database `absent`"),
        ("embedder other", json!({"embedders": {"other": {"url": closed.url()}}}), "embedders.other.url"),
        (
            "embedder other",
            json!({"embedders": {"other": {"api_key_env": "NOT_SET"}}}),
            "`api_key_env` names is not set",
        ),
    ];
    for (name, broken, cure) in cases {
        let checks = Output::of(world.command(&["check", "--json"], broken)).await.exits(1).json();
        let failed: Vec<_> = checks.as_array().unwrap().iter().filter(|check| check["ok"] == false).collect();
        assert_eq!(each(&json!(failed), "name"), json!([name]));
        assert_says(failed[0]["message"].as_str().unwrap(), &[cure]);
    }
}
