//! dbt's results and manifests.

use runlog_core::ingest::dbt;
use runlog_core::json::Value;

use super::tool::Tool;
use crate::facts::details::Details;
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::key::ResourceKey;

pub(super) struct Dbt;

impl Tool for Dbt {
    /// An invocation that builds nothing has no runs, and an unknown status counts as a failure.
    fn correct<'a>(&self, mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
        let arguments = extra.and_then(|extra| Value::parse(extra).ok()?.get("args"));
        if arguments.is_some_and(dbt::builds_nothing) {
            return None;
        }
        let (Some(node), Some(status)) = (fact.resource.id, fact.source_event) else { return Some(fact) };
        fact.promote_step(dbt::event_type_of(status).unwrap_or("run.failed"));
        // That a model's table is still fresh does not show that the model can be built.
        if fact.role == Role::End(RunEnding::Completed) && dbt::type_of(node) != "source" && is_freshness_check(&fact) {
            return None;
        }
        fact.name = Some(dbt::name_of(node));
        fact.row_count = fact.row_count.filter(|_| dbt::writes_rows(node));
        if fact.role == Role::End(RunEnding::Failed) && fact.error_message.is_none() {
            fact.error_message = fact.payload().map(dbt::failure_of);
        }
        Some(fact)
    }

    /// dbt skips a node when one before it has failed.
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        let blocked = fact.source_event.is_some_and(|status| status.eq_ignore_ascii_case("skipped"));
        Details { blocked, ..Details::default() }.with_attributes(fact, |_, _, _| {})
    }
}

fn is_freshness_check(fact: &Fact<'_>) -> bool {
    const AGE: &str = "max_loaded_at_time_ago_in_s";
    fact.attributes.is_some_and(|text| text.contains(AGE))
        && fact.payload().is_some_and(|result| result.get(AGE).is_some())
}

/// The resource that a description of `describer` names by this id. The id begins with the resource's type.
pub(crate) fn described_resource(describer: &ResourceKey, id: &str) -> ResourceKey {
    describer.in_same_destination(dbt::type_of(id), id)
}

/// Whether the resource reads the table that its description names. Only a source does; all others write theirs.
pub(crate) fn reads_its_relation(resource: &ResourceKey) -> bool {
    resource.kind.as_deref() == Some("source")
}

/// Whether the resource is a test of the resources that it depends on.
pub(crate) fn is_test(resource: &ResourceKey) -> bool {
    matches!(resource.kind.as_deref(), Some("test" | "unit_test"))
}
