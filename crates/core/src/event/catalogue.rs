//! Severities, statuses, and what each known event type implies.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::text::excerpt;

/// How much an event matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Severity {
    /// Normal operation.
    Info,
    /// Worth a look.
    Warning,
    /// Something is broken.
    Critical,
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Status {
    /// The run succeeded.
    Completed,
    /// The run failed.
    Failed,
    /// The run was stopped before it finished.
    Cancelled,
}

#[warn(missing_docs)]
impl Severity {
    /// The value in the `severity` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[warn(missing_docs)]
impl Status {
    /// The value in the `status` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

/// Reads the usual names of log levels, in any letter case.
impl std::str::FromStr for Severity {
    type Err = Error;

    #[inline]
    fn from_str(name: &str) -> Result<Self> {
        in_any_case(name, |name| match name {
            "info" | "information" | "informational" | "notice" | "debug" | "trace" => Some(Self::Info),
            "warning" | "warn" => Some(Self::Warning),
            "critical" | "error" | "severe" | "fatal" | "err" | "crit" | "alert" | "emergency" => Some(Self::Critical),
            _ => None,
        })
        .ok_or_else(|| Error::input(format!("severity {} is not info, warning or critical", excerpt(name))))
    }
}

/// Reads the usual words for each status, in any letter case.
impl std::str::FromStr for Status {
    type Err = Error;

    #[inline]
    fn from_str(name: &str) -> Result<Self> {
        in_any_case(name, |name| match name {
            "completed" | "success" | "succeeded" | "successful" | "true" => Some(Self::Completed),
            "failed" | "failure" | "error" | "errored" | "false" => Some(Self::Failed),
            "cancelled" | "canceled" => Some(Self::Cancelled),
            _ => None,
        })
        .ok_or_else(|| Error::input(format!("status {} is not completed, failed or cancelled", excerpt(name))))
    }
}

#[inline(always)]
fn in_any_case<T>(name: &str, find: impl Fn(&str) -> Option<T>) -> Option<T> {
    find(name).or_else(|| find(&name.trim().to_ascii_lowercase()))
}

/// The event type that describes a resource: its owner, its relation and its dependencies.
pub const DESCRIBED: &str = "resource.described";

/// The event type that lists a dbt project's nodes.
pub const PROJECT_DESCRIBED: &str = "project.described";

pub const INCIDENT_OPENED: &str = "incident.opened";
pub const INCIDENT_UPDATED: &str = "incident.updated";
pub const INCIDENT_RESOLVED: &str = "incident.resolved";
pub const INCIDENT_ACKNOWLEDGED: &str = "incident.acknowledged";
pub const INCIDENT_EVENTS: [&str; 4] = [INCIDENT_OPENED, INCIDENT_UPDATED, INCIDENT_RESOLVED, INCIDENT_ACKNOWLEDGED];

/// The events about runlog's own rules, sinks and pulls.
pub(crate) const OWN_PART_EVENTS: [&str; 8] = [
    "alert.firing",
    "alert.resolved",
    "alert.failed",
    "alert.recovered",
    "sink.failed",
    "sink.recovered",
    "pull.failed",
    "pull.recovered",
];

/// The `source` of the monitor's events. An appended event about an incident or a part of runlog never has it.
pub const MONITOR_SOURCE: &str = "runlog";

/// The event type of a vendor's test delivery to a webhook.
pub(crate) const WEBHOOK_TESTED: &str = "webhook.tested";

/// Event types that stop or allow a resource's runs.
pub(crate) const PAUSE_EVENTS: [&str; 3] = ["resource.paused", "sync.auto_paused", "resource.resumed"];

/// The tag of a data file that holds any of [`PAUSE_EVENTS`].
pub const PAUSES_TAG: &str = "runlog.pauses";

/// The severity and status that an event states, or else those of its type.
#[inline(always)]
pub fn with_defaults(
    event_type: &str,
    severity: Option<Severity>,
    status: Option<Status>,
) -> (Severity, Option<Status>) {
    let (usual_severity, usual_status) = defaults(event_type);
    (severity.unwrap_or(usual_severity), status.or(usual_status))
}

fn defaults(event_type: &str) -> (Severity, Option<Status>) {
    match event_type {
        "run.completed" => (Severity::Info, Some(Status::Completed)),
        "run.failed" | "run.zombie" => (Severity::Critical, Some(Status::Failed)),
        "run.cancelled" => (Severity::Warning, Some(Status::Cancelled)),
        "run.stuck"
        | "resource.late"
        | "sync.consecutive_failures"
        | "sync.auto_paused"
        | "alert.failed"
        | "sink.failed"
        | "pull.failed"
        | "connection.auth_expired" => (Severity::Critical, None),
        "sync.rows_capped"
        | "event.delivery_failed"
        | "contract.violation"
        | "snapshot.held"
        | "journey.wake_skipped"
        | "warehouse.reclaim_failed"
        | "resource.stale"
        | "run.volume_anomaly"
        | "run.duration_anomaly"
        | "resource.paused"
        | "alert.firing" => (Severity::Warning, None),
        // run.started, run.heartbeat, run.deferred, event.volume, snapshot.rebuilt, sync.recovered,
        // resource.resumed, warehouse.objects_reaped, and every type that we do not know.
        _ => (Severity::Info, None),
    }
}
