//! Parses values from PostgreSQL's text formats, where Arrow parses them differently or not at all.

use arrow::array::{Array, TimestampMicrosecondArray, new_empty_array};
use arrow::compute::kernels::cast_utils::{parse_interval_month_day_nano, string_to_datetime};
use arrow::datatypes::DataType;
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use runlog_core::text::excerpt;

use super::arithmetic::{NUMERIC, fitting_numeric};
use super::function::{each, function, is_instant, is_interval, is_local, texts};
use super::times::zones;
use super::zone::{TimeZone, minutes_in};
use crate::error::SqlError;

/// Whether [`from_text`] parses this type differently from a cast.
pub(super) fn has_own_reading(kind: &DataType) -> bool {
    is_instant(kind) || is_local(kind) || is_interval(kind) || matches!(kind, DataType::List(_) | DataType::Binary)
}

/// Parses `text` as `kind`. A time with no offset is in `zone`. For a type with no zone, an offset is ignored.
pub fn from_text(text: &str, kind: &DataType, zone: TimeZone) -> Result<ScalarValue> {
    let value = match kind {
        DataType::List(item) => {
            let items = items_of(text).ok_or_else(|| unreadable(text, "an array such as {a,b}", "22P02"))?;
            let read = |text: Option<String>| match text {
                Some(text) => from_text(&text, item.data_type(), zone),
                None => ScalarValue::try_from(item.data_type()),
            };
            let items = items.into_iter().map(read).collect::<Result<Vec<_>>>()?;
            ScalarValue::List(ScalarValue::new_list_nullable(&items, item.data_type()))
        }
        DataType::Binary if let Some(digits) = text.strip_prefix("\\x") => {
            let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
            let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>();
            ScalarValue::Binary(Some(bytes.ok_or_else(|| unreadable(text, "bytes in hexadecimal", "22023"))?))
        }
        _ if is_interval(kind) => {
            interval(text).ok_or_else(|| unreadable(text, "an interval such as 2 days 03:00", "22007"))?
        }
        _ if is_instant(kind) || is_local(kind) => {
            ScalarValue::TimestampMicrosecond(Some(micros_of(text, kind, zone)?), None)
        }
        _ if *kind == NUMERIC => fitting_numeric(text)?.as_ref().into(),
        _ if kind.is_string() || *kind == DataType::Binary => text.into(),
        _ => text.trim().into(),
    };
    value.cast_to(kind)
}

fn unreadable(text: &str, wanted: &str, state: &'static str) -> SqlError {
    SqlError::query(format!("{} is not {wanted}", excerpt(text))).with_state(state)
}

/// An instant or a local time, as `kind` says, in microseconds since 1970.
fn micros_of(text: &str, kind: &DataType, zone: TimeZone) -> Result<i64> {
    let (local, stated) =
        time(text.trim()).ok_or_else(|| unreadable(text, "a time such as 2026-03-01 09:30", "22007"))?;
    Ok(if is_instant(kind) { stated.unwrap_or(zone).instant(local) } else { local })
}

/// The local time, and the zone if one is stated.
fn time(text: &str) -> Option<(i64, Option<TimeZone>)> {
    if text.eq_ignore_ascii_case("epoch") {
        return Some((0, Some(TimeZone::UTC)));
    }
    let by_arrow = || Some((string_to_datetime(&Utc, text).ok()?.timestamp_micros(), None));
    let dated =
        NaiveDate::parse_and_remainder(text, "%Y-%m-%d").or_else(|_| NaiveDate::parse_and_remainder(text, "%Y%m%d"));
    // In `25-01-02`, any part could be the year.
    let Some((date, rest)) = dated.ok().filter(|_| text.find('-').is_none_or(|at| at >= 4)) else { return by_arrow() };
    let rest = rest.trim_start_matches([' ', 'T', 't']);
    let clock = ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok());
    let (clock, rest) = clock.unwrap_or((NaiveTime::MIN, rest));
    let zone = match rest.trim() {
        "" => None,
        offset if offset.starts_with(['+', '-']) => {
            let with_colon = || Some(format!("{}:{}", offset.get(..3)?, offset.get(3..)?));
            Some(TimeZone::MinutesEast(minutes_in(offset).or_else(|| minutes_in(&with_colon()?))?))
        }
        name => Some(TimeZone::parse_in_query(name).ok()?),
    };
    let local: DateTime<Utc> = date.and_time(clock).and_utc();
    Some((local.timestamp_micros() + i64::from(local.timestamp_subsec_nanos() % 1000 >= 500), zone))
}

/// Parses an interval. Arrow accepts only numbers with units, so `03:00` and `ago` are converted first.
fn interval(text: &str) -> Option<ScalarValue> {
    let (text, is_past) = text.trim().strip_suffix(" ago").map_or((text, false), |before| (before, true));
    let mut words = Vec::new();
    for word in text.split_whitespace().filter(|word| *word != "@") {
        let sign = if word.starts_with('-') { "-" } else { "" };
        if word.contains(':') {
            let parts = word.trim_start_matches(['+', '-']).splitn(3, ':').zip(["hours", "minutes", "seconds"]);
            words.extend(parts.map(|(count, unit)| format!("{sign}{count} {unit}")));
        } else {
            words.push(word.trim_start_matches('+').to_owned());
        }
    }
    let words = if let [seconds] = &words[..]
        && seconds.parse::<f64>().is_ok()
    {
        format!("{seconds} seconds")
    } else {
        words.join(" ")
    };
    let value = ScalarValue::IntervalMonthDayNano(Some(parse_interval_month_day_nano(&words).ok()?));
    if is_past { value.arithmetic_negate().ok() } else { Some(value) }
}

/// The items of an array of one dimension, such as `{a,"b c",NULL}`.
pub(crate) fn items_of(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (mut item, is_quoted) = (String::new(), rest.starts_with('"'));
        let mut characters = rest[usize::from(is_quoted)..].chars();
        loop {
            match characters.clone().next() {
                Some('"') if is_quoted => break,
                None | Some(',') if !is_quoted => break,
                Some('{' | '}' | '"') if !is_quoted => return None,
                Some('\\') => item.push(characters.nth(1)?),
                _ => item.push(characters.next()?),
            }
        }
        let after = characters.as_str()[usize::from(is_quoted)..].trim_start();
        rest = if after.is_empty() {
            after
        } else {
            Some(after.strip_prefix(',')?.trim_start()).filter(|more| !more.is_empty())?
        };
        let bare = item.trim_end();
        items.push(if is_quoted { Some(item) } else { (!bare.eq_ignore_ascii_case("null")).then(|| bare.to_owned()) });
    }
    Some(items)
}

/// `read_as(text, sample, zone)`: the text as a value of the sample's type.
pub(super) fn read_as() -> ScalarUDF {
    function(
        "read_as",
        |types| types.get(1).filter(|_| types.len() == 3).cloned(),
        |arguments| {
            let (texts, kind, zones) = (texts(&arguments[0])?, arguments[1].data_type(), zones(&arguments[2])?);
            if is_instant(kind) || is_local(kind) {
                let read =
                    |row: usize| Some(micros_of(texts.is_valid(row).then(|| texts.value(row))?, kind, zones[row]?));
                return each::<_, TimestampMicrosecondArray>(texts.len(), |row| read(row).transpose());
            }
            let read = |(text, zone): (Option<&str>, Option<TimeZone>)| match text.zip(zone) {
                Some((text, zone)) => from_text(text, kind, zone),
                None => ScalarValue::try_from(kind),
            };
            let values = texts.iter().zip(zones).map(read).collect::<Result<Vec<_>>>()?;
            if values.is_empty() { Ok(new_empty_array(kind)) } else { ScalarValue::iter_to_array(values) }
        },
    )
}
