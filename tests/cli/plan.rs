//! `plan` foretells what a sync does, and spends nothing.

use icesync_testkit::{Port, World, articles};
use serde_json::{Value, json};

use super::{assert_says, each, run, spec, synced, write};

fn work(plan: &Value) -> [u64; 5] {
    ["texts_to_embed", "records_to_create", "records_to_replace", "records_to_update", "records_to_delete"]
        .map(|name| plan[name].as_u64().unwrap())
}

#[tokio::test]
async fn a_file_that_is_not_applied_is_priced_even_without_etcd() {
    let mut world = World::new().await;
    let table = world.articles("db.articles").await;
    let rows = json!([
        {"id": 1, "body": "12345678"}, {"id": 2, "body": "123456789012345 1234567890123456"},
        {"id": 3, "body": "A draft.", "category": "draft"}, {"body": "It has no key."},
    ]);
    table.append(rows).await;
    world.configure(json!({"embedders": {"default": {"price_per_million_tokens": 500_000, "tokens_per_minute": 5}}}));
    let file =
        "collection: articles\ntable: db.articles\ntext: [body]\nchunking: {max_chars: 20}\nfilter: category IS NULL";
    write(&world, "a.yaml", file);

    // Without a tokenizer, four characters count as a token: 2, 4 and 4.
    let plan = &run(&world, "plan -f a.yaml --json", 0).await.json()[0];
    assert_eq!([&plan["rows"], &plan["chunks"], &plan["tokens"]], [2, 3, 10]);
    assert_eq!(([&plan["price"], &plan["seconds"]], work(plan)), ([&json!(5.0), &json!(120.0)], [3, 3, 0, 0, 0]));
    assert!(world.embedder.requests().is_empty() && world.keys.list("").await.is_empty());
    assert!(world.database.collection_names().await.is_empty());

    let closed = Port::reserve();
    world.configure(json!({"etcd": {"endpoints": [closed.url()]}}));
    let offline = run(&world, "plan a.yaml", 0).await;
    assert_says(&offline.stdout, &["2 rows in 3 chunks", "1 row (InvalidKey", "Price: about 5.00", "about 2m0s"]);
    assert_says(&offline.stderr, &["as for a new collection"]);
    write(&world, "a.yaml", file.replace("[body]", "[bdoy]"));
    assert_says(&run(&world, "plan a.yaml", 2).await.stderr, &["bdoy"]);
}

#[tokio::test]
async fn it_foretells_what_the_next_job_does() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    assert_says(&run(&world, "plan articles", 0).await.stdout, &["nothing to do"]);
    table.delete("id <= 4").await;
    table.update("id in (5, 6, 7)", json!({"category": "old"})).await;
    table.update("id in (8, 9)", json!({"body": "Edited."})).await;
    let head = table.append(articles([11])).await;
    assert_eq!(work(&run(&world, "plan articles --json", 0).await.json()[0]), [3, 1, 2, 3, 4]);
    assert_eq!((world.embedder.texts(), world.take_written_ids()), (vec![], vec![]));
    let job = world.sync("db.articles", head).await;
    assert_eq!([job.count("records_written"), job.count("records_deleted")], [1 + 2 + 3, 4]);
}

#[tokio::test]
async fn a_rebuild_is_priced_in_full_unless_only_the_space_changes() {
    let world = World::new().await;
    synced(&world, spec()).await;
    let plans = run(&world, "plan articles --embedder other --json", 0).await.json();
    assert_eq!(each(&plans, "generation"), json!(["live", "rebuild"]));
    assert_eq!([work(&plans[0]), work(&plans[1])], [[0; 5], [10, 10, 0, 0, 0]]);
    assert_eq!(plans[1]["model"]["embedder"], "other");

    write(&world, "a.yaml", "collection: articles\ntable: db.articles\ntext: [body]\nmetadata: [category]\nspace: l2");
    assert_eq!(work(&run(&world, "plan -f a.yaml --json", 0).await.json()[1]), [0, 10, 0, 0, 0]);
    assert_says(&run(&world, "plan articles --embedder nope", 2).await.stderr, &["no embedder `nope`"]);
    assert!(world.embedder.texts().is_empty());
}
