//! Waits for the controller, showing its progress and saying what holds it up.

use std::time::Duration;

use icesync_api::{Action, CollectionName, ConditionKind, Interval, Phase, Reason, Revision, Role};
use icesync_store::{Mirror, Store, View};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::{is_served, jobs_for},
    progress::Bar,
};

const REFRESH: Duration = Duration::from_millis(500);

pub struct Watch {
    mirror: Mirror,
    /// The mirror is believed only once it shows this revision.
    since: Revision,
    started: Instant,
    deadline: Option<Instant>,
    bar: Bar,
    /// The obstacle that was last reported, until it clears.
    reported: Option<String>,
    _following: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(store: &Store, since: Revision, limit: Option<Interval>) -> Self {
        let (mirror, started) = (Mirror::default(), Instant::now());
        let (followed, store) = (mirror.clone(), store.clone());
        Self {
            mirror,
            since,
            started,
            deadline: limit.map(|limit| started + limit.0),
            bar: Bar::new("waiting"),
            reported: None,
            _following: AbortOnDropHandle::new(tokio::spawn(async move { followed.run(&store).await })),
        }
    }

    /// What `find` finds, or `None` at the deadline. Meanwhile it shows how `collections` are getting on.
    pub async fn until<T>(
        &mut self,
        collections: &[CollectionName],
        mut find: impl FnMut(&View) -> Option<T>,
    ) -> Option<T> {
        loop {
            let refresh = Instant::now() + REFRESH;
            let found = self.mirror.until(|view| (view.revision >= self.since).then(|| find(view)).flatten());
            if let Ok(found) = timeout_at(self.deadline.unwrap_or(refresh).min(refresh), found).await {
                return Some(found);
            }
            self.show(collections);
            if self.is_over() {
                return None;
            }
        }
    }

    pub fn is_over(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    fn show(&mut self, collections: &[CollectionName]) {
        let view = self.mirror.view();
        let obstacle = match view.is_current {
            true => collections.iter().find_map(|collection| obstacle(&view, collection)),
            false => (self.started.elapsed() > 4 * REFRESH).then(|| "etcd cannot be reached".into()),
        };
        let claims = collections.iter().flat_map(|name| [Role::Sync, Role::Rebuild].map(|role| (name, role)));
        let mut under_way =
            claims.filter_map(|(name, role)| Some((name, view.claim(name, role)?.value.as_ref()?.progress.clone()?)));
        let under_way = under_way.next();
        // Printing can block, and must not hold up the mirror.
        drop(view);
        match under_way {
            Some((name, progress)) => {
                let verb = if progress.phase == Phase::Comparing { "comparing" } else { "embedding" };
                self.bar.rows(&format!("{verb} {name}"), progress.rows_done, progress.rows_total);
            }
            None => self.bar.spin("waiting"),
        }
        if let Some(obstacle) = obstacle.as_ref().filter(|_| obstacle != self.reported) {
            self.bar.note(&format!("waiting: {obstacle}"));
        }
        self.reported = obstacle;
    }
}

/// What keeps work on a collection from going on.
pub fn obstacle(view: &View, collection: &CollectionName) -> Option<String> {
    let spec = view.spec(collection);
    if !is_served(view, collection) {
        return Some(match spec.filter(|_| !view.members.is_empty()) {
            Some(spec) => format!("no replica is running in the group `{}`; start one with that `group`", spec.group),
            None => "no replica is running; start one with `icesync controller` or `icesync dev`".into(),
        });
    }
    if spec.is_some_and(|spec| spec.suspend) {
        return Some(format!("`{collection}` is suspended; `icesync resume {collection}` lets it go on"));
    }
    let held_up = view
        .state(collection)
        .and_then(|state| state.condition())
        .filter(|condition| condition.kind == ConditionKind::Reconciling && condition.reason != Reason::Syncing);
    // A switch waits until the other collection has caught up.
    let lagging = || {
        let state = view.state(collection)?;
        view.requests_of(collection).find_map(|(.., request)| match request.action {
            Action::Promote => state.rebuild.as_ref()?.message.clone(),
            Action::Rollback => state.retired.as_ref()?.message.clone(),
            _ => None,
        })
    };
    held_up.map(|condition| condition.message.clone()).or_else(lagging).or_else(|| {
        let mut open = jobs_for(view, collection).into_iter().filter(|(_, entry)| entry.job.is_open_for(collection));
        open.find_map(|(_, entry)| entry.job.last_error.clone())
    })
}
