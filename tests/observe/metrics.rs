use std::collections::BTreeMap;

use icesync_testkit::{Replica, Request, World, articles, eventually_ok};
use jiff::Timestamp;
use serde_json::json;

use super::three_articles;

const AGE: &str = "oldest_unsynced_commit_age_seconds{articles}";

/// Values by name and label values, as in `jobs_total{failed}`.
type Samples = BTreeMap<String, f64>;

async fn scrape(replica: &Replica) -> Samples {
    let (_, text) = replica.get("/metrics").await;
    assert!(text.ends_with("\n# EOF\n") && text.matches("# EOF").count() == 1);
    let sample = |line: &str| {
        let (series, value) = line.strip_prefix("icesync_")?.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels = labels.split('"').skip(1).step_by(2).collect::<Vec<_>>().join(",");
        Some((format!("{name}{{{labels}}}"), value.parse().unwrap()))
    };
    text.lines().filter_map(sample).collect()
}

async fn scrape_when(replica: &Replica, check: impl Fn(&Samples) -> bool) -> Samples {
    eventually_ok("the metrics", || async {
        let samples = scrape(replica).await;
        if check(&samples) { Ok(samples) } else { Err(format!("{samples:#?}")) }
    })
    .await
}

async fn shows(replica: &Replica, expected: &[(&str, u32)]) -> Samples {
    scrape_when(replica, |it| expected.iter().all(|(name, value)| it.get(*name) == Some(&f64::from(*value)))).await
}

fn seconds_since(then: Timestamp) -> f64 {
    Timestamp::now().duration_since(then).as_secs_f64()
}

#[tokio::test]
async fn what_the_alerts_the_dashboard_and_the_manual_name_is_declared_before_it_has_a_series() {
    let world = World::new().await;
    let (_, text) = world.replica().await.get("/metrics").await;
    let declared: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let names = |text: &'static str| {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let names = words.filter(|word| word.starts_with("icesync_"));
        names.map(|name| name.trim_end_matches("_total").trim_end_matches("_bucket")).collect::<Vec<_>>()
    };
    let manual = names(include_str!("../../docs/observability.md"));
    let alerts = names(include_str!("../../deploy/helm/icesync/files/alerts.yaml"));
    let dashboard = names(include_str!("../../deploy/helm/icesync/files/dashboard.json"));
    for name in [&manual[..], &alerts, &dashboard].concat() {
        assert!(declared.contains(&name), "{name} is not exported");
    }
    for name in declared {
        assert!(manual.contains(&name), "{name} is not documented");
    }
}

#[tokio::test]
async fn the_age_is_that_of_the_oldest_commit_that_no_job_has_brought() {
    let world = World::new().await;
    let (table, first) = three_articles(&world, json!({})).await;
    let before = Timestamp::now();
    let second = table.append(articles([4])).await;
    let after = Timestamp::now();
    let third = table.append(articles([5])).await;
    let replica = world.replica().await;
    shows(&replica, &[("unsynced_commits{articles}", 3)]).await;

    world.sync("db.articles", first).await;
    let at_least = seconds_since(after);
    let samples = shows(&replica, &[("unsynced_commits{articles}", 2)]).await;
    assert!((at_least - 0.01..=seconds_since(before) + 0.01).contains(&samples[AGE]), "{samples:#?}");

    world.sync("db.articles", second).await;
    let samples = shows(&replica, &[("unsynced_commits{articles}", 1)]).await;
    assert!(samples[AGE] <= seconds_since(after) + 0.01);
    world.sync("db.articles", third).await;
    shows(&replica, &[(AGE, 0)]).await;

    table.rollback(second).await;
    scrape_when(&replica, |it| it[AGE] > 0.0).await;
    world.sync("db.articles", "main").await;
    shows(&replica, &[(AGE, 0), ("commit_to_searchable_seconds_count{}", 3)]).await;
}

#[tokio::test]
async fn commits_are_counted_when_the_synced_snapshot_has_expired_or_its_table_was_replaced() {
    let world = World::new().await;
    let (table, first) = three_articles(&world, json!({})).await;
    let replica = world.replica().await;
    world.sync("db.articles", first).await;
    replica.terminate().await;
    table.append(articles([4])).await;
    table.append(articles([5])).await;
    table.expire(&[first]).await;
    let replica = world.replica().await;
    shows(&replica, &[("unsynced_commits{articles}", 2)]).await;
    world.sync("db.articles", "main").await;
    shows(&replica, &[(AGE, 0)]).await;

    world.catalog.drop_table("db.articles").await;
    world.articles("db.articles").await;
    shows(&replica, &[("unsynced_commits{articles}", 1), ("stalled{articles}", 0)]).await;
    world.sync("db.articles", "main").await;
    shows(&replica, &[(AGE, 0)]).await;
}

#[tokio::test]
async fn a_table_that_cannot_be_read_does_not_look_fresh() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let replica = world.replica().await;
    world.sync("db.articles", snapshot).await;
    shows(&replica, &[(AGE, 0), ("stalled{articles}", 0)]).await;

    let location = world.catalog.metadata_location("db.articles").await;
    world.catalog.drop_table("db.articles").await;
    scrape_when(&replica, |it| it[AGE] > 0.0 && it["stalled{articles}"] == 1.0).await;
    world.catalog.set("db.articles", &location).await;
    shows(&replica, &[(AGE, 0), ("stalled{articles}", 0)]).await;
}

#[tokio::test]
async fn counters_agree_with_what_the_embedder_and_chroma_saw() {
    let world = World::new().await;
    let (table, snapshot) = three_articles(&world, json!({"metadata": ["views"]})).await;
    let replica = world.replica().await;
    world.sync("db.articles", snapshot).await;
    world.sync("db.articles", table.update("id = 1", json!({"views": 5})).await).await;
    world.sync("db.articles", table.delete("id = 2").await).await;
    world.attempt("db.articles", 7).await;

    assert_eq!((world.embedder.texts().len(), world.take_written_ids().len()), (3, 5));
    let expected = [
        ("texts_embedded_total{articles}", 3),
        ("texts_avoided_total{articles}", 1),
        ("tokens_total{articles}", 6),
        ("records_written_total{articles}", 4),
        ("records_deleted_total{articles}", 1),
        ("jobs_total{completed}", 3),
        ("jobs_total{failed}", 1),
        ("faults_total{ChromaUnavailable}", 0),
        ("commit_to_searchable_seconds_count{}", 3),
    ];
    shows(&replica, &expected).await;

    world.keys.delete("specs/articles").await;
    scrape_when(&replica, |it| it.keys().all(|name| !name.contains("articles"))).await;
}

#[tokio::test]
async fn gauges_show_backlog_dead_letters_drift_stalls_and_suspensions() {
    let world = World::new().await;
    let (table, _) = three_articles(&world, json!({})).await;
    let replica = world.replica().await;
    let snapshot = table.append(json!([{"body": "No key."}])).await;
    world.sync("db.articles", snapshot).await;
    world.database.post("articles", "delete", json!({"ids": ["1", "2"]})).await;
    let asked = Timestamp::now().as_second() as f64;
    world.keys.put("requests/articles/1", json!({"action": "repair"})).await;
    let samples = shows(&replica, &[("rows_set_aside{articles}", 1), ("drift_rows{articles}", 2)]).await;
    assert!(samples["last_verified_timestamp_seconds{articles}"] >= asked);

    world.spec("broken", json!({"table": "db.articles", "text": ["nothing"]})).await;
    world.attempt("db.articles", "main/broken").await;
    world.edit_spec("articles", json!({"suspend": true})).await;
    world.submit("db.articles", "main/articles").await;
    world.submit("db.articles", format!("{snapshot}/articles")).await;
    let expected = [
        ("suspended{articles}", 1),
        ("stalled{articles}", 0),
        ("backlog_jobs{articles}", 2),
        ("suspended{broken}", 0),
        ("stalled{broken}", 1),
        ("backlog_jobs{broken}", 0),
        ("faults_total{MissingColumn}", 1),
    ];
    shows(&replica, &expected).await;
}

#[tokio::test]
async fn the_gauges_come_from_the_leader_alone_and_move_with_it() {
    let world = World::new().await;
    three_articles(&world, json!({})).await;
    let first = world.replica().await;
    shows(&first, &[("leader{}", 1), ("unsynced_commits{articles}", 1)]).await;
    let second = world.replica().await;
    second.get("/").await;
    let samples = shows(&second, &[("leader{}", 0)]).await;
    assert!(samples.keys().all(|name| !name.contains("articles")), "{samples:#?}");

    first.terminate().await;
    shows(&second, &[("leader{}", 1), ("unsynced_commits{articles}", 1)]).await;
}

#[tokio::test]
async fn a_rebuild_shows_its_progress_its_cost_and_why_it_waits() {
    let world = World::new().await;
    let (table, _) = three_articles(&world, json!({"promote": "manual"})).await;
    let replica = world.replica().await;
    world.sync("db.articles", table.append(articles(4..=600)).await).await;
    let (ratio, texts) = ("rebuild_progress_ratio{articles}", "rebuild_texts_embedded{articles}");
    assert!(!scrape(&replica).await.contains_key(ratio));

    world.embedder.take_texts();
    let outage = world.proxy.on(Request::writes_vectors).skip(1).hang_up();
    world.edit_spec("articles", json!({"embedder": "other"})).await;
    let building = world.keys.wait("state/articles", |state| state["rebuild"]["message"].is_string()).await;
    shows(&replica, &[("rebuild_waiting{articles,HeldUp}", 1)]).await;
    world.edit_spec("articles", json!({"suspend": true})).await;
    world.keys.wait_absent("claims/articles/rebuild").await;
    let share = world.database.ids(building["rebuild"]["name"].as_str().unwrap()).await.len() as f64 / 600.0;
    let samples = shows(&replica, &[("rebuild_waiting{articles,Suspended}", 1)]).await;
    assert!(share > 0.0 && samples[ratio] == share, "{share} {samples:#?}");
    outage.lift();
    world.edit_spec("articles", json!({"suspend": false})).await;

    let samples = shows(&replica, &[("rebuild_waiting{articles,Promotion}", 1), (ratio, 1)]).await;
    // The suspension may have cut off the answer to a request.
    assert!((600.0..=world.embedder.texts().len() as f64).contains(&samples[texts]), "{samples:#?}");
    assert_eq!(samples["rebuild_tokens{articles}"], 2.0 * samples[texts]);
    let (_, page) = replica.get("/").await;
    for words in ["with other (cosine): 100%", "<code>icesync promote articles</code>"] {
        assert!(page.contains(words), "`{words}` is not in {page}");
    }

    world.keys.put("requests/articles/1", json!({"action": "promote"})).await;
    scrape_when(&replica, |it| it.keys().all(|name| !name.starts_with("rebuild"))).await;
    assert!(replica.get("/").await.1.contains("Can be rolled back for 23 h"));
}

#[tokio::test]
async fn a_rebuild_that_needs_a_person_says_so_while_the_live_collection_is_well() {
    let world = World::new().await;
    let (_, snapshot) = three_articles(&world, json!({})).await;
    let replica = world.replica().await;
    world.sync("db.articles", snapshot).await;
    world.embedder.on(|request| request.contains("second-12")).fail(401);
    world.edit_spec("articles", json!({"embedder": "other"})).await;

    let expected = [("rebuild_waiting{articles,Stalled}", 1), ("rebuild_progress_ratio{articles}", 0), (AGE, 0)];
    assert_eq!(shows(&replica, &expected).await["stalled{articles}"], 0.0);
    let (_, page) = replica.get("/").await;
    assert!(page.split_once("Waiting: ").is_some_and(|(_, why)| why.contains("401")), "{page}");
}
