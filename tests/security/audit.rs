//! The audit log tells of every change to a record, before it is made.

use std::path::Path;

use icesync_testkit::{Records, Request};
use serde_json::{Value, json};

use crate::faults::scene::{DOCS, Scene, doc, docs, edition, moved};

fn entries(file: &Path) -> Vec<Value> {
    std::fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn each_change_has_one_line_with_its_hashes_snapshot_and_job_and_no_text() {
    let mut scene = Scene::new().await;
    let file = scene.folder.path().join("audit.jsonl");
    std::fs::write(&file, "{\"earlier\": true}\n").unwrap();
    scene.replica_with(json!({"audit_log": file})).await;
    let long = doc(4, "The first chunk of a long row. The second chunk of a long row.", "red");
    let commits = [
        ([docs(1..=3), vec![long]].concat(), vec![], "create 1, create 2, create 3, create 4, create 4#1"),
        (
            [edition("second", [1, 4]), moved(docs([3]))].concat(),
            vec![2],
            "update 1, delete 2, update 3, update 4, delete 4#1",
        ),
        (edition("second", [1]), vec![], ""),
    ];
    let (mut before, mut seen) = (Records::new(), 1);
    for (put, deleted, changes) in commits {
        scene.publish(&put, &deleted).await;
        let (after, mut lines) = (scene.database.records(DOCS).await, entries(&file).split_off(seen));
        let line = |change: &str| {
            let (action, id) = change.split_once(' ').unwrap();
            let hash = |records: &Records| records.get(id).map(|record| record.metadata["icesync:hash"].clone());
            json!({
                "action": action, "collection": DOCS, "id": id, "hash": hash(&after), "old_hash": hash(&before),
                "snapshot": scene.head().to_string(), "job": format!("db.docs/{}", scene.head()),
            })
        };
        lines.sort_by_key(|line| line["id"].as_str().unwrap().to_owned());
        for line in &mut lines {
            line.as_object_mut().unwrap().remove("at").unwrap().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        }
        assert_eq!(lines, changes.split_terminator(", ").map(line).collect::<Vec<_>>());
        (before, seen) = (after, seen + lines.len());
    }
    assert_eq!(entries(&file)[0], json!({"earlier": true}));
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn no_record_changes_before_its_line_is_written_and_the_file_may_be_rotated() {
    let mut scene = Scene::new().await;
    let folder = scene.folder.path().join("logs");
    let file = folder.join("audit.jsonl");
    scene.replica_with(json!({"audit_log": file})).await;
    let key = scene.change(&docs([1]), &[]).await;
    scene.waiting(&key, "InvalidConfig").await;
    assert!(!scene.proxy.requests().iter().any(Request::writes_records));

    let write = scene.proxy.on(Request::writes_records).hold();
    std::fs::create_dir(&folder).unwrap();
    write.hit().await;
    assert_eq!(entries(&file)[0]["id"], "1");
    write.lift();
    scene.completed(&key).await;

    std::fs::rename(&file, folder.join("audit.jsonl.1")).unwrap();
    scene.publish(&docs([2]), &[]).await;
    assert_eq!(entries(&file).iter().map(|line| &line["id"]).collect::<Vec<_>>(), ["2"]);
    scene.assert_ends_equal().await;
}
