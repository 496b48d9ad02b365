//! Notices: the events about a resource's state, as opposed to its runs.

use runlog_core::event::catalogue::{
    DESCRIBED, INCIDENT_ACKNOWLEDGED, INCIDENT_EVENTS, MONITOR_SOURCE, PROJECT_DESCRIBED,
};
use runlog_core::json::Value;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::key::ResourceRef;

/// An incident's notices are kept as those of a resource of this type.
pub const INCIDENT_TYPE: &str = "incident";

/// What a notice reports about its resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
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
    /// Lifts an automatic pause, but not a manual one.
    AutoResumed,
    OddVolume,
    UsualVolume,
    OddDuration,
    UsualDuration,
    Incident,
    Stuck,
    Late,
    Acknowledged,
    /// One of runlog's own rules, sinks or pulls has failed.
    Broken,
    Mended,
}

impl NoticeKind {
    /// The kind of notice that one of runlog's own event types is, if any.
    pub(crate) fn of(event_type: &str, source: Option<&str>) -> Option<Self> {
        Some(match event_type {
            "resource.paused" => Self::Paused,
            "sync.auto_paused" => Self::AutoPaused,
            "resource.resumed" => Self::Resumed,
            "sync.consecutive_failures" => Self::Streak,
            "sync.recovered" => Self::Recovered,
            "run.stuck" => Self::Stuck,
            "resource.stale" => Self::Stale,
            "resource.late" => Self::Late,
            "resource.retired" => Self::Retired,
            "resource.muted" => Self::Muted,
            "alert.firing" if source == Some(MONITOR_SOURCE) => Self::Firing,
            "alert.resolved" if source == Some(MONITOR_SOURCE) => Self::Resolved,
            "alert.failed" | "sink.failed" | "pull.failed" if source == Some(MONITOR_SOURCE) => Self::Broken,
            "alert.recovered" | "sink.recovered" | "pull.recovered" if source == Some(MONITOR_SOURCE) => Self::Mended,
            INCIDENT_ACKNOWLEDGED if source == Some(MONITOR_SOURCE) => Self::Acknowledged,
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

    /// Whether such an event has the id of a run that it is about, but is not part of that run.
    pub(crate) fn judges_a_run(self) -> bool {
        matches!(self, Self::Stuck | Self::OddVolume | Self::UsualVolume | Self::OddDuration | Self::UsualDuration)
    }
}

/// An event about a resource.
#[derive(Debug, Clone)]
pub(crate) struct Notice<'a> {
    pub at: Timestamp,
    pub kind: NoticeKind,
    pub resource: ResourceRef<'a>,
    pub name: Option<&'a str>,
    pub message: Option<&'a str>,
    pub attributes: Option<&'a str>,
    pub written_at: Timestamp,
}

impl<'a> Notice<'a> {
    pub(crate) fn attribute(&self, key: &str) -> Option<Value<'a>> {
        Value::parse(self.attributes?).ok()?.get(key)
    }
}
