//! The HTTP client for every cloud store. `object_store` does not expose a reply's status or error code, so this client
//! recognises the replies that mean wrong settings, and strips anything that could hold a secret.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig};
use reqwest::StatusCode;
use serde::Deserialize;

use super::failure::{access_refused, no_conditional_writes};
use super::timeouts::Timeouts;
use crate::error::Error;
use crate::text::excerpt;

/// Retries stop after this many failures if the server has never answered: its address is probably mistyped.
const FAILURES_BEFORE_FIRST_ANSWER: u32 = 4;

/// Exponential back-off with jitter, as all three providers advise, for up to a minute.
pub(super) fn retries() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(8), base: 3.0 };
    RetryConfig { backoff, max_retries: 50, retry_timeout: Duration::from_secs(60) }
}

/// Few retries, so that a lookup fails quickly when there are no credentials.
pub(super) fn credential_retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(20) }
}

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // The default limit is on the whole request, which would fail a large file on a slow line.
        let timeout = |options: &ClientOptions| options.get_config_value(&ClientConfigKey::Timeout);
        let is_default = timeout(options) == timeout(&ClientOptions::default());
        let options = if is_default { options.clone().with_timeout_disabled() } else { options.clone() };
        Ok(HttpClient::new(Client {
            inner: ReqwestConnector::default().connect(&options)?,
            timeouts: is_default.then(Timeouts::default),
            has_answered: AtomicBool::new(false),
            failures: AtomicU32::new(0),
        }))
    }
}

#[derive(Debug)]
struct Client {
    inner: HttpClient,
    /// `None` if the user has set a time-out.
    timeouts: Option<Timeouts>,
    has_answered: AtomicBool,
    failures: AtomicU32,
}

impl Client {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = match &self.timeouts {
            Some(timeouts) => timeouts.send(&self.inner, request).await,
            None => self.inner.execute(request).await,
        };
        let error = match response {
            Ok(response) => {
                self.has_answered.store(true, Relaxed);
                return Ok(response);
            }
            Err(error) => error,
        };
        if !self.has_answered.load(Relaxed) && self.failures.fetch_add(1, Relaxed) >= FAILURES_BEFORE_FIRST_ANSWER {
            return Err(without_retry(error));
        }
        // `object_store` retries only errors that it knows are safe to retry. All our requests are safe, so every error
        // is given a retryable kind.
        Err(HttpError::new(HttpErrorKind::Request, error))
    }
}

fn without_retry(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Decode, error)
}

/// The XML that S3, Google Cloud Storage and Azure all send with an error. Its other elements can quote credentials.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorBody {
    code: String,
    message: String,
}

#[async_trait::async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The query is left out, since Azure carries its signature there.
        let (method, uri) = (request.method(), request.uri());
        let target = format!("{method} {}{}", uri.host().unwrap_or_default(), uri.path());
        let response = self
            .send(request)
            .await
            .inspect_err(|_| tracing::info!(target: "runlog::store", request = target, "request failed"))?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            tracing::info!(target: "runlog::store", request = target, status = status.as_u16(), "request failed");
        }
        if !status.is_client_error() && !status.is_server_error() && status != StatusCode::MOVED_PERMANENTLY {
            return Ok(response);
        }

        let (parts, body) = response.into_parts();
        let body = body.bytes().await?;
        let ErrorBody { code, message } = quick_xml::de::from_reader(&body[..]).unwrap_or_default();
        // A proxy's refusal is not in this form.
        let reason =
            if code.is_empty() { excerpt(&String::from_utf8_lossy(&body)) } else { format!("{code}: {message}") };
        let region = parts.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        let error = match (status, code.as_str()) {
            (StatusCode::MOVED_PERMANENTLY, _) | (_, "AuthorizationHeaderMalformed") if region.is_some() => {
                Error::settings(format!("the bucket is in the region {}", excerpt(region.unwrap_or_default())))
                    .with_hint("set AWS_REGION, or for a sink `region` in its store_options")
            }
            (_, "NoSuchBucket" | "ContainerNotFound") => {
                Error::settings("the store's bucket does not exist").with_hint("create it, or correct the URL")
            }
            (StatusCode::FORBIDDEN, _) => access_refused(&format!("{target}: {status}: {reason}")),
            (StatusCode::NOT_IMPLEMENTED, _) => no_conditional_writes(),
            _ => return Ok(HttpResponse::from_parts(parts, reason.into())),
        };
        Err(without_retry(error))
    }
}
