//! Membership, leadership, claims and takeover.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use icesync_testkit::{History, Proxy, Request, Step, World, articles, eventually};
use rand::prelude::*;
use serde_json::{Value, json};

fn lease(ttl: &str) -> Value {
    json!({"etcd": {"lease_ttl": ttl}})
}

async fn members(world: &World) -> Vec<Value> {
    world.keys.list("members/").await.into_values().map(|member| member["node"].clone()).collect()
}

#[tokio::test]
async fn when_the_leader_dies_another_member_leads_and_jobs_go_on() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    let first = world.replica_with(lease("3s")).await;
    assert_eq!(world.leader().await.name, first.name);
    let second = world.replica().await;
    assert_eq!(members(&world).await.len(), 2);

    first.kill();
    world.sync("db.articles", table.append(articles(1..=3)).await).await;
    assert_eq!(world.leader().await.name, second.name);
    assert_eq!(members(&world).await, [second.name]);
}

#[tokio::test]
async fn a_dead_replicas_job_is_taken_over() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    let first = world.replica_with(lease("3s")).await;
    let hold = world.embedder.always().times(1).hold();
    let key = world.submit("db.articles", snapshot).await;
    hold.hit().await;
    let job = world.job(&key).await;
    assert_eq!((job.status(), &job["processing_node"]), ("PROCESSING", &json!(first.name)));
    assert_eq!(world.claimant("db.articles").await.name, first.name);

    first.kill();
    let second = world.replica().await;
    assert_eq!(world.completed(&key).await["processing_node"], second.name);
    world.assert_holds("db.articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn sigterm_hands_everything_over_without_waiting_for_the_lease() {
    let world = World::new().await;
    let snapshot = world.articles("db.articles").await.append(articles(1..=3)).await;
    let first = world.replica_with(lease("1h")).await;
    world.leader().await;
    let hold = world.embedder.always().times(1).hold();
    let key = world.submit("db.articles", snapshot).await;
    hold.hit().await;
    let second = world.replica().await;

    assert!(first.terminate().await.success());
    assert_eq!(members(&world).await, [second.name.as_str()]);
    assert_eq!(world.leader().await.name, second.name);
    assert_eq!(world.completed(&key).await["processing_node"], second.name);
    world.assert_holds("db.articles", &articles(1..=3)).await;
}

#[tokio::test]
async fn an_attempt_is_recorded_in_the_state_and_the_stamp_before_its_first_write() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    world.replica().await;
    let first = table.append(articles([1])).await.to_string();
    world.sync("db.articles", &first).await;
    let hold = world.proxy.on(Request::writes_records).hold();
    let second = table.append(articles([2])).await.to_string();
    let key = world.submit("db.articles", &second).await;
    hold.hit().await;

    let state = world.state("db.articles").await;
    assert_eq!((&state["snapshot"], &state["attempts"][0]["snapshot"]), (&json!(first), &json!(second)));
    let stamp = &world.database.collection("db.articles").await.unwrap()["metadata"];
    assert_eq!(stamp["icesync:snapshot"], first);
    assert!(stamp.to_string().contains(&second), "{stamp}");

    hold.lift();
    world.completed(&key).await;
    let state = world.state("db.articles").await;
    assert_eq!((&state["snapshot"], &state["attempts"]), (&json!(second), &json!([])));
}

#[tokio::test]
async fn rows_that_a_dead_attempt_added_and_the_next_snapshot_removed_do_not_stay() {
    let world = World::new().await;
    let table = world.articles("db.articles").await;
    let first = world.replica_with(lease("3s")).await;
    world.sync("db.articles", table.append(articles([1])).await).await;
    let hold = world.proxy.on(Request::writes_records).times(1).hold_reply();
    let key = world.submit("db.articles", table.append(articles([2])).await).await;
    hold.hit().await;
    first.kill();
    assert_eq!(world.database.ids("db.articles").await, ["1", "2"]);

    world.keys.delete(&key).await;
    let next = world.submit("db.articles", table.delete("id = 2").await).await;
    world.replica().await;
    world.completed(&next).await;
    world.assert_holds("db.articles", &articles([1])).await;
}

#[tokio::test]
async fn collections_run_side_by_side() {
    let world = World::new().await;
    let slow = world.articles("db.slow").await.append(articles([1])).await;
    let quick = world.articles("db.quick").await.append(articles([2])).await;
    world.replica().await;
    let hold = world.proxy.on(Request::writes_records).times(1).hold();
    let key = world.submit("db.slow", slow).await;
    hold.hit().await;

    world.sync("db.quick", quick).await;
    assert_eq!(world.job(&key).await.status(), "PROCESSING");
}

/// A write to Chroma: who sent it, to which collection's UUID, and the claims in etcd as it passed.
type Write = (String, String, BTreeMap<String, Value>);

/// Starts a replica behind a proxy of its own, which notes each of its writes.
async fn watched_replica(world: &World, name: &'static str, writes: Arc<Mutex<Vec<Write>>>) -> Proxy {
    let (proxy, keys) = (Proxy::start(&world.chroma.url()).await, world.keys.clone());
    proxy.on(|request| request.writes() && request.collection().is_some()).before(move |request| {
        let (keys, writes) = (keys.clone(), writes.clone());
        async move {
            let claims = keys.list("claims/").await;
            writes.lock().unwrap().push((name.into(), request.collection().unwrap().into(), claims));
        }
    });
    let chroma = json!({"url": proxy.url()});
    world.replica_with(json!({"node": name, "chroma": chroma, "concurrency": 2, "etcd": {"lease_ttl": "1m"}})).await;
    proxy
}

#[tokio::test]
async fn three_replicas_finish_200_shuffled_jobs_and_no_collection_is_held_by_two() {
    let world = World::new().await;
    let (mut histories, mut jobs) = (Vec::new(), Vec::new());
    for seed in 0..10 {
        let mut history = History::new(&world.catalog, &format!("db.table{seed}"), 2, seed).await;
        for step in [Step::Upsert, Step::Delete, Step::Upsert].into_iter().cycle().take(19) {
            history.take(step).await;
        }
        world.spec(&history.table.name, history.spec()).await;
        jobs.extend(history.table.snapshots().into_iter().map(|snapshot| (history.table.name.clone(), snapshot)));
        histories.push(history);
    }
    assert_eq!(jobs.len(), 200);
    jobs.shuffle(&mut StdRng::seed_from_u64(0));
    let writes = Arc::default();
    let replicas = ["a", "b", "c"].map(|name| watched_replica(&world, name, Arc::clone(&writes)));
    let _proxies = futures::future::join_all(replicas).await;

    // In waves, or nearly all of them would collapse into ten runs.
    for wave in jobs.chunks(20) {
        let keys = futures::future::join_all(wave.iter().map(|(table, snapshot)| world.submit(table, snapshot))).await;
        world.completed(&keys[0]).await;
    }
    for (table, snapshot) in &jobs {
        world.completed(&format!("jobs/{table}/{snapshot}")).await;
    }
    eventually("every claim to be released", || async { world.keys.list("claims/").await.is_empty() }).await;

    let mut names = BTreeMap::new();
    for history in &histories {
        let name = &history.table.name;
        assert_eq!(world.state(name).await["snapshot"], history.head().to_string());
        world.assert_holds(name, history.rows()).await;
        names.insert(world.database.collection(name).await.unwrap()["id"].as_str().unwrap().to_owned(), name);
    }
    let mut writers = BTreeSet::new();
    for (replica, uuid, claims) in std::mem::take(&mut *writes.lock().unwrap()) {
        let holder = claims.get(names[&uuid]).map(|claim| &claim["node"]);
        assert_eq!(holder, Some(&json!(replica)), "a write to {} came without its claim", names[&uuid]);
        writers.insert(replica);
    }
    assert!(writers.len() > 1, "only {writers:?} worked");
    let mut holders = BTreeMap::new();
    for change in world.keys.history().await.into_iter().filter(|change| change.key.starts_with("claims/")) {
        match change.value {
            Some(claim) => assert_eq!(*holders.entry(change.key).or_insert(claim["node"].clone()), claim["node"]),
            None => drop(holders.remove(&change.key)),
        }
    }
}
