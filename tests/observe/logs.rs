use icesync_testkit::{Replica, Request, World, eventually};
use serde_json::{Value, json};

use super::three_articles;

async fn lines_until(replica: &Replica, message: &str) -> Vec<Value> {
    eventually(message, || async { replica.log().contains(message) }).await;
    let log = replica.log();
    log.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[tokio::test]
async fn every_line_about_work_has_its_job_and_collection_and_none_has_a_rows_text() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let replica = world.replica().await;
    world.proxy.on(Request::writes_records).times(1).drop_reply();
    world.sync("db.articles", snapshot).await;
    world.attempt("db.articles", 7).await;
    world.finished(&world.submit_with("db.articles", 8, "not JSON").await).await;

    let lines = lines_until(&replica, "db.articles/8").await;
    let about = |job: &str| -> Vec<_> {
        let lines = lines.iter().filter(|line| line["job"] == format!("db.articles/{job}"));
        lines.inspect(|line| assert_eq!(line["collection"], "articles")).map(|line| &line["message"]).collect()
    };
    let synced = about(&snapshot.to_string());
    assert!(synced.contains(&&json!("will try again")) && synced.contains(&&json!("synced")), "{synced:?}");
    assert_eq!([about("7"), about("8")], [["the job failed"]; 2]);
    for line in &lines {
        assert!(line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok() && line["level"].is_string());
        let is_about_the_replica =
            ["started", "leader", "etcd"].iter().any(|it| line["message"].to_string().contains(it));
        assert_eq!(line["collection"].is_null(), is_about_the_replica, "{line}");
    }
    let summary = lines.iter().find(|line| line["message"] == "synced").unwrap();
    assert_eq!((&summary["snapshot"], &summary["texts_embedded"]), (&json!(snapshot.to_string()), &json!(3)));
    assert!(!replica.log().contains("Body"));
}

#[tokio::test]
async fn a_quiet_text_log_has_them_too_and_each_only_once() {
    let mut world = World::new().await;
    world.env.push(("RUST_LOG".into(), "icesync=error".into()));
    let (_, snapshot) = three_articles(&world, json!({"metadata": ["no\nsuch"]})).await;
    let replica = world.replica_with(json!({"log_format": "text"})).await;
    world.attempt("db.articles", snapshot).await;

    let log = replica.log();
    assert_eq!((log.lines().count(), log.matches("job=").count()), (1, 1), "{log}");
    assert!(log.contains(&format!("ERROR stalled collection=\"articles\" job=\"db.articles/{snapshot}\"")), "{log}");
}
