//! `verify` finds each kind of drift and writes nothing; `repair` mends it with the least embedding.

use icesync_testkit::{Chroma, Etcd, Output, Proxy, PyTable, World, articles, eventually, vector};
use serde_json::{Value, json};

use super::{assert_says, each, refuse, run, spec, synced};

/// Each differing record, as `<kind> <row> <record> <flaw>`.
fn found(report: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for kind in ["missing", "extra", "stale"] {
        for row in report[kind]["rows"].as_array().unwrap() {
            for record in row["records"].as_array().unwrap() {
                found.push(format!("{kind} {} {} {}", row["row"], record["id"], record["flaw"]).replace('"', ""));
            }
        }
    }
    found
}

async fn update(world: &World, change: Value) {
    world.database.post("articles", "update", change).await;
}

async fn delete(world: &World, ids: &[&str]) {
    world.database.post("articles", "delete", json!({"ids": ids})).await;
}

async fn add(world: &World, id: &str, metadata: Value) {
    let record =
        json!({"ids": [id], "documents": ["x"], "embeddings": [vector("first-8", "x")], "metadatas": [metadata]});
    world.database.post("articles", "add", record).await;
}

#[tokio::test]
async fn each_kind_of_drift_is_named_and_then_mended_with_the_least_embedding() {
    let world = World::new().await;
    let mut chunked = spec();
    chunked["chunking"] = json!({"max_chars": 20});
    let table = synced(&world, chunked).await;
    let long = json!({"body": "The first sentence. The second one. And then a third."});
    world.sync("db.articles", table.update("id = 7", long).await).await;
    let equal = run(&world, "verify articles", 0).await;
    assert_says(&equal.stdout, &[&format!("equals snapshot {}", table.head().await), "10 rows in 12 records"]);

    delete(&world, &["1", "7#1"]).await;
    update(&world, json!({"ids": ["2"], "documents": ["Forged."]})).await;
    update(&world, json!({"ids": ["3", "4"], "metadatas": [{"category": "forged"}, {"added": 1}]})).await;
    update(&world, json!({"ids": ["5"], "embeddings": [vec![0.0; 8]]})).await;
    update(&world, json!({"ids": ["6"], "metadatas": [{"icesync:hash": "forged"}]})).await;
    add(&world, "8#4", json!({"icesync:row": "8", "icesync:chunk": 4})).await;
    add(&world, "99", json!({"icesync:row": "99", "icesync:chunk": 0})).await;
    add(&world, "99#1", json!({"icesync:row": "99", "icesync:chunk": 1})).await;
    add(&world, "foreign", json!({"owner": "someone"})).await;
    world.embedder.take_texts();
    world.proxy.take_requests();

    let (keys, report) = (world.keys.list("").await, run(&world, "verify articles --json", 1).await.json());
    let expected = [
        "missing 1 1 absent",
        "missing 7 7#1 absent",
        "extra 8 8#4 surplus",
        "extra 99 99 surplus",
        "extra 99 99#1 surplus",
        "extra foreign foreign surplus",
        "stale 2 2 document",
        "stale 3 3 metadata",
        "stale 4 4 metadata",
        "stale 5 5 vector",
        "stale 6 6 hash",
    ];
    assert_eq!(found(&report), expected);
    let text = run(&world, "verify articles --limit 3", 1).await.stdout;
    assert_says(&text, &["stale 3 the metadata differs in category", "differs in added", "stale ... 2 more"]);
    assert_says(
        &text,
        &["extra 99 2 records (99, 99#1)", "2 missing, 3 extra, 5 stale", "`icesync repair articles` mends this"],
    );
    assert!(!world.proxy.take_requests().iter().any(|request| request.writes()));
    assert_eq!((world.keys.list("").await, world.embedder.texts()), (keys, vec![]));

    assert_says(&run(&world, "repair articles", 0).await.stdout, &["10 rows mended"]);
    assert_eq!(world.embedder.texts(), ["Body 1.", "Body 2.", "Body 5.", "Body 6.", "The second one."]);
    assert_eq!(world.take_written_ids(), ["1", "2", "3", "4", "5", "6", "7#1", "8#4", "99", "99#1", "foreign"]);
    world.assert_holds("articles", &table.rows().await).await;
    run(&world, "verify articles", 0).await;
}

#[tokio::test]
async fn only_deep_finds_a_sound_vector_of_another_text() {
    let world = World::new().await;
    synced(&world, spec()).await;
    run(&world, "verify articles --deep --sample 4", 0).await;
    assert_eq!(world.embedder.take_texts().len(), 4);

    update(&world, json!({"ids": ["3"], "embeddings": [vector("first-8", "Body 4.")]})).await;
    run(&world, "verify articles", 0).await;
    assert_eq!(found(&run(&world, "verify articles --deep --json", 1).await.json()), ["stale 3 3 embedding"]);
    assert_says(&run(&world, "repair articles --deep --sample all", 0).await.stdout, &["1 row mended"]);
    assert_eq!(world.take_written_ids(), ["3"]);
    world.assert_holds("articles", &articles(1..=10)).await;
}

#[tokio::test]
async fn a_ready_vector_is_compared_with_its_column() {
    let world = World::new().await;
    let table = PyTable::create(&world.catalog, "db.ready", "id long, body string, v list<float>").await;
    world.spec("articles", json!({"table": "db.ready", "text": ["body"], "vector": "v"})).await;
    world.replica().await;
    let rows = json!([{"id": 1, "body": "One.", "v": [3.0, 4.0]}, {"id": 2, "body": "Two.", "v": [1.0, 0.0]}]);
    world.sync("db.ready", table.append(rows).await).await;
    run(&world, "verify articles --deep", 0).await;
    update(&world, json!({"ids": ["1"], "embeddings": [[4.0, 3.0]]})).await;
    assert_eq!(found(&run(&world, "verify articles --json", 1).await.json()), ["stale 1 1 vector"]);
    run(&world, "repair articles", 0).await;
    world.assert_holds("articles", &table.rows().await).await;
}

#[tokio::test]
async fn rows_set_aside_or_filtered_and_unsynced_commits_are_not_drift() {
    let world = World::new().await;
    let mut filtered = spec();
    filtered["filter"] = "id IS NULL OR id <> 2".into();
    let table = synced(&world, filtered).await;
    refuse(&world, "Poison.");
    let odd = json!([{"id": 11, "body": "Poison."}, {"body": "It has no key."}, {"id": 12, "body": "Fine."}]);
    world.sync("db.articles", table.append(odd).await).await;
    let head = table.delete("id = 1").await;

    let equal = run(&world, "verify articles", 0).await.stdout;
    assert_says(&equal, &["10 rows in 10 records", "2 rows set aside", &format!("moved on to snapshot {head}")]);
    assert_eq!(found(&run(&world, "verify articles --snapshot main --json", 1).await.json()), ["extra 1 1 surplus"]);
    add(&world, "2", json!({"icesync:row": "2", "icesync:chunk": 0})).await;
    assert_eq!(found(&run(&world, "verify articles --json", 1).await.json()), ["extra 2 2 surplus"]);
}

#[tokio::test]
async fn a_sync_that_overlaps_it_is_not_drift_and_hides_none() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    delete(&world, &["9"]).await;
    add(&world, "foreign", json!({"owner": "someone"})).await;
    let drift = ["missing 9 9 absent", "extra foreign foreign surplus"];

    // Its first read is answered only after a whole sync.
    let proxy = Proxy::start(&world.chroma.url()).await;
    let first_read = proxy.on(|request| request.route() == "get").times(1).hold();
    let verify = Output::of(world.command(&["verify", "articles", "--json"], json!({"chroma": {"url": proxy.url()}})));
    let sync = async {
        first_read.hit().await;
        table.delete("id = 1").await;
        table.update("id = 2", json!({"body": "Edited."})).await;
        world.sync("db.articles", table.append(articles([11, 12])).await).await;
        first_read.lift();
    };
    assert_eq!(found(&tokio::join!(verify, sync).0.exits(1).json()), drift);

    // Now a sync lasts for all of it.
    let embedding = world.embedder.always().hold();
    table.delete("id = 3").await;
    world.submit("db.articles", table.update("id = 4", json!({"body": "Slow."})).await).await;
    embedding.hit().await;
    eventually("the delete", || async { !world.database.ids("articles").await.contains(&"3".into()) }).await;
    let report = run(&world, "verify articles --json", 1).await.json();
    assert_eq!(found(&report), drift);
    assert_eq!(report["rows_in_flight"], 1, "the delete is done, and the edit waits for the embedder");
}

#[tokio::test]
async fn a_dropped_collection_is_all_missing_and_what_cannot_be_compared_is_an_error() {
    let world = World::new().await;
    synced(&world, spec()).await;
    world.database.drop_collection("articles").await;
    let report = run(&world, "verify articles --json -n 2", 1).await.json();
    assert_eq!((&report["missing"]["count"], each(&report["missing"]["rows"], "row")), (&json!(10), json!(["1", "2"])));
    assert_says(&run(&world, "repair articles", 0).await.stdout, &["10 rows mended"]);
    world.assert_holds("articles", &articles(1..=10)).await;

    assert_says(&run(&world, "verify articels", 2).await.stderr, &["did you mean `articles`"]);
    assert_says(&run(&world, "verify articles --snapshot 7", 2).await.stderr, &["has no snapshot 7"]);
    world.proxy.on(|request| request.route() == "get").fail(503);
    assert_says(&run(&world, "verify articles", 2).await.stderr, &["Chroma"]);
}

#[tokio::test]
async fn a_collection_restored_from_an_older_copy_is_drift() {
    let world = World::on(Etcd::shared().await, Chroma::private().await).await;
    let table = synced(&world, spec()).await;
    let backup = world.chroma.backup().await;
    table.delete("id = 1").await;
    world.sync("db.articles", table.append(articles([11])).await).await;
    world.chroma.restore(&backup).await;
    let report = run(&world, "verify articles --json", 1).await.json();
    assert_eq!(found(&report), ["missing 11 11 absent", "extra 1 1 surplus"]);
    assert_says(&run(&world, "repair articles", 0).await.stdout, &["2 rows mended"]);
    world.assert_holds("articles", &articles(2..=11)).await;
}

#[tokio::test]
async fn drift_is_found_in_every_batch_of_a_larger_table() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    world.sync("db.articles", table.append(articles(11..=3000)).await).await;
    let gone: Vec<_> = (1..=3000).step_by(97).map(|id| id.to_string()).collect();
    world.database.post("articles", "delete", json!({"ids": gone})).await;
    let report = run(&world, "verify articles --json --deep --sample 50", 1).await.json();
    assert_eq!(each(&report["missing"]["rows"], "row"), json!(gone));
    assert_eq!([&report["rows"], &report["records_embedded_again"], &report["stale"]["count"]], [3000, 50, 0]);
}
