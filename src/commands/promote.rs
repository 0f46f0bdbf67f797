//! `icesync promote`

use anyhow::{Result, bail};
use icesync_api::{Action, CollectionName, RebuildPhase, Request, State};
use icesync_store::View;

use crate::{
    Exit,
    context::{Context, state_of},
    request::{Filing, Outcome, Patience, admit},
};

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// Go live even if the canary queries did worse.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    patience: Patience,
}

pub async fn run(context: &Context, Args { collection, force, patience }: Args) -> Result<Exit> {
    let (view, request) = (context.store.view().await?, Request { force, ..Request::new(Action::Promote) });
    admit(&view, &collection, &request)?;
    if let Some(why) = stall(&view, &collection) {
        bail!("`{collection}`: {why}");
    }
    let before = state_of(&view, &collection)?;
    let judge = |after: &View, removed| match removed {
        true => switched(&before, after, &collection),
        false => stall(after, &collection).map(Err),
    };
    Filing::new(context, &collection, Action::Promote).with(&request).send(&view, &patience, judge).await
}

fn stall(view: &View, collection: &CollectionName) -> Option<String> {
    let rebuild = view.state(collection)?.rebuild.as_ref()?;
    (rebuild.phase == RebuildPhase::Stalled && rebuild.spec_revision == view.specs.get(collection)?.modified)
        .then(|| format!("the rebuild is stalled: {}", rebuild.message.as_deref().unwrap_or_default()))
}

/// What came of a request for a switch, which is removed when the switch begins. `None` until it has ended.
pub fn switched(before: &State, view: &View, collection: &CollectionName) -> Option<Outcome> {
    let Some(state) = view.state(collection) else { return Some(Err("its state was deleted meanwhile".into())) };
    let outcome = match &state.live.model {
        Some(model)
            if state.live.collection_id != before.live.collection_id && state.live.model != before.live.model =>
        {
            Ok(format!("live with the model {} in the {} space", model.identity, model.space.as_str()))
        }
        _ => {
            let why = state.rebuild.as_ref().and_then(|rebuild| rebuild.message.as_deref());
            Err(format!("nothing was switched: {}", why.unwrap_or("the other collection is no longer there")))
        }
    };
    state.switch.is_none().then_some(outcome)
}
