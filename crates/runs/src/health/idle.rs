//! When a resource is idle: it is well, nothing is expected of it, and so no pass needs its summary. No I/O.

use std::time::Duration;

use runlog_core::time::{DAY, Timestamp, WEEK};

use super::summary::Summary;
use crate::facts::details::Timetable;
use crate::facts::notice::NoticeKind;

/// Nothing is learned from runs older than this.
pub(crate) const MAX_RUN_AGE: Duration = Duration::from_hours(8 * 7 * 24);

/// Whether the summary is looked for only among those that are not idle, as a pause is.
pub(super) fn holds_state(summary: &Summary) -> bool {
    let kinds =
        [NoticeKind::Paused, NoticeKind::AutoPaused, NoticeKind::Resumed, NoticeKind::Muted, NoticeKind::Firing];
    summary.imported.is_some()
        || summary.latest.broken.is_some()
        || kinds.iter().any(|kind| summary.last(*kind).is_some())
}

/// The time from which the resource is idle, unless it gets more events or the settings expect something of it.
pub(super) fn from(summary: &Summary) -> Option<Timestamp> {
    if let Some(incident) = summary.incident.latest() {
        return Some(Timestamp::from(incident.resolved_at?) + DAY);
    }
    if summary.latest.description.is_some() || summary.latest.nodes.is_some() || summary.runs.has_open_runs() {
        return None;
    }
    if summary.is_retired() {
        return Some(Timestamp::default());
    }
    let is_in_trouble = summary.is_failing()
        || summary.stuck().is_some()
        || summary.blocked().is_some()
        || summary.stale().is_some()
        || summary.late().is_some()
        || summary.awaits_retry_since().is_some()
        || summary.anomaly().is_some();
    let is_scheduled = summary.links.timetable.as_ref().is_some_and(|latest| latest.value != Timetable::Other);
    if is_in_trouble || is_scheduled || summary.links.is_test || !summary.runs.steady_gaps().is_empty() {
        return None;
    }
    let has_streaks = !summary.runs.failures.is_empty() || !summary.runs.cancellations.is_empty();
    let needed_for = match () {
        () if summary.runs.may_have_rhythm() => MAX_RUN_AGE,
        // Trouble may yet pass through it, or its streaks may not have been judged.
        () if !summary.links.is_empty() || has_streaks => WEEK + DAY,
        () => Duration::ZERO,
    };
    let backfill = summary.last_failed_backfill().map(|failure| failure.at + WEEK);
    Some(summary.last_run_at().map(|at| at + needed_for).max(backfill).unwrap_or_default())
}
