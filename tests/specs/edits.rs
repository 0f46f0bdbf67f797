//! An edited spec takes the cheapest path, and a renamed column costs nothing.

use icesync_testkit::articles;

use super::*;

async fn synced_articles() -> (World, PyTable) {
    let columns = "id long, title string, body string, category string, views long";
    let (world, table) = start(columns, json!(articles(1..=4))).await;
    sync_as(&world, json!({"text": ["body"]})).await;
    (world, table)
}

/// The texts that an edit embeds, and the ids that it writes or deletes.
async fn cost(world: &World, changes: Value) -> Value {
    forget_work(world);
    world.edit_spec(COLLECTION, changes).await;
    world.sync(TABLE, "main").await;
    let mut written = world.take_written_ids();
    written.dedup();
    json!([world.embedder.take_texts(), written])
}

#[tokio::test]
async fn adding_or_removing_metadata_embeds_nothing() {
    let (world, table) = synced_articles().await;
    for changes in [json!({"metadata": ["views"]}), json!({"access": ["category"]}), json!({"metadata": []})] {
        assert_eq!(cost(&world, changes).await, json!([[], ["1", "2", "3", "4"]]));
        world.assert_holds(COLLECTION, &table.rows().await).await;
    }
}

#[tokio::test]
async fn a_narrower_filter_only_deletes_and_a_wider_one_embeds_only_the_new_rows() {
    let (world, _) = synced_articles().await;
    assert_eq!(cost(&world, json!({"filter": "views <= 20"})).await, json!([[], ["3", "4"]]));
    assert_eq!(world.database.ids(COLLECTION).await, ["1", "2"]);
    assert_eq!(cost(&world, json!({"filter": "views <= 30"})).await, json!([["Body 3."], ["3"]]));
}

#[tokio::test]
async fn an_edit_embeds_only_the_texts_that_it_changes() {
    let (world, _) = synced_articles().await;
    let same = json!({"text": null, "template": "{{ body }}", "chunking": {"max_tokens": 50}, "latest_by": "views"});
    assert_eq!(cost(&world, same).await, json!([[], []]));
    let one = json!({"template": "{{ body }}{% if id == 2 %} More.{% endif %}"});
    assert_eq!(cost(&world, one).await, json!([["Body 2. More."], ["2"]]));
}

#[tokio::test]
async fn a_new_key_replaces_every_id() {
    let (world, table) = synced_articles().await;
    cost(&world, json!({"key": ["category", "id"]})).await;
    assert_eq!(world.database.ids(COLLECTION).await, ["blog|1", "blog|4", "faq|2", "news|3"]);
    world.assert_holds(COLLECTION, &table.rows().await).await;
}

#[tokio::test]
async fn renaming_every_column_changes_nothing() {
    let columns = "id long key, body string, author struct<name string>, reviews list<struct<note string>>";
    let row = json!({"id": 1, "body": "Text", "author": {"name": "Ann"}, "reviews": [{"note": "good"}]});
    let (world, table) = start(columns, json!([row])).await;
    let spec = json!({
        "template": "{{ body }} by {{ author.name }}{% for r in reviews %}: {{ r.note }}{% endfor %}",
        "metadata": ["author.name"], "filter": "author.name <> 'Cy'",
    });
    sync_as(&world, spec).await;
    forget_work(&world);
    let renames = [("author.name", "called"), ("reviews.element.note", "remark"), ("author", "writer")];
    for (from, to) in renames.into_iter().chain([("reviews", "opinions"), ("body", "article"), ("id", "number")]) {
        table.rename_column(from, to).await;
    }
    world.sync(TABLE, "main").await;
    assert!(world.take_written_ids().is_empty());

    let row = |id, name| json!({"number": id, "article": "More", "writer": {"called": name}, "opinions": [{"remark": "fine"}]});
    world.sync(TABLE, table.append([row(2, "Bo"), row(3, "Cy")]).await).await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": "Text by Ann: good", "2": "More by Bo: fine"}));
    assert_eq!(metadata(&world, COLLECTION).await["2"], json!({"id": 2, "author.name": "Bo"}));
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}
