//! Waiting for what other processes do.

use std::time::{Duration, Instant};

/// Long enough for a loaded machine. It bounds a failure, and no passing test waits it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `check` is true.
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut check: impl FnMut() -> F) {
    eventually_ok(what, || {
        let check = check();
        async { check.await.then_some(()).ok_or_else(String::new) }
    })
    .await
}

/// Polls until `attempt` succeeds. Its last error is part of the failure.
pub async fn eventually_ok<T, F: Future<Output = Result<T, String>>>(what: &str, mut attempt: impl FnMut() -> F) -> T {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for {what}\n{last}"),
        }
        tokio::time::sleep((start.elapsed() / 5).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
    }
}
