//! OpenLineage run, job and dataset events.

use crate::error::Result;
use crate::event::Row;
use crate::ingest::record::{ContentId, Record, fields, filled, text, time};
use crate::json::Object;
use crate::time::DateOrder;

fields! {
    struct Lineage {
        event_time = "eventTime",
        event_type = "eventType",
        run = "run",
        job = "job",
        dataset = "dataset",
        inputs = "inputs",
        outputs = "outputs",
    }
}

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("eventTime") && (record.has("job") || record.has("dataset"))
}

pub(super) fn read<'a>(record: &Record<'a>, order: Option<DateOrder>, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Lineage::bind(record)?;
    let (kind, subject) = if given.job.is_some() { ("job", given.job) } else { ("dataset", given.dataset) };
    let own_name = filled(given.event_type);
    let event_type = match own_name.as_deref().map(str::to_ascii_uppercase).as_deref() {
        Some("START") => "run.started".into(),
        Some("RUNNING") => "run.heartbeat".into(),
        Some("COMPLETE") => "run.completed".into(),
        Some("FAIL") => "run.failed".into(),
        Some("ABORT") => "run.cancelled".into(),
        _ => own_name
            .clone()
            .unwrap_or_else(|| format!("lineage.{}", if given.run.is_some() { "run" } else { kind }).into()),
    };
    let [namespace, name] = ["namespace", "name"].map(|key| text(subject.and_then(|subject| subject.get(key))));

    let mut attributes = Object::default();
    let parts = [
        ("run", given.run),
        ("job", given.job),
        ("dataset", given.dataset),
        ("inputs", given.inputs),
        ("outputs", given.outputs),
    ];
    for (key, value) in parts {
        if let Some(value) = value {
            attributes.push(key, &value.json());
        }
    }
    let outputs = given.outputs.map(|outputs| outputs.items()).unwrap_or_default();
    let counts = outputs
        .iter()
        .filter_map(|output| output.at(&["outputFacets", "outputStatistics", "rowCount"])?.whole_number());

    rows.push(Row {
        occurred_at: time("eventTime", given.event_time, order)?,
        event_type,
        resource_type: Some(kind.into()),
        resource_id: name
            .as_ref()
            .map(|name| namespace.map_or(name.clone(), |namespace| format!("{namespace}/{name}").into())),
        resource_name: name,
        run_id: text(given.run.and_then(|run| run.get("runId"))),
        error_message: text(given.run.and_then(|run| run.at(&["facets", "errorMessage", "message"]))),
        metrics: counts.map(i128::from).reduce(|a, b| a + b).map(|rows| format!("{{\"rows\":{rows}}}").into()),
        attributes: attributes.finish(),
        event_id: ContentId::new().members(record.fields.clone()).finish(),
        source: Some("openlineage".into()),
        source_event: own_name,
        extra: given.rest.finish(),
        ..Row::default()
    });
    Ok(())
}
