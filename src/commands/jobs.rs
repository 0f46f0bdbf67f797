//! `icesync jobs`

use std::cmp::Reverse;

use anyhow::Result;
use icesync_api::{CollectionName, Job, JobId, JobStatus};
use serde::Serialize;

use crate::{
    Exit,
    context::Context,
    output::{Page, ago, note, or_dash},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the jobs of this table, or of this collection.
    table: Option<String>,
    /// Only jobs with this status. It can be given several times.
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    status: Vec<Status>,
    /// The most jobs to list; 0 is all. Default: 50, or all with --json.
    #[arg(short = 'n', long)]
    limit: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Status {
    Pending,
    Processing,
    Completed,
    Failed,
}

/// The job is nested, since it may have an `id` of its writer's.
#[derive(Serialize)]
pub struct Listed<'a> {
    id: &'a JobId,
    job: &'a Job,
}

pub async fn run(context: &Context, args: Args) -> Result<Exit> {
    let view = context.store.view().await?;
    let jobs: Vec<_> = match &args.table {
        None => view.jobs.iter().collect(),
        Some(name) => match name.parse::<CollectionName>() {
            Ok(collection) if view.jobs_of(name).next().is_none() => crate::context::jobs_for(&view, &collection),
            _ => view.jobs_of(name).collect(),
        },
    };
    let statuses: Vec<_> = args.status.iter().map(|status| JobStatus::from(*status)).collect();
    let mut jobs: Vec<_> = jobs.into_iter().map(|(id, entry)| Listed { id, job: &entry.job }).collect();
    jobs.retain(|listed| statuses.is_empty() || statuses.contains(&listed.job.status));
    jobs.sort_by_key(|listed| Reverse(listed.job.put_at()));
    let all = jobs.len();
    match args.limit.unwrap_or(if context.output.json { 0 } else { 50 }) {
        0 => {}
        limit => jobs.truncate(limit),
    }
    context.output.show(&jobs, |jobs, page| describe(jobs, page))?;
    if jobs.len() < all {
        note(&format!("note: these are the newest {} of {all} jobs; `--limit 0` lists all", jobs.len()));
    }
    Ok(Exit::Success)
}

fn describe(jobs: &[Listed], page: &mut Page) {
    if jobs.is_empty() {
        page.line("no jobs");
    }
    let row = |Listed { id, job }: &Listed| {
        let total =
            |of: fn(&icesync_api::Outcome) -> u64| or_dash(job.results.values().map(of).reduce(u64::saturating_add));
        [
            id.to_string(),
            job.status.as_str().into(),
            or_dash(job.reason),
            or_dash(job.updated_at.map(ago)),
            total(|outcome| outcome.counts.rows_changed),
            total(|outcome| outcome.counts.texts_embedded),
            total(|outcome| outcome.rows_set_aside),
            or_dash(job.processing_node.as_ref()),
        ]
    };
    page.table(
        ["JOB", "STATUS", "REASON", "UPDATED", "CHANGED", "EMBEDDED", "SET ASIDE", "NODE"],
        jobs.iter().map(row),
    );
    let mut errors = std::collections::HashSet::new();
    for (id, error) in jobs.iter().filter_map(|listed| Some((listed.id, listed.job.last_error.as_ref()?))) {
        if errors.insert(error) {
            page.gap();
            page.message(&format!("{id}: {error}"));
        }
    }
}

impl From<Status> for JobStatus {
    fn from(status: Status) -> Self {
        match status {
            Status::Pending => Self::Pending,
            Status::Processing => Self::Processing,
            Status::Completed => Self::Completed,
            Status::Failed => Self::Failed,
        }
    }
}
