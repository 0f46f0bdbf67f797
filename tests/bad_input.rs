//! Bad input fails its job with a message that says what to do. Chroma is untouched, and the controller goes on.

use icesync_testkit::{Request, World, articles};
use serde_json::json;

/// A running controller, and `db.articles` at the returned snapshot.
async fn start() -> (World, i64) {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.replica().await;
    (world, snapshot)
}

async fn assert_unharmed(world: &World) {
    let writes: Vec<_> = world.proxy.requests().into_iter().filter(Request::writes).map(|write| write.path).collect();
    assert_eq!(writes, [""; 0]);
    assert_eq!(world.embedder.texts(), [""; 0]);

    world.spec("sound", json!({"table": "db.sound", "text": ["body"]})).await;
    world.sync("db.sound", world.articles("db.sound").await.append(articles([1])).await).await;
    world.assert_holds("sound", &articles([1])).await;
}

#[tokio::test]
async fn a_broken_job_fails_and_keeps_the_start_of_its_body() {
    let (world, snapshot) = start().await;
    let huge = json!({"note": "x".repeat(200_000)}).to_string();
    for (body, words) in [
        ("{oops", ["not a JSON object"]),
        ("[1, 2]", ["not a JSON object"]),
        (r#"{"source_table": "db.other"}"#, ["db.other"]),
        (r#"{"source_snapshot_id": 5}"#, ["source_snapshot_id"]),
        (r#"{"target_collection": "no spaces"}"#, ["no spaces"]),
        (r#"{"status": "SOON"}"#, ["PENDING"]),
        (&huge, ["limit"]),
    ] {
        let job = world.finished(&world.submit_with("db.articles", snapshot, body).await).await;
        job.assert_failed("InvalidJob", &words);
        let original = job["original"].as_str().unwrap();
        assert!(!original.is_empty() && body.starts_with(original), "{job:?}");
    }
    world.keys.put_bytes("jobs/db.articles/main", b"\xff\xfe\x00").await;
    world.finished("jobs/db.articles/main").await.assert_failed("InvalidJob", &[]);
    world.keys.put("jobs/db.articles", "{}").await;
    world.finished("jobs/db.articles").await.assert_failed("InvalidJob", &["<snapshot>"]);
    assert_unharmed(&world).await;
}

#[tokio::test]
async fn an_unknown_table_fails_and_a_near_name_is_offered() {
    let (world, snapshot) = start().await;
    world.attempt("db.artciles", snapshot).await.assert_failed("UnknownTable", &["db.artciles", "db.articles"]);
    assert_eq!(world.keys.list("specs/").await.len(), 0);
    assert_unharmed(&world).await;
}

#[tokio::test]
async fn an_unknown_snapshot_or_branch_fails() {
    let (world, _) = start().await;
    world.attempt("db.articles", 12345).await.assert_failed("UnknownSnapshot", &["12345"]);
    world.attempt("db.articles", "mian").await.assert_failed("UnknownSnapshot", &["mian"]);
    assert_unharmed(&world).await;
}

#[tokio::test]
async fn an_unknown_snapshot_does_not_fail_the_jobs_beside_it() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    let (good, bad) = (world.submit("db.articles", snapshot).await, world.submit("db.articles", 12345).await);
    world.replica().await;
    world.finished(&bad).await.assert_failed("UnknownSnapshot", &["12345"]);
    world.completed(&good).await;
    world.assert_holds("db.articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn a_missing_column_fails_by_name_and_the_corrected_spec_syncs() {
    let (world, snapshot) = start().await;
    for field in ["key", "text", "metadata"] {
        let mut spec = json!({"table": "db.articles", "text": ["body"]});
        spec[field] = json!(["titel"]);
        world.spec(field, spec).await;
        let job = world.attempt("db.articles", format!("{snapshot}/{field}")).await;
        job.assert_failed("MissingColumn", &["titel", "title"]);
    }
    assert_unharmed(&world).await;

    world.edit_spec("text", json!({"text": ["title"]})).await;
    world.converges("text", &articles(1..=3)).await;
}

#[tokio::test]
async fn a_spec_that_is_not_valid_fails_its_job_and_says_why() {
    let (world, snapshot) = start().await;
    let specs = [
        (json!({"table": "db.articles", "metdata": ["views"]}).to_string(), ["metdata", "`metadata`"]),
        (json!({"table": "db.articles", "embedder": "missing"}).to_string(), ["missing", "default"]),
        (json!({"table": "db.articles", "space": "manhattan"}).to_string(), ["manhattan", "cosine"]),
        ("{\"table\": ".into(), ["spec", "not valid"]),
    ];
    for (index, (spec, words)) in specs.into_iter().enumerate() {
        world.keys.put(&format!("specs/bad{index}"), spec).await;
        world.attempt("db.articles", format!("{snapshot}/bad{index}")).await.assert_failed("InvalidSpec", &words);
    }
    assert_unharmed(&world).await;
}

#[tokio::test]
async fn a_reserved_metadata_key_is_refused() {
    let world = World::new().await;
    let reserved = ["chroma:document", "#document", "$and", "icesync:hash"];
    let table = world.articles("db.articles").await;
    table.add_columns(&reserved.map(|name| format!("{name} string")).join(", ")).await;
    let snapshot = table.append(articles([1])).await;
    world.replica().await;
    for (index, name) in reserved.into_iter().enumerate() {
        world.spec(&format!("bad{index}"), json!({"table": "db.articles", "text": ["body"], "metadata": [name]})).await;
        world.attempt("db.articles", format!("{snapshot}/bad{index}")).await.assert_failed("InvalidSpec", &[name]);
    }
    assert_unharmed(&world).await;
}

#[tokio::test]
async fn a_job_cannot_put_its_table_in_the_collection_of_another() {
    let (world, snapshot) = start().await;
    world.spec("theirs", json!({"table": "db.theirs", "text": ["body"]})).await;
    let job = world.attempt("db.articles", format!("{snapshot}/theirs")).await;
    assert!(job.status() == "FAILED" && job.error().contains("db.theirs"), "{job:?}");
    assert_unharmed(&world).await;
}

#[tokio::test]
async fn keys_that_mean_nothing_are_left_alone() {
    let (world, _) = start().await;
    let keys = ["readme", "jobs/", "specs/a/b", "state/", "unknown/kind"];
    for key in keys {
        world.keys.put(key, "?").await;
    }
    assert_unharmed(&world).await;
    for key in keys {
        assert_eq!(world.keys.get(key).await, Some(json!("?")), "{key}");
    }
}
