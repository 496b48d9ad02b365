//! The HTTP client under every bucket. `object_store` keeps a reply's status and error code to itself,
//! so the replies that mean wrong settings are recognised here.

use std::time::Duration;

use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use reqwest::StatusCode;
use serde::Deserialize;

use super::failure::{access_refused, no_conditional_writes};
use crate::error::Error;

/// Rides out throttling and a short outage, and reports anything longer.
pub(super) fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(20) }
}

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Client { inner: ReqwestConnector::default().connect(options)? }))
    }
}

#[derive(Debug)]
struct Client {
    inner: HttpClient,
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
        let target = format!("{} {}", request.method(), request.uri().path());
        let response = self.inner.execute(request).await;
        let response =
            response.inspect_err(|error| tracing::info!(request = target, kind = ?error.kind(), "request failed"))?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            tracing::info!(request = target, status = status.as_u16(), "request failed");
        }
        if ![StatusCode::FORBIDDEN, StatusCode::NOT_FOUND, StatusCode::NOT_IMPLEMENTED].contains(&status) {
            return Ok(response);
        }

        let (parts, body) = response.into_parts();
        let body = body.bytes().await?;
        let ErrorBody { code, message } = quick_xml::de::from_reader(&body[..]).unwrap_or_default();
        let error = match status {
            StatusCode::FORBIDDEN => access_refused(&format!("{target}: {status}: {code} {message}")),
            StatusCode::NOT_IMPLEMENTED => no_conditional_writes(),
            _ if matches!(code.as_str(), "NoSuchBucket" | "ContainerNotFound") => {
                Error::settings("the store's bucket does not exist").with_hint("create it, or correct the URL")
            }
            _ => return Ok(HttpResponse::from_parts(parts, body.into())),
        };
        // The client does not retry an error of this kind.
        Err(HttpError::new(HttpErrorKind::Decode, error))
    }
}
