//! Rows with the same key, and rows with none.

use icesync_testkit::{Deletes, Replay, Row, RustTable, World, rows};
use serde_json::json;

fn note(id: Option<&str>, body: &str) -> Vec<Row> {
    rows(json!([{"id": id, "body": body}]))
}

async fn start(world: &World) -> (RustTable, Replay<'_>) {
    world.replica().await;
    let table = RustTable::create(&world.catalog, "db.notes", 2, "id string, body string").await;
    (table, Replay::new(world, "notes", json!({"table": "db.notes", "text": ["body"]})).await)
}

#[tokio::test]
async fn a_new_twin_wins_and_stays_until_it_is_deleted() {
    let world = World::new().await;
    let (mut table, mut replay) = start(&world).await;
    let [old, new] = ["Old.", "New."].map(|body| note(Some("a"), body));
    replay.sync(table.append(&old).await, &old).await;
    replay.sync(table.append(&new).await, &new).await;

    for twins in [[&new, &old], [&old, &new]] {
        let snapshot = table.begin().clear().add(twins[0]).add(twins[1]).commit().await;
        replay.sync(snapshot, &new).await;
    }
    replay.sync(table.begin().compact(usize::MAX).commit().await, &new).await;
    replay.sync(table.begin().delete(Deletes::Position, &new).commit().await, &old).await;
}

#[tokio::test]
async fn the_winning_twin_stays_through_a_comparison_of_everything() {
    let world = World::new().await;
    let (mut table, mut replay) = start(&world).await;
    let [winner, loser] = ["Winner.", "Loser."].map(|body| note(Some("a"), body));
    table.append(&loser).await;
    replay.sync(table.append(&winner).await, &winner).await;

    table.begin().clear().add(&winner).commit().await;
    let head = table.append(&loser).await;
    table.expire(&table.snapshots()).await;
    replay.sync(head, &winner).await;
}

#[tokio::test]
async fn of_several_new_twins_the_last_wins_however_like_the_old_one_another_is() {
    let world = World::new().await;
    let (mut table, mut replay) = start(&world).await;
    let [old, new] = ["Old.", "New."].map(|body| note(Some("a"), body));
    replay.sync(table.append(&old).await, &old).await;
    table.append(&old).await;
    replay.sync(table.append(&new).await, &new).await;
}

#[tokio::test]
async fn a_new_twin_wins_although_the_synced_snapshot_has_expired() {
    let world = World::new().await;
    let (mut table, mut replay) = start(&world).await;
    let [old, new] = ["Old.", "New."].map(|body| note(Some("a"), body));
    let synced = table.append(&old).await;
    replay.sync(synced, &old).await;
    let head = table.append(&new).await;
    table.expire(&[synced]).await;
    assert_eq!(world.cli(&["plan", "notes", "--json"]).await.json()[0]["texts_to_embed"], 1);
    replay.sync(head, &new).await;
}

#[tokio::test]
async fn neither_an_edit_of_the_spec_nor_a_rebuild_brings_back_a_twin_that_lost() {
    let world = World::new().await;
    world.replica().await;
    let mut table = RustTable::create(&world.catalog, "db.notes", 2, "id string, body string").await;
    world.spec("notes", json!({"table": "db.notes", "text": ["body"], "filter": "body <> 'Retracted.'"})).await;
    let losers = [note(Some("a"), "Published."), note(Some("b"), "Wrong.")].concat();
    let winners = [note(Some("a"), "Retracted."), note(Some("b"), "Corrected.")].concat();
    world.sync("db.notes", table.append(&losers).await).await;
    world.sync("db.notes", table.append(&winners).await).await;
    world.sync("db.notes", table.begin().clear().add(&winners).add(&losers).commit().await).await;

    for (edit, space) in [(json!({"metadata": ["body"]}), "cosine"), (json!({"space": "l2"}), "l2")] {
        world.edit_spec("notes", edit).await;
        world.sync("db.notes", "main").await;
        world.keys.wait("state/notes", |state| state["model"]["space"] == space).await;
        let records = world.database.records("notes").await;
        assert_eq!(Vec::from_iter(records.values().map(|record| record.document.as_str())), ["Corrected."]);
    }
}

#[tokio::test]
async fn rows_with_a_null_or_empty_key_are_set_aside_until_they_go() {
    let world = World::new().await;
    let (mut table, mut replay) = start(&world).await;
    let [keyed, null, empty] =
        [(Some("a"), "Kept."), (None, "Secret."), (Some(""), "Secret too.")].map(|(id, body)| note(id, body));
    let all = [&keyed[..], &null, &empty].concat();
    assert_eq!(replay.sync(table.append(&all).await, &all).await.count("rows_set_aside"), 2);
    let letters = world.keys.list("deadletters/notes/").await;
    assert!(!letters.is_empty() && letters.values().all(|letter| letter["reason"] == "InvalidKey"), "{letters:?}");
    assert!(!format!("{letters:?}").contains("Secret"));

    replay.sync(table.begin().delete(Deletes::Equality, &null).commit().await, &[&keyed[..], &empty].concat()).await;
    replay.sync(table.begin().delete(Deletes::Position, &empty).commit().await, &keyed).await;
    assert_eq!(world.keys.list("deadletters/").await.len(), 0);
}
