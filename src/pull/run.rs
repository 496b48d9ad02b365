//! A run as its tool reports it, and the events that bring the store's record of it up to date. No I/O.

use chrono::{DateTime, Utc};
use runlog_core::event::PARENT_RUN_ID;
use runlog_core::text::digest;
use runlog_core::time::WEEK;
use runlog_runs::ResourceKey;
use runlog_runs::pulls::{CONFIRMED, CONFIRMS, PULLED_AT, TASK_OF};
use serde_json::{Map, Value, json};

/// Starts the id of a pulled outcome, which goes on with the state's version.
pub(super) const OUTCOME_ID: &str = "pulled:";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Succeeded,
    Warned,
    Failed,
    /// It failed, and the tool tries again.
    Retried,
    Cancelled,
    /// The tool passed over it on purpose.
    Skipped,
    /// It did not run, because something before it failed.
    Blocked,
    Deferred,
}

impl Ending {
    /// The event's type, its severity if that is not the usual one, and the attribute that it sets.
    fn as_event(self) -> (&'static str, Option<&'static str>, Option<&'static str>) {
        match self {
            Self::Succeeded => ("run.completed", None, None),
            Self::Warned => ("run.completed", Some("warning"), None),
            Self::Failed => ("run.failed", None, None),
            Self::Retried => ("run.failed", None, Some("will_retry")),
            Self::Cancelled => ("run.cancelled", None, None),
            Self::Skipped => ("run.cancelled", Some("info"), Some("skipped")),
            Self::Blocked => ("run.cancelled", None, Some("blocked")),
            Self::Deferred => ("run.deferred", None, None),
        }
    }
}

/// What the store has of a run, whether it was pushed or pulled.
#[derive(Debug, Clone, Default)]
pub(super) struct StoredRun {
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
    pub outcome_types: Vec<String>,
    /// The version of each state that has been pulled, oldest first.
    pub versions: Vec<String>,
}

/// One try of a job, a task or an asset.
#[derive(Debug, Clone, Default)]
pub(super) struct ToolRun {
    pub resource: ResourceKey,
    pub name: String,
    pub id: String,
    pub started_at: Option<DateTime<Utc>>,
    pub end: Option<(Ending, DateTime<Utc>)>,
    /// Its stored events may be as early as this, if the tool can move its start.
    pub earliest: Option<DateTime<Utc>>,
    /// Its outcome is dated no earlier than this, for a tool that keeps the times of an earlier try.
    pub not_before: Option<DateTime<Utc>>,
    pub error: Option<String>,
    pub rows: Option<i64>,
    pub attributes: Map<String, Value>,
    /// Whether the tool no longer has the resource.
    pub is_gone: bool,
    /// Set by `Recorder::compare`.
    pub stored: StoredRun,
}

impl ToolRun {
    /// `url` is the run's page in its tool.
    pub(super) fn new(resource: ResourceKey, name: &str, id: impl Into<String>, url: impl ToString) -> Self {
        Self { resource, name: name.to_owned(), id: id.into(), ..Self::default() }.with("url", url.to_string())
    }

    /// Sets an attribute, unless the value is null or false.
    pub(super) fn with(mut self, key: &str, value: impl serde::Serialize) -> Self {
        match json!(value) {
            Value::Null | Value::Bool(false) => {}
            value => drop(self.attributes.insert(key.to_owned(), value)),
        }
        self
    }

    pub(super) fn within(self, parent: &Self) -> Self {
        self.with(PARENT_RUN_ID, &parent.id)
    }

    /// Like [`Self::within`], for a part of a workflow that has no life of its own.
    pub(super) fn task_of(self, workflow: &Self) -> Self {
        Self { is_gone: workflow.is_gone, ..self.within(workflow).with(TASK_OF, &workflow.resource.id) }
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.end, Some((Ending::Failed | Ending::Retried, _)))
    }

    fn has_new_start(&self) -> bool {
        self.started_at.is_some() && self.stored.started_at.is_none()
    }

    /// The version of its outcome, unless that is the one that was pulled last.
    fn new_version(&self) -> Option<String> {
        let (ending, at) = self.end?;
        let (event_type, severity, flag) = ending.as_event();
        let parts = [event_type, severity.unwrap_or(""), flag.unwrap_or(""), &at.timestamp_micros().to_string()];
        Some(digest(parts)[..12].to_owned()).filter(|version| self.stored.versions.last() != Some(version))
    }

    pub(super) fn is_news(&self) -> bool {
        self.has_new_start() || self.new_version().is_some()
    }

    pub(super) fn identity(&self) -> String {
        let ResourceKey { kind, id, environment, .. } = &self.resource;
        digest([kind, id, environment].map(|part| part.as_deref().unwrap_or("")).into_iter().chain([&*self.id]))
    }

    pub(super) fn new_start(&self) -> Option<Value> {
        self.has_new_start().then(|| {
            json!({
                "occurred_at": self.started_at, "event_type": "run.started", "run_id": self.id,
                "event_id": format!("started:{}", self.identity()), "attributes": self.attributes,
            })
        })
    }

    /// An outcome that the store already has, as when it was also pushed, is confirmed and not stored twice.
    pub(super) fn new_outcome(&self, now: DateTime<Utc>) -> Option<Value> {
        let (version, (ending, at)) = (self.new_version()?, self.end?);
        let (mut event_type, mut severity, flag) = ending.as_event();
        let mut attributes = self.attributes.clone();
        attributes.insert(PULLED_AT.to_owned(), json!(now));
        attributes.extend(flag.map(|flag| (flag.to_owned(), true.into())));
        if self.stored.outcome_types.iter().any(|stored| stored == event_type) {
            attributes.insert(CONFIRMS.to_owned(), json!({"event_type": event_type, "severity": severity.take()}));
            event_type = CONFIRMED;
        }
        let at = self.started_at.max(self.not_before).map_or(at, |earliest| earliest.max(at));
        // An id that returns after a week would be taken for a new run.
        let at = self.stored.ended_at.filter(|ended_at| *ended_at + WEEK < at).unwrap_or(at);
        let text_column = if self.has_failed() { "error_message" } else { "message" };
        Some(json!({
            "occurred_at": at, "event_type": event_type, "severity": severity, "run_id": self.id,
            "event_id": format!("{OUTCOME_ID}{version}:{}:{}", self.stored.versions.len(), self.identity()),
            text_column: self.error, "metrics": self.rows.map(|rows| json!({"rows": rows})), "attributes": attributes,
        }))
    }
}

/// An error as Python prints it, with only the innermost frames.
pub(super) fn traceback(frames: &[String], exception: &str) -> String {
    const FRAMES: usize = 6;
    if frames.is_empty() {
        return exception.trim().to_owned();
    }
    let innermost = frames[frames.len().saturating_sub(FRAMES)..].concat();
    format!("Traceback (most recent call last):\n{innermost}{}", exception.trim())
}
