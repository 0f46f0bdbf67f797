//! `icesync wait`

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use icesync_api::{
    Action, CollectionName, Fault, Interval, JobId, Reason, Revision, SnapshotId, SnapshotRef, Spec, State,
};
use icesync_controller::{is_searchable, resolve};
use icesync_engine::Engine;
use icesync_store::{JobEntry, View};
use serde::Serialize;
use tokio::time::{Instant, timeout};

use crate::{
    Exit,
    context::{Context, failure_on, jobs_for, no_spec},
    output::{counted, note, or_dash},
    watch::{Watch, obstacle},
};

/// How soon a catalog that could not be reached is asked again.
const ASK_AGAIN: Duration = Duration::from_secs(2);
/// However short the timeout, the catalog gets this long for one answer.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// A snapshot id, branch or tag. Default: the head of the spec's branch, synced under the spec as it is now.
    #[arg(allow_negative_numbers = true)]
    snapshot: Option<String>,
    /// How long to wait. 0 looks once.
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Interval,
    /// Exit with 4 if more rows are set aside.
    #[arg(long, value_name = "ROWS")]
    max_set_aside: Option<u64>,
}

#[derive(Serialize)]
struct Report {
    collection: CollectionName,
    result: &'static str,
    message: String,
    synced_snapshot: Option<SnapshotId>,
    rows_set_aside: u64,
}

struct Waiter<'a> {
    context: &'a Context,
    collection: &'a CollectionName,
    /// A name becomes an id when it is first resolved, so that a branch that keeps moving does not keep us waiting.
    asked: Option<SnapshotRef>,
    /// Whether an edit of the spec has to be carried out too.
    needs_current_spec: bool,
    patience: Duration,
    engine: Option<Engine>,
}

/// What etcd says, copied out so that the mirror is not held while the catalog is asked.
struct Facts {
    spec: Option<Result<Arc<Spec>, Fault>>,
    spec_revision: Revision,
    state: Arc<State>,
    state_revision: Revision,
    jobs: Vec<(JobId, JobEntry)>,
    /// Whether the controller has work in hand that may yet change the answer.
    is_busy: bool,
    hint: String,
}

enum Standing {
    Searchable,
    Failed(String),
    Waiting,
    /// The catalog did not answer, and may yet.
    Unknown(Fault),
}

pub async fn run(context: &Context, args: Args) -> Result<Exit> {
    let collection = &args.collection;
    let asked = args.snapshot.as_deref().map(|snapshot| snapshot.trim().into());
    anyhow::ensure!(asked != Some("".into()), "the snapshot is empty; give an id, a branch or a tag, or leave it out");
    let (needs_current_spec, patience) = (asked.is_none(), args.timeout.0.max(LEAST_PATIENCE));
    let mut waiter = Waiter { context, collection, asked, needs_current_spec, patience, engine: None };
    let view = context.store.view().await?;
    let mut facts = Facts::read(&view, collection)?;
    let mut standing = waiter.standing(&facts).await?;
    if let (Standing::Waiting | Standing::Unknown(_), Some(_)) = (&standing, args.timeout.if_on()) {
        if !facts.is_busy && !view.members.is_empty() {
            note(&format!("waiting: {}", facts.hint));
        }
        let mut watch = Watch::start(&context.store, view.revision, Some(args.timeout));
        while matches!(standing, Standing::Waiting | Standing::Unknown(_)) && !watch.is_over() {
            let (seen, again) = (facts.version(), Instant::now() + ASK_AGAIN);
            let is_due = || matches!(standing, Standing::Unknown(_)) && again <= Instant::now();
            let news = |view: &View| match Facts::read(view, collection) {
                Ok(facts) if facts.version() == seen && !is_due() => None,
                news => Some(news),
            };
            let Some(news) = watch.until(std::slice::from_ref(collection), news).await else { break };
            facts = news?;
            standing = waiter.standing(&facts).await?;
        }
    }

    let (synced_snapshot, rows_set_aside) = (facts.state.live.snapshot, facts.state.live.rows_set_aside);
    let reached =
        format!("searchable at snapshot {}, {} set aside", or_dash(synced_snapshot), counted(rows_set_aside, "row"));
    let (result, exit, message) = match (standing, args.max_set_aside) {
        (Standing::Searchable, Some(most)) if rows_set_aside > most => {
            ("too_many_set_aside", Exit::TooManySetAside, format!("{reached}, and the limit is {most}"))
        }
        (Standing::Searchable, _) => ("searchable", Exit::Success, reached),
        (Standing::Failed(why), _) => ("failed", Exit::Failure, format!("failed: {why}")),
        (Standing::Waiting, _) => ("timeout", Exit::TimedOut, format!("not searchable in time: {}", facts.hint)),
        (Standing::Unknown(fault), _) => return Err(fault.into()),
    };
    let report = Report { collection: collection.clone(), result, message, synced_snapshot, rows_set_aside };
    context.output.show(&report, |it, page| page.message(&format!("{}: {}", it.collection, it.message)))?;
    Ok(exit)
}

impl Facts {
    fn read(view: &View, collection: &CollectionName) -> Result<Self> {
        let (spec, state) = (view.specs.get(collection), crate::context::state_of(view, collection)?);
        let spec_revision = spec.map(|entry| entry.modified).unwrap_or_default();
        let jobs: Vec<_> = jobs_for(view, collection).into_iter().map(|(id, it)| (id.clone(), it.clone())).collect();
        let is_edited = spec.is_some() && view.states.contains_key(collection) && state.spec_revision != spec_revision;
        let is_busy = is_edited
            || jobs.iter().any(|(_, entry)| entry.job.is_open_for(collection))
            || view
                .requests_of(collection)
                .any(|(.., request)| matches!(request.action, Action::Retry | Action::Repair));
        let hint = obstacle(view, collection).unwrap_or_else(|| match spec {
            _ if is_busy => "the sync is under way".into(),
            Some(_) => format!("no job is open yet; `icesync submit {}` puts one", view.table_of(collection)),
            None => no_spec(view, collection).to_string(),
        });
        let state_revision = view.states.get(collection).map(|entry| entry.modified).unwrap_or_default();
        Ok(Self {
            spec: spec.map(|it| it.value.spec.clone()),
            spec_revision,
            state,
            state_revision,
            jobs,
            is_busy,
            hint,
        })
    }

    fn version(&self) -> impl PartialEq + use<> {
        let jobs = self.jobs.iter().map(|(_, entry)| entry.modified).max();
        (self.spec_revision, self.state_revision, jobs, self.is_busy, self.hint.clone())
    }
}

impl Waiter<'_> {
    async fn standing(&mut self, facts: &Facts) -> Result<Standing> {
        let failure = self.failure(facts).filter(|_| !facts.is_busy);
        let spec = match &facts.spec {
            Some(Ok(spec)) => spec,
            _ if !self.needs_current_spec && self.is_known_synced(facts) => return Ok(Standing::Searchable),
            Some(Err(fault)) => return Ok(Standing::Failed(fault.to_string())),
            None => return Ok(failure.map_or(Standing::Waiting, Standing::Failed)),
        };
        let follows_spec =
            spec.suspend || (facts.state.spec_revision == facts.spec_revision && !facts.state.is_stalled());
        let is_synced = if self.is_known_synced(facts) { Ok(true) } else { self.ask_table(spec, &facts.state).await };
        Ok(match (is_synced, failure) {
            (Ok(true), _) if follows_spec || !self.needs_current_spec => Standing::Searchable,
            (_, Some(why)) => Standing::Failed(why),
            (Ok(_), None) => self.failure(facts).filter(|_| !facts.is_busy).map_or(Standing::Waiting, Standing::Failed),
            // A pipeline may reach etcd alone. The job that it waits for will give the answer.
            (Err(Fault::Stalled { .. }), None) if facts.is_busy && !self.needs_current_spec => Standing::Waiting,
            (Err(Fault::Stalled { reason: Reason::UnknownTable | Reason::UnknownSnapshot, message }), None) => {
                Standing::Failed(message)
            }
            (Err(fault @ Fault::Stalled { .. }), None) => return Err(fault.into()),
            (Err(fault), None) => Standing::Unknown(fault),
        })
    }

    /// Whether etcd alone shows it: the snapshot is the synced one, or its job completed at the synced one.
    fn is_known_synced(&self, facts: &Facts) -> bool {
        let (Some(SnapshotRef::Id(id)), live) = (&self.asked, &facts.state.live) else { return false };
        let completed = |(job, entry): &(JobId, JobEntry)| {
            let outcome = entry.job.results.get(self.collection).filter(|_| job.snapshot() == self.asked);
            outcome.is_some_and(|it| it.snapshot == live.snapshot && matches!(it.reason, Reason::Superseded))
        };
        live.synced_at.is_some() && (live.snapshot == Some(*id) || facts.jobs.iter().any(completed))
    }

    async fn ask_table(&mut self, spec: &Spec, state: &State) -> Result<bool, Fault> {
        let engine = match &self.engine {
            Some(engine) => engine,
            None => self.engine.insert(Engine::new(self.context.config.clone())?),
        };
        let silent = |_| Fault::outage(Reason::CatalogUnavailable, "the catalog does not answer");
        let table = timeout(self.patience, engine.table(&spec.table)).await.map_err(silent)??;
        let lineage = table.lineage(&spec.branch)?;
        let asked = self.asked.clone().unwrap_or_else(|| SnapshotRef::Name(spec.branch.clone()));
        let snapshot = resolve(&table, &spec.branch, &lineage, &asked, state.live.snapshot.as_slice())?;
        self.asked = snapshot.map(SnapshotRef::Id).or(self.asked.take());
        Ok(is_searchable(&table, &lineage, &state.live, snapshot))
    }

    /// Why the snapshot will not become searchable unless a person acts.
    fn failure(&self, facts: &Facts) -> Option<String> {
        if let Some(condition) = facts.state.condition().filter(|_| facts.state.is_stalled()) {
            return Some(condition.message.clone());
        }
        let branch =
            facts.spec.iter().flatten().map(|spec| spec.branch.clone()).next().unwrap_or_else(|| "main".into());
        let counts = |(id, entry): &&(JobId, JobEntry)| match id.snapshot() {
            _ if entry.modified < facts.spec_revision => false,
            snapshot @ Some(SnapshotRef::Id(_)) if self.asked.is_some() => snapshot == self.asked,
            // A name stood for some snapshot or other, so its failure is out of date once anything else has run.
            snapshot => {
                entry.modified >= facts.state_revision
                    && (self.asked.is_none() || snapshot == self.asked || snapshot == Some(branch.as_str().into()))
            }
        };
        facts.jobs.iter().filter(counts).find_map(|(_, entry)| failure_on(&entry.job, self.collection)).map(Into::into)
    }
}
