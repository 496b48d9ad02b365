//! Values as PostgreSQL prints them.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::DateTime;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use runlog_core::ingest::non_finite_name;
use runlog_core::time::{MICROS_PER_DAY, MICROS_PER_SECOND};

use super::arithmetic::NUMERIC_PLACES;
use super::function::{each, floats, function, integers, is_instant, is_interval, strictly, texts, times};
use super::intervals::{Interval, intervals, out_of_range};
use super::times::zones;
use super::zone::{TimeZone, offset_text};

type WriteRow = dyn Fn(usize, &mut String) -> Result<()> + Send + Sync;

/// The text of each row of an array.
pub struct Texts {
    nulls: Option<NullBuffer>,
    write: Box<WriteRow>,
}

impl Texts {
    pub fn new(array: &ArrayRef, zone: TimeZone) -> Result<Self> {
        Ok(Self { nulls: array.logical_nulls(), write: writer(array, zone)? })
    }

    /// Adds a row's text, or returns false if it is NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<bool> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(false);
        }
        (self.write)(row, out).map(|()| true)
    }

    pub(super) fn get(&self, row: usize) -> Result<Option<String>> {
        let mut text = String::new();
        Ok(self.write(row, &mut text)?.then_some(text))
    }
}

fn plain(write: impl Fn(usize, &mut String) + Send + Sync + 'static) -> Box<WriteRow> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

fn writer(array: &ArrayRef, zone: TimeZone) -> Result<Box<WriteRow>> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean().clone();
            plain(move |row, out| out.push(if values.value(row) { 't' } else { 'f' }))
        }
        DataType::Float32 => {
            let values = array.as_primitive::<Float32Type>().clone();
            plain(move |row, out| write_float(values.value(row), 6, out))
        }
        DataType::Float16 | DataType::Float64 => {
            let values = floats(array)?;
            plain(move |row, out| write_float(values.value(row), 15, out))
        }
        // Trailing zeros at this scale come from the default size of `numeric`, not from the query.
        DataType::Decimal128(_, NUMERIC_PLACES..) | DataType::Decimal256(_, NUMERIC_PLACES..) => {
            let values = texts(array)?;
            plain(move |row, out| out.push_str(values.value(row).trim_end_matches('0').trim_end_matches('.')))
        }
        kind @ DataType::Timestamp(..) => {
            let (values, zone) = (times(array)?, is_instant(kind).then_some(zone));
            Box::new(move |row, out| write_time(values.value(row), zone, out))
        }
        DataType::Time32(_) | DataType::Time64(_) => {
            let values = integers(&strictly(array, &DataType::Time64(TimeUnit::Microsecond))?)?;
            plain(move |row, out| write_clock(values.value(row).unsigned_abs(), out))
        }
        kind if is_interval(kind) => {
            let values = intervals(array)?;
            plain(move |row, out| write_interval(values[row].unwrap_or_default(), out))
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            let values = strictly(array, &DataType::LargeBinary)?;
            plain(move |row, out| out.extend(["\\x", &runlog_core::text::hex(values.as_binary::<i64>().value(row))]))
        }
        DataType::Dictionary(_, values) => writer(&strictly(array, values)?, zone)?,
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let lists = strictly(array, &DataType::LargeList(item.clone()))?;
            Box::new(move |row, out| write_list(&lists.as_list::<i64>().value(row), zone, out))
        }
        kind if kind.is_nested() => {
            let array = array.clone();
            let options = FormatOptions::new().with_null("NULL");
            Box::new(move |row, out| Ok(ArrayFormatter::try_new(&array, &options)?.value(row).write(out)?))
        }
        _ => {
            let values = texts(array)?;
            plain(move |row, out| out.push_str(values.value(row)))
        }
    })
}

/// Writes the shortest text that round-trips, with an exponent if the number is small or has more than `digits` digits
/// before the point.
fn write_float<F: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(number: F, digits: i32, out: &mut String) {
    if let Some(word) = non_finite_name(number.into()) {
        return out.push_str(word);
    }
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("it was written with one");
    let _ = match exponent.parse::<i32>().unwrap_or(0) {
        exponent if (-4..digits).contains(&exponent) => write!(out, "{number}"),
        exponent => write!(out, "{mantissa}e{exponent:+03}"),
    };
}

/// The text of a float that represents a `numeric`. The seventeenth digit is dropped as noise, as in 0.3 / 0.1.
pub fn numeric_text(number: f64) -> String {
    let rounded = || format!("{number:.15e}").parse::<f64>().unwrap_or(number) + 0.0;
    non_finite_name(number).map_or_else(|| rounded().to_string(), str::to_owned)
}

fn write_time(time: i64, zone: Option<TimeZone>, out: &mut String) -> Result<()> {
    let local = zone.map_or(time, |zone| zone.local(time));
    let _ = write!(out, "{} ", DateTime::from_timestamp_micros(local).ok_or_else(out_of_range)?.date_naive());
    write_clock(local.rem_euclid(MICROS_PER_DAY).unsigned_abs(), out);
    out.extend(zone.map(|zone| offset_text(zone.seconds_east_at(time))));
    Ok(())
}

fn write_clock(micros: u64, out: &mut String) {
    let (seconds, fraction) = (micros / MICROS_PER_SECOND as u64, micros % MICROS_PER_SECOND as u64);
    let _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction > 0 {
        out.push_str(format!(".{fraction:06}").trim_end_matches('0'));
    }
}

/// `1 year 2 mons -3 days +04:05:06`: a part that follows a negative one states its sign.
fn write_interval(Interval { months, days, micros }: Interval, out: &mut String) {
    let (mut parts, mut follows_negative) = (Vec::new(), false);
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let sign = if follows_negative && count > 0 { "+" } else { "" };
            parts.push(format!("{sign}{count} {unit}{}", if count == 1 { "" } else { "s" }));
            follows_negative = count < 0;
        }
    }
    if micros != 0 || parts.is_empty() {
        let sign = match micros {
            ..0 => "-",
            _ if follows_negative => "+",
            _ => "",
        };
        write_clock(micros.unsigned_abs(), parts.push_mut(sign.to_owned()));
    }
    out.push_str(&parts.join(" "));
}

fn write_list(items: &ArrayRef, zone: TimeZone, out: &mut String) -> Result<()> {
    let (texts, is_nested) = (Texts::new(items, zone)?, items.data_type().is_list());
    let is_special = |character: char| character.is_ascii_whitespace() || "{},\"\\".contains(character);
    out.push('{');
    for row in 0..items.len() {
        out.push_str(if row == 0 { "" } else { "," });
        match texts.get(row)? {
            None => out.push_str("NULL"),
            Some(text)
                if !is_nested
                    && (text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special)) =>
            {
                out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
            }
            Some(text) => out.push_str(&text),
        }
    }
    out.push('}');
    Ok(())
}

/// `as_text(value, zone)`.
pub(super) fn as_text() -> ScalarUDF {
    function(
        "as_text",
        |_| Some(DataType::Utf8View),
        |arguments| {
            let zone = zones(&arguments[1])?.first().copied().flatten();
            let texts = Texts::new(&arguments[0], zone.unwrap_or(TimeZone::UTC))?;
            each::<_, StringViewArray>(arguments[0].len(), |row| texts.get(row))
        },
    )
}

/// `as_varchar(text)`: an identity function that tells `kinds` that the text was cast to `varchar`.
pub(super) fn as_varchar() -> ScalarUDF {
    function(
        "as_varchar",
        |types| (types.len() == 1).then_some(DataType::Utf8View),
        |arguments| Ok(arguments[0].clone()),
    )
}
