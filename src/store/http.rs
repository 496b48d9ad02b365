//! The HTTP client under every bucket. `object_store` keeps a reply's status and error code to itself,
//! so the replies that mean wrong settings are recognised here, and what could hold a secret is taken out.

use std::time::Duration;

use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use reqwest::StatusCode;
use serde::Deserialize;

use super::failure::{access_refused, no_conditional_writes};
use crate::error::Error;
use crate::text::excerpt;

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
        let (method, uri) = (request.method(), request.uri());
        let target = format!("{method} {}{}", uri.host().unwrap_or_default(), uri.path());
        let response = self.inner.execute(request).await;
        let response =
            response.inspect_err(|error| tracing::info!(request = target, kind = ?error.kind(), "request failed"))?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            tracing::info!(request = target, status = status.as_u16(), "request failed");
        }
        if !status.is_client_error() && !status.is_server_error() {
            return Ok(response);
        }

        let (parts, body) = response.into_parts();
        let body = body.bytes().await?;
        let ErrorBody { code, message } = quick_xml::de::from_reader(&body[..]).unwrap_or_default();
        // A proxy's refusal is not in this form.
        let reason =
            if code.is_empty() { excerpt(&String::from_utf8_lossy(&body)) } else { format!("{code}: {message}") };
        let error = match (status, code.as_str()) {
            (_, "NoSuchBucket" | "ContainerNotFound") => {
                Error::settings("the store's bucket does not exist").with_hint("create it, or correct the URL")
            }
            (StatusCode::FORBIDDEN, _) => access_refused(&format!("{target}: {status}: {reason}")),
            (StatusCode::NOT_IMPLEMENTED, _) => no_conditional_writes(),
            _ => return Ok(HttpResponse::from_parts(parts, reason.into())),
        };
        // The client does not retry an error of this kind.
        Err(HttpError::new(HttpErrorKind::Decode, error))
    }
}
