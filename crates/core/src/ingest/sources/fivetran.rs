//! Fivetran's JSON envelope, and rows of its LOG table.

use std::borrow::Cow;

use crate::error::Result;
use crate::event::catalogue::WEBHOOK_TESTED;
use crate::event::{Row, Severity};
use crate::ingest::content_id::ContentId;
use crate::ingest::record::{
    Record, duration_between, fields, filled, is_null_marker, json, name, text, time, trimmed,
};
use crate::ingest::{DecimalMark, Rules, numbers};
use crate::json::{JsonKind, Object, Scanner, Value, quote};
use crate::time::DateOrder;

pub const SOURCE: &str = "fivetran";
/// The resource type of a connection.
pub const SYNC: &str = "sync";

fields! {
    struct Envelope {
        event = "event",
        created = "created",
        connection_id = "connection_id",
        connector_id = "connector_id",
        connection_name = "connection_name",
        connector_name = "connector_name",
        sync_id = "sync_id",
        destination_id = "destination_id",
        destination_group_id = "destination_group_id",
        data = "data",
    }
}

fields! {
    struct LogRow {
        time_stamp = "time_stamp",
        connection_id = "connection_id",
        connector_id = "connector_id",
        level = "event",
        message_event = "message_event",
        message_data = "message_data",
        sync_id = "sync_id",
        destination_id = "destination_id",
    }
}

fn is_log_row(record: &Record<'_>) -> bool {
    record.has("time_stamp") || record.has("message_event")
}

pub(super) fn recognises(record: &Record<'_>) -> bool {
    let envelope_keys = ["created", "connector_id", "connection_id", "connector_type"];
    if record.has("event") {
        envelope_keys.iter().any(|key| record.has(key)) || is_log_row(record)
    } else {
        record.has("message_event") || (record.has("created") && record.has("connector_type"))
    }
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    if !is_log_row(record) {
        return complete(rows.push_mut(envelope(record, rules.date_order)?), record);
    }
    let mut cells = Cow::Borrowed(record);
    let is_null = |value: &Value<'_>| value.raw().len() <= 8 && is_null_marker(value.text().as_bytes());
    if record.fields.iter().any(|(_, value)| is_null(value)) {
        cells.to_mut().fields.retain(|(_, value)| !is_null(value));
    }
    let row = Row { event_id: log_row_id(record), ..log_row(&cells, rules.date_order)? };
    complete(rows.push_mut(row), &cells)
}

fn complete<'a>(row: &mut Row<'a>, record: &Record<'a>) -> Result<()> {
    row.source = Some(SOURCE.into());
    row.resource_type = row.resource_id.is_some().then_some(SYNC.into());
    let transformation = filled(record.get("transformation_id"));
    interpret(row)?;
    if let Some(event_type) = row.source_event.as_deref().and_then(transformation_event_type) {
        row.event_type = event_type.into();
        interpret_transformation(row, transformation);
    } else if transformation.is_some() && row.resource_id.is_none() {
        (row.resource_type, row.resource_id) = (Some("transformation".into()), transformation);
    }
    Ok(())
}

fn envelope<'a>(record: &Record<'a>, order: Option<DateOrder>) -> Result<Row<'a>> {
    let mut given = Envelope::bind(record)?;
    let event = name("event", given.event)?;
    // Fivetran's webhook test names a connector and a destination that do not exist.
    if event == "test_event" || given.connector_id.is_some_and(|id| id.is_text("_connector_1")) {
        return Ok(Row {
            occurred_at: time("created", given.created, order)?,
            attributes: Some(record.to_json().into()),
            source_event: Some("test_event".into()),
            ..Row::default()
        });
    }
    let group = given.destination_group_id.or_else(|| record.get("group_id"));
    let severity = match &*event {
        _ if filled(record.get("exception_id")).is_some() => Some(Severity::Critical),
        "error" | "failure" | "connection_failure" => Some(Severity::Critical),
        "status" if given.data.is_some_and(reports_failure) => Some(Severity::Critical),
        "warning" => Some(Severity::Warning),
        _ => None,
    };
    Ok(Row {
        occurred_at: time("created", given.created, order)?,
        severity,
        resource_id: newer(given.connection_id, ("connector_id", given.connector_id), &mut given.rest),
        resource_name: newer(given.connection_name, ("connector_name", given.connector_name), &mut given.rest),
        run_id: filled(given.sync_id),
        attributes: json(given.data),
        destination_id: newer(given.destination_id, ("destination_group_id", group), &mut given.rest),
        source_event: Some(event),
        extra: given.rest.finish(),
        ..Row::default()
    })
}

fn log_row<'a>(record: &Record<'a>, order: Option<DateOrder>) -> Result<Row<'a>> {
    let mut given = LogRow::bind(record)?;
    let occurred_at = time("time_stamp", given.time_stamp, order)?;
    let level = trimmed(given.level);
    // `fivetran_log.log` can spell the three usual levels from the severity; any other has to be kept.
    if let Some(unusual) = level.as_deref().filter(|level| !matches!(*level, "INFO" | "WARNING" | "SEVERE")) {
        given.rest.push_text("event", unusual);
    } else if level.is_none() {
        given.rest.push("event", "null");
    }
    let resource_id = newer(given.connection_id, ("connector_id", given.connector_id), &mut given.rest);
    let (source_event, run_id) = (trimmed(given.message_event), filled(given.sync_id));
    let data = text(given.message_data).filter(|data| !data.is_empty());
    // The text stays exactly as it is, so that an export comes back as it went in.
    let is_container =
        |data: &str| Value::parse(data).is_ok_and(|value| matches!(value.kind(), JsonKind::Object | JsonKind::Array));
    Ok(Row {
        occurred_at,
        severity: level.and_then(|level| level.parse().ok()),
        resource_id,
        run_id,
        attributes: data.map(|data| if is_container(&data) { data } else { quote(&data).into() }),
        destination_id: filled(given.destination_id),
        source_event,
        extra: given.rest.finish(),
        id_may_repeat: true,
        synced: filled(record.get("_fivetran_synced")),
        ..Row::default()
    })
}

/// `_fivetran_synced` is left out, because it differs between two exports of the same row.
fn log_row_id<'a>(record: &Record<'_>) -> Option<Cow<'a, str>> {
    let cell = |key| record.get(key);
    let parts = [
        text(cell("id")),
        filled(cell("connection_id")).or_else(|| filled(cell("connector_id"))),
        trimmed(cell("event")),
        trimmed(cell("message_event")),
        text(cell("message_data")),
        text(cell("transformation_id")),
        filled(cell("sync_id")),
    ];
    let mut content = ContentId::new();
    for part in parts {
        content.text(part.as_deref().unwrap_or(""));
    }
    content.finish()
}

/// The value under the newer name, such as `connection_id`, or else the older. If they differ, the older is kept in
/// `rest`.
fn newer<'a>(new: Option<Value<'a>>, (key, old): (&str, Option<Value<'a>>), rest: &mut Object) -> Option<Cow<'a, str>> {
    let (new, old) = (filled(new), filled(old));
    if let Some(old) = old.as_ref().filter(|old| new.as_ref().is_some_and(|new| new != *old)) {
        rest.push_text(key, old);
    }
    new.or(old)
}

/// Fills the columns that come from the event's name and payload.
fn interpret(row: &mut Row<'_>) -> Result<()> {
    let payload = row.attributes.as_deref().unwrap_or("null");
    let [mut status, mut reason, mut actor, mut message, mut count] = [None; 5];
    let scanned = Scanner::new(payload).object(|key, value| match &*key.text() {
        "status" => status = value.non_null(),
        "reason" => reason = value.non_null(),
        "actor" => actor = value.non_null(),
        "message" => message = value.non_null(),
        "count" => count = value.non_null(),
        _ => {}
    });
    if scanned.is_err() {
        message = Value::parse(payload).ok().filter(|value| value.kind() == JsonKind::String);
    }
    let own_name = row.source_event.clone().unwrap_or("log".into());
    let has_capitals = own_name.bytes().any(|byte| byte.is_ascii_uppercase());
    let lower_case = if has_capitals { own_name.to_ascii_lowercase().into() } else { own_name.clone() };
    row.event_type = match &*lower_case {
        "sync_start" => "run.started".into(),
        "sync_end" => match filled(status).map(|status| status.trim().to_ascii_uppercase()).as_deref() {
            None | Some("SUCCESSFUL") => "run.completed".into(),
            Some(status) if is_failure(status) => "run.failed".into(),
            Some("CANCELED" | "CANCELLED") => "run.cancelled".into(),
            Some("RESCHEDULED") => "run.deferred".into(),
            // An outcome that we have never heard of is not taken for a success.
            Some(_) => own_name,
        },
        "pause_connector" | "pause_connection" => "resource.paused".into(),
        "resume_connector" | "resume_connection" => "resource.resumed".into(),
        "test_event" => WEBHOOK_TESTED.into(),
        _ => own_name,
    };
    let owned = |value: Option<Value<'_>>| value.map(|value| value.text().into_owned().into());
    if row.event_type == "run.failed" || row.severity == Some(Severity::Critical) {
        row.error_message = owned(reason.or(message));
    }
    if row.event_type == "records_modified"
        && let Some(count) = count
    {
        let count = numbers::count("count", count, DecimalMark::Point)?;
        row.metrics = count.map(|count| format!("{{\"rows\":{count}}}").into());
    }
    (row.author, row.message) = (owned(actor), owned(message));
    Ok(())
}

/// A stored webhook can have its destination in `extra`, and not in `destination_id`.
pub(crate) fn destination_in_extra<'a>(source: Option<&str>, extra: Option<&'a str>) -> Option<&'a str> {
    let extra = Value::parse(extra.filter(|extra| source == Some(SOURCE) && extra.contains("group_id"))?).ok()?;
    Some(extra.get("destination_group_id").or(extra.get("group_id"))?.raw().trim_matches('"'))
}

fn is_failure(status: &str) -> bool {
    matches!(status, "FAILURE" | "FAILURE_WITH_TASK" | "FAILED")
}

/// Whether the payload of a `status` or `sync_end` event says that the sync failed.
pub fn reports_failure(payload: Value<'_>) -> bool {
    trimmed(payload.get("status")).is_some_and(|status| is_failure(&status.to_ascii_uppercase()))
}

/// The event type for a transformation event. Fivetran names each of these with any of three prefixes.
pub fn transformation_event_type(event: &str) -> Option<&'static str> {
    let starts_with = |prefix: &&str| event.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    let prefix = ["transformation_run_", "transformation_", "dbt_run_"].into_iter().find(starts_with)?;
    Some(match &*event[prefix.len()..].to_ascii_lowercase() {
        "start" => "run.started",
        "succeeded" | "success" => "run.completed",
        "failed" | "partially_succeeded" => "run.failed",
        "canceled" | "cancelled" => "run.cancelled",
        _ => return None,
    })
}

/// Why a transformation failed: its first error, or else Fivetran's summary.
pub fn transformation_failure(payload: Value<'_>) -> Option<Cow<'_, str>> {
    let steps = payload.at(&["result", "stepResults"]).map(Value::items).unwrap_or_default();
    let of_step = |step: Value<'_>| {
        let error = filled(step.get("error")).or_else(|| filled(step.at(&["commandResult", "error"])));
        error.map(|error| error.into_owned().into())
    };
    let summaries = [payload.at(&["result", "description"]), payload.get("reason"), payload.get("message")];
    steps.into_iter().find_map(of_step).or_else(|| summaries.into_iter().find_map(filled))
}

/// Makes the transformation the event's resource, even if the event also names the connector that triggered it.
fn interpret_transformation<'a>(row: &mut Row<'a>, id: Option<Cow<'a, str>>) {
    let payload = row.attributes.as_deref().and_then(|payload| Value::parse(payload).ok());
    let first_of =
        |keys: [&str; 2]| keys.iter().find_map(|key| filled(payload?.get(key))).map(|text| text.into_owned().into());
    let name = first_of(["name", "dbtJobName"]);
    let id = id.or_else(|| first_of(["id", "dbtJobId"])).or(name.clone()).unwrap_or("transformations".into());
    if let Some(connector) = row.resource_id.replace(id) {
        let mut extra = Object::default();
        let others = row.extra.as_deref().and_then(|extra| Value::parse(extra).ok());
        extra.push_all(&others.map(Value::members).unwrap_or_default());
        extra.push_text("connection_id", &connector);
        if let Some(name) = &row.resource_name {
            extra.push_text("connection_name", name);
        }
        row.extra = extra.finish();
    }
    (row.resource_type, row.resource_name) = (Some("transformation".into()), name);
    if let Some(payload) = payload.filter(|_| row.event_type != "run.started") {
        row.metrics = duration_between(payload.get("startTime"), payload.get("endTime"));
        if row.event_type == "run.failed" {
            row.error_message = transformation_failure(payload).map(|error| error.into_owned().into());
        }
    }
}
