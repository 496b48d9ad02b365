//! Runs that were due and have not started, and runs that have gone silent. No I/O.

use std::time::Duration;

use runlog_core::text::lasting;
use runlog_core::time::{HOUR, Timestamp, WEEK};

use super::baselines::{Baseline, MAX_RUN_AGE};
use super::rhythm::Rhythm;
use super::signal::{Signal, SignalKind};
use crate::declared::{Declared, Due};
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;
use crate::model::run::Run;
use crate::schedule::clocks_changed;

const SCHEDULE_GRACE: Duration = Duration::from_mins(30);
/// The silence after which a run is a zombie, if it sends no heartbeats and its resource has no completed run.
const SILENT_WITHOUT_HISTORY: Duration = Duration::from_hours(12);

/// Whether a recent clock change may have moved a job with no declared time zone by an hour, before its history shows
/// the move.
pub(super) fn may_shift(declared: &Declared<'_>, time: Timestamp) -> bool {
    declared.time_zone.is_none() && clocks_changed(time, 4 * WEEK)
}

/// The zombie signal for an open run, if it has been silent for too long.
pub(crate) fn zombie(
    run: &Run,
    summary: &Summary,
    declared: &Declared<'_>,
    baseline: Option<&Baseline>,
    now: Timestamp,
) -> Option<Signal> {
    let sends_heartbeats = summary.obeys_pauses() || summary.last_heartbeat_at >= Some(run.started_at?);
    let silent_for = match (declared.zombie_after, baseline.and_then(|baseline| baseline.longest_run)) {
        (Some(limit), _) => limit,
        _ if sends_heartbeats => HOUR,
        _ if summary.is_streaming(run) => return None,
        // Without heartbeats silence proves nothing, so the run gets all the time that the settings allow it.
        (None, longest) => longest
            .map_or(SILENT_WITHOUT_HISTORY, |longest| (2 * longest).max(HOUR))
            .max(declared.max_runtime.unwrap_or_default()),
    };
    if silent_for.is_zero() {
        return None;
    }
    // Whatever the settings say, a run is not dead before it has missed a heartbeat of its own.
    let silent_for = silent_for.max(2 * summary.rare_heartbeats.interval_of(run).unwrap_or_default());
    let at = run.last_seen_at + silent_for;
    (run.started_at.is_some() && at <= now)
        .then(|| Signal { kind: SignalKind::Zombie { run_id: run.run_id.clone(), silent_for }, at })
}

/// The stale signal for a resource that is neither running nor paused, if a run is overdue. `first_event_at` is the
/// time of the earliest event in the store.
pub(crate) fn stale(
    summary: &Summary,
    declared: &Declared<'_>,
    baseline: Option<&Baseline>,
    first_event_at: Timestamp,
    now: Timestamp,
) -> Option<Signal> {
    let (last_run_at, reported_at) = (summary.last_run_at(), summary.last(NoticeKind::Stale));
    let resumed_at = summary.counts_from(NoticeKind::Resumed);
    if summary.is_stale() && reported_at > resumed_at {
        return None;
    }
    let missed = match last_run_at.max(resumed_at) {
        Some(last) => {
            let began = summary.last_began_at().max(resumed_at).unwrap_or(last);
            after_run(summary, declared, baseline, began, last, now)?
        }
        None => without_runs(declared, first_event_at, now)?,
    };
    let lag = baseline.and_then(|baseline| baseline.lag).filter(|_| declared.due.is_none()).unwrap_or_default();
    let deadline = missed.due_at + declared.grace.unwrap_or(missed.grace + lag);
    if now <= deadline {
        return None;
    }
    let zone = declared.zone();
    let seen = last_run_at.map_or("has never run".to_owned(), |at| format!("no run since {}", zone.spell(at)));
    let expected = match declared.due {
        Some(Due::Every(every)) => format!("one is expected every {}", lasting(every)),
        Some(_) => format!("its schedule had one due on {}", zone.spell(missed.due_at)),
        None => format!("one has usually started by {}", zone.spell(missed.due_at)),
    };
    let kind = SignalKind::Stale { last_run_at, due_at: missed.due_at, message: format!("{seen}; {expected}") };
    Some(Signal { kind, at: reported_at.map_or(deadline, |last| deadline.max(last.next())) })
}

struct ExpectedRun {
    due_at: Timestamp,
    /// Applies unless the settings declare a grace period.
    grace: Duration,
}

fn after_run(
    summary: &Summary,
    declared: &Declared<'_>,
    baseline: Option<&Baseline>,
    began: Timestamp,
    last: Timestamp,
    now: Timestamp,
) -> Option<ExpectedRun> {
    if let Some(due) = declared.due {
        let grace = if matches!(due, Due::On(_)) { SCHEDULE_GRACE } else { Duration::ZERO };
        return Some(ExpectedRun { due_at: declared.next_due(began, last)?, grace });
    }
    // A baseline does not cover a monthly job, or one that stopped long ago. For those, use the summary's gaps.
    let seldom = || summary.steady_gaps().pop().filter(|gap| *gap > WEEK || now.since(last) > MAX_RUN_AGE - WEEK);
    let learned = baseline.and_then(|baseline| baseline.rhythm.as_ref());
    let of_gaps = learned.is_none().then(seldom).flatten().map(Rhythm::every);
    let (rhythm, zone) = (learned.or(of_gaps.as_ref())?, declared.zone());
    let next = |after: Timestamp| {
        let began = if after == last { began } else { after };
        let may_shift = may_shift(declared, now);
        Some(zone.instant_of(rhythm.due_after(zone.wall_time(began), zone.wall_time(after), may_shift)?))
    };
    Some(ExpectedRun { due_at: declared.next_working(last, next)?, grace: rhythm.grace() })
}

/// The expected run of a resource that has never run. It is the latest that was due, so that the signal is recent
/// enough to be announced. No run is due before the store's first event.
fn without_runs(declared: &Declared<'_>, first_event_at: Timestamp, now: Timestamp) -> Option<ExpectedRun> {
    let (due_at, grace) = match declared.due? {
        Due::On(schedule) => {
            let latest = now - declared.grace.unwrap_or(SCHEDULE_GRACE);
            (schedule.last_by(latest, declared.zone())?, SCHEDULE_GRACE)
        }
        Due::Every(every) => {
            ((first_event_at + every).max(now - HOUR - declared.grace.unwrap_or_default()), Duration::ZERO)
        }
        Due::Never => return None,
    };
    (due_at >= first_event_at && !declared.is_holiday(due_at)).then_some(ExpectedRun { due_at, grace })
}
