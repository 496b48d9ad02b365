//! Parquet files and Arrow batches as JSON records.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::container::Chunk;
use crate::error::{Error, Result};

const BATCH_ROWS: i64 = 1024;
const BATCH_BYTES: i64 = 4 << 20;

pub(super) struct ParquetRows(ParquetRecordBatchReader);

impl ParquetRows {
    pub(super) fn open(file: File) -> Result<Self> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(not_parquet)?;
        let widths =
            builder.metadata().row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
        let rows = (BATCH_BYTES / widths.max().unwrap_or(1).max(1)).clamp(1, BATCH_ROWS);
        builder.with_batch_size(rows as usize).build().map(Self).map_err(not_parquet)
    }

    /// Each row is a line, so errors give its number.
    pub(super) fn next(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.0.next().map_or(Ok(()), |batch| json_lines(&batch.map_err(not_parquet)?, &mut chunk.bytes))
    }
}

fn not_parquet(error: impl std::fmt::Display) -> Error {
    Error::input(format!("not a readable Parquet file: {error}"))
}

/// Appends one JSON object for each row, leaving out NULLs.
pub(crate) fn json_lines(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = WriterBuilder::new().with_encoder_factory(Arc::new(Lossless)).build::<_, LineDelimited>(out);
    writer.write(batch)?;
    Ok(writer.finish()?)
}

/// Arrow writes NaN as null and bytes as hex. We keep the first as a word, and read the second as the text it usually is.
#[derive(Debug)]
struct Lossless;

struct Prepared(Vec<String>);

impl Encoder for Prepared {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0[row].as_bytes());
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let as_text = |array: &dyn Array| -> Result<ArrayRef, ArrowError> { cast(array, &DataType::Utf8) };
        let values: Vec<String> = match array.data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
                let text = as_text(array)?;
                if text.null_count() > array.null_count() {
                    return Ok(None);
                }
                text.as_string::<i32>().iter().map(|text| crate::json::quote(text.unwrap_or(""))).collect()
            }
            DataType::Float32 | DataType::Float64 => {
                let (text, wide) = (as_text(array)?, cast(array, &DataType::Float64)?);
                let both = text.as_string::<i32>().iter().zip(wide.as_primitive::<Float64Type>().values());
                both.map(
                    |(text, wide)| {
                        if wide.is_finite() { text.unwrap_or("null").to_owned() } else { format!("\"{wide}\"") }
                    },
                )
                .collect()
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(Box::new(Prepared(values)), array.nulls().cloned())))
    }
}
