//! How long a job may be kept waiting for its store.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use humantime::format_duration;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::task::lock;

use super::target::Target;

/// The total time that a job may wait for a store that does not answer, over all its waits.
const OUTAGE_BUDGET: Duration = Duration::from_secs(2);
/// The part of [`OUTAGE_BUDGET`] reserved for writing the spool, and for timers that fire late.
const MARGIN: Duration = Duration::from_millis(150);
/// The limit on one wait for a store that is slow but still answers.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_millis(25);

/// Limits the time that a job spends waiting for its store.
#[derive(Debug, Default)]
pub(super) struct WaitBudget {
    outage: Mutex<Outage>,
}

/// The time waited and the last error, since the store last accepted events.
#[derive(Debug, Default, Clone)]
struct Outage {
    waited: Duration,
    cause: Option<Error>,
}

impl WaitBudget {
    /// Records the result of an attempt to store events. Success restores the whole budget.
    pub(super) fn observe(&self, sent: &Result<()>) {
        match sent {
            Ok(()) => *lock(&self.outage) = Outage::default(),
            Err(error) => lock(&self.outage).cause = Some(error.clone()),
        }
    }

    /// Waits for `work` while the store keeps making progress, or until the budget is spent.
    pub(super) async fn wait<T>(
        &self,
        target: &dyn Target,
        clock: &Clock,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut work, waited) = (pin!(work), clock.stopwatch());
        let (mut seen, mut quiet) = (target.requests(), clock.stopwatch());
        let error = loop {
            let outage = lock(&self.outage).clone();
            // After a failure, new requests may be only retries, so they do not count as progress.
            let stalled_for = if outage.cause.is_some() { waited.elapsed() } else { quiet.elapsed() };
            if outage.waited + stalled_for + MARGIN >= OUTAGE_BUDGET {
                let silent =
                    || Error::unavailable(format!("the store did not answer in {}", format_duration(OUTAGE_BUDGET)));
                break outage.cause.unwrap_or_else(silent);
            }
            if waited.elapsed() > LONGEST_WAIT {
                return Err(Error::unavailable(format!("the store took over {}", format_duration(LONGEST_WAIT))));
            }
            match clock.timeout(CHECK_EVERY, &mut work).await {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => break error,
                None if target.requests() != seen => (seen, quiet) = (target.requests(), clock.stopwatch()),
                None => {}
            }
        };
        lock(&self.outage).waited += waited.elapsed();
        Err(error)
    }
}
