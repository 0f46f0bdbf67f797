//! An append-only log of changes to records.

use std::{fs::OpenOptions, io::Write, path::PathBuf};

use icesync_api::{Fault, Reason, Result, SnapshotId};
use icesync_chroma::Operation;
use jiff::Timestamp;
use serde_json::json;

use crate::Change;

pub(crate) struct Audit {
    path: PathBuf,
}

impl Audit {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// Called before the changes are sent, so that a crash can repeat a line but never lose one.
    pub(crate) async fn append(
        &self,
        collection: &str,
        snapshot: Option<SnapshotId>,
        job: &str,
        changes: &[&Change],
    ) -> Result<()> {
        let at = Timestamp::now();
        let line = |change: &&Change| {
            let action = match change.operation {
                Operation::Delete => "delete",
                _ if change.exists => "update",
                _ => "create",
            };
            let [hash, old_hash] = [change.hash, change.old_hash].map(|hash| hash.map(|hash| hash.to_string()));
            let entry = json!({
                "at": at, "action": action, "collection": collection, "id": change.record.id,
                "hash": hash, "old_hash": old_hash, "snapshot": snapshot, "job": job,
            });
            format!("{entry}\n")
        };
        let (lines, path) = (changes.iter().map(line).collect::<String>(), self.path.clone());
        // Opened each time, so that it can be rotated. One write in append mode keeps lines whole.
        let append = move || {
            let mut file = OpenOptions::new().create(true).append(true).open(path)?;
            file.write_all(lines.as_bytes())?;
            if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
        };
        tokio::task::spawn_blocking(append).await.expect("appending does not panic").map_err(|error| {
            let message = format!("cannot append to {}: {error}; check `audit_log` and its disk", self.path.display());
            Fault::failed(Reason::InvalidConfig, message)
        })
    }
}
