//! A copy of the keys that follows etcd: list, then watch, and list again after any doubt.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use etcd_client::{EventType, WatchOptions, WatchResponse};
use icesync_api::{Fault, Reason, Result, Revision};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use crate::{Store, View};

/// After this much silence the watch is asked for a sign of life, and given as long again to answer.
const SILENCE: Duration = Duration::from_secs(2);
/// Some etcd releases can drop an event from a watch that is otherwise well.
const LIST_EVERY: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const CATCH_UP: Duration = Duration::from_secs(1);

/// It may lag, so what is read from it is only a hint until a transaction has compared it.
#[derive(Clone, Default)]
pub struct Mirror(Arc<Shared>);

#[derive(Default)]
struct Shared {
    view: watch::Sender<View>,
    dirty: Mutex<Dirty>,
    dirtied: Notify,
    relist: Notify,
}

/// The tables that something happened to.
#[derive(Debug, Default)]
pub struct Dirty {
    pub tables: BTreeSet<String>,
    pub all: bool,
}

impl Mirror {
    /// Never hold on to it across an await: it blocks the watch.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.0.view.borrow()
    }

    /// Waits until `find` finds something in the view.
    pub async fn until<T>(&self, mut find: impl FnMut(&View) -> Option<T>) -> T {
        let mut views = self.0.view.subscribe();
        loop {
            if let Some(found) = find(&views.borrow_and_update()) {
                return found;
            }
            views.changed().await.expect("the mirror holds the sender");
        }
    }

    /// Waits briefly until the view shows a write of our own. A watch that takes longer is replaced.
    pub async fn catch_up(&self, revision: Revision) {
        if timeout(CATCH_UP, self.until(|view| (view.revision >= revision).then_some(()))).await.is_err() {
            self.0.relist.notify_one();
        }
    }

    /// Waits for changes, and takes all that have gathered. It is for one reader, and safe to cancel.
    pub async fn dirty(&self) -> Dirty {
        self.0.dirtied.notified().await;
        std::mem::take(&mut self.0.dirty.lock().expect("never poisoned"))
    }

    pub fn mark(&self, change: Dirty) {
        let mut dirty = self.0.dirty.lock().expect("never poisoned");
        dirty.tables.extend(change.tables);
        dirty.all |= change.all;
        self.0.dirtied.notify_one();
    }

    /// Keeps the mirror up to date, for ever.
    pub async fn run(&self, store: &Store) {
        let mut reported = None;
        loop {
            let Err(fault) = self.follow(store).await else { continue };
            if self.0.view.send_if_modified(|view| std::mem::take(&mut view.is_current))
                || reported.as_ref() != Some(&fault)
            {
                tracing::warn!(error = %fault, "cannot watch etcd; trying again");
            }
            reported = Some(fault);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Lists and watches. It returns `Ok` when it is time to list again.
    async fn follow(&self, store: &Store) -> Result<()> {
        let mut view = store.view().await?;
        let options = WatchOptions::new().with_prefix().with_start_revision(view.revision.0 + 1);
        let open = |client: etcd_client::Client| async move {
            client
                .watch_client()
                .max_decoding_message_size(usize::MAX)
                .watch(store.layout().root(), Some(options))
                .await
        };
        let mut stream = store.write(open).await?;
        view.is_current = true;
        self.0.view.send_replace(view);
        self.mark(Dirty { all: true, ..Dirty::default() });

        let broken = |why: &str| Fault::outage(Reason::EtcdUnavailable, format!("the watch ended: {why}"));
        let (listed, mut asked) = (Instant::now(), false);
        while listed.elapsed() < LIST_EVERY {
            let message = tokio::select! {
                message = timeout(SILENCE, stream.message()) => message,
                () = self.0.relist.notified() => break,
            };
            match message {
                Ok(Ok(Some(response))) if response.canceled() => return Err(broken("etcd cancelled it")),
                Ok(Ok(Some(response))) => {
                    asked = false;
                    self.apply(store, &response);
                }
                Ok(Ok(None)) => return Err(broken("etcd closed it")),
                Ok(Err(error)) => return Err(broken(&error.to_string())),
                Err(_) if asked => return Err(broken("it went silent")),
                Err(_) => {
                    asked = true;
                    stream.request_progress().await.map_err(|error| broken(&error.to_string()))?;
                }
            }
        }
        Ok(())
    }

    fn apply(&self, store: &Store, response: &WatchResponse) {
        if response.events().is_empty() {
            return;
        }
        let mut dirty = Dirty::default();
        self.0.view.send_modify(|view| {
            for (event, pair) in response.events().iter().filter_map(|event| Some((event, event.kv()?))) {
                let change =
                    view.apply(store.layout(), pair.key(), (event.event_type() == EventType::Put).then(|| pair.into()));
                dirty.tables.extend(change.tables);
                dirty.all |= change.all;
                view.revision = Revision(pair.mod_revision());
            }
        });
        self.mark(dirty);
    }
}
