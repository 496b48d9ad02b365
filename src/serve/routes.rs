//! The routes that take events, each answering as its senders expect. All answer only after their commit.

use std::io::Cursor;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsPartialSuccess, ExportLogsServiceResponse};
use prost::Message;
use runlog_core::append::Appended;
use runlog_core::error::{Error, Result};
use runlog_core::event::{Event, PERIOD_START, Resource};
use runlog_core::ingest::{ByteStream, Source};
use runlog_core::json::{JsonKind, Value};
use runlog_core::text::excerpt;
use serde_json::json;

use super::ingest::{Parameters, Taken};
use super::refusal::{Refusal, text_of};
use super::{Shared, protobuf};
use crate::job;

const PROTOBUF: &str = "application/x-protobuf";

fn as_it_is(body: Bytes) -> Result<ByteStream> {
    Ok(Box::new(Cursor::new(body)))
}

pub(super) async fn events(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Appended>, Refusal> {
    Ok(Json(shared.take(parameters, &headers, body, as_it_is).await?.appended))
}

pub(super) async fn lineage(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Appended>, Refusal> {
    Ok(Json(shared.take(parameters.of(Source::OpenLineage), &headers, body, as_it_is).await?.appended))
}

pub(super) async fn lineage_batch(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<serde_json::Value>, Refusal> {
    // With an event on each line, a bad one's line is its place in the array.
    let as_lines = |body: Bytes| {
        let array = str::from_utf8(&body).ok().and_then(|text| Value::parse(text).ok());
        let array = array.filter(|array| array.kind() == JsonKind::Array);
        let mut lines = String::new();
        let array = array.ok_or_else(|| Error::input("the body is not a JSON array of OpenLineage events"))?;
        let _ = runlog_core::json::Scanner::new(array.raw()).array(|event| lines.extend([&event.json(), "\n"]));
        as_it_is(lines.into())
    };
    let Taken { received, failed, first_failures, .. } =
        shared.take(parameters.of(Source::OpenLineage).in_part(), &headers, body, as_lines).await?;
    let failures: Vec<_> = first_failures
        .iter()
        .map(|bad| json!({"index": bad.line - 1, "reason": bad.cause, "retriable": false}))
        .collect();
    Ok(Json(json!({
        "status": if failed == 0 { "success" } else { "partial_success" },
        "summary": {"received": received, "successful": received - failed, "failed": failed, "retriable": 0, "non_retriable": failed},
        "failed_events": failures,
    })))
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// Every answer is in the request's encoding.
pub(super) async fn otlp(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let is_protobuf = text_of(&headers, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with(PROTOBUF));
    let read = if is_protobuf { protobuf::as_json_lines } else { as_it_is };
    let answer = |protobuf: Vec<u8>, json: serde_json::Value| {
        if is_protobuf {
            ([(header::CONTENT_TYPE, PROTOBUF)], protobuf).into_response()
        } else {
            Json(json).into_response()
        }
    };
    match shared.take(parameters.of(Source::Otlp).in_part(), &headers, body, read).await {
        Ok(Taken { failed: 0, .. }) => answer(Vec::new(), json!({})),
        Ok(Taken { failed, first_failures, .. }) => {
            let error_message = first_failures[0].cause.clone();
            let json =
                json!({"partialSuccess": {"rejectedLogRecords": failed.to_string(), "errorMessage": error_message}});
            let partial_success = Some(ExportLogsPartialSuccess { rejected_log_records: failed as i64, error_message });
            answer(ExportLogsServiceResponse { partial_success }.encode_to_vec(), json)
        }
        Err(refusal) => {
            let (message, hint) = (refusal.error.message(), refusal.error.hint());
            let status = Status { code: rpc_code(refusal.status), message: message.to_owned() };
            let json = json!({"code": status.code, "message": message, "error": message, "hint": hint});
            refusal.with_body(answer(status.encode_to_vec(), json))
        }
    }
}

fn rpc_code(status: StatusCode) -> i32 {
    match status {
        StatusCode::REQUEST_TIMEOUT => 4,
        StatusCode::FORBIDDEN => 7,
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS => 8,
        StatusCode::INTERNAL_SERVER_ERROR => 13,
        StatusCode::SERVICE_UNAVAILABLE => 14,
        StatusCode::UNAUTHORIZED => 16,
        _ => 3,
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PingParameters {
    destination: Option<String>,
    token: Option<String>,
    run_id: Option<String>,
    environment: Option<String>,
    period_start: Option<String>,
}

#[derive(serde::Deserialize)]
pub(super) struct Ping {
    kind: String,
    id: String,
    outcome: Option<String>,
}

pub(super) async fn ping(
    State(shared): State<Arc<Shared>>,
    Path(Ping { kind, id, outcome }): Path<Ping>,
    Query(PingParameters { destination, token, run_id, environment, period_start }): Query<PingParameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Appended>, Refusal> {
    let event_type = match outcome.as_deref() {
        // An empty variable in a script must not turn a failure into another resource's success.
        None if matches!(&*id, "start" | "fail") => return Err(Error::input("the resource's id is missing").into()),
        None | Some("0") => "run.completed",
        Some("start") => "run.started",
        Some(other) if other == "fail" || other.parse::<u8>().is_ok() => "run.failed",
        Some(other) => {
            let error = Error::input(format!("{} is not start, fail or an exit code", excerpt(other)));
            return Err(error.with_hint("write a slash within an id as %2F").into());
        }
    };
    let resource: Resource = format!("{kind}/{id}").parse()?;
    let event = Event::at(shared.log.clock().timestamp(), event_type).resource(&resource).attribute("ping", true);
    let period_start = job::non_blank(period_start).as_deref().map(job::period_start).transpose()?;
    let event = event.maybe(Event::run_id, run_id).or_attribute(PERIOD_START, period_start);
    let with_message = move |body: Bytes| {
        let message = Some(String::from_utf8_lossy(&body).trim().to_owned()).filter(|text| !text.is_empty());
        let error = message.clone().filter(|_| event_type == "run.failed");
        let mut line = Vec::new();
        event.maybe(Event::message, message).maybe(Event::error_message, error).write_line(&mut line);
        as_it_is(line.into())
    };
    let parameters = Parameters { destination, environment, token, ..Parameters::default() };
    Ok(Json(shared.take(parameters, &headers, body, with_message).await?.appended))
}
