//! Removes finished jobs, so that etcd's use stays bounded.

use std::time::Duration;

use icesync_api::{JobId, JobStatus, Key, Revision, config::Retention};
use icesync_store::{MAX_OPERATIONS, View};
use jiff::Timestamp;

use super::Office;

pub(super) async fn run(office: &Office) {
    let retention = &office.replica.config().retention;
    let period =
        (retention.completed.min(retention.failed).0 / 2).clamp(Duration::from_millis(500), Duration::from_secs(5));
    loop {
        tokio::time::sleep(period).await;
        let expired = expired(&office.replica.mirror.view(), retention, Timestamp::now());
        for jobs in expired.chunks(MAX_OPERATIONS) {
            // A job that was put again meanwhile fails the guard, and the rest go next time.
            let delete = |all: icesync_store::Transaction, (id, modified): &(JobId, Revision)| {
                all.if_unchanged(Key::Job(id.clone()), *modified).delete(Key::Job(id.clone()))
            };
            office.write(|guard| jobs.iter().fold(guard, delete)).await;
        }
    }
}

fn expired(view: &View, retention: &Retention, now: Timestamp) -> Vec<(JobId, Revision)> {
    let finished: Vec<_> =
        view.jobs.iter().filter(|(_, entry)| entry.job.status.is_finished() && !entry.refused).collect();
    let mut expired = Vec::new();
    for table in finished.chunk_by(|(a, _), (b, _)| a.table() == b.table()) {
        let mut newest_first = table.to_vec();
        newest_first.sort_unstable_by_key(|(_, entry)| std::cmp::Reverse(entry.modified));
        for (rank, (id, entry)) in newest_first.into_iter().enumerate() {
            let kept_for = if entry.job.status == JobStatus::Failed { retention.failed } else { retention.completed };
            if rank >= retention.per_table || entry.job.updated_at.is_some_and(|at| now - kept_for.0 >= at) {
                expired.push((id.clone(), entry.modified));
            }
        }
    }
    expired
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::tests::view;

    #[test]
    fn only_finished_jobs_go_by_age_or_by_number() {
        let job = |status, day| format!(r#"{{"status": "{status}", "updated_at": "2027-01-{day}T00:00:00Z"}}"#);
        let view = view(&[
            ("jobs/db.a/1", &job("COMPLETED", 10)),
            ("jobs/db.a/2", &job("FAILED", 10)),
            ("jobs/db.a/3", &job("PENDING", 10)),
            ("jobs/db.b/9", &job("COMPLETED", 12)),
            ("jobs/db.b/8", &job("COMPLETED", 12)),
            ("jobs/db.b/7", &job("COMPLETED", 12)),
        ]);
        let expired = expired(
            &view,
            &Retention { per_table: 2, ..Retention::default() },
            "2027-01-12T12:00:00Z".parse().unwrap(),
        );
        assert_eq!(expired.iter().map(|(id, _)| id.0.as_str()).collect::<Vec<_>>(), ["db.a/1", "db.b/9"]);
    }
}
