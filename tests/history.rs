//! Only the head of the spec's branch, or an ancestor of it, is ever published.

use icesync_testkit::{History, PyTable, Replay, Step, World, articles};
use serde_json::json;

async fn start(world: &World) -> (PyTable, Replay<'_>) {
    let spec = json!({"table": "db.articles", "text": ["body"], "metadata": ["views"]});
    world.replica().await;
    (world.articles("db.articles").await, Replay::new(world, "articles", spec).await)
}

/// A table by the Rust writer, synced.
async fn start_history(world: &World) -> (History, Replay<'_>) {
    let history = History::new(&world.catalog, "db.articles", 2, 1).await;
    let mut replay = Replay::new(world, "articles", history.spec()).await;
    world.replica().await;
    replay.sync(history.head(), history.rows()).await;
    (history, replay)
}

#[tokio::test]
async fn a_rollback_takes_rows_back_and_a_job_for_what_was_rolled_away_resolves_to_the_head() {
    let world = World::new().await;
    let (table, mut replay) = start(&world).await;
    let kept = table.append(articles(1..=3)).await;
    table.delete("id = 1").await;
    let undone = table.append(articles([4])).await;
    replay.sync(undone, &articles(2..=4)).await;

    table.rollback(kept).await;
    replay.sync(kept, &articles(1..=3)).await;
    let head = table.append(articles([5])).await;
    assert_eq!(replay.sync(undone, &articles([1, 2, 3, 5])).await.snapshot("articles"), Some(head));
}

#[tokio::test]
async fn a_job_may_name_a_branch_or_a_tag() {
    let world = World::new().await;
    let (table, mut replay) = start(&world).await;
    let tagged = table.append(articles([1])).await;
    table.tag("v1", tagged).await;
    let head = table.append(articles([2])).await;

    assert_eq!(replay.sync("v1", &articles([1])).await.snapshot("articles"), Some(tagged));
    assert_eq!(replay.sync("main", &articles(1..=2)).await.snapshot("articles"), Some(head));
    assert_eq!(replay.sync("v1", &articles(1..=2)).await.reason(), "Superseded");
}

#[tokio::test]
async fn a_commit_on_another_branch_is_published_only_after_a_fast_forward() {
    let world = World::new().await;
    let (table, mut replay) = start(&world).await;
    let base = table.append(articles([1])).await;
    replay.sync(base, &articles([1])).await;
    let audited = table.branch("audit", base).await.append(articles([2])).await;

    world.attempt("db.articles", audited).await.assert_failed("UnknownSnapshot", &["main"]);
    world.assert_holds("articles", &articles([1])).await;

    table.branch("main", audited).await;
    replay.sync(audited, &articles(1..=2)).await;
}

#[tokio::test]
async fn collections_on_two_branches_each_take_their_own_commits() {
    let world = World::new().await;
    let (table, _) = start(&world).await;
    let audit = table.branch("audit", table.append(articles([1])).await).await;
    world.spec("audit", json!({"table": "db.articles", "branch": "audit", "text": ["body"]})).await;

    world.sync("db.articles", audit.append(articles([2])).await).await;
    world.sync("db.articles", table.append(articles([3])).await).await;
    world.assert_holds("audit", &articles([1, 2])).await;
    world.assert_holds("articles", &articles([1, 3])).await;
}

#[tokio::test]
async fn a_staged_snapshot_fails() {
    let world = World::new().await;
    let (mut history, _) = start_history(&world).await;
    history.take(Step::Stage).await;
    let staged = history.table.snapshots()[1];

    world.attempt("db.articles", staged).await.assert_failed("UnknownSnapshot", &[&staged.to_string()]);
    world.assert_holds("articles", history.rows()).await;
}

#[tokio::test]
async fn when_the_synced_snapshot_has_expired_the_next_sync_still_does_the_least() {
    let world = World::new().await;
    let (mut history, mut replay) = start_history(&world).await;
    for step in [Step::Delete, Step::Upsert, Step::Overwrite] {
        history.take(step).await;
    }
    history.table.expire(&history.table.snapshots()).await;
    replay.sync(history.head(), history.rows()).await;
}

#[tokio::test]
async fn a_job_for_a_snapshot_known_to_have_expired_resolves_to_the_head() {
    let world = World::new().await;
    let (mut history, mut replay) = start_history(&world).await;
    history.take(Step::Upsert).await;
    let expired = history.head();
    history.take(Step::Upsert).await;
    history.table.expire(&[expired]).await;
    assert_eq!(replay.sync(expired, history.rows()).await.snapshot("articles"), Some(history.head()));
}

#[tokio::test]
async fn a_table_that_is_dropped_and_made_again_keeps_the_vectors_of_the_same_texts() {
    let world = World::new().await;
    let (table, mut replay) = start(&world).await;
    replay.sync(table.append(articles(1..=3)).await, &articles(1..=3)).await;

    world.catalog.drop_table("db.articles").await;
    world.attempt("db.articles", "main").await.assert_failed("UnknownTable", &["db.articles"]);
    world.assert_holds("articles", &articles(1..=3)).await;

    let columns = "body string, views long, category string, title string, id long";
    let table = PyTable::create(&world.catalog, "db.articles", columns).await;
    let job = replay.sync(table.append(articles(2..=4)).await, &articles(2..=4)).await;
    assert_eq!([job.count("texts_embedded"), job.count("records_deleted")], [1, 1]);
}

#[tokio::test]
async fn a_table_with_no_snapshot_or_no_rows_gives_an_empty_collection() {
    let world = World::new().await;
    let (table, mut replay) = start(&world).await;
    assert_eq!(replay.sync("main", &[]).await.snapshot("articles"), None);
    assert_eq!(world.database.collection_names().await, ["articles"]);

    replay.sync(table.append(articles(1..=3)).await, &articles(1..=3)).await;
    replay.sync(table.delete("true").await, &[]).await;
}

#[tokio::test]
async fn a_renamed_column_is_followed_and_a_dropped_one_stalls_the_sync() {
    let world = World::new().await;
    let (table, mut replay) = start(&world).await;
    replay.sync(table.append(articles(1..=3)).await, &articles(1..=3)).await;

    table.rename_column("body", "text").await;
    replay.sync(table.append(json!([{"id": 4, "text": "Body 4.", "views": 40}])).await, &articles(1..=4)).await;

    table.drop_column("text").await;
    world.attempt("db.articles", "main").await.assert_failed("MissingColumn", &["body"]);
    world.assert_holds("articles", &articles(1..=4)).await;
}
