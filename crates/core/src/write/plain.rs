//! Writing the tables other than the events, with the `parquet` crate's own writer.

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::basic;
use parquet::file::properties::WriterProperties;

use super::encoding::{Compression, Encoding};
use crate::error::Result;
use crate::table::{NewFile, Stats};

/// Level 1 misses the bytes that neighbouring times share, and is no faster on these tables.
const ZSTD_LEVEL: i32 = 3;

/// Encodes batches as one file. There must be at least one batch.
pub fn write_plain(batches: &[RecordBatch], encoding: Encoding) -> Result<NewFile> {
    let compression = match encoding.compression {
        Compression::Zstd => basic::Compression::ZSTD(basic::ZstdLevel::try_new(ZSTD_LEVEL)?),
        Compression::Snappy => basic::Compression::SNAPPY,
    };
    let mut properties = WriterProperties::builder().set_compression(compression);
    // Times, counts and run ids seldom repeat, and a dictionary of them costs more than it saves.
    let fields = batches[0].schema_ref().fields().iter();
    for field in fields.filter(|field| field.data_type().is_primitive() || field.name() == "run_id") {
        properties = properties.set_column_dictionary_enabled(field.name().as_str().into(), false);
    }
    let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties.build()))?;
    let mut stats = Stats::default();
    for batch in batches {
        writer.write(batch)?;
        stats.rows += batch.num_rows() as u64;
    }
    Ok(NewFile { bytes: writer.into_inner()?.into(), stats, tags: encoding.tags(), origin: None })
}
