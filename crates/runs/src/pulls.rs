//! The names in which a pull tells the model what it has fetched, and how far it has got.

use std::time::Duration;

use runlog_core::error::Result;
pub use runlog_core::event::PULLED_BY;
use runlog_core::table::Snapshot;
use runlog_core::text::digest;
use runlog_core::time::Timestamp;

/// The resource type of the events about a pull's own failures.
pub const PULL: &str = "pull";

/// The attribute of the events that a pull's backfill has fetched.
pub const AS_HISTORY: &str = "pulled_as_history";
/// The attribute that says when an outcome was fetched. Unlike `ingested_at`, it stays the same in a copy.
pub const PULLED_AT: &str = "pulled_at";
/// The attribute that gives the id of the job which a job is a task of.
pub const TASK_OF: &str = "task_of";

/// The event type of a pulled outcome that the store already had. It has no `status`, so that it is not counted twice.
pub const CONFIRMED: &str = "run.confirmed";
/// Its attribute that holds the outcome's `event_type` and `severity`.
pub const CONFIRMS: &str = "confirms";

/// The mark that holds the time of a pull's last commit, until it has all the history that it was asked for.
pub const CATCHING_UP: &str = "catching_up";
/// A backfill that has committed nothing for this long has been given up.
const LONGEST_SILENCE: Duration = Duration::from_hours(3);

/// Starts the names of the transaction ids that are a pull's marks.
pub fn mark_prefix(pull: &str) -> String {
    format!("pull:{}:", digest([pull]))
}

/// `is_failing` says that the pull is still being tried, and that its failure is an incident.
pub(crate) fn is_catching_up(events: &Snapshot, pull: &str, is_failing: bool, now: Timestamp) -> Result<bool> {
    let last_commit = events.transaction_value(&(mark_prefix(pull) + CATCHING_UP))?;
    Ok(last_commit.is_some_and(|micros| is_failing || now < Timestamp::from_micros(micros) + LONGEST_SILENCE))
}
