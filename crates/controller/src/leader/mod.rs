//! What only one replica should do. Every write here is guarded by the leader key.

mod follow;
mod prune;
mod stamps;
mod verify;

use std::{sync::Arc, time::Duration};

use icesync_api::Leader;
use icesync_store::{Leadership, Session, Transaction};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::{lookout, replica::Replica};

/// What a duty works with.
#[derive(Clone)]
struct Office {
    replica: Arc<Replica>,
    leadership: Leadership,
}

/// Stands for election, and carries out the duties whenever it leads. It never returns.
pub(crate) async fn run(replica: Arc<Replica>, session: Session) {
    loop {
        let candidate = || Leader { node: replica.node.clone(), since: Timestamp::now() };
        let leadership = Leadership::win(&replica.store, &replica.mirror, &session, candidate).await;
        let office = Office { replica: replica.clone(), leadership };
        tracing::info!("became the leader");
        let _term = Term::begin(&replica);
        let duties = async {
            let upkeep = async { tokio::join!(prune::run(&office), compact(&office)) };
            let checks = async { tokio::join!(verify::run(&office), stamps::run(&office), lookout::patrol(&replica)) };
            tokio::join!(follow::run(&office), upkeep, checks)
        };
        tokio::select! {
            () = leadership.lost(&replica.mirror) => tracing::warn!("no longer the leader"),
            _ = duties => {}
        }
    }
}

/// Keeps the leader gauge right, however the term ends.
struct Term<'a>(&'a Replica);

impl<'a> Term<'a> {
    fn begin(replica: &'a Replica) -> Self {
        replica.metrics.leader.set(1);
        Self(replica)
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.metrics.leader.set(0);
    }
}

impl Office {
    /// Every duty looks again before long, so a write that fails is only logged. It says whether it was made.
    async fn write(&self, write: impl FnOnce(Transaction) -> Transaction) -> bool {
        let written = self.replica.store.commit(&write(self.leadership.guard())).await;
        let written = written.inspect_err(|fault| tracing::warn!(error = %fault, "a write of the leader failed"));
        let Ok(Some(revision)) = written else { return false };
        self.replica.mirror.catch_up(revision).await;
        true
    }
}

/// etcd keeps every old value until someone compacts it, and stops taking writes at its quota.
async fn compact(office: &Office) {
    let Some(age) = office.replica.config().etcd.compact_after.if_on() else { return };
    let store = &office.replica.store;
    loop {
        let revision = store.revision().await;
        sleep(age.max(Duration::from_secs(1))).await;
        if let Err(fault) = async { store.compact(revision?).await }.await {
            tracing::warn!(error = %fault, "etcd was not compacted; start it with --auto-compaction-retention");
        }
    }
}
