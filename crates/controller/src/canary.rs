//! Queries with known answers, which a rebuild must get as right as the live collection does.

use icesync_api::{Canaries, Fault, Generation, Reason, Result, Spec};
use icesync_engine::{Engine, ROW};

/// Why the rebuild should not go live, if the canary queries give a reason.
pub(crate) async fn objection(
    engine: &Engine,
    spec: &Spec,
    live: &Generation,
    rebuilt: &Generation,
) -> Result<Option<String>> {
    let Some(canaries) = spec.canaries.as_ref().filter(|canaries| !canaries.queries.is_empty()) else {
        return Ok(None);
    };
    let both =
        async { Ok((recall(engine, spec, canaries, live).await?, recall(engine, spec, canaries, rebuilt).await?)) };
    let cure = "name another embedder, or go live all the same with `icesync promote --force`";
    match both.await {
        Ok((before, after)) if before - after > canaries.max_drop + f64::EPSILON => {
            Ok(Some(format!("the recall of the canary queries falls from {before:.2} to {after:.2}; {cure}")))
        }
        Ok(_) => Ok(None),
        Err(Fault::Stalled { message, .. }) => {
            Ok(Some(format!("the canary queries cannot be run ({message}); {cure}")))
        }
        Err(fault) => Err(fault),
    }
}

/// The mean share of each query's expected rows that are among its results, asked with the collection's own model.
async fn recall(engine: &Engine, spec: &Spec, canaries: &Canaries, generation: &Generation) -> Result<f64> {
    let unknown = || Fault::stalled(Reason::InvalidSpec, "a collection's model is not known");
    let (id, model) = generation.collection_id.as_ref().zip(generation.model.as_ref()).ok_or_else(unknown)?;
    let embedder = engine.embedder_of(model, &spec.table).await?.ok_or_else(unknown)?;
    let mut sum = 0.0;
    for canary in &canaries.queries {
        let hits = engine
            .chroma
            .collection(id)
            .query(&embedder.embed_query(&canary.query).await?, canaries.top_k, None)
            .await?;
        let is_found = |row: &&String| {
            hits.iter().any(|hit| hit.record.id == **row || hit.record.metadata.get(ROW).is_some_and(|it| it == *row))
        };
        sum += canary.expect.iter().filter(is_found).count() as f64 / canary.expect.len() as f64;
    }
    Ok(sum / canaries.queries.len() as f64)
}
