//! dbt's `run_results.json`: one event for each result.

use crate::error::{Error, Result};
use crate::event::{Row, Severity};
use crate::ingest::expansion::Expansion;
use crate::ingest::record::{ContentId, Record, fields, name, text, time};
use crate::json::{Kind, Object};
use crate::time::DateOrder;

fields! {
    struct Artifact {
        results = "results",
    }
}

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("results") && record.has("metadata")
}

pub(super) fn read<'a>(record: &Record<'a>, order: Option<DateOrder>, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Artifact::bind(record)?;
    let results = given.results.filter(|results| results.kind() == Kind::Array);
    let results = results.ok_or_else(|| Error::input("results is missing, or is not an array"))?;
    let metadata = |key| record.get("metadata")?.get(key);
    let extra = given.rest.finish();
    let mut expansion = Expansion::default();
    for result in results.items() {
        let (node, status) = (name("unique_id", result.get("unique_id"))?, name("status", result.get("status"))?);
        let event_type = match &*status.to_ascii_lowercase() {
            "success" | "pass" | "warn" => "run.completed".into(),
            "error" | "fail" | "runtime error" => "run.failed".into(),
            "skipped" => "run.cancelled".into(),
            _ => status.clone(),
        };
        let timing = result.get("timing").map(|timing| timing.items()).unwrap_or_default();
        let finished = timing.iter().rev().find_map(|step| step.get("completed_at"));

        let mut metrics = Object::default();
        if let Some(count) =
            result.at(&["adapter_response", "rows_affected"]).filter(|n| n.whole_number().is_some_and(|n| n >= 0))
        {
            metrics.push("rows", count.raw());
        }
        if let Some(seconds) = result.get("execution_time").and_then(|seconds| seconds.raw().parse::<f64>().ok()) {
            metrics.push("duration_ms", &((seconds * 1000.0).round() as i64).to_string());
        }
        let (run_id, message) = (text(metadata("invocation_id")), text(result.get("message")));
        let parts: Vec<&str> = node.split('.').collect();
        let row = rows.push_mut(Row {
            occurred_at: time("metadata.generated_at", finished.or_else(|| metadata("generated_at")), order)?,
            severity: status.eq_ignore_ascii_case("warn").then_some(Severity::Warning),
            resource_type: Some(parts[0].to_owned().into()),
            resource_name: parts.get(2).or(parts.last()).map(|name| (*name).to_owned().into()),
            error_message: message.clone().filter(|_| event_type == "run.failed"),
            metrics: metrics.finish(),
            attributes: Some(result.json()),
            event_id: ContentId::new().text(run_id.as_deref().unwrap_or("")).text(&node).finish(),
            event_type,
            resource_id: Some(node),
            run_id,
            message,
            source: Some("dbt".into()),
            source_event: Some(status),
            extra: extra.clone(),
            id_may_repeat: true,
            ..Row::default()
        });
        expansion.add_row(row)?;
    }
    Ok(())
}
