//! Encodes some rows of many batches as one Parquet file of events.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use itertools::{chain, izip};
use parquet::arrow::ArrowSchemaConverter;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::column::{ColumnEncoder, Compressor};
use super::counts::{self, EXACT_COUNTS_TAG};
use super::dictionary::Dictionary;
use super::encoding::{Compression, Encoding};
use crate::error::Result;
use crate::event::catalogue::{DESCRIBED, PAUSE_EVENTS, PAUSES_TAG, PROJECT_DESCRIBED};
use crate::event::schema::{
    self, COUNT_COLUMNS, COUNTS, EVENT_ID, EVENT_TYPE, INGESTED_AT, METRICS, OCCURRED_AT, RESOURCE_ID,
};
use crate::ingest::fivetran;
use crate::search::{FileIndex, GroupIndex};
use crate::table::{NewFile, Stats};
use crate::time::Timestamp;

/// The tag of a data file that holds the description of a resource or a project.
pub(crate) const DESCRIPTIONS_TAG: &str = "runlog.descriptions";
/// The tag of a file of events whose text is indexed, as far as its size allows.
pub const INDEXED_TAG: &str = "runlog.indexed";
/// The tag of a file in which no event has its destination only in `extra`.
pub const PLAIN_DESTINATIONS_TAG: &str = "runlog.plain_destinations";
/// Each file tag, and the event types that cause a file to get it.
const TAGS: [(&str, &[&str]); 2] = [(PAUSES_TAG, &PAUSE_EVENTS), (DESCRIPTIONS_TAG, &[DESCRIBED, PROJECT_DESCRIBED])];

const ROW_GROUP_ROWS: usize = 131_072;
/// A row group with more rows than this keeps each resource's rows together. They compress better, and a query for one
/// resource reads fewer pages.
const UNGROUPED_ROWS: usize = 4096;

/// A row among several batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowIndex {
    pub batch: u32,
    pub row: u32,
}

enum SourceColumn {
    Text(Vec<StringArray>),
    Number(Vec<Int64Array>),
    Constant(i64),
    Null,
}

impl SourceColumn {
    fn new(batches: &[RecordBatch], index: usize, data_type: &DataType) -> Self {
        let arrays = || batches.iter().map(|batch| batch.column(index));
        match data_type {
            DataType::Utf8 if arrays().all(|array| array.null_count() == array.len()) => Self::Null,
            DataType::Utf8 => Self::Text(arrays().map(|array| array.as_string().clone()).collect()),
            DataType::Int64 => Self::Number(arrays().map(|array| array.as_primitive::<Int64Type>().clone()).collect()),
            _ => Self::Number(
                arrays().map(|array| array.as_primitive::<TimestampMicrosecondType>().reinterpret_cast()).collect(),
            ),
        }
    }
}

/// Batches of events, arranged by column.
pub(super) struct Columns {
    columns: Vec<SourceColumn>,
}

impl Columns {
    /// With `ingested_at`, every row gets that time; without, the batches must have the column.
    pub(super) fn new(batches: &[RecordBatch], ingested_at: Option<Timestamp>) -> Self {
        let mut columns = Vec::new();
        for (index, field) in schema::file_schema().fields().iter().enumerate() {
            columns.push(match ingested_at {
                Some(time) if index == INGESTED_AT => SourceColumn::Constant(time.micros()),
                _ => SourceColumn::new(batches, index, field.data_type()),
            });
        }
        Self { columns }
    }

    fn texts(&self, column: usize, indexes: &[RowIndex]) -> Vec<Option<&[u8]>> {
        let SourceColumn::Text(arrays) = &self.columns[column] else { return vec![None; indexes.len()] };
        let mut values = Vec::with_capacity(indexes.len());
        for same_batch in indexes.chunk_by(|a, b| a.batch == b.batch) {
            let array = &arrays[same_batch[0].batch as usize];
            let (ends, bytes) = (array.value_offsets(), array.value_data());
            values.extend(same_batch.iter().map(|&RowIndex { row, .. }| {
                let value = &bytes[ends[row as usize] as usize..ends[row as usize + 1] as usize];
                array.is_valid(row as usize).then_some(value)
            }));
        }
        values
    }

    fn numbers(&self, column: usize, indexes: &[RowIndex]) -> Vec<Option<i64>> {
        let SourceColumn::Number(arrays) = &self.columns[column] else { return vec![None; indexes.len()] };
        let value = |&RowIndex { batch, row }: &RowIndex| {
            let (array, row) = (&arrays[batch as usize], row as usize);
            array.is_valid(row).then(|| array.value(row))
        };
        indexes.iter().map(value).collect()
    }

    fn has_exact_counts(&self, indexes: &[RowIndex]) -> bool {
        let metrics = self.texts(METRICS, indexes);
        let mut columns = (COUNTS..).zip(COUNT_COLUMNS);
        columns.all(|(column, (_, key))| counts::are_exact(key, &metrics, &self.numbers(column, indexes)))
    }

    fn has_destination_in_extra(&self, indexes: &[RowIndex]) -> bool {
        let cells = |name| self.texts(1 + schema::text_column(name), indexes).into_iter();
        izip!(cells("destination_id"), cells("source"), cells("extra")).any(|(destination, source, extra)| {
            let text = |cell: Option<_>| str::from_utf8(cell?).ok();
            destination.is_none() && fivetran::destination_in_extra(text(source), text(extra)).is_some()
        })
    }

    /// Orders rows by resource, then time: one resource's history is then a few pages, and its repeats compress.
    pub(super) fn sorted(&self, indexes: &[RowIndex]) -> Vec<RowIndex> {
        let keys = self.texts(RESOURCE_ID, indexes).into_iter().zip(self.numbers(OCCURRED_AT, indexes));
        let mut keyed: Vec<_> = keys.zip(indexes.iter().copied()).collect();
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, index)| index).collect()
    }
}

pub(super) struct FileEncoder {
    writer: SerializedFileWriter<Vec<u8>>,
    encoding: Encoding,
    stats: Stats,
    tags: Vec<&'static str>,
    index: FileIndex,
}

impl FileEncoder {
    pub(super) fn new(encoding: Encoding) -> Result<Self> {
        static SCHEMA: LazyLock<SchemaDescriptor> = LazyLock::new(|| {
            ArrowSchemaConverter::new().convert(&schema::file_schema()).expect("the columns are plain")
        });
        let properties = WriterProperties::builder()
            .set_created_by(concat!("runlog version ", env!("CARGO_PKG_VERSION")).to_owned());
        let compact_tags = encoding.compact.then_some([INDEXED_TAG, EXACT_COUNTS_TAG]);
        Ok(Self {
            writer: SerializedFileWriter::new(Vec::new(), SCHEMA.root_schema_ptr(), Arc::new(properties.build()))?,
            encoding,
            stats: Stats::default(),
            tags: chain!(encoding.tags(), [PLAIN_DESTINATIONS_TAG], compact_tags.into_iter().flatten()).collect(),
            index: FileIndex::default(),
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    /// The encoder's memory use: the bytes written, plus about a kilobyte of footer data for each column chunk.
    pub(super) fn memory(&self) -> u64 {
        self.size() + (self.writer.flushed_row_groups().len() * self.writer.schema_descr().num_columns() * 1024) as u64
    }

    pub(super) fn add(&mut self, source: &Columns, indexes: &[RowIndex]) -> Result<()> {
        let groups = indexes.len().div_ceil(ROW_GROUP_ROWS).max(1);
        indexes.chunks(indexes.len().div_ceil(groups).max(1)).try_for_each(|indexes| self.row_group(source, indexes))
    }

    fn row_group(&mut self, source: &Columns, indexes: &[RowIndex]) -> Result<()> {
        let columns = self.writer.schema_descr().columns().to_vec();
        let mut compressor = match self.encoding.compression {
            Compression::Zstd => Compressor::zstd(if self.encoding.compact { 9 } else { 1 })?,
            Compression::Snappy => Compressor::snappy(),
        };
        let mut group = self.writer.next_row_group()?;
        self.stats.rows += indexes.len() as u64;
        let order = (!self.encoding.compact && indexes.len() > UNGROUPED_ROWS)
            .then(|| Dictionary::of(&source.texts(RESOURCE_ID, indexes)).grouped_rows());
        if self.tags.contains(&EXACT_COUNTS_TAG) && !source.has_exact_counts(indexes) {
            self.tags.retain(|tag| *tag != EXACT_COUNTS_TAG);
        }
        let mut text_index = self.encoding.compact.then(GroupIndex::default);
        for (index, column) in columns.into_iter().enumerate() {
            let encoder = ColumnEncoder::new(column.clone(), &mut compressor);
            let (bytes, chunk) = match &source.columns[index] {
                SourceColumn::Null => encoder.all_null(indexes.len())?,
                SourceColumn::Text(_) => {
                    let values = source.texts(index, indexes);
                    match column.name() {
                        "metrics" | "attributes" | "extra" | "event_id" => {
                            if let Some(text_index) = &mut text_index {
                                text_index.add_column(index, values.iter().flatten().copied());
                            }
                            encoder.plain_text(&arranged(values, &order))?
                        }
                        name => {
                            let Dictionary { words, keys } = Dictionary::of(&values);
                            if let Some(text_index) = &mut text_index {
                                text_index.add_column(index, words.iter().copied());
                            }
                            if index == EVENT_TYPE {
                                let is_present = |name: &&str| words.contains(&name.as_bytes());
                                let earned = TAGS.iter().filter(|(_, types)| types.iter().any(is_present));
                                self.tags.extend(earned.map(|(tag, _)| *tag));
                            }
                            if name == "source"
                                && words.contains(&fivetran::SOURCE.as_bytes())
                                && source.has_destination_in_extra(indexes)
                            {
                                self.tags.retain(|tag| *tag != PLAIN_DESTINATIONS_TAG);
                            }
                            let keys = arranged(keys, &order);
                            encoder.dictionary_text(Dictionary { words, keys }, name == "run_id")?
                        }
                    }
                }
                SourceColumn::Constant(time) => {
                    self.stats.widen(column.name(), [Timestamp::from_micros(*time)]);
                    encoder.constant(*time, indexes.len())?
                }
                SourceColumn::Number(_) => {
                    let values = source.numbers(index, indexes);
                    if matches!(index, OCCURRED_AT | INGESTED_AT) {
                        self.stats.widen(column.name(), values.iter().flatten().copied().map(Timestamp::from_micros));
                    }
                    encoder.numbers(&arranged(values, &order))?
                }
            };
            if matches!(index, OCCURRED_AT | INGESTED_AT | EVENT_ID) {
                let nulls = chunk.metadata.statistics().and_then(|statistics| statistics.null_count_opt());
                *self.stats.nulls.entry(column.name().to_owned()).or_default() += nulls.unwrap_or(0);
            }
            group.append_column(&bytes, chunk)?;
        }
        let group_bytes = group.close()?.compressed_size() as usize;
        if let Some(text_index) = text_index {
            let (group, offset) = (self.writer.flushed_row_groups().len() - 1, self.size());
            let filters = self.index.add(group, text_index, group_bytes, offset);
            self.writer.write_all(&filters).map_err(ParquetError::from)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<NewFile> {
        if let Some(entry) = self.index.into_footer_entry() {
            self.writer.append_key_value_metadata(entry);
        }
        Ok(NewFile { bytes: self.writer.into_inner()?.into(), stats: self.stats, tags: self.tags, origin: None })
    }
}

/// Reorders `values` by `order`. Fetching values in memory order and reordering them afterwards is much faster than
/// fetching them in the final order.
fn arranged<T: Copy>(values: Vec<T>, order: &Option<Vec<u32>>) -> Vec<T> {
    match order {
        Some(order) => order.iter().map(|&row| values[row as usize]).collect(),
        None => values,
    }
}

#[cfg(test)]
mod tests {
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    use rand::prelude::*;

    use super::*;
    use crate::event::{BatchBuilder, Row};

    fn random_batch(rng: &mut StdRng, rows: usize) -> RecordBatch {
        let (nulls, distinct) = (rng.random_range(0..=4) as f64 / 4.0, [1, 2, 300, 1_000_000][rng.random_range(0..4)]);
        let mut builder = BatchBuilder::default();
        for _ in 0..rows {
            let mut text = || {
                (!rng.random_bool(nulls))
                    .then(|| "é".repeat(rng.random_range(0..2)) + &rng.random_range(0..distinct).to_string())
            };
            let [resource_id, run_id, message, event_id, rows] = std::array::from_fn(|_| text());
            builder.push(&Row {
                occurred_at: Timestamp::from_micros(rng.random()),
                event_type: "x".into(),
                resource_id: resource_id.map(Into::into),
                run_id: run_id.map(Into::into),
                message: message.map(Into::into),
                event_id: event_id.map(Into::into),
                counts: [rows.as_ref().map(|rows| rows.len() as i64), None, None],
                metrics: rows.map(|rows| format!(r#"{{"rows":{}}}"#, rows.len()).into()),
                ..Row::default()
            });
        }
        builder.finish()
    }

    #[test]
    fn the_parquet_crate_reads_back_exactly_the_rows_picked() {
        let mut rng = StdRng::seed_from_u64(7);
        for (round, rows) in [1, 7, 8, 9, 100, 4097, 33_000].into_iter().cycle().take(14).enumerate() {
            let batches = [random_batch(&mut rng, rows), random_batch(&mut rng, rows)];
            let indexes: Vec<RowIndex> = (0..rows)
                .map(|_| RowIndex { batch: rng.random_range(0..2), row: rng.random_range(0..rows) as u32 })
                .collect();
            let compression = [Compression::Zstd, Compression::Snappy][round % 2];
            let mut encoder = FileEncoder::new(Encoding::new(compression, 1 << 30, 1 << 30)).unwrap();
            encoder.add(&Columns::new(&batches, Some(Timestamp::from_micros(5))), &indexes).unwrap();

            let reader = ParquetRecordBatchReaderBuilder::try_new(encoder.finish().unwrap().bytes).unwrap();
            let mut read = reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap();
            assert_eq!(read.schema().fields(), schema::file_schema().fields());
            let ingested_at = read.remove_column(INGESTED_AT);
            assert!(ingested_at.as_primitive::<TimestampMicrosecondType>().iter().all(|time| time == Some(5)));
            let mut indices: Vec<_> = indexes.iter().map(|index| (index.batch as usize, index.row as usize)).collect();
            if rows > UNGROUPED_ROWS {
                let mut groups = std::collections::HashMap::new();
                indices.sort_by_cached_key(|&(batch, row)| {
                    let (ids, next) = (batches[batch].column(RESOURCE_ID).as_string::<i32>(), groups.len());
                    if ids.is_null(row) { usize::MAX } else { *groups.entry(ids.value(row)).or_insert(next) }
                });
            }
            let expected = arrow::compute::interleave_record_batch(&[&batches[0], &batches[1]], &indices).unwrap();
            assert_eq!(read.columns(), expected.columns());
        }
    }
}
