//! OpenLineage run, job and dataset events.

use crate::error::Result;
use crate::event::{Row, Severity};
use crate::ingest::Rules;
use crate::ingest::record::{ContentId, Record, fields, filled, text, time};
use crate::json::{Object, Value};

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

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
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
    // Early producers put the statistics among the dataset's own facets.
    let count = |output: &Value<'_>| {
        let places = ["outputFacets", "facets"].into_iter();
        places.filter_map(|facets| output.at(&[facets, "outputStatistics", "rowCount"])).find_map(Value::whole_number)
    };
    let counts = outputs.iter().filter_map(count);
    let error = |key| filled(given.run?.at(&["facets", "errorMessage", key]));
    let has_warning = event_type == "run.completed" && has_failed_assertion(given.inputs);

    rows.push(Row {
        occurred_at: time("eventTime", given.event_time, rules.date_order)?,
        event_type,
        severity: has_warning.then_some(Severity::Warning),
        resource_type: Some(kind.into()),
        resource_id: name
            .as_ref()
            .map(|name| namespace.map_or(name.clone(), |namespace| format!("{namespace}/{name}").into())),
        resource_name: name,
        run_id: text(given.run.and_then(|run| run.get("runId"))),
        error_message: error("message").or_else(|| error("stackTrace")),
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

/// A tool that checks data reports COMPLETE whatever its checks found.
fn has_failed_assertion(inputs: Option<Value<'_>>) -> bool {
    let mut assertions = Vec::new();
    for input in inputs.map(Value::items).unwrap_or_default() {
        for facets in ["inputFacets", "facets"] {
            assertions
                .extend(input.at(&[facets, "dataQualityAssertions", "assertions"]).into_iter().flat_map(Value::items));
        }
    }
    assertions.iter().any(|assertion| assertion.get("success").is_some_and(|success| success.raw() == "false"))
}
