//! Turning an HTTP request away: the answer, and the check of its token.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use runlog_core::error::{Error, ErrorKind};

use super::Shared;
use super::access::Caller;
use crate::settings::Permission;

/// An answer other than success: a status, and JSON with the cause and perhaps a hint.
pub(super) struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, error: Error::input(message) }
    }

    /// When a query fails as too large, it is the work that is, and not the request.
    pub(super) fn of_query(error: Error) -> Self {
        match error.kind() {
            ErrorKind::TooLarge => Self { status: StatusCode::UNPROCESSABLE_ENTITY, error },
            _ => error.into(),
        }
    }

    pub(super) fn other_destination() -> Self {
        Self::new(StatusCode::FORBIDDEN, "this token is not for that destination")
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::BadInput | ErrorKind::BadQuery => StatusCode::BAD_REQUEST,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = &self.error;
        let body = Json(serde_json::json!({"error": error.message(), "hint": error.hint(), "kind": error.kind()}));
        self.with_body(body)
    }
}

impl Refusal {
    pub(super) fn with_body(&self, body: impl IntoResponse) -> Response {
        if self.status.is_server_error() {
            tracing::warn!(status = self.status.as_u16(), error = self.error.message(), "a request failed");
        }
        let mut response = (self.status, body).into_response();
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

pub(super) fn text_of(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

impl Shared {
    /// The bearer of the request's token, who must have `permission`.
    pub(super) fn caller(&self, headers: &HeaderMap, permission: Permission) -> Result<Arc<Caller>, Refusal> {
        let offered = text_of(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let secret = bearer.map(|(_, secret)| secret.trim());
        permitted(self.access.anyone().or_else(|| self.access.by_secret(secret?)), permission)
    }
}

pub(super) fn permitted(caller: Option<Arc<Caller>>, permission: Permission) -> Result<Arc<Caller>, Refusal> {
    match caller {
        Some(caller) if caller.may(permission) => Ok(caller),
        Some(_) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            format!("this needs a token that can {permission:?}").to_lowercase(),
        )),
        None => Err(Refusal::new(StatusCode::UNAUTHORIZED, "this needs a valid token: Authorization: Bearer SECRET")),
    }
}
