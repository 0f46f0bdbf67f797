//! `icesync retry`

use anyhow::Result;
use icesync_api::{Action, CollectionName, Request};
use icesync_store::View;

use crate::{
    Exit,
    context::{Context, failure_on, jobs_for},
    output::{counted, or_dash},
    request::{Filing, Outcome, Patience, admit, carried_out},
};

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    #[command(flatten)]
    patience: Patience,
}

pub async fn run(context: &Context, Args { collection, patience }: Args) -> Result<Exit> {
    let (view, request) = (context.store.view().await?, Request::new(Action::Retry));
    admit(&view, &collection, &request)?;
    let failed = jobs_for(&view, &collection).into_iter().filter(|(_, it)| failure_on(&it.job, &collection).is_some());
    let failed: Vec<_> = failed.map(|(id, _)| id).collect();
    let outcome = |after: &View| -> Outcome {
        let live = &carried_out(after, &collection)?.live;
        let again = |id| Some((id, failure_on(&after.jobs.get(id)?.job, &collection)?));
        if let Some((id, why)) = failed.iter().copied().find_map(again) {
            return Err(format!("the job {id} still fails: {why}"));
        }
        let waiting = failed.iter().filter_map(|id| after.jobs.get(id)).filter(|it| it.job.is_open_for(&collection));
        Ok(format!(
            "{} run again, {} still open; at snapshot {}, {} set aside",
            counted(failed.len() as u64, "job"),
            waiting.count(),
            or_dash(live.snapshot),
            counted(live.rows_set_aside, "row")
        ))
    };
    let filing = Filing::new(context, &collection, Action::Retry).with(&request);
    filing.send(&view, &patience, |after, removed| removed.then(|| outcome(after))).await
}
