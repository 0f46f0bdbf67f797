//! Rate limits, size limits, quotas, long backfills, and what etcd has to hold meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use icesync_testkit::{Chroma, Etcd, Request, RustTable, World, eventually, rows};
use serde_json::{Value, json};

use super::scene::{DOCS, Scene, bodies, docs, edition, for_each, moved, short_lease};

async fn first_ids<const N: usize>(scene: &Scene) -> [i64; N] {
    eventually("the first records", || async { scene.database.ids(DOCS).await.len() >= N }).await;
    let ids = scene.database.ids(DOCS).await;
    std::array::from_fn(|index| ids[index].parse().unwrap())
}

#[tokio::test]
async fn a_slow_backfill_keeps_its_rate_lets_deletes_and_access_through_and_resumes_after_a_crash() {
    // Either limit allows at most 10 texts a second, since each has at least 6 tokens.
    let limits = [("requests", json!({"requests_per_minute": 120})), ("tokens", json!({"tokens_per_minute": 3600}))];
    for_each(limits, async |mut limit| {
        let mut scene = Scene::new().await;
        let (started, mut slow) = (Instant::now(), short_lease());
        limit["batch_size"] = 5.into();
        slow["embedders"]["default"] = limit;
        let replica = scene.replica_with(slow).await;
        let backfill = scene.change(&docs(1..=2500), &[]).await;
        let first = scene.head();

        let [deleted, regrouped] = first_ids(&scene).await;
        let next = scene.change(&moved(docs([regrouped, 2499])), &[deleted, 2500]).await;
        eventually("the delete and the change of access", || async {
            let records = scene.database.records(DOCS).await;
            !records.contains_key(&deleted.to_string()) && records[&regrouped.to_string()].metadata["team"] == "blue"
        })
        .await;
        assert!(!scene.job(&backfill).await.is_finished());
        replica.kill();
        let texts = scene.embedder.texts().len();
        assert!(texts <= 5 + 10 * (started.elapsed().as_secs() as usize + 1), "{texts} texts are past the limit");

        scene.keys.wait_absent("claims/docs").await;
        scene.table.expire(&[first]).await;
        let (done, mut missing) = (scene.database.records(DOCS).await, scene.rows());
        missing.retain(|row| !done.contains_key(&row["id"].to_string()));
        scene.embedder.take_texts();
        scene.replica().await;
        scene.completed(&backfill).await;
        scene.completed(&next).await;
        assert_eq!(scene.embedder.texts(), bodies(&missing));
        scene.assert_ends_equal().await;
    })
    .await;
}

#[tokio::test]
async fn among_thousands_of_new_texts_a_delete_does_not_wait_for_a_silent_embedder() {
    let mut scene = Scene::new().await;
    scene.replica_with(json!({"embedders": {"default": {"timeout": "1h"}}})).await;
    scene.publish(&docs(4001..=4003), &[]).await;
    let silence = scene.embedder.always().hold();
    let key = scene.change(&[docs(1..=3000), moved(docs([4002]))].concat(), &[4003]).await;
    scene.converges(DOCS, &[docs([4001]), moved(docs([4002]))].concat()).await;
    silence.lift();
    scene.completed(&key).await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn requests_that_are_refused_as_too_large_are_halved_until_they_fit() {
    let mut scene = Scene::new().await;
    scene.replica().await;
    let embedder = scene.embedder.on(|request| request.texts().len() > 5).fail(413);
    let chroma = scene.proxy.on(|request| request.writes_records() && request.ids().len() > 3).fail(413);
    scene.publish(&docs(1..=60), &[]).await;
    scene.publish(&moved(docs(1..=20)), &Vec::from_iter(21..=40)).await;
    assert!(embedder.hits() > 0 && chroma.hits() > 0);
    assert_eq!(scene.embedder.texts(), bodies(&docs(1..=60)));
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn a_single_node_gets_few_large_writes_and_a_bad_record_in_one_costs_only_its_own_row() {
    let mut scene = Scene::new().await;
    scene.replica().await;
    // Long enough for the other batches to gather behind a write, even on a busy machine.
    let slow = scene.proxy.on(Request::writes_records).delay(Duration::from_secs(2));
    scene.publish(&docs(1..=2400), &[]).await;
    let largest = scene.proxy.take_requests().iter().map(|request| request.ids().len()).max().unwrap();
    assert!((301..=1200).contains(&largest), "{largest}");
    scene.publish(&moved(docs(1..=2400)), &[]).await;
    let largest = scene.proxy.take_requests().iter().map(|request| request.ids().len()).max().unwrap();
    assert!((1201..=2400).contains(&largest), "{largest}");

    slow.lift();
    scene.proxy.on(|request| request.writes_vectors() && request.contains("row 3500.")).fail(422);
    scene.proxy.on(Request::writes_records).times(1).delay(Duration::from_secs(1));
    assert_eq!(scene.publish(&docs(2401..=3600), &[]).await.count("records_written"), 1199);
    assert_eq!(scene.dead_letters().await, ["3500"]);
    scene.assert_holds(DOCS, &[moved(docs(1..=2400)), docs(2401..3500), docs(3501..=3600)].concat()).await;
}

/// Whether a request is past one of Chroma Cloud's published quotas on size.
fn is_past_a_quota(request: &Request) -> bool {
    let body = request.json();
    let list = |name: &str| body[name].as_array().cloned().unwrap_or_default();
    let is_longer = |value: &Value, bytes| value.as_str().is_some_and(|text| text.len() > bytes);
    let is_oversized = |metadata: &Value, bytes| {
        let fields = metadata.as_object().cloned().unwrap_or_default();
        fields.len() > 32 || fields.iter().any(|(key, value)| key.len() > 36 || is_longer(value, bytes))
    };
    list("ids").len() > 300
        || body["limit"].as_u64().is_some_and(|limit| limit > 300)
        || list("ids").iter().any(|id| is_longer(id, 128))
        || list("documents").iter().any(|document| is_longer(document, 16 * 1024))
        || list("metadatas").iter().any(|metadata| is_oversized(metadata, 4096))
        || ["metadata", "new_metadata"].iter().any(|name| is_oversized(&body[name], 256))
}

#[tokio::test]
async fn the_defaults_fit_chroma_clouds_quotas() {
    let world = World::new().await;
    let mut table = RustTable::create(&world.catalog, "db.cloud", 2, "id string, body string").await;
    let mut all: Vec<_> = (0..3600).map(|id| json!({"id": id.to_string(), "body": format!("Body {id}.")})).collect();
    all.push(json!({"id": "long", "body": "A sentence of a long text. ".repeat(2000)}));
    let long_key = rows([json!({"id": "k".repeat(300), "body": "A long key."})]);
    world.spec("cloud", json!({"table": "db.cloud", "text": ["body"]})).await;
    world.replica_with(json!({"embedders": {"default": {"max_tokens": 100_000}}})).await;

    // What a distributed Chroma announces.
    world.proxy.on(|request| request.route() == "pre-flight-checks").rewrite(|it| it["max_batch_size"] = 1000.into());
    let quota = json!({"error": "ChromaError", "message": "Quota exceeded"});
    world.proxy.on(is_past_a_quota).answer(422, quota);
    let (under_way, most) = <(Arc<AtomicUsize>, Arc<AtomicUsize>)>::default();
    let noted = most.clone();
    world.proxy.on(Request::writes_records).before(move |_| {
        let under_way = under_way.clone();
        noted.fetch_max(under_way.fetch_add(1, SeqCst) + 1, SeqCst);
        async move {
            tokio::time::sleep(Duration::from_millis(300)).await;
            under_way.fetch_sub(1, SeqCst);
        }
    });
    table.append(&long_key).await;
    let all = rows(all);
    assert_eq!(world.sync("db.cloud", table.append(&all).await).await.count("rows_set_aside"), 0);
    assert!(world.database.records("cloud").await.values().any(|record| record.document == "A long key."));

    // With its history gone, the next sync has to list the collection to find what was deleted.
    let kept = &all[3000..];
    let head = table.begin().clear().add(kept).commit().await;
    table.expire(&table.snapshots()).await;
    world.sync("db.cloud", head).await;
    world.assert_holds("cloud", kept).await;
    assert!(!world.proxy.requests().iter().any(|request| request.writes() && is_past_a_quota(request)));
    assert!((1..=10).contains(&most.load(SeqCst)));
}

#[tokio::test]
async fn what_etcd_holds_stays_bounded_through_a_long_outage_and_shrinks_afterwards() {
    let mut scene = Scene::on(World::on(Etcd::private(1).await, Chroma::shared().await).await).await;
    scene.edit_spec(DOCS, json!({"follow": "100ms"})).await;
    scene.replica_with(json!({"retention": {"per_table": 3}, "etcd": {"compact_after": "1s"}})).await;
    scene.commit(&docs(1..=50), &[]).await;
    scene.converges(DOCS, &scene.rows()).await;

    // No job can finish, and each commit leaves a write of unknown outcome.
    scene.embedder.always().hang_up();
    for id in 1..=24 {
        scene.proxy.on(Request::writes_records).times(1).fail(502);
        scene.commit(&edition("second", [50]), &[id]).await;
        scene.converges(DOCS, &docs(id + 1..=50)).await;
    }
    let counts = async || {
        let mut counts = BTreeMap::<String, usize>::new();
        for key in scene.keys.list("").await.into_keys() {
            *counts.entry(key.split('/').next().unwrap().into()).or_default() += 1;
        }
        counts
    };
    let held = counts().await;
    assert!(held["jobs"] <= 20 && held["requests"] <= 20, "{held:?}");

    scene.embedder.heal();
    scene.assert_ends_equal().await;
    let at_rest = json!({"jobs": 3, "leader": 1, "members": 1, "specs": 1, "state": 1});
    eventually("finished jobs to be pruned", || async { json!(counts().await) == at_rest }).await;
    let revision = scene.keys.put("now", "").await;
    eventually("etcd's history to be discarded", || async { scene.etcd.compacted().await >= revision }).await;
}
