//! Finds the rows in which a collection differs from its table, and tells them from those that a sync is changing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use icesync_api::{CollectionName, DeadLetter, Reason, Role, RowId, SnapshotId};
use icesync_chroma::Include;
use icesync_engine::{Engine, Finding, Flaw};
use icesync_lake::{Place, Selection};
use icesync_store::View;
use serde::Serialize;

use crate::{context::Context, progress::Bar, subject::Subject};

/// How many differing rows are remembered at the least. Further ones are only counted.
const REMEMBERED: usize = 100_000;

/// What a comparison of everything found.
#[derive(Default, Serialize)]
pub struct Drift {
    pub snapshot: Option<SnapshotId>,
    pub head: Option<SnapshotId>,
    /// The rows that should have records, and how many they should have.
    pub rows: u64,
    pub records: u64,
    pub rows_set_aside: u64,
    pub records_embedded_again: u64,
    /// Rows that differed while a job was changing them, which is not drift.
    pub rows_in_flight: u64,
    pub missing: Differences,
    pub extra: Differences,
    pub stale: Differences,
}

#[derive(Default, Serialize)]
pub struct Differences {
    pub count: u64,
    pub rows: Vec<Difference>,
}

#[derive(Serialize)]
pub struct Difference {
    pub row: RowId,
    pub records: Vec<Flawed>,
}

#[derive(Serialize)]
pub struct Flawed {
    pub id: String,
    #[serde(flatten)]
    pub flaw: Flaw,
}

pub struct Verifier<'a> {
    pub context: &'a Context,
    pub engine: &'a Engine,
    pub collection: &'a CollectionName,
    /// The snapshot to compare with. Default: the one that the collection holds.
    pub snapshot: Option<&'a str>,
    /// How many records to embed again.
    pub sample: usize,
    /// How many rows of each kind to list.
    pub listed: usize,
}

impl Verifier<'_> {
    pub async fn run(&self, view: &View) -> Result<Drift> {
        let (store, bar) = (&self.context.store, Bar::new("opening the table"));
        let subject = Subject::open(self.engine, view, self.collection).await?;
        let snapshot = self.snapshot.map_or(Ok(subject.held()), |asked| subject.resolve(asked))?;
        let mut survey = subject.survey(snapshot, Include::Everything).await?;
        if self.sample > 0 {
            survey = survey.with_sample(self.sample).await?;
        }
        let letters = store.dead_letters(self.collection).await?;
        let mut drift = Drift { snapshot, head: subject.lineage.head(), ..Drift::default() };
        let mut advance = bar.counter("comparing", survey.rows_in_table());
        let visit = |found: Finding| {
            advance(found.twins.len());
            drift.count(&found, &letters);
            drift.note(&found, &letters, self.listed.max(REMEMBERED));
        };
        survey.all(visit).await?;

        if self.snapshot.is_none() && subject.state.live.synced_at.is_some() && !drift.is_none() {
            let after = store.view().await?;
            if self.was_written(view, &after) {
                bar.spin("looking again at the rows that differed, since the collection was being written");
                self.look_again(&after, &mut drift).await?;
            }
        }
        for kind in drift.kinds() {
            kind.rows.sort_by(|a, b| (a.row.as_str().len(), &a.row).cmp(&(b.row.as_str().len(), &b.row)));
            kind.rows.truncate(self.listed);
        }
        Ok(drift)
    }

    /// A run holds the claim and changes the state before its first write.
    fn was_written(&self, before: &View, after: &View) -> bool {
        let revision = |view: &View| view.states.get(self.collection).map(|entry| entry.modified);
        before.claim(self.collection, Role::Sync).is_some() || revision(before) != revision(after)
    }

    /// Compares the rows that differed with where the collection is now. This is quick, so few commits overlap it.
    async fn look_again(&self, view: &View, drift: &mut Drift) -> Result<()> {
        let (store, collection) = (&self.context.store, self.collection);
        ensure!(
            drift.kinds().iter().all(|kind| kind.count == kind.rows.len() as u64),
            "too many rows differ to tell drift from the sync that is under way; run `icesync wait {collection}` first"
        );
        let subject = Subject::open(self.engine, view, collection).await?;
        let (survey, letters) =
            (subject.survey(subject.held(), Include::Everything).await?, store.dead_letters(collection).await?);
        // A document and its vector came in one read, so a sync cannot be why they do not go together.
        let unlike: Vec<_> = drift.stale.rows.extract_if(.., |row| row.has_wrong_embedding()).collect();
        let mut suspects = BTreeSet::new();
        drift
            .kinds()
            .into_iter()
            .for_each(|kind| suspects.extend(std::mem::take(kind).rows.into_iter().map(|it| it.row)));
        survey.rows(suspects, |found| drift.note(&found, &letters, usize::MAX)).await?;

        let after = store.view().await?;
        if self.was_written(view, &after) && !drift.is_none() {
            let moving = touched(&subject, &Subject::open(self.engine, &after, collection).await?).await?;
            let in_flight = drift.kinds().map(|kind| kind.rows.extract_if(.., |it| moving.contains(&it.row)).count());
            drift.rows_in_flight = in_flight.iter().sum::<usize>() as u64;
        }
        let listed: BTreeSet<_> = unlike.iter().map(|it| it.row.clone()).collect();
        drift.stale.rows.retain(|it| !listed.contains(&it.row));
        drift.stale.rows.extend(unlike);
        drift.kinds().into_iter().for_each(|kind| kind.count = kind.rows.len() as u64);
        Ok(())
    }
}

/// The keys that syncs may have written between two looks at a collection.
async fn touched(before: &Subject, after: &Subject) -> Result<Selection> {
    let (synced, mut keys) = (before.state.live.snapshot, Selection::default());
    let depth = |id: Option<SnapshotId>| match after.lineage.place(id?) {
        Place::Ancestor { depth } => Some(depth),
        _ => None,
    };
    let reached = depth(after.held()).zip(depth(synced)).and_then(|(new, old)| after.lineage.ancestors().get(new..old));
    let reached = reached.unwrap_or_default().iter().map(|snapshot| Some(snapshot.id));
    for snapshot in reached.chain([after.held()]).filter(|id| *id != synced).collect::<BTreeSet<_>>() {
        keys.extend(&after.table.changes(synced, snapshot, after.source.recipe.projection()).await?.keys);
    }
    ensure!(keys.count().is_some(), "a sync is going over every row; run `icesync wait` first");
    Ok(keys)
}

impl Drift {
    pub fn is_none(&self) -> bool {
        self.missing.count + self.extra.count + self.stale.count == 0
    }

    fn kinds(&mut self) -> [&mut Differences; 3] {
        [&mut self.missing, &mut self.extra, &mut self.stale]
    }

    fn count(&mut self, found: &Finding, letters: &BTreeMap<RowId, DeadLetter>) {
        self.records_embedded_again += found.sampled.len() as u64;
        if found.diff.set_aside.is_some() || is_refused(found, letters) {
            self.rows_set_aside += found.diff.rows;
        } else if found.diff.wanted > 0 {
            self.rows += 1;
            self.records += found.diff.wanted as u64;
        }
    }

    fn note(&mut self, found: &Finding, letters: &BTreeMap<RowId, DeadLetter>, room: usize) {
        if is_refused(found, letters) {
            return;
        }
        let flawed = found.flaws().map(|(id, flaw)| Flawed { id: id.into(), flaw });
        let (surplus, wrong): (Vec<_>, Vec<_>) = flawed.partition(|record| record.flaw == Flaw::Surplus);
        let kind = if wrong.iter().all(|it| it.flaw == Flaw::Absent) { &mut self.missing } else { &mut self.stale };
        for (kind, records) in [(kind, wrong), (&mut self.extra, surplus)] {
            kind.count += u64::from(!records.is_empty());
            if !records.is_empty() && kind.rows.len() < room {
                kind.rows.push(Difference { row: found.diff.row.clone(), records });
            }
        }
    }
}

impl Difference {
    pub fn has_wrong_embedding(&self) -> bool {
        self.records.iter().any(|record| record.flaw == Flaw::Embedding)
    }
}

/// Whether a row has no records because a service refused them, which only its dead letter can tell.
pub fn is_refused(found: &Finding, letters: &BTreeMap<RowId, DeadLetter>) -> bool {
    let by_a_service = |letter: &DeadLetter| matches!(letter.reason, Reason::EmbedderRefused | Reason::ChromaRefused);
    found.held.is_empty() && found.diff.wanted > 0 && letters.get(&found.diff.row).is_some_and(by_a_service)
}
