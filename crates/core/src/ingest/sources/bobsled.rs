//! Bobsled's log envelope. Its real payloads are not public, so nothing is assumed of `details`.

use crate::error::Result;
use crate::event::{Row, Severity};
use crate::ingest::Rules;
use crate::ingest::record::{Record, fields, filled, json, name, text, time};
use crate::json::{JsonKind, Scanner, Value};

fields! {
    struct Envelope {
        timestamp = "timestamp",
        log_id = "logId",
        message = "message",
        event_name = "eventName",
        author = "author",
        job_id = "jobId",
        details = "details",
        destination_id = "destination_id",
    }
}

/// Bobsled's name for each event, and ours. Only the `run.*` events are outcomes; the rest are steps.
const CATALOGUE: &[(&str, &str)] = &[
    ("Sync started", "run.started"),
    ("Sync completed", "run.completed"),
    ("Sync failed", "run.failed"),
    ("Sync queued", "run.queued"),
    ("Backfill sync started", "run.started"),
    ("Backfill sync completed", "run.completed"),
    ("Backfill sync failed", "run.failed"),
    ("Backfill sync queued", "run.queued"),
    ("Data transfer started", "run.started"),
    ("Data transfer completed", "run.completed"),
    ("Data transfer failed", "run.failed"),
    ("Data transfer paused", "transfer.paused"),
    ("Schedule paused", "resource.paused"),
    ("Schedule resumed", "resource.resumed"),
    ("Fresh data check", "fresh_data.checked"),
    ("Load started", "load.started"),
    ("Load completed", "load.completed"),
    ("Load failed", "load.failed"),
    ("Sledhouse Table created", "table.created"),
    ("Sledhouse Table edited", "table.edited"),
    ("Sledhouse Table deleted", "table.deleted"),
    ("Data consumer created", "consumer.created"),
    ("Data consumer edited", "consumer.edited"),
    ("Data consumer deleted", "consumer.deleted"),
    ("Data fulfillment created", "fulfillment.created"),
    ("Data fulfillment edited", "fulfillment.edited"),
    ("Destination edited", "destination.edited"),
    ("Data Product view created/replaced", "view.created"),
    ("Data Product view dropped", "view.dropped"),
    ("Data Product view failed", "view.failed"),
    ("File conversion check", "conversion.checked"),
    ("File conversion started", "conversion.started"),
    ("File conversion completed", "conversion.completed"),
    ("File conversion failed", "conversion.failed"),
    ("File conversion backfill started", "conversion_backfill.started"),
    ("File conversion backfill completed", "conversion_backfill.completed"),
    ("File conversion backfill failed", "conversion_backfill.failed"),
    ("Sharing started", "sharing.started"),
    ("Sharing completed", "sharing.completed"),
    ("Sharing failed", "sharing.failed"),
    ("Share Transfer Configuration Created", "transfer_configuration.created"),
    ("Share Transfer Configuration Edited", "transfer_configuration.edited"),
    ("Share Transfer Configuration Delete", "transfer_configuration.deleted"),
    ("Data transfer from a Table Started", "table_transfer.started"),
    ("Data transfer from a Table Completed", "table_transfer.completed"),
    ("Data transfer from a Table Failed", "table_transfer.failed"),
    ("Data transfer from a Cloud Storage FilePath started", "file_transfer.started"),
    ("Data transfer from a Cloud Storage FilePath Completed", "file_transfer.completed"),
    ("Data transfer from a Cloud Storage FilePath Failed", "file_transfer.failed"),
    ("The Source for this Share has been deleted", "source.deleted"),
    ("The table has started unloading from a data warehouse source", "unload.started"),
    ("The table has completed unloading from a data warehouse source", "unload.completed"),
];

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("logId") || (record.has("eventName") && record.has("timestamp"))
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Envelope::bind(record)?;
    let event_name = name("eventName", given.event_name.or_else(|| record.get("code")))?;
    let known = CATALOGUE.iter().find(|(theirs, _)| theirs.eq_ignore_ascii_case(&event_name)).map(|(_, ours)| *ours);
    let failed = known.is_some_and(|event_type| event_type.ends_with(".failed"));
    let level = filled(record.get("level")).and_then(|level| level.parse().ok());
    let trigger = filled(record.get("trigger"));
    let row = rows.push_mut(Row {
        occurred_at: time("timestamp", given.timestamp, rules.date_order)?,
        event_type: known.map_or_else(|| event_name.clone(), Into::into),
        severity: if failed { Some(Severity::Critical) } else { level },
        run_id: filled(given.job_id),
        attributes: json(given.details),
        event_id: filled(given.log_id),
        destination_id: filled(given.destination_id),
        triggered_by: ["system", "manual", "api"]
            .into_iter()
            .find(|ours| trigger.as_ref().is_some_and(|t| t.eq_ignore_ascii_case(ours)))
            .map(Into::into),
        author: text(given.author),
        message: text(given.message),
        source: Some("bobsled".into()),
        source_event: Some(event_name),
        // `resource`, `code`, `level` and `trigger` stay here as they came.
        extra: given.rest.finish(),
        ..Row::default()
    });
    if failed {
        let details = row.attributes.as_deref().and_then(|details| Value::parse(details).ok());
        let error = details.and_then(|details| details.get("error")).map(|error| error.get("message").unwrap_or(error));
        row.error_message = error.map(|error| error.text().into_owned().into()).or_else(|| row.message.clone());
    }
    match record.get("resource") {
        // A CSV cell holds the array as text.
        Some(cell) if cell.kind() == JsonKind::String => {
            let cell = cell.text();
            let found = Value::parse(&cell).map(first_resource).unwrap_or_default();
            [row.resource_type, row.resource_id, row.resource_name] =
                found.map(|v| text(v).map(|t| t.into_owned().into()));
        }
        Some(resources) => {
            [row.resource_type, row.resource_id, row.resource_name] = first_resource(resources).map(text)
        }
        None => {}
    }
    Ok(())
}

/// The type, id and name of the first resource.
fn first_resource(resources: Value<'_>) -> [Option<Value<'_>>; 3] {
    let (mut first, mut found) = (None, [None; 3]);
    // One resource may stand by itself, outside an array.
    let _ = Scanner::new(resources.raw()).array(|item| first = first.or(Some(item)));
    first.unwrap_or(resources).for_each_member(|key, value| {
        let key = key.text();
        if let Some(index) = ["type", "id", "name"].iter().position(|name| key.eq_ignore_ascii_case(name)) {
            found[index] = value.non_null();
        }
    });
    found
}
