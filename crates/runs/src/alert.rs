//! An `[[alert]]` section of the settings.

use std::time::Duration;

use runlog_core::event::Severity;
use serde::Deserialize;

use crate::facts::key::ResourceKey;

/// The resource type of a rule's events.
pub const ALERT: &str = "alert";

/// The resource type of the events about a sink's own failures.
pub const SINK: &str = "sink";

/// The rule that a resource stands for, if the settings have it.
pub(crate) fn of<'a>(key: &ResourceKey, alerts: &'a [Alert]) -> Option<&'a Alert> {
    let name = key.id.as_ref().filter(|_| key.kind.as_deref() == Some(ALERT) && key.destination.is_none())?;
    alerts.iter().find(|alert| alert.name == *name)
}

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
    /// Whose incident it is when the rule fires or fails.
    pub owner: Option<String>,
    /// What to say of a row, in which `{column}` stands for that column's value.
    pub message: Option<String>,
}

#[warn(missing_docs)]
impl Alert {
    /// A rule that fires while `sql` returns rows.
    pub fn new(name: impl Into<String>, sql: impl Into<String>) -> Self {
        Self { name: name.into(), sql: sql.into(), severity: None, timeout: None, owner: None, message: None }
    }
}
