//! A lease, and how long it is good for by this replica's own clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use icesync_api::Result;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Store;

/// The share of the lease that is trusted. The rest is for clocks that run apart and for requests on their way.
const TRUSTED: f64 = 0.8;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Session {
    lease: i64,
    /// Counted from when a renewal was sent, since etcd cannot have received it earlier.
    good_until: Arc<Mutex<Instant>>,
    /// Once cancelled the session stays over, even if etcd still has the lease.
    ended: CancellationToken,
}

impl Session {
    /// Takes a lease, and renews it in the background until the session ends.
    pub async fn open(store: &Store, ttl: Duration) -> Result<Self> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let asked = Instant::now();
        let granted = store.write(|mut client| async move { client.lease_grant(seconds, None).await }).await?;
        let ttl = Duration::from_secs(granted.ttl().unsigned_abs());
        let good_until = Arc::new(Mutex::new(asked + ttl.mul_f64(TRUSTED)));
        let session = Self { lease: granted.id(), good_until, ended: CancellationToken::new() };
        let (renewed, store) = (session.clone(), store.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = renewed.ended.cancelled() => {}
                () = renewed.run_out() => {}
                () = renewed.renew(&store, ttl) => {}
            }
            renewed.ended.cancel();
        });
        Ok(session)
    }

    pub fn lease(&self) -> i64 {
        self.lease
    }

    /// Reads the clock itself, so it is right even straight after a pause of the whole process.
    pub fn is_good(&self) -> bool {
        if Instant::now() >= self.good_until() {
            self.ended.cancel();
        }
        !self.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Ends the session and gives the lease back, so that others need not wait for it to expire.
    pub async fn close(&self, store: &Store, timeout: Duration) -> Result<()> {
        self.ended.cancel();
        let revoke = |mut client: etcd_client::Client| async move {
            match client.lease_revoke(self.lease).await {
                Err(error) if is_gone(&error) => Ok(()),
                other => other.map(drop),
            }
        };
        store.call(timeout, revoke).await
    }

    fn good_until(&self) -> Instant {
        *self.good_until.lock().expect("never poisoned")
    }

    async fn run_out(&self) {
        while self.is_good() {
            sleep_until(self.good_until()).await;
        }
    }

    /// Returns when etcd says that the lease is gone.
    async fn renew(&self, store: &Store, ttl: Duration) {
        let mut pause = ttl / 5;
        loop {
            sleep(pause).await;
            let asked = Instant::now();
            // Opening the stream renews once. A stream of its own each time follows the store to a live member.
            let renewal = |mut client: etcd_client::Client| async move {
                match client.lease_keep_alive(self.lease).await {
                    Err(error) if is_gone(&error) => Ok(false),
                    other => other.map(|_| true),
                }
            };
            pause = match store.call(ttl / 4, renewal).await {
                Ok(true) if self.is_good() => {
                    *self.good_until.lock().expect("never poisoned") = asked + ttl.mul_f64(TRUSTED);
                    ttl / 5
                }
                Ok(_) => return,
                Err(fault) => {
                    tracing::debug!(error = %fault, "the lease was not renewed");
                    RETRY_PAUSE
                }
            };
        }
    }
}

fn is_gone(error: &etcd_client::Error) -> bool {
    error.to_string().contains("lease not found")
}
