//! An `[[alert]]` section of the settings.

use std::time::Duration;

use runlog_core::event::Severity;
use serde::Deserialize;

/// The resource type of a rule's events.
pub const ALERT: &str = "alert";

/// A rule in SQL.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Alert {
    /// The `resource_id` of its events.
    pub name: String,
    /// The alert fires while this returns rows.
    pub sql: String,
    /// The severity of `alert.firing`. A warning if unset.
    pub severity: Option<Severity>,
    /// How long its query may run. Thirty seconds if unset.
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
}

#[warn(missing_docs)]
impl Alert {
    /// A rule that fires while `sql` returns rows.
    pub fn new(name: impl Into<String>, sql: impl Into<String>) -> Self {
        Self { name: name.into(), sql: sql.into(), severity: None, timeout: None }
    }
}
