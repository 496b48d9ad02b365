//! The monitor's settings.

use std::time::Duration;

use serde::Deserialize;

use crate::event::Severity;

/// When signals are raised. Unset values come from the resource's type, then `[monitor]`, then the defaults.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Thresholds {
    /// How long a started run may be silent before `run.zombie`; zero for ever.
    #[serde(with = "humantime_serde")]
    pub zombie_after: Option<Duration>,
    /// Failures in a row that raise `sync.consecutive_failures`; 0 for never.
    pub alert_after: Option<u32>,
    /// Failures in a row that raise `sync.auto_paused`; 0 for never.
    pub pause_after: Option<u32>,
    /// The longest expected time between runs.
    #[serde(with = "humantime_serde")]
    pub every: Option<Duration>,
}

/// A rule in SQL.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Alert {
    /// The `resource_id` of its events.
    pub name: String,
    /// The alert fires while this returns rows.
    pub sql: String,
    /// Of `alert.firing`, which is otherwise a warning.
    pub severity: Option<Severity>,
}

impl Alert {
    /// A rule that fires while `sql` returns rows.
    pub fn new(name: impl Into<String>, sql: impl Into<String>) -> Self {
        Self { name: name.into(), sql: sql.into(), severity: None }
    }
}
