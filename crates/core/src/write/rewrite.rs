//! Writing stored rows again, for compaction, erasure and dropping duplicates.

use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;

use super::encoding::Encoding;
use super::file::{Columns, FileEncoder, RowIndex};
use super::plain::write_plain;
use crate::error::Result;
use crate::event::schema;
use crate::table::{DataFile, NewFile, Table};
use crate::task::blocking;
use crate::time::Timestamp;

/// Takes a batch, and gives back the rows to keep.
pub type RowFilter = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// Gathers one day's batches and cuts them into files.
struct Merger {
    encoding: Encoding,
    ingested_at: Option<Timestamp>,
    is_events: bool,
    batches: Vec<RecordBatch>,
    bytes: usize,
    open: Option<FileEncoder>,
    done: Vec<NewFile>,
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
        let columns = Columns::new(&batches, self.ingested_at);
        let mut rows = Vec::new();
        for (index, batch) in batches.iter().enumerate() {
            rows.extend((0..batch.num_rows() as u32).map(|row| RowIndex { batch: index as u32, row }));
        }
        if self.encoding.compact {
            rows = columns.sorted(&rows);
        }
        let mut file = match self.open.take() {
            Some(file) => file,
            None => FileEncoder::new(self.encoding)?,
        };
        file.add(&columns, &rows)?;
        if file.size() >= self.encoding.target_file_size {
            self.done.push(file.finish()?);
        } else {
            self.open = Some(file);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<NewFile>> {
        self.encode()?;
        if let Some(file) = self.open {
            self.done.push(file.finish()?);
        }
        Ok(self.done)
    }
}

/// Uploads the rows of one day's files, less those that `keep` leaves out, as new files.
/// They keep an origin that all the files share. With `ingested_at`, the rows get that time. On an error nothing is left behind.
pub async fn rewrite(
    table: &Table,
    files: &[Arc<DataFile>],
    encoding: Encoding,
    ingested_at: Option<Timestamp>,
    keep: RowFilter,
) -> Result<Vec<DataFile>> {
    let day = files.first().and_then(|file| file.day);
    let origin = files.iter().map(|file| file.origin()).all_equal_value().ok().flatten();
    let is_events = table.name() == schema::TABLE;
    let mut merger =
        Merger { encoding, ingested_at, is_events, batches: Vec::new(), bytes: 0, open: None, done: Vec::new() };
    let mut uploaded = Vec::new();
    let outcome = async {
        for file in files {
            let (batches, keep) = (table.fetch(file).await?.batches(None)?, keep.clone());
            let merge = move || -> Result<Merger> {
                for batch in batches {
                    merger.push(keep(batch?)?)?;
                }
                Ok(merger)
            };
            merger = blocking(merge).await?;
            for file in std::mem::take(&mut merger.done) {
                uploaded.push(table.upload(day, NewFile { origin, ..file }).await?);
            }
        }
        for file in blocking(move || merger.finish()).await? {
            uploaded.push(table.upload(day, NewFile { origin, ..file }).await?);
        }
        Ok(())
    }
    .await;
    if outcome.is_err() {
        table.discard(&uploaded).await;
    }
    outcome.map(|()| uploaded)
}
