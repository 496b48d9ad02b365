//! When a job that has no declared schedule usually starts. No I/O.
//!
//! All times here are read off the job's wall clock, as if that were UTC.

use std::time::Duration;

use chrono::{Datelike, Weekday};
use runlog_core::time::{DAY, HOUR, Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use super::week::{HOURS, hour_of_week, median, next_hour};

/// Weeks agree if their runs began this near each other. It is more than a clock change.
const AGREEMENT: Duration = Duration::from_mins(75);
/// A run this soon after the last may be the same one, come early.
const LONGEST_SLACK: Duration = Duration::from_hours(3);
const SHORTEST_GRACE: Duration = Duration::from_mins(30);
/// So many late runs in the history are incidents. More are a habit.
const INCIDENTS: usize = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Rhythm {
    pattern: Pattern,
    /// The median time between starts.
    gap: Duration,
    /// How late it often is.
    habit: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Pattern {
    /// For each hour of the week, the minutes until the next start. `None` where the weeks disagree.
    Weekly(Vec<Option<u16>>),
    /// It runs at one pace, by night too. On a Saturday or Sunday it is due only if it has run on one.
    Steady { longest_gap: Duration, on_saturday: bool, on_sunday: bool },
}

impl Rhythm {
    /// From starts in order. `None` if they have no rhythm.
    pub(super) fn learn(starts: &[Timestamp]) -> Option<Self> {
        let gaps: Vec<Duration> = starts.windows(2).map(|pair| pair[1].since(pair[0])).collect();
        let gap = median(gaps.clone())?;
        let pattern = weekly(starts).or_else(|| steady(starts, &gaps, gap))?;
        let mut rhythm = Self { pattern, gap, habit: Duration::ZERO };
        let late_by = |pair: &[Timestamp]| Some(pair[1].since(rhythm.due_after(pair[0], pair[0], true)?));
        let mut lateness: Vec<Duration> = starts.windows(2).filter_map(late_by).collect();
        lateness.sort_unstable();
        rhythm.habit = lateness.iter().rev().nth(INCIDENTS).copied().unwrap_or_default();
        Some(rhythm)
    }

    /// Of a job that runs too seldom for the weeks that are learned from.
    pub(crate) fn every(gap: Duration) -> Self {
        let pattern = Pattern::Steady { longest_gap: gap, on_saturday: true, on_sunday: true };
        Self { pattern, gap, habit: Duration::ZERO }
    }

    pub(crate) fn grace(&self) -> Duration {
        (self.gap / 24).max(SHORTEST_GRACE) + 2 * self.habit
    }

    /// By when a run usually has started, after one that began at `began` and was last heard of at `last`.
    /// With `may_shift`, the job may have moved by an hour either way.
    pub(super) fn due_after(&self, began: Timestamp, last: Timestamp, may_shift: bool) -> Option<Timestamp> {
        let due = self.unshifted(began, last)?;
        if !may_shift {
            return Some(due);
        }
        let later = self.unshifted(began - HOUR, last - HOUR)? + HOUR;
        let earlier = self.unshifted(began + HOUR, last + HOUR)? - HOUR;
        let longer = if matches!(self.pattern, Pattern::Steady { .. }) { due + HOUR } else { due };
        Some(longer.max(later).max(earlier))
    }

    fn unshifted(&self, began: Timestamp, last: Timestamp) -> Option<Timestamp> {
        match &self.pattern {
            Pattern::Weekly(waits) => {
                let from = next_hour(last.max(began + (self.gap / 3).min(LONGEST_SLACK)));
                let due = |hour: Timestamp| Some(hour + Duration::from_mins(waits[hour_of_week(hour)]?.into()));
                (0..HOURS as u32).find_map(|hours| due(from + hours * HOUR))
            }
            Pattern::Steady { longest_gap, on_saturday, on_sunday } => {
                let rests = |due: &Timestamp| match due.day().date().weekday() {
                    Weekday::Sat => !on_saturday,
                    Weekday::Sun => !on_sunday,
                    _ => false,
                };
                // A run that overran its turn has the next one due a whole gap after its end.
                let due = if last < began + *longest_gap { began } else { last } + *longest_gap;
                (0..3).map(|days| due + days * DAY).find(|due| !rests(due))
            }
        }
    }
}

/// `None` unless the weeks agree at most hours.
fn weekly(starts: &[Timestamp]) -> Option<Pattern> {
    let mut waits: Vec<Vec<Duration>> = vec![Vec::new(); HOURS];
    let mut hour = next_hour(*starts.first()?);
    for start in starts {
        while hour <= *start {
            waits[hour_of_week(hour)].push(start.since(hour));
            hour = hour + HOUR;
        }
    }
    let agreed: Vec<Option<u16>> = waits.iter().map(|waits| agreed_wait(waits)).collect();
    (5 * agreed.iter().flatten().count() >= 4 * HOURS).then_some(Pattern::Weekly(agreed))
}

/// The longest of the waits near the median, if two in three weeks have one.
fn agreed_wait(waits: &[Duration]) -> Option<u16> {
    let middle = median(waits.to_vec()).filter(|middle| *middle <= WEEK + AGREEMENT)?;
    let near: Vec<&Duration> = waits.iter().filter(|wait| wait.abs_diff(middle) <= AGREEMENT).collect();
    let is_agreed = near.len() >= 2 && 3 * near.len() >= 2 * waits.len();
    near.into_iter().max().filter(|_| is_agreed).map(|wait| wait.as_secs().div_ceil(60) as u16)
}

/// `None` unless gaps near the median fill most of a history of a day or more.
fn steady(starts: &[Timestamp], gaps: &[Duration], gap: Duration) -> Option<Pattern> {
    let whole: Duration = gaps.iter().sum();
    let near: Vec<Duration> = gaps.iter().copied().filter(|other| other.abs_diff(gap) <= gap / 4).collect();
    if near.len() < 4 || whole < DAY || near.iter().sum::<Duration>() < whole.mul_f64(0.85) {
        return None;
    }
    // A job that runs less than daily takes no notice of weekdays.
    let has_run_on = |day| gap > DAY + HOUR || starts.iter().any(|start| start.day().date().weekday() == day);
    Some(Pattern::Steady {
        longest_gap: near.into_iter().max()?,
        on_saturday: has_run_on(Weekday::Sat),
        on_sunday: has_run_on(Weekday::Sun),
    })
}
