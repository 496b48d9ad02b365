//! A resource's usual row count or duration at each hour of the week. No I/O.
//!
//! Values are compared as ratios, so they are kept as logarithms. Times are read off the job's wall clock.

use itertools::Itertools;
use runlog_core::time::{Day, Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use super::week::{HOURS, hour_of_week, is_weekend, median};

/// A value's natural logarithm, in hundredths. One unit is about one per cent.
type Level = i16;

/// A factor of two, as a difference of levels. A smaller change is never an anomaly.
const DOUBLE: f64 = 69.3;
/// How many standard deviations from typical make an anomaly, given a long history.
const DEVIATIONS: f64 = 4.5;
/// Up to this many anomalous stretches in the history are ignored as outliers. More than that widen the limit.
const MAX_OUTLIERS: usize = 3;
const FEWEST_RUNS: usize = 5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Usual {
    /// The typical level for each hour of the week.
    typical: Vec<Option<Level>>,
    /// The second lowest and the second highest level of the runs at hours that have too few for a typical one. A single
    /// run proves nothing, and may be the very one that is judged.
    scattered: Option<[Level; 2]>,
    /// The standard deviation around `typical`, estimated from the upper quartile of the absolute residuals.
    deviation: f64,
    /// How far below and above `typical` a level must be to count as an anomaly.
    below: f64,
    above: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Judgement {
    Usual,
    /// The value is near the limit.
    Unsure,
    /// An anomaly. `low` and `high` bound the range that most runs are in, at that hour or else at any.
    Odd {
        low: f64,
        high: f64,
        is_of_hour: bool,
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
    /// Learns from values in time order. `None` if there are too few.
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
        let residuals: Vec<Level> =
            points.iter().filter_map(|point| Some(point.level - typical[point.hour]?)).collect();
        if residuals.len() < FEWEST_RUNS {
            return None;
        }
        let upper_quartile =
            residuals.iter().map(|residual| residual.abs()).sorted_unstable().nth(residuals.len() * 3 / 4)?;
        let deviation = f64::from(upper_quartile) / 1.15;
        // A short history makes both the typical value and the deviation less sure.
        let limit = (deviation * DEVIATIONS * (1.0 + 3.0 / (residuals.len() as f64).sqrt())).max(DOUBLE);
        let [below, above] =
            [-1.0, 1.0].map(|sign| widened_limit(residuals.iter().map(|residual| sign * f64::from(*residual)), limit));
        let scattered = points.iter().filter(|point| typical[point.hour].is_none()).map(|point| point.level);
        let scattered = scattered.sorted_unstable().collect_vec();
        let scattered = (scattered.len() >= 2).then(|| [scattered[1], scattered[scattered.len() - 2]]);
        Some(Self { typical, scattered, deviation, below, above })
    }

    /// Compares a run's value with what is usual at its hour. With `may_shift`, the job may have moved by an hour
    /// either way. At an hour that the job has seldom or never run in, the value is compared with all its runs.
    pub(super) fn judge(&self, at: Timestamp, measured: f64, may_shift: bool) -> Judgement {
        let hour = hour_of_week(at);
        let mut typical = Vec::from_iter(self.typical[hour]);
        if may_shift || typical.is_empty() {
            typical.extend([HOURS - 1, 1].iter().filter_map(|step| self.typical[(hour + step) % HOURS]));
        }
        let is_of_hour = !typical.is_empty();
        if !is_of_hour {
            typical.extend(self.typical.iter().flatten());
        }
        let Some((mut least, mut most)) = typical.into_iter().map(f64::from).minmax().into_option() else {
            return Judgement::Unsure;
        };
        if let Some([low, high]) = self.scattered.filter(|_| self.typical[hour].is_none()) {
            (least, most) = (least.min(low.into()), most.max(high.into()));
        }
        let level = f64::from(level(measured));
        let share_of_limit = ((least - level) / self.below).max((level - most) / self.above);
        if share_of_limit > 1.0 {
            let [low, high] = self.range(least, most);
            Judgement::Odd { low, high, is_of_hour }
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

/// Shifts each week to the median level of the last three, so that steady growth is followed and one unusual week is
/// not.
fn remove_drift(points: &mut [Point]) {
    let typical = typical_levels(points);
    let mut residuals: Vec<Vec<Level>> =
        vec![Vec::new(); points.iter().map(|point| point.weeks_ago + 1).max().unwrap_or(0)];
    for point in points.iter() {
        residuals[point.weeks_ago].extend(typical[point.hour].map(|typical| point.level - typical));
    }
    let week_level = |residuals: Vec<Level>| if residuals.len() < FEWEST_RUNS { None } else { median(residuals) };
    let weeks: Vec<Option<Level>> = residuals.into_iter().map(week_level).collect();
    let recent: Vec<Level> = weeks.iter().flatten().take(3).copied().collect();
    let Some(now) = median(recent.clone()).filter(|_| recent.len() == 3) else { return };
    for point in points {
        point.level += now - weeks[point.weeks_ago].unwrap_or(0);
    }
}

/// The median level at each hour of the week. An hour with too few runs uses the same hour on all weekdays, or on both
/// weekend days. A job with no regular hours gets one value for weekdays and one for weekends.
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

/// Returns `limit`, or a higher one if the history exceeds it more than [`MAX_OUTLIERS`] times.
fn widened_limit(residuals: impl Iterator<Item = f64>, limit: f64) -> f64 {
    let residuals: Vec<f64> = residuals.collect();
    let stretches = residuals.split(|residual| *residual <= limit);
    let peaks = stretches.filter_map(|stretch| stretch.iter().copied().reduce(f64::max));
    peaks.sorted_by(|a, b| b.total_cmp(a)).nth(MAX_OUTLIERS).map_or(limit, |peak| peak + DOUBLE)
}
