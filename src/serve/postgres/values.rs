//! Values in the protocol's binary format, and a result's columns in either format.

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringViewArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use bytes::{Buf, BufMut, BytesMut};
use datafusion::common::ScalarValue;
use pgwire::api::Type;
use runlog_core::time::MICROS_PER_DAY;
use runlog_sql::postgres::{Texts, TimeZone, from_text, integers, intervals, numeric_text};
use runlog_sql::{Result, SqlError};

use super::refusal::unsupported;
use super::types::{arrow_type, item_of};

/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS * MICROS_PER_DAY;
const JSONB_VERSION: u8 = 1;
/// The values of a numeric's sign.
const NEGATIVE: u16 = 0x4000;
const WORDS: [(&str, u16); 3] = [("NaN", 0xC000), ("Infinity", 0xD000), ("-Infinity", 0xF000)];

type Write = dyn Fn(usize, &mut BytesMut) -> Result<()> + Send + Sync;

/// One column of a batch, ready to be sent.
pub(super) struct Cells {
    nulls: Option<arrow::buffer::NullBuffer>,
    write: Box<Write>,
}

impl Cells {
    pub(super) fn new(array: &ArrayRef, wire: &Type, is_binary: bool, zone: TimeZone) -> Result<Self> {
        let array = as_declared(array, wire)?;
        let write = if is_binary {
            binary(&array, wire, zone)?
        } else {
            text(&array, zone, |text, out| out.put(text.as_bytes()))?
        };
        Ok(Self { nulls: array.logical_nulls(), write })
    }

    /// Adds a row's value after its length, which is -1 for NULL.
    pub(super) fn write(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        let start = out.len();
        out.put_i32(-1);
        if self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            (self.write)(row, out)?;
            let length = (out.len() - start - 4) as i32;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let cast = cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() });
    cast.map_err(|error| SqlError::query(format!("a value is out of its type's range: {error}")).with_state("22003"))
}

/// A number is narrowed to the type that was announced for it, or is an error as it would have been in PostgreSQL.
fn as_declared(array: &ArrayRef, wire: &Type) -> Result<ArrayRef> {
    match (wire.clone(), array.as_primitive_opt::<Float64Type>()) {
        (Type::NUMERIC, Some(floats)) => {
            Ok(std::sync::Arc::new(StringViewArray::from_iter(floats.iter().map(|float| float.map(numeric_text)))))
        }
        (Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::DATE, _) => {
            cast(array, &arrow_type(wire).expect("these have counterparts"))
        }
        _ => Ok(array.clone()),
    }
}

fn text(
    array: &ArrayRef,
    zone: TimeZone,
    put: impl Fn(&str, &mut BytesMut) + Send + Sync + 'static,
) -> Result<Box<Write>> {
    let texts = Texts::new(array, zone)?;
    Ok(Box::new(move |row, out| {
        let mut text = String::new();
        texts.write(row, &mut text)?;
        put(&text, out);
        Ok(())
    }))
}

fn plain(write: impl Fn(usize, &mut BytesMut) + Send + Sync + 'static) -> Result<Box<Write>> {
    Ok(Box::new(move |row, out| {
        write(row, out);
        Ok(())
    }))
}

fn binary(array: &ArrayRef, wire: &Type, zone: TimeZone) -> Result<Box<Write>> {
    let integer = |array: &ArrayRef, bytes: usize, epoch: i64| {
        let values = integers(array)?;
        plain(move |row, out| out.put_int(values.value(row).saturating_sub(epoch), bytes))
    };
    if let Some(item) = item_of(wire) {
        let (DataType::List(field) | DataType::LargeList(field)) = array.data_type() else {
            return Err(unsupported("this array").into());
        };
        let lists = cast(array, &DataType::LargeList(field.clone()))?;
        return Ok(Box::new(move |row, out| write_array(&lists.as_list::<i64>().value(row), &item, zone, out)));
    }
    match *wire {
        Type::BOOL => integer(array, 1, 0),
        Type::INT2 => integer(array, 2, 0),
        Type::INT4 => integer(array, 4, 0),
        Type::INT8 => integer(array, 8, 0),
        Type::DATE => integer(array, 4, EPOCH_DAYS),
        Type::TIME => integer(&cast(array, &DataType::Time64(TimeUnit::Microsecond))?, 8, 0),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            integer(&cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?, 8, EPOCH_MICROS)
        }
        Type::FLOAT4 | Type::FLOAT8 => {
            let (values, is_short): (Float64Array, _) =
                (cast(array, &DataType::Float64)?.as_primitive().clone(), *wire == Type::FLOAT4);
            plain(
                move |row, out| {
                    if is_short { out.put_f32(values.value(row) as f32) } else { out.put_f64(values.value(row)) }
                },
            )
        }
        Type::INTERVAL => {
            let values = intervals(array)?;
            plain(move |row, out| {
                let value = values[row].unwrap_or_default();
                out.put_i64(value.micros);
                out.put_i32(value.days);
                out.put_i32(value.months);
            })
        }
        Type::BYTEA => {
            let values = cast(array, &DataType::LargeBinary)?;
            plain(move |row, out| out.put(values.as_binary::<i64>().value(row)))
        }
        Type::NUMERIC => text(array, zone, write_numeric),
        Type::JSONB => text(array, zone, |json, out| out.put([JSONB_VERSION].chain(json.as_bytes()))),
        _ => text(array, zone, |text, out| out.put(text.as_bytes())),
    }
}

fn write_array(items: &ArrayRef, wire: &Type, zone: TimeZone, out: &mut BytesMut) -> Result<()> {
    out.put_i32((!items.is_empty()).into());
    out.put_i32((items.logical_null_count() > 0).into());
    out.put_u32(wire.oid());
    if !items.is_empty() {
        out.put_i32(items.len() as i32);
        // The first index.
        out.put_i32(1);
    }
    let cells = Cells::new(items, wire, true, zone)?;
    (0..items.len()).try_for_each(|row| cells.write(row, out))
}

/// In digits of base 10,000, after their count, the first one's weight, the sign, and the count of decimals to show.
fn write_numeric(text: &str, out: &mut BytesMut) {
    if let Some((_, sign)) = WORDS.iter().find(|(word, _)| *word == text) {
        return out.put_u64(u64::from(*sign) << 16);
    }
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let padded = format!("{whole:0>left$}{fraction:0<right$}", left = before * 4, right = after * 4);
    let digit = |four: &[u8]| four.iter().fold(0, |sum, byte| sum * 10 + i16::from(byte - b'0'));
    let digits: Vec<i16> = padded.as_bytes().chunks(4).map(digit).collect();
    let first = digits.iter().position(|digit| *digit != 0).unwrap_or(0);
    let end = digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
    out.put_i16((end - first) as i16);
    out.put_i16(if end == 0 { 0 } else { before as i16 - 1 - first as i16 });
    out.put_u16(if text.starts_with('-') && end > 0 { NEGATIVE } else { 0 });
    out.put_i16(fraction.len() as i16);
    digits[first..end].iter().for_each(|digit| out.put_i16(*digit));
}

/// The value of a parameter whose type has a counterpart.
pub(super) fn read(bytes: Option<&[u8]>, wire: &Type, is_binary: bool, zone: TimeZone) -> Result<ScalarValue> {
    let kind = arrow_type(wire).unwrap_or(DataType::Utf8);
    let malformed = || SqlError::query(format!("a parameter is not a valid {wire}")).with_state("22P03");
    Ok(match bytes {
        None => ScalarValue::try_from(&kind)?,
        Some(bytes) if is_binary && *wire == Type::NUMERIC => {
            from_text(&read_numeric(bytes).ok_or_else(malformed)?, &kind, zone)?
        }
        Some(bytes) if is_binary => read_binary(bytes, wire, zone).ok_or_else(malformed)?.cast_to(&kind)?,
        Some(bytes) => from_text(str::from_utf8(bytes).map_err(|_| malformed())?, &kind, zone)?,
    })
}

fn read_binary(mut bytes: &[u8], wire: &Type, zone: TimeZone) -> Option<ScalarValue> {
    if let Some(item) = item_of(wire) {
        return read_array(bytes, &item, zone);
    }
    let value = match *wire {
        Type::BOOL => (bytes.try_get_u8().ok()? != 0).into(),
        Type::INT2 => bytes.try_get_i16().ok()?.into(),
        Type::INT4 => bytes.try_get_i32().ok()?.into(),
        Type::OID => bytes.try_get_u32().ok()?.into(),
        Type::INT8 | Type::TIME => bytes.try_get_i64().ok()?.into(),
        Type::FLOAT4 => bytes.try_get_f32().ok()?.into(),
        Type::FLOAT8 => bytes.try_get_f64().ok()?.into(),
        Type::DATE => bytes.try_get_i32().ok()?.checked_add(EPOCH_DAYS as i32)?.into(),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => bytes.try_get_i64().ok()?.checked_add(EPOCH_MICROS)?.into(),
        Type::INTERVAL => {
            let (micros, days, months) =
                (bytes.try_get_i64().ok()?, bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?);
            ScalarValue::new_interval_mdn(months, days, micros.checked_mul(1000)?)
        }
        Type::BYTEA => return Some(ScalarValue::Binary(Some(bytes.to_vec()))),
        Type::UUID => return Some(uuid::Uuid::from_slice(bytes).ok()?.to_string().into()),
        Type::JSONB => return str::from_utf8(bytes.strip_prefix(&[JSONB_VERSION])?).ok().map(Into::into),
        _ => return str::from_utf8(bytes).ok().map(Into::into),
    };
    bytes.is_empty().then_some(value)
}

fn read_numeric(mut bytes: &[u8]) -> Option<String> {
    let (count, weight) = (bytes.try_get_i16().ok()?, bytes.try_get_i16().ok()?);
    let (sign, _decimals) = (bytes.try_get_u16().ok()?, bytes.try_get_i16().ok()?);
    let digits: Vec<u16> = (0..count).map(|_| bytes.try_get_u16().ok()).collect::<Option<_>>()?;
    let at =
        |power: i16| usize::try_from(weight - power).ok().and_then(|index| digits.get(index)).copied().unwrap_or(0);
    let spelled =
        |powers: std::ops::Range<i16>| powers.rev().map(|power| format!("{:04}", at(power))).collect::<String>();
    let sign = [(0, ""), (NEGATIVE, "-")].into_iter().find(|(code, _)| *code == sign)?.1;
    let is_short = (-1000..10).contains(&weight) && count < 1000;
    is_short.then(|| format!("{sign}{}.{}", spelled(0..weight.max(0) + 1), spelled((weight - count).min(-1)..0)))
}

fn read_array(mut bytes: &[u8], item: &Type, zone: TimeZone) -> Option<ScalarValue> {
    let (dimensions, _has_nulls_and_type) = (bytes.try_get_i32().ok()?, bytes.try_get_u64().ok()?);
    let count = match dimensions {
        0 => 0,
        1 => (bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?).0,
        _ => return None,
    };
    let mut items = Vec::new();
    for _ in 0..count {
        let value = match usize::try_from(bytes.try_get_i32().ok()?) {
            Ok(length) => Some(bytes.split_off(..length)?),
            Err(_) => None,
        };
        items.push(read(value, item, true, zone).ok()?);
    }
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&items, &arrow_type(item)?)))
}
