//! One replica, from start to stop.

use std::{sync::Arc, time::Duration};

use icesync_api::{Config, Fault, Key, Member, Reason, Result, to_json};
use icesync_engine::Engine;
use icesync_store::{Mirror, Session, Store, Transaction};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::{dependencies::Dependencies, http, leader, lookout::Lookout, metrics::Metrics, scheduler::Scheduler};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a stopping replica waits for writes under way. Its successor rechecks what takes longer.
const DRAIN: Duration = Duration::from_millis(500);
const REVOKE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Replica {
    pub(crate) node: String,
    pub(crate) engine: Arc<Engine>,
    pub(crate) store: Store,
    pub(crate) mirror: Mirror,
    pub(crate) dependencies: Dependencies,
    pub(crate) metrics: Metrics,
    pub(crate) lookout: Lookout,
}

/// Runs a replica until `shutdown` is cancelled. It waits out any outage, and fails only on its own config.
pub async fn run(config: Config, shutdown: CancellationToken) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(config.listen).await.map_err(|error| {
        let message = format!("cannot listen on {}: {error}; set `listen` to a free address", config.listen);
        Fault::stalled(Reason::InvalidConfig, message)
    })?;
    let replica = Arc::new(Replica {
        node: config.node.clone().unwrap_or_else(unique_name),
        store: Store::new(&config.etcd),
        engine: Arc::new(Engine::new(config)?),
        mirror: Mirror::default(),
        dependencies: Dependencies::default(),
        metrics: Metrics::new(),
        lookout: Lookout::default(),
    });
    let listen = listener.local_addr().map(|address| address.to_string()).unwrap_or_default();
    tracing::info!(node = replica.node, listen, version = env!("CARGO_PKG_VERSION"), "started");

    let watched = replica.clone();
    let mut services = tokio::task::JoinSet::new();
    services.spawn(async move { watched.mirror.run(&watched.store).await });
    services.spawn(http::serve(replica.clone(), listener));
    while let Some(session) = shutdown.run_until_cancelled(replica.join()).await {
        replica.serve(&session?, &shutdown).await;
    }
    tracing::info!("stopped");
    Ok(())
}

impl Replica {
    pub(crate) fn config(&self) -> &Config {
        &self.engine.config
    }

    /// Takes a lease and becomes a member.
    async fn join(&self) -> Result<Session> {
        let mut reported = None;
        loop {
            match self.try_join().await {
                Ok(session) => return Ok(session),
                Err(fault @ Fault::Stalled { .. }) => return Err(fault),
                Err(fault) if reported.as_ref() == Some(&fault) => {}
                Err(fault) => tracing::warn!(error = %reported.insert(fault), "cannot join; trying again"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_join(&self) -> Result<Session> {
        let session = Session::open(&self.store, self.config().etcd.lease_ttl.0).await?;
        let (node, group) = (self.node.clone(), self.config().group.clone());
        let member = Member { node, group, version: env!("CARGO_PKG_VERSION").into(), since: Timestamp::now() };
        let join = Transaction::default().put_leased(Key::Member(self.node.clone()), to_json(&member), &session);
        match self.store.commit(&join).await {
            Ok(_) => Ok(session),
            Err(fault) => session.close(&self.store, REVOKE_TIMEOUT).await.and(Err(fault)),
        }
    }

    /// Works under one lease, until that is lost or the replica stops.
    async fn serve(self: &Arc<Self>, session: &Session, shutdown: &CancellationToken) {
        let stop = shutdown.child_token();
        let mut scheduler = Scheduler::new(self.clone(), session.clone(), stop.clone());
        let mut duties = tokio::task::JoinSet::new();
        duties.spawn(leader::run(self.clone(), session.clone()));
        tokio::select! {
            () = scheduler.run() => {}
            () = session.ended() => tracing::warn!("the lease was lost; giving up every claim"),
            () = shutdown.cancelled() => {}
        }
        stop.cancel();
        duties.shutdown().await;
        scheduler.drain(DRAIN).await;
        if let Err(fault) = session.close(&self.store, REVOKE_TIMEOUT).await {
            tracing::warn!(error = %fault, "the lease was not given back, and is left to expire");
        }
    }
}

fn unique_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}-{}", host.to_string_lossy(), random_suffix())
}

pub(crate) fn random_suffix() -> String {
    format!("{:08x}", uuid::Uuid::new_v4().as_fields().0)
}
