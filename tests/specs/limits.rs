//! A spec past a limit fails its job, and a row past one is set aside.

use super::*;

#[tokio::test]
async fn a_spec_that_cannot_work_fails_its_job_and_leaves_the_records() {
    let (world, _) = start("id long, body string, day date", json!([{"id": 1, "body": "Text"}])).await;
    sync_as(&world, json!({})).await;
    for (spec, reason, words) in [
        (json!({"template": "{{ bdoy }}"}), "MissingColumn", "did you mean `body`"),
        (json!({"template": "{{ 'x' * 10**9 }}"}), "InvalidSpec", "more steps or memory"),
        (json!({"template": "{% include 'other.txt' %}"}), "InvalidSpec", "include"),
        (json!({"template": "x".repeat(40_000)}), "InvalidSpec", "32768"),
        (json!({"filter": "day > current_date"}), "InvalidSpec", "current_date"),
        (json!({"filter": "id = 1 OR ".repeat(5000) + "true"}), "InvalidSpec", "2000"),
        (json!({"filter": "(".repeat(500) + "true"}), "InvalidSpec", "nested"),
        (json!({"key": ["id", "id"]}), "InvalidSpec", "twice"),
    ] {
        put_spec(&world, COLLECTION, spec).await;
        world.attempt(TABLE, "main").await.assert_failed(reason, &[words]);
        assert_eq!(documents(&world, COLLECTION).await, json!({"1": "Text"}));
    }
}

#[tokio::test]
async fn a_row_past_a_limit_loses_its_records_until_it_shrinks() {
    let rows = json!([{"id": 1, "body": "a"}, {"id": 2, "body": "b"}, {"id": 3, "body": "c"}]);
    let (world, table) = start("id long, body string, note string", rows).await;
    sync_as(&world, json!({"metadata": ["note"]})).await;
    table.update("id = 1", json!({"body": "secret ".repeat(1_200_000)})).await;
    let job = world.sync(TABLE, table.update("id = 2", json!({"note": "secret ".repeat(150_000)})).await).await;
    assert_eq!(job.count("rows_set_aside"), 2);
    assert_eq!(set_aside(&world).await, json!({"1": "RowTooLarge", "2": "RowTooLarge"}));
    assert_eq!(world.database.ids(COLLECTION).await, ["3"]);
    assert!(!json!(world.keys.list("").await).to_string().contains("secret"));

    world.sync(TABLE, table.update("id <= 2", json!({"body": "short", "note": null})).await).await;
    assert_eq!(set_aside(&world).await, json!({}));
    world.assert_holds(COLLECTION, &table.rows().await).await;
}
