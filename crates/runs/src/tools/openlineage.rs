//! OpenLineage's run events and standard facets, from any producer. `airflow` reads that producer's own facet.

use runlog_core::json::Value;

use super::tool::{Tool, with_counts_from_extra};
use super::{airflow, spark};
use crate::facts::dependencies::{Dependencies, dataset};
use crate::facts::details::{Details, text};
use crate::facts::fact::{Fact, Role};
use crate::facts::key::ResourceKey;

pub(super) struct OpenLineage;

impl Tool for OpenLineage {
    fn correct<'a>(&self, mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
        fact.producer = extra.and_then(|extra| Some(Value::parse(extra).ok()?.get("producer")?.raw()));
        Some(with_counts_from_extra(fact, extra))
    }

    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        // Spark follows a FAIL with a COMPLETE. Airflow does so only when someone marks the run a success.
        let keeps_failure = fact.run_id.is_some() && !fact.producer.is_some_and(airflow::is_producer);
        let details = Details { keeps_failure, ..Details::default() };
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
                "inputs" => dependencies.reads.extend(value.items().into_iter().flat_map(dataset_names)),
                "outputs" => dependencies.writes.extend(value.items().into_iter().flat_map(dataset_names)),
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

    /// Spark sends RUNNING when one of its jobs begins or ends, however long that takes.
    fn is_on_a_timer(&self, heartbeat: &Fact<'_>) -> bool {
        !heartbeat.producer.is_some_and(spark::is_producer)
    }

    fn is_streaming(&self, fact: &Fact<'_>) -> bool {
        let processing_type = || fact.payload()?.at(&["job", "facets", "jobType", "processingType"]);
        fact.attributes.is_some_and(|attributes| attributes.contains("STREAMING"))
            && processing_type().is_some_and(|given| given.text() == "STREAMING")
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

/// A dataset's own name, and those of its `symlinks` facet, such as the table that is stored at a path.
fn dataset_names(given: Value<'_>) -> impl Iterator<Item = String> {
    let links = given.at(&["facets", "symlinks", "identifiers"]).map(Value::items).unwrap_or_default();
    [given].into_iter().chain(links).filter_map(dataset_name)
}

/// A table is identified by its name alone, since other tools do not know its server. A file needs its bucket too.
fn dataset_name(given: Value<'_>) -> Option<String> {
    let (namespace, name) = (given.get("namespace")?.text(), given.get("name")?.text());
    let scheme = namespace.split("://").next().unwrap_or_default();
    let is_bucket = ["s3", "s3a", "s3n", "gs", "abfss", "wasbs", "hdfs"].contains(&scheme);
    let is_remote_file = is_bucket || (name.contains('/') && namespace.contains("://") && scheme != "file");
    if is_remote_file {
        return Some(dataset(&format!("{}/{}", namespace.trim_end_matches('/'), name.trim_start_matches('/'))));
    }
    Some(dataset(&name))
}
