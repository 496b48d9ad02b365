//! Parquet files and Arrow batches as records. Text is borrowed from its column; a value of any
//! other type takes the form that it would have in JSON.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::record::Record;
use super::text::MAX_RECORD;
use crate::error::{Error, Result};
use crate::json::Value;

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: i64 = 4 << 20;

/// Hands over batches a few rows at a time.
pub(super) struct Batches {
    source: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
    /// What is left of the batch being handed over.
    rest: Option<RecordBatch>,
}

impl Batches {
    pub(super) fn in_memory(batches: Vec<RecordBatch>) -> Self {
        Self { source: Box::new(batches.into_iter().map(Ok)), rest: None }
    }

    pub(super) fn in_parquet(file: File) -> Result<Self> {
        // As views, a long value in a dictionary is not copied for each row that has it.
        let stored = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(not_parquet)?;
        let as_view = |field: &FieldRef| {
            let kind = if field.data_type().is_string() { DataType::Utf8View } else { field.data_type().clone() };
            Field::clone(field).with_data_type(kind)
        };
        let schema = Schema::new(stored.schema().fields().iter().map(as_view).collect::<Vec<_>>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(stored.metadata().clone(), options).map_err(not_parquet)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let widths =
            builder.metadata().row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
        let rows = (BATCH_BYTES / widths.max().unwrap_or(1).max(1)) as usize;
        let reader = builder.with_batch_size(rows.clamp(1, BATCH_ROWS)).build().map_err(not_parquet)?;
        Ok(Self { source: Box::new(reader.map(|batch| batch.map_err(not_parquet))), rest: None })
    }

    pub(super) fn next(&mut self) -> Result<Option<Columns>> {
        let batch = match self.rest.take() {
            Some(rest) => Some(rest),
            None => self.source.next().transpose()?,
        };
        let Some(batch) = batch else { return Ok(None) };
        let mut columns = Columns::new(&batch.slice(0, batch.num_rows().min(BATCH_ROWS)))?;
        while columns.rows > 1 && columns.bytes() > MAX_RECORD {
            columns = Columns::new(&batch.slice(0, columns.rows / 2))?;
        }
        if columns.rows < batch.num_rows() {
            self.rest = Some(batch.slice(columns.rows, batch.num_rows() - columns.rows));
        }
        Ok(Some(columns))
    }
}

fn not_parquet(error: impl std::fmt::Display) -> Error {
    Error::input(format!("not a readable Parquet file: {error}"))
}

/// Some rows, ready to be read as records.
#[derive(Debug)]
pub(crate) struct Columns {
    columns: Vec<Column>,
    pub rows: usize,
}

#[derive(Debug)]
struct Column {
    name: String,
    cells: StringViewArray,
    is_json: bool,
}

impl Columns {
    fn new(batch: &RecordBatch) -> Result<Self> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            let is_json = !array.data_type().is_string();
            let cells = if is_json {
                as_json(field, array)?
            } else {
                cast(array, &DataType::Utf8View)?.as_string_view().clone()
            };
            columns.push(Column { name: field.name().clone(), cells, is_json });
        }
        Ok(Self { columns, rows: batch.num_rows() })
    }

    fn bytes(&self) -> usize {
        self.columns.iter().flat_map(|column| column.cells.lengths()).map(|length| length as usize).sum()
    }

    /// Replaces the record's fields with a row's, leaving out NULLs.
    pub(super) fn read<'a>(&'a self, row: usize, record: &mut Record<'a>) {
        record.clear();
        for column in self.columns.iter().filter(|column| column.cells.is_valid(row)) {
            let cell = column.cells.value(row);
            if column.is_json {
                record.push_json(&column.name, cell);
            } else {
                record.fields.push((column.name.as_str().into(), Value::string(cell)));
            }
        }
    }
}

fn as_json(field: &FieldRef, array: &dyn Array) -> Result<StringViewArray> {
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

/// Arrow writes NaN as null and bytes as hex. We keep the first as a word, and read the second as the text it usually is.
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
        Ok(Some(NullableEncoder::new(Box::new(Prepared { values }), array.nulls().cloned())))
    }
}
