//! The functions of times that depend on a time zone.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Float64Array, ListBuilder, TimestampMicrosecondArray, TimestampMicrosecondBuilder,
};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, Months, NaiveDateTime, TimeDelta, Utc};
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use runlog_core::error::ErrorKind;
use runlog_core::event::schema::timestamp;
use runlog_core::text::excerpt;
use runlog_core::time::{MICROS_PER_DAY, MICROS_PER_SECOND};

use super::function::{
    LOCAL_TIME, each, function, integers, is_instant, is_interval, is_local, strictly, texts, times,
};
use super::intervals::{Interval, intervals, out_of_range};
use super::zone::TimeZone;
use crate::error::SqlError;

/// The most times that `generate_series` may produce for one batch of rows.
const MAX_SERIES_LENGTH: usize = 1_000_000;

pub(super) fn functions() -> Vec<ScalarUDF> {
    let fractional = ["extract_field", "date_part_field"].map(|name| field(name, DataType::Float64));
    let whole = ["extract_whole", "date_part_whole"].map(|name| field(name, DataType::Int64));
    [[timezone(), series()], fractional, whole].concat()
}

fn is_time(kind: &DataType) -> bool {
    is_instant(kind) || is_local(kind) || kind.is_string() || kind.is_null()
}

/// Each row's zone. A name is looked up once for each run of rows that have it.
pub(super) fn zones(array: &ArrayRef) -> Result<Vec<Option<TimeZone>>> {
    if is_interval(array.data_type()) {
        let fixed = |east: Interval| TimeZone::MinutesEast((east.length() / 60 / MICROS_PER_SECOND % 1440) as i32);
        return Ok(intervals(array)?.into_iter().map(|east| east.map(fixed)).collect());
    }
    let (names, mut last, mut zones) = (texts(array)?, (None, None), Vec::new());
    for name in &names {
        if name != last.0 {
            last = (name, name.map(TimeZone::parse_in_query).transpose()?);
        }
        zones.push(last.1);
    }
    Ok(zones)
}

fn at(array: &TimestampMicrosecondArray, row: usize) -> Option<i64> {
    array.is_valid(row).then(|| array.value(row))
}

/// `timezone(zone, time)`: an instant as the zone's clocks show it, or the instant at which they show a local time.
pub(super) fn timezone() -> ScalarUDF {
    let returns = |types: &[DataType]| match types {
        [_, DataType::Timestamp(_, None)] => Some(timestamp()),
        [_, time] => is_time(time).then_some(LOCAL_TIME),
        _ => None,
    };
    function("timezone", returns, |arguments| {
        let (zones, times) = (zones(&arguments[0])?, times(&arguments[1])?);
        let is_local = matches!(arguments[1].data_type(), DataType::Timestamp(_, None));
        let convert = if is_local { TimeZone::instant } else { TimeZone::local };
        each::<_, TimestampMicrosecondArray>(times.len(), |row| {
            Ok(zones[row].zip(at(&times, row)).map(|(zone, time)| convert(zone, time)))
        })
    })
}

/// Months and days are counted on the zone's calendar, so a day may have 23 or 25 hours.
fn shifted(instant: i64, by: Interval, zone: TimeZone) -> Option<i64> {
    let on_calendar = |instant: i64, count: i32, step: &dyn Fn(DateTime<Utc>) -> Option<DateTime<Utc>>| {
        if count == 0 {
            return Some(instant);
        }
        Some(zone.instant(step(DateTime::from_timestamp_micros(zone.local(instant))?)?.timestamp_micros()))
    };
    let months = Months::new(by.months.unsigned_abs());
    let add_months = |local: DateTime<Utc>| {
        if by.months < 0 { local.checked_sub_months(months) } else { local.checked_add_months(months) }
    };
    let add_days = |local: DateTime<Utc>| local.checked_add_signed(TimeDelta::days(by.days.into()));
    on_calendar(on_calendar(instant, by.months, &add_months)?, by.days, &add_days)?.checked_add(by.micros)
}

/// `shift(instant, interval, zone)`.
pub(super) fn shift() -> ScalarUDF {
    function(
        "shift",
        |_| Some(timestamp()),
        |arguments| {
            let (times, steps, zones) = (times(&arguments[0])?, intervals(&arguments[1])?, zones(&arguments[2])?);
            each::<_, TimestampMicrosecondArray>(times.len(), |row| {
                let (Some(time), Some(step), Some(zone)) = (at(&times, row), steps[row], zones[row]) else {
                    return Ok(None);
                };
                Ok(Some(shifted(time, step, zone).ok_or_else(out_of_range)?))
            })
        },
    )
}

/// `time_series(first, last, step, zone)`: PostgreSQL's `generate_series` of times, as a list.
fn series() -> ScalarUDF {
    let returns = |types: &[DataType]| {
        let [first, last, _, _] = types else { return None };
        let is_local = [first, last].iter().any(|end| matches!(end, DataType::Timestamp(_, None)));
        let item = if is_local && !is_instant(first) && !is_instant(last) { LOCAL_TIME } else { timestamp() };
        (is_time(first) && is_time(last)).then(|| DataType::new_list(item, true))
    };
    function("time_series", returns, |arguments| {
        let (firsts, lasts) = (times(&arguments[0])?, times(&arguments[1])?);
        let (steps, zones) = (intervals(&arguments[2])?, zones(&arguments[3])?);
        let mut lists = ListBuilder::new(TimestampMicrosecondBuilder::new());
        for row in 0..firsts.len() {
            if let (Some(mut time), Some(last), Some(step), Some(zone)) =
                (at(&firsts, row), at(&lasts, row), steps[row], zones[row])
            {
                while if step.length() < 0 { time >= last } else { time <= last } {
                    if lists.values().values_slice().len() == MAX_SERIES_LENGTH {
                        let message = format!("generate_series would make more than {MAX_SERIES_LENGTH} times");
                        return Err(SqlError::new(ErrorKind::TooLarge, message).into());
                    }
                    lists.values().append_value(time);
                    time = shifted(time, step, zone).ok_or_else(out_of_range)?;
                }
            }
            lists.append(true);
        }
        Ok(Arc::new(lists.finish()))
    })
}

/// Extracts a field: `(field, value, zone)`. Unlike DataFusion's function, it keeps fractions, and dividing its result
/// is not integer division.
fn field(name: &'static str, result: DataType) -> ScalarUDF {
    type FieldOfRow<'a> = Box<dyn Fn(&str, usize) -> Option<Option<f64>> + 'a>;
    let returns = move |types: &[DataType]| {
        matches!(types, [_, value, _] if value.is_temporal() || is_time(value)).then(|| result.clone())
    };
    function(name, returns, |arguments| {
        let (names, values, zones) = (texts(&arguments[0])?, &arguments[1], zones(&arguments[2])?);
        let of_row: FieldOfRow<'_> = match values.data_type() {
            kind if is_interval(kind) => {
                let values = intervals(values)?;
                Box::new(move |name, row| values[row].map(|value| of_interval(name, value)))
            }
            DataType::Time32(_) | DataType::Time64(_) => {
                let values = integers(&strictly(values, &DataType::Time64(TimeUnit::Microsecond))?)?;
                let as_interval = move |row| Interval { micros: values.value(row), ..Interval::default() };
                Box::new(move |name, row| Some(of_interval(name, as_interval(row))))
            }
            kind => {
                let (times, is_instant) = (times(values)?, is_instant(kind));
                let zone = move |row: usize| zones[row].filter(|_| is_instant).unwrap_or(TimeZone::UTC);
                Box::new(move |name, row| Some(of_time(name, at(&times, row)?, zone(row))))
            }
        };
        let mut name = String::new();
        each::<_, Float64Array>(values.len(), |row| {
            if !name.eq_ignore_ascii_case(names.value(row)) {
                name = names.value(row).to_ascii_lowercase();
            }
            let unknown =
                || SqlError::query(format!("{} is not a field of this value", excerpt(&name))).with_state("0A000");
            let value = (values.is_valid(row) && names.is_valid(row)).then(|| of_row(name.trim_end_matches('s'), row));
            Ok(value.flatten().map(|value| value.ok_or_else(unknown)).transpose()?)
        })
    })
}

fn of_clock(name: &str, micros: i64) -> Option<f64> {
    let within_minute = (micros % (60 * MICROS_PER_SECOND)) as f64;
    Some(match name {
        "hour" => (micros / 3600 / MICROS_PER_SECOND) as f64,
        "minute" => (micros / 60 / MICROS_PER_SECOND % 60) as f64,
        "second" => within_minute / 1e6,
        "millisecond" => within_minute / 1e3,
        "microsecond" => within_minute,
        _ => return None,
    })
}

fn of_interval(name: &str, Interval { months, days, micros }: Interval) -> Option<f64> {
    Some(match name {
        "epoch" => {
            (f64::from(months / 12) * 365.25 + f64::from(months % 12) * 30.0 + f64::from(days)) * 86_400.0
                + micros as f64 / 1e6
        }
        "year" => (months / 12).into(),
        "quarter" => (months % 12 / 3 + 1).into(),
        "month" => (months % 12).into(),
        "day" => days.into(),
        _ => of_clock(name, micros)?,
    })
}

fn of_time(name: &str, instant: i64, zone: TimeZone) -> Option<f64> {
    let local = zone.local(instant);
    let time: NaiveDateTime = DateTime::from_timestamp_micros(local)?.naive_utc();
    Some(match name {
        "epoch" => instant as f64 / 1e6,
        "century" => (time.year() + 99).div_euclid(100).into(),
        "decade" => time.year().div_euclid(10).into(),
        "year" => time.year().into(),
        "isoyear" => time.iso_week().year().into(),
        "quarter" => time.quarter().into(),
        "month" => time.month().into(),
        "week" => time.iso_week().week().into(),
        "day" => time.day().into(),
        "doy" => time.ordinal().into(),
        "dow" => time.weekday().num_days_from_sunday().into(),
        "isodow" => time.weekday().number_from_monday().into(),
        "timezone" => zone.seconds_east_at(instant).into(),
        "timezone_hour" => (zone.seconds_east_at(instant) / 3600).into(),
        "timezone_minute" => (zone.seconds_east_at(instant) / 60 % 60).into(),
        _ => of_clock(name, local.rem_euclid(MICROS_PER_DAY))?,
    })
}
