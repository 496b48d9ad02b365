//! What the environment variables say of a job: its environment, its period, and the run around it.

use chrono::SecondsFormat;
use runlog_core::error::{Error, Result};
use runlog_core::event::{Event, PARENT_RUN_ID};
use runlog_core::json::{JsonKind, Value};
use runlog_core::text::excerpt;
use runlog_core::time;
use serde_json::Map;

pub(crate) const ENVIRONMENT_VARIABLE: &str = "RUNLOG_ENVIRONMENT";
pub(crate) const PERIOD_START_VARIABLE: &str = "RUNLOG_PERIOD_START";
pub(super) const RUN_ID_VARIABLE: &str = "RUNLOG_RUN_ID";
/// The attribute that identifies the Airflow task around a run.
pub(super) const AIRFLOW: &str = "airflow";
const AIRFLOW_KEYS: [&str; 5] = ["dag_id", "task_id", "run_id", "try_number", "logical_date"];

/// The text without the spaces round it, unless it is blank. An unset shell variable gives a blank argument.
pub(crate) fn non_blank(text: Option<String>) -> Option<String> {
    Some(text?.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(super) fn variable(name: &str) -> Option<String> {
    non_blank(std::env::var(name).ok())
}

/// The id of the `runlog run` around this process, if there is one.
pub(crate) fn enclosing_run() -> Option<String> {
    variable(RUN_ID_VARIABLE)
}

/// The period of the `runlog run` around this process, if it has one.
pub(crate) fn enclosing_period() -> Option<String> {
    period_start(&variable(PERIOD_START_VARIABLE)?).ok()
}

/// A time or a date as RFC 3339, which is how `attributes.period_start` is stored.
pub fn period_start(text: &str) -> Result<String> {
    let time =
        time::parse(text, None).map_err(|cause| Error::input(format!("period_start {} {cause}", excerpt(text))))?;
    Ok(time.to_datetime().to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// Links an event that names no parent to the run around this process.
pub(super) fn nested(event: Event) -> Event {
    // OpenLineage's form is `NAMESPACE/JOB/RUN_ID`.
    let of_openlineage = || non_blank(variable("OPENLINEAGE_PARENT_ID")?.rsplit('/').next().map(str::to_owned));
    match enclosing_run().or_else(of_openlineage) {
        _ if event.attribute_text(PARENT_RUN_ID).is_some() => event,
        Some(parent) => event.within(Some(parent)),
        None => event.or_attribute(AIRFLOW, airflow_task()),
    }
}

fn airflow_task() -> Option<Map<String, serde_json::Value>> {
    let given = |name: &str| variable(&format!("AIRFLOW_CTX_{name}"));
    let values: [Option<serde_json::Value>; 5] = [
        Some(given("DAG_ID")?.into()),
        Some(given("TASK_ID")?.into()),
        Some(given("DAG_RUN_ID")?.into()),
        given("TRY_NUMBER").and_then(|number| number.parse::<u32>().ok()).map(Into::into),
        given("LOGICAL_DATE").or_else(|| given("EXECUTION_DATE")).map(Into::into),
    ];
    Some(AIRFLOW_KEYS.into_iter().zip(values).filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
}

/// Whether the JSON holds only the ids of an Airflow task, and so is not a job's own attribute of that name.
pub(super) fn is_airflow_task(json: &str) -> bool {
    let task = Value::parse(json).ok().filter(|task| task.kind() == JsonKind::Object);
    task.is_some_and(|task| task.members().iter().all(|(key, _)| AIRFLOW_KEYS.contains(&&**key)))
}
