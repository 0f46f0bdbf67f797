//! A request to make collections equal a snapshot, and what became of it.

use std::{collections::BTreeMap, ops::AddAssign};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{CollectionName, Fault, JobId, Reason, Revision, SnapshotId, SnapshotRef, conform};

const MAX_JOB_BYTES: usize = 64 * 1024;
/// What the controller adds does not count against the user's limit. This is etcd's own.
const MAX_STORED_BYTES: usize = 1536 * 1024;
const KEPT_CHARS: usize = 512;

/// The value of `jobs/<table>/<snapshot>`. Every field is optional, since the key names table and snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Job {
    pub status: JobStatus,
    /// Why the job has its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Must agree with the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_table: Option<String>,
    /// Must agree with the key. It is kept as its writer spelled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<SnapshotId>")]
    pub source_snapshot_id: Option<Value>,
    /// Default: every collection whose spec names the table, or else one named after the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_collection: Option<CollectionName>,
    /// Snapshots, as `<table>/<snapshot>`, that must be synced first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<JobId>,
    /// Kept as its writer spelled it. Nothing depends on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
    pub last_error: Option<String>,
    /// The replica that works on the job, or last did.
    pub processing_node: Option<String>,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<Timestamp>,
    /// What became of each target collection.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub results: BTreeMap<CollectionName, Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    /// Fields that icesync does not know, which are kept.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum JobStatus {
    #[default]
    Pending,
    Processing,
    Completed,
    Failed,
}

impl JobStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Processing => "PROCESSING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
        }
    }
}

/// How the controller tells its own writes from a job that was put again, even with the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    /// The revision at which a user put the job.
    pub put_at: Revision,
    /// The key's etcd version after the controller's write. Any other write raises it.
    pub version: i64,
}

/// What a job did to one collection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// The snapshot reached. A table that has none yet gives null.
    pub snapshot: Option<SnapshotId>,
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Every row of the snapshot that is set aside, whichever job did so.
    #[serde(default)]
    pub rows_set_aside: u64,
    #[serde(default)]
    pub seconds: f64,
}

impl Outcome {
    /// An outcome for which no work was done.
    pub fn idle(snapshot: Option<SnapshotId>, reason: Reason) -> Self {
        Self { snapshot, reason, error: None, counts: Counts::default(), rows_set_aside: 0, seconds: 0.0 }
    }

    pub fn failed(fault: &Fault) -> Self {
        Self { error: Some(fault.to_string()), ..Self::idle(None, fault.reason()) }
    }
}

/// Work done on a collection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// Rows whose records were not as they should be.
    pub rows_changed: u64,
    pub texts_embedded: u64,
    /// Texts of the rows looked at that already had a vector.
    pub texts_avoided: u64,
    pub tokens: u64,
    pub records_written: u64,
    pub records_deleted: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rows_changed += other.rows_changed;
        self.texts_embedded += other.texts_embedded;
        self.texts_avoided += other.texts_avoided;
        self.tokens += other.tokens;
        self.records_written += other.records_written;
        self.records_deleted += other.records_deleted;
    }
}

impl Job {
    /// Reads the value of a job's key, given the key's etcd version and mod revision.
    ///
    /// What comes back always has `observed`. If a user wrote last, whatever an earlier run left in the body is
    /// cleared. The error is the `FAILED` job to store in place of one that cannot be run.
    pub fn read(id: &JobId, bytes: &[u8], version: i64, modified: Revision) -> Result<Self, Box<Self>> {
        let observed = Some(Observed { put_at: modified, version });
        let refuse = |why: String, other| {
            let last_error = Some(format!("the job is not valid: {why}"));
            let job = Self { reason: Some(Reason::InvalidJob), last_error, other, observed, ..Self::default() };
            Box::new(Self { status: JobStatus::Failed, ..job })
        };
        let unreadable = |why: String| {
            let start: String = String::from_utf8_lossy(bytes).chars().take(KEPT_CHARS).collect();
            refuse(why, Map::from_iter([("original".to_owned(), start.into())]))
        };

        let mut fields = object(bytes).map_err(unreadable)?;
        if fields.get("observed").is_some_and(|observed| observed["version"] == version)
            && let Ok(ours) = Self::deserialize(&fields)
        {
            return Ok(ours);
        }
        if bytes.len() > MAX_JOB_BYTES {
            return Err(unreadable(format!("it has {} bytes, and the limit is {MAX_JOB_BYTES}", bytes.len())));
        }
        // Put again, a job that was refused must not run as the empty job that is left of it.
        if fields.contains_key("original") && fields.get("reason").is_some_and(|reason| reason == "InvalidJob") {
            let why = "it is what was left of a refused job; correct what `original` shows, and put that";
            return Err(refuse(why.into(), Map::from_iter(fields.shift_remove_entry("original"))));
        }
        let job = Self::from_user(fields).and_then(|job| job.check(id).map(|()| job)).map_err(unreadable)?;
        Ok(Self { observed, ..job })
    }

    /// Whether it has yet to give the collection an outcome.
    pub fn is_open_for(&self, collection: &CollectionName) -> bool {
        !self.status.is_finished() && !self.results.contains_key(collection)
    }

    fn from_user(mut fields: Map<String, Value>) -> Result<Self, String> {
        fields.retain(|name, value| {
            let optional = ["status", "source_table", "source_snapshot_id", "target_collection", "depends_on"];
            !(optional.contains(&name.as_str()) && (value.is_null() || value == ""))
        });
        if let Some(Value::String(status)) = fields.get_mut("status") {
            *status = status.trim().to_uppercase();
        }
        if let Some(dependency @ Value::String(_)) = fields.get_mut("depends_on") {
            *dependency = vec![dependency.take()].into();
        }
        let ran_before = fields.contains_key("observed");
        let updated_at = fields.get("updated_at").and_then(|at| at.as_str()?.parse().ok());
        for ours in [
            "reason",
            "updated_at",
            "last_error",
            "processing_node",
            "attempts",
            "next_attempt_at",
            "results",
            "observed",
        ] {
            fields.shift_remove(ours);
        }
        let mut job = Self { updated_at, ..conform::read(fields.into(), &Value::Null)? };
        // Only a job that a user wrote as finished, rather than copied from us, is taken at its word.
        if ran_before || !job.status.is_finished() {
            job.status = JobStatus::Pending;
        }
        Ok(job)
    }

    fn check(&self, id: &JobId) -> Result<(), String> {
        let (table, Some(snapshot)) = (id.table(), id.snapshot()) else {
            return Err("its key names no snapshot; put it at jobs/<table>/<snapshot>".into());
        };
        let contradiction = |field: &str, body: &dyn std::fmt::Display, key: &dyn std::fmt::Display| {
            Err(format!("`{field}` is {body}, but the key says {key}; make them agree, or leave the field out"))
        };
        if let Some(body) = self.source_table.as_ref().filter(|body| body.trim() != table) {
            return contradiction("source_table", body, &table);
        }
        if let Some(body) = &self.source_snapshot_id {
            let text = body.as_str().map_or_else(|| body.to_string(), |text| text.trim().to_owned());
            if SnapshotRef::from(text.as_str()) != snapshot {
                return contradiction("source_snapshot_id", &text, &snapshot);
            }
        }
        if let Some(key) = id.collection() {
            let key: CollectionName = key.parse()?;
            if let Some(body) = self.target_collection.as_ref().filter(|body| **body != key) {
                return contradiction("target_collection", body, &key);
            }
        }
        match self.depends_on.iter().find(|other| other.snapshot().is_none()) {
            Some(other) => Err(format!("`depends_on` has `{other}`; write each entry as <table>/<snapshot>")),
            None => Ok(()),
        }
    }

    /// The one collection that the job's key or body names.
    pub fn target(&self, id: &JobId) -> Option<CollectionName> {
        self.target_collection.clone().or_else(|| id.collection()?.parse().ok())
    }

    /// The revision at which a user last put the job, which tells one run of it from the next.
    pub fn put_at(&self) -> Revision {
        self.observed.map(|observed| observed.put_at).unwrap_or_default()
    }

    /// The value that replaces this job in a write guarded by the mod revision at which it was read.
    pub fn next_value(&self, now: Timestamp) -> String {
        let mut job = Self { updated_at: Some(now), ..self.clone() };
        job.created_at.get_or_insert_with(|| now.to_string().into());
        job.observed = self.observed.map(|observed| Observed { version: observed.version + 1, ..observed });
        crate::to_json(&job)
    }

    /// Finishes the job if every one of `targets` has its outcome, and says whether it did.
    pub fn conclude(&mut self, targets: &[CollectionName]) -> bool {
        if !targets.iter().all(|target| self.results.contains_key(target)) {
            return false;
        }
        let failure = self.results.iter().find(|(_, outcome)| outcome.error.is_some());
        let reached = |reason| self.results.values().any(|outcome| outcome.reason == reason).then_some(reason);
        self.status = if failure.is_some() { JobStatus::Failed } else { JobStatus::Completed };
        self.reason =
            failure.map(|(_, outcome)| outcome.reason).or(reached(Reason::Synced)).or(reached(Reason::Superseded));
        self.last_error = failure.and_then(|(name, outcome)| Some(format!("{name}: {}", outcome.error.as_ref()?)));
        self.next_attempt_at = None;
        true
    }
}

fn object(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let text = conform::text(bytes, MAX_STORED_BYTES)?.trim();
    if text.is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_str(text).map_err(|error| format!("it is not a JSON object ({error:.200}); `{{}}` is enough"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(key: &str, body: &str, version: i64) -> Result<Job, Box<Job>> {
        Job::read(&JobId(key.into()), body.as_bytes(), version, Revision(100 + version))
    }

    #[test]
    fn jobs_as_people_write_them_are_pending() {
        for body in [
            "",
            " \r\n",
            "{}",
            "\u{feff}{\"status\": \"pending\", \"source_snapshot_id\": \"7\"}\r\n",
            r#"{"status": null, "target_collection": "", "created_at": "27/10/2023", "updated_at": 1698400800}"#,
            r#"{"status": "PROCESSING", "attempts": "3", "source_snapshot_id": 7, "depends_on": "db.u/1"}"#,
        ] {
            assert_eq!(read("db.t/7", body, 1).unwrap().status, JobStatus::Pending, "{body}");
        }
    }

    #[test]
    fn a_refusal_names_the_cause_and_keeps_the_original() {
        for (key, body, cause) in [
            ("db.t/7", "{oops", "not a JSON object"),
            ("db.t/7", "[]", "not a JSON object"),
            ("db.t/7", r#"{"source_table": "db.u"}"#, "`source_table` is db.u, but the key says db.t"),
            ("db.t/7", r#"{"source_snapshot_id": 8}"#, "`source_snapshot_id` is 8, but the key says 7"),
            ("db.t/7/one", r#"{"target_collection": "two"}"#, "`target_collection` is two, but the key says one"),
            ("db.t/7", r#"{"target_collection": "a b"}"#, "cannot name a Chroma collection"),
            ("db.t/7", r#"{"status": "NEW"}"#, "`status`: unknown variant `NEW`"),
            ("db.t", "{}", "names no snapshot"),
        ] {
            let refused = read(key, body, 1).unwrap_err();
            assert_eq!((refused.status, &refused.other["original"]), (JobStatus::Failed, &body.into()));
            assert!(refused.last_error.as_ref().unwrap().contains(cause), "{refused:?}");

            let stored = refused.next_value(Timestamp::UNIX_EPOCH);
            assert_eq!(read(key, &stored, 2).unwrap().status, JobStatus::Failed);
            assert_eq!(read(key, &stored, 3).unwrap_err().other["original"], body);
        }
    }

    #[test]
    fn our_own_write_is_kept_and_the_same_bytes_put_again_start_over() {
        let target: CollectionName = "docs".parse().unwrap();
        let mut job = read("db.t/7", r#"{"owner": {"team": "search"}}"#, 1).unwrap();
        job.results.insert(target.clone(), Outcome::idle(Some(SnapshotId(7)), Reason::Synced));
        assert!(job.conclude(&[target]));
        let stored = job.next_value(Timestamp::UNIX_EPOCH);

        let ours = read("db.t/7", &stored, 2).unwrap();
        assert_eq!((ours.status, ours.put_at(), ours.results.len()), (JobStatus::Completed, Revision(101), 1));
        let again = read("db.t/7", &stored, 3).unwrap();
        assert_eq!((again.status, again.put_at(), again.results.len()), (JobStatus::Pending, Revision(103), 0));
        assert_eq!(again.other["owner"]["team"], "search");
    }
}
