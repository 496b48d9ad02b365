//! The signals that a history calls for and lacks: a pure function of the facts and a time.

use super::history::{Fact, Kind, Run, runs};
use crate::time::MICROS_PER_SECOND;

/// How many gaps between runs make a habit, and how many of the latest are looked at.
const USUAL_GAPS: std::ops::RangeInclusive<usize> = 4..=10;
/// A few tries in quick succession are not a schedule.
const SHORTEST_USUAL: i64 = 3600 * MICROS_PER_SECOND;

/// Times are in microseconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub zombie_after: i64,
    pub alert_after: u32,
    pub pause_after: u32,
    pub every: Option<i64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { zombie_after: 3600 * MICROS_PER_SECOND, alert_after: 3, pause_after: 5, every: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Signal {
    pub kind: Kind,
    /// When it became true, so that it does not depend on when a monitor ran.
    pub at: i64,
    pub run: Option<String>,
    /// The failures or the microseconds that it took.
    pub measure: i64,
}

impl Signal {
    fn new(kind: Kind, at: i64, measure: i64) -> Self {
        Self { kind, at, run: None, measure }
    }

    pub(super) fn event_type(&self) -> &'static str {
        match self.kind {
            Kind::Zombie => "run.zombie",
            Kind::Streak => "sync.consecutive_failures",
            Kind::AutoPaused => "sync.auto_paused",
            Kind::Stale => "resource.stale",
            _ => "sync.recovered",
        }
    }
}

pub(super) fn derive(facts: &[Fact], limits: Limits, now: i64) -> Vec<Signal> {
    let mut runs = runs(facts.iter().filter(|fact| fact.at <= now || fact.kind == Kind::Zombie));
    let mut signals = Vec::new();
    for run in runs
        .iter_mut()
        .filter(|run| run.is_open() && limits.zombie_after > 0 && now - run.last_seen >= limits.zombie_after)
    {
        let at = *run.zombie.insert(run.last_seen + limits.zombie_after);
        signals.push(Signal { run: run.id.clone(), ..Signal::new(Kind::Zombie, at, limits.zombie_after) });
    }
    streaks(facts, &runs, limits, now, &mut signals);
    recoveries(facts, &runs, &mut signals);
    stale(facts, &runs, limits, now, &mut signals);
    signals
}

/// The times of the facts, and of the signals about to join them, of one kind.
fn times(facts: &[Fact], signals: &[Signal], kind: Kind) -> Vec<i64> {
    let known =
        facts.iter().map(|fact| (fact.kind, fact.at)).chain(signals.iter().map(|signal| (signal.kind, signal.at)));
    sorted(known.filter(|known| known.0 == kind).map(|known| known.1))
}

fn outcomes(runs: &[Run], kind: Kind) -> Vec<i64> {
    sorted(runs.iter().filter_map(Run::outcome).filter(|outcome| outcome.1 == kind).map(|outcome| outcome.0))
}

fn sorted(times: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    times
}

/// The times after `from`, up to and including `until`.
fn within(times: &[i64], from: i64, until: i64) -> &[i64] {
    &times[times.partition_point(|at| *at <= from)..times.partition_point(|at| *at <= until)]
}

/// Successes and resumes cut time into stretches. Each stretch gets each signal at most once,
/// so a late event that changes which failure was the third raises nothing new.
fn streaks(facts: &[Fact], runs: &[Run], limits: Limits, now: i64, signals: &mut Vec<Signal>) {
    let resumes = times(facts, &[], Kind::Resumed).into_iter().filter(|at| *at <= now);
    let cuts = sorted(outcomes(runs, Kind::Completed).into_iter().chain(resumes).chain([i64::MIN, i64::MAX]));
    let failures = outcomes(runs, Kind::Failed);
    for (kind, threshold) in [(Kind::Streak, limits.alert_after), (Kind::AutoPaused, limits.pause_after)] {
        let raised = times(facts, &[], kind);
        for stretch in cuts.windows(2) {
            let (from, until) = (stretch[0], stretch[1]);
            // Loading old history must not pause a resource that has worked since.
            let is_due = kind == Kind::Streak || until == i64::MAX;
            let crossed =
                (threshold as usize).checked_sub(1).and_then(|index| within(&failures, from, until).get(index));
            if let Some(&at) = crossed.filter(|_| is_due && within(&raised, from, until).is_empty()) {
                signals.push(Signal::new(kind, at, threshold.into()));
            }
        }
    }
}

/// The first success after a streak was reported, unless a recovery has been reported since.
fn recoveries(facts: &[Fact], runs: &[Run], signals: &mut Vec<Signal>) {
    let (streaks, successes) = (times(facts, signals, Kind::Streak), outcomes(runs, Kind::Completed));
    for &streak in &streaks {
        let Some(&success) = within(&successes, streak - 1, i64::MAX).first() else { break };
        let next_streak = within(&streaks, success, i64::MAX).first().map_or(i64::MAX, |next| next - 1);
        if within(&times(facts, signals, Kind::Recovered), streak - 1, next_streak).is_empty() {
            signals.push(Signal::new(Kind::Recovered, success, 0));
        }
    }
}

fn stale(facts: &[Fact], runs: &[Run], limits: Limits, now: i64, signals: &mut Vec<Signal>) {
    let last = |kind| times(facts, signals, kind).last().copied();
    let is_paused = last(Kind::Paused).max(last(Kind::AutoPaused)) > last(Kind::Resumed);
    let Some(last_run) = runs.iter().filter_map(|run| Some(run.outcome()?.0)).max() else { return };
    let quiet_since = last_run.max(last(Kind::Resumed).unwrap_or(i64::MIN));

    let starts = sorted(runs.iter().map(|run| run.start.unwrap_or(run.last_seen)));
    let gaps: Vec<i64> = starts.windows(2).rev().take(*USUAL_GAPS.end()).map(|pair| pair[1] - pair[0]).collect();
    let usual = gaps
        .iter()
        .max()
        .filter(|_| USUAL_GAPS.contains(&gaps.len()))
        .map(|longest| (longest + longest / 2).max(SHORTEST_USUAL));
    let Some(interval) = limits.every.or(usual).filter(|interval| *interval > 0) else { return };
    if now - quiet_since > interval
        && !is_paused
        && !runs.iter().any(Run::is_open)
        && last(Kind::Stale) < Some(quiet_since)
    {
        signals.push(Signal::new(Kind::Stale, quiet_since + interval, interval));
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    const HOUR: i64 = 3600 * MICROS_PER_SECOND;

    /// Facts an hour apart, none with a run id, and the signals at an hour after them all.
    fn signals_of(kinds: &[Kind], now: i64, every: Option<i64>) -> Vec<(Kind, i64)> {
        let facts: Vec<Fact> =
            kinds.iter().zip(0..).map(|(&kind, hour)| Fact { at: hour * HOUR, kind, run: None }).collect();
        derive(&facts, Limits { every, ..Limits::default() }, now * HOUR)
            .iter()
            .map(|signal| (signal.kind, signal.at / HOUR))
            .collect()
    }

    #[test]
    fn each_history_calls_for_its_signals() {
        type Case<'a> = (&'a [Kind], i64, &'a [(Kind, i64)]);
        let cases: [Case; 11] = [
            (&[Start], 0, &[]),
            (&[Start, Alive], 2, &[(Zombie, 2)]),
            (&[Start, Zombie], 9, &[]),
            (&[Failed, Failed, Start], 3, &[(Zombie, 3), (Streak, 3)]),
            (&[Failed, Cancelled, Failed, Failed], 3, &[(Streak, 3)]),
            (&[Failed, Failed, Failed, Streak, Completed], 4, &[(Recovered, 4)]),
            (&[Failed, Failed, Resumed, Failed], 3, &[]),
            (&[Failed; 5], 99, &[(Streak, 2), (AutoPaused, 4)]),
            (&[Failed, Failed, Failed, Failed, Failed, Completed], 5, &[(Streak, 2), (Recovered, 5)]),
            (&[Completed; 5], 6, &[(Stale, 5)]),
            (&[Completed, Completed, Completed, Completed, Completed, Stale], 99, &[]),
        ];
        for (kinds, now, expected) in cases {
            assert_eq!(signals_of(kinds, now, None), expected, "{kinds:?}");
        }
    }

    #[test]
    fn a_declared_interval_needs_only_one_run() {
        assert_eq!(signals_of(&[Completed], 24, Some(24 * HOUR)), []);
        assert_eq!(signals_of(&[Completed], 25, Some(24 * HOUR)), [(Stale, 24)]);
    }
}
