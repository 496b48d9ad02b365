//! Our own shape: the keys are the column names.

use std::borrow::Cow;

use crate::error::Result;
use crate::event::schema::COUNT_COLUMNS;
use crate::event::{DateOrder, Row, time as clock};
use crate::ingest::record::{Record, fields, filled, json, name, stored_json, text, time};
use crate::json::{Kind, Object, Value};

fields! {
    struct Columns {
        occurred_at = "occurred_at",
        event_type = "event_type",
        severity = "severity",
        resource_type = "resource_type",
        resource_id = "resource_id",
        resource_name = "resource_name",
        run_id = "run_id",
        status = "status",
        error_message = "error_message",
        metrics = "metrics",
        attributes = "attributes",
        event_id = "event_id",
        destination_id = "destination_id",
        triggered_by = "triggered_by",
        author = "author",
        message = "message",
        source = "source",
        source_event = "source_event",
        extra = "extra",
        row_count = "row_count",
        rejected_rows = "rejected_rows",
        duration_ms = "duration_ms",
        ingested_at = "ingested_at",
        event_date = "event_date",
    }
}

#[inline]
pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("occurred_at") && record.has("event_type")
}

#[inline]
pub(super) fn read<'a>(record: &Record<'a>, order: Option<DateOrder>, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let mut given = Columns::bind(record)?;
    let row = rows.push_mut(Row {
        occurred_at: time("occurred_at", given.occurred_at, order)?,
        event_type: name("event_type", given.event_type)?,
        severity: filled(given.severity).map(|name| name.parse()).transpose()?,
        resource_type: text(given.resource_type),
        resource_id: text(given.resource_id),
        resource_name: text(given.resource_name),
        run_id: text(given.run_id),
        status: filled(given.status).map(|name| name.parse()).transpose()?,
        error_message: text(given.error_message),
        metrics: json(given.metrics),
        attributes: if given.ingested_at.is_some() { stored_json(given.attributes) } else { json(given.attributes) },
        event_id: filled(given.event_id),
        destination_id: filled(given.destination_id),
        triggered_by: text(given.triggered_by),
        author: text(given.author),
        message: text(given.message),
        source: filled(given.source).or(Some("runlog".into())),
        source_event: text(given.source_event),
        extra: None,
        may_have_twins: false,
    });
    if given
        .row_count
        .or(given.rejected_rows)
        .or(given.duration_ms)
        .or(given.ingested_at)
        .or(given.event_date)
        .is_some()
    {
        keep_what_we_would_not_derive(&mut given, row);
    }
    row.extra = match json(given.extra) {
        Some(extra) => merge(extra, given.rest),
        None => given.rest.finish(),
    };
    Ok(())
}

#[cold]
fn keep_what_we_would_not_derive(given: &mut Columns<'_>, row: &Row<'_>) {
    let counts = [given.row_count, given.rejected_rows, given.duration_ms];
    for (((column, _), value), derived) in COUNT_COLUMNS.into_iter().zip(counts).zip(row.counts()) {
        let number = |value: Value<'_>| Value::parse(&value.text()).ok()?.whole_number();
        if let Some(value) = value.filter(|value| derived.is_none() || number(*value) != derived) {
            given.rest.push(column, &value.json());
        }
    }
    let as_time = |value: Value<'_>| clock::parse(&value.text(), None).ok();
    let midnight = i64::from(clock::day_of(row.occurred_at)) * clock::DAY;
    if let Some(date) = given.event_date.filter(|date| as_time(*date) != Some(midnight)) {
        given.rest.push("event_date", &date.json());
    }
    // Rows exported from a store, which always have a source, get a new `ingested_at`. Anyone else's is data.
    if let Some(ingested) = given.ingested_at.filter(|time| given.source.is_none() || as_time(*time).is_none()) {
        given.rest.push("ingested_at", &ingested.json());
    }
}

/// Joins a given `extra` with the fields that no column holds. If a key is in both, the given one is nested.
fn merge(extra: Cow<'_, str>, rest: Object) -> Option<Cow<'_, str>> {
    let rest = rest.finish();
    let others = rest.as_deref().and_then(|rest| Value::parse(rest).ok()).map(Value::members).unwrap_or_default();
    let given = Value::parse(&extra).ok().filter(|value| value.kind() == Kind::Object).map(Value::members);
    let mut merged = Object::default();
    match given.filter(|given| given.iter().all(|(key, _)| others.iter().all(|other| other.0 != *key))) {
        Some(_) if others.is_empty() => return Some(extra),
        Some(given) => given.iter().for_each(|(key, value)| merged.push(key, value.raw())),
        None => merged.push("extra", &extra),
    }
    others.iter().for_each(|(key, value)| merged.push(key, value.raw()));
    merged.finish()
}
