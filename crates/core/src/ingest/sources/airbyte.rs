//! Airbyte's webhook notifications. They have no event name, so the event type is inferred from their fields.
//! Some are only a message for Slack, whose wording and link are all that there is to read.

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
        None => {
            record.get("text").is_some_and(|text| text.text().contains("from Airbyte")) || Notice::of(record).is_some()
        }
    }
}

/// A notification without `data`.
struct Notice {
    event_type: &'static str,
    id: Option<String>,
    name: Option<String>,
    url: Option<String>,
}

impl Notice {
    fn of(record: &Record<'_>) -> Option<Self> {
        let text = record.get("text")?.text();
        let blocks = record.get("blocks").map(Value::items).unwrap_or_default();
        let block = |index: usize| filled(blocks.get(index)?.at(&["text", "text"]));
        let [title, explanation] = [0, 1].map(block);
        let (url, name) = title.as_deref().and_then(connection_link).or_else(|| connection_link(&text)).unzip();
        let in_link = url.and_then(|url| url.rsplit_once("/connections/")?.1.split(['/', '?', '#']).next());
        let id = in_link.or_else(|| text.rsplit_once("Connection ID:")?.1.split_whitespace().next());
        let is_schema_change = text.contains("Airbyte detected schema changes for '")
            || (text.contains("The schema of '") && text.contains("' has changed"));
        let is_disabled = text.contains("was automatically disabled because")
            || explanation.is_some_and(|text| text.contains("automatically disabled your connections"));
        let event_type = match (is_disabled, is_schema_change) {
            (true, _) => "sync.auto_paused",
            (_, true) => "schema.changed",
            _ => "connection.notified",
        };
        (id.is_some() || is_schema_change).then(|| Self {
            event_type,
            id: id.map(str::to_owned),
            name: name.map(|name| name.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")),
            url: url.map(str::to_owned),
        })
    }

    fn describe(self, row: &mut Row<'_>) {
        let connection = serde_json::json!({"id": self.id, "name": self.name, "url": self.url});
        row.attributes = Some(format!("{{\"connection\":{connection}}}").into());
        row.event_type = self.event_type.into();
        row.severity = (self.event_type == "connection.notified").then_some(Severity::Warning);
        row.resource_type = self.id.is_some().then_some("sync".into());
        (row.resource_id, row.resource_name) = (self.id.map(Into::into), self.name.map(Into::into));
    }
}

/// The URL and the name in the first `<URL|NAME>` that leads to a connection.
fn connection_link(text: &str) -> Option<(&str, &str)> {
    let mut links = text.split('<').skip(1).filter_map(|rest| rest.split_once('>')?.0.split_once('|'));
    links.find(|(url, _)| url.contains("/connections/"))
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Notification::bind(record)?;
    let data = |key| given.data?.get(key);
    let connection = |key| filled(data("connection")?.get(key));
    let is_true = |key| data(key).map(|flag: Value<'_>| flag.text() == "true");
    // A sync that has yet to start has `success: false` too.
    let says_queued = |text: &str| text.starts_with("Your sync for connection '") && text.contains("' is queued");
    let is_queued = filled(data("errorMessage")).is_none() && filled(given.text).is_some_and(|text| says_queued(&text));
    let (event_type, severity) = match (is_true("success"), is_true("isBreakingChange")) {
        (Some(false), _) if is_queued => ("sync.queued", None),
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
    let row = rows.push_mut(Row {
        occurred_at,
        event_type: event_type.into(),
        severity,
        resource_type: connection("id").map(|_| "sync".into()),
        resource_id: connection("id"),
        resource_name: connection("name"),
        run_id: filled(data("jobId")),
        error_message: filled(data("errorMessage")).filter(|_| event_type == "run.failed"),
        metrics: metrics.finish().filter(|_| !is_queued),
        attributes: json(given.data),
        event_id: ContentId::new().members(record.tree().top()).finish(),
        message: filled(given.text),
        source: Some("airbyte".into()),
        extra: given.rest.finish(),
        ..Row::default()
    });
    if given.data.is_none()
        && let Some(notice) = Notice::of(record)
    {
        notice.describe(row);
    }
    Ok(())
}
