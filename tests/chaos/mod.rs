//! Three replicas under continuous commits and seeded random faults, up to three at once. After each round the
//! faults are lifted, all work has to end, and every collection has to equal its table.
//!
//! The seed fixes the faults and the order of commits. How they interleave differs from run to run.

mod faults;
mod stage;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join, join_all};
use icesync_testkit::{History, Job, Step, World, eventually_ok};
use rand::prelude::*;
use serde_json::json;
use stage::Stage;

const BETWEEN_COMMITS: Duration = Duration::from_millis(250);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// A table, and whoever writes to it.
struct Pipeline {
    history: History,
    /// Whether the leader submits its jobs.
    is_followed: bool,
}

impl Pipeline {
    async fn new(world: &World, name: &str, format_version: u8, seed: u64) -> Self {
        let history = History::new(&world.catalog, name, format_version, seed).await;
        let (mut spec, is_followed) = (history.spec(), format_version == 3);
        // A scheduled repair would hide what the other safeguards miss.
        spec["verify_every"] = 0.into();
        if is_followed {
            spec["follow"] = "200ms".into();
        }
        world.spec(name, spec).await;
        let pipeline = Self { history, is_followed };
        world.sync(name, pipeline.history.head()).await;
        pipeline
    }

    async fn commit(&mut self, world: &World, step: Step) {
        self.history.take(step).await;
        if !self.is_followed {
            world.submit(&self.history.table.name, self.history.head()).await;
        }
    }

    async fn commit_until(&mut self, world: &World, is_over: &Cell<bool>) {
        while !is_over.get() {
            // A spec can follow a renamed column only if it has seen the table before the rename.
            match self.history.draw() {
                Step::Recreate => {}
                step => self.commit(world, step).await,
            }
            tokio::time::sleep(BETWEEN_COMMITS).await;
        }
        // A restored or dropped collection is noticed by the next job.
        self.commit(world, Step::Upsert).await;
    }

    async fn converges(&self, world: &World) {
        let (name, head) = (&self.history.table.name, self.history.head().to_string());
        eventually_ok(&format!("{name} to equal its table"), || async {
            world.settle().await;
            let state = world.state(name).await;
            if state["snapshot"] != head {
                return Err(format!("the head is {head}, and the state is {state:#}"));
            }
            world.compare(name, self.history.rows()).await
        })
        .await;
    }
}

/// A job may fail only because expiry has left no trace that its snapshot was ever on the branch.
async fn assert_no_job_failed(world: &World) {
    for (key, job) in world.keys.list("jobs/").await {
        let job = Job(job);
        assert!(job.status() != "FAILED" || job.reason() == "UnknownSnapshot", "{key} is {job:?}");
    }
}

#[tokio::test]
async fn random_faults_leave_no_wrong_record_and_no_stuck_job() {
    let (seed, wanted) = (setting("CHAOS_SEED", 0), setting("CHAOS_FAULTS", 12) as usize);
    let (stage, mut random) = (Stage::new().await, StdRng::seed_from_u64(seed));
    let world = &stage.world;
    let mut pipelines = Vec::new();
    for (name, format_version) in [("db.submitted", 2), ("db.followed", 3)] {
        pipelines.push(Pipeline::new(world, name, format_version, random.random()).await);
    }

    let (mut done, mut tally) = (0, BTreeMap::<_, usize>::new());
    while done < wanted {
        let round = faults::draw(&mut random, wanted - done);
        done += round.len();
        eprintln!("seed {seed}, fault {done} of {wanted}: {round:?}");
        let is_over = Cell::new(false);
        let strike = async {
            join_all(round.iter().map(|fault| fault.strike(&stage))).await;
            is_over.set(true);
        };
        join(strike, join_all(pipelines.iter_mut().map(|pipeline| pipeline.commit_until(world, &is_over)))).await;
        for pipeline in &pipelines {
            pipeline.converges(world).await;
        }
        assert_no_job_failed(world).await;
        stage.forget_requests();
        round.iter().for_each(|fault| *tally.entry(format!("{:?}", fault.kind)).or_default() += 1);
    }
    let commits: usize = pipelines.iter().map(|pipeline| pipeline.history.steps.len()).sum();
    eprintln!("{done} faults over {commits} changes to the tables: {:#}", json!(tally));
}
