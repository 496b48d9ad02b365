//! The JSON form of an Arrow value that is not text, where Arrow's own would lose something or refuse.

use std::sync::Arc;

use arrow::array::{Array, AsArray, MapArray, StringViewArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::json::quote;
use crate::text::hex;

pub(super) fn as_json(field: &FieldRef, array: &dyn Array) -> Result<StringViewArray, ArrowError> {
    let options = EncoderOptions::default().with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(field, array, &options)?;
    let (mut cells, mut cell) = (StringViewBuilder::with_capacity(array.len()), Vec::new());
    for row in 0..array.len() {
        if encoder.is_null(row) {
            cells.append_null();
        } else {
            cell.clear();
            encoder.encode(row, &mut cell);
            cells.append_value(String::from_utf8_lossy(&cell));
        }
    }
    Ok(cells.finish())
}

#[derive(Debug)]
struct Lossless;

struct Prepared {
    values: Vec<String>,
}

impl Encoder for Prepared {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.values[row].as_bytes());
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let values = match array.data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => bytes(array)?,
            DataType::FixedSizeBinary(16) => uuids(array),
            DataType::Float16 => floats(&cast(array, &DataType::Float32)?)?,
            DataType::Float32 | DataType::Float64 => floats(array)?,
            DataType::Map(..) => maps(array.as_map())?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(Box::new(Prepared { values }), array.nulls().cloned())))
    }
}

/// Encodes binary values as text if they are UTF-8, and otherwise in hex.
fn bytes(array: &dyn Array) -> Result<Vec<String>, ArrowError> {
    let as_text = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| quote(&hex(bytes)), quote);
    Ok(cast(array, &DataType::BinaryView)?.as_binary_view().iter().map(|bytes| as_text(bytes.unwrap_or(b""))).collect())
}

fn uuids(array: &dyn Array) -> Vec<String> {
    let uuid = |bytes: Option<&[u8]>| uuid::Uuid::from_slice(bytes?).ok();
    array.as_fixed_size_binary().iter().map(|bytes| quote(&uuid(bytes).unwrap_or_default().to_string())).collect()
}

fn floats(array: &dyn Array) -> Result<Vec<String>, ArrowError> {
    let (digits, wide) = (cast(array, &DataType::Utf8)?, cast(array, &DataType::Float64)?);
    let both = digits.as_string::<i32>().iter().zip(wide.as_primitive::<Float64Type>().values());
    Ok(both.map(|(digits, wide)| non_finite_name(*wide).map_or(digits.unwrap_or("null").to_owned(), quote)).collect())
}

/// The name of a float that JSON cannot represent: an infinity or NaN.
pub fn non_finite_name(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

/// Encodes maps as objects. A key of any type becomes text, and an entry whose value is NULL is kept.
fn maps(array: &MapArray) -> Result<Vec<String>, ArrowError> {
    let (offsets, fields) = (array.offsets(), array.entries().fields());
    let (first, last) = (offsets[0] as usize, offsets[array.len()] as usize);
    let entries = array.entries().slice(first, last - first);
    let (keys, values) = (as_json(&fields[0], entries.column(0))?, as_json(&fields[1], entries.column(1))?);
    let member = |entry: i32| {
        let (key, entry) = (keys.value(entry as usize - first), entry as usize - first);
        let key = if key.starts_with('"') { key.to_owned() } else { quote(key) };
        format!("{key}:{}", if values.is_valid(entry) { values.value(entry) } else { "null" })
    };
    let object = |ends: &[i32]| format!("{{{}}}", (ends[0]..ends[1]).map(member).collect::<Vec<_>>().join(","));
    Ok(offsets.windows(2).map(object).collect())
}
