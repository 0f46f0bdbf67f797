//! A broken embedder costs no record, and holds up no delete and no change of access.

use icesync_testkit::{Rule, When};
use serde_json::{Value, json};

use super::scene::{DOCS, Inject, Scene, bodies, docs, edition, for_each, moved};

fn entries(reply: &mut Value) -> &mut Vec<Value> {
    reply["data"].as_array_mut().unwrap()
}

fn answer_all_with(calls: When, embedding: Value) -> Rule {
    calls.rewrite(move |reply| entries(reply).iter_mut().for_each(|entry| entry["embedding"] = embedding.clone()))
}

#[tokio::test]
async fn deletes_and_changes_of_access_pass_a_broken_embedder_and_no_other_record_goes() {
    let cases: [(&str, Inject); 9] = [
        ("down", |calls| calls.hang_up()),
        ("throttling", |calls| calls.throttle(2)),
        ("timing out", |calls| calls.hold()),
        ("failing", |calls| calls.fail(500)),
        ("refusing everything", |calls| calls.fail(400)),
        ("refusing the key", |calls| calls.fail(401)),
        ("too few vectors", |calls| calls.rewrite(|reply| drop(entries(reply).pop()))),
        // Eight times NaN, in base64.
        ("not finite", |calls| answer_all_with(calls, format!("{}8=", "/".repeat(42)).into())),
        ("wrong size", |calls| answer_all_with(calls, json!([0.6, 0.8]))),
    ];
    for_each(cases, async |inject| {
        let mut scene = Scene::new().await;
        scene.replica_with(json!({"embedders": {"default": {"timeout": "3s"}}})).await;
        scene.publish(&docs(1..=8), &[]).await;
        let fault = inject(scene.embedder.always());

        // Row 3 has a new text for new readers, so neither may the old readers see it nor the new ones its old text.
        let put = [moved(docs([2])), moved(edition("second", [3])), edition("second", 4..=9)].concat();
        let first = scene.change(&put, &[1]).await;
        fault.hit().await;
        scene.converges(DOCS, &[moved(docs([2])), docs(4..=8)].concat()).await;
        let second = scene.change(&moved(edition("second", [5])), &[4]).await;
        let meanwhile = [moved(docs([2])), docs(6..=8)].concat();
        scene.converges(DOCS, &meanwhile).await;
        assert_ne!(scene.job(&first).await.status(), "COMPLETED");
        assert_eq!(scene.dead_letters().await, [""; 0]);

        fault.lift();
        scene.settle().await;
        scene.request("retry").await;
        scene.completed(&first).await;
        scene.completed(&second).await;
        scene.assert_ends_equal().await;
    })
    .await;
}

#[tokio::test]
async fn vectors_that_come_in_another_order_reach_their_own_rows() {
    let mut scene = Scene::new().await;
    scene.replica().await;
    scene.embedder.always().rewrite(|reply| entries(reply).reverse());
    scene.publish(&docs(1..=100), &[]).await;
    assert!(scene.embedder.requests().iter().any(|request| request.texts().len() > 1));
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn refused_texts_are_set_aside_their_letters_are_capped_and_a_retry_brings_them_back() {
    let mut scene = Scene::new().await;
    scene.replica_with(json!({"max_dead_letters": 3})).await;
    scene.publish(&docs(1..=10), &[]).await;
    scene.embedder.on(|request| request.contains("banned")).fail(400);

    let job = scene.publish(&[edition("banned", 1..=6), edition("second", 7..=9)].concat(), &[]).await;
    assert_eq!((job.count("rows_set_aside"), scene.dead_letters().await.len()), (6, 3));
    scene.assert_holds(DOCS, &[edition("second", 7..=9), docs([10])].concat()).await;

    // A letter goes with its row.
    let listed: i64 = scene.dead_letters().await[0].parse().unwrap();
    assert_eq!(scene.publish(&[], &[listed]).await.count("rows_set_aside"), 5);
    assert_eq!(scene.dead_letters().await.len(), 2);

    scene.embedder.heal();
    scene.embedder.take_texts();
    scene.request("retry").await;
    assert_eq!(scene.embedder.texts(), bodies(&edition("banned", (1..=6).filter(|id| *id != listed))));
    assert_eq!(scene.dead_letters().await, [""; 0]);
    scene.assert_ends_equal().await;
}
