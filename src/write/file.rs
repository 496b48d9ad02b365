//! Encodes chosen rows of many batches as one Parquet file of events.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::column::{ColumnEncoder, Compressor};
use super::rewrite::Encoded;
use crate::error::Result;
use crate::event::catalogue::PAUSE_EVENTS;
use crate::event::schema::{self, EVENT_ID, EVENT_TYPE, INGESTED_AT, OCCURRED_AT, RESOURCE_ID};
use crate::settings::{Compression, Settings};
use crate::table::{Span, Summary};

const ROW_GROUP_ROWS: usize = 131_072;

/// How to write files.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Encoding {
    pub(super) compression: Compression,
    /// Sort, and spend time on compression, for files that will stay.
    pub(super) compact: bool,
    /// How much Arrow data is gathered before it is encoded. A second lot gathers meanwhile,
    /// and the last third of the budget is for input, pages and the process itself.
    pub(super) buffer_bytes: usize,
    pub(super) target_file_size: usize,
}

impl Encoding {
    pub(crate) fn fast(settings: &Settings) -> Self {
        Self {
            compression: settings.compression,
            compact: false,
            buffer_bytes: settings.memory.as_u64() as usize / 3,
            target_file_size: settings.maintain.target_file_size.as_u64() as usize,
        }
    }

    pub(crate) fn compact(settings: &Settings) -> Self {
        Self { compact: true, ..Self::fast(settings) }
    }
}

/// A row among several batches: the batch's position, and the row's within it.
pub(super) type Pick = (u32, u32);

enum Column {
    Text(Vec<StringArray>),
    Number(Vec<Int64Array>),
    Constant(i64),
    Null,
}

/// Batches of events, arranged by column.
pub(super) struct Pool(Vec<Column>);

impl Pool {
    /// With `ingested_at`, every row gets that time; without, the batches must have the column.
    pub(super) fn new(batches: &[RecordBatch], ingested_at: Option<i64>) -> Self {
        let column = |index: usize, data_type: &DataType| {
            let arrays = || batches.iter().map(|batch| batch.column(index));
            match (data_type, ingested_at) {
                (_, Some(time)) if index == INGESTED_AT => Column::Constant(time),
                (DataType::Utf8, _) if arrays().all(|array| array.null_count() == array.len()) => Column::Null,
                (DataType::Utf8, _) => Column::Text(arrays().map(|array| array.as_string().clone()).collect()),
                (DataType::Int64, _) => {
                    Column::Number(arrays().map(|array| array.as_primitive::<Int64Type>().clone()).collect())
                }
                _ => Column::Number(
                    arrays().map(|array| array.as_primitive::<TimestampMicrosecondType>().reinterpret_cast()).collect(),
                ),
            }
        };
        Self(
            schema::file_schema()
                .fields()
                .iter()
                .enumerate()
                .map(|(index, field)| column(index, field.data_type()))
                .collect(),
        )
    }

    fn texts(&self, column: usize, picks: &[Pick]) -> Vec<Option<&[u8]>> {
        let Column::Text(arrays) = &self.0[column] else { return vec![None; picks.len()] };
        let mut values = Vec::with_capacity(picks.len());
        for same_batch in picks.chunk_by(|a, b| a.0 == b.0) {
            let array = &arrays[same_batch[0].0 as usize];
            let (ends, bytes) = (array.value_offsets(), array.value_data());
            values.extend(same_batch.iter().map(|&(_, row)| {
                let value = &bytes[ends[row as usize] as usize..ends[row as usize + 1] as usize];
                array.is_valid(row as usize).then_some(value)
            }));
        }
        values
    }

    fn numbers(&self, column: usize, picks: &[Pick]) -> Vec<Option<i64>> {
        match &self.0[column] {
            Column::Number(arrays) => {
                let value = |&(batch, row): &Pick| {
                    let (array, row) = (&arrays[batch as usize], row as usize);
                    array.is_valid(row).then(|| array.value(row))
                };
                picks.iter().map(value).collect()
            }
            Column::Constant(value) => vec![Some(*value); picks.len()],
            Column::Text(_) | Column::Null => vec![None; picks.len()],
        }
    }

    /// Orders rows by resource, then time: one resource's history is then a few pages, and its repeats compress.
    pub(super) fn sorted(&self, picks: &[Pick]) -> Vec<Pick> {
        let keys = self.texts(RESOURCE_ID, picks).into_iter().zip(self.numbers(OCCURRED_AT, picks));
        let mut keyed: Vec<_> = keys.zip(picks.iter().copied()).collect();
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, pick)| pick).collect()
    }
}

pub(super) struct FileEncoder {
    writer: SerializedFileWriter<Vec<u8>>,
    compressor: Compressor,
    summary: Summary,
}

impl FileEncoder {
    pub(super) fn new(encoding: Encoding) -> Result<Self> {
        static SCHEMA: LazyLock<SchemaDescriptor> = LazyLock::new(|| {
            ArrowSchemaConverter::new().convert(&schema::file_schema()).expect("the columns are plain")
        });
        let properties = WriterProperties::builder()
            .set_created_by(concat!("runlog version ", env!("CARGO_PKG_VERSION")).to_owned());
        let compressor = match encoding.compression {
            Compression::Zstd => Compressor::zstd(if encoding.compact { 9 } else { 1 })?,
            Compression::Snappy => Compressor::snappy()?,
        };
        Ok(Self {
            writer: SerializedFileWriter::new(Vec::new(), SCHEMA.root_schema_ptr(), Arc::new(properties.build()))?,
            compressor,
            summary: Summary { compact: encoding.compact, ..Summary::default() },
        })
    }

    pub(super) fn size(&self) -> usize {
        self.writer.bytes_written()
    }

    pub(super) fn add(&mut self, pool: &Pool, picks: &[Pick]) -> Result<()> {
        let groups = picks.len().div_ceil(ROW_GROUP_ROWS).max(1);
        picks.chunks(picks.len().div_ceil(groups).max(1)).try_for_each(|picks| self.row_group(pool, picks))
    }

    fn row_group(&mut self, pool: &Pool, picks: &[Pick]) -> Result<()> {
        let columns = self.writer.schema_descr().columns().to_vec();
        let mut group = self.writer.next_row_group()?;
        let summary = &mut self.summary;
        summary.rows += picks.len() as u64;
        for (index, column) in columns.into_iter().enumerate() {
            let encoder = ColumnEncoder::new(column.clone(), &mut self.compressor);
            let (bytes, chunk) = match &pool.0[index] {
                Column::Null => encoder.all_null(picks.len())?,
                Column::Text(_) => {
                    let values = pool.texts(index, picks);
                    match column.name() {
                        "metrics" | "attributes" | "extra" | "event_id" => encoder.plain_text(&values)?,
                        name => encoder.dictionary_text(&values, name == "run_id", |words| {
                            summary.pauses |=
                                index == EVENT_TYPE && PAUSE_EVENTS.iter().any(|name| words.contains(&name.as_bytes()));
                        })?,
                    }
                }
                Column::Number(_) | Column::Constant(_) => {
                    let values = pool.numbers(index, picks);
                    match index {
                        OCCURRED_AT => widen(&mut summary.occurred, &values),
                        INGESTED_AT => widen(&mut summary.ingested, &values),
                        _ => {}
                    }
                    encoder.numbers(&values)?
                }
            };
            if index == EVENT_ID {
                summary.rows_without_id += chunk.metadata.statistics().and_then(|s| s.null_count_opt()).unwrap_or(0);
            }
            group.append_column(&bytes, chunk)?;
        }
        group.close()?;
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Encoded> {
        Ok(Encoded { bytes: self.writer.into_inner()?.into(), summary: self.summary })
    }
}

fn widen(span: &mut Option<Span>, times: &[Option<i64>]) {
    *span = times.iter().flatten().map(|&time| Span(time, time)).chain(*span).reduce(Span::union);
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
            let (run_id, message, event_id, rows) = (text(), text(), text(), text());
            builder.push(&Row {
                occurred_at: rng.random(),
                event_type: "x".into(),
                run_id: run_id.map(Into::into),
                message: message.map(Into::into),
                event_id: event_id.map(Into::into),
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
            let picks: Vec<Pick> =
                (0..rows).map(|_| (rng.random_range(0..2), rng.random_range(0..rows) as u32)).collect();
            let compression = [Compression::Zstd, Compression::Snappy][round % 2];
            let mut encoder =
                FileEncoder::new(Encoding { compression, ..Encoding::fast(&Settings::default()) }).unwrap();
            encoder.add(&Pool::new(&batches, Some(5)), &picks).unwrap();

            let reader = ParquetRecordBatchReaderBuilder::try_new(encoder.finish().unwrap().bytes).unwrap();
            let mut read = reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap();
            assert_eq!(read.schema().fields(), schema::file_schema().fields());
            read.remove_column(INGESTED_AT);
            let indices: Vec<_> = picks.iter().map(|&(batch, row)| (batch as usize, row as usize)).collect();
            let expected = arrow::compute::interleave_record_batch(&[&batches[0], &batches[1]], &indices).unwrap();
            assert_eq!(read.columns(), expected.columns());
        }
    }
}
