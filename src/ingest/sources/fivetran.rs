//! Fivetran's JSON envelope, and rows of its LOG table.

use std::borrow::Cow;

use crate::error::Result;
use crate::event::{Row, Severity};
use crate::ingest::record::{ContentId, Record, fields, filled, json, name, text, time, trimmed};
use crate::json::{Kind, Object, Scanner, Value, quote};
use crate::time::DateOrder;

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

pub(super) fn read<'a>(record: &Record<'a>, order: Option<DateOrder>, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let row = rows.push_mut(if is_log_row(record) { log_row(record, order)? } else { envelope(record, order)? });
    row.source = Some("fivetran".into());
    row.resource_type = row.resource_id.is_some().then_some("sync".into());
    if let Some(transformation) = filled(record.get("transformation_id")).filter(|_| row.resource_id.is_none()) {
        (row.resource_type, row.resource_id) = (Some("transformation".into()), Some(transformation));
    }
    interpret(row);
    Ok(())
}

fn envelope<'a>(record: &Record<'a>, order: Option<DateOrder>) -> Result<Row<'a>> {
    let mut given = Envelope::bind(record)?;
    let event = name("event", given.event)?;
    let severity = match &*event {
        _ if filled(record.get("exception_id")).is_some() => Some(Severity::Critical),
        "error" | "failure" | "connection_failure" | "transformation_failed" | "dbt_run_failed" => {
            Some(Severity::Critical)
        }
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
        destination_id: filled(given.destination_id),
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

    // `_fivetran_synced` is left out, because it differs between two exports of the same row.
    let (id, transformation) = (text(record.get("id")), text(record.get("transformation_id")));
    let mut content = ContentId::new();
    for part in [&id, &resource_id, &level, &source_event, &data, &transformation, &run_id] {
        content.text(part.as_deref().unwrap_or(""));
    }
    // The text stays exactly as it is, so that an export comes back as it went in.
    let is_container =
        |data: &str| Value::parse(data).is_ok_and(|value| matches!(value.kind(), Kind::Object | Kind::Array));
    Ok(Row {
        occurred_at,
        severity: level.and_then(|level| level.parse().ok()),
        resource_id,
        run_id,
        attributes: data.map(|data| if is_container(&data) { data } else { quote(&data).into() }),
        event_id: content.finish(),
        destination_id: filled(given.destination_id),
        source_event,
        extra: given.rest.finish(),
        id_may_repeat: true,
        ..Row::default()
    })
}

/// The `connection_*` value, or else the `connector_*` one. If they differ, the older is kept in `rest`.
fn newer<'a>(new: Option<Value<'a>>, (key, old): (&str, Option<Value<'a>>), rest: &mut Object) -> Option<Cow<'a, str>> {
    let (new, old) = (filled(new), filled(old));
    if let Some(old) = old.as_ref().filter(|old| new.as_ref().is_some_and(|new| new != *old)) {
        rest.push_text(key, old);
    }
    new.or(old)
}

/// Fills the columns that come from the event's name and payload.
fn interpret(row: &mut Row<'_>) {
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
        message = Value::parse(payload).ok().filter(|value| value.kind() == Kind::String);
    }
    let own_name = row.source_event.clone().unwrap_or("log".into());
    let has_capitals = own_name.bytes().any(|byte| byte.is_ascii_uppercase());
    let lower_case = if has_capitals { own_name.to_ascii_lowercase().into() } else { own_name.clone() };
    row.event_type = match &*lower_case {
        "sync_start" => "run.started".into(),
        "sync_end" => match filled(status).map(|status| status.trim().to_ascii_uppercase()).as_deref() {
            None | Some("SUCCESSFUL") => "run.completed".into(),
            Some("FAILURE" | "FAILURE_WITH_TASK") => "run.failed".into(),
            Some("CANCELED" | "CANCELLED") => "run.cancelled".into(),
            Some("RESCHEDULED") => "run.deferred".into(),
            // An outcome that we have never heard of is not taken for a success.
            Some(_) => own_name,
        },
        "pause_connector" | "pause_connection" => "resource.paused".into(),
        "resume_connector" | "resume_connection" => "resource.resumed".into(),
        _ => own_name,
    };
    let owned = |value: Option<Value<'_>>| value.map(|value| value.text().into_owned().into());
    if row.event_type == "run.failed" || row.severity == Some(Severity::Critical) {
        row.error_message = owned(reason.or(message));
    }
    if row.event_type == "records_modified" {
        // A count that came as text is still a count.
        let count = text(count).filter(|count| Value::parse(count).is_ok_and(|count| count.kind() == Kind::Number));
        row.metrics = count.map(|count| ["{\"rows\":", &count, "}"].concat().into());
    }
    (row.author, row.message) = (owned(actor), owned(message));
}
