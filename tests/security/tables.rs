//! Whoever can write to etcd cannot send a table where the config does not allow it.

use icesync_testkit::RustTable;
use serde_json::json;

use crate::faults::scene::{DOCS, Scene, bodies, docs, edition};

#[tokio::test]
async fn a_table_reaches_only_the_controllers_and_embedders_that_list_it() {
    let mut scene = Scene::new().await;
    scene.replica_with(json!({"tables": ["db.*"], "embedders": {"other": {"tables": ["db.public"]}}})).await;
    scene.publish(&docs(1..=3), &[]).await;

    let mut salaries = RustTable::create(&scene.catalog, "hr.salaries", 2, "id long, body string, team string").await;
    let snapshot = salaries.append(&edition("private", [1])).await;
    scene.attempt("hr.salaries", snapshot).await.assert_failed("NotAllowed", &["`tables`"]);
    scene.spec("salaries", json!({"table": "hr.salaries", "text": ["body"], "follow": "100ms"})).await;
    scene.attempt("hr.salaries", snapshot).await.assert_failed("NotAllowed", &["`tables`"]);

    scene.spec("copy", json!({"table": "db.docs", "text": ["body"], "embedder": "other"})).await;
    scene.attempt("db.docs", "main/copy").await.assert_failed("NotAllowed", &["embedders.other.tables"]);
    // Nor by way of a rebuild.
    scene.edit_spec(DOCS, json!({"embedder": "other"})).await;
    scene.keys.wait("state/docs", |state| state.to_string().contains("embedders.other.tables")).await;
    scene.edit_spec(DOCS, json!({"embedder": null})).await;

    scene.assert_ends_equal().await;
    assert_eq!(scene.embedder.texts(), bodies(&docs(1..=3)));
    assert_eq!(scene.database.collection_names().await, [DOCS]);
}
