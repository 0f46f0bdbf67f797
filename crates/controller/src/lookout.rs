//! Keeps a replica's knowledge of the tables fresh, at a bounded cost to the catalog.
//!
//! An age is counted from the commit, so a look that comes late delays the figure and does not change it.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use icesync_store::View;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{
    freshness::{self, Freshness, Subject},
    replica::Replica,
};

const PATROL_EVERY: Duration = Duration::from_secs(2);
/// With more tables than this pace serves, each is looked at less often.
const TABLES_PER_PATROL: usize = 20;
const PATROL_AFTER: Duration = Duration::from_secs(5);
const PAGE_AFTER: Duration = Duration::from_secs(15);
/// The page is most needed when the catalog hangs, so it then shows what is known.
const PAGE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Lookout {
    seen: Mutex<Freshness>,
    /// One round of looks at a time, however many people have the page open.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Lookout {
    /// Whoever needs the view as well takes that first.
    pub(crate) fn seen(&self) -> MutexGuard<'_, Freshness> {
        self.seen.lock().expect("never poisoned")
    }
}

/// The leader's duty, which feeds its gauges. It never returns.
pub(crate) async fn patrol(replica: &Replica) {
    loop {
        let turn = replica.lookout.turn.lock().await;
        refresh(replica, PATROL_AFTER, TABLES_PER_PATROL).await;
        drop(turn);
        sleep(PATROL_EVERY).await;
    }
}

/// Any replica serves the page, and those that do not lead look at tables only for that.
pub(crate) async fn refresh_for_page(replica: Arc<Replica>) {
    let refreshed = async {
        let turn = replica.lookout.turn.clone().lock_owned().await;
        tokio::spawn(async move {
            refresh(&replica, PAGE_AFTER, usize::MAX).await;
            drop(turn);
        })
        .await
    };
    drop(timeout(PAGE_PATIENCE, refreshed).await);
}

async fn refresh(replica: &Replica, age: Duration, limit: usize) {
    let tables = {
        let (view, mut seen) = (replica.mirror.view(), replica.lookout.seen());
        seen.forget_outdated(&view);
        due(&view, &seen, Timestamp::now() - age, limit)
    };
    freshness::look(&replica.engine, tables, |subjects, table| replica.lookout.seen().record(subjects, table)).await;
}

/// The tables last looked at before `before`, oldest first. Those never seen do not count against `limit`: a new
/// leader's gauges must be there before an alert forgets them.
fn due(view: &View, seen: &Freshness, before: Timestamp, limit: usize) -> Vec<Vec<Subject>> {
    let specs = view.specs.iter().filter_map(|(name, entry)| Some((name, entry.value.spec.as_ref().ok()?)));
    let mut due: Vec<_> = specs.map(|(name, spec)| (seen.checked_at(name), spec.table.as_str())).collect();
    due.retain(|(at, _)| *at < Some(before));
    due.sort_unstable();
    let (mut tables, mut known) = (std::collections::HashSet::new(), 0);
    let due = due.into_iter().filter(|(_, table)| tables.insert(*table)).take_while(|(at, _)| {
        known += usize::from(at.is_some());
        known <= limit
    });
    due.map(|(_, table)| freshness::subjects(view, table)).collect()
}

#[cfg(test)]
mod tests {
    use icesync_api::{Fault, Reason};

    use super::*;
    use crate::triage::tests::view;

    #[test]
    fn each_table_is_loaded_once_and_only_new_ones_may_pass_the_limit() {
        let view = view(&[
            ("specs/one", "table: db.a"),
            ("specs/two", "table: db.a"),
            ("specs/three", "table: db.b"),
            ("specs/four", "table: db.c"),
        ]);
        let (mut seen, start) = (Freshness::default(), Timestamp::now());
        let tables = due(&view, &seen, start, 1);
        assert_eq!(tables.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1, 1]);
        for subjects in tables {
            seen.record(subjects, &Err(Fault::outage(Reason::CatalogUnavailable, "down")));
        }
        assert_eq!([start, Timestamp::MAX].map(|before| due(&view, &seen, before, 2).len()), [0, 2]);
    }
}
