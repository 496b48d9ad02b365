//! Writing stored rows again, for compaction, erasure and dropping duplicates; and writing the small tables.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic;
use parquet::file::properties::WriterProperties;

use super::file::{Encoding, FileEncoder, Pick, Pool};
use crate::error::{Result, blocking};
use crate::settings::Compression;
use crate::table::{DataFile, Summary, Table};

/// A file in memory.
pub(crate) struct Encoded {
    pub bytes: Bytes,
    pub summary: Summary,
}

/// Gathers one day's batches and cuts them into files.
struct Merger {
    encoding: Encoding,
    ingested_at: Option<i64>,
    is_events: bool,
    batches: Vec<RecordBatch>,
    bytes: usize,
    open: Option<FileEncoder>,
    done: Vec<Encoded>,
}

impl Merger {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            self.bytes += batch.get_array_memory_size();
            self.batches.push(batch);
        }
        if self.bytes >= self.encoding.buffer_bytes { self.encode() } else { Ok(()) }
    }

    fn encode(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        self.bytes = 0;
        if batches.is_empty() {
            return Ok(());
        }
        if !self.is_events {
            self.done.push(write_plain(&batches, self.encoding)?);
            return Ok(());
        }
        let pool = Pool::new(&batches, self.ingested_at);
        let rows = batches
            .iter()
            .zip(0..)
            .flat_map(|(batch, index)| (0..batch.num_rows() as u32).map(move |row| (index, row)));
        let picks: Vec<Pick> = rows.collect();
        let mut file = self.open.take().map_or_else(|| FileEncoder::new(self.encoding), Ok)?;
        file.add(&pool, &if self.encoding.compact { pool.sorted(&picks) } else { picks })?;
        if file.size() >= self.encoding.target_file_size {
            self.done.push(file.finish()?);
        } else {
            self.open = Some(file);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.encode()?;
        self.done.extend(self.open.take().map(FileEncoder::finish).transpose()?);
        Ok(())
    }
}

/// Uploads the rows of one day's files, less those that `keep` leaves out, as new files.
/// With `ingested_at`, the rows get that time. On an error nothing is left behind.
pub(crate) async fn rewrite(
    table: &Table,
    files: &[Arc<DataFile>],
    encoding: Encoding,
    ingested_at: Option<i64>,
    keep: impl Fn(RecordBatch) -> Result<RecordBatch> + Clone + Send + Sync + 'static,
) -> Result<Vec<DataFile>> {
    let day = files.first().and_then(|file| file.day);
    let is_events = table.definition().by_day;
    let mut merger =
        Merger { encoding, ingested_at, is_events, batches: Vec::new(), bytes: 0, open: None, done: Vec::new() };
    let mut uploaded = Vec::new();
    let outcome = async {
        for step in 0..=files.len() {
            let batches = match files.get(step) {
                Some(file) => Some(table.read(file, None).await?),
                None => None,
            };
            let keep = keep.clone();
            merger = blocking(move || {
                match batches {
                    Some(mut batches) => batches.try_for_each(|batch| merger.push(keep(batch?)?)),
                    None => merger.finish(),
                }
                .map(|()| merger)
            })
            .await?;
            for file in std::mem::take(&mut merger.done) {
                uploaded.push(table.upload(day, file.bytes, file.summary).await?);
            }
        }
        Ok(())
    }
    .await;
    if outcome.is_err() {
        table.discard(&uploaded).await;
    }
    outcome.map(|()| uploaded)
}

/// Encodes a table other than the events. There must be at least one batch.
pub(crate) fn write_plain(batches: &[RecordBatch], encoding: Encoding) -> Result<Encoded> {
    let compression = match encoding.compression {
        Compression::Zstd => basic::Compression::ZSTD(Default::default()),
        Compression::Snappy => basic::Compression::SNAPPY,
    };
    let properties = WriterProperties::builder().set_compression(compression).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties))?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    Ok(Encoded {
        bytes: writer.into_inner()?.into(),
        summary: Summary { rows, compact: encoding.compact, ..Summary::default() },
    })
}
