//! Intervals. Arrow has several types for them, compares them part by part, and cannot multiply them.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use itertools::izip;
use runlog_core::time::MICROS_PER_DAY;

use super::function::{each, floats, function, integers, strictly};
use crate::error::SqlError;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(super) const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub(super) fn out_of_range() -> SqlError {
    SqlError::query("the time or interval is out of range").with_state("22008")
}

impl Interval {
    /// The length in microseconds, with thirty days to a month, as PostgreSQL compares intervals.
    pub(super) fn length(self) -> i64 {
        (i64::from(self.months) * 30 + i64::from(self.days)).saturating_mul(MICROS_PER_DAY).saturating_add(self.micros)
    }

    fn stored(self) -> Result<IntervalMonthDayNano> {
        Ok(IntervalMonthDayNano::new(self.months, self.days, self.micros.checked_mul(1000).ok_or_else(out_of_range)?))
    }

    /// Scales each part. A fraction of a month carries into the days, and a fraction of a day into the time.
    fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let tidy = |number: f64| (number * 1e6).round() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let from_months = tidy(months.fract() * 30.0);
        let spare_micros = ((days.fract() + from_months.fract()) * MICROS_PER_DAY as f64).round();
        let whole_days = days.trunc() + from_months.trunc() + (spare_micros / MICROS_PER_DAY as f64).trunc();
        let micros = (scale(self.micros as f64) + spare_micros % MICROS_PER_DAY as f64).round_ties_even();
        if !(months.abs() < 2e9 && whole_days.abs() < 2e9 && micros.abs() < 9e18) {
            return Err(out_of_range().into());
        }
        Ok(Self { months: months as i32, days: whole_days as i32, micros: micros as i64 })
    }
}

/// The time between two timestamps is a duration. As in PostgreSQL, each 24 hours of it make a day.
pub fn intervals(array: &ArrayRef) -> Result<Vec<Option<Interval>>> {
    if let DataType::Duration(_) = array.data_type() {
        let split = |micros: i64| Interval {
            months: 0,
            days: (micros / MICROS_PER_DAY) as i32,
            micros: micros % MICROS_PER_DAY,
        };
        return Ok(integers(&strictly(array, &DURATION)?)?.iter().map(|micros| micros.map(split)).collect());
    }
    let array: IntervalMonthDayNanoArray = strictly(array, &INTERVAL)?.as_primitive().clone();
    let parts = |value: IntervalMonthDayNano| Interval {
        months: value.months,
        days: value.days,
        micros: value.nanoseconds / 1000,
    };
    Ok(array.iter().map(|value| value.map(parts)).collect())
}

fn array_of(values: impl Iterator<Item = Option<Result<Interval>>>) -> Result<ArrayRef> {
    let stored = values.map(|value| value.map(|value| value?.stored()).transpose());
    Ok(std::sync::Arc::new(stored.collect::<Result<IntervalMonthDayNanoArray>>()?))
}

/// `interval_length(interval)`, in microseconds.
pub(super) fn length() -> ScalarUDF {
    function(
        "interval_length",
        |_| Some(DataType::Int64),
        |arguments| {
            let values = intervals(&arguments[0])?;
            each::<_, Int64Array>(values.len(), |row| Ok(values[row].map(Interval::length)))
        },
    )
}

/// Multiplies or divides `(interval, number)`. A duration stays a duration, so that it can still be summed and sorted.
pub(super) fn scale(is_division: bool) -> ScalarUDF {
    let returns =
        |types: &[DataType]| Some(if matches!(types[0], DataType::Duration(_)) { DURATION } else { INTERVAL });
    function(if is_division { "interval_divide" } else { "interval_multiply" }, returns, move |arguments| {
        let scaled = |value: Interval, by: f64| match is_division {
            true if by == 0.0 => Err(ArrowError::DivideByZero.into()),
            true => value.scaled(|part| part / by),
            false => value.scaled(|part| part * by),
        };
        let (values, factors) = (intervals(&arguments[0])?, floats(&arguments[1])?);
        let mut results = izip!(values, &factors).map(|(value, by)| Some(scaled(value?, by?)));
        if let DataType::Duration(_) = arguments[0].data_type() {
            return each::<_, Int64Array>(factors.len(), |_| {
                Ok(results.next().flatten().transpose()?.map(Interval::length))
            });
        }
        array_of(results)
    })
}

/// Adds two intervals, of any of Arrow's interval and duration types.
pub(super) fn sum() -> ScalarUDF {
    let add = |a: Interval, b: Interval| {
        let (months, days) = (a.months.checked_add(b.months)?, a.days.checked_add(b.days)?);
        Some(Interval { months, days, micros: a.micros.checked_add(b.micros)? })
    };
    function(
        "interval_add",
        |_| Some(INTERVAL),
        move |arguments| {
            let pairs = izip!(intervals(&arguments[0])?, intervals(&arguments[1])?);
            array_of(pairs.map(|(a, b)| Some(add(a?, b?).ok_or_else(|| out_of_range().into()))))
        },
    )
}
