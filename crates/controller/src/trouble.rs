//! What to do after a fault.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use icesync_api::Fault;
use tokio::time::Instant;

/// How often a service that is otherwise well may fail in a row, which takes about half a minute.
const MAX_FAILURES: u32 = 8;
/// An outage may be this replica's alone, so after this long the others get a chance.
const GIVE_WAY_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Wait(Duration),
    GiveWay,
    Stall(Fault),
}

/// The faults since work last made progress.
pub(crate) struct Trouble {
    pauses: ExponentialBackoff,
    failures: u32,
    since: Option<Instant>,
}

impl Trouble {
    pub(crate) fn none() -> Self {
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_delay(Duration::from_secs(5));
        Self { pauses: pauses.with_jitter().without_max_times().build(), failures: 0, since: None }
    }

    pub(crate) fn is_ongoing(&self) -> bool {
        self.since.is_some()
    }

    pub(crate) fn after(&mut self, fault: &Fault) -> Next {
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        self.failures += u32::from(matches!(fault, Fault::Failed { .. }));
        match fault {
            Fault::Stalled { .. } => Next::Stall(fault.clone()),
            Fault::Failed { reason, message } if self.failures >= MAX_FAILURES => {
                let message = format!("{message} (tried {MAX_FAILURES} times; once it is mended, run `icesync retry`)");
                Next::Stall(Fault::stalled(*reason, message))
            }
            Fault::Throttled { after, .. } => Next::Wait(*after),
            Fault::Outage { .. } if lasted >= GIVE_WAY_AFTER => Next::GiveWay,
            Fault::Outage { .. } | Fault::Failed { .. } => Next::Wait(self.pauses.next().unwrap_or_default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use icesync_api::Reason;

    use super::*;

    #[test]
    fn an_outage_or_a_throttle_never_stalls_and_a_well_service_soon_does() {
        let mut trouble = Trouble::none();
        for _ in 0..100 {
            let next = trouble.after(&Fault::outage(Reason::ChromaUnavailable, "down"));
            assert!(matches!(next, Next::Wait(pause) if pause <= Duration::from_secs(10)));
            let after = Duration::from_secs(42);
            assert_eq!(trouble.after(&Fault::Throttled { after, message: String::new() }), Next::Wait(after));
        }
        let stalled =
            (1..).find(|_| matches!(trouble.after(&Fault::failed(Reason::ChromaRefused, "no")), Next::Stall(_)));
        assert_eq!(stalled, Some(8));
    }
}
