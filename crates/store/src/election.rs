//! Choosing one leader.
//!
//! etcd's own `Campaign` can report success to a candidate whose lease has expired, so the key is taken with a plain
//! transaction instead.

use std::time::Duration;

use icesync_api::{Key, Leader, Revision, to_json};

use crate::{Mirror, Session, Store, Transaction};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Proof of having been elected. It may be out of date, so every write under it is guarded.
#[derive(Clone, Copy, Debug)]
pub struct Leadership(Revision);

impl Leadership {
    /// Waits until this session holds the leader key.
    pub async fn win(store: &Store, mirror: &Mirror, session: &Session, leader: impl Fn() -> Leader) -> Self {
        loop {
            let held = |view: &crate::View| view.leader.as_ref().map(|entry| (entry.lease, entry.created));
            match mirror
                .until(|view| Some(held(view)).filter(|held| held.is_none_or(|(lease, _)| lease == session.lease())))
                .await
            {
                Some((_, created)) => return Self(created),
                // The mirror tells who won, which also covers a write whose answer was lost.
                None => {
                    let take = Transaction::default().if_absent(Key::Leader).put_leased(
                        Key::Leader,
                        to_json(&leader()),
                        session,
                    );
                    match store.commit(&take).await {
                        Ok(Some(revision)) => mirror.catch_up(revision).await,
                        _ => tokio::time::sleep(RETRY_PAUSE).await,
                    }
                }
            }
        }
    }

    pub async fn lost(self, mirror: &Mirror) {
        mirror.until(|view| view.leader.as_ref().is_none_or(|entry| entry.created != self.0).then_some(())).await;
    }

    /// A transaction that does nothing once another replica leads.
    pub fn guard(self) -> Transaction {
        Transaction::default().if_created(Key::Leader, self.0)
    }
}
