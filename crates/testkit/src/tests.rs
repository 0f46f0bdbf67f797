//! The harness does to real servers what the tests that stand on it believe it does.

use serde_json::{Value, json};

use crate::tls::http_client;
use crate::*;

async fn embed(embedder: &Embedder, text: &str) -> reqwest::Result<Value> {
    let request = http_client().post(embedder.url() + "/v1/embeddings").json(&json!({"model": "m-3", "input": [text]}));
    request.send().await?.error_for_status()?.json().await
}

#[tokio::test]
async fn each_fault_reaches_the_server_or_not_as_its_name_says() {
    let embedder = Embedder::start().await;
    let failures = embedder.always().skip(1).times(1).fail(503);
    embedder.on(|request| request.contains("hung up")).hang_up();
    embedder.on(|request| request.contains("dropped")).drop_reply();
    embedder.on(|request| request.contains("cut")).cut_reply();
    embedder.on(|request| request.contains("edited")).rewrite(|reply| reply["data"] = json!([]));

    assert_eq!(embed(&embedder, "first").await.unwrap()["data"][0]["embedding"], json!(vector("m-3", "first")));
    assert_eq!(embed(&embedder, "failed").await.unwrap_err().status().unwrap(), 503);
    assert!(embed(&embedder, "hung up").await.unwrap_err().is_request());
    assert!(embed(&embedder, "dropped").await.unwrap_err().is_request());
    assert!(embed(&embedder, "cut").await.unwrap_err().is_decode());
    assert_eq!(embed(&embedder, "edited").await.unwrap()["data"], json!([]));
    assert_eq!(embedder.texts(), ["cut", "dropped", "edited", "first"]);
    assert_eq!((failures.hits(), embedder.requests().len()), (1, 6));
}

#[tokio::test]
async fn a_held_request_lands_after_its_sender_has_gone() {
    let embedder = Embedder::start().await;
    let hold = embedder.always().hold();
    tokio::select! {
        reply = embed(&embedder, "late") => panic!("it was answered: {reply:?}"),
        () = hold.hit() => assert_eq!(embedder.texts(), [""; 0]),
    }
    hold.release().await;
    assert_eq!(embedder.texts(), ["late"]);
}

#[tokio::test]
async fn a_tls_proxy_is_trusted_only_through_its_authority() {
    let (embedder, certificates) = (Embedder::start().await, Certificates::generate());
    let proxy = Proxy::start_tls(&embedder.url(), &certificates).await;
    assert!(http_client().get(proxy.url()).send().await.is_err());
    let authority = reqwest::Certificate::from_pem(&std::fs::read(&certificates.ca).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    assert_eq!(client.get(proxy.url()).send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn a_secured_cluster_survives_its_leader_and_goes_back_to_a_backup() {
    let options = EtcdOptions { nodes: 3, tls: true, password: Some("sesame".into()), ..EtcdOptions::default() };
    let etcd = Etcd::with(options).await;
    let keys = Keys::new(etcd.clone()).await;
    keys.put("a", 1).await;
    let backup = etcd.snapshot().await;

    let leader = etcd.leader().await;
    etcd.stop(leader);
    assert_ne!(etcd.leader().await, leader);
    keys.delete("a").await;
    let history: Vec<_> = keys.history().await.into_iter().map(|change| (change.key, change.value)).collect();
    assert_eq!(history, [("a".into(), Some(json!(1))), ("a".into(), None)]);

    etcd.restore(&backup).await;
    assert_eq!(keys.get("a").await, Some(json!(1)));
}

#[tokio::test]
async fn chroma_goes_back_to_a_backup() {
    let chroma = Chroma::private().await;
    let database = Database::create(&chroma).await;
    database.create_collection("docs", json!({})).await;
    database.post("docs", "add", json!({"ids": ["kept"], "embeddings": [[1.0, 0.0]]})).await;
    let backup = chroma.backup().await;
    database.post("docs", "add", json!({"ids": ["lost"], "embeddings": [[0.0, 1.0]]})).await;
    assert_eq!(database.ids("docs").await, ["kept", "lost"]);

    chroma.restore(&backup).await;
    assert_eq!(database.ids("docs").await, ["kept"]);
}

#[tokio::test]
async fn pyiceberg_reads_back_every_type_that_it_is_given() {
    let columns = "id long key, on boolean, score double, price decimal(9,2), day date, time time, at timestamp, \
                   zoned timestamptz, token uuid, blob binary, tags list<string>, sizes map<string, int>, \
                   author struct<name string, born date>";
    let table = PyTable::create(&SqlCatalog::new().await, "a.b.typed", columns).await;
    let written = rows(json!([{
        "id": 1, "on": true, "score": "NaN", "price": "1.50", "day": "2024-03-23", "time": "03:26:37.684283",
        "at": "2024-03-23T03:26:37", "zoned": "2024-03-23T03:26:37+00:00", "blob": "00ff", "tags": ["a", null],
        "token": "00000000-0000-0000-0000-000000000001", "sizes": {"s": 1}, "author": {"name": "Zoë", "born": null},
    }]));
    table.append(&written).await;
    assert_eq!(table.rows().await, written);
}

#[tokio::test]
async fn pyiceberg_edits_branches_and_rolls_back() {
    let table = PyTable::create(&SqlCatalog::new().await, "db.notes", "id long, body string").await;
    let first = table.append(json!([{"id": 1, "body": "one"}, {"id": 2, "body": "two"}])).await;
    let second = table.upsert(json!([{"id": 2, "body": "deux"}])).await;
    let audit = table.branch("audit", table.delete("id = 1").await).await;
    audit.update("id = 2", json!({"body": "zwei"})).await;
    assert_eq!(table.rows().await, rows(json!([{"id": 2, "body": "deux"}])));
    assert_eq!(audit.rows().await, rows(json!([{"id": 2, "body": "zwei"}])));

    table.rollback(first).await;
    table.expire(&[second]).await;
    table.rename_column("body", "text").await;
    table.add_columns("lang string").await;
    table.drop_column("id").await;
    assert_eq!(table.head().await, first);
    assert_eq!(table.rows().await, rows(json!([{"text": "one", "lang": null}, {"text": "two", "lang": null}])));
}
