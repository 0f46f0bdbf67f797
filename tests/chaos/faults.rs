//! What a chaos run does to its replicas and their services. Each fault mends itself before it returns.

use std::time::Duration;

use icesync_testkit::{Request, Rule};
use rand::prelude::*;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::stage::{LEASE, Stage, TIMEOUT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kill,
    Terminate,
    PausePastLease,
    CancelJobs,
    LateWrite,
    LostReplies,
    ChromaErrors,
    ChromaFrozen,
    ChromaRestarted,
    ChromaRestored,
    CollectionDropped,
    EtcdLeaderKilled,
    EtcdNodeFrozen,
    EtcdQuorumLost,
    EtcdCompacted,
    EtcdRestored,
    EmbedderDown,
    EmbedderThrottles,
    EmbedderSilent,
    EmbedderGarbles,
    StoreBreaksOff,
    StoreDown,
}

use Kind::*;

/// The faults of each part. A round has at most one of each list, and a kind that is named twice is twice as likely.
const PARTS: [&[Kind]; 5] = [
    &[Kill, Kill, Terminate, PausePastLease, PausePastLease, CancelJobs],
    &[
        LateWrite,
        LateWrite,
        LostReplies,
        ChromaErrors,
        ChromaFrozen,
        ChromaRestarted,
        ChromaRestored,
        CollectionDropped,
    ],
    &[EtcdLeaderKilled, EtcdNodeFrozen, EtcdQuorumLost, EtcdCompacted, EtcdRestored],
    &[EmbedderDown, EmbedderThrottles, EmbedderSilent, EmbedderGarbles],
    &[StoreBreaksOff, StoreDown],
];
const WEIGHTS: [u32; 5] = [4, 4, 3, 2, 1];

pub struct Fault {
    pub kind: Kind,
    after: Duration,
    lasts: Duration,
    /// Chooses the node, the replica or the request that is hit.
    pick: usize,
}

impl std::fmt::Debug for Fault {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.kind.fmt(formatter)
    }
}

/// The faults of one round.
pub fn draw(random: &mut StdRng, most: usize) -> Vec<Fault> {
    let (count, parts) = (random.random_range(1..=most.min(3)), [0, 1, 2, 3, 4]);
    let parts: Vec<_> = parts.choose_multiple_weighted(random, count, |part| WEIGHTS[*part]).unwrap().collect();
    let fault = |part: &usize| Fault {
        kind: *PARTS[*part].choose(random).unwrap(),
        after: Duration::from_millis(random.random_range(0..1000)),
        lasts: Duration::from_millis(random.random_range(300..2500)),
        pick: random.random_range(0..12),
    };
    let mut round: Vec<_> = parts.into_iter().map(fault).collect();
    // A restore erases the rechecks that other faults leave. Only a repair would then find their late writes.
    if round.iter().any(|fault| fault.kind == EtcdRestored) {
        round.retain(|fault| fault.kind == EtcdRestored);
    }
    round
}

impl Fault {
    pub async fn strike(&self, stage: &Stage) {
        let (world, lasts, pick) = (&stage.world, self.lasts, self.pick);
        let (etcd, chroma, embedder) = (&world.etcd, &world.chroma, &world.embedder);
        let writes = || world.proxy.on(Request::writes).skip(pick % 4);
        let for_a_while = async |rule: Rule, at_least: Duration| {
            sleep(at_least + lasts).await;
            rule.release().await;
        };
        sleep(self.after).await;
        match self.kind {
            Kill | Terminate | PausePastLease | CancelJobs => self.interrupt(stage, writes().times(1).hold()).await,
            LateWrite => for_a_while(writes().times(2).hold(), TIMEOUT).await,
            LostReplies => for_a_while(writes().times(3).drop_reply(), Duration::ZERO).await,
            ChromaErrors => for_a_while(world.proxy.always().fail([429, 500, 503][pick % 3]), Duration::ZERO).await,
            ChromaFrozen => {
                chroma.pause();
                sleep(TIMEOUT / 2 + lasts).await;
                chroma.resume();
            }
            ChromaRestarted => chroma.restart().await,
            ChromaRestored => {
                let backup = chroma.backup().await;
                sleep(lasts).await;
                chroma.restore(&backup).await;
            }
            CollectionDropped => world.database.drop_collection(["db.submitted", "db.followed"][pick % 2]).await,
            EtcdLeaderKilled | EtcdQuorumLost => {
                let (leader, is_quorum) = (etcd.leader().await, self.kind == EtcdQuorumLost);
                let nodes = [leader, (leader + usize::from(is_quorum)) % 3];
                nodes.iter().for_each(|node| etcd.stop(*node));
                sleep(lasts * 2).await;
                nodes.iter().for_each(|node| etcd.start(*node));
                etcd.leader().await;
            }
            EtcdNodeFrozen => {
                etcd.pause(pick % 3);
                sleep(lasts * 2).await;
                etcd.resume(pick % 3);
            }
            EtcdCompacted => {
                etcd.stop(pick % 3);
                etcd.start(pick % 3);
                sleep(lasts).await;
                etcd.compact().await;
            }
            EtcdRestored => {
                let backup = etcd.snapshot().await;
                sleep(lasts).await;
                etcd.restore(&backup).await;
            }
            EmbedderDown => for_a_while(embedder.always().fail([500, 503][pick % 2]), Duration::ZERO).await,
            EmbedderThrottles => for_a_while(embedder.always().throttle(1), Duration::ZERO).await,
            EmbedderSilent => for_a_while(embedder.always().hold(), TIMEOUT / 2).await,
            EmbedderGarbles => {
                let garble = embedder.always().rewrite(|reply| reply["data"][0]["embedding"] = json!([1.0]));
                for_a_while(garble, Duration::ZERO).await;
            }
            StoreBreaksOff => for_a_while(stage.store.always().skip(pick).cut_reply(), Duration::ZERO).await,
            StoreDown => for_a_while(stage.store.always().hang_up(), Duration::ZERO).await,
        }
    }

    /// Hits a replica in the middle of a write, which lands at once or after the others have taken over.
    async fn interrupt(&self, stage: &Stage, write: Rule) {
        // Another fault may be keeping every replica from writing.
        drop(timeout(TIMEOUT, write.hit()).await);
        let (world, victim) = (&stage.world, stage.victim(self.pick).await);
        match self.kind {
            Kill => victim.kill(),
            Terminate => assert!(victim.terminate().await.success()),
            PausePastLease => victim.pause(),
            _ => {
                for job in world.keys.list("jobs/").await.into_iter().filter(|(_, job)| job["status"] == "PROCESSING") {
                    world.keys.delete(&format!("jobs/{}", job.0)).await;
                }
            }
        }
        if self.pick < 6 {
            write.lift();
        }
        sleep(self.lasts + if matches!(self.kind, Kill | PausePastLease) { LEASE } else { Duration::ZERO }).await;
        write.release().await;
        match self.kind {
            Kill | Terminate => stage.replace(&victim).await,
            _ => victim.resume(),
        }
    }
}
