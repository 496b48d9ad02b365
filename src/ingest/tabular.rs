//! Parquet files and Arrow batches as records. Text is borrowed from its column; a value of any
//! other type takes the form that it would have in JSON.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};

use super::cells::as_json;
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
        let stored = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(not_parquet)?;
        let options = ArrowReaderOptions::new().with_schema(schema_to_read(&stored));
        let metadata = Arc::new(with_true_count(stored.metadata()));
        let metadata = ArrowReaderMetadata::try_new(metadata, options).map_err(not_parquet)?;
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

fn schema_to_read(stored: &ArrowReaderMetadata) -> SchemaRef {
    let columns = stored.parquet_schema().root_schema().get_fields();
    let fields = stored.schema().fields().iter().zip(columns).map(|(field, column)| {
        let is_int96 = column.is_primitive() && column.get_physical_type() == PhysicalType::INT96;
        Field::clone(field).with_data_type(match field.data_type() {
            // As views, a long value in a dictionary is not copied for each row that has it.
            kind if kind.is_string() => DataType::Utf8View,
            // In nanoseconds, Spark's year 9999 would wrap round.
            DataType::Timestamp(_, zone) if is_int96 => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            other => other.clone(),
        })
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Some writers leave the file's count of rows at zero, and the reader would believe it.
fn with_true_count(metadata: &ParquetMetaData) -> ParquetMetaData {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let rows = groups.iter().fold(0i64, |rows, group| rows.saturating_add(group.num_rows()));
    let (writer, properties) = (file.created_by().map(str::to_owned), file.key_value_metadata().cloned());
    let file = FileMetaData::new(file.version(), rows, writer, properties, file.schema_descr_ptr(), None);
    ParquetMetaData::new(file, groups.to_vec())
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
