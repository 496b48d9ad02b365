//! Reading facts from stored events.

use arrow::array::RecordBatch;

use super::amend::amended;
use super::columns::{numbers, resources, run_ids, texts, times};
use super::fact::{Ending, Fact, NoticeKind, Role};
use crate::time::Timestamp;

pub(super) fn facts_in(batch: &RecordBatch) -> impl Iterator<Item = Fact<'_>> {
    let (at, resource, run_id) = (times(batch, "occurred_at"), resources(batch), run_ids(batch));
    let ingested_at = times(batch, "ingested_at");
    let [event_type, status, extra, name, source, source_event, severity, error_message, attributes] = [
        "event_type",
        "status",
        "extra",
        "resource_name",
        "source",
        "source_event",
        "severity",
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
            ("run.deferred", status) | (_, status @ Some(_)) => Role::End(Ending::of_status(status)),
            ("run.heartbeat", None) => Role::Heartbeat,
            (other, None) if NoticeKind::of(other, None).is_some_and(NoticeKind::judges_a_run) => return None,
            _ if run_id(row).is_some() || row_count(row).is_some() => Role::Step,
            (other, None) if resource(row).id.is_some() && NoticeKind::of(other, source(row)).is_none() => Role::Step,
            _ => return None,
        };
        let fact = Fact {
            at: at(row)?,
            role,
            resource: resource(row),
            run_id: run_id(row),
            name: name(row),
            source: source(row),
            source_event: source_event(row),
            severity: severity(row),
            error_message: error_message(row).map(Into::into),
            row_count: row_count(row),
            rejected_rows: rejected_rows(row),
            duration_ms: duration_ms(row),
            attributes: attributes(row),
            ingested_at: ingested_at(row).unwrap_or(Timestamp::MAX),
        };
        amended(fact, extra(row))
    })
}
