//! The writes that need no claim. Every replica may plan the same one, and more than once, so only the one whose
//! write goes through logs and counts it.

use icesync_api::{CollectionName, JobId, Key, Revision, Role};
use icesync_store::{JobEntry, Transaction};
use jiff::Timestamp;

use crate::replica::Replica;

pub(crate) enum Chore {
    /// Writes a job as it is here.
    Verdict(JobId, JobEntry),
    VoidRequest {
        collection: CollectionName,
        id: String,
        modified: Revision,
        why: String,
    },
    /// Releases a claim of this replica's that has no worker.
    IdleClaim {
        collection: CollectionName,
        role: Role,
        created: Revision,
    },
}

impl Chore {
    /// A write that fails is planned again.
    pub(crate) async fn carry_out(&self, replica: &Replica) {
        if let Ok(Some(_)) = replica.store.commit(&self.write()).await {
            self.report(replica);
        }
    }

    fn write(&self) -> Transaction {
        let write = Transaction::default();
        match self {
            Self::Verdict(id, entry) => {
                let key = Key::Job(id.clone());
                write.if_unchanged(key.clone(), entry.modified).put(key, entry.job.next_value(Timestamp::now()))
            }
            Self::VoidRequest { collection, id, modified, .. } => {
                let key = Key::Request(collection.clone(), id.clone());
                write.if_unchanged(key.clone(), *modified).delete(key)
            }
            Self::IdleClaim { collection, role, created } => {
                let key = Key::Claim(collection.clone(), *role);
                write.if_created(key.clone(), *created).delete(key)
            }
        }
    }

    fn report(&self, replica: &Replica) {
        match self {
            Self::Verdict(id, JobEntry { job, .. }) => {
                replica.metrics.job_written(job.status);
                let Some(error) = job.last_error.as_ref().filter(|_| job.status.is_finished()) else { return };
                let targets = replica.mirror.view().targets(id, job);
                // A job that cannot be read may have no collection, and still has its line.
                for target in targets.map_or(vec![None], |all| all.into_iter().map(Some).collect()) {
                    let collection = target.as_ref().map(CollectionName::as_str);
                    tracing::warn!(collection, job = %id, error, "the job failed");
                }
            }
            Self::VoidRequest { collection, id, why, .. } => {
                tracing::warn!(%collection, request = id, why, "a request cannot be met, and is removed");
            }
            Self::IdleClaim { .. } => {}
        }
    }
}
