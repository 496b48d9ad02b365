//! Reads again what a source said, where the stored event does not show it: a status that we do not know, which counts as
//! a failure, and what the first release misread.

use super::fact::{Ending, Fact, Role};
use crate::event::Status;
use crate::event::schema::COUNT_COLUMNS;
use crate::ingest::{dbt, fivetran};
use crate::json::Value;

/// `None` for an event that turns out to be of no run.
pub(super) fn amended<'a>(mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
    let field = |key| Value::parse(extra?).ok()?.get(key);
    match fact.source {
        Some("dbt") if field("args").is_some_and(dbt::builds_nothing) => return None,
        Some("dbt") => amend_dbt(&mut fact),
        Some("fivetran") if fact.role == Role::Step && fact.source_event == Some("sync_end") => {
            take_as(&mut fact, "run.failed");
            let status = fact.payload().and_then(|payload| payload.get("status")).map(Value::text);
            fact.error_message = Some(format!("Fivetran reported {}", status.unwrap_or_default()).into());
        }
        Some("fivetran") => amend_transformation(&mut fact),
        _ if extra.is_some_and(|extra| COUNT_COLUMNS.iter().any(|(column, _)| extra.contains(column))) => {
            let count = |column| Value::parse(&field(column)?.text()).ok()?.whole_number();
            fact.row_count = fact.row_count.or_else(|| count("row_count"));
            fact.rejected_rows = fact.rejected_rows.or_else(|| count("rejected_rows"));
            fact.duration_ms = fact.duration_ms.or_else(|| count("duration_ms"));
        }
        _ => {}
    }
    Some(fact)
}

fn amend_dbt(fact: &mut Fact<'_>) {
    let (Some(node), Some(status)) = (fact.resource.id, fact.source_event) else { return };
    take_as(fact, dbt::event_type_of(status).unwrap_or("run.failed"));
    fact.name = Some(dbt::name_of(node));
    fact.row_count = fact.row_count.filter(|_| dbt::writes_rows(node));
    if fact.role == Role::End(Ending::Failed) && fact.error_message.is_none() {
        fact.error_message = fact.payload().map(dbt::failure_of);
    }
}

fn amend_transformation(fact: &mut Fact<'_>) {
    let event_type = fact.source_event.and_then(fivetran::transformation_event_type);
    let Some(event_type) = event_type.filter(|_| fact.resource.kind == Some("transformation")) else { return };
    take_as(fact, event_type);
    if fact.role == Role::End(Ending::Failed) && fact.error_message.is_none() {
        fact.error_message = fact.payload().and_then(fivetran::transformation_failure);
    }
}

/// Makes a start or an outcome of what was stored as a mere step.
fn take_as(fact: &mut Fact<'_>, event_type: &str) {
    if fact.role == Role::Step {
        let (severity, status) = crate::event::catalogue::with_defaults(event_type, None, None);
        fact.role =
            if status.is_some() { Role::End(Ending::of_status(status.map(Status::as_str))) } else { Role::Start };
        fact.severity = Some(severity.as_str());
    }
}
