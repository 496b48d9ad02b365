//! Instants, days and spans of time, all in UTC. No I/O.

mod parse;

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use chrono::{DateTime, NaiveDate, SecondsFormat, Utc};
pub(crate) use parse::{BadTime, RANGE};
pub use parse::{DateOrder, parse};
use serde::{Deserialize, Serialize};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);
pub const WEEK: Duration = Duration::from_hours(7 * 24);

/// An instant, to the microsecond, as the time columns store it. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp {
    micros: i64,
}

impl Timestamp {
    pub const MIN: Self = Self { micros: i64::MIN };
    pub const MAX: Self = Self { micros: i64::MAX };

    pub const fn from_micros(micros: i64) -> Self {
        Self { micros }
    }

    pub(crate) fn from_millis(millis: i64) -> Self {
        Self { micros: millis.saturating_mul(1000) }
    }

    /// Microseconds since 1970.
    pub fn micros(self) -> i64 {
        self.micros
    }

    /// Milliseconds since 1970, rounded down.
    pub(crate) fn millis(self) -> i64 {
        self.micros.div_euclid(1000)
    }

    pub fn day(self) -> Day {
        Day { number: self.micros.div_euclid(MICROS_PER_DAY) as i32 }
    }

    /// The next instant that can be stored.
    pub fn next(self) -> Self {
        self + Duration::from_micros(1)
    }

    /// The time elapsed since `earlier`, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros).max(0) as u64)
    }

    pub fn to_datetime(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.micros).unwrap_or_default()
    }

    pub fn rfc3339(self) -> String {
        self.to_datetime().to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self { micros: time.timestamp_micros() }
    }
}

fn micros_in(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { micros: self.micros.saturating_add(micros_in(duration)) }
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self { micros: self.micros.saturating_sub(micros_in(duration)) }
    }
}

/// A calendar day. It prints as `2026-03-01`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day {
    number: i32,
}

impl Day {
    pub(crate) fn from_number(number: i32) -> Self {
        Self { number }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.parse::<NaiveDate>().ok().map(|date| Self { number: date.to_epoch_days() })
    }

    /// Days since 1970, as Arrow's `Date32` counts them.
    pub fn number(self) -> i32 {
        self.number
    }

    pub fn start(self) -> Timestamp {
        Timestamp { micros: i64::from(self.number).saturating_mul(MICROS_PER_DAY) }
    }

    pub fn date(self) -> NaiveDate {
        self.start().to_datetime().date_naive()
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.date().fmt(f)
    }
}

/// A time range that includes both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Span {
    pub fn instant(time: Timestamp) -> Self {
        Self { first: time, last: time }
    }

    /// The shortest span that holds all of these times; `None` if there are none.
    pub fn around(times: impl IntoIterator<Item = Timestamp>) -> Option<Self> {
        times.into_iter().map(Self::instant).reduce(Self::union)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}
