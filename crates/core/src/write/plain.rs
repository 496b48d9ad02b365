//! Writing the tables other than the events, with the `parquet` crate's own writer.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::encoding::{Compression, Encoding};
use crate::error::Result;
use crate::search::{FileIndex, GroupIndex};
use crate::table::{NewFile, Stats};

/// Level 1 misses the bytes that neighbouring times share, and is no faster on these tables.
const ZSTD_LEVEL: i32 = 3;

/// Encodes batches as one file. There must be at least one batch.
pub fn write_plain(batches: &[RecordBatch], encoding: Encoding) -> Result<NewFile> {
    let mut writer = writer(batches[0].schema(), encoding)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    finish(writer, encoding)
}

/// Encodes a batch that fits one row group, with the text index of one of its columns.
pub fn write_indexed(batch: &RecordBatch, column: &str, encoding: Encoding) -> Result<NewFile> {
    let mut writer = writer(batch.schema(), encoding)?;
    writer.write(batch)?;
    writer.flush()?;
    if let [group] = writer.flushed_row_groups() {
        let (mut filters, mut index) = (GroupIndex::default(), FileIndex::default());
        let texts: Vec<&[u8]> = batch[column].as_string::<i32>().iter().flatten().map(str::as_bytes).collect();
        filters.add_column(batch.schema_ref().index_of(column)?, texts.into_iter());
        let bytes = index.add(0, filters, group.compressed_size() as usize, writer.bytes_written() as u64);
        writer.write_all(&bytes).map_err(ParquetError::from)?;
        index.into_footer_entry().into_iter().for_each(|entry| writer.append_key_value_metadata(entry));
    }
    finish(writer, encoding)
}

fn finish(mut writer: ArrowWriter<Vec<u8>>, encoding: Encoding) -> Result<NewFile> {
    writer.flush()?;
    let rows = writer.flushed_row_groups().iter().map(|group| group.num_rows() as u64).sum();
    let stats = Stats { rows, ..Stats::default() };
    Ok(NewFile { bytes: writer.into_inner()?.into(), stats, tags: encoding.tags(), origin: None })
}

fn writer(schema: SchemaRef, encoding: Encoding) -> Result<ArrowWriter<Vec<u8>>> {
    let compression = match encoding.compression {
        Compression::Zstd => basic::Compression::ZSTD(basic::ZstdLevel::try_new(ZSTD_LEVEL)?),
        Compression::Snappy => basic::Compression::SNAPPY,
    };
    let mut properties = WriterProperties::builder().set_compression(compression);
    // Times, counts and run ids seldom repeat, and a dictionary of them costs more than it saves.
    let fields = schema.fields().iter();
    for field in fields.filter(|field| field.data_type().is_primitive() || field.name() == "run_id") {
        properties = properties.set_column_dictionary_enabled(field.name().as_str().into(), false);
    }
    Ok(ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()))?)
}
