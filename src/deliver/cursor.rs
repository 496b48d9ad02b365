//! How far each sink has got.

use chrono::{DateTime, Utc};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::store::Store;
use runlog_core::table::layout;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::audience::Stories;

/// An event's position in the order that a step is sent in.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Position {
    pub occurred_at: Timestamp,
    pub digest: String,
    /// Distinguishes rows that are equal in every column.
    #[serde(rename = "twin")]
    pub copy: u64,
}

/// The commits being sent. It is stored, so that a later pass carries on within the same rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Step {
    pub until: u64,
    pub began: Timestamp,
    /// If set, the step also resends the events of earlier commits that occurred at or after this time.
    pub replay: Option<Timestamp>,
    pub reached: Option<Position>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Cursor {
    table: String,
    /// Everything up to this version has been sent.
    pub done: Option<u64>,
    pub step: Option<Step>,
    /// The earliest time for the next request, from the sink's `Retry-After`.
    pub not_before: Option<DateTime<Utc>>,
    /// The state of the account tables when a store sink last copied them.
    pub account: String,
    /// What a sink of incidents has been told of those that are open. `None` until it is first worked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stories: Option<Stories>,
    /// Only a digest that is due after this time is still to be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digests_from: Option<Timestamp>,
    #[serde(skip)]
    replay: Option<Timestamp>,
}

impl Cursor {
    pub(super) async fn load(store: &Store, sink: &str) -> Result<Self> {
        let path = layout::sink_cursor(sink);
        let Some(bytes) = store.get_if_present(&path).await? else { return Ok(Self::default()) };
        serde_json::from_slice(&bytes).map_err(|cause| {
            Error::new(ErrorKind::Corrupt, format!("{path} is damaged: {cause}"))
                .with_hint(format!("`runlog deliver --forget {sink}` starts it again"))
        })
    }

    pub(super) async fn save(&self, store: &Store, sink: &str) -> Result<()> {
        store.put(&layout::sink_cursor(sink), serde_json::to_vec(self).expect("a cursor has a JSON form").into()).await
    }

    /// Resets the cursor if it was made for another table.
    pub(super) fn belong_to(&mut self, table: &str) {
        if self.table != table {
            *self = Self { table: table.to_owned(), ..Self::default() };
        }
    }

    pub(super) fn replay(&mut self, from: Timestamp) {
        self.replay = Some(from);
        self.step = None;
        self.not_before = None;
        self.account.clear();
    }

    pub(super) fn next_step(&mut self, newest: u64, most_commits: u64, now: Timestamp) -> Option<Step> {
        let until = self.done.map_or(newest, |done| newest.min(done + most_commits));
        let fresh = Step { until, began: now, replay: self.replay.take(), reached: None };
        self.step.clone().or((self.done < Some(until) || fresh.replay.is_some()).then_some(fresh))
    }
}
