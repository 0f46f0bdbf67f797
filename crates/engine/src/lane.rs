//! The work that is owed on a set of keys.
//!
//! A sweep makes every write that needs no embedder, and notes the rows that do. A fill then embeds those. So a delete
//! or a change of access never queues behind an embedding, however slow the model or long the backfill.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use icesync_api::{Counts, Fault, Phase, Result, RowId};
use icesync_chroma::{Include, Operation};
use icesync_lake::Selection;
use tokio_util::sync::CancellationToken;

use crate::{
    Change,
    compare::{Comparison, Lookup},
    mend::Mender,
    pass::Pass,
};

/// Enough to keep the table, the embedder and Chroma busy at once.
const BATCHES_UNDER_WAY: usize = 8;

pub(crate) struct Lane {
    /// Oldest first. The newest runs first, since it has the latest deletes.
    sweeps: Vec<Pass>,
    fill: Option<Pass>,
    /// The rows that need the embedder and are not in `fill`.
    owed: Selection,
    pub(crate) include: Include,
    pub(crate) distrust: Arc<Selection>,
    /// Whether a row's chunks may have gaps, left by a write that was cut short.
    pub(crate) doubtful: bool,
    /// Whether the records that no row accounts for stay until all others are in.
    pub(crate) strays_last: bool,
    pub(crate) rows_changed: u64,
}

impl Lane {
    pub(crate) fn new() -> Self {
        Self {
            sweeps: Vec::new(),
            fill: None,
            owed: Selection::default(),
            include: Include::Metadata,
            distrust: Arc::default(),
            doubtful: false,
            strays_last: false,
            rows_changed: 0,
        }
    }

    pub(crate) fn is_swept(&self) -> bool {
        self.sweeps.is_empty()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_swept() && self.fill.is_none() && self.owed.is_empty() && !self.strays_last
    }

    /// Whether all that is left is to wait for embeddings that are ordered.
    pub(crate) fn is_nearly_done(&self) -> bool {
        self.fill.as_ref().is_none_or(|fill| fill.is_read() || !fill.is_long())
    }

    pub(crate) async fn add(&mut self, mender: &Mender, keys: Selection) -> Result<()> {
        self.doubtful |= !self.is_idle();
        if keys.count().is_some() {
            self.sweeps.extend((!keys.is_empty()).then(|| pass(mender, keys.into())));
            return Ok(());
        }
        (self.sweeps, self.fill, self.owed, self.doubtful) = (Vec::new(), None, Selection::default(), true);
        let listed = mender.ledger().recount();
        self.sweeps.extend((!listed.is_empty()).then(|| pass(mender, listed.into())));
        let collection = mender.writer.site.lock().await.collection();
        match collection {
            Some(collection) if collection.count().await? > 0 => self.sweeps.push(pass(mender, keys.into())),
            // There is nothing to delete or update, so a sweep would only find that every row is owed.
            _ => (self.owed, self.strays_last) = (keys, false),
        }
        Ok(())
    }

    /// Tells the passes under way that a later snapshot has changed these keys.
    pub(crate) async fn overtake(&mut self, mender: &Mender, keys: &Selection) -> Result<()> {
        let mut outdated = false;
        for pass in self.sweeps.iter_mut().chain(&mut self.fill) {
            pass.overtaken.extend(keys);
            outdated |= pass.overtaken.count().is_none();
        }
        if outdated { self.add(mender, Selection::All).await } else { Ok(()) }
    }

    pub(crate) async fn sweep(&mut self, mender: &Mender, interrupt: &CancellationToken) -> Result<()> {
        while let Some(mut pass) = self.sweeps.pop() {
            let turns = &mender.writer.engine.long_sweeps;
            let turn = if pass.is_long() { Some(interrupt.run_until_cancelled(turns.acquire()).await) } else { None };
            if !matches!(turn, Some(None)) {
                self.walk(mender, &mut pass, Phase::Comparing, interrupt).await?;
            }
            if !pass.is_done() {
                pass.seen.is_dated |= pass.rows_done > 0;
                self.sweeps.push(pass);
                break;
            }
            if pass.is_over_all() && !self.strays_last {
                self.remove_strays(mender, pass).await?;
            }
        }
        Ok(())
    }

    /// The usual small commit needs no sweep of its own, since each batch of a fill makes its cheap writes first.
    pub(crate) async fn try_in_one_go(
        &mut self,
        mender: &Mender,
        interrupt: &CancellationToken,
    ) -> Result<Option<Fault>> {
        let alone = self.sweeps.len() == 1 && self.fill.is_none() && self.owed.is_empty();
        let Some(mut small) = self.sweeps.pop_if(|pass| alone && pass.is_one_batch() && pass.overtaken.is_empty())
        else {
            return Ok(None);
        };
        let blocked = self.walk(mender, &mut small, Phase::Embedding, interrupt).await?;
        if !small.is_done() {
            self.doubtful = true;
            self.sweeps.push(pass(mender, small.selection));
        }
        Ok(blocked)
    }

    /// The fill that is next, started if need be.
    pub(crate) fn next_fill(&mut self, mender: &Mender) -> Option<&Pass> {
        if self.fill.is_none() && !self.owed.is_empty() {
            self.fill = Some(pass(mender, std::mem::take(&mut self.owed).into()));
        }
        self.fill.as_ref()
    }

    /// Goes on with the fill that is started. It gives the embedder's fault, if that is what stopped it.
    pub(crate) async fn fill(&mut self, mender: &Mender, interrupt: &CancellationToken) -> Result<Option<Fault>> {
        let Some(mut fill) = self.fill.take() else { return Ok(None) };
        let blocked = self.walk(mender, &mut fill, Phase::Embedding, interrupt).await?;
        self.fill = (!fill.is_done()).then_some(fill);
        Ok(blocked)
    }

    /// Once the records with new ids are in, goes over everything again to remove those with old ones.
    pub(crate) async fn release_strays(&mut self, mender: &Mender) -> Result<()> {
        if self.is_swept() && self.fill.is_none() && self.owed.is_empty() && std::mem::take(&mut self.strays_last) {
            self.add(mender, Selection::All).await?;
        }
        Ok(())
    }

    async fn remove_strays(&mut self, mender: &Mender, pass: Pass) -> Result<()> {
        let Some(collection) = mender.writer.site.lock().await.collection() else { return Ok(()) };
        let is_whole = pass.overtaken.is_empty() && !pass.seen.is_dated;
        let strays = pass.seen.strays(&collection).await?;
        // Too many rows to list. If nothing came between, the pass has itself shown that none of the records is wanted.
        let (rows, orphans) = match strays.rows.count() {
            None if is_whole => (Selection::default(), strays.ids),
            _ => (strays.rows, strays.orphans),
        };
        for ids in orphans.chunks(10_000) {
            let deletes: Vec<_> = ids.iter().map(|id| Change::delete(&RowId::from_stored(id), id, None)).collect();
            mender.writer.write(Operation::Delete, &deletes).await?;
        }
        self.rows_changed += orphans.len() as u64;
        mender.writer.carry.count(Counts { rows_changed: orphans.len() as u64, ..Counts::default() });
        self.add(mender, rows).await
    }

    /// Feeds a pass's rows to the mender until they run out, something fails, or it is interrupted. Batches that are
    /// under way always end first, so that no write is left with an unknown outcome.
    async fn walk(
        &mut self,
        mender: &Mender,
        pass: &mut Pass,
        phase: Phase,
        interrupt: &CancellationToken,
    ) -> Result<Option<Fault>> {
        let lookup = match (pass.is_over_all(), phase) {
            (true, Phase::Comparing) => Lookup::Wanted,
            (false, _) if self.doubtful => Lookup::ByRow,
            _ => Lookup::Probe,
        };
        let comparison = Comparison::new(
            &mender.writer.source,
            &*mender.writer.site.lock().await,
            pass.snapshot,
            lookup,
            self.include,
        );
        let comparison = Comparison { distrust: self.distrust.clone(), ..comparison };
        let halt = interrupt.child_token();
        let (comparison, until) = (&comparison, (phase == Phase::Embedding).then_some(&halt));
        let mut under_way = FuturesUnordered::new();
        let (mut failed, mut blocked) = (None, None);
        loop {
            let feeding = !halt.is_cancelled() && !pass.is_done() && under_way.len() < BATCHES_UNDER_WAY;
            if !feeding && under_way.is_empty() {
                return failed.map_or(Ok(blocked), Err);
            }
            let outcome = tokio::select! {
                Some(outcome) = under_way.next() => outcome,
                () = halt.cancelled(), if feeding => continue,
                batch = pass.next_batch(), if feeding => match batch {
                    Ok(batch) => {
                        let rows = batch.len();
                        under_way.extend((rows > 0).then_some(async move { Ok((rows, mender.mend(batch, comparison, until).await?)) }));
                        continue;
                    }
                    Err(fault) => Err(fault),
                },
            };
            match outcome {
                Ok((rows, mended)) => {
                    self.rows_changed += mended.rows_changed;
                    pass.rows_done += rows as u64;
                    if phase == Phase::Embedding {
                        pass.rows_done -= mended.waiting.len() as u64;
                        pass.put_back(mended.waiting);
                    } else {
                        mended.waiting.iter().for_each(|group| self.owed.insert(&group.id));
                    }
                    if lookup == Lookup::Wanted {
                        mended.records.iter().for_each(|id| pass.seen.add(id));
                    }
                    blocked = blocked.or(mended.blocked);
                }
                Err(fault) => {
                    // The rows still to come may have to be withdrawn too.
                    if phase == Phase::Embedding || !comparison.calls_for_withdrawal(&fault) {
                        halt.cancel();
                    }
                    failed = failed.or(Some(fault));
                }
            }
            if blocked.is_some() {
                halt.cancel();
            }
            let mut progress = mender.writer.carry.progress();
            (progress.phase, progress.rows_done, progress.rows_total) = (phase, pass.rows_done, pass.rows_total);
        }
    }
}

/// A pass over the snapshot that the run is heading for.
fn pass(mender: &Mender, keys: Arc<Selection>) -> Pass {
    let writer = &mender.writer;
    Pass::new(&writer.table, writer.attempt.snapshot, writer.source.recipe.projection(), keys)
}
