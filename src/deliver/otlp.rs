//! Batches of events as OpenTelemetry logs, in protobuf over HTTP.

use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use reqwest::header::CONTENT_TYPE;
use runlog_core::error::Result;
use runlog_core::json::{JsonKind, Value};
use runlog_core::time::Timestamp;

use super::feed::Outgoing;
use super::http::Endpoint;
use super::reply::Reply;

pub(super) async fn send(endpoint: &Endpoint, token: Option<&str>, events: &[Outgoing]) -> Result<Reply> {
    let scope = InstrumentationScope {
        name: "runlog".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    };
    let logs = ResourceLogs {
        resource: Some(Resource {
            attributes: vec![pair("service.name".to_owned(), string("runlog"))],
            ..Default::default()
        }),
        scope_logs: vec![ScopeLogs {
            scope: Some(scope),
            log_records: events.iter().map(record).collect(),
            ..Default::default()
        }],
        ..Default::default()
    };
    let body = bytes::Bytes::from(ExportLogsServiceRequest { resource_logs: vec![logs] }.encode_to_vec());
    let reply = endpoint.post(|request| {
        let request = request.header(CONTENT_TYPE, "application/x-protobuf").body(body.clone());
        match token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    });
    let reply = reply.await?;
    let Reply::Accepted(answer) = &reply else { return Ok(reply) };
    let partial = ExportLogsServiceResponse::decode(answer.clone()).ok().and_then(|answer| answer.partial_success);
    let partial = partial.unwrap_or_default();
    let Ok(refused @ 1..) = usize::try_from(partial.rejected_log_records) else { return Ok(reply) };
    let reason =
        format!("it rejected {refused} of {} records: {}", events.len(), endpoint.quote(&partial.error_message));
    Ok(if refused < events.len() { Reply::Partly { refused, reason } } else { Reply::Refused(reason) })
}

fn record(event: &Outgoing) -> LogRecord {
    let nanos = |time: Timestamp| u64::try_from(time.micros()).unwrap_or(0) * 1000;
    let mut record = LogRecord {
        time_unix_nano: nanos(event.position.occurred_at),
        observed_time_unix_nano: nanos(event.ingested_at),
        attributes: vec![pair("log.record.uid".to_owned(), string(&event.id))],
        ..Default::default()
    };
    for (column, value) in event.columns().into_iter().filter(|(_, value)| value.kind() != JsonKind::Null) {
        match &*column {
            "occurred_at" | "ingested_at" | "event_date" => {}
            "event_type" => record.event_name = value.text().into_owned(),
            "severity" => {
                record.severity_text = value.text().into_owned();
                record.severity_number = match &*record.severity_text {
                    "critical" => SeverityNumber::Error,
                    "warning" => SeverityNumber::Warn,
                    _ => SeverityNumber::Info,
                } as i32;
            }
            // Flat attributes are what most back ends can search.
            _ if value.kind() == JsonKind::Object => {
                record.attributes.extend(
                    value
                        .members()
                        .into_iter()
                        .map(|(key, value)| pair(format!("runlog.{column}.{key}"), scalar(value))),
                );
            }
            _ => record.attributes.push(pair(format!("runlog.{column}"), scalar(value))),
        }
    }
    let body = event.text("error_message").or_else(|| event.text("message"));
    record.body = Some(AnyValue { value: Some(string(body.as_deref().unwrap_or(&record.event_name))) });
    record
}

/// Anything that a number type would change, such as a 30-digit id, goes as text.
fn scalar(value: Value<'_>) -> any_value::Value {
    let raw = value.raw();
    let double = raw.parse().ok().filter(|number: &f64| number.is_finite() && raw.contains(['.', 'e', 'E']));
    match (value.kind(), raw.parse().ok(), double) {
        (JsonKind::Bool, ..) => any_value::Value::BoolValue(raw == "true"),
        (JsonKind::Number, Some(whole), _) => any_value::Value::IntValue(whole),
        (JsonKind::Number, _, Some(double)) => any_value::Value::DoubleValue(double),
        _ => string(&value.text()),
    }
}

fn string(text: &str) -> any_value::Value {
    any_value::Value::StringValue(text.to_owned())
}

fn pair(key: String, value: any_value::Value) -> KeyValue {
    KeyValue { key, value: Some(AnyValue { value: Some(value) }) }
}
