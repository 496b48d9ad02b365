//! Trying a request to another service again, and quoting its answer.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::Response;
use reqwest::header::RETRY_AFTER;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result, causes};
use runlog_core::secret;
use runlog_core::text::printable;

const TRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// A longer `Retry-After` is left to the caller.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_DEFERRAL: Duration = Duration::from_secs(86_400);
const REASON_CHARACTERS: usize = 200;

pub(crate) enum Attempt<T> {
    Done(T),
    /// A failure that may pass, and how long the service has asked us to wait.
    Failed(Error, Option<Duration>),
}

pub(crate) enum Retried<T> {
    Done(T),
    /// The service asked not to be called before this time.
    Later(DateTime<Utc>),
}

/// An error from `attempt` is not tried again.
pub(crate) async fn with_retries<T, F>(clock: &Clock, attempt: impl Fn() -> F) -> Result<Retried<T>>
where
    F: Future<Output = Result<Attempt<T>>>,
{
    let mut tried = 0;
    loop {
        tried += 1;
        match attempt().await? {
            Attempt::Done(reply) => return Ok(Retried::Done(reply)),
            Attempt::Failed(_, Some(wait)) if wait > LONGEST_WAIT || tried == TRIES => {
                return Ok(Retried::Later(clock.now() + wait.min(LONGEST_DEFERRAL)));
            }
            Attempt::Failed(failure, _) if tried == TRIES => return Err(failure),
            Attempt::Failed(failure, asked) => {
                tracing::info!(tried, error = failure.message(), "a request failed; retrying");
                let wait = FIRST_WAIT.mul_f64(f64::from(1 << tried) * rand::random_range(0.25..0.75));
                clock.back_off(wait.max(asked.unwrap_or_default())).await;
            }
        }
    }
}

/// Whether the same request may get a better answer later.
pub(crate) fn may_pass(response: &Response) -> bool {
    response.status().is_server_error() || matches!(response.status().as_u16(), 408 | 409 | 425 | 429)
}

pub(crate) fn retry_after(response: &Response, now: DateTime<Utc>) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}

pub(crate) fn deferred(until: DateTime<Utc>) -> Error {
    Error::unavailable(format!("it asked not to be called before {}", until.to_rfc3339()))
}

/// The error leaves out the URL, which may be a secret.
pub(crate) fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    Error::unavailable(format!("it cannot be reached: {}", causes(&error).last().unwrap_or(&error)))
}

/// Shortens and masks a service's text, so that it is safe to show and to store.
pub(crate) fn quote(text: &str, secrets: &[String]) -> String {
    let masked = secret::masked(text, secrets);
    let line = masked.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(&line.chars().take(REASON_CHARACTERS).collect::<String>()).into_owned()
}
