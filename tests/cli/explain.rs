//! `explain` and `query`, which show a table's text.

use icesync_testkit::{PyTable, World};
use serde_json::json;

use super::{assert_says, each, refuse, run, spec, synced};

#[tokio::test]
async fn it_says_why_a_row_has_the_records_that_it_has() {
    let world = World::new().await;
    let mut spec = spec();
    (spec["filter"], spec["latest_by"]) = ("id < 100".into(), "views".into());
    spec["chunking"] = json!({"max_chars": 20});
    let table = synced(&world, spec).await;
    refuse(&world, "Poison.");
    // In a file of its own, which the filter's bounds rule out.
    table.append(json!([{"id": 100, "body": "Filtered."}])).await;
    let rows = json!([
        {"id": 11, "body": " "}, {"id": 12, "body": "Poison."}, {"id": 1, "body": "An older twin.", "views": 1},
        {"id": 13, "body": "The first sentence. The second one."},
    ]);
    world.sync("db.articles", table.append(rows).await).await;
    table.update("id = 2", json!({"body": "Not synced yet."})).await;
    let explain = async |key: &str| run(&world, &format!("explain articles {key} --json"), 0).await.json();

    for (key, verdict) in [("100", "filtered"), ("11", "blank"), ("12", "set_aside"), ("-5", "not_in_table")] {
        assert_eq!(explain(key).await["verdict"], verdict);
    }
    assert_eq!(explain("100").await["rows"][0]["values"]["body"], "Filtered.");
    assert_eq!(explain("12").await["dead_letter"]["reason"], "EmbedderRefused");
    let twins = explain("1").await["rows"].as_array().unwrap().clone();
    let winner = twins.iter().find(|twin| twin["wins"] == true).unwrap();
    assert_eq!((twins.len(), &winner["values"]["body"]), (2, &json!("Body 1.")));
    assert_eq!(each(&explain("13#1").await["records"], "document"), json!(["The first sentence.", "The second one."]));
    let behind = run(&world, "explain articles 2", 0).await.stdout;
    assert_says(&behind, &["the collection is at", "body \"Not synced yet.\"", "2 the document differs Body 2."]);
}

#[tokio::test]
async fn a_composite_key_is_given_as_values_or_as_its_id_and_text_stays_text() {
    let world = World::new().await;
    let table = PyTable::create(&world.catalog, "db.pages", "site string, page long, body string").await;
    world.spec("pages", json!({"table": "db.pages", "key": ["site", "page"], "text": ["body"]})).await;
    world.replica().await;
    let body = "Clear\u{1b}[2J the\u{9b} screen";
    world.sync("db.pages", table.append(json!([{"site": "a|b", "page": 1, "body": body}])).await).await;
    for key in ["a|b 1", "a%7Cb|1"] {
        let explained = run(&world, &format!("explain pages {key} --json"), 0).await.json();
        assert_eq!([&explained["row"], &explained["records"][0]["document"]], ["a%7Cb|1", body]);
    }
    assert_says(&run(&world, "explain pages a", 2).await.stderr, &["the key is (site, page)"]);
    for line in ["explain pages a|b 1", "query pages screen", "query pages screen --json"] {
        let shown = run(&world, line, 0).await.stdout;
        assert!(shown.contains("Clear") && !shown.contains(['\u{1b}', '\u{9b}']), "{shown:?}");
    }
}

#[tokio::test]
async fn query_uses_the_collections_model_and_a_filter() {
    let world = World::new().await;
    let mut spec = spec();
    spec["embedder"] = "other".into();
    synced(&world, spec).await;
    let found = run(&world, "query articles Body 7. -n 3 --json", 0).await.json();
    assert_eq!((&found[0]["id"], found.as_array().unwrap().len()), (&json!("7"), 3));
    assert!(found[0]["distance"].as_f64().unwrap() < 1e-4);
    let filtered = run(&world, r#"query articles x --json --where {"category":"news","id":{"$gt":6}}"#, 0).await;
    assert_eq!(each(&filtered.json(), "id"), json!(["9"]));
    assert_says(&run(&world, "query articles x --where news", 2).await.stderr, &["not a JSON object"]);
    assert_says(&run(&world, "query absent x", 2).await.stderr, &["no collection `absent`"]);
}
