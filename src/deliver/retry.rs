//! Trying a request again, and what its receiver said.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::secret;
use runlog_core::text::printable;

const TRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// A longer `Retry-After` is left to a later pass.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_DEFERRAL: Duration = Duration::from_secs(86_400);
const REASON_CHARACTERS: usize = 200;

#[derive(Debug)]
pub(super) enum Reply {
    /// The request was accepted. Holds the start of the reply's body.
    Accepted(Bytes),
    /// Some events of a batch were dropped, and the receiver does not say which.
    Partly {
        refused: usize,
        reason: String,
    },
    /// The receiver refused the request, for this reason.
    Refused(String),
    Later(DateTime<Utc>),
}

impl Reply {
    /// For a request that has no events to keep or give up.
    pub(super) fn require_accepted(self) -> Result<()> {
        match self {
            Self::Accepted(_) => Ok(()),
            Self::Partly { reason, .. } | Self::Refused(reason) => Err(Error::settings(reason)),
            Self::Later(until) => Err(deferred(until)),
        }
    }
}

pub(super) fn deferred(until: DateTime<Utc>) -> Error {
    Error::unavailable(format!("it asked not to be called before {}", until.to_rfc3339()))
}

pub(super) enum Attempt {
    Done(Reply),
    /// A failure that may pass, and how long the receiver has asked us to wait.
    Failed(Error, Option<Duration>),
}

/// An error from `attempt` is not tried again.
pub(super) async fn with_retries<F>(clock: &Clock, attempt: impl Fn() -> F) -> Result<Reply>
where
    F: Future<Output = Result<Attempt>>,
{
    let mut tried = 0;
    loop {
        tried += 1;
        match attempt().await? {
            Attempt::Done(reply) => return Ok(reply),
            Attempt::Failed(_, Some(wait)) if wait > LONGEST_WAIT || tried == TRIES => {
                return Ok(Reply::Later(clock.now() + wait.min(LONGEST_DEFERRAL)));
            }
            Attempt::Failed(failure, _) if tried == TRIES => return Err(failure),
            Attempt::Failed(failure, asked) => {
                tracing::info!(tried, error = failure.message(), "a sink failed; retrying");
                let wait = FIRST_WAIT.mul_f64(f64::from(1 << tried) * rand::random_range(0.25..0.75));
                clock.back_off(wait.max(asked.unwrap_or_default())).await;
            }
        }
    }
}

/// Shortens and masks a receiver's text, so that it is safe to show and to store.
pub(super) fn quote(text: &str, secrets: &[String]) -> String {
    let masked = secret::masked(text, secrets);
    let line = masked.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(&line.chars().take(REASON_CHARACTERS).collect::<String>()).into_owned()
}
