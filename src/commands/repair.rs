//! `icesync repair`

use anyhow::Result;
use icesync_api::{Action, CollectionName, Request, RowId};
use icesync_store::View;

use super::verify::Depth;
use crate::{
    Exit,
    context::{Context, state_of},
    drift::{Difference, Verifier},
    output::{counted, or_dash},
    request::{Filing, Outcome, Patience, admit, carried_out},
};

/// With the longest ids, these fit the limits on one request and on one etcd transaction.
const ROWS_A_REQUEST: usize = 750;
const MAX_ROWS: usize = 5000;

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    #[command(flatten)]
    depth: Depth,
    #[command(flatten)]
    patience: Patience,
}

pub async fn run(context: &Context, Args { collection, depth, patience }: Args) -> Result<Exit> {
    let (view, request) = (context.store.view().await?, Request::new(Action::Repair));
    admit(&view, &collection, &request)?;
    let mut distrusted = wrong_vectors(context, &view, &collection, depth.sample()).await?;
    let left = distrusted.split_off(distrusted.len().min(MAX_ROWS)).len();
    let mut filing = Filing::new(context, &collection, Action::Repair);
    for rows in distrusted.chunks(ROWS_A_REQUEST).chain(distrusted.is_empty().then_some(&[][..])) {
        filing = filing.with(&Request { rows: rows.into(), ..request.clone() });
    }
    let before = state_of(&view, &collection)?;
    let outcome = |after: &View| -> Outcome {
        let state = carried_out(after, &collection)?;
        let verified = state.verified.as_ref().filter(|_| state.verified != before.verified);
        let mended = counted(verified.ok_or("the request was removed before it was done")?.drift, "row");
        match left {
            0 => Ok(format!("{mended} mended; it equals snapshot {}", or_dash(state.live.snapshot))),
            _ => Err(format!("{mended} mended, and at least {left} more have wrong vectors; run the command again")),
        }
    };
    filing.send(&view, &patience, |after, removed| removed.then(|| outcome(after))).await
}

/// The rows that a repair would take for right, since only embedding them again shows that they are not.
async fn wrong_vectors(
    context: &Context,
    view: &View,
    collection: &CollectionName,
    sample: usize,
) -> Result<Vec<RowId>> {
    if sample == 0 {
        return Ok(Vec::new());
    }
    let verifier =
        Verifier { context, engine: &context.engine()?, collection, snapshot: None, sample, listed: 100_000 };
    let stale = verifier.run(view).await?.stale.rows.into_iter();
    Ok(stale.filter(Difference::has_wrong_embedding).map(|difference| difference.row).collect())
}
