//! Posting to a sink, with bounded retries. A sink's URL may be a secret, so no error holds it.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};

use crate::clock::Clock;
use crate::error::{Error, Result, causes};

const TRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// A longer `Retry-After` is left to a later pass.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_DEFERRAL: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(super) enum Reply {
    /// With the start of the body.
    Accepted(Bytes),
    /// Some events of a batch were dropped, and the receiver does not say which.
    Partly {
        refused: usize,
    },
    /// It will never take this request.
    Refused(String),
    Later(DateTime<Utc>),
}

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    pub clock: Clock,
}

impl Endpoint {
    pub(super) fn new(url: &str, timeout: Option<Duration>, clock: &Clock) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::settings("its URL is not an http:// or https:// URL"))?;
        let client = Client::builder()
            .timeout(timeout.unwrap_or(Duration::from_secs(10)))
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("runlog/", env!("CARGO_PKG_VERSION")))
            .build();
        Ok(Self { client: client.map_err(describe)?, url, clock: clock.clone() })
    }

    /// `request` is called for each try, so that signatures are fresh.
    pub(super) async fn post(&self, request: impl Fn(RequestBuilder) -> RequestBuilder) -> Result<Reply> {
        let mut tried = 0;
        loop {
            tried += 1;
            let (failure, asked) = match request(self.client.post(self.url.clone())).send().await {
                Err(error) => (describe(error), None),
                Ok(mut response) => {
                    let answer = format!("it answered {}", response.status());
                    match response.status() {
                        status if status.is_success() => {
                            return Ok(Reply::Accepted(response.chunk().await.ok().flatten().unwrap_or_default()));
                        }
                        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                            return Ok(Reply::Refused(answer));
                        }
                        status if status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 425 | 429) => {
                            (Error::unavailable(answer), retry_after(&response, self.clock.now()))
                        }
                        // A wrong address or secret is no fault of the event, which waits until it is put right.
                        _ => return Err(Error::settings(answer)),
                    }
                }
            };
            match asked {
                Some(wait) if wait > LONGEST_WAIT || tried == TRIES => {
                    return Ok(Reply::Later(self.clock.now() + wait.min(LONGEST_DEFERRAL)));
                }
                _ if tried == TRIES => return Err(failure),
                _ => {
                    tracing::info!(tried, error = failure.message(), "a sink failed; retrying");
                    let wait = FIRST_WAIT.mul_f64(f64::from(1 << tried) * rand::random_range(0.25..0.75));
                    self.clock.back_off(wait.max(asked.unwrap_or_default())).await;
                }
            }
        }
    }
}

fn retry_after(response: &Response, now: DateTime<Utc>) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn describe(error: reqwest::Error) -> Error {
    let error = error.without_url();
    Error::unavailable(format!("it cannot be reached: {}", causes(&error).last().unwrap_or(&error)))
}
