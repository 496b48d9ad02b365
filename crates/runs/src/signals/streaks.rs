//! Failure streaks, automatic pauses and recoveries. No I/O.

use runlog_core::time::Timestamp;

use super::pass_time::PassTime;
use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::facts::notice::NoticeKind;
use crate::health::latest_notices::PausedBy;
use crate::health::runs_summary::OutcomeTimes;
use crate::health::summary::Summary;

/// The signals that a resource's outcomes call for and that have not been raised yet.
pub(crate) fn derive(
    summary: &Summary,
    results: &OutcomeTimes,
    declared: &Declared<'_>,
    time: PassTime,
) -> Vec<Signal> {
    let now = time.now;
    let successes = within(&results.successes, Timestamp::MIN, now);
    let mut signals = streaks(summary, results, declared, now);
    let mut streaks = summary.notices(NoticeKind::Streak);
    streaks.extend(
        signals
            .iter()
            .filter(|signal| matches!(signal.kind, SignalKind::Streak { .. } | SignalKind::Cancellations { .. }))
            .map(|signal| signal.at),
    );
    streaks.retain(|streak| Some(*streak) > results.from);
    streaks.sort_unstable();
    signals.extend(recoveries(&streaks, successes, summary.notices(NoticeKind::Recovered)));
    if let Some(paused_at) = summary.last(NoticeKind::AutoPaused).filter(|_| summary.is_auto_paused()) {
        if let Some(&at) = within(successes, paused_at, now).first() {
            signals.push(Signal { kind: SignalKind::AutoResumed, at });
        } else if declared.pause_after == 0 && summary.auto_paused_by() != Some(PausedBy::OtherTool) {
            signals.push(Signal { kind: SignalKind::PauseTurnedOff, at: time.date().max(paused_at.next()) });
        }
    }
    signals
}

/// The times after `from`, up to and including `until`.
fn within(times: &[Timestamp], from: Timestamp, until: Timestamp) -> &[Timestamp] {
    let times = &times[..times.partition_point(|at| *at <= until)];
    &times[times.partition_point(|at| *at <= from)..]
}

/// Finds streak and automatic pause signals. Successes divide time into stretches. Each stretch gets each signal at most
/// once, so a late event that changes which failure was the third raises nothing new.
fn streaks(summary: &Summary, results: &OutcomeTimes, declared: &Declared<'_>, now: Timestamp) -> Vec<Signal> {
    let from = results.from.unwrap_or(Timestamp::MIN);
    let cuts = [&[from], within(&results.successes, from, now), &[Timestamp::MAX]].concat();
    let nth = |times: &[Timestamp], count: u32, from, until: Timestamp| {
        within(times, from, until.min(now)).get(count.checked_sub(1)? as usize).copied()
    };

    let (mut signals, reported, count) = (Vec::new(), summary.notices(NoticeKind::Streak), declared.alert_after);
    for stretch in cuts.windows(2).filter(|stretch| within(&reported, stretch[0], stretch[1]).is_empty()) {
        let signal = |times, kind| Some(Signal { kind, at: nth(times, count, stretch[0], stretch[1])? });
        let failed = signal(&results.failures, SignalKind::Streak { failures: count });
        let cancelled = signal(&results.cancellations, SignalKind::Cancellations { count });
        signals.extend(failed.into_iter().chain(cancelled).min_by_key(|signal| signal.at));
    }

    // Loading old history must not pause a resource that has succeeded since. Nor is a job paused if it never checks
    // for pauses. A resume starts the count afresh.
    let resumed_at = within(&summary.notices(NoticeKind::Resumed), from, now).last().copied();
    let fresh_at = cuts[cuts.len() - 2].max(resumed_at.unwrap_or(from));
    if summary.obeys_pauses() && summary.last(NoticeKind::AutoPaused) <= Some(fresh_at) {
        let at = nth(&results.failures, declared.pause_after, fresh_at, now);
        signals.extend(at.map(|at| Signal { kind: SignalKind::AutoPaused { failures: declared.pause_after }, at }));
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
            signals.push(Signal { kind: SignalKind::Recovered, at: success });
        }
    }
    signals
}
