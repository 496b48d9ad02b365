//! Our own shape: the keys are the column names.
//!
//! [`interpret`] and [`copy`] are the rules that map a field to its column. The direct paths call them too.

use std::borrow::Cow;

use crate::error::Result;
use crate::event::schema::{COUNT_COLUMNS, text_column};
use crate::event::{Row, Severity, Status};
use crate::ingest::record::{Record, fields, filled, json, name, stored_json, text, time, trimmed};
use crate::ingest::{DecimalMark, Rules, numbers};
use crate::json::{JsonKind, Object, Value};
use crate::time::{DateOrder, Timestamp};

fields! {
    struct OwnFields {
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

/// The fields whose values have a meaning to us, in the order that [`interpret`] takes them.
pub(in crate::ingest) const INTERPRETED: [&str; 7] =
    ["occurred_at", "event_type", "severity", "status", "event_id", "destination_id", "source"];

pub(in crate::ingest) struct Interpreted<'a> {
    pub occurred_at: Timestamp,
    pub event_type: Cow<'a, str>,
    pub severity: Option<Severity>,
    pub status: Option<Status>,
    pub event_id: Option<Cow<'a, str>>,
    pub destination_id: Option<Cow<'a, str>>,
    pub source: Cow<'a, str>,
}

#[inline(always)]
pub(in crate::ingest) fn interpret(
    [occurred_at, others @ ..]: [Option<Value<'_>>; INTERPRETED.len()],
    order: Option<DateOrder>,
) -> Result<Interpreted<'_>> {
    interpret_at(time("occurred_at", occurred_at, order)?, others)
}

#[inline(always)]
pub(in crate::ingest) fn interpret_at(
    occurred_at: Timestamp,
    [event_type, severity, status, event_id, destination_id, source]: [Option<Value<'_>>; INTERPRETED.len() - 1],
) -> Result<Interpreted<'_>> {
    Ok(Interpreted {
        occurred_at,
        event_type: name("event_type", event_type)?,
        severity: filled(severity).map(|name| name.parse()).transpose()?,
        status: filled(status).map(|name| name.parse()).transpose()?,
        event_id: filled(event_id),
        destination_id: trimmed(destination_id),
        source: filled(source).unwrap_or("runlog".into()),
    })
}

/// The value for any other text column, given by its position in `TEXT_COLUMNS`.
#[inline(always)]
pub(in crate::ingest) fn copy(column: usize, value: Option<Value<'_>>) -> Option<Cow<'_, str>> {
    let is_json = column == const { text_column("metrics") } || column == const { text_column("attributes") };
    let is_identifier = column == const { text_column("resource_type") }
        || column == const { text_column("resource_id") }
        || column == const { text_column("run_id") };
    if is_json {
        json(value)
    } else if is_identifier {
        trimmed(value)
    } else {
        text(value)
    }
}

#[inline]
pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let mut given = OwnFields::bind(record)?;
    let Interpreted { occurred_at, event_type, severity, status, event_id, destination_id, source } = interpret(
        [
            given.occurred_at,
            given.event_type,
            given.severity,
            given.status,
            given.event_id,
            given.destination_id,
            given.source,
        ],
        rules.date_order,
    )?;
    macro_rules! copied {
        ($column:ident) => {
            copy(const { text_column(stringify!($column)) }, given.$column)
        };
    }
    let row = rows.push_mut(Row {
        occurred_at,
        event_type,
        severity,
        resource_type: copied!(resource_type),
        resource_id: copied!(resource_id),
        resource_name: copied!(resource_name),
        run_id: copied!(run_id),
        status,
        error_message: copied!(error_message),
        metrics: copied!(metrics),
        attributes: if given.ingested_at.is_some() { stored_json(given.attributes) } else { copied!(attributes) },
        event_id,
        destination_id,
        triggered_by: copied!(triggered_by),
        author: copied!(author),
        message: copied!(message),
        source: Some(source),
        source_event: copied!(source_event),
        ..Row::default()
    });
    let derived = [given.row_count, given.rejected_rows, given.duration_ms, given.ingested_at, given.event_date];
    if derived.iter().any(Option::is_some) {
        let counts = given_counts(&given, rules.decimal_mark)?;
        take_counts(counts, row);
        keep_underived(&mut given, counts, row)?;
    }
    row.extra = match json(given.extra) {
        Some(extra) => merge(extra, given.rest),
        None => given.rest.finish(),
    };
    Ok(())
}

type Counts = [Option<i64>; COUNT_COLUMNS.len()];

fn given_counts(given: &OwnFields<'_>, mark: DecimalMark) -> Result<Counts> {
    let mut counts = Counts::default();
    for (position, cell) in [given.row_count, given.rejected_rows, given.duration_ms].into_iter().enumerate() {
        if let Some(cell) = cell {
            counts[position] = numbers::of_cell(position, COUNT_COLUMNS[position].0, cell, mark)?;
        }
    }
    Ok(counts)
}

/// The count columns are copies of metrics, so a given count becomes the metric unless there is one.
#[cold]
fn take_counts(counts: Counts, row: &mut Row<'_>) {
    let Ok(own) = Value::parse(row.metrics.as_deref().unwrap_or("{}")) else { return };
    if own.kind() != JsonKind::Object {
        return;
    }
    let mut members = own.members();
    let mut added = Vec::new();
    for ((_, metric), count) in COUNT_COLUMNS.into_iter().zip(counts) {
        if let (Some(count), None) = (count, own.get(metric)) {
            members.retain(|(key, _)| key != metric);
            added.push((metric, count));
        }
    }
    if !added.is_empty() {
        let mut metrics = Object::default();
        metrics.push_all(&members);
        for (metric, count) in added {
            metrics.push(metric, &count.to_string());
        }
        row.metrics = metrics.finish();
    }
}

/// Keeps in `extra` the value of a derived column, unless it is what we would derive anyway.
#[cold]
fn keep_underived(given: &mut OwnFields<'_>, counts: Counts, row: &Row<'_>) -> Result<()> {
    let derived = numbers::of_metrics(row.metrics.as_deref())?;
    for (position, cell) in [given.row_count, given.rejected_rows, given.duration_ms].into_iter().enumerate() {
        if let Some(cell) = cell.filter(|_| derived[position].is_none() || counts[position] != derived[position]) {
            given.rest.push(COUNT_COLUMNS[position].0, &cell.json());
        }
    }
    let as_time = |value: Value<'_>| crate::time::parse(&value.text(), None).ok();
    let midnight = row.occurred_at.day().start();
    if let Some(date) = given.event_date.filter(|date| as_time(*date) != Some(midnight)) {
        given.rest.push("event_date", &date.json());
    }
    // Rows exported from a store, which always have a source, get a new `ingested_at`. Anyone else's is data.
    if let Some(ingested) = given.ingested_at.filter(|time| given.source.is_none() || as_time(*time).is_none()) {
        given.rest.push("ingested_at", &ingested.json());
    }
    Ok(())
}

/// Joins a given `extra` with the fields that no column holds. If a key is in both, the given one is nested.
fn merge(extra: Cow<'_, str>, rest: Object) -> Option<Cow<'_, str>> {
    let rest = rest.finish();
    let others = rest.as_deref().and_then(|rest| Value::parse(rest).ok()).map(Value::members).unwrap_or_default();
    let given = Value::parse(&extra).ok().filter(|value| value.kind() == JsonKind::Object).map(Value::members);
    let mut merged = Object::default();
    let is_free = |key: &str| others.iter().all(|(other, _)| other != key);
    match given.filter(|given| given.iter().all(|(key, _)| is_free(key))) {
        Some(_) if others.is_empty() => return Some(extra),
        Some(given) => merged.push_all(&given),
        None => merged.push("extra", &extra),
    }
    merged.push_all(&others);
    merged.finish()
}
