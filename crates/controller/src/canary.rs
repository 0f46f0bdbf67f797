//! What keeps a verified rebuild from going live: rows that it lacks, or queries that it answers worse.

use backon::{ExponentialBuilder, Retryable};
use icesync_api::{Canaries, Fault, Generation, Reason, Result, Spec};
use icesync_engine::{Engine, ROW};

/// Rounding in a mean of shares, which is no drop in recall.
const NOISE: f64 = 1e-9;

/// Why the rebuild should not go live, if there is a reason.
pub(crate) async fn objection(
    engine: &Engine,
    spec: &Spec,
    live: &Generation,
    rebuilt: &Generation,
) -> Result<Option<String>> {
    let why = match spec.canaries.as_ref().filter(|canaries| !canaries.queries.is_empty()) {
        _ if rebuilt.rows_set_aside > live.rows_set_aside => Some(format!(
            "the new collection sets {} rows aside, and the live one {}",
            rebuilt.rows_set_aside, live.rows_set_aside
        )),
        Some(canaries) => compare_recall(engine, spec, canaries, live, rebuilt).await?,
        None => None,
    };
    let cure =
        "edit the spec, check again with `icesync retry`, or go live all the same with `icesync promote --force`";
    Ok(why.map(|why| format!("{why}; {cure}")))
}

async fn compare_recall(
    engine: &Engine,
    spec: &Spec,
    canaries: &Canaries,
    live: &Generation,
    rebuilt: &Generation,
) -> Result<Option<String>> {
    let falls = |before: f64, after: f64| before - after > canaries.max_drop + NOISE;
    let after = match recall(engine, spec, canaries, rebuilt).await {
        Err(Fault::Stalled { message, .. }) => {
            return Ok(Some(format!("the canary queries cannot be run ({message})")));
        }
        after => after?,
    };
    if !falls(1.0, after) {
        return Ok(None);
    }
    // The old model may be gone for good, which is a reason to migrate, so it is not waited for.
    let before = (|| recall(engine, spec, canaries, live))
        .retry(ExponentialBuilder::new().with_max_times(2))
        .when(|fault| !matches!(fault, Fault::Stalled { .. }));
    Ok(match before.await {
        Ok(before) => falls(before, after)
            .then(|| format!("the recall of the canary queries falls from {before:.2} to {after:.2}")),
        Err(fault) => Some(format!(
            "the recall of the canary queries is {after:.2}, and that of the live collection is not known ({fault})"
        )),
    })
}

/// The mean share of each query's expected rows that are among its results, asked with the collection's own model.
async fn recall(engine: &Engine, spec: &Spec, canaries: &Canaries, generation: &Generation) -> Result<f64> {
    let unknown = || Fault::stalled(Reason::InvalidSpec, "no `embedder` names the model of its vectors");
    let (id, model) = generation.collection_id.as_ref().zip(generation.model.as_ref()).ok_or_else(unknown)?;
    let embedder = engine.embedder_of(model, &spec.table).await?.ok_or_else(unknown)?;
    let collection = engine.chroma.collection(id);
    let mut sum = 0.0;
    for canary in &canaries.queries {
        let hits = collection.query(&embedder.embed_query(&canary.query).await?, canaries.top_k, None).await?;
        let is_found = |row: &&String| {
            hits.iter().any(|hit| hit.record.id == **row || hit.record.metadata.get(ROW).is_some_and(|it| it == *row))
        };
        sum += canary.expect.iter().filter(is_found).count() as f64 / canary.expect.len() as f64;
    }
    Ok(sum / canaries.queries.len() as f64)
}
