//! Fivetran's log and webhooks. `connections` has what its imported `connector` table adds.

use std::borrow::Cow;

use runlog_core::ingest::fivetran::{self, SYNC};
use runlog_core::json::Value;

use super::tool::Tool;
use crate::facts::dependencies::{Dependencies, dataset};
use crate::facts::details::{Details, text};
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::notice::NoticeKind;

/// The events that name a table which the sync writes.
const TABLE_EVENTS: [&str; 4] = ["records_modified", "write_to_table_start", "write_to_table_end", "create_table"];

pub(super) struct Fivetran;

impl Tool for Fivetran {
    fn correct<'a>(&self, mut fact: Fact<'a>, _extra: Option<&'a str>) -> Option<Fact<'a>> {
        // A sync's end is stored as a step if its status is unknown to runlog. That counts as a failure.
        if fact.role == Role::Step && fact.source_event == Some("sync_end") {
            fact.promote_step("run.failed");
            let status = fact.payload().and_then(|payload| payload.get("status")).map(Value::text);
            fact.error_message = Some(format!("Fivetran reported {}", status.unwrap_or_default()).into());
        } else {
            correct_transformation(&mut fact);
        }
        Some(fact)
    }

    /// In Fivetran's older log format, a sync's end has no status.
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        let is_bare_end =
            fact.resource.kind == Some(SYNC) && fact.payload().and_then(|payload| payload.get("status")).is_none();
        Details { is_bare_end, ..Details::default() }.with_attributes(fact, |_, _, _| {})
    }

    /// The older log format reports a sync's failure only in an event before the sync's end.
    fn failure_in_step<'a>(&self, step: &Fact<'a>) -> Option<Cow<'a, str>> {
        let status = (step.source_event == Some("status")).then(|| step.payload()).flatten();
        if step.severity != Some("critical") && !status.is_some_and(fivetran::reports_failure) {
            return None;
        }
        let reason = step.error_message.clone().or_else(|| text(status?.get("reason")?));
        Some(reason.unwrap_or("Fivetran reported an error".into()))
    }

    fn dependencies(&self, fact: &Fact<'_>) -> Dependencies {
        if !fact.source_event.is_some_and(|event| TABLE_EVENTS.contains(&event)) {
            return Dependencies::from_attributes(fact.attributes);
        }
        Dependencies { writes: Vec::from_iter(fact.payload().and_then(written_table)), ..Dependencies::default() }
    }

    fn notice_kind(&self, event_type: &str) -> Option<NoticeKind> {
        matches!(event_type, "delete_connector" | "delete_connection").then_some(NoticeKind::Retired)
    }
}

fn correct_transformation(fact: &mut Fact<'_>) {
    let event_type = fact.source_event.and_then(fivetran::transformation_event_type);
    let Some(event_type) = event_type.filter(|_| fact.resource.kind == Some("transformation")) else { return };
    fact.promote_step(event_type);
    if fact.role == Role::End(RunEnding::Failed) && fact.error_message.is_none() {
        fact.error_message = fact.payload().and_then(fivetran::transformation_failure);
    }
}

/// The table that the event writes, as `schema.table`. `None` if the event does not give the schema.
fn written_table(payload: Value<'_>) -> Option<String> {
    let table = payload.get("table").or_else(|| payload.get("name"))?.text();
    if table.contains('.') {
        return Some(dataset(&table));
    }
    Some(dataset(&format!("{}.{table}", payload.get("schema")?.text())))
}
