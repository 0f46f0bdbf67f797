//! `make bench-takeover`: how long a collection is without a worker after its replica has gone.

use std::time::{Duration, Instant};

use icesync_testkit::{Request, Signal};

use super::scene::{DOCS, Scene, docs};

const TRIALS: u32 = 10;
/// How often a replica renews the default lease of 10 s.
const RENEWAL: Duration = Duration::from_secs(2);

/// From the signal until the other replica has claimed the collection, which also marks the job as its own.
async fn takeover(signal: Signal, in_a_write: bool, trial: u32) -> Duration {
    let mut scene = Scene::new().await;
    tokio::join!(scene.replica(), scene.replica());
    scene.publish(&docs([1]), &[]).await;
    let rule = match in_a_write {
        true => scene.proxy.on(Request::writes_records).times(1).hold_reply(),
        false => scene.embedder.always().times(1).hold(),
    };
    let key = scene.change(&docs([2]), &[]).await;
    rule.hit().await;
    let holder = scene.claimant(DOCS).await;
    // The trials are spread over the time between two renewals, which decides how much of the lease is left.
    tokio::time::sleep(RENEWAL * trial / TRIALS).await;

    let (signalled, exit) = (Instant::now(), holder.exited());
    holder.process.signal(signal);
    let taken = async {
        while scene.job(&key).await["processing_node"].as_str().is_none_or(|node| node == holder.name) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        signalled.elapsed()
    };
    let (_, taken) = tokio::join!(exit, taken);
    scene.completed(&key).await;
    rule.release().await;
    scene.assert_ends_equal().await;
    taken
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn bench_takeover() {
    println!("\n| Signal | The worker waits for | Least | Median | Most |\n|---|---|---|---|---|");
    for (signal, in_a_write) in [(Signal::SIGKILL, true), (Signal::SIGTERM, false), (Signal::SIGTERM, true)] {
        let mut times = Vec::new();
        for trial in 0..TRIALS {
            times.push(takeover(signal, in_a_write, trial).await);
        }
        times.sort();
        let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|index| times[index].as_secs_f64());
        let busy = if in_a_write { "Chroma" } else { "the embedder" };
        println!("| {signal} | {busy} | {least:.2} s | {median:.2} s | {most:.2} s |");
    }
}
