//! dbt's results and manifests.

use runlog_core::ingest::dbt;
use runlog_core::json::Value;

use super::tool::Tool;
use crate::facts::details::{Details, instant, text};
use crate::facts::environment;
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::key::ResourceKey;

pub(super) const SOURCE: &str = "dbt";

pub(super) struct Dbt;

impl Tool for Dbt {
    /// An invocation that builds nothing has no runs, and an unknown status counts as a failure.
    fn correct<'a>(&self, mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
        let extra = extra.and_then(|extra| Value::parse(extra).ok());
        let arguments = extra.and_then(|extra| extra.get("args"));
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
        if fact.role == Role::End(RunEnding::Failed) {
            fact.batch_ended_at = extra.and_then(|extra| instant(extra.at(&["metadata", "generated_at"])?));
        }
        fact.has_inferred_environment = fact.resource.environment.is_some()
            && arguments.and_then(target).is_none()
            && fact.attributes.and_then(environment::in_attributes).is_none();
        Some(fact)
    }

    /// dbt skips a node when one before it has failed. Fusion also writes a no-op as `skipped`, with no reason.
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        let is_skipped = fact.source_event.is_some_and(|status| status.eq_ignore_ascii_case("skipped"));
        let skipped = is_skipped && fact.message == Some("Skipped");
        Details { skipped, blocked: is_skipped && !skipped, ..Details::default() }.with_attributes(
            fact,
            |details, key, value| {
                if key == "timing" {
                    details.started_at =
                        value.items().into_iter().filter_map(|step| instant(step.get("started_at")?)).min();
                }
            },
        )
    }
}

/// The target that an invocation's `args` name. dbt Cloud passes `default` to a job that has none.
pub(super) fn target(arguments: Value<'_>) -> Option<String> {
    Some(text(arguments.get("target")?)?.into_owned()).filter(|name| name != "default")
}

/// The project or package that a node is in.
pub(crate) fn project_of(resource: &ResourceKey) -> Option<&str> {
    let (kind, rest) = resource.id.as_deref()?.split_once('.')?;
    Some(rest.split_once('.')?.0).filter(|_| resource.kind.as_deref() == Some(kind))
}

/// Whether the id is of a node with this name.
pub(crate) fn has_name(id: &str, name: &str) -> bool {
    dbt::name_of(id) == name
}

fn is_freshness_check(fact: &Fact<'_>) -> bool {
    const AGE: &str = "max_loaded_at_time_ago_in_s";
    fact.attributes.is_some_and(|text| text.contains(AGE))
        && fact.payload().is_some_and(|result| result.get(AGE).is_some())
}

/// The resource that a description of `describer` names: by dbt's id, which begins with its type, or as `TYPE/ID`.
pub(crate) fn described_resource(describer: &ResourceKey, name: &str) -> ResourceKey {
    let (kind, id) = name.split_once('/').filter(|(kind, _)| !kind.contains('.')).unwrap_or((dbt::type_of(name), name));
    describer.neighbour(kind, id)
}

/// Whether the resource reads the table that its description names. Only a source does; all others write theirs.
pub(crate) fn reads_its_relation(resource: &ResourceKey) -> bool {
    resource.kind.as_deref() == Some("source")
}

/// Whether the resource is a test of the resources that it depends on.
pub(crate) fn is_test(resource: &ResourceKey) -> bool {
    matches!(resource.kind.as_deref(), Some("test" | "unit_test"))
}

/// An exposure is a dashboard, or something else that people use.
pub(crate) fn is_dashboard(key: &ResourceKey) -> bool {
    key.kind.as_deref() == Some("exposure")
}
