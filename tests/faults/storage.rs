//! An object store that fails half-way through a file. A short read must never pass for deleted rows.

use icesync_testkit::{ObjectStore, World};
use serde_json::json;

use super::scene::{DOCS, Inject, Scene, docs, for_each};

#[tokio::test]
async fn a_file_that_cannot_be_read_to_its_end_removes_no_record() {
    let cases: [(&str, (&str, Inject)); 6] = [
        ("a data file breaks off", (".parquet", |reads| reads.skip(1).cut_reply())),
        ("a data file is short", (".parquet", |reads| reads.rewrite_bytes(|body| body.slice(..body.len() / 2)))),
        ("a data file is missing", (".parquet", |reads| reads.fail(404))),
        ("a manifest breaks off", (".avro", |reads| reads.cut_reply())),
        ("a manifest is short", (".avro", |reads| reads.skip(1).rewrite_bytes(|body| body.slice(..body.len() - 20)))),
        ("the store goes away", ("", |reads| reads.skip(3).hang_up())),
    ];
    for_each(cases, async |(ending, inject)| {
        let mut world = World::new().await;
        let store = ObjectStore::start(&mut world).await;
        let mut scene = Scene::on(world).await;
        scene.table.row_group_size = 100;
        let first = scene.replica().await;
        scene.commit(&docs(1..=200), &[]).await;
        scene.publish(&docs(201..=400), &[]).await;
        first.terminate().await;

        // A replica with nothing in its caches goes over every row, and removes what it does not meet.
        scene.edit_spec(DOCS, json!({"chunking": {"max_chars": 50}})).await;
        let key = scene.change(&docs([401]), &[]).await;
        inject(store.on(move |request| request.path.ends_with(ending)));
        scene.replica().await;
        scene.waiting(&key, "StorageUnavailable").await;
        scene.assert_holds(DOCS, &docs(1..=400)).await;

        store.heal();
        scene.completed(&key).await;
        scene.assert_ends_equal().await;
        assert_eq!(scene.embedder.texts().len(), 401);
    })
    .await;
}
