//! What a resource's runs usually measure at each hour of the week. No I/O.
//!
//! Values are compared as ratios, so they are kept as logarithms. Times are read off the job's wall clock.

use itertools::Itertools;
use runlog_core::time::{Day, Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use super::week::{HOURS, hour_of_week, is_weekend, median};

/// A hundredth of a natural logarithm: about one per cent.
type Level = i16;

/// Less than double or half is never odd.
const DOUBLE: f64 = 69.3;
/// How many standard deviations are odd, given a long history.
const DEVIATIONS: f64 = 4.5;
/// So many odd stretches in the history are incidents. More are a habit.
const INCIDENTS: usize = 3;
const FEWEST_RUNS: usize = 5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Usual {
    /// For each hour of the week.
    typical: Vec<Option<Level>>,
    /// The standard deviation around it, as the upper quartile gives it.
    deviation: f64,
    /// How far below and above it is odd.
    below: f64,
    above: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Judgement {
    Usual,
    /// There is nothing to compare it with, or it is near the limit.
    Unsure,
    /// With the range that most runs are in.
    Odd {
        low: f64,
        high: f64,
    },
}

#[derive(Clone, Copy)]
struct Point {
    hour: usize,
    day: Day,
    weeks_ago: usize,
    level: Level,
}

fn level(value: f64) -> Level {
    (value.ln_1p() * 100.0).round() as Level
}

fn value(level: f64) -> f64 {
    (level / 100.0).exp_m1().max(0.0)
}

impl Usual {
    /// From values in order of time. `None` if there are too few.
    pub(super) fn learn(history: &[(Timestamp, f64)]) -> Option<Self> {
        let (end, _) = *history.last()?;
        let point = |&(at, value): &(Timestamp, f64)| Point {
            hour: hour_of_week(at),
            day: at.day(),
            weeks_ago: (end.since(at).as_secs() / WEEK.as_secs()) as usize,
            level: level(value),
        };
        let mut points: Vec<Point> = history.iter().map(point).collect();
        remove_drift(&mut points);
        let typical = typical_levels(&points);
        let offs: Vec<Level> = points.iter().filter_map(|point| Some(point.level - typical[point.hour]?)).collect();
        if offs.len() < FEWEST_RUNS {
            return None;
        }
        let upper_quartile = offs.iter().map(|off| off.abs()).sorted_unstable().nth(offs.len() * 3 / 4)?;
        let deviation = f64::from(upper_quartile) / 1.15;
        // A short history makes both the typical value and the deviation less sure.
        let limit = (deviation * DEVIATIONS * (1.0 + 3.0 / (offs.len() as f64).sqrt())).max(DOUBLE);
        let [below, above] = [-1.0, 1.0].map(|sign| habitual(offs.iter().map(|off| sign * f64::from(*off)), limit));
        Some(Self { typical, deviation, below, above })
    }

    /// With `may_shift`, the job may have moved by an hour either way.
    pub(super) fn judge(&self, at: Timestamp, measured: f64, may_shift: bool) -> Judgement {
        let hour = hour_of_week(at);
        let mut typical = Vec::from_iter(self.typical[hour]);
        if may_shift || typical.is_empty() {
            typical.extend([HOURS - 1, 1].iter().filter_map(|step| self.typical[(hour + step) % HOURS]));
        }
        let Some((least, most)) = typical.into_iter().map(f64::from).minmax().into_option() else {
            return Judgement::Unsure;
        };
        let level = f64::from(level(measured));
        let share_of_limit = ((least - level) / self.below).max((level - most) / self.above);
        if share_of_limit > 1.0 {
            let [low, high] = self.range(least, most);
            Judgement::Odd { low, high }
        } else if share_of_limit > 0.6 {
            Judgement::Unsure
        } else {
            Judgement::Usual
        }
    }

    /// The range that most runs are in, for each hour of the week.
    pub(super) fn ranges(&self) -> Vec<Option<[f64; 2]>> {
        self.typical.iter().map(|typical| typical.map(|level| self.range(level.into(), level.into()))).collect()
    }

    fn range(&self, least: f64, most: f64) -> [f64; 2] {
        [value(least - 2.0 * self.deviation), value(most + 2.0 * self.deviation)]
    }
}

/// Moves each week to the level of the last three. So growth is followed, and one odd week is not.
fn remove_drift(points: &mut [Point]) {
    let typical = typical_levels(points);
    let mut offs: Vec<Vec<Level>> = vec![Vec::new(); points.iter().map(|point| point.weeks_ago + 1).max().unwrap_or(0)];
    for point in points.iter() {
        offs[point.weeks_ago].extend(typical[point.hour].map(|typical| point.level - typical));
    }
    let week_level = |offs: Vec<Level>| if offs.len() < FEWEST_RUNS { None } else { median(offs) };
    let weeks: Vec<Option<Level>> = offs.into_iter().map(week_level).collect();
    let recent: Vec<Level> = weeks.iter().flatten().take(3).copied().collect();
    let Some(now) = median(recent.clone()).filter(|_| recent.len() == 3) else { return };
    for point in points {
        point.level += now - weeks[point.weeks_ago].unwrap_or(0);
    }
}

/// The median of each hour of the week. An hour with too few runs borrows from the same hour on like days,
/// and a job that keeps no hours has one value for weekdays and one for weekends.
fn typical_levels(points: &[Point]) -> Vec<Option<Level>> {
    let medians = |group: fn(usize) -> usize, runs: usize, days: usize| {
        let mut groups: Vec<Vec<&Point>> = vec![Vec::new(); HOURS];
        for point in points {
            groups[group(point.hour)].push(point);
        }
        let of_group = |points: Vec<&Point>| {
            let is_enough = points.len() >= runs && points.iter().map(|point| point.day).dedup().count() >= days;
            if is_enough { median(points.iter().map(|point| point.level).collect()) } else { None }
        };
        let of_groups: Vec<Option<Level>> = groups.into_iter().map(of_group).collect();
        (0..HOURS).map(|hour| of_groups[group(hour)]).collect::<Vec<_>>()
    };
    let own = medians(|hour| hour, 3, 3);
    let like_days = medians(|hour| hour % 24 + 24 * usize::from(is_weekend(hour)), 3, 3);
    let typical: Vec<Option<Level>> = own.into_iter().zip(like_days).map(|(own, like)| own.or(like)).collect();
    if 2 * points.iter().filter(|point| typical[point.hour].is_some()).count() >= points.len() {
        return typical;
    }
    medians(|hour| usize::from(is_weekend(hour)), 10, 3)
}

/// The limit, or more if the history often passes it.
fn habitual(offs: impl Iterator<Item = f64>, limit: f64) -> f64 {
    let offs: Vec<f64> = offs.collect();
    let stretches = offs.split(|off| *off <= limit);
    let peaks = stretches.filter_map(|stretch| stretch.iter().copied().reduce(f64::max));
    peaks.sorted_by(|a, b| b.total_cmp(a)).nth(INCIDENTS).map_or(limit, |peak| peak + DOUBLE)
}
