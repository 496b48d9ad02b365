//! How long a job may be kept waiting for its store.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use humantime::format_duration;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::task::lock;

use super::target::Target;

/// How long a store that does not answer may hold up a job, in all its waits together.
const PATIENCE: Duration = Duration::from_secs(2);
/// The part of that which is left for writing the spool, and for timers that fire late.
const MARGIN: Duration = Duration::from_millis(150);
/// How long a slow store that does answer may hold up one wait.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_millis(25);

#[derive(Debug, Default)]
pub(super) struct Patience {
    outage: Mutex<Outage>,
}

/// What has happened since the store last took events.
#[derive(Debug, Default, Clone)]
struct Outage {
    waited: Duration,
    cause: Option<Error>,
}

impl Patience {
    /// Notes how an attempt to store events ended.
    pub(super) fn observe(&self, sent: &Result<()>) {
        match sent {
            Ok(()) => *lock(&self.outage) = Outage::default(),
            Err(error) => lock(&self.outage).cause = Some(error.clone()),
        }
    }

    /// Waits for work on the store for as long as its requests keep moving.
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
            // The requests of a store that has been failing show nothing.
            let fruitless = if outage.cause.is_some() { waited.elapsed() } else { quiet.elapsed() };
            if outage.waited + fruitless + MARGIN >= PATIENCE {
                let silent =
                    || Error::unavailable(format!("the store did not answer in {}", format_duration(PATIENCE)));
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
