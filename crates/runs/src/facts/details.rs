//! What a start, a heartbeat or an outcome reports about its run, beyond the event's columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use runlog_core::json::{Scanner, Value};
use runlog_core::time::{self, Timestamp};
use serde::{Deserialize, Serialize};

use super::fact::Fact;
use crate::pulls::{PULLED_AT, PULLED_BY};

#[derive(Debug, Default)]
pub(crate) struct Details<'a> {
    pub attempt: Option<i64>,
    /// If the event is a failure, whether the scheduler will try again.
    pub will_retry: bool,
    /// How often the scheduler tries again after a failure. Zero if this failure is final.
    pub retries: Option<i64>,
    /// Whether someone has had the run done again, which grants its retries afresh.
    pub is_rerun: bool,
    /// If the event is a cancellation, whether an upstream failure caused it.
    pub blocked: bool,
    /// If the event is an outcome, whether the tool chose to do nothing.
    pub skipped: bool,
    pub is_dry_run: bool,
    /// When the tool itself was found to have this outcome, if it was pulled.
    pub pulled_at: Option<Timestamp>,
    /// Whether the event ends the run without giving a status. If the run reported an error earlier, it has failed.
    pub is_bare_end: bool,
    /// If the event is a success, a failure that the run reported at most this long before takes precedence.
    pub keeps_failure_for: Option<Duration>,
    /// When the run began, if its tool sends no event for that.
    pub started_at: Option<Timestamp>,
    pub period_start: Option<Timestamp>,
    /// Whether the run's scheduler started it at its due time.
    pub is_scheduled: bool,
    pub parent_run_id: Option<Cow<'a, str>>,
    pub link: Option<Link>,
    /// If the event is an outcome, the final state of each of the run's tasks, by the id of the task's resource.
    pub task_states: BTreeMap<String, TaskState>,
    /// The rows written so far to each dataset, by a hash of its name.
    pub rows_by_dataset: Vec<(u64, i64)>,
    pub url: Option<Cow<'a, str>>,
    pub owner: Option<Cow<'a, str>>,
}

/// Connects runs that do not know each other's ids. Each number is a hash of what their scheduler calls a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    /// The run is this try of a task.
    Task(u64),
    /// The run is inside this try of a task.
    Inside(u64),
    /// The run is this run of a workflow, which gets a new id each time that it is restarted.
    Workflow(u64),
}

/// How a task ended, as the run that holds it reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskState {
    Succeeded,
    Failed,
    Skipped,
    Blocked,
}

/// When a tool says that it runs a job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timetable {
    /// At every time of any of the expressions.
    Cron {
        expressions: Vec<String>,
        time_zone: Option<String>,
    },
    Every {
        seconds: u64,
    },
    /// By hand, on an event, or by a rule that cannot be read.
    Other,
    /// Its schedules are switched off. It may still be run in other ways.
    Off,
}

impl Link {
    pub(crate) fn hash(self) -> u64 {
        match self {
            Self::Task(hash) | Self::Inside(hash) | Self::Workflow(hash) => hash,
        }
    }
}

impl<'a> Details<'a> {
    /// Adds the attributes that any job may send. `read_other` is given each of the remaining keys and its value.
    pub(crate) fn with_attributes(
        mut self,
        fact: &Fact<'a>,
        mut read_other: impl FnMut(&mut Self, &str, Value<'a>),
    ) -> Self {
        let Some(attributes) = fact.attributes else { return self };
        // Attributes that are not a JSON object are ignored.
        let _ = Scanner::new(attributes).object(|key, value| match &*key.text() {
            "attempt" => self.attempt = attempt(value),
            "will_retry" => self.will_retry = is_true(value),
            "blocked" => self.blocked = is_true(value),
            "skipped" => self.skipped = is_true(value),
            "dry_run" => self.is_dry_run = is_true(value),
            "period_start" => (self.period_start, self.is_scheduled) = (instant(value), false),
            "parent_run_id" => self.parent_run_id = text(value),
            PULLED_AT if is_pulled(attributes) => self.pulled_at = instant(value),
            "scheduled" if is_pulled(attributes) => self.is_scheduled = is_true(value),
            "url" => self.url = text(value),
            "owner" => self.owner = text(value),
            other => read_other(&mut self, other, value),
        });
        self
    }
}

/// Whether the attributes may be those of a pulled event. A search is much quicker than parsing.
pub(crate) fn is_pulled(attributes: &str) -> bool {
    attributes.contains(PULLED_BY)
}

/// The value as a time. `None` if it is not one.
pub(crate) fn instant(value: Value<'_>) -> Option<Timestamp> {
    time::parse(&text(value)?, None).ok()
}

/// The value as text. `None` for null and for blank text.
pub(crate) fn text(value: Value<'_>) -> Option<Cow<'_, str>> {
    Some(value.non_null()?.text()).filter(|text| !text.trim().is_empty())
}

/// The value as a whole number. It may be a string, since CSV has no types.
pub(crate) fn count(value: Value<'_>) -> Option<i64> {
    value.whole_number().or_else(|| value.text().trim().parse().ok())
}

/// The value as an attempt number. Attempts are numbered from 1.
pub(crate) fn attempt(value: Value<'_>) -> Option<i64> {
    count(value).filter(|attempt| *attempt > 0)
}

fn is_true(value: Value<'_>) -> bool {
    value.text().trim().eq_ignore_ascii_case("true")
}
