//! `icesync delete`

use anyhow::{Result, ensure};
use icesync_api::{Action, CollectionName, Key, Request};
use icesync_store::{MAX_OPERATIONS, Transaction, View};
use serde_json::json;

use crate::{
    Exit,
    context::{Context, jobs_for, no_spec},
    request::{Filing, Patience},
};

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// Also drop the Chroma collection, with every generation of it, its state and its dead letters.
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    patience: Patience,
}

pub async fn run(context: &Context, Args { collection, purge, patience }: Args) -> Result<Exit> {
    let view = context.store.view().await?;
    let spec = view.specs.get(&collection);
    if spec.is_none() && !(purge && exists(context, &view, &collection).await?) {
        return Err(no_spec(&view, &collection));
    }
    cancel_jobs(context, &view, &collection).await?;
    let (key, revision) = (Key::Spec(collection.clone()), spec.map(|entry| entry.modified).unwrap_or_default());
    let delete = |transaction: Transaction| {
        transaction.if_unchanged(key.clone(), revision).delete(key).withdraw(view.table_of(&collection), &collection)
    };
    if purge {
        let judge = |after: &View, removed: bool| {
            let outcome = match after.states.contains_key(&collection) {
                false => Ok("the spec is deleted, and the collection is dropped".into()),
                true => Err("the spec is deleted, but the request to purge was removed before it was done".into()),
            };
            removed.then_some(outcome)
        };
        let filing = Filing::new(context, &collection, Action::Purge).with(&Request::new(Action::Purge));
        return filing.also(delete).send(&view, &patience, judge).await;
    }
    let deleted = context.store.commit(&delete(Transaction::default())).await?;
    ensure!(deleted.is_some(), "the spec of `{collection}` changed meanwhile; look at it, and run the command again");
    let message = "the spec is deleted; the collection stays as it is until `icesync delete --purge`";
    let report = json!({"collection": collection, "result": "done", "message": message});
    context.output.show(&report, |_, page| page.line(format!("{collection}: {message}")))?;
    Ok(Exit::Success)
}

/// Whether there is anything of ours to purge. An etcd that was restored may have forgotten it.
async fn exists(context: &Context, view: &View, collection: &CollectionName) -> Result<bool> {
    if view.states.contains_key(collection) {
        return Ok(true);
    }
    let info = icesync_chroma::Chroma::new(&context.config.chroma)?.find(collection.as_str()).await?;
    Ok(icesync_engine::Stamp::read(info.and_then(|info| info.metadata).as_ref())?.is_some())
}

/// Left open, the jobs that are for this collection alone would only fail.
async fn cancel_jobs(context: &Context, view: &View, collection: &CollectionName) -> Result<()> {
    let mut jobs = jobs_for(view, collection);
    jobs.retain(|(id, entry)| {
        entry.job.is_open_for(collection) && view.targets(id, &entry.job).is_ok_and(|targets| targets.len() == 1)
    });
    for jobs in jobs.chunks(MAX_OPERATIONS) {
        let delete = |all: Transaction, (id, _): &(&icesync_api::JobId, _)| all.delete(Key::Job((*id).clone()));
        context.store.commit(&jobs.iter().fold(Transaction::default(), delete)).await?;
    }
    Ok(())
}
