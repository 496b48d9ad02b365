//! Reading facts and notices from stored events.

use arrow::array::RecordBatch;
use runlog_core::event::{Status, catalogue};
use runlog_core::time::Timestamp;

use crate::facts::columns::{numbers, resources, run_ids, texts, times};
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::notice::{INCIDENT_TYPE, Notice, NoticeKind};
use crate::pulls::{CONFIRMED, CONFIRMS};

/// The columns of the events that facts and notices are read from.
pub(crate) const EVENT_COLUMNS: &[&str] = &[
    "occurred_at",
    "event_type",
    "severity",
    "resource_type",
    "resource_id",
    "resource_name",
    "run_id",
    "status",
    "error_message",
    "attributes",
    "destination_id",
    "source",
    "source_event",
    "row_count",
    "rejected_rows",
    "duration_ms",
    "extra",
    "message",
    "ingested_at",
];

pub(crate) fn facts_in(batch: &RecordBatch) -> impl Iterator<Item = Fact<'_>> {
    let (at, resource, run_id) = (times(batch, "occurred_at"), resources(batch), run_ids(batch));
    let ingested_at = times(batch, "ingested_at");
    let [event_type, status, extra, name, source, source_event, severity, message, error_message, attributes] = [
        "event_type",
        "status",
        "extra",
        "resource_name",
        "source",
        "source_event",
        "severity",
        "message",
        "error_message",
        "attributes",
    ]
    .map(|column| texts(batch, column));
    let [row_count, rejected_rows, duration_ms] =
        ["row_count", "rejected_rows", "duration_ms"].map(|column| numbers(batch, column));
    (0..batch.num_rows()).filter_map(move |row| {
        let role = match (event_type(row)?, status(row)) {
            ("run.started", _) => Role::Start,
            ("run.zombie", _) => Role::Zombie,
            ("run.deferred", status) | (_, status @ Some(_)) => Role::End(RunEnding::of_status(status)),
            ("run.heartbeat", None) => Role::Heartbeat,
            (other, None) if NoticeKind::of(other, None).is_some_and(NoticeKind::judges_a_run) => return None,
            _ if run_id(row).is_some() || row_count(row).is_some() => Role::Step,
            (other, None) if resource(row).id.is_some() && notice_kind(other, source(row)).is_none() => Role::Step,
            _ => return None,
        };
        let mut fact = Fact {
            at: at(row)?,
            role,
            resource: resource(row),
            run_id: run_id(row),
            name: name(row),
            source: source(row),
            producer: None,
            source_event: source_event(row),
            severity: severity(row),
            message: message(row),
            error_message: error_message(row).map(Into::into),
            row_count: row_count(row),
            rejected_rows: rejected_rows(row),
            duration_ms: duration_ms(row),
            attributes: attributes(row),
            ingested_at: ingested_at(row).unwrap_or(Timestamp::MAX),
            batch_ended_at: None,
            has_inferred_environment: false,
        };
        if event_type(row) == Some(CONFIRMED) {
            as_confirmed(&mut fact);
        }
        super::of(fact.source).correct(fact, extra(row))
    })
}

/// Turns the step into the outcome that it confirms.
fn as_confirmed(fact: &mut Fact<'_>) -> Option<()> {
    let outcome = fact.payload()?.get(CONFIRMS)?;
    let event_type = outcome.get("event_type")?.text();
    let given = outcome.get("severity").and_then(|severity| severity.text().parse().ok());
    let (severity, status) = catalogue::with_defaults(&event_type, given, None);
    fact.role = Role::End(RunEnding::of_status(status.map(Status::as_str)));
    fact.severity = Some(severity.as_str());
    Some(())
}

/// For each row, its notice if it is one.
pub(crate) fn notices_in(batch: &RecordBatch) -> impl Iterator<Item = Option<Notice<'_>>> {
    let (at, resource) = (times(batch, "occurred_at"), resources(batch));
    // Events that are not committed yet have no `ingested_at` column.
    let written_at = batch.column_by_name("ingested_at").map(|_| times(batch, "ingested_at"));
    let [event_type, name, source, message, attributes] =
        ["event_type", "resource_name", "source", "message", "attributes"].map(|column| texts(batch, column));
    (0..batch.num_rows()).map(move |row| {
        let mut notice = Notice {
            kind: notice_kind(event_type(row)?, source(row))?,
            at: at(row)?,
            resource: resource(row),
            name: name(row),
            message: message(row),
            attributes: attributes(row),
            written_at: written_at.as_ref().and_then(|written_at| written_at(row)).unwrap_or_default(),
        };
        if notice.kind == NoticeKind::Resumed && notice.attribute("automatic").is_some_and(|flag| flag.raw() == "true")
        {
            notice.kind = NoticeKind::AutoResumed;
        }
        // An incident's event is stored under its root resource, which can change, so the notice is keyed by incident
        // id.
        if matches!(notice.kind, NoticeKind::Incident | NoticeKind::Acknowledged) {
            notice.resource.id = Some(notice.attribute("incident_id")?.raw().trim_matches('"'));
            (notice.resource.kind, notice.resource.environment) = (Some(INCIDENT_TYPE), None);
        }
        Some(notice)
    })
}

fn notice_kind(event_type: &str, source: Option<&str>) -> Option<NoticeKind> {
    NoticeKind::of(event_type, source).or_else(|| super::of(source).notice_kind(event_type))
}
