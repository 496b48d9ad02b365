//! When a job that has no declared schedule usually starts. No I/O.
//!
//! All times here are read off the job's wall clock, as if that were UTC.

use std::time::Duration;

use chrono::{Datelike, Weekday};
use runlog_core::time::{DAY, HOUR, Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use super::week::{HOURS, hour_of_week, median, next_hour};

/// Two weeks agree if their runs began within this time of each other. It allows for a one-hour clock change.
const AGREEMENT: Duration = Duration::from_mins(75);
/// The most by which a run can start early and still count as the run that was due.
const LONGEST_SLACK: Duration = Duration::from_hours(3);
const SHORTEST_GRACE: Duration = Duration::from_mins(30);
/// Up to this many late runs in the history are ignored as outliers. More than that lengthen the grace period.
const MAX_OUTLIERS: usize = 3;

/// A job with a ragged rhythm is due after this many times its longest gap, if it has this many gaps.
const TIMES_LONGEST_GAP: u32 = 3;
const FEWEST_RAGGED_GAPS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Rhythm {
    pattern: StartPattern,
    /// The median time between starts.
    gap: Duration,
    /// How late runs start, ignoring the worst [`MAX_OUTLIERS`].
    habit: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum StartPattern {
    /// For each hour of the week, the minutes until the next start. `None` where the weeks disagree.
    Weekly(Vec<Option<u16>>),
    /// The job runs at a fixed interval, day and night. It is due on a Saturday or Sunday only if it has run on one.
    Steady { longest_gap: Duration, on_saturday: bool, on_sunday: bool },
    /// The job runs often, at no set times.
    Ragged { longest_gap: Duration },
}

impl Rhythm {
    /// Learns from start times in ascending order. `None` if they follow no pattern.
    pub(super) fn learn(starts: &[Timestamp]) -> Option<Self> {
        let gaps: Vec<Duration> = starts.windows(2).map(|pair| pair[1].since(pair[0])).collect();
        let gap = median(gaps.clone())?;
        let pattern = weekly(starts).or_else(|| steady(starts, &gaps, gap)).or_else(|| ragged(&gaps))?;
        let mut rhythm = Self { pattern, gap, habit: Duration::ZERO };
        let late_by = |pair: &[Timestamp]| Some(pair[1].since(rhythm.due_after(pair[0], pair[0], true)?));
        let mut lateness: Vec<Duration> = starts.windows(2).filter_map(late_by).collect();
        lateness.sort_unstable();
        rhythm.habit = lateness.iter().rev().nth(MAX_OUTLIERS).copied().unwrap_or_default();
        Some(rhythm)
    }

    /// A fixed interval, for a job that runs too seldom to have a learned rhythm.
    pub(crate) fn every(gap: Duration) -> Self {
        let pattern = StartPattern::Steady { longest_gap: gap, on_saturday: true, on_sunday: true };
        Self { pattern, gap, habit: Duration::ZERO }
    }

    pub(crate) fn grace(&self) -> Duration {
        (self.gap / 24).max(SHORTEST_GRACE) + 2 * self.habit
    }

    /// The time by which the next run has usually started, after one that began at `began` and was last seen at `last`.
    /// With `may_shift`, the job may have moved by an hour either way.
    pub(super) fn due_after(&self, began: Timestamp, last: Timestamp, may_shift: bool) -> Option<Timestamp> {
        let due = self.unshifted(began, last)?;
        if !may_shift {
            return Some(due);
        }
        let later = self.unshifted(began - HOUR, last - HOUR)? + HOUR;
        let earlier = self.unshifted(began + HOUR, last + HOUR)? - HOUR;
        let longer = if matches!(self.pattern, StartPattern::Steady { .. }) { due + HOUR } else { due };
        Some(longer.max(later).max(earlier))
    }

    fn unshifted(&self, began: Timestamp, last: Timestamp) -> Option<Timestamp> {
        match &self.pattern {
            StartPattern::Weekly(waits) => {
                let from = next_hour(last.max(began + (self.gap / 3).min(LONGEST_SLACK)));
                let due = |hour: Timestamp| Some(hour + Duration::from_mins(waits[hour_of_week(hour)]?.into()));
                (0..HOURS as u32).find_map(|hours| due(from + hours * HOUR))
            }
            StartPattern::Steady { longest_gap, on_saturday, on_sunday } => {
                let rests = |due: &Timestamp| match due.day().date().weekday() {
                    Weekday::Sat => !on_saturday,
                    Weekday::Sun => !on_sunday,
                    _ => false,
                };
                // If a run lasted longer than the interval, the next is due a whole interval after its end.
                let due = if last < began + *longest_gap { began } else { last } + *longest_gap;
                (0..3).map(|days| due + days * DAY).find(|due| !rests(due))
            }
            StartPattern::Ragged { longest_gap } => Some(last + TIMES_LONGEST_GAP * *longest_gap),
        }
    }
}

/// `None` unless the weeks agree at most hours.
fn weekly(starts: &[Timestamp]) -> Option<StartPattern> {
    let mut waits: Vec<Vec<Duration>> = vec![Vec::new(); HOURS];
    let mut hour = next_hour(*starts.first()?);
    for start in starts {
        while hour <= *start {
            waits[hour_of_week(hour)].push(start.since(hour));
            hour = hour + HOUR;
        }
    }
    let agreed: Vec<Option<u16>> = waits.iter().map(|waits| agreed_wait(waits)).collect();
    (5 * agreed.iter().flatten().count() >= 4 * HOURS).then_some(StartPattern::Weekly(agreed))
}

/// The longest of the waits near the median, if two in three weeks have one.
fn agreed_wait(waits: &[Duration]) -> Option<u16> {
    let middle = median(waits.to_vec()).filter(|middle| *middle <= WEEK + AGREEMENT)?;
    let near: Vec<&Duration> = waits.iter().filter(|wait| wait.abs_diff(middle) <= AGREEMENT).collect();
    let is_agreed = near.len() >= 2 && 3 * near.len() >= 2 * waits.len();
    near.into_iter().max().filter(|_| is_agreed).map(|wait| wait.as_secs().div_ceil(60) as u16)
}

/// `None` unless gaps near the median fill most of a history of a day or more.
fn steady(starts: &[Timestamp], gaps: &[Duration], gap: Duration) -> Option<StartPattern> {
    let whole: Duration = gaps.iter().sum();
    let near: Vec<Duration> = gaps.iter().copied().filter(|other| other.abs_diff(gap) <= gap / 4).collect();
    if near.len() < 4 || whole < DAY || near.iter().sum::<Duration>() < whole.mul_f64(0.85) {
        return None;
    }
    // A job that runs less often than daily can be due on any day of the week.
    let has_run_on = |day| gap > DAY + HOUR || starts.iter().any(|start| start.day().date().weekday() == day);
    Some(StartPattern::Steady {
        longest_gap: near.into_iter().max()?,
        on_saturday: has_run_on(Weekday::Sat),
        on_sunday: has_run_on(Weekday::Sun),
    })
}

/// `None` unless the history is long enough to hold a weekend.
fn ragged(gaps: &[Duration]) -> Option<StartPattern> {
    let is_enough = gaps.len() >= FEWEST_RAGGED_GAPS && gaps.iter().sum::<Duration>() >= WEEK;
    Some(StartPattern::Ragged { longest_gap: *gaps.iter().max().filter(|_| is_enough)? })
}
