//! Airflow's pulled runs, the facets that it adds to its OpenLineage events, and what it tells a job that runs inside a
//! task.

use std::collections::BTreeMap;

use runlog_core::json::{JsonKind, Value};
use twox_hash::XxHash64;

use super::tool::{Generic, Runner, Tool};
use crate::facts::dependencies::names;
use crate::facts::details::{Details, Link, TaskState, Timetable, attempt, count, instant, text};
use crate::facts::fact::Fact;

/// Airflow does not retry a task that raises one of these, whatever its limit.
const FINAL_EXCEPTIONS: [&str; 3] = ["AirflowFailException", "AirflowSensorTimeout", "AirflowTaskTerminated"];

pub(super) struct Airflow;

impl Tool for Airflow {
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        Details::default().with_attributes(fact, |details, key, value| match key {
            "airflow" if value.get("task_id").is_some() => details.link = hash_of_try(value).map(Link::Task),
            "airflow" => details.link = hash(&["dag_id", "run_id"].map(|key| value.get(key))).map(Link::Workflow),
            "rerun" => details.is_rerun = true,
            _ => {}
        })
    }

    fn ends_every_run(&self) -> bool {
        true
    }

    fn runner(&self, fact: &Fact<'_>) -> Runner {
        Generic.runner(fact)
    }
}

/// Its `producer` is `https://github.com/apache/airflow/tree/providers-openlineage/VERSION`.
pub(super) fn is_producer(producer: &str) -> bool {
    producer.contains("/apache/airflow/")
}

/// Adds what one of a run's facets reports, if it is one of Airflow's.
pub(super) fn add_facet<'a>(name: &str, facet: Value<'a>, job_id: &str, details: &mut Details<'a>) {
    match name {
        "airflow" | "airflowDagRun" => add_run(facet, details),
        "airflowState" => details.task_states = task_states(facet, job_id),
        _ => {}
    }
}

fn add_run<'a>(facet: Value<'a>, details: &mut Details<'a>) {
    let [dag, dag_run, task, instance] = ["dag", "dagRun", "task", "taskInstance"].map(|key| facet.get(key));
    let field = |object: Option<Value<'a>>, key| object?.get(key);
    details.is_rerun = field(dag_run, "clear_number").and_then(count) > Some(0);
    details.is_scheduled = field(dag_run, "run_type").is_some_and(|kind| kind.is_text("scheduled"));
    details.attempt = field(instance, "try_number").and_then(attempt);
    details.url = field(instance, "log_url").and_then(text);
    details.retries = field(task, "retries").and_then(count).filter(|_| details.attempt.is_some());

    let (dag_id, run_id) = (field(dag, "dag_id").or(field(dag_run, "dag_id")), field(dag_run, "run_id"));
    details.link = match task {
        Some(task) => hash(&[dag_id, run_id, task.get("task_id"), field(instance, "try_number")]).map(Link::Task),
        None => hash(&[dag_id, run_id]).map(Link::Workflow),
    };
}

/// Reads `attributes.airflow`, in which runlog's recorder keeps the task that its job runs inside.
pub(super) fn add_enclosing_task<'a>(task: Value<'a>, details: &mut Details<'a>) {
    details.link = hash_of_try(task).map(Link::Inside);
    if details.period_start.is_none() {
        details.period_start = task.get("logical_date").and_then(instant);
        details.is_scheduled = task.get("run_id").is_some_and(|id| id.text().starts_with("scheduled__"));
    }
}

fn hash_of_try(task: Value<'_>) -> Option<u64> {
    hash(&["dag_id", "run_id", "task_id", "try_number"].map(|key| task.get(key)))
}

fn hash(parts: &[Option<Value<'_>>]) -> Option<u64> {
    let parts: Vec<_> = parts.iter().map(|part| text((*part)?)).collect::<Option<_>>()?;
    Some(XxHash64::oneshot(0, parts.join("\n").as_bytes()))
}

/// A task's job is named DAG.TASK. A mapped task has only the state of its last index.
fn task_states(facet: Value<'_>, dag: &str) -> BTreeMap<String, TaskState> {
    let state = |state: Value<'_>| match &*state.text() {
        "success" => Some(TaskState::Succeeded),
        "failed" => Some(TaskState::Failed),
        "skipped" | "removed" => Some(TaskState::Skipped),
        "upstream_failed" => Some(TaskState::Blocked),
        _ => None,
    };
    let tasks = facet.get("tasksState").map(Value::members).unwrap_or_default();
    tasks.into_iter().filter_map(|(task, given)| Some((format!("{dag}.{task}"), state(given)?))).collect()
}

/// Whether the `errorMessage` facet shows a failure that is never retried.
pub(super) fn is_final(error: Value<'_>) -> bool {
    let trace = error.get("stackTrace").map(Value::text).unwrap_or_default();
    FINAL_EXCEPTIONS.iter().any(|name| trace.contains(&format!(".{name}")))
}

/// The job ids of the tasks that run before this one. `None` if the job is not a task.
pub(super) fn tasks_before(facets: Value<'_>, job_id: &str) -> Option<Vec<String>> {
    let task = facets.at(&["airflow", "task"])?;
    // Airflow names the tasks before it without their DAG.
    let dag = job_id.strip_suffix(&*task.get("task_id")?.text())?;
    let tasks = task.get("upstream_task_ids").map(names).unwrap_or_default();
    Some(tasks.iter().map(|task| format!("{dag}{task}")).collect())
}

/// When the DAG runs. `None` if the job is not a DAG.
pub(super) fn timetable(facets: Value<'_>) -> Option<Timetable> {
    let dag = facets.at(&["airflowDagRun", "dag"])?;
    let given = dag.get("timetable");
    // A DAG that runs on assets or on time holds the timetable for the time.
    let given = given.and_then(|given| given.at(&["timetable", "__var"])).or(given);
    let field = |key| given?.get(key)?.non_null();
    if let Some(delta) = field("delta") {
        let seconds = delta.raw().parse::<f64>().ok().filter(|seconds| *seconds >= 1.0);
        return Some(seconds.map_or(Timetable::Other, |seconds| Timetable::Every { seconds: seconds as u64 }));
    }
    let older = dag.get("schedule_interval").filter(|interval| interval.kind() == JsonKind::String);
    let expressions = field("expressions").map(Value::items).unwrap_or(Vec::from_iter(field("expression").or(older)));
    if expressions.is_empty() {
        return Some(Timetable::Other);
    }
    Some(Timetable::Cron {
        expressions: expressions.iter().map(|expression| expression.text().into_owned()).collect(),
        time_zone: field("timezone").and_then(text).map(String::from),
    })
}
