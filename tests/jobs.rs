//! What a job may look like, and what becomes of one that changes while it runs.

use icesync_testkit::{Job, Request, RustTable, World, articles, rows};
use serde_json::json;

const DESIGN_EXAMPLE: &str = r#"{
  "status": "PENDING",
  "source_table": "my_db.my_table",
  "source_snapshot_id": 1234567890123456,
  "target_collection": "collection_for_my_table",
  "created_at": "2023-10-27T10:00:00Z",
  "updated_at": "2023-10-27T10:00:00Z",
  "last_error": null,
  "processing_node": null
}"#;

#[tokio::test]
async fn a_job_with_every_field_makes_its_table_searchable() {
    let world = World::new().await;
    let mut table = RustTable::create(&world.catalog, "my_db.my_table", 2, "id long, body string").await;
    let written = rows(json!([{"id": 1, "body": "A heron counts."}, {"id": 2, "body": "An otter paints bells."}]));
    let snapshot = table.begin().with_id(1_234_567_890_123_456).add(&written).commit().await;
    let replica = world.replica().await;

    let key = world.submit_with("my_db.my_table", snapshot, DESIGN_EXAMPLE).await;
    let job = world.completed(&key).await;

    world.assert_holds("collection_for_my_table", &written).await;
    assert_eq!(job["results"]["collection_for_my_table"]["snapshot"], "1234567890123456");
    let figures = ["rows_changed", "texts_embedded", "tokens", "records_written", "records_deleted", "rows_set_aside"];
    assert_eq!(figures.map(|name| job.count(name)), [2, 2, 7, 2, 0, 0]);
    assert_eq!((&job["processing_node"], &job["last_error"]), (&json!(replica.name), &json!(null)));
    assert_eq!(job["created_at"], "2023-10-27T10:00:00Z");
    assert_ne!(job["updated_at"], job["created_at"]);

    let history = world.keys.history().await.into_iter().filter(|change| change.key == key);
    let mut statuses: Vec<String> = history.map(|change| Job(change.value.unwrap()).status().into()).collect();
    statuses.dedup();
    assert_eq!(statuses, ["PENDING", "PROCESSING", "COMPLETED"]);
    assert_eq!(world.state("collection_for_my_table").await["snapshot"], "1234567890123456");
    assert_eq!(world.keys.list("claims/").await.len(), 0);
}

#[tokio::test]
async fn an_empty_object_and_an_empty_value_are_jobs() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.replica().await;
    for (id, body) in [(1, "{}"), (2, "")] {
        let snapshot = table.append(articles([id])).await;
        let job = world.completed(&world.submit_with("db.articles", snapshot, body).await).await;
        assert_eq!(job.snapshot("db.articles"), Some(snapshot));
        world.assert_holds("db.articles", &articles(1..=id)).await;
    }
}

#[tokio::test]
async fn snapshot_ids_keep_every_digit_and_unknown_fields_are_kept() {
    let world = World::new().await;
    let mut table = RustTable::create(&world.catalog, "db.notes", 2, "id long, body string").await;
    world.replica().await;
    for (snapshot, spelled) in [(i64::MAX - 1, json!(i64::MAX - 1)), (i64::MAX - 2, json!((i64::MAX - 2).to_string()))]
    {
        table.begin().with_id(snapshot).add(&rows(json!([{"id": snapshot, "body": "A note."}]))).commit().await;
        let body = json!({"source_snapshot_id": spelled, "owner": {"team": "search"}});
        let job = world.completed(&world.submit_with("db.notes", snapshot, body).await).await;
        assert_eq!((job.snapshot("db.notes"), &job["owner"]), (Some(snapshot), &json!({"team": "search"})));
    }
}

#[tokio::test]
async fn a_spec_starts_nothing_by_itself() {
    let world = World::new().await;
    world.articles("db.quiet").await.append(articles([1])).await;
    let other = world.articles("db.other").await;
    world.replica().await;
    world.spec("quiet", json!({"table": "db.quiet", "text": ["body"]})).await;

    world.sync("db.other", other.append(articles([2])).await).await;
    assert_eq!(world.database.collection_names().await, ["db.other"]);
}

#[tokio::test]
async fn a_job_syncs_every_collection_of_its_table_unless_it_names_one() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.spec("bodies", json!({"table": "db.articles", "text": ["body"], "metadata": ["views"]})).await;
    world.spec("titles", json!({"table": "db.articles", "text": ["title"], "embedder": "other"})).await;
    tokio::join!(world.replica(), world.replica());

    let first = table.append(articles(1..=3)).await;
    let job = world.sync("db.articles", first).await;
    assert_eq!([job.snapshot("bodies"), job.snapshot("titles")], [Some(first); 2]);
    assert_eq!(world.database.collection_names().await, ["bodies", "titles"]);

    let second = table.append(articles([4])).await;
    world.completed(&world.submit_with("db.articles", second, json!({"target_collection": "titles"})).await).await;
    world.assert_holds("titles", &articles(1..=4)).await;
    world.assert_holds("bodies", &articles(1..=3)).await;

    let third = table.append(articles([5])).await;
    world.sync("db.articles", format!("{third}/bodies")).await;
    world.assert_holds("titles", &articles(1..=4)).await;
    world.assert_holds("bodies", &articles(1..=5)).await;
}

#[tokio::test]
async fn a_collection_that_fails_does_not_hold_back_its_sibling() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.spec("broken", json!({"table": "db.articles", "text": ["summary"]})).await;
    world.spec("sound", json!({"table": "db.articles", "text": ["body"]})).await;
    world.replica().await;

    let job = world.attempt("db.articles", table.append(articles(1..=3)).await).await;
    job.assert_failed("MissingColumn", &["broken", "summary"]);
    world.assert_holds("sound", &articles(1..=3)).await;
}

#[tokio::test]
async fn a_finished_job_that_is_put_again_runs_again() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.replica().await;
    let first = world.sync("db.articles", snapshot).await;

    world.database.drop_collection("db.articles").await;
    world.completed(&world.submit_with("db.articles", snapshot, &first.0).await).await;
    world.converges("db.articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn a_job_that_is_put_again_mid_run_is_not_overwritten_by_the_first_run() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.replica().await;
    let hold = world.embedder.always().hold();
    let key = world.submit_with("db.articles", snapshot, json!({"run": 1})).await;
    hold.hit().await;

    let put_again = world.keys.put(&key, json!({"run": 2})).await;
    hold.lift();
    assert_eq!(world.completed(&key).await["run"], 2);
    world.assert_holds("db.articles", &articles(1..=3)).await;
    for change in world.keys.history().await.iter().filter(|change| change.key == key && change.revision > put_again) {
        assert_eq!(change.value.as_ref().unwrap()["run"], 2, "{change:?}");
    }
}

#[tokio::test]
async fn deleting_a_job_mid_run_cancels_it() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.replica().await;
    let hold = world.embedder.always().hold();
    let key = world.submit("db.articles", table.append(articles(1..=3)).await).await;
    hold.hit().await;

    world.keys.delete(&key).await;
    world.keys.wait_absent("claims/db.articles").await;
    hold.release().await;
    assert_eq!(world.state("db.articles").await["snapshot"], json!(null));

    world.sync("db.articles", table.delete("id = 2").await).await;
    world.assert_holds("db.articles", &articles([1, 3])).await;
    assert_eq!(world.keys.get(&key).await, None);
}

#[tokio::test]
async fn a_job_that_is_deleted_during_its_last_write_stays_deleted() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.replica().await;
    world.sync("db.articles", table.append(articles([1])).await).await;
    let hold = world.proxy.on(Request::writes_records).hold_reply();
    let key = world.submit("db.articles", table.append(articles([2])).await).await;
    hold.hit().await;

    world.keys.delete(&key).await;
    hold.lift();
    world.sync("db.articles", table.delete("id = 2").await).await;
    world.assert_holds("db.articles", &articles([1])).await;
    assert_eq!(world.keys.get(&key).await, None);
}

#[tokio::test]
async fn editing_a_spec_mid_run_syncs_under_the_new_one() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    world.spec("articles", json!({"table": "db.articles", "text": ["body"]})).await;
    world.replica().await;
    let hold = world.embedder.on(|request| request.contains("Body")).hold();
    let key = world.submit("db.articles", snapshot).await;
    hold.hit().await;

    world.edit_spec("articles", json!({"text": ["title"]})).await;
    world.completed(&key).await;
    world.assert_holds("articles", &articles(1..=3)).await;
}
