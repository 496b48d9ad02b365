//! The HTTP routes, who may call them, and SQL over HTTP.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use runlog_core::error::Error;
use runlog_core::task::lock;
use runlog_sql::{BOUND_QUERY, Format};
use serde_json::json;

use super::body::{self, Limits, Received};
use super::metrics::Counter;
use super::queries::Task;
use super::refusal::{Refusal, text_of};
use super::{Shared, assets, resources, routes, state};
use crate::settings::Permission;

const QUERY: Limits = Limits { bytes: 1 << 20, time: body::TIMEOUT };
/// A result is held back up to this size, so that most failures get a status and not a broken stream.
const HELD_BYTES: usize = 1 << 20;
const TEXT_ROWS: &str = "application/vnd.runlog.rows";

pub(super) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/events", post(routes::events))
        .route("/v1/marks", post(super::ingest::marks))
        .route("/v1/logs", post(routes::otlp))
        .route("/api/v1/lineage", post(routes::lineage))
        .route("/api/v1/lineage/batch", post(routes::lineage_batch))
        .route("/v1/ping/{kind}/{id}", post(routes::ping))
        .route("/v1/ping/{kind}/{id}/{outcome}", post(routes::ping))
        .route("/v1/sql", post(sql))
        .route("/v1/me", get(me))
        .route("/v1/resource", get(resources::outlook))
        .route("/v1/check", get(resources::check))
        .route("/v1/control", post(resources::control))
        .route("/v1/admit", post(resources::admit))
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/v1/monitor", get(state::monitor))
        .route("/v1/told", get(state::told))
        .route("/v1/report", get(resources::report))
        .route("/", get(assets::page))
        .route("/static/{*name}", get(assets::file))
        .layer(middleware::from_fn_with_state(shared.clone(), guard))
        .with_state(shared)
}

async fn guard(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let (method, stopwatch) = (request.method().clone(), shared.log.clock().stopwatch());
    // The route and not the URL, in which a caller may have put anything.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = if shared.access.is_open() && !is_local(request.headers(), request.uri()) {
        Refusal::new(StatusCode::FORBIDDEN, "without tokens, only requests for and from localhost are served")
            .into_response()
    } else {
        next.run(request).await
    };
    let status = response.status();
    tracing::info!(
        method = method.as_str(),
        route = route.as_ref().map(MatchedPath::as_str),
        status = status.as_u16(),
        ms = stopwatch.elapsed().as_millis() as u64,
        "request"
    );
    shared.metrics.add(Counter::Requests, 1);
    match status {
        StatusCode::TOO_MANY_REQUESTS => shared.metrics.add(Counter::Overloads, 1),
        _ if status.is_client_error() => shared.metrics.add(Counter::Refusals, 1),
        _ => shared.metrics.add(Counter::Failures, status.is_server_error().into()),
    }
    let policy = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'";
    let protections: [(HeaderName, &str); 3] = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(protections.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A page on another site can make a browser call loopback, directly or through a DNS name that it rebinds.
fn is_local(headers: &HeaderMap, uri: &Uri) -> bool {
    let Some(host) = text_of(headers, header::HOST).or(uri.authority().map(|authority| authority.as_str())) else {
        return false;
    };
    let is_loopback = match url::Url::parse(&format!("http://{host}")).as_ref().map(url::Url::host) {
        Ok(Some(url::Host::Domain(name))) => name == "localhost",
        Ok(Some(url::Host::Ipv4(address))) => address.is_loopback(),
        Ok(Some(url::Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    };
    let is_ours = |origin: &HeaderValue| ["http", "https"].iter().any(|scheme| *origin == format!("{scheme}://{host}"));
    is_loopback && headers.get(header::ORIGIN).is_none_or(is_ours)
}

async fn metrics(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Result<impl IntoResponse, Refusal> {
    shared.caller(&headers, Permission::Admin)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], shared.metrics.render()))
}

/// Anyone may ask, so the answer names only the kinds of timer.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    match lock(&shared.failing_timers).keys().filter_map(|name| name.split(' ').next()).unique().join(", ") {
        failing if failing.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        failing => (StatusCode::SERVICE_UNAVAILABLE, format!("failing: {failing}\n")),
    }
}

async fn me(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Result<impl IntoResponse, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    Ok(Json(json!({
        "name": caller.name,
        "may_append": caller.may(Permission::Append),
        "destinations": (!caller.may(Permission::Admin)).then_some(&caller.destinations),
    })))
}

#[derive(serde::Deserialize)]
struct SqlOptions {
    /// Makes CSV safe to open in a spreadsheet.
    #[serde(default)]
    spreadsheet: bool,
    destination: Option<String>,
}

async fn sql(
    State(shared): State<Arc<Shared>>,
    Query(options): Query<SqlOptions>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    let Received { body, memory, request } =
        body::receive(&headers, body, &caller.share, QUERY, shared.log.clock()).await?;
    if options.destination.as_ref().is_some_and(|named| !caller.is_for(named)) {
        return Err(Refusal::other_destination());
    }
    let text = String::from_utf8(body.into()).map_err(|_| Error::query("the query is not UTF-8"))?;
    let is_bound = text_of(&headers, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with(BOUND_QUERY));
    let accept = text_of(&headers, header::ACCEPT).unwrap_or("");
    let (format, content_type) = if accept.contains("text/csv") {
        (if options.spreadsheet { Format::SpreadsheetCsv } else { Format::Csv }, "text/csv; charset=utf-8")
    } else if accept.contains("application/vnd.apache.arrow") {
        (Format::Arrow, "application/vnd.apache.arrow.stream")
    } else if accept.contains(TEXT_ROWS) {
        (Format::TextRows, TEXT_ROWS)
    } else {
        (Format::JsonLines, "application/x-ndjson")
    };
    let mut parts = shared.queries.stream(&caller, options.destination, Task::Sql { text, is_bound, format });
    let (mut held, mut length) = (Vec::new(), 0);
    while length < HELD_BYTES {
        let Some(part) = parts.try_next().await.map_err(Refusal::of_query)? else {
            let whole = Body::from_stream(stream::iter(held));
            let length = [(header::CONTENT_LENGTH, length.to_string())];
            return Ok(([(header::CONTENT_TYPE, content_type)], length, whole).into_response());
        };
        length += part.len();
        held.push(Ok(part));
    }
    // A client that reads slowly is still using one of its requests.
    let parts = parts.inspect(move |_| {
        let _ = (&request, &memory);
    });
    // A later failure breaks the connection, so a client cannot take part of a result for the whole. The dashboard's
    // own format can say what went wrong instead, in an object on its last line.
    let parts = parts.map(move |part| match part {
        Err(error) if format == Format::TextRows => Ok(format!("\n{}\n", json!({"error": error.message()})).into()),
        part => part,
    });
    Ok(([(header::CONTENT_TYPE, content_type)], Body::from_stream(stream::iter(held).chain(parts))).into_response())
}
