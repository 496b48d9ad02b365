//! What an event says about a run.

use std::borrow::Cow;

use runlog_core::event::{Status, catalogue};
use runlog_core::json::Value;
use runlog_core::text::without_middle;
use runlog_core::time::Timestamp;

use super::key::{EventGroup, ResourceRef};

/// How much of a name, an error or any other text but an id the derived tables keep. The event has all of it.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(crate) fn kept(text: &str) -> String {
    without_middle(text, MAX_TEXT_BYTES).into_owned()
}

/// How a run ended. Of two endings at one instant, the later in this list counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ending {
    Deferred,
    Completed,
    Cancelled,
    Failed,
}

impl Ending {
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

/// An event's part in its run, in the order in which events of one instant are taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Start,
    /// Any other event of a run. By themselves, steps make no run.
    Step,
    Heartbeat,
    Zombie,
    End(Ending),
}

/// An event of a run. Facts sort by time, and then by all that they hold, so that the order never depends on files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fact<'a> {
    pub at: Timestamp,
    pub role: Role,
    pub resource: ResourceRef<'a>,
    pub run_id: Option<&'a str>,
    pub name: Option<&'a str>,
    pub source: Option<&'a str>,
    pub source_event: Option<&'a str>,
    pub severity: Option<&'a str>,
    pub error_message: Option<Cow<'a, str>>,
    pub row_count: Option<i64>,
    pub rejected_rows: Option<i64>,
    pub duration_ms: Option<i64>,
    pub attributes: Option<&'a str>,
    pub ingested_at: Timestamp,
}

impl<'a> Fact<'a> {
    pub(crate) fn group(&self) -> EventGroup<'a> {
        EventGroup::of(self.resource, self.run_id)
    }

    pub(crate) fn payload(&self) -> Option<Value<'a>> {
        Value::parse(self.attributes?).ok()
    }

    /// A step with neither a run id nor a count of rows, such as a log line. It joins a run that is going, and waits for none.
    pub(crate) fn is_sign_of_life(&self) -> bool {
        self.role == Role::Step && self.run_id.is_none() && self.row_count.is_none()
    }

    /// Makes a step the start or the outcome that an event of this type would be. Other roles stay.
    pub(crate) fn promote_step(&mut self, event_type: &str) {
        if self.role == Role::Step {
            let (severity, status) = catalogue::with_defaults(event_type, None, None);
            self.role =
                if status.is_some() { Role::End(Ending::of_status(status.map(Status::as_str))) } else { Role::Start };
            self.severity = Some(severity.as_str());
        }
    }
}
