//! `icesync rollback`

use anyhow::Result;
use icesync_api::{Action, CollectionName, Request};
use icesync_store::View;

use super::promote::switched;
use crate::{
    Exit,
    context::{Context, state_of},
    request::{Filing, Patience, admit},
};

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// Go back even if the old collection still lacks rows, because its embedder is down.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    patience: Patience,
}

pub async fn run(context: &Context, Args { collection, force, patience }: Args) -> Result<Exit> {
    let (view, request) = (context.store.view().await?, Request { force, ..Request::new(Action::Rollback) });
    admit(&view, &collection, &request)?;
    let before = state_of(&view, &collection)?;
    let judge = |after: &View, removed| switched(&before, after, &collection).filter(|_| removed);
    Filing::new(context, &collection, Action::Rollback).with(&request).send(&view, &patience, judge).await
}
