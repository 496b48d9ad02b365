//! OpenLineage's run events and standard facets, from any producer. What is true of one producer is in its own file.

use std::borrow::Cow;
use std::time::Duration;

use runlog_core::json::Value;
use twox_hash::XxHash64;

use super::tool::{Tool, with_counts_from_extra};
use super::{airflow, dbt_lineage, flink, spark};
use crate::facts::dependencies::{Dependencies, dataset};
use crate::facts::details::{Details, count, instant, text};
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::key::ResourceKey;

/// A COMPLETE this soon after a FAIL is a listener that reports its own end, and not someone who has mended the run.
const ECHO: Duration = Duration::from_mins(1);

pub(super) struct OpenLineage;

fn is_from(fact: &Fact<'_>, is_producer: fn(&str) -> bool) -> bool {
    fact.producer.is_some_and(is_producer)
}

impl Tool for OpenLineage {
    fn correct<'a>(&self, mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
        fact.producer = extra.and_then(|extra| Some(Value::parse(extra).ok()?.get("producer")?.raw()));
        if fact.role == Role::End(RunEnding::Failed) && fact.error_message.is_none() {
            fact.error_message = fact.payload().and_then(dbt_lineage::failed_assertions).map(Into::into);
        }
        Some(with_counts_from_extra(fact, extra))
    }

    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        // Spark follows a FAIL with a COMPLETE. Airflow does so only when someone marks the run a success.
        let keeps_failure_for = match () {
            () if is_from(fact, airflow::is_producer) => None,
            () if is_from(fact, spark::is_producer) => Some(Duration::MAX),
            () => Some(ECHO),
        };
        // dbt-ol aborts the nodes that dbt skips.
        let blocked = is_from(fact, dbt_lineage::is_producer);
        Details { keeps_failure_for, blocked, ..Details::default() }.with_attributes(fact, |details, key, value| {
            match key {
                "run" => add_run_facets(value, fact.resource.id.unwrap_or_default(), details),
                "job" => details.owner = owners(value).map(Into::into).or(details.owner.take()),
                "outputs" => details.rows_by_dataset = value.items().into_iter().filter_map(rows_written).collect(),
                _ => {}
            }
        })
    }

    fn has_details_in_steps(&self) -> bool {
        true
    }

    fn failure_in_step<'a>(&self, step: &Fact<'a>) -> Option<Cow<'a, str>> {
        step.error_message.clone()
    }

    fn dependencies(&self, fact: &Fact<'_>) -> Dependencies {
        let mut dependencies = Dependencies::default();
        for (key, value) in fact.payload().map(Value::members).unwrap_or_default() {
            match &*key {
                "inputs" => dependencies.reads.extend(value.items().into_iter().flat_map(dataset_names)),
                "outputs" => dependencies.writes.extend(value.items().into_iter().flat_map(dataset_names)),
                "job" => dependencies.is_test = is_from(fact, dbt_lineage::is_producer) && dbt_lineage::is_test(value),
                "run" => {
                    if let Some(facets) = value.get("facets") {
                        dependencies.parent = parent(facets).and_then(|parent| job_id(parent.get("job")?));
                        dependencies.after = jobs_before(facets, fact);
                        dependencies.timetable = airflow::timetable(facets);
                    }
                }
                _ => {}
            }
        }
        dependencies
    }

    /// Spark sends RUNNING when one of its jobs begins or ends, and Flink when it has a new checkpoint.
    fn is_on_a_timer(&self, heartbeat: &Fact<'_>) -> bool {
        !is_from(heartbeat, spark::is_producer) && !is_from(heartbeat, flink::is_producer)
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

fn add_run_facets<'a>(run: Value<'a>, job_id: &str, details: &mut Details<'a>) {
    let mut is_final = false;
    for (name, facet) in run.get("facets").map(Value::members).unwrap_or_default() {
        match &*name {
            "parent" | "parentRun" => details.parent_run_id = facet.at(&["run", "runId"]).and_then(text),
            "nominalTime" => details.period_start = facet.get("nominalStartTime").and_then(instant),
            "errorMessage" => is_final = airflow::is_final(facet),
            other => airflow::add_facet(other, facet, job_id, details),
        }
    }
    if is_final {
        details.retries = Some(0);
    }
}

/// Early producers put the statistics among the dataset's own facets.
fn rows_written(output: Value<'_>) -> Option<(u64, i64)> {
    let given = |facets| count(output.at(&[facets, "outputStatistics", "rowCount"])?);
    let rows = given("outputFacets").or_else(|| given("facets"))?;
    let name = ["namespace", "name"].map(|key| output.get(key).map_or("", Value::raw)).concat();
    Some((XxHash64::oneshot(0, name.as_bytes()), rows))
}

/// The job with this id beside `neighbour`.
pub(crate) fn job(neighbour: &ResourceKey, id: &str) -> ResourceKey {
    neighbour.neighbour("job", id)
}

/// Older producers name the facet `parentRun`.
fn parent(facets: Value<'_>) -> Option<Value<'_>> {
    facets.get("parent").or_else(|| facets.get("parentRun"))
}

pub(super) fn parent_run_id(event: Value<'_>) -> Option<Value<'_>> {
    parent(event.at(&["run", "facets"])?)?.at(&["run", "runId"])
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
