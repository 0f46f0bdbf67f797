//! When a job gets an inferred spec, and when it must not.

use icesync_testkit::{PyTable, World, articles};
use serde_json::json;

#[tokio::test]
async fn the_text_is_the_column_with_a_usual_name_or_the_only_string_outside_the_key() {
    let world = World::new().await;
    world.replica().await;
    for (name, columns, row, key, text) in [
        (
            "db.usual",
            "id long, title string, CONTENT string",
            json!({"id": 1, "title": "No", "CONTENT": "Yes"}),
            "id",
            "CONTENT",
        ),
        (
            "db.only",
            "sku string key, note string, stock int",
            json!({"sku": "1", "note": "Yes", "stock": 2}),
            "sku",
            "note",
        ),
    ] {
        let table = PyTable::create(&world.catalog, name, columns).await;
        world.sync(name, table.append([row]).await).await;

        let spec = world.keys.get(&format!("specs/{name}")).await.unwrap();
        assert_eq!([&spec["table"], &spec["key"], &spec["text"]], [&json!(name), &json!([key]), &json!([text])]);
        let record = &world.database.records(name).await["1"];
        assert_eq!(record.document, "Yes");
        assert_eq!(Vec::from_iter(record.metadata.keys().filter(|name| !name.starts_with("icesync:"))), [key]);
    }
}

#[tokio::test]
async fn a_table_with_no_obvious_text_or_key_fails_with_its_columns_and_a_spec_to_start_from() {
    let world = World::new().await;
    world.replica().await;
    for (name, columns, words) in [
        ("db.texts", "id long, question string, answer string", ["question", "answer", "db.texts", "text"]),
        ("db.keys", "sku long, body string", ["sku", "body", "db.keys", "key"]),
    ] {
        let table = PyTable::create(&world.catalog, name, columns).await;
        world.attempt(name, table.append([json!({})]).await).await.assert_failed("MissingSpec", &words);
    }
    assert_eq!(world.keys.list("specs/").await.len(), 0);
    assert_eq!(world.database.collection_names().await, [""; 0]);
}

#[tokio::test]
async fn a_mistyped_collection_gets_no_spec_if_its_table_has_one() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.spec("articles", json!({"table": "db.articles", "text": ["body"], "filter": "id = 1"})).await;
    world.replica().await;

    let key = world.submit_with("db.articles", snapshot, json!({"target_collection": "artciles"})).await;
    world.finished(&key).await.assert_failed("MissingSpec", &["artciles"]);
    assert_eq!(Vec::from_iter(world.keys.list("specs/").await.keys()), ["articles"]);
    assert_eq!(world.database.collection_names().await, [""; 0]);
}

#[tokio::test]
async fn a_spec_that_cannot_be_read_is_not_bypassed_by_an_inferred_one() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.spec("articles", json!({"table": "db.articles", "text": ["body"], "fliter": "id = 1"})).await;
    world.replica().await;

    world.attempt("db.articles", snapshot).await.assert_failed("InvalidSpec", &["fliter"]);
    assert_eq!(world.database.collection_names().await, [""; 0]);
}

#[tokio::test]
async fn a_deleted_spec_leaves_its_collection_and_is_not_replaced_by_an_inferred_one() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.spec("articles", json!({"table": "db.articles", "text": ["body"], "filter": "id = 1"})).await;
    world.replica().await;
    world.sync("db.articles", table.append(articles(1..=2)).await).await;

    world.keys.delete("specs/articles").await;
    let snapshot = table.append(articles([3])).await;
    let named = format!("{snapshot}/articles");
    world.attempt("db.articles", snapshot).await.assert_failed("MissingSpec", &["articles"]);
    world.attempt("db.articles", &named).await.assert_failed("MissingSpec", &["articles"]);

    // The stamp alone is enough.
    world.keys.delete("state/articles").await;
    world.attempt("db.articles", &named).await.assert_failed("MissingSpec", &["articles"]);
    assert_eq!(world.keys.list("specs/").await.len(), 0);
    assert_eq!(world.database.collection_names().await, ["articles"]);
    assert_eq!(world.database.ids("articles").await, ["1"]);
}

#[tokio::test]
async fn no_spec_is_inferred_after_a_purge_a_rename_or_a_typo_in_the_tables_name() {
    let world = World::new().await;
    world.replica().await;
    let filtered = |table| json!({"table": table, "text": ["body"], "filter": "id = 1"});

    world.articles("db.purged").await.append(articles(1..=2)).await;
    world.spec("purged", filtered("db.purged")).await;
    world.sync("db.purged", "main").await;
    world.keys.delete("specs/purged").await;
    world.keys.put("requests/purged/1", json!({"action": "PURGE"})).await;
    world.keys.wait_absent("state/purged").await;
    world.attempt("db.purged", "main/purged").await.assert_failed("MissingSpec", &["had a spec"]);

    world.articles("db.unsynced").await.append(articles(1..=2)).await;
    world.spec("unsynced", filtered("db.unsynced")).await;
    world.cli(&["delete", "unsynced"]).await.exits(0);
    world.attempt("db.unsynced", "main").await.assert_failed("MissingSpec", &["had a spec"]);

    let table = world.articles("db.before").await;
    world.spec("renamed", filtered("db.before")).await;
    world.sync("db.before", table.append(articles(1..=2)).await).await;
    table.python("table.catalog.rename_table('db.before', 'db.after')").await;
    world.attempt("db.after", "main").await.assert_failed("MissingSpec", &["renamed"]);

    world.articles("db.articles").await.append(articles(1..=2)).await;
    for typo in ["db.artciles", "default.db.articles"] {
        world.spec("mistyped", filtered(typo)).await;
        world.attempt("db.articles", "main").await.assert_failed("MissingSpec", &[typo]);
    }
    assert_eq!(world.database.collection_names().await, ["renamed"]);
}
