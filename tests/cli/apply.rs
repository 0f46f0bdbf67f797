//! `apply`, `submit` and `jobs`.

use icesync_testkit::{Output, World, articles};
use serde_json::json;

use super::{assert_says, each, run, spec, synced, write};

const CLEAN: &str = "collection: articles\ntable: db.articles\ntext: [body]\nchunking:\n  max_chars: 50\n";

#[tokio::test]
async fn apply_syncs_and_says_what_it_changed() {
    let world = World::new().await;
    world.articles("db.articles").await.append(articles(1..=5)).await;
    world.replica().await;
    write(&world, "a.yaml", CLEAN);
    let created = run(&world, "apply a.yaml --wait", 0).await;
    assert_says(&created.stdout, &["articles: spec created", "5 rows changed, 5 texts embedded"]);
    world.assert_holds("articles", &articles(1..=5)).await;

    write(&world, "a.yaml", format!("{CLEAN}metadata: [views]\n"));
    let changed = &run(&world, "apply -f a.yaml --wait --json", 0).await.json()[0];
    assert_eq!([&changed["spec"], &changed["result"]], ["changed", "completed"]);
    assert_eq!(changed["changed_fields"], json!(["metadata"]));
    world.assert_holds("articles", &articles(1..=5)).await;
    assert_eq!(world.embedder.texts().len(), 5);
}

#[tokio::test]
async fn a_file_as_people_save_it_is_the_same_spec_and_is_not_written_again() {
    let world = World::new().await;
    write(&world, "a.yaml", CLEAN);
    assert_says(&run(&world, "apply a.yaml", 0).await.stderr, &["no replica is running"]);
    assert_eq!(world.keys.get("specs/articles").await.unwrap()["chunking"]["max_chars"], 50);
    let variants = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("---\n# Ours.\n{}\n\n", CLEAN.replace("50", "\"50\"").replace("[body]", "body")),
        "\u{feff}{\r\n\t\"collection\": \"articles\", \"table\": \"db.articles\", \"text\": [\"body\"],\r\n\t\
         \"chunking\": {\"max_chars\": 50}\r\n}"
            .into(),
    ];
    for variant in variants {
        write(&world, "a.yaml", &variant);
        assert_eq!(run(&world, "apply a.yaml --json", 0).await.json()[0]["spec"], "unchanged", "{variant}");
    }
    let icesync = world.command(&["apply", "-"], json!({}));
    let mut piped = std::process::Command::new("sh");
    piped.args(["-c", r#"cat a.yaml | "$@""#, "sh"]).arg(icesync.get_program()).args(icesync.get_args());
    piped.current_dir(world.folder.path());
    assert_says(&Output::of(piped).await.exits(0).stdout, &["spec unchanged"]);
    assert_eq!(world.keys.history().await.iter().filter(|change| change.key == "specs/articles").count(), 1);
}

#[tokio::test]
async fn one_bad_spec_keeps_all_from_being_written() {
    let world = World::new().await;
    for (second, said) in [
        ("collection: two\ntable: db.b\nfliter: x", "did you mean `filter`"),
        ("table: db.b", "`collection` is missing"),
        (CLEAN, "two specs for `articles`"),
    ] {
        write(&world, "a.yaml", format!("{CLEAN}---\n{second}"));
        assert_says(&run(&world, "apply a.yaml", 2).await.stderr, &[said]);
    }
    assert_says(&run(&world, "apply absent.yaml", 2).await.stderr, &["absent.yaml"]);
    assert!(world.keys.list("").await.is_empty());
}

#[tokio::test]
async fn submit_puts_the_key_that_etcdctl_would_and_refuses_what_cannot_run() {
    let world = World::new().await;
    run(&world, "submit db.a -9007199254740993 --collection abc --depends-on db.b/7", 0).await;
    run(&world, "submit db.a", 0).await;
    assert_says(&run(&world, "submit db.a/7", 2).await.stderr, &["namespace.name"]);
    assert_says(&run(&world, "submit db.a 8 --depends-on db.b", 2).await.stderr, &["depends_on"]);
    let expected = json!({"db.a/-9007199254740993/abc": {"depends_on": ["db.b/7"]}, "db.a/main": {}});
    assert_eq!(json!(world.keys.list("jobs/").await), expected);
    assert_eq!(run(&world, "submit db.a --wait --timeout 200ms --json", 3).await.json()["result"], "timeout");
}

#[tokio::test]
async fn submit_waits_for_its_job_and_jobs_lists_it() {
    let world = World::new().await;
    let table = synced(&world, spec()).await;
    let snapshot = table.append(json!([{"id": 11, "body": "New."}, {"body": "It has no key."}])).await;
    let done = run(&world, &format!("submit db.articles {snapshot} --wait --json"), 0).await.json();
    assert_eq!(done["job"]["results"]["articles"]["snapshot"], snapshot.to_string());
    run(&world, "submit db.articles --wait --max-set-aside 0", 4).await;
    assert_says(&run(&world, "submit db.articles 7 --wait", 1).await.stdout, &["has no snapshot 7"]);

    let newest = ["db.articles/7".into(), "db.articles/main".into(), format!("db.articles/{snapshot}")];
    assert_eq!(each(&run(&world, "jobs articles -n 3 --json", 0).await.json(), "id"), json!(newest));
    assert_eq!(run(&world, "jobs db.other --json", 0).await.json(), json!([]));
    let failed = run(&world, "jobs db.articles --status failed", 0).await.stdout;
    assert_says(&failed, &["db.articles/7 FAILED UnknownSnapshot", "has no snapshot 7"]);
    assert!(!failed.contains("COMPLETED"), "{failed}");
}
