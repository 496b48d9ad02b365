//! What is kept of a run beyond its columns, so that it can be settled again without its events. It is stored as JSON in
//! the column `context`, which is NULL for most runs.

use std::collections::BTreeMap;

use runlog_core::event::Resource;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::facts::details::{Link, TaskState};
use crate::facts::fact::RunEnding;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunContext {
    /// It comes first, for [`RunContext::link_in`].
    #[serde(skip_serializing_if = "is_default")]
    pub link: Option<Link>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_rerun: bool,
    /// When the run first named its period. `None` if it names none, though it may take its parent's.
    #[serde(skip_serializing_if = "is_default")]
    pub period_named_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_scheduled: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub task_states: BTreeMap<String, TaskState>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_stream: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_dry_run: bool,
    /// Whether the run's ending is its tool's own record, which settling leaves alone.
    #[serde(skip_serializing_if = "is_default")]
    pub is_pulled: bool,
    /// Whether the run's ending is only the monitor's guess.
    #[serde(skip_serializing_if = "is_default")]
    pub is_zombie: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub batch_ended_at: Option<Timestamp>,
    /// Kept only while the run is open.
    #[serde(skip_serializing_if = "is_default")]
    pub rows_by_dataset: BTreeMap<u64, i64>,
    /// The resource of the parent run, found by settling.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<Resource>,
    /// The columns as the run's own events gave them, if settling has changed any.
    #[serde(skip_serializing_if = "is_default")]
    pub reported: Option<Box<Reported>>,
}

/// The columns that settling can change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Reported {
    pub ended_at: Option<Timestamp>,
    pub ending: Option<RunEnding>,
    pub severity: Option<String>,
    pub error_message: Option<String>,
    pub retried: bool,
    pub blocked: bool,
    pub skipped: bool,
    pub parent_run_id: Option<String>,
    pub period_start: Option<Timestamp>,
    pub closes_at: Option<Timestamp>,
}

impl RunContext {
    /// The hash of the link in a context's JSON, without parsing the rest.
    pub(crate) fn link_in(json: &str) -> Option<u64> {
        let (_variant, rest) = json.strip_prefix("{\"link\":{")?.split_once(':')?;
        rest.split_once('}')?.0.parse().ok()
    }

    /// Whether a context's JSON is that of a dry run, without parsing it.
    pub(crate) fn is_dry_run_in(json: &str) -> bool {
        json.contains("\"is_dry_run\":true")
    }
}
