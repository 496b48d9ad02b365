//! The signals that a resource calls for and lacks: pure functions of its runs and a time.

use std::time::Duration;

use crate::runs::{NoticeKind, Results, Run, Summary};
use crate::time::{HOUR, Timestamp};

/// A few tries in quick succession are not a schedule.
const SHORTEST_USUAL: Duration = HOUR;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub zombie_after: Duration,
    pub alert_after: u32,
    pub pause_after: u32,
    pub every: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { zombie_after: HOUR, alert_after: 3, pause_after: 5, every: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Signal {
    pub kind: Kind,
    /// When it became true, so that it does not depend on when a monitor ran.
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Kind {
    Zombie { run_id: Option<String>, silent_for: Duration },
    Streak { failures: u32 },
    AutoPaused { failures: u32 },
    Recovered,
    Stale { quiet_for: Duration },
}

impl Kind {
    pub(super) fn event_type(&self) -> &'static str {
        match self {
            Self::Zombie { .. } => "run.zombie",
            Self::Streak { .. } => "sync.consecutive_failures",
            Self::AutoPaused { .. } => "sync.auto_paused",
            Self::Recovered => "sync.recovered",
            Self::Stale { .. } => "resource.stale",
        }
    }
}

/// For an open run.
pub(super) fn zombie(run: &Run, limits: Limits, now: Timestamp) -> Option<Signal> {
    let (silent_for, at) = (limits.zombie_after, run.last_seen_at + limits.zombie_after);
    let is_dead = run.started_at.is_some() && !silent_for.is_zero() && at <= now;
    is_dead.then(|| Signal { kind: Kind::Zombie { run_id: run.run_id.clone(), silent_for }, at })
}

/// The signals other than zombies. `is_running` says whether a started run is still open.
pub(super) fn derive(
    summary: &Summary,
    results: &Results,
    is_running: bool,
    limits: Limits,
    now: Timestamp,
) -> Vec<Signal> {
    let successes = within(&results.successes, Timestamp::MIN, now);
    let mut signals = streaks(summary, results, limits, now);
    let mut streaks = summary.notices(NoticeKind::Streak);
    streaks.extend(signals.iter().filter(|signal| matches!(signal.kind, Kind::Streak { .. })).map(|signal| signal.at));
    streaks.retain(|streak| Some(*streak) > results.from);
    streaks.sort_unstable();
    let is_paused = summary.is_paused() || signals.iter().any(|signal| matches!(signal.kind, Kind::AutoPaused { .. }));
    signals.extend(recoveries(&streaks, successes, summary.notices(NoticeKind::Recovered)));
    if !is_paused && !is_running {
        signals.extend(stale(summary, limits, now));
    }
    signals
}

/// The times after `from`, up to and including `until`.
fn within(times: &[Timestamp], from: Timestamp, until: Timestamp) -> &[Timestamp] {
    let times = &times[..times.partition_point(|at| *at <= until)];
    &times[times.partition_point(|at| *at <= from)..]
}

/// Successes and resumes cut time into stretches. Each stretch gets each signal at most once,
/// so a late event that changes which failure was the third raises nothing new.
fn streaks(summary: &Summary, results: &Results, limits: Limits, now: Timestamp) -> Vec<Signal> {
    let from = results.from.unwrap_or(Timestamp::MIN);
    let mut cuts = vec![from, Timestamp::MAX];
    cuts.extend(within(&results.successes, from, now));
    cuts.extend(within(&summary.notices(NoticeKind::Resumed), from, now));
    cuts.sort_unstable();
    let failures = within(&results.failures, from, now);
    let (reported, paused) = (summary.notices(NoticeKind::Streak), summary.notices(NoticeKind::AutoPaused));

    let mut signals = Vec::new();
    for stretch in cuts.windows(2) {
        let (from, until) = (stretch[0], stretch[1]);
        // The time of the stretch's nth failure, unless the stretch has had its signal.
        let reached = |count: u32, raised: &[Timestamp]| {
            let at = within(failures, from, until).get(count.checked_sub(1)? as usize)?;
            within(raised, from, until).is_empty().then_some(*at)
        };
        if let Some(at) = reached(limits.alert_after, &reported) {
            signals.push(Signal { kind: Kind::Streak { failures: limits.alert_after }, at });
        }
        // Loading old history must not pause a resource that has worked since.
        if let Some(at) = reached(limits.pause_after, &paused).filter(|_| until == Timestamp::MAX) {
            signals.push(Signal { kind: Kind::AutoPaused { failures: limits.pause_after }, at });
        }
    }
    signals
}

/// The first success after each reported streak, unless a recovery has been reported since.
fn recoveries(streaks: &[Timestamp], successes: &[Timestamp], mut reported: Vec<Timestamp>) -> Vec<Signal> {
    let mut signals = Vec::new();
    for streak in streaks {
        let Some(&success) = successes.get(successes.partition_point(|at| at < streak)) else { break };
        let next_streak = within(streaks, success, Timestamp::MAX).first().copied().unwrap_or(Timestamp::MAX);
        let next_report = reported.partition_point(|at| at < streak);
        if reported.get(next_report).is_none_or(|at| *at >= next_streak) {
            reported.insert(next_report, success);
            signals.push(Signal { kind: Kind::Recovered, at: success });
        }
    }
    signals
}

fn stale(summary: &Summary, limits: Limits, now: Timestamp) -> Option<Signal> {
    let last_run_at = summary.last_run_at()?;
    let quiet_since = last_run_at.max(summary.last(NoticeKind::Resumed).unwrap_or(last_run_at));
    let usual = summary.usual_gaps().last().map(|longest| (*longest * 3 / 2).max(SHORTEST_USUAL));
    let quiet_for = limits.every.or(usual).filter(|interval| !interval.is_zero())?;
    let is_due = now > quiet_since + quiet_for && summary.last(NoticeKind::Stale) < Some(quiet_since);
    is_due.then(|| Signal { kind: Kind::Stale { quiet_for }, at: quiet_since + quiet_for })
}
