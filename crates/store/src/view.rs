//! What etcd holds, parsed and indexed by table.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use icesync_api::{
    Claim, CollectionName, Job, JobId, Key, Layout, Leader, Member, Request, Result, Revision, Role, Spec, State,
};
use serde::de::DeserializeOwned;

use crate::{Dirty, Entry};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// The newest change that it shows.
    pub revision: Revision,
    /// Whether a watch is keeping it up to date.
    pub is_current: bool,
    pub jobs: BTreeMap<JobId, JobEntry>,
    pub specs: BTreeMap<CollectionName, Entry<SpecEntry>>,
    /// The keys under `specs/` that name no collection, and the table of each.
    pub misplaced_specs: BTreeMap<String, Option<String>>,
    /// The tables whose spec was deleted.
    pub withdrawn: BTreeSet<String>,
    pub states: BTreeMap<CollectionName, Entry<Result<Arc<State>>>>,
    pub requests: BTreeMap<CollectionName, BTreeMap<String, Entry<Result<Request, String>>>>,
    /// A value that cannot be read still holds the claim.
    pub claims: BTreeMap<(CollectionName, Role), Entry<Option<Claim>>>,
    pub leader: Option<Entry<Option<Leader>>>,
    pub members: BTreeMap<String, Entry<Member>>,
    /// The jobs that need a write: unfinished or refused ones.
    open_jobs: BTreeSet<JobId>,
    /// Each collection that has a key, under [`Self::table_of`].
    collections: BTreeMap<String, BTreeSet<CollectionName>>,
}

#[derive(Clone, Debug)]
pub struct JobEntry {
    pub job: Arc<Job>,
    pub modified: Revision,
    /// The stored value cannot be run, and `job` is the failed job that is yet to replace it.
    pub refused: bool,
}

impl JobEntry {
    pub fn read(id: &JobId, entry: &Entry<impl AsRef<[u8]>>) -> Self {
        let read = Job::read(id, entry.value.as_ref(), entry.version, entry.modified);
        Self { refused: read.is_err(), job: read.map_or_else(Arc::from, Arc::new), modified: entry.modified }
    }
}

#[derive(Clone, Debug)]
pub struct SpecEntry {
    pub spec: Result<Arc<Spec>>,
    /// Known for most refused specs too, so that their jobs fail rather than run without them.
    pub table: Option<String>,
}

impl View {
    pub fn spec(&self, collection: &CollectionName) -> Option<&Arc<Spec>> {
        self.specs.get(collection)?.value.spec.as_ref().ok()
    }

    pub fn state(&self, collection: &CollectionName) -> Option<&Arc<State>> {
        self.states.get(collection)?.value.as_ref().ok()
    }

    pub fn claim(&self, collection: &CollectionName, role: Role) -> Option<&Entry<Option<Claim>>> {
        self.claims.get(&(collection.clone(), role))
    }

    /// A collection's requests that can be read, each with its id and mod revision.
    pub fn requests_of(
        &self,
        collection: &CollectionName,
    ) -> impl Iterator<Item = (&String, Revision, &Request)> + use<'_> {
        let all = self.requests.get(collection).into_iter().flatten();
        all.filter_map(|(id, entry)| Some((id, entry.modified, entry.value.as_ref().ok()?)))
    }

    /// The table that a collection's spec, state or claim names. It is empty if none does.
    pub fn table_of(&self, collection: &CollectionName) -> &str {
        let specified = self.specs.get(collection).and_then(|entry| entry.value.table.as_deref());
        let claimed = || Some(self.claim(collection, Role::Sync)?.value.as_ref()?.table.as_str());
        specified.or_else(|| Some(&self.state(collection)?.table)).or_else(claimed).unwrap_or_default()
    }

    pub fn collections_of(&self, table: &str) -> impl Iterator<Item = &CollectionName> + use<'_> {
        self.collections.get(table).into_iter().flatten()
    }

    /// Every table that has a collection or an open job.
    pub fn tables(&self) -> BTreeSet<&str> {
        self.collections.keys().map(String::as_str).chain(self.open_jobs.iter().map(JobId::table)).collect()
    }

    pub fn jobs_of<'a>(&'a self, table: &'a str) -> impl Iterator<Item = (&'a JobId, &'a JobEntry)> {
        let bare = self.jobs.get_key_value(&JobId(table.into()));
        bare.into_iter().chain(self.jobs.range(below(table)))
    }

    pub fn open_jobs_of<'a>(&'a self, table: &'a str) -> impl Iterator<Item = (&'a JobId, &'a JobEntry)> {
        let ids = self.open_jobs.get(&JobId(table.into())).into_iter().chain(self.open_jobs.range(below(table)));
        ids.filter_map(|id| self.jobs.get_key_value(id))
    }

    /// The jobs for one `<table>/<snapshot>`, whichever collection their keys add.
    pub fn jobs_at(&self, id: &JobId) -> impl Iterator<Item = (&JobId, &JobEntry)> + use<'_> {
        self.jobs.get_key_value(id).into_iter().chain(self.jobs.range(below(&id.0)))
    }

    /// The collections that a job is for: the one it names, or else every one whose spec is over its table, or else
    /// the one named after the table.
    pub fn targets(&self, id: &JobId, job: &Job) -> Result<Vec<CollectionName>, String> {
        if let Some(target) = job.target(id) {
            return Ok(vec![target]);
        }
        let specified: Vec<_> =
            self.collections_of(id.table()).filter(|name| self.specs.contains_key(name)).cloned().collect();
        if specified.is_empty() { Ok(vec![id.table().parse()?]) } else { Ok(specified) }
    }

    /// Takes in a put, or with `None` a delete, and says which tables it concerns.
    pub fn apply(&mut self, layout: &Layout, path: &[u8], entry: Option<Entry<&[u8]>>) -> Dirty {
        let mut dirty = Dirty::default();
        // Such a key could not be written back under the same name.
        let Ok(path) = str::from_utf8(path) else { return dirty };
        match layout.parse(path) {
            Some(Key::Job(id)) => {
                let job = entry.map(|entry| JobEntry::read(&id, &entry));
                if job.as_ref().is_some_and(|entry| entry.refused || !entry.job.status.is_finished()) {
                    self.open_jobs.insert(id.clone());
                } else {
                    self.open_jobs.remove(&id);
                }
                dirty.tables.insert(id.table().into());
                set(&mut self.jobs, id, job);
            }
            Some(Key::Spec(name)) => self.change(&name, &mut dirty, |view| {
                let read = |entry: Entry<&[u8]>| {
                    let spec = Spec::read(entry.value).map(Arc::new);
                    let table =
                        spec.as_ref().map_or_else(|_| Spec::table_of(entry.value), |spec| Some(spec.table.clone()));
                    entry.with(SpecEntry { spec, table })
                };
                set(&mut view.specs, name.clone(), entry.map(read));
            }),
            Some(Key::State(name)) => self.change(&name, &mut dirty, |view| {
                set(
                    &mut view.states,
                    name.clone(),
                    entry.map(|entry| entry.with(State::read(entry.value).map(Arc::new))),
                );
            }),
            Some(Key::Request(name, id)) => self.change(&name, &mut dirty, |view| {
                let mut requests = view.requests.remove(&name).unwrap_or_default();
                set(&mut requests, id, entry.map(|entry| entry.with(Request::read(entry.value))));
                set(&mut view.requests, name.clone(), (!requests.is_empty()).then_some(requests));
            }),
            Some(Key::Claim(name, role)) => {
                self.change(&name, &mut dirty, |view| set(&mut view.claims, (name.clone(), role), entry.map(parse)));
            }
            Some(Key::Withdrawn(table)) if entry.is_some() => drop(self.withdrawn.insert(table)),
            Some(Key::Withdrawn(table)) => drop(self.withdrawn.remove(&table)),
            Some(Key::Leader) => self.leader = entry.map(parse),
            Some(Key::Member(id)) => {
                set(&mut self.members, id, entry.map(parse).and_then(|entry| Some(entry.with(entry.value.clone()?))));
                dirty.all = true;
            }
            None if path.strip_prefix(layout.root()).is_some_and(|rest| rest.starts_with("specs/")) => {
                set(&mut self.misplaced_specs, path.into(), entry.map(|entry| Spec::table_of(entry.value)));
            }
            Some(Key::DeadLetter(..)) | None => {}
        }
        dirty
    }

    /// Changes one of a collection's keys, and files the collection under the table that it has afterwards.
    fn change(&mut self, name: &CollectionName, dirty: &mut Dirty, change: impl FnOnce(&mut Self)) {
        let before = self.table_of(name).to_owned();
        if self.collections.get_mut(&before).is_some_and(|names| names.remove(name) && names.is_empty()) {
            self.collections.remove(&before);
        }
        change(self);
        let after = self.table_of(name).to_owned();
        let claimed = [Role::Sync, Role::Rebuild].iter().any(|role| self.claim(name, *role).is_some());
        if claimed
            || self.specs.contains_key(name)
            || self.states.contains_key(name)
            || self.requests.contains_key(name)
        {
            self.collections.entry(after.clone()).or_default().insert(name.clone());
        }
        dirty.tables.extend([before, after]);
    }
}

/// The ids that go on from `start` with a slash. `0` is the character after it.
fn below(start: &str) -> std::ops::Range<JobId> {
    JobId(format!("{start}/"))..JobId(format!("{start}0"))
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn parse<T: DeserializeOwned>(entry: Entry<&[u8]>) -> Entry<Option<T>> {
    entry.with(serde_json::from_slice(entry.value).ok())
}
