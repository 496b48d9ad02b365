//! Values that come once a month, which the six weeks of a baseline cannot show. No I/O.

use std::time::Duration;

use chrono::{Datelike, Months, NaiveDate};

use super::signal::Measure;
use crate::schedule::Zone;
use crate::storage::samples::Sample;

/// How many months are looked at, and in how many of them the value must have come.
const MONTHS: u32 = 3;
const FEWEST_MONTHS: usize = 2;

/// Covers those months for any run of the last week.
pub(crate) const LOOKS_BACK: Duration = Duration::from_hours(24 * (31 * MONTHS as u64 + 14));

/// Whether `earlier` runs had about this value on the same day of their months.
pub(super) fn recurs(measure: Measure, value: f64, date: NaiveDate, earlier: &[Sample], zone: Zone) -> bool {
    let is_alike = |other: f64| (other + 1.0).max(value + 1.0) <= 2.0 * (other + 1.0).min(value + 1.0);
    let dates: Vec<NaiveDate> = earlier
        .iter()
        .filter(|run| measure.of(run).is_some_and(is_alike))
        .map(|run| zone.date(run.started_at))
        .collect();
    let has_it = |month: &NaiveDate, place: fn(NaiveDate) -> Option<u32>| {
        let is_in_month = |other: &NaiveDate| (other.year(), other.month()) == (month.year(), month.month());
        dates.iter().any(|other| is_in_month(other) && place(*other) == place(date))
    };
    let months = || (1..=MONTHS).filter_map(|back| date.checked_sub_months(Months::new(back)));
    PLACES
        .into_iter()
        .any(|place| place(date).is_some() && months().filter(|month| has_it(month, place)).count() >= FEWEST_MONTHS)
}

pub(super) fn is_same_day_of_another_month(a: NaiveDate, b: NaiveDate) -> bool {
    PLACES.into_iter().any(|place| place(a).is_some() && place(a) == place(b)) && a.month() != b.month()
}

/// The ways to count a day's place in its month: from the start or the end, in days or in working days.
const PLACES: [fn(NaiveDate) -> Option<u32>; 4] = [
    |date| Some(date.day()),
    |date| Some(u32::from(date.num_days_in_month()) - date.day()),
    |date| working_days(date, 1..=date.day()),
    |date| working_days(date, date.day()..=date.num_days_in_month().into()),
];

/// How many of these days of the date's month are working days. `None` unless the date is one.
fn working_days(date: NaiveDate, days: std::ops::RangeInclusive<u32>) -> Option<u32> {
    let is_working = |date: &NaiveDate| date.weekday().num_days_from_monday() < 5;
    is_working(&date).then(|| days.filter_map(|day| date.with_day(day)).filter(is_working).count() as u32)
}
