//! Airbyte's webhook notifications. They have no event name, so the event type is inferred from their fields.

use crate::error::Result;
use crate::event::catalogue::WEBHOOK_TESTED;
use crate::event::{Row, Severity};
use crate::ingest::content_id::ContentId;
use crate::ingest::record::{Record, fields, filled, json, time};
use crate::ingest::{DecimalMark, Rules, numbers};
use crate::json::{Object, Value};

fields! {
    struct Notification {
        text = "text",
        data = "data",
    }
}

pub(super) fn recognises(record: &Record<'_>) -> bool {
    match record.get("data") {
        Some(data) => data.at(&["connection", "id"]).is_some() && data.get("jobId").or(data.get("workspace")).is_some(),
        None => record.get("text").is_some_and(|text| text.text().contains("from Airbyte")),
    }
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Notification::bind(record)?;
    let data = |key| given.data?.get(key);
    let connection = |key| filled(data("connection")?.get(key));
    let is_true = |key| data(key).map(|flag: Value<'_>| flag.text() == "true");
    let (event_type, severity) = match (is_true("success"), is_true("isBreakingChange")) {
        (Some(true), _) => ("run.completed", None),
        (Some(false), _) => ("run.failed", None),
        (None, Some(is_breaking)) => ("schema.changed", is_breaking.then_some(Severity::Critical)),
        (None, None) if given.data.is_none() => (WEBHOOK_TESTED, None),
        (None, None) => ("connection.notified", Some(Severity::Warning)),
    };
    let mut metrics = Object::default();
    if let Some(rows) = data("recordsCommitted")
        && let Some(rows) = numbers::count("data.recordsCommitted", rows, DecimalMark::Point)?
    {
        metrics.push("rows", &rows.to_string());
    }
    if let Some(seconds) = data("durationInSeconds")
        && let Some(seconds) = numbers::duration("data.durationInSeconds", seconds, DecimalMark::Point)?
    {
        metrics.push("duration_ms", &seconds.saturating_mul(1000).to_string());
    }
    let occurred_at = match data("finishedAt").or_else(|| data("startedAt")) {
        Some(given) => time("data.finishedAt", Some(given), rules.date_order)?,
        None => rules.clock.timestamp(),
    };
    rows.push(Row {
        occurred_at,
        event_type: event_type.into(),
        severity,
        resource_type: connection("id").map(|_| "sync".into()),
        resource_id: connection("id"),
        resource_name: connection("name"),
        run_id: filled(data("jobId")),
        error_message: filled(data("errorMessage")).filter(|_| event_type == "run.failed"),
        metrics: metrics.finish(),
        attributes: json(given.data),
        event_id: ContentId::new().members(record.tree().top()).finish(),
        message: filled(given.text),
        source: Some("airbyte".into()),
        extra: given.rest.finish(),
        ..Row::default()
    });
    Ok(())
}
