//! The date arithmetic behind DATEDIFF, DATE_DIFF, DATEADD and their like. Everything is in UTC.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options, try_binary};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Months};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use runlog_core::event::schema::timestamp;
use runlog_core::time::{MICROS_PER_DAY, MICROS_PER_SECOND};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    /// A week that starts on Sunday.
    Week,
    IsoWeek,
    Month,
    Quarter,
    Year,
}

const NAMES: [(Unit, &[&str]); 11] = [
    (Unit::Microsecond, &["microsecond", "microseconds", "us", "usec"]),
    (Unit::Millisecond, &["millisecond", "milliseconds", "ms", "msec"]),
    (Unit::Second, &["second", "seconds", "sec", "secs"]),
    (Unit::Minute, &["minute", "minutes", "min", "mins", "mi"]),
    (Unit::Hour, &["hour", "hours", "hr", "hrs", "hh"]),
    (Unit::Day, &["day", "days", "dd"]),
    (Unit::Week, &["week", "weeks", "wk"]),
    (Unit::IsoWeek, &["isoweek"]),
    (Unit::Month, &["month", "months", "mon", "mm"]),
    (Unit::Quarter, &["quarter", "quarters", "qtr"]),
    (Unit::Year, &["year", "years", "yr", "yy", "yyyy"]),
];

/// A unit's size: a fixed number of microseconds, or of months.
enum Size {
    Micros(i64),
    Months(i64),
}

impl Unit {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        NAMES
            .iter()
            .find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)))
            .map(|(unit, _)| *unit)
    }

    pub(crate) fn name(self) -> &'static str {
        let (_, names) = NAMES[self as usize];
        names[0]
    }

    /// The unit's name in DataFusion's `date_trunc`, whose weeks start on Monday.
    pub(crate) fn trunc_name(self) -> &'static str {
        if self == Self::IsoWeek { "week" } else { self.name() }
    }

    fn size(self) -> Size {
        match self {
            Self::Microsecond => Size::Micros(1),
            Self::Millisecond => Size::Micros(1000),
            Self::Second => Size::Micros(MICROS_PER_SECOND),
            Self::Minute => Size::Micros(60 * MICROS_PER_SECOND),
            Self::Hour => Size::Micros(3600 * MICROS_PER_SECOND),
            Self::Day => Size::Micros(MICROS_PER_DAY),
            Self::Week | Self::IsoWeek => Size::Micros(7 * MICROS_PER_DAY),
            Self::Month => Size::Months(1),
            Self::Quarter => Size::Months(3),
            Self::Year => Size::Months(12),
        }
    }

    /// How many starts of this unit lie between two times.
    fn boundaries(self, from: i64, to: i64) -> Option<i64> {
        // 1 January 1970 was a Thursday.
        let shift = match self {
            Self::Week => 4 * MICROS_PER_DAY,
            Self::IsoWeek => 3 * MICROS_PER_DAY,
            _ => 0,
        };
        let ordinal = |time: i64| match self.size() {
            Size::Micros(size) => Some(time.checked_add(shift)?.div_euclid(size)),
            Size::Months(size) => DateTime::from_timestamp_micros(time)
                .map(|t| (i64::from(t.year()) * 12 + i64::from(t.month0())).div_euclid(size)),
        };
        ordinal(to)?.checked_sub(ordinal(from)?)
    }

    /// How many whole units have passed between two times.
    fn elapsed(self, from: i64, to: i64) -> Option<i64> {
        match self.size() {
            Size::Micros(size) => Some(to.checked_sub(from)? / size),
            Size::Months(_) if to < from => Some(-self.elapsed(to, from)?),
            Size::Months(size) => {
                let months = Self::Month.boundaries(from, to)?;
                Some((months - i64::from(Self::Month.add(months, from)? > to)) / size)
            }
        }
    }

    /// Adds `count` units to `time`. A day past the end of the resulting month becomes that month's last day.
    fn add(self, count: i64, time: i64) -> Option<i64> {
        match self.size() {
            Size::Micros(size) => time.checked_add(count.checked_mul(size)?),
            Size::Months(size) => {
                let time = DateTime::from_timestamp_micros(time)?;
                let months = Months::new(count.checked_mul(size)?.unsigned_abs().try_into().ok()?);
                let sum = if count < 0 { time.checked_sub_months(months) } else { time.checked_add_months(months) };
                Some(sum?.timestamp_micros())
            }
        }
    }
}

/// `time_between(rule, unit, from, to)` and `time_plus(unit, count, time)`, which the rewriter calls.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Arithmetic {
    name: &'static str,
    signature: Signature,
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    [("time_between", 4), ("time_plus", 3)]
        .into_iter()
        .map(|(name, arity)| Arithmetic { name, signature: Signature::any(arity, Volatility::Immutable) }.into())
}

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let is_time = |t: &DataType| {
            matches!(t, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 | DataType::Null) || t.is_string()
        };
        match types {
            [_, _, from, to] if is_time(from) && is_time(to) => Ok(DataType::Int64),
            [_, count, time] if (count.is_integer() || count.is_null()) && is_time(time) => Ok(timestamp()),
            _ => plan_err!("date arithmetic takes dates or timestamps, and a whole number of units"),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = |index: usize| match &call.args[index] {
            ColumnarValue::Scalar(value) => value.try_as_str().flatten(),
            ColumnarValue::Array(_) => None,
        };
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let column = |index: usize, to: &DataType| -> Result<ArrayRef> {
            Ok(cast_with_options(&call.args[index].to_array(call.number_rows)?, to, &strictly)?)
        };
        let times =
            |index| column(index, &timestamp()).map(|array| array.as_primitive::<TimestampMicrosecondType>().clone());
        let out_of_range = || ArrowError::ComputeError("the time is out of range".to_owned());
        let Some(unit) = constant(call.args.len() - 3).and_then(Unit::parse) else {
            return exec_err!("the unit of time must be a constant");
        };

        if call.args.len() == 3 {
            let counts = column(1, &DataType::Int64)?;
            let add = |count, time| unit.add(count, time).ok_or_else(out_of_range);
            let sums: TimestampMicrosecondArray = try_binary(counts.as_primitive::<Int64Type>(), &times(2)?, add)?;
            return Ok(ColumnarValue::Array(Arc::new(sums.with_timezone("UTC"))));
        }
        let on_timestamps = call.args[2..].iter().any(|time| matches!(time.data_type(), DataType::Timestamp(..)));
        let is_calendar = matches!(unit, Unit::Week | Unit::IsoWeek | Unit::Month | Unit::Quarter | Unit::Year);
        let rule = constant(0);
        let between = |from, to| match rule {
            Some("bigquery") if is_calendar && on_timestamps => Err(ArrowError::ComputeError(format!(
                "BigQuery counts {}s between dates only; wrap each timestamp in DATE()",
                unit.name()
            ))),
            Some("bigquery") if !is_calendar => unit.elapsed(from, to).ok_or_else(out_of_range),
            Some("agreed") if unit.elapsed(from, to) != unit.boundaries(from, to) => Err(ArrowError::ComputeError(
                "Trino and DuckDB give different answers to this date_diff('unit', a, b); use DATEDIFF(unit, a, b) \
                 for boundaries crossed, or TIMESTAMP_DIFF(b, a, unit) for whole units"
                    .to_owned(),
            )),
            _ => unit.boundaries(from, to).ok_or_else(out_of_range),
        };
        let differences: Int64Array = try_binary(&times(2)?, &times(3)?, between)?;
        Ok(ColumnarValue::Array(Arc::new(differences)))
    }
}
