//! Sorts a table's open jobs: those to run, and those whose status follows from etcd alone. No I/O.

use std::collections::BTreeMap;

use icesync_api::{CollectionName, Fault, Job, JobId, JobStatus, Outcome, Reason};
use icesync_store::{JobEntry, View};

use crate::{
    dependencies::{Dependencies, Dependency, Standing},
    inference,
};

#[derive(Default)]
pub(crate) struct Triage {
    /// The backlog of each collection.
    pub(crate) runnable: BTreeMap<CollectionName, BTreeMap<JobId, JobEntry>>,
    /// Jobs to write as they are here. That needs no claim, only their mod revision.
    pub(crate) verdicts: Vec<(JobId, JobEntry)>,
    /// Whether a job waits for another table, whose changes do not wake this one.
    pub(crate) is_waiting: bool,
    pub(crate) to_look_up: Vec<Dependency>,
}

enum Verdict {
    Run,
    Wait(Reason, String),
    Fail(Fault),
}

pub(crate) fn triage(view: &View, table: &str, dependencies: &Dependencies) -> Triage {
    let mut triage = Triage::default();
    for (id, entry) in view.open_jobs_of(table) {
        let job = if entry.refused { Some((*entry.job).clone()) } else { triage.sort(view, id, entry, dependencies) };
        triage.verdicts.extend(job.map(|job| (id.clone(), JobEntry { job: job.into(), ..entry.clone() })));
    }
    triage
}

impl Triage {
    /// Files a job under the collections that can run it, or gives what it should be changed to.
    fn sort(&mut self, view: &View, id: &JobId, entry: &JobEntry, dependencies: &Dependencies) -> Option<Job> {
        let job = &*entry.job;
        let targets = match view.targets(id, job) {
            Ok(targets) => targets,
            Err(why) => {
                let message = format!("{why}; set `target_collection`, or write a spec for the table");
                return Some(failed(job, &Fault::stalled(Reason::InvalidJob, message)));
            }
        };
        match dependencies.standing(view, id, job) {
            Standing::Met => {}
            Standing::Broken(fault) => return Some(failed(job, &fault)),
            Standing::Waiting { on, has_job } => {
                let cure = if has_job { "" } else { "; no job for it is open, so check its name, or submit one" };
                let message = format!("waiting until `{}` is synced{cure}", on.0);
                self.is_waiting = true;
                self.to_look_up.extend((!has_job).then_some(on));
                return waiting(job, Reason::WaitingForDependency, message);
            }
        }
        let (mut runnable, mut held, mut failures) = (Vec::new(), None, BTreeMap::new());
        for target in targets.iter().filter(|target| !job.results.contains_key(target)) {
            match verdict(view, id.table(), target) {
                Verdict::Run => runnable.push(target),
                Verdict::Wait(reason, message) => held = Some((reason, message)),
                Verdict::Fail(fault) => drop(failures.insert(target.clone(), Outcome::failed(&fault))),
            }
        }
        if !failures.is_empty() || (runnable.is_empty() && held.is_none()) {
            let mut job = job.clone();
            job.results.append(&mut failures);
            job.conclude(&targets);
            return Some(job);
        }
        for target in &runnable {
            self.runnable.entry((*target).clone()).or_default().insert(id.clone(), entry.clone());
        }
        held.filter(|_| runnable.is_empty()).and_then(|(reason, message)| waiting(job, reason, message))
    }
}

fn verdict(view: &View, table: &str, collection: &CollectionName) -> Verdict {
    let known = view.table_of(collection);
    if !known.is_empty() && known != table {
        let message =
            format!("the collection `{collection}` is for the table `{known}`; name another in `target_collection`");
        return Verdict::Fail(Fault::stalled(Reason::ForeignCollection, message));
    }
    let (group, suspend) = match view.specs.get(collection).map(|entry| &entry.value.spec) {
        Some(Ok(spec)) => (spec.group.as_str(), spec.suspend),
        Some(Err(fault)) if known.is_empty() => return Verdict::Fail(fault.clone()),
        // The worker fails the job, and records in the collection's conditions why.
        Some(Err(_)) => return Verdict::Run,
        None => match inference::bar(view, table, collection) {
            Some(why) => return Verdict::Fail(inference::refusal(collection, &why)),
            None => ("default", false),
        },
    };
    if suspend {
        return Verdict::Wait(
            Reason::Suspended,
            format!("`{collection}` is suspended; `icesync resume` lets it go on"),
        );
    }
    if !view.members.is_empty() && view.members.values().all(|member| member.value.group != group) {
        return Verdict::Wait(
            Reason::NoReplica,
            format!("no replica serves the group `{group}`; start one with that `group`"),
        );
    }
    Verdict::Run
}

fn failed(job: &Job, fault: &Fault) -> Job {
    let (reason, last_error) = (Some(fault.reason()), Some(fault.to_string()));
    Job { status: JobStatus::Failed, reason, last_error, next_attempt_at: None, ..job.clone() }
}

fn waiting(job: &Job, reason: Reason, message: String) -> Option<Job> {
    let (reason, last_error) = (Some(reason), Some(message));
    let waiting = Job {
        status: JobStatus::Pending,
        reason,
        last_error,
        next_attempt_at: None,
        processing_node: None,
        ..job.clone()
    };
    (waiting != *job).then_some(waiting)
}

#[cfg(test)]
pub(crate) mod tests {
    use icesync_api::{Layout, Revision};
    use icesync_store::Entry;

    use super::*;

    pub(crate) fn view(keys: &[(&str, &str)]) -> View {
        let mut view = View::default();
        for (revision, (key, value)) in (1..).map(Revision).zip(keys) {
            let entry = Entry { value: value.as_bytes(), created: revision, modified: revision, version: 1, lease: 0 };
            view.apply(&Layout::new("/sync"), format!("/sync/{key}").as_bytes(), Some(entry));
        }
        view
    }

    /// The collections that may run the jobs of `db.t`, and the reasons of those that none may.
    fn sorted(keys: &[(&str, &str)]) -> (Vec<String>, Vec<(JobStatus, Reason)>) {
        let triage = triage(&view(keys), "db.t", &Dependencies::default());
        let verdicts = triage.verdicts.iter().map(|(_, entry)| (entry.job.status, entry.job.reason.unwrap()));
        (triage.runnable.keys().map(ToString::to_string).collect(), verdicts.collect())
    }

    const JOB: (&str, &str) = ("jobs/db.t/1", "{}");

    #[test]
    fn a_job_goes_to_every_spec_of_its_table_or_else_to_the_tables_name() {
        let specs = [("specs/one", "table: db.t"), ("specs/two", "table: db.t"), ("specs/other", "table: db.t2")];
        assert_eq!(sorted(&[&specs[..], &[JOB, ("jobs/db.t2/1", "")]].concat()).0, ["one", "two"]);
        assert_eq!(sorted(&[specs[2], JOB]).0, ["db.t"]);
    }

    #[test]
    fn no_spec_is_inferred_where_one_may_have_been_meant() {
        for meant in [
            ("specs/docs", r#"{"table": "db.t", "filter": "#),
            ("specs/docs", r#"{"tabel": "db.t"}"#),
            ("specs/docs", r#"{"table": "DB.T"}"#),
            ("specs/my docs", r#"{"table": "db.t"}"#),
            ("state/docs", r#"{"format_version": 1, "table": "db.t"}"#),
            ("withdrawn/db.t", "{}"),
        ] {
            assert_eq!(sorted(&[meant, JOB]), (vec![], vec![(JobStatus::Failed, Reason::MissingSpec)]), "{meant:?}");
        }
        let typo = ("jobs/db.t/1/dcos", "");
        assert_eq!(sorted(&[("specs/docs", "table: db.t"), typo]).1, [(JobStatus::Failed, Reason::MissingSpec)]);
    }

    #[test]
    fn a_job_waits_through_a_suspension_and_for_its_group() {
        let member =
            ("members/a", r#"{"node": "a", "group": "default", "version": "", "since": "2027-01-01T00:00:00Z"}"#);
        for (spec, reason) in
            [("{table: db.t, suspend: true}", Reason::Suspended), ("{table: db.t, group: gpu}", Reason::NoReplica)]
        {
            assert_eq!(sorted(&[member, ("specs/docs", spec), JOB]), (vec![], vec![(JobStatus::Pending, reason)]));
        }
    }

    #[test]
    fn a_dependency_holds_releases_or_fails_a_job() {
        let with = |other| sorted(&[("jobs/db.t/1", r#"{"depends_on": ["db.u/2"]}"#), ("jobs/db.u/2/docs", other)]);
        assert_eq!(with("{}").1, [(JobStatus::Pending, Reason::WaitingForDependency)]);
        assert_eq!(with(r#"{"status": "COMPLETED"}"#).0, ["db.t"]);
        assert_eq!(with(r#"{"status": "FAILED"}"#).1, [(JobStatus::Failed, Reason::DependencyFailed)]);
        assert_eq!(with(r#"{"depends_on": ["db.t/1"]}"#).1, [(JobStatus::Failed, Reason::DependencyCycle)]);
    }
}
