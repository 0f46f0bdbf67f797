//! Seeded random histories, job orders and interruptions, against a plain in-memory model.
//!
//! `SEEDS=100..200 make test ONLY=random_histories` tries other histories.

use std::ops::Range;

use icesync_testkit::{History, Replay, Replica, Request, Step, World, eventually};
use rand::prelude::*;
use serde_json::json;

const ROUNDS: usize = 12;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return default };
    let (start, end) = range.split_once("..").expect("SEEDS reads like 100..200");
    start.parse().unwrap()..end.parse().unwrap()
}

async fn history(world: &World, seed: u64) -> History {
    eprintln!("seed {seed}");
    History::new(&world.catalog, "db.random", (seed % 3 + 1) as u8, seed).await
}

/// Takes a few steps, and returns the heads that `main` had. A new table ends them: a spec can follow a rename only
/// once it has seen the column.
async fn advance(history: &mut History, random: &mut StdRng) -> Vec<i64> {
    let mut heads = Vec::new();
    for _ in 0..random.random_range(1..=4) {
        let step = history.step().await;
        eprintln!("{step:?} -> {}", history.head());
        heads.push(history.head());
        if step == Step::Recreate {
            break;
        }
    }
    heads
}

#[tokio::test]
async fn each_sync_of_a_random_history_is_exact_and_does_the_least() {
    for seed in seeds(0..6) {
        let (world, mut random) = (World::new().await, StdRng::seed_from_u64(seed));
        let mut history = history(&world, seed).await;
        let mut replay = Replay::new(&world, "random", history.spec()).await;
        world.replica().await;
        for _ in 0..ROUNDS {
            replay.sync(history.head(), history.rows()).await;
            advance(&mut history, &mut random).await;
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Interruption {
    Cancel,
    Terminate,
    Kill,
    LoseReply,
}

async fn replica(world: &World) -> Replica {
    world.replica_with(json!({"etcd": {"lease_ttl": "3s"}, "chroma": {"batch_size": 4}})).await
}

/// Starts a sync of the head and breaks it off after some of its writes, or lets it end if it has too few.
async fn interrupt(world: &World, running: &mut Replica, head: i64, random: &mut StdRng) {
    use Interruption::*;
    let how = *[Cancel, Cancel, Cancel, Terminate, Terminate, LoseReply, LoseReply, Kill].choose(random).unwrap();
    let passed = random.random_range(0..4);
    eprintln!("{how:?} after {passed} writes");
    let writes = world.proxy.on(Request::writes).skip(passed).times(1);
    let rule = if matches!(how, LoseReply) { writes.drop_reply() } else { writes.hold_reply() };
    let key = world.submit("db.random", head).await;
    eventually("the job to write or end", || async { rule.hits() > 0 || world.job(&key).await.is_finished() }).await;

    match how {
        Kill => running.kill(),
        Terminate => running.process.signal(icesync_testkit::Signal::SIGTERM),
        Cancel | LoseReply => {}
    }
    world.keys.delete(&key).await;
    rule.release().await;
    if matches!(how, Kill | Terminate) {
        running.exited().await;
        *running = replica(world).await;
    }
}

#[tokio::test]
async fn shuffled_jobs_and_interrupted_syncs_of_a_random_history_end_in_the_models_rows() {
    for seed in seeds(6..9) {
        let (world, mut random) = (World::new().await, StdRng::seed_from_u64(seed));
        let mut history = history(&world, seed).await;
        world.spec("random", history.spec()).await;
        let (mut running, mut heads) = (replica(&world).await, vec![history.head()]);
        for _ in 0..ROUNDS {
            // Every recent head, and one from any time.
            let mut snapshots = heads[heads.len().saturating_sub(5)..].to_vec();
            snapshots.extend(heads.choose(&mut random));
            snapshots.shuffle(&mut random);
            for snapshot in &snapshots {
                world.submit("db.random", snapshot).await;
            }
            for snapshot in snapshots {
                let job = world.finished(&format!("jobs/db.random/{snapshot}")).await;
                // Expiry and a new table can leave no trace that a snapshot was ever on the branch.
                let forgotten = job.reason() == "UnknownSnapshot"
                    && !history.table.ancestors("main").contains(&snapshot)
                    && history.steps.iter().any(|step| [Step::Expire, Step::Recreate].contains(step));
                assert!(job.status() == "COMPLETED" || forgotten, "{snapshot} is {job:?}");
            }
            world.assert_holds("random", history.rows()).await;
            assert_eq!(world.state("random").await["snapshot"], history.head().to_string());

            heads.extend(advance(&mut history, &mut random).await);
            while history.steps.last() != Some(&Step::Recreate) && random.random_bool(0.5) {
                interrupt(&world, &mut running, history.head(), &mut random).await;
                heads.extend(advance(&mut history, &mut random).await);
            }
        }
    }
}
