//! The comparison of a run without its writes, for `plan`, `verify` and `explain`.

mod finding;
mod sample;

use std::{collections::BTreeMap, pin::pin, sync::Arc};

pub use finding::{Finding, Flaw};
use futures::{TryStreamExt, stream};
use icesync_api::{Result, RowId, SnapshotId};
use icesync_chroma::{Collection, Include, Operation, Stored};
use icesync_lake::{Fresh, Group, Projection, Selection, Table};
use sample::Sample;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Site, Source,
    compare::{Compared, Comparison, Lookup, Seen, owner_of},
    pass::Pass,
};

/// Enough that Chroma always has a read to answer. With the size of a batch, it bounds memory.
const BATCHES_UNDER_WAY: usize = 8;
const STRAYS_AT_ONCE: usize = 10_000;

#[derive(Clone)]
pub struct Survey {
    table: Table,
    snapshot: Option<SnapshotId>,
    comparison: Comparison,
    fresh: Arc<Fresh>,
    sample: Option<Arc<Sample>>,
}

impl Survey {
    /// Compares `site` with what a sync to `snapshot` would make of it.
    pub async fn new(
        table: &Table,
        snapshot: Option<SnapshotId>,
        site: &Site,
        source: &Arc<Source>,
        include: Include,
    ) -> Result<Self> {
        let fresh = site.changes(source, table, snapshot).await?.fresh;
        let comparison = Comparison::new(source, site, snapshot, Lookup::Wanted, include);
        Ok(Self { table: table.clone(), snapshot, comparison, fresh: fresh.into(), sample: None })
    }

    /// Compares with this collection instead: what it has is what a rebuild could copy from it.
    pub fn against(mut self, donor: Collection) -> Self {
        self.comparison.collection = Some(donor);
        self
    }

    /// Also embeds up to `size` of the records again, spread evenly over the collection.
    pub async fn with_sample(mut self, size: usize) -> Result<Self> {
        let source = &self.comparison.source;
        let embedder = source.embedder.as_ref().filter(|_| source.model.vector.is_none());
        if let Some((embedder, collection)) = embedder.zip(self.comparison.collection.as_ref()) {
            self.sample = Some(Sample::new(embedder.clone(), size, collection.count().await?).into());
        }
        Ok(self)
    }

    /// An upper bound on the rows of the snapshot, where its writer gave one.
    pub fn rows_in_table(&self) -> Option<u64> {
        self.snapshot.map_or(Some(0), |id| self.table.snapshot(id)?.rows)
    }

    /// Shows `visit` every row of the snapshot, and then every record that should not be there, in no order.
    /// Files that the filter rules out may be skipped.
    pub async fn all(&self, mut visit: impl FnMut(Finding)) -> Result<()> {
        let mut seen = Seen::default();
        let projection = self.comparison.source.recipe.projection();
        let visit_row = |mut found: Finding| {
            // A row's surplus records come later with the strays, so that each is shown once and they come together.
            for surplus in found.diff.changes.extract_if(.., |change| change.operation == Operation::Delete) {
                found.held.retain(|stored| stored.id != surplus.record.id);
            }
            found.held.iter().for_each(|stored| seen.add(&stored.id));
            visit(found);
        };
        self.walk(projection, Selection::All, visit_row).await?;

        let Some(collection) = &self.comparison.collection else { return Ok(()) };
        let mut strays = seen.others(collection).await?;
        strays.sort_unstable();
        let mut rows = BTreeMap::<RowId, Vec<Stored>>::new();
        let mut batches = strays.chunks(STRAYS_AT_ONCE).peekable();
        while let Some(ids) = batches.next() {
            for stored in collection.get(ids, Include::Metadata).await? {
                rows.entry(owner_of(&stored).unwrap_or_else(|| RowId::from_stored(&stored.id)))
                    .or_default()
                    .push(stored);
            }
            // The next batch may have more records of the last row.
            let unfinished = batches.peek().and_then(|_| rows.pop_last());
            for (row, held) in std::mem::replace(&mut rows, unfinished.into_iter().collect()) {
                let diff = self.comparison.rules.diff(&row, &[], &held, false);
                let group = Group { id: row, rows: Vec::new(), invalid: 0 };
                visit(Finding::from(Compared { group, diff, held, winner: None }));
            }
        }
        Ok(())
    }

    /// Shows `visit` each of these keys once, with all its rows and records, whether or not it is live.
    pub async fn rows(&self, keys: impl IntoIterator<Item = RowId>, visit: impl FnMut(Finding)) -> Result<()> {
        let Projection { columns, key_len, .. } = &**self.comparison.source.recipe.projection();
        let unpruned = Arc::new(Projection { columns: columns.clone(), key_len: *key_len, prune: None });
        let comparison = Comparison { lookup: Lookup::ByRow, ..self.comparison.clone() };
        Self { comparison, ..self.clone() }.walk(&unpruned, keys.into_iter().collect(), visit).await
    }

    async fn walk(&self, projection: &Arc<Projection>, keys: Selection, mut visit: impl FnMut(Finding)) -> Result<()> {
        let pass = Pass::new(&self.table, self.snapshot, projection, keys.into());
        let batches = stream::try_unfold(pass, async |mut pass| {
            Result::Ok(if pass.is_done() { None } else { Some((pass.next_batch().await?, pass)) })
        });
        // Each batch is a task, so that Chroma's answers are parsed on every core.
        let compare = |batch| {
            let task = AbortOnDropHandle::new(tokio::spawn(self.clone().compare(batch)));
            async { task.await.expect("comparing does not panic") }
        };
        let mut compared = pin!(batches.map_ok(compare).try_buffer_unordered(BATCHES_UNDER_WAY));
        while let Some(findings) = compared.try_next().await? {
            findings.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    async fn compare(self, batch: Vec<Group>) -> Result<Vec<Finding>> {
        let compared = self.comparison.compare(batch, &self.fresh).await?;
        let mut findings: Vec<_> = compared.into_iter().map(Finding::from).collect();
        if let Some(sample) = &self.sample {
            sample.embed_again(&mut findings).await?;
        }
        Ok(findings)
    }
}
