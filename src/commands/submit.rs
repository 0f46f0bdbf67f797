//! `icesync submit`

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, anyhow, ensure};
use icesync_api::{CollectionName, Interval, Job, JobId, JobStatus, Key, Outcome, Revision, Spec, to_json};
use icesync_store::{Transaction, View};
use serde::Serialize;
use serde_json::json;

use crate::{
    Exit,
    context::Context,
    output::{Page, counted, or_dash},
    request::warn_if_unserved,
    watch::Watch,
};

#[derive(clap::Args)]
pub struct Args {
    /// The table, as namespace.name.
    table: String,
    /// A snapshot id, branch or tag. Default: the branch that the table's specs follow, else main.
    #[arg(allow_negative_numbers = true)]
    snapshot: Option<String>,
    /// Sync this collection only. Default: every collection of the table.
    #[arg(short, long)]
    collection: Option<CollectionName>,
    /// Hold the job until this is synced. It can be given several times.
    #[arg(long, value_name = "TABLE/SNAPSHOT")]
    depends_on: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Wait for the job to finish. Exit codes are those of `icesync wait`.
    #[arg(short, long)]
    wait: bool,
    /// Stop waiting after this long. The job stays.
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Interval>,
    /// Exit with 4 if a collection has more rows set aside.
    #[arg(long, value_name = "ROWS", requires = "wait")]
    max_set_aside: Option<u64>,
}

#[derive(Serialize)]
pub struct Submitted {
    id: JobId,
    #[serde(skip)]
    revision: Revision,
    result: &'static str,
    /// The finished job.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<Job>,
}

pub async fn run(context: &Context, args: Args) -> Result<Exit> {
    let Args { table, collection, .. } = &args;
    ensure!(!table.is_empty() && !table.contains('/'), "`{table}` is not a table; name it as namespace.name");
    let snapshot = match args.snapshot.clone() {
        Some(snapshot) => snapshot,
        None => followed_branch(&context.store.view().await?, table, collection.as_ref())?,
    };
    let id = JobId::new(table, &snapshot.trim().into(), collection.as_ref());
    let body = to_json(&if args.depends_on.is_empty() { json!({}) } else { json!({"depends_on": args.depends_on}) });
    Job::read(&id, body.as_bytes(), 1, Revision(0)).map_err(|job| anyhow!(job.last_error.unwrap_or_default()))?;
    let put = Transaction::default().put(Key::Job(id.clone()), body);
    let mut submitted = Submitted::new(id, context.store.commit(&put).await?.context("etcd did not take the job")?);
    let exit = follow(context, vec![&mut submitted], &args.waiting).await?;
    context.output.show(&submitted, Submitted::describe)?;
    Ok(exit)
}

fn followed_branch(view: &View, table: &str, only: Option<&CollectionName>) -> Result<String> {
    let names = view.collections_of(table).filter(|name| only.is_none_or(|only| only == *name));
    let mut branches: BTreeSet<_> = names.filter_map(|name| Some(view.spec(name)?.branch.clone())).collect();
    let main = Spec::default().branch;
    if branches.contains(&main) {
        return Ok(main);
    }
    ensure!(branches.len() < 2, "the specs of `{table}` follow several branches; name one, or a snapshot");
    Ok(branches.pop_first().unwrap_or(main))
}

/// Waits for jobs if that is asked for, and fills in what became of each.
pub async fn follow(context: &Context, mut jobs: Vec<&mut Submitted>, waiting: &Waiting) -> Result<Exit> {
    // The jobs are in, so a failure to look must not read as a failure to submit.
    let view = context.store.view().await.unwrap_or_default();
    let targets = |job: &&mut Submitted| view.targets(&job.id, &Job::default()).unwrap_or_default();
    let collections: Vec<_> = jobs.iter().flat_map(targets).collect();
    if !waiting.wait {
        collections.iter().take(1).filter(|_| view.revision.0 > 0).for_each(|name| warn_if_unserved(&view, name));
        return Ok(Exit::Success);
    }
    let since = jobs.iter().map(|job| job.revision).max().unwrap_or_default();
    let mut watch = Watch::start(&context.store, since, waiting.timeout);
    let mut worst = Exit::Success;
    for submitted in &mut jobs {
        let ended = |view: &View| match view.jobs.get(&submitted.id) {
            Some(entry) => entry.job.status.is_finished().then(|| Some((*entry.job).clone())),
            None => Some(None),
        };
        let ended = watch.until(&collections, ended).await;
        let too_many = |outcome: &Outcome| waiting.max_set_aside.is_some_and(|most| outcome.rows_set_aside > most);
        let (result, exit) = match &ended {
            None => ("timeout", Exit::TimedOut),
            Some(None) => ("deleted", Exit::Failure),
            Some(Some(job)) if job.status == JobStatus::Failed => ("failed", Exit::Failure),
            Some(Some(job)) if job.results.values().any(too_many) => ("too_many_set_aside", Exit::TooManySetAside),
            Some(Some(_)) => ("completed", Exit::Success),
        };
        (submitted.result, submitted.job, worst) = (result, ended.flatten(), worst.max(exit));
    }
    Ok(worst)
}

impl Submitted {
    pub fn new(id: JobId, revision: Revision) -> Self {
        Self { id, revision, result: "submitted", job: None }
    }

    pub fn describe(&self, page: &mut Page) {
        page.line(format!("job {}: {}", self.id, self.result.replace('_', " ")));
        let Some(job) = &self.job else { return };
        for (collection, outcome) in job.results.iter().filter(|(_, outcome)| outcome.error.is_none()) {
            page.line(format!(
                "{collection} is at snapshot {}: {} changed, {} embedded, {} set aside",
                or_dash(outcome.snapshot),
                counted(outcome.counts.rows_changed, "row"),
                counted(outcome.counts.texts_embedded, "text"),
                counted(outcome.rows_set_aside, "row"),
            ));
        }
        job.last_error.iter().for_each(|error| page.message(error));
    }
}
