//! Parquet files and Arrow batches as records. Text is borrowed from its column; a value of any
//! other type, but for the event's time, takes the form that it would have in JSON.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StringViewArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};

use super::cells::as_json;
use super::record::Record;
use super::text::MAX_RECORD;
use crate::error::{Error, Result};
use crate::json::{Scanner, SyntaxError, Value};
use crate::time;

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: i64 = 4 << 20;
/// The maximum size of a time as JSON, with its key.
const TIME_BYTES: usize = 64;

/// Yields the rows of batches in slices of bounded size.
pub(super) struct Batches {
    source: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
    /// What is left of the batch being handed over.
    rest: Option<RecordBatch>,
    /// A file's columns, which it has even without rows.
    schema: Option<SchemaRef>,
}

impl Batches {
    pub(super) fn in_memory(batches: Vec<RecordBatch>) -> Self {
        Self { source: Box::new(batches.into_iter().map(Ok)), rest: None, schema: None }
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
        let schema = Some(builder.schema().clone());
        let reader = builder.with_batch_size(rows.clamp(1, BATCH_ROWS)).build().map_err(not_parquet)?;
        Ok(Self { source: Box::new(reader.map(|batch| batch.map_err(not_parquet))), rest: None, schema })
    }

    /// The batches as they are. A file gives at least one.
    pub(super) fn whole(&mut self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.schema.take().map(|schema| Ok(RecordBatch::new_empty(schema))).into_iter().chain(&mut self.source)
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
pub struct Columns {
    columns: Vec<InputColumn>,
    pub rows: usize,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct InputColumn {
    pub name: String,
    cells: Cells,
}

#[derive(Debug)]
enum Cells {
    /// Text as most libraries hand it over. Making views of it would take a twentieth of an append.
    Utf8(StringArray),
    Text(StringViewArray),
    Json(StringViewArray),
    /// The times of events, all valid. Only a row that cannot take the direct path needs their JSON.
    Times {
        micros: TimestampMicrosecondArray,
        given: (FieldRef, ArrayRef),
        json: OnceLock<StringViewArray>,
    },
}

impl InputColumn {
    fn new(field: &FieldRef, array: &ArrayRef) -> Result<Self> {
        let is_dictionary_of_text = matches!(array.data_type(), DataType::Dictionary(_, values) if values.is_string());
        let cells = if let Some(cells) = array.as_string_opt() {
            Cells::Utf8(cells.clone())
        } else if array.data_type().is_string() || is_dictionary_of_text {
            Cells::Text(cast(array, &DataType::Utf8View)?.as_string_view().clone())
        } else if let Some(micros) = event_times(field, array) {
            Cells::Times { micros, given: (field.clone(), array.clone()), json: OnceLock::new() }
        } else {
            Cells::Json(as_json(field, array)?)
        };
        Ok(Self { name: field.name().clone(), cells })
    }

    /// The times in microseconds, if this is the `occurred_at` column and all its values are valid.
    pub(super) fn times(&self) -> Option<&[i64]> {
        if let Cells::Times { micros, .. } = &self.cells { Some(micros.values()) } else { None }
    }

    /// A row's content if this is text, and otherwise its JSON.
    #[inline(always)]
    fn cell(&self, row: usize) -> Option<&str> {
        let cells = match &self.cells {
            Cells::Utf8(cells) => return cells.is_valid(row).then(|| cells.value(row)),
            Cells::Text(cells) | Cells::Json(cells) => cells,
            Cells::Times { given: (field, array), json, .. } => {
                json.get_or_init(|| as_json(field, array).expect("the zone and the times have been checked"))
            }
        };
        cells.is_valid(row).then(|| cells.value(row))
    }

    /// `None` for NULL. It is an error if the value is nested too deeply.
    #[inline(always)]
    pub(super) fn value(&self, row: usize) -> Result<Option<Value<'_>>, SyntaxError> {
        match (self.cell(row), &self.cells) {
            (None, _) => Ok(None),
            (Some(text), Cells::Utf8(_) | Cells::Text(_)) => Ok(Some(Value::string(text))),
            (Some(json), _) => Scanner::new(json).member_value().map(Value::non_null),
        }
    }
}

/// `None` unless this is `occurred_at`, with a time that can be stored in every row.
fn event_times(field: &FieldRef, array: &ArrayRef) -> Option<TimestampMicrosecondArray> {
    let DataType::Timestamp(unit, zone) = array.data_type() else { return None };
    if field.name() != "occurred_at"
        || array.null_count() > 0
        || zone.as_ref().is_some_and(|zone| zone.parse::<Tz>().is_err())
    {
        return None;
    }
    let numbers = cast(array, &DataType::Int64).ok()?;
    let micros: TimestampMicrosecondArray = numbers.as_primitive::<Int64Type>().unary(|number| match unit {
        TimeUnit::Second => number.saturating_mul(1_000_000),
        TimeUnit::Millisecond => number.saturating_mul(1000),
        TimeUnit::Microsecond => number,
        TimeUnit::Nanosecond => number.div_euclid(1000),
    });
    micros.values().iter().all(|time| time::RANGE.contains(time)).then_some(micros)
}

impl Columns {
    fn new(batch: &RecordBatch) -> Result<Self> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| InputColumn::new(field, array)).collect::<Result<Vec<_>>>()?;
        let size = |column: &InputColumn| match &column.cells {
            Cells::Utf8(cells) => (cells.offsets()[cells.len()] - cells.offsets()[0]) as usize,
            Cells::Text(cells) | Cells::Json(cells) => cells.lengths().map(|length| length as usize).sum(),
            Cells::Times { micros, .. } => micros.len() * TIME_BYTES,
        };
        Ok(Self { bytes: columns.iter().map(size).sum(), columns, rows: batch.num_rows() })
    }

    pub(super) fn all(&self) -> &[InputColumn] {
        &self.columns
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Replaces the record's fields with a row's, leaving out NULLs.
    pub(super) fn read<'a>(&'a self, row: usize, record: &mut Record<'a>) {
        record.clear();
        for column in &self.columns {
            match (column.cell(row), &column.cells) {
                (None, _) => {}
                (Some(text), Cells::Utf8(_) | Cells::Text(_)) => {
                    record.fields.push((column.name.as_str().into(), Value::string(text)))
                }
                (Some(json), _) => record.push_json(&column.name, json),
            }
        }
    }
}
