//! Renders rows and compares them with what Chroma holds. It only reads.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use icesync_api::{Fault, Reason, Result, RowId, SnapshotId};
use icesync_chroma::{Collection, Include, Stored};
use icesync_lake::{Fresh, Group, Selection};
use icesync_records::{Contender, SetAside};

use crate::{
    RowDiff, Site, Source,
    diff::{ROW, Rules, row_of},
};

/// How far to look for a row's records. A look-up by id costs the same in any collection; one by row does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// The ids that the row should have. It is for a pass that looks for strays afterwards.
    Wanted,
    /// Those and the next one, which is enough where a row's chunks are numbered without a gap.
    Probe,
    /// Every record that names the row, since an interrupted write may have left a gap.
    ByRow,
}

#[derive(Clone)]
pub(crate) struct Comparison {
    pub(crate) source: Arc<Source>,
    pub(crate) collection: Option<Collection>,
    pub(crate) lookup: Lookup,
    pub(crate) include: Include,
    /// The rows whose vectors are to be made again.
    pub(crate) distrust: Arc<Selection>,
    pub(crate) rules: Rules,
    pub(crate) precedent: Option<Precedent>,
    /// Whether the collection was synced under another spec or schema, or never.
    pub(crate) is_untried: bool,
    /// Whether it was synced under another.
    pub(crate) is_edited: bool,
}

/// Another collection, which has already chosen among twins.
#[derive(Clone)]
pub(crate) struct Precedent {
    pub(crate) collection: Collection,
    pub(crate) absence_counts: bool,
}

/// A row, what Chroma holds for it, and the difference.
pub(crate) struct Compared {
    pub(crate) group: Group,
    pub(crate) diff: RowDiff,
    pub(crate) held: Vec<Stored>,
    /// The index of the row that won the key, and whether the filter drops it.
    pub(crate) winner: Option<(usize, bool)>,
}

type Rendered = Result<Vec<Contender>, SetAside>;

impl Comparison {
    pub(crate) fn new(
        source: &Arc<Source>,
        site: &Site,
        snapshot: Option<SnapshotId>,
        lookup: Lookup,
        include: Include,
    ) -> Self {
        let embedder = source.embedder.as_ref();
        let rules = Rules {
            snapshot,
            access_keys: source.recipe.access_keys().to_vec(),
            dimension: embedder.and_then(|embedder| embedder.dimension()).or(site.dimension()),
            unit_length: embedder.and_then(|embedder| embedder.is_normalized()) == Some(true),
            absence_counts: source.admits_as(site.generation()) && site.collection().is_some(),
        };
        Self {
            source: source.clone(),
            collection: site.collection(),
            lookup,
            include,
            distrust: Arc::default(),
            rules,
            precedent: site.precedent(source),
            is_untried: !site.was_synced_as(source),
            is_edited: site.was_synced_otherwise(source),
        }
    }

    /// Whether a fault means that rows whose `access` changed cannot be given it until a person acts, and so must go.
    /// An edited spec that Chroma refuses is at fault itself, and must not empty the collection.
    pub(crate) fn calls_for_withdrawal(&self, fault: &Fault) -> bool {
        !self.is_edited && matches!(fault, Fault::Stalled { reason: Reason::ChromaRefused, .. })
    }

    /// Each group, with what it needs.
    pub(crate) async fn rows(&self, groups: Vec<Group>, fresh: &Fresh) -> Result<Vec<(Group, RowDiff)>> {
        let rows = self.compare(groups, fresh).await?;
        self.check_rendering(&rows)?;
        Ok(rows.into_iter().map(|row| (row.group, row.diff)).collect())
    }

    /// An edited spec that fails on every row is at fault itself, and must not empty the collection.
    fn check_rendering(&self, rows: &[Compared]) -> Result<()> {
        let mut losses = rows.iter().filter(|row| !row.held.is_empty()).filter_map(|row| row.diff.set_aside.as_ref());
        match losses.find(|why| why.reason == Reason::InvalidRow) {
            Some(why) if self.is_untried && !self.source.has_rendered.load(Relaxed) => {
                let message = format!("the spec fails on every row that was tried: {}", why.message);
                Err(Fault::stalled(Reason::InvalidSpec, message))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn compare(&self, groups: Vec<Group>, fresh: &Fresh) -> Result<Vec<Compared>> {
        let source = self.source.clone();
        let render = move || groups.into_iter().map(|group| (source.recipe.render(&group), group)).collect::<Vec<_>>();
        let rendered = tokio::task::spawn_blocking(render).await.expect("rendering does not panic");
        let has_records = |twin: &Contender| twin.records.as_ref().is_ok_and(|records| !records.is_empty());
        if rendered.iter().flat_map(|(twins, _)| twins).flatten().any(has_records) {
            self.source.has_rendered.store(true, Relaxed);
        }
        let held = self.held(&rendered.iter().collect::<Vec<_>>()).await?;
        let (judge, precedents) = self.precedents(&rendered).await?;
        let diff = |((twins, group), held): ((Rendered, Group), Vec<Stored>)| {
            let basis = precedents.get(&group.id).filter(|_| held.is_empty()).unwrap_or(&held);
            let winner = twins.map(|twins| judge.winner(&group, twins, basis, fresh));
            let won = winner.iter().flatten().map(|winner| (winner.row, winner.filtered)).next();
            let records = winner.and_then(|winner| winner.map_or(Ok(Vec::new()), |winner| winner.records));
            let wanted = records.as_deref().unwrap_or_default();
            let diff = self.rules.diff(&group.id, wanted, &held, self.distrust.contains(&group.id));
            let rows = group.invalid.max(1);
            Compared { group, diff: RowDiff { set_aside: records.err(), rows, ..diff }, held, winner: won }
        };
        Ok(rendered.into_iter().zip(held).map(diff).collect())
    }

    /// The rules by which to choose among twins, and what the collection that sets the precedent holds for them.
    async fn precedents(&self, rows: &[(Rendered, Group)]) -> Result<(Rules, HashMap<RowId, Vec<Stored>>)> {
        let Some(Precedent { collection, absence_counts }) = self.precedent.clone() else {
            return Ok((self.rules.clone(), HashMap::new()));
        };
        let contested: Vec<_> = rows.iter().filter(|(twins, _)| twins.as_ref().is_ok_and(|it| it.len() > 1)).collect();
        let there =
            Self { collection: Some(collection), lookup: Lookup::Wanted, include: Include::Metadata, ..self.clone() };
        let held = there.held(&contested).await?;
        Ok((
            Rules { absence_counts, ..there.rules },
            contested.iter().map(|(_, group)| group.id.clone()).zip(held).collect(),
        ))
    }

    /// The records that Chroma holds for each row.
    async fn held(&self, rows: &[&(Rendered, Group)]) -> Result<Vec<Vec<Stored>>> {
        let mut held = vec![Vec::new(); rows.len()];
        let Some(collection) = &self.collection else { return Ok(held) };
        let mut owners = HashMap::new();
        for (index, (twins, group)) in rows.iter().enumerate() {
            let lengths = twins.iter().flatten().filter_map(|twin| twin.records.as_ref().ok()).map(Vec::len);
            let wanted = lengths.max().unwrap_or(0).max(1);
            let asked = wanted + usize::from(self.lookup == Lookup::Probe);
            owners.extend((0..asked).map(|chunk| (group.id.record_id(chunk), (index, chunk == wanted))));
        }
        let mut unsure = HashMap::new();
        for stored in collection.get(&owners.keys().cloned().collect::<Vec<_>>(), self.include).await? {
            let Some(&(index, is_probe)) = owners.get(&stored.id) else { continue };
            if is_probe {
                unsure.insert(rows[index].1.id.as_str(), index);
            }
            held[index].push(stored);
        }
        if self.lookup == Lookup::ByRow {
            unsure.extend(rows.iter().enumerate().map(|(index, (_, group))| (group.id.as_str(), index)));
        }
        for stored in collection.get_where(ROW, &unsure.keys().copied().collect::<Vec<_>>(), self.include).await? {
            let index = owner_of(&stored).and_then(|row| unsure.get(row.as_str()).copied());
            if let Some(index) = index.filter(|_| !owners.contains_key(&stored.id)) {
                held[index].push(stored);
            }
        }
        Ok(held)
    }
}

/// The row that a record belongs to, if its id and its bookkeeping agree on one.
pub(crate) fn owner_of(stored: &Stored) -> Option<RowId> {
    let chunk = stored.metadata.get(crate::CHUNK)?.as_u64()?.try_into().ok()?;
    row_of(stored).filter(|row| row.record_id(chunk) == stored.id)
}

/// The records that a pass over all rows has accounted for, at eight bytes each.
#[derive(Default)]
pub(crate) struct Seen {
    hasher: RandomState,
    ids: Vec<u64>,
    /// Whether other passes have had a turn since this one began, and so may have added or deleted records.
    pub(crate) is_dated: bool,
}

/// What Chroma holds beyond that.
#[derive(Default)]
pub(crate) struct Strays {
    /// The rows that they belong to, which may have become live since the pass read the table.
    pub(crate) rows: Selection,
    /// The ids of records that icesync did not write.
    pub(crate) orphans: Vec<String>,
    /// The ids of all of them.
    pub(crate) ids: Vec<String>,
}

impl Seen {
    pub(crate) fn add(&mut self, id: &str) {
        self.ids.push(self.hasher.hash_one(id));
    }

    /// The ids of all other records. Some may be missed if records are deleted meanwhile.
    pub(crate) async fn others(mut self, collection: &Collection) -> Result<Vec<String>> {
        let mut others = Vec::new();
        self.ids.sort_unstable();
        self.ids.dedup();
        if self.is_dated || collection.count().await? != self.ids.len() {
            let unseen = |id: &String| self.ids.binary_search(&self.hasher.hash_one(id.as_str())).is_err();
            collection.visit_ids(|id| others.extend(Some(id).filter(unseen))).await?;
        }
        Ok(others)
    }

    /// Nothing may be deleted from the collection meanwhile.
    pub(crate) async fn strays(self, collection: &Collection) -> Result<Strays> {
        let mut strays = Strays { ids: self.others(collection).await?, ..Strays::default() };
        for ids in strays.ids.chunks(10_000) {
            for stored in collection.get(ids, Include::Metadata).await? {
                match owner_of(&stored) {
                    Some(row) => strays.rows.insert(&row),
                    None => strays.orphans.push(stored.id),
                }
            }
        }
        Ok(strays)
    }
}
