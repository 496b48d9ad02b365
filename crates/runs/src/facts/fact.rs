//! Facts: the events that belong to runs, in a form that is the same for every tool.

use std::borrow::Cow;

use runlog_core::event::{Status, catalogue};
use runlog_core::json::Value;
use runlog_core::text::without_middle;
use runlog_core::time::Timestamp;

use super::key::{EventGroup, ResourceRef};

/// The derived tables truncate names, errors and all other text except ids to this length. Events keep the full text.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(crate) fn truncated(text: &str) -> String {
    without_middle(text, MAX_TEXT_BYTES).into_owned()
}

/// How a run ended. If a run has two endings at one instant, the later variant wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunEnding {
    Deferred,
    Completed,
    Cancelled,
    Failed,
}

impl RunEnding {
    /// The value in the `status` column.
    pub(crate) fn status(self) -> Option<&'static str> {
        match self {
            Self::Deferred => None,
            Self::Completed => Some("completed"),
            Self::Cancelled => Some("cancelled"),
            Self::Failed => Some("failed"),
        }
    }

    pub(crate) fn of_status(status: Option<&str>) -> Self {
        match status {
            Some("completed") => Self::Completed,
            Some("cancelled") => Self::Cancelled,
            Some("failed") => Self::Failed,
            _ => Self::Deferred,
        }
    }
}

/// An event's part in its run. Events at the same instant are processed in the order of these variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Start,
    /// Any other event of a run. By themselves, steps make no run.
    Step,
    Heartbeat,
    Zombie,
    End(RunEnding),
}

/// An event of a run. Facts sort by time and then by every other field, so their order never depends on file layout.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fact<'a> {
    pub at: Timestamp,
    pub role: Role,
    pub resource: ResourceRef<'a>,
    pub run_id: Option<&'a str>,
    pub name: Option<&'a str>,
    pub source: Option<&'a str>,
    /// The program that sent the event, if several share its source.
    pub producer: Option<&'a str>,
    pub source_event: Option<&'a str>,
    pub severity: Option<&'a str>,
    pub message: Option<&'a str>,
    pub error_message: Option<Cow<'a, str>>,
    pub row_count: Option<i64>,
    pub rejected_rows: Option<i64>,
    pub duration_ms: Option<i64>,
    pub attributes: Option<&'a str>,
    pub ingested_at: Timestamp,
    /// When the program that held the run ended, if it reports many runs at once.
    pub batch_ended_at: Option<Timestamp>,
    /// Whether nobody named the run's environment, and it was told from where the run wrote.
    pub has_inferred_environment: bool,
}

impl<'a> Fact<'a> {
    pub(crate) fn group(&self) -> EventGroup<'a> {
        EventGroup::of(self.resource, self.run_id)
    }

    pub(crate) fn payload(&self) -> Option<Value<'a>> {
        Value::parse(self.attributes?).ok()
    }

    /// Whether this is a step with neither a run id nor a row count, such as a log line. Such a step joins a run in
    /// progress, and is dropped if there is none.
    pub(crate) fn is_sign_of_life(&self) -> bool {
        self.role == Role::Step && self.run_id.is_none() && self.row_count.is_none()
    }

    /// Turns a step into the start or the outcome that `event_type` stands for. Other roles are left unchanged.
    pub(crate) fn promote_step(&mut self, event_type: &str) {
        if self.role == Role::Step {
            let (severity, status) = catalogue::with_defaults(event_type, None, None);
            self.role = if status.is_some() {
                Role::End(RunEnding::of_status(status.map(Status::as_str)))
            } else {
                Role::Start
            };
            self.severity = Some(severity.as_str());
        }
    }
}
