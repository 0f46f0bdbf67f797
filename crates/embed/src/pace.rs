//! When the next request may start: the configured rates, and the pauses that a server asks for.

use std::{num::NonZeroU32, sync::Mutex, time::Duration};

use icesync_api::{Fault, Result};
use tokio::time::{Instant, sleep_until};

use crate::ticket::lock;

const MINUTE: Duration = Duration::from_secs(60);

/// Throttling that ends sooner than this is waited out. Callers are told of longer throttling, so that jobs show it.
const PATIENCE: Duration = Duration::from_secs(20);

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Spreads requests evenly. Each is paid for by a wait after it, so that one after a quiet time starts at once, and
/// one of any size can start at all.
pub struct Pace {
    per_request: Duration,
    per_token: Duration,
    /// First come, first served among those who wait for a turn.
    line: tokio::sync::Mutex<()>,
    clock: Mutex<Clock>,
}

struct Clock {
    requests_paid_at: Instant,
    tokens_paid_at: Instant,
    paused_until: Instant,
    /// The first throttled answer since the server last did any work, or was left alone for a minute.
    throttled_since: Option<Instant>,
}

/// The right to start one request now.
pub struct Turn<'a> {
    pace: &'a Pace,
    _first_in_line: tokio::sync::MutexGuard<'a, ()>,
}

impl Pace {
    pub fn new(requests_per_minute: Option<NonZeroU32>, tokens_per_minute: Option<NonZeroU32>) -> Self {
        let each = |rate: Option<NonZeroU32>| rate.map_or(Duration::ZERO, |rate| MINUTE / rate.get());
        let now = Instant::now();
        Self {
            per_request: each(requests_per_minute),
            per_token: each(tokens_per_minute),
            line: tokio::sync::Mutex::new(()),
            clock: Mutex::new(Clock {
                requests_paid_at: now,
                tokens_paid_at: now,
                paused_until: now,
                throttled_since: None,
            }),
        }
    }

    pub async fn turn(&self) -> Result<Turn<'_>> {
        let first_in_line = self.line.lock().await;
        while let Some(start) = self.next_start()? {
            sleep_until(start).await;
        }
        Ok(Turn { pace: self, _first_in_line: first_in_line })
    }

    fn next_start(&self) -> Result<Option<Instant>> {
        let (clock, now) = (lock(&self.clock), Instant::now());
        let since = clock.throttled_since.unwrap_or(now);
        if clock.paused_until > now && clock.paused_until - since > PATIENCE {
            let message = "the embedding server is throttling requests; if that lasts, raise its quota, or set \
                           `requests_per_minute` and `tokens_per_minute` below it";
            return Err(Fault::Throttled { after: clock.paused_until - now, message: message.into() });
        }
        let start = clock.paused_until.max(clock.requests_paid_at).max(clock.tokens_paid_at);
        Ok((start > now).then_some(start))
    }

    /// Counts tokens against the rate.
    pub fn charge(&self, tokens: usize) {
        let mut clock = lock(&self.clock);
        let cost = self.per_token * u32::try_from(tokens).unwrap_or(u32::MAX);
        clock.tokens_paid_at = clock.tokens_paid_at.max(Instant::now()) + cost;
    }

    /// Holds back every request for as long as the server asked, or else the longer the longer it has throttled.
    pub fn pause(&self, asked: Option<Duration>) {
        let (mut clock, now) = (lock(&self.clock), Instant::now());
        if now > clock.paused_until + MINUTE {
            clock.throttled_since = None;
        }
        let lasted = now - *clock.throttled_since.get_or_insert(now);
        let pause = asked.unwrap_or(lasted.clamp(Duration::from_millis(500), Duration::from_secs(10)));
        clock.paused_until = clock.paused_until.max(now + pause.clamp(Duration::from_millis(50), LONGEST_PAUSE));
    }

    /// Notes that the server did some work.
    pub fn served(&self) {
        lock(&self.clock).throttled_since = None;
    }
}

impl Turn<'_> {
    pub fn spend(self, tokens: usize) {
        self.pace.charge(tokens);
        lock(&self.pace.clock).requests_paid_at = Instant::now() + self.pace.per_request;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_pauses_are_reported_once_they_have_gone_on_for_long_with_no_work_done() {
        let pace = Pace::new(None, None);
        pace.pause(Some(PATIENCE / 2));
        assert!(pace.next_start().is_ok());

        lock(&pace.clock).throttled_since = Some(Instant::now() - PATIENCE);
        pace.pause(Some(PATIENCE / 2));
        assert!(matches!(pace.next_start(), Err(Fault::Throttled { .. })));

        pace.served();
        assert!(pace.next_start().is_ok());
    }
}
