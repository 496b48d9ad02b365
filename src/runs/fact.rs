//! What an event says about a run, or about a resource.

use std::borrow::Cow;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::columns::{resources, texts, times};
use super::incident;
use super::key::{Family, ResourceRef};
use crate::event::catalogue::{DESCRIBED, INCIDENT_EVENTS, MONITOR_SOURCE, PROJECT_DESCRIBED};
use crate::json::Value;
use crate::text::without_middle;
use crate::time::Timestamp;

/// The columns of the events that facts and notices are read from.
pub(super) const COLUMNS: &[&str] = &[
    "occurred_at",
    "event_type",
    "severity",
    "resource_type",
    "resource_id",
    "resource_name",
    "run_id",
    "status",
    "error_message",
    "attributes",
    "destination_id",
    "source",
    "source_event",
    "row_count",
    "rejected_rows",
    "duration_ms",
    "extra",
    "message",
    "ingested_at",
];

pub(super) const OPENLINEAGE: &str = "openlineage";

/// How much of a name, an error or any other text but an id the derived tables keep. The event has all of it.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(super) fn kept(text: &str) -> String {
    without_middle(text, MAX_TEXT_BYTES).into_owned()
}

/// How a run ended. Of two endings at one instant, the later in this list counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Ending {
    Deferred,
    Completed,
    Cancelled,
    Failed,
}

impl Ending {
    /// The value in the `status` column.
    pub(super) fn status(self) -> Option<&'static str> {
        match self {
            Self::Deferred => None,
            Self::Completed => Some("completed"),
            Self::Cancelled => Some("cancelled"),
            Self::Failed => Some("failed"),
        }
    }

    pub(super) fn of_status(status: Option<&str>) -> Self {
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
pub(super) enum Role {
    Start,
    /// Any other event of a run. By themselves, steps make no run.
    Step,
    Heartbeat,
    Zombie,
    End(Ending),
}

/// An event of a run. Facts sort by time, and then by all that they hold, so that the order never depends on files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fact<'a> {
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
    pub(super) fn family(&self) -> Family<'a> {
        Family::of(self.resource, self.run_id)
    }

    pub(super) fn payload(&self) -> Option<Value<'a>> {
        Value::parse(self.attributes?).ok()
    }

    /// A step with neither a run id nor a count of rows, such as a log line. It joins a run that is going, and waits for none.
    pub(super) fn is_sign_of_life(&self) -> bool {
        self.role == Role::Step && self.run_id.is_none() && self.row_count.is_none()
    }

    /// Whether it is an OpenLineage event that says how a run is going.
    pub(super) fn is_lineage_state(&self) -> bool {
        self.role != Role::Step && self.run_id.is_some() && self.source == Some(OPENLINEAGE)
    }
}

/// What can be said of a resource apart from its runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoticeKind {
    Paused,
    AutoPaused,
    Resumed,
    Streak,
    Recovered,
    Stale,
    Retired,
    Muted,
    Firing,
    Resolved,
    Described,
    ProjectDescribed,
    /// It lifts an automatic pause, and none made by hand.
    AutoResumed,
    OddVolume,
    UsualVolume,
    OddDuration,
    UsualDuration,
    Incident,
}

impl NoticeKind {
    pub(super) fn of(event_type: &str, source: Option<&str>) -> Option<Self> {
        Some(match event_type {
            "resource.paused" => Self::Paused,
            "sync.auto_paused" => Self::AutoPaused,
            "resource.resumed" => Self::Resumed,
            "sync.consecutive_failures" => Self::Streak,
            "sync.recovered" => Self::Recovered,
            "resource.stale" => Self::Stale,
            "resource.retired" => Self::Retired,
            "delete_connector" | "delete_connection" if source == Some("fivetran") => Self::Retired,
            "table.deleted" if source == Some("bobsled") => Self::Retired,
            "resource.muted" => Self::Muted,
            "alert.firing" if source == Some(MONITOR_SOURCE) => Self::Firing,
            "alert.resolved" if source == Some(MONITOR_SOURCE) => Self::Resolved,
            DESCRIBED => Self::Described,
            PROJECT_DESCRIBED => Self::ProjectDescribed,
            "run.volume_anomaly" => Self::OddVolume,
            "run.volume_normal" => Self::UsualVolume,
            "run.duration_anomaly" => Self::OddDuration,
            "run.duration_normal" => Self::UsualDuration,
            _ if INCIDENT_EVENTS.contains(&event_type) && source == Some(MONITOR_SOURCE) => Self::Incident,
            _ => return None,
        })
    }

    /// Such an event names the run that it judges, and is no part of it.
    pub(super) fn judges_a_run(self) -> bool {
        matches!(self, Self::OddVolume | Self::UsualVolume | Self::OddDuration | Self::UsualDuration)
    }
}

/// An event about a resource.
#[derive(Debug, Clone)]
pub(super) struct Notice<'a> {
    pub at: Timestamp,
    pub kind: NoticeKind,
    pub resource: ResourceRef<'a>,
    pub name: Option<&'a str>,
    pub message: Option<&'a str>,
    pub attributes: Option<&'a str>,
    pub written_at: Timestamp,
}

impl<'a> Notice<'a> {
    pub(super) fn attribute(&self, key: &str) -> Option<Value<'a>> {
        Value::parse(self.attributes?).ok()?.get(key)
    }
}

/// For each row, its notice if it is one.
pub(super) fn notices(batch: &RecordBatch) -> impl Iterator<Item = Option<Notice<'_>>> {
    let (at, resource) = (times(batch, "occurred_at"), resources(batch));
    // Events that are yet to be committed lack it.
    let written_at = batch.column_by_name("ingested_at").map(|_| times(batch, "ingested_at"));
    let [event_type, name, source, message, attributes] =
        ["event_type", "resource_name", "source", "message", "attributes"].map(|column| texts(batch, column));
    (0..batch.num_rows()).map(move |row| {
        let mut notice = Notice {
            kind: NoticeKind::of(event_type(row)?, source(row))?,
            at: at(row)?,
            resource: resource(row),
            name: name(row),
            message: message(row),
            attributes: attributes(row),
            written_at: written_at.as_ref().and_then(|written_at| written_at(row)).unwrap_or_default(),
        };
        if notice.kind == NoticeKind::Resumed && notice.attribute("automatic").is_some_and(|flag| flag.raw() == "true")
        {
            notice.kind = NoticeKind::AutoResumed;
        }
        // Its event is filed under its root, which can change.
        if notice.kind == NoticeKind::Incident {
            notice.resource.id = Some(notice.attribute("incident_id")?.raw().trim_matches('"'));
            (notice.resource.kind, notice.name) = (Some(incident::KIND), None);
        }
        Some(notice)
    })
}
