//! Only runlog itself may write incident, alert, sink and pull events with the source `runlog`. Appended events of those
//! types get the source `appended` instead, and are kept as plain events.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};

use crate::error::Result;
use crate::event::catalogue::{INCIDENT_EVENTS, OWN_PART_EVENTS};

fn is_reserved(event_type: &str) -> bool {
    INCIDENT_EVENTS.contains(&event_type) || OWN_PART_EVENTS.contains(&event_type)
}

pub(super) fn mark_appended(events: RecordBatch) -> Result<RecordBatch> {
    let [event_types, sources] = ["event_type", "source"].map(|name| events[name].as_string::<i32>());
    if !event_types.iter().flatten().any(is_reserved) {
        return Ok(events);
    }
    let marked = event_types.iter().zip(sources).map(|(event_type, source)| match source {
        Some("runlog") if event_type.is_some_and(is_reserved) => Some("appended"),
        other => other,
    });
    let mut columns = events.columns().to_vec();
    columns[events.schema().index_of("source")?] = Arc::new(marked.collect::<StringArray>());
    Ok(RecordBatch::try_new(events.schema(), columns)?)
}
