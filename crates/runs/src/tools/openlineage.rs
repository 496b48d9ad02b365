//! OpenLineage's run events and standard facets, from any producer. `airflow` reads that producer's own facet.

use runlog_core::json::Value;

use super::airflow;
use super::tool::Tool;
use crate::facts::dependencies::{Dependencies, dataset};
use crate::facts::details::{Details, text};
use crate::facts::fact::{Fact, Role};
use crate::facts::key::ResourceKey;

pub(super) struct OpenLineage;

impl Tool for OpenLineage {
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        // Spark follows a FAIL with a COMPLETE.
        let details = Details { keeps_failure: fact.run_id.is_some(), ..Details::default() };
        details.with_attributes(fact, |details, key, value| match key {
            "run" => {
                if let Some(facets) = value.get("facets") {
                    details.parent_run_id = parent(facets).and_then(|parent| text(parent.at(&["run", "runId"])?));
                    airflow::add_details(facets, details);
                }
            }
            "job" => details.owner = owners(value).map(Into::into),
            _ => {}
        })
    }

    fn dependencies(&self, fact: &Fact<'_>) -> Dependencies {
        let mut dependencies = Dependencies::default();
        for (key, value) in fact.payload().map(Value::members).unwrap_or_default() {
            match &*key {
                "inputs" => dependencies.reads.extend(value.items().into_iter().filter_map(dataset_name)),
                "outputs" => dependencies.writes.extend(value.items().into_iter().filter_map(dataset_name)),
                "run" if fact.role != Role::Step => {
                    if let Some(facets) = value.get("facets") {
                        dependencies.parent = parent(facets).and_then(|parent| job_id(parent.get("job")?));
                        dependencies.after = jobs_before(facets, fact);
                    }
                }
                _ => {}
            }
        }
        dependencies
    }

    fn has_unique_run_ids(&self) -> bool {
        true
    }
}

/// The job with this id in the destination of `neighbour`.
pub(crate) fn job(neighbour: &ResourceKey, id: &str) -> ResourceKey {
    neighbour.in_same_destination("job", id)
}

/// Older producers name the facet `parentRun`.
fn parent(facets: Value<'_>) -> Option<Value<'_>> {
    facets.get("parent").or_else(|| facets.get("parentRun"))
}

fn owners(job: Value<'_>) -> Option<String> {
    let owners = job.at(&["facets", "ownership", "owners"]).map(Value::items).unwrap_or_default();
    let names: Vec<_> = owners.into_iter().filter_map(|owner| text(owner.get("name")?)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// The ids of the jobs that run before this one. `None` if the facets do not list them.
fn jobs_before(facets: Value<'_>, fact: &Fact<'_>) -> Option<Vec<String>> {
    let upstream = facets.at(&["jobDependencies", "upstream"]).map(Value::items).unwrap_or_default();
    let jobs: Vec<String> = upstream.into_iter().filter_map(|other| job_id(other.get("job")?)).collect();
    match fact.resource.id.and_then(|id| airflow::tasks_before(facets, id)) {
        Some(tasks) => Some([jobs, tasks].concat()),
        None => (!jobs.is_empty()).then_some(jobs),
    }
}

fn job_id(job: Value<'_>) -> Option<String> {
    Some(format!("{}/{}", job.get("namespace")?.text(), job.get("name")?.text()))
}

/// A table is identified by its name alone, since other tools do not know its server. A file needs its bucket too.
fn dataset_name(given: Value<'_>) -> Option<String> {
    let (namespace, name) = (given.get("namespace")?.text(), given.get("name")?.text());
    let scheme = namespace.split("://").next().unwrap_or_default();
    let is_bucket = ["s3", "s3a", "gs", "abfss", "wasbs", "hdfs"].contains(&scheme);
    let is_remote_file = is_bucket || (name.contains('/') && namespace.contains("://") && scheme != "file");
    if is_remote_file {
        return Some(dataset(&format!("{}/{}", namespace.trim_end_matches('/'), name.trim_start_matches('/'))));
    }
    Some(dataset(&name))
}
