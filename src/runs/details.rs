//! What a start, heartbeat or outcome says of its run in `attributes`, in each source's own words.

use std::borrow::Cow;

use super::fact::{Fact, OPENLINEAGE};
use crate::ingest::fivetran;
use crate::json::Value;

/// Airflow does not retry a task that raises one of these, whatever its limit.
const FINAL_EXCEPTIONS: [&str; 2] = ["AirflowFailException", "AirflowSensorTimeout"];

#[derive(Debug, Default)]
pub(super) struct Details<'a> {
    pub attempt: Option<i64>,
    /// If this is a failure, its scheduler will try again.
    pub will_retry: bool,
    /// If this is a cancellation, it is because something before it failed.
    pub blocked: bool,
    /// It says that the run has ended and not how, so any error that the run reported on the way stands.
    pub is_bare_end: bool,
    pub parent_run_id: Option<Cow<'a, str>>,
    pub url: Option<Cow<'a, str>>,
    pub owner: Option<Cow<'a, str>>,
}

impl<'a> Details<'a> {
    pub(super) fn of(fact: &Fact<'a>) -> Self {
        let mut details = Self::default();
        if fact.source == Some("dbt") {
            details.blocked = fact.source_event.is_some_and(|status| status.eq_ignore_ascii_case("skipped"));
        }
        if fact.source == Some("fivetran") && fact.resource.kind == Some("sync") {
            details.is_bare_end = fact.payload().and_then(|payload| payload.get("status")).is_none();
        }
        let Some(attributes) = fact.attributes else { return details };
        let is_lineage = fact.source == Some(OPENLINEAGE);
        // Attributes that are not an object say nothing.
        let _ = crate::json::Scanner::new(attributes).object(|key, value| match &*key.text() {
            "attempt" => details.attempt = count(value).filter(|attempt| *attempt > 0),
            "will_retry" => details.will_retry = is_true(value),
            "blocked" => details.blocked = is_true(value),
            "parent_run_id" => details.parent_run_id = text(value),
            "url" => details.url = text(value),
            "owner" => details.owner = text(value),
            "connection" if fact.source == Some("airbyte") => details.url = value.get("url").and_then(text),
            "run" if is_lineage => details.read_run_facets(value),
            "job" if is_lineage => details.read_job_facets(value),
            _ => {}
        });
        details
    }

    fn read_run_facets(&mut self, run: Value<'a>) {
        let Some(facets) = run.get("facets") else { return };
        // Older producers use the second name.
        let parent = facets.get("parent").or_else(|| facets.get("parentRun"));
        self.parent_run_id = parent.and_then(|parent| text(parent.at(&["run", "runId"])?));
        let Some(airflow) = facets.get("airflow") else { return };
        let instance = |key| airflow.at(&["taskInstance", key]);
        self.attempt = instance("try_number").and_then(count).filter(|attempt| *attempt > 0);
        self.url = instance("log_url").and_then(text);

        let retries = airflow.at(&["task", "retries"]).and_then(count);
        let trace = facets.at(&["errorMessage", "stackTrace"]).map(Value::text).unwrap_or_default();
        let is_final = FINAL_EXCEPTIONS.iter().any(|name| trace.contains(&format!(".{name}")));
        self.will_retry = self.attempt.is_some() && self.attempt <= retries && !is_final;
    }

    fn read_job_facets(&mut self, job: Value<'a>) {
        let owners = job.at(&["facets", "ownership", "owners"]).map(Value::items).unwrap_or_default();
        let names: Vec<_> = owners.into_iter().filter_map(|owner| text(owner.get("name")?)).collect();
        self.owner = (!names.is_empty()).then(|| names.join(", ").into());
    }
}

/// Fivetran's older logs tell of a sync's failure only in an event before its end.
pub(super) fn failure_in_step<'a>(fact: &Fact<'a>) -> Option<Cow<'a, str>> {
    if fact.source != Some("fivetran") {
        return None;
    }
    let status = (fact.source_event == Some("status")).then(|| fact.payload()).flatten();
    if fact.severity != Some("critical") && !status.is_some_and(fivetran::tells_of_failure) {
        return None;
    }
    let reason = fact.error_message.clone().or_else(|| text(status?.get("reason")?));
    Some(reason.unwrap_or("Fivetran reported an error".into()))
}

fn text(value: Value<'_>) -> Option<Cow<'_, str>> {
    Some(value.non_null()?.text()).filter(|text| !text.trim().is_empty())
}

/// A whole number, which CSV gives as text.
fn count(value: Value<'_>) -> Option<i64> {
    value.whole_number().or_else(|| value.text().trim().parse().ok())
}

fn is_true(value: Value<'_>) -> bool {
    value.text().trim().eq_ignore_ascii_case("true")
}
