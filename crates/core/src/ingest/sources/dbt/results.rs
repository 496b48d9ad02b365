//! `run_results.json`, `sources.json` and `freshness.json`: one event for each result.

use std::borrow::Cow;
use std::time::Duration;

use super::known::{KnownNode, KnownNodes, Tested};
use super::node::{name_of, type_of, writes_rows};
use crate::error::{Error, Result};
use crate::event::{Row, Severity};
use crate::ingest::content_id::ContentId;
use crate::ingest::expansion::Expansion;
use crate::ingest::record::{Record, fields, filled, name, text, time};
use crate::ingest::{DecimalMark, Rules, numbers, with_defaults};
use crate::json::{JsonKind, Object, Value};
use crate::text::counted;

fields! {
    struct Artifact {
        results = "results",
    }
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Artifact::bind(record)?;
    let results = given.results.filter(|results| results.kind() == JsonKind::Array);
    let results = results.ok_or_else(|| Error::input("results is missing, or is not an array"))?;
    let metadata = |key| record.get("metadata")?.get(key);
    let (generated_at, run_id) = (metadata("generated_at"), text(metadata("invocation_id")));
    let only_compiled = record.get("args").is_some_and(builds_nothing);
    let extra = given.rest.finish();
    let mut expansion = Expansion::default();
    for result in results.items() {
        let (node, status) = (name("unique_id", result.get("unique_id"))?, name("status", result.get("status"))?);
        let outcome = event_type_of(&status);
        let (has_failed, has_warned) = (outcome == Some("run.failed"), status.eq_ignore_ascii_case("warn"));
        let (event_type, severity) = match outcome {
            _ if only_compiled && has_failed => ("node.compile_failed".into(), Some(Severity::Critical)),
            _ if only_compiled => ("node.compiled".into(), None),
            Some(outcome) => (outcome.into(), has_warned.then_some(Severity::Warning)),
            // An unknown status is kept as the event type. The node's run counts as failed.
            None => (status.clone(), Some(Severity::Warning)),
        };
        let timing = result.get("timing").map(Value::items).unwrap_or_default();
        let finished = timing.iter().rev().find_map(|step| step.get("completed_at"));
        let known = rules.dbt_nodes.get(&node);
        let problem = (has_failed || has_warned).then(|| describe_problem(result, known.tested.as_ref()));
        let row = rows.push_mut(Row {
            occurred_at: time("metadata.generated_at", finished.or(generated_at), rules.date_order)?,
            event_type,
            severity,
            resource_type: Some(type_of(&node).to_owned().into()),
            resource_name: Some(name_of(&node).to_owned().into()),
            error_message: problem.clone().filter(|_| has_failed),
            metrics: metrics(&node, result)?,
            attributes: attributes(result, &known, &rules.dbt_nodes),
            event_id: ContentId::new().text(run_id.as_deref().unwrap_or("")).text(&node).finish(),
            resource_id: Some(node),
            run_id: run_id.clone(),
            message: problem.filter(|_| has_warned).or(text(result.get("message"))),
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

/// Whether the command in `args` only compiled its nodes, or ran them on no rows with `--empty`. dbt still reports each
/// node as a success.
pub fn builds_nothing(args: Value<'_>) -> bool {
    let only_compiles = |which: Value<'_>| matches!(&*which.text(), "compile" | "generate" | "show" | "list" | "parse");
    args.get("which").is_some_and(only_compiles) || args.get("empty").is_some_and(|empty| empty.raw() == "true")
}

pub fn event_type_of(status: &str) -> Option<&'static str> {
    Some(match &*status.to_ascii_lowercase() {
        // An exposure's result is "no-op" when all that it needs was built.
        "success" | "pass" | "warn" | "no-op" | "reused" => "run.completed",
        "error" | "fail" | "runtime error" | "partial success" => "run.failed",
        "skipped" => "run.cancelled",
        _ => return None,
    })
}

/// Why a result failed, from the result alone, without the manifest.
pub fn failure_of(result: Value<'_>) -> Cow<'_, str> {
    describe_problem(result, None)
}

fn describe_problem<'a>(result: Value<'a>, tested: Option<&Tested>) -> Cow<'a, str> {
    let reason = filled(result.get("message")).or_else(|| filled(result.get("error")));
    let failures = result.get("failures").and_then(Value::whole_number).filter(|count| *count > 0);
    if let (Some(Tested { table: Some(table), column, .. }), Some(count)) = (tested, failures) {
        let column = column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default();
        return format!("{} in {table}{column}", counted(count as u64, "failing row")).into();
    }
    reason
        .or_else(|| lateness(result))
        .unwrap_or_else(|| format!("dbt reported {}", text(result.get("status")).unwrap_or_default()).into())
}

/// Describes how late a stale source is.
fn lateness<'a>(result: Value<'_>) -> Option<Cow<'a, str>> {
    let seconds: f64 = result.get("max_loaded_at_time_ago_in_s")?.raw().parse().ok()?;
    let (days, rest) = (seconds as u64 / 86_400, seconds as u64 % 86_400 / 60 * 60);
    let rest = humantime::format_duration(Duration::from_secs(rest));
    let age = if days > 0 { format!("{} {rest}", counted(days, "day")) } else { rest.to_string() };
    let has_warned = result.get("status")?.text().eq_ignore_ascii_case("warn");
    let limit = |key| text(result.at(&["criteria", if has_warned { "warn_after" } else { "error_after" }, key]));
    let limit = limit("count").and_then(|count| Some(counted(count.parse().ok()?, &limit("period")?)));
    Some(match limit {
        Some(limit) => format!("last loaded {age} ago; the limit is {limit}").into(),
        None => format!("last loaded {age} ago").into(),
    })
}

fn metrics<'a>(node: &str, result: Value<'_>) -> Result<Option<Cow<'a, str>>> {
    let mut metrics = Object::default();
    // An adapter reports -1 when it does not know the count.
    if let Some(rows) = result.at(&["adapter_response", "rows_affected"]).filter(|_| writes_rows(node))
        && let Some(rows @ 0..) = numbers::count("rows_affected", rows, DecimalMark::Point)?
    {
        metrics.push("rows", &rows.to_string());
    }
    if let Some(seconds) = result.get("execution_time").and_then(|seconds| seconds.raw().parse::<f64>().ok()) {
        metrics.push("duration_ms", &((seconds * 1000.0).round() as i64).to_string());
    }
    if let Some(failures) = result.get("failures").filter(|failures| failures.kind() == JsonKind::Number) {
        metrics.push("failing_rows", failures.raw());
    }
    Ok(metrics.finish())
}

/// The result, and what the manifest says of its node.
fn attributes<'a>(result: Value<'a>, known: &KnownNode, nodes: &KnownNodes) -> Option<Cow<'a, str>> {
    let tested = known.tested.as_ref();
    let subject = tested.map(|tested| nodes.get(&tested.node)).unwrap_or_default();
    let described = [
        ("table", tested.and_then(|tested| tested.table.as_deref())),
        ("column", tested.and_then(|tested| tested.column.as_deref())),
        ("owner", known.owner.as_deref().or(subject.owner.as_deref())),
        ("tested_node", tested.map(|tested| &*tested.node)),
        ("tested_relation", subject.relation.as_deref()),
    ];
    let described: Vec<_> = described.into_iter().filter_map(|(key, text)| Some((key, text?))).collect();
    if described.is_empty() { Some(result.json()) } else { with_defaults(Some(result.json()), &described) }
}
