//! dbt Cloud's webhooks: a job's run has started or ended.

use crate::error::Result;
use crate::event::Row;
use crate::ingest::Rules;
use crate::ingest::record::{Record, duration_between, fields, filled, json, name, time};

fields! {
    struct Webhook {
        event_id = "eventId",
        event_type = "eventType",
        data = "data",
    }
}

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.get("eventType").is_some_and(|kind| kind.text().starts_with("job.run."))
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Webhook::bind(record)?;
    let data = |key| given.data?.get(key).filter(|value| !value.is_text(""));
    let own_name = name("eventType", given.event_type)?;
    let status = filled(data("runStatus")).or_else(|| filled(data("runStatusCode"))).unwrap_or_default();
    // `job.run.completed` only means that the run has ended, not that it succeeded.
    let event_type = match (&*own_name, &*status.to_ascii_lowercase()) {
        ("job.run.started", _) => "run.started".into(),
        (_, "cancelled" | "canceled" | "30") => "run.cancelled".into(),
        ("job.run.completed", "success" | "10") => "run.completed".into(),
        ("job.run.completed" | "job.run.errored", _) => "run.failed".into(),
        _ => own_name.clone(),
    };
    let (started, ended) = (data("runStartedAt"), data("runFinishedAt").or_else(|| data("runErroredAt")));
    let (happened, ended) = if event_type == "run.started" { (started, None) } else { (ended, ended) };
    let reason = filled(data("runStatusMessage")).filter(|reason| reason != "None");
    rows.push(Row {
        occurred_at: time("timestamp", happened.or_else(|| record.get("timestamp")), rules.date_order)?,
        resource_type: Some("dbt_job".into()),
        resource_id: Some(name("data.jobId", data("jobId"))?),
        resource_name: filled(data("jobName")),
        run_id: filled(data("runId")),
        error_message: (event_type == "run.failed").then(|| reason.unwrap_or("the run errored".into())),
        event_type,
        metrics: duration_between(started, ended),
        attributes: json(given.data),
        event_id: filled(given.event_id),
        message: filled(data("runReason")),
        source: Some("dbt_cloud".into()),
        source_event: Some(own_name),
        extra: given.rest.finish(),
        ..Row::default()
    });
    Ok(())
}
