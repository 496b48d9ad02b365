//! OpenLineage run, job and dataset events.

use crate::error::Result;
use crate::event::{Row, Severity};
use crate::ingest::content_id::ContentId;
use crate::ingest::record::{Record, fields, filled, time};
use crate::ingest::{DecimalMark, Rules, numbers};
use crate::json::{Node, Object};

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
    let kind = if given.job.is_some() { "job" } else { "dataset" };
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
    let tree = record.tree();
    let part = |key| tree.top().nth(record.position(key)?);
    let text_at = |key, path: &[&str]| Some(part(key)?.at(path)?.value().text().into_owned());
    let [namespace, name] = ["namespace", "name"].map(|key| text_at(kind, &[key]));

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
    let counts: Vec<_> = part("outputs").into_iter().flat_map(Node::items).map(row_count).collect::<Result<_>>()?;
    let total = counts.into_iter().flatten().map(i128::from).reduce(|a, b| a + b);
    let error = |key| filled(part("run")?.at(&["facets", "errorMessage", key]).map(Node::value));
    let mut inputs = part("inputs").into_iter().flat_map(Node::items);
    let has_warning = event_type == "run.completed" && inputs.any(has_failed_assertion);

    rows.push(Row {
        occurred_at: time("eventTime", given.event_time, rules.date_order)?,
        event_type,
        severity: has_warning.then_some(Severity::Warning),
        resource_type: Some(kind.into()),
        resource_id: name
            .as_ref()
            .map(|name| namespace.map_or_else(|| name.clone(), |namespace| format!("{namespace}/{name}")).into()),
        resource_name: name.map(Into::into),
        run_id: text_at("run", &["runId"]).map(Into::into),
        error_message: error("message").or_else(|| error("stackTrace")).map(|error| error.into_owned().into()),
        metrics: total.map(|rows| format!("{{\"rows\":{rows}}}").into()),
        attributes: attributes.finish(),
        event_id: ContentId::new().members(tree.top()).finish(),
        source: Some("openlineage".into()),
        source_event: own_name,
        extra: given.rest.finish(),
        ..Row::default()
    });
    Ok(())
}

/// Early producers put the statistics among the dataset's own facets.
fn row_count(output: Node<'_, '_>) -> Result<Option<i64>> {
    let given = |facets| output.at(&[facets, "outputStatistics", "rowCount"])?.value().non_null();
    let count = given("outputFacets").or_else(|| given("facets"));
    count.map_or(Ok(None), |count| numbers::count("rowCount", count, DecimalMark::Point))
}

/// A tool that checks data reports COMPLETE whatever its checks found.
fn has_failed_assertion(input: Node<'_, '_>) -> bool {
    let lists = ["inputFacets", "facets"].map(|facets| input.at(&[facets, "dataQualityAssertions", "assertions"]));
    let mut outcomes = lists.into_iter().flatten().flat_map(Node::items).filter_map(|check| check.at(&["success"]));
    outcomes.any(|success| success.value().raw() == "false")
}
