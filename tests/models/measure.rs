//! The figures in docs/changing-models.md. `make bench-switch` prints them.

use std::time::{Duration, Instant};

use super::readers::{Promises, ROWS, Reader};
use super::*;

/// With no fault proxy before Chroma.
async fn plain_world() -> World {
    let mut world = World::new().await;
    world.configure(json!({"chroma": {"url": world.chroma.url()}, "settle_time": "1m"}));
    world
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, p90, most] = [50, 90, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!("{what}: median {median:.0?}, 90th percentile {p90:.0?}, most {most:.0?}, of {}", times.len());
}

#[tokio::test]
#[ignore = "a measurement: run `make bench-switch`"]
async fn the_gap_in_which_the_name_does_not_resolve() {
    const SWITCHES: usize = 50;
    let mut scene = Scene::on(plain_world().await, ROWS).await;
    let (reader, promises, mut gaps) = (Reader::new(&scene), Promises::new(), Vec::new());

    // From sending the last look-up that gave one collection to the answer that gave the next: an upper bound.
    let watch = async {
        let mut last: Option<(Value, Instant)> = None;
        loop {
            let sent = Instant::now();
            if let Some(mut collection) = reader.look_up().await {
                let earlier = last.replace((collection["id"].clone(), sent));
                gaps.extend(earlier.filter(|(id, _)| *id != collection["id"].take()).map(|(_, at)| at.elapsed()));
            }
        }
    };
    tokio::select! {
        () = watch => {}
        () = scene.switch_under_commits(SWITCHES, &promises) => {}
    }
    assert_eq!(gaps.len(), SWITCHES);
    report("the name does not resolve", gaps);
}

#[tokio::test]
#[ignore = "a measurement: run `make bench-switch`"]
async fn the_time_of_a_job_before_during_and_after_a_rebuild() {
    const ROWS: i64 = 5000;
    let mut world = plain_world().await;
    world.configure(json!({"embedders": {"other": {"concurrency": 1}}}));
    world.embedder.on(asks_for(NEW)).delay(Duration::from_millis(250));
    let (mut scene, mut next) = (Scene::on(world, ROWS).await, ROWS);
    let mut time_jobs = async |scene: &mut Scene| {
        let mut times = Vec::new();
        for _ in 0..30 {
            next += 1;
            let snapshot = scene.commit(&[], articles([next])).await;
            let start = Instant::now();
            scene.sync(TABLE, snapshot).await;
            times.push(start.elapsed());
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        times
    };
    report("a job before the rebuild", time_jobs(&mut scene).await);
    scene.edit(json!({"embedder": "other"})).await;
    scene.state_when(|state| model_of(&state["rebuild"]) == NEW).await;
    report("a job during the build", time_jobs(&mut scene).await);
    assert_eq!(scene.state(NAME).await["rebuild"]["phase"], "Building");
    scene.live_is(NEW).await;
    scene.embedder.heal();
    report("a job in the rollback window", time_jobs(&mut scene).await);
}
