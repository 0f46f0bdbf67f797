//! How far each collection is behind its table.
//!
//! A look at a table is kept as the commits that were unsynced then. Read against a later state it needs no catalog,
//! so the age grows through an outage and falls as soon as the state moves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use icesync_api::{CollectionName, ConditionKind, Fault, Generation, Reason, Result, SnapshotId, Spec, State};
use icesync_engine::Engine;
use icesync_lake::{Lineage, Table};
use icesync_store::View;
use jiff::Timestamp;
use serde::Serialize;

const TABLES_AT_ONCE: usize = 16;
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// What was last seen of each collection's table. The default has seen nothing.
#[derive(Default)]
pub struct Freshness {
    seen: BTreeMap<CollectionName, Sighting>,
    /// A command may lack the replicas' way to the catalog, so a table that it cannot read says nothing of them.
    is_outsider: bool,
}

/// How far one collection is behind.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lag {
    /// The head of the spec's branch. Null if it has none, or was never read.
    pub head: Option<SnapshotId>,
    pub unsynced_commits: usize,
    /// The age of the oldest unsynced commit, and 0 with none. A table that cannot be read counts as having had one
    /// when that began. Null where that failure may be this process's own.
    pub age_seconds: Option<f64>,
    pub checked_at: Timestamp,
    /// Why the table cannot be read.
    pub error: Option<String>,
    #[serde(skip)]
    pub(crate) fault: Option<Fault>,
}

/// A collection as it was before its table is loaded: a state newer than the table would look like a rollback.
pub(crate) struct Subject {
    name: CollectionName,
    spec: Arc<Spec>,
    state: Option<Arc<State>>,
}

struct Sighting {
    spec: Arc<Spec>,
    at: Timestamp,
    /// From the last look that succeeded.
    history: Option<History>,
    /// Why the looks since then failed, and when the first did.
    blind: Option<(Fault, Timestamp)>,
}

/// A table's UUID and one of its snapshots.
type Position = (Option<String>, Option<SnapshotId>);

struct History {
    uuid: String,
    head: Option<SnapshotId>,
    synced: Position,
    /// What the head has been since then, oldest first.
    moves: Vec<(Option<SnapshotId>, Timestamp)>,
}

impl Freshness {
    /// For a command: looks at the tables of all collections, or of one.
    pub async fn measure(engine: &Engine, view: &View, only: Option<&CollectionName>) -> Self {
        let tables = view.tables().into_iter().filter(|table| only.is_none_or(|name| view.table_of(name) == *table));
        let tables: Vec<_> = tables.map(|table| subjects(view, table)).collect();
        let mut freshness = Self { is_outsider: true, ..Self::default() };
        look(engine, tables, |subjects, table| freshness.record(subjects, table)).await;
        freshness
    }

    pub(crate) fn record(&mut self, subjects: Vec<Subject>, table: &Result<Table>) {
        let at = Timestamp::now();
        for Subject { name, spec, state } in subjects {
            let before = self.seen.remove(&name).filter(|before| before.is_about(&spec));
            let (history, blind) = before.map_or((None, None), |before| (before.history, before.blind));
            let state = state.unwrap_or_default();
            let seen = table.as_ref().map_err(Fault::clone).and_then(|table| {
                Ok(History::new(table.uuid(), &table.lineage(&spec.branch)?, &state.live, history.as_ref(), at))
            });
            let sighting = match seen {
                Ok(history) => Sighting { spec, at, history: Some(history), blind: None },
                Err(fault) => {
                    // The state knows of trouble that began before this process first looked.
                    let unready = state.conditions.iter().find(|it| it.kind == ConditionKind::Ready && !it.status);
                    let since = blind.map(|(_, since)| since).or(unready.map(|it| it.since)).unwrap_or(at);
                    Sighting { spec, at, history, blind: Some((fault, since)) }
                }
            };
            self.seen.insert(name, sighting);
        }
    }

    /// Forgets the collections that are gone, or are now over another table or branch.
    pub(crate) fn forget_outdated(&mut self, view: &View) {
        self.seen.retain(|name, sighting| view.spec(name).is_some_and(|spec| sighting.is_about(spec)));
    }

    pub(crate) fn checked_at(&self, name: &CollectionName) -> Option<Timestamp> {
        self.seen.get(name).map(|sighting| sighting.at)
    }

    pub(crate) fn lag(&self, view: &View, name: &CollectionName, now: Timestamp) -> Option<Lag> {
        let sighting = self.seen.get(name).filter(|it| view.spec(name).is_some_and(|spec| it.is_about(spec)))?;
        let synced = view.state(name).map(|state| position(&state.live)).unwrap_or_default();
        let (head, moves) = match sighting.history.as_ref().map(|history| (history.head, history.moves_after(&synced)))
        {
            Some((head, Some(moves))) => (head, moves),
            Some((_, None)) => (synced.1, &[][..]),
            None => (None, &[][..]),
        };
        let blind = sighting.blind.as_ref();
        let since = moves.first().map(|(_, at)| *at).into_iter().chain(blind.map(|(_, since)| *since)).min();
        let age = since.map_or(0.0, |since| now.duration_since(since).as_millis().max(0) as f64 / 1000.0);
        let fault = blind.map(|(fault, _)| fault);
        let is_own = fault.is_some_and(|fault| self.is_outsider || fault.reason() == Reason::NotAllowed);
        Some(Lag {
            head,
            unsynced_commits: moves.len(),
            age_seconds: (!is_own).then_some(age),
            checked_at: sighting.at,
            error: fault.map(Fault::to_string),
            fault: fault.filter(|_| !is_own).cloned(),
        })
    }
}

impl Subject {
    pub(crate) fn of(view: &View, name: &CollectionName) -> Option<Self> {
        Some(Self { name: name.clone(), spec: view.spec(name)?.clone(), state: view.state(name).cloned() })
    }
}

impl Sighting {
    fn is_about(&self, spec: &Spec) -> bool {
        (&self.spec.table, &self.spec.branch) == (&spec.table, &spec.branch)
    }
}

impl History {
    fn new(uuid: String, lineage: &Lineage, live: &Generation, before: Option<&Self>, now: Timestamp) -> Self {
        let (head, synced) = (lineage.head(), position(live));
        let same_table = live.table_uuid.as_ref() == Some(&uuid);
        let commits = lineage.ancestors().iter().rev().map(|commit| (Some(commit.id), commit.committed_at));
        let commits: Vec<_> = commits.collect();
        let moves = match after(&commits, live.snapshot).filter(|_| same_table) {
            Some(later) => later.to_vec(),
            None if live.snapshot.is_none() => commits,
            // The synced snapshot has expired, was rolled away, or is of a table that was dropped.
            None => {
                let is_later = |at: Timestamp| !same_table || live.committed_at.is_none_or(|synced| at > synced);
                let mut moves: Vec<_> = commits.into_iter().filter(|(_, at)| is_later(*at)).collect();
                if moves.is_empty() {
                    moves.push((head, now));
                }
                // An earlier look may have seen commits that have since expired too.
                if let Some((_, earlier)) = before.and_then(|before| before.moves_after(&synced)?.first()) {
                    moves[0].1 = moves[0].1.min(*earlier);
                }
                moves
            }
        };
        Self { uuid, head, synced, moves }
    }

    /// `None` if the collection has since been synced to something newer than this look.
    fn moves_after(&self, synced: &Position) -> Option<&[(Option<SnapshotId>, Timestamp)]> {
        if *synced == self.synced {
            return Some(&self.moves);
        }
        match synced {
            (uuid, None) if uuid.is_none() || self.synced.1.is_none() => Some(&self.moves),
            (uuid, snapshot) => after(&self.moves, *snapshot).filter(|_| uuid.as_ref() == Some(&self.uuid)),
        }
    }
}

fn position(live: &Generation) -> Position {
    (live.table_uuid.clone(), live.snapshot)
}

fn after<T>(moves: &[(Option<SnapshotId>, T)], snapshot: Option<SnapshotId>) -> Option<&[(Option<SnapshotId>, T)]> {
    Some(&moves[moves.iter().rposition(|(id, _)| *id == snapshot)? + 1..])
}

pub(crate) fn subjects(view: &View, table: &str) -> Vec<Subject> {
    view.collections_of(table).filter_map(|name| Subject::of(view, name)).collect()
}

/// Loads the table of each group of subjects, several at a time.
pub(crate) async fn look(
    engine: &Engine,
    tables: Vec<Vec<Subject>>,
    mut record: impl FnMut(Vec<Subject>, &Result<Table>),
) {
    let mut looks = stream::iter(tables).map(|subjects| look_at(engine, subjects)).buffer_unordered(TABLES_AT_ONCE);
    while let Some(look) = looks.next().await {
        if let Some((subjects, table)) = look {
            record(subjects, &table);
        }
    }
}

async fn look_at(engine: &Engine, subjects: Vec<Subject>) -> Option<(Vec<Subject>, Result<Table>)> {
    let table = load(engine, &subjects.first()?.spec.table).await;
    Some((subjects, table))
}

async fn load(engine: &Engine, table: &str) -> Result<Table> {
    let late = || {
        let message = format!("`{table}` was not loaded within {} s; check the catalog", LOAD_TIMEOUT.as_secs());
        Fault::outage(Reason::CatalogUnavailable, message)
    };
    tokio::time::timeout(LOAD_TIMEOUT, engine.table(table)).await.map_err(|_| late())?
}
