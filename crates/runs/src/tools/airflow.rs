//! The `airflow` facet that Airflow adds to a task's OpenLineage events. Each function takes all the run's facets.

use runlog_core::json::Value;

use crate::facts::dependencies::names;
use crate::facts::details::{Details, attempt, count, text};

/// Airflow does not retry a task that raises one of these, whatever its limit.
const FINAL_EXCEPTIONS: [&str; 2] = ["AirflowFailException", "AirflowSensorTimeout"];

/// Its `producer` is `https://github.com/apache/airflow/tree/providers-openlineage/VERSION`.
pub(super) fn is_producer(producer: &str) -> bool {
    producer.contains("/apache/airflow/")
}

/// Adds the task's attempt, the page of its log, and whether it will be retried.
pub(super) fn add_details<'a>(facets: Value<'a>, details: &mut Details<'a>) {
    let Some(airflow) = facets.get("airflow") else { return };
    let instance = |key| airflow.at(&["taskInstance", key]);
    details.attempt = instance("try_number").and_then(attempt);
    details.url = instance("log_url").and_then(text);

    let retries = airflow.at(&["task", "retries"]).and_then(count);
    let trace = facets.at(&["errorMessage", "stackTrace"]).map(Value::text).unwrap_or_default();
    let is_final = FINAL_EXCEPTIONS.iter().any(|name| trace.contains(&format!(".{name}")));
    details.will_retry = details.attempt.is_some() && details.attempt <= retries && !is_final;
}

/// The job ids of the tasks that run before this one. `None` if the job is not a task.
pub(super) fn tasks_before(facets: Value<'_>, job_id: &str) -> Option<Vec<String>> {
    let task = facets.at(&["airflow", "task"])?;
    // A task's job is named DAG.TASK, and Airflow names the tasks before it without their DAG.
    let dag = job_id.strip_suffix(&*task.get("task_id")?.text())?;
    let tasks = task.get("upstream_task_ids").map(names).unwrap_or_default();
    Some(tasks.iter().map(|task| format!("{dag}{task}")).collect())
}
