//! One append: batches are split by day and uploaded as they come, then committed together.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use tokio::task::JoinHandle;

use super::duplicates::{Deduplicator, PartCounts};
use super::encoding::Encoding;
use super::file::{Columns, FileEncoder, RowIndex};
use super::flush::{Flush, Flushed};
use super::memory::memory_of;
use super::spill::{BUCKET_DAYS, Spill};
use crate::error::Result;
use crate::event::schema::OCCURRED_AT;
use crate::table::{Change, CommitOutcome, Committed, DataFile, Snapshot, Transaction};
use crate::task::{blocking, joined};
use crate::time::{Day, Timestamp};

#[derive(Debug)]
pub(crate) struct Staged {
    /// `None` if there was nothing to commit.
    pub committed: Option<Committed>,
    /// The counts for each part of the append.
    pub counts: Vec<PartCounts>,
}

pub(crate) struct Staging {
    transaction: Transaction,
    encoding: Encoding,
    deduplicator: Deduplicator,
    batches: Vec<RecordBatch>,
    days: BTreeMap<Day, Vec<RowIndex>>,
    buffered: usize,
    spill: Option<Spill>,
    flushing: Option<JoinHandle<Flushed>>,
    /// The files that the next flush may add to.
    open: BTreeMap<Day, FileEncoder>,
    files: Vec<DataFile>,
}

impl Staging {
    pub(crate) fn new(transaction: Transaction, encoding: Encoding) -> Self {
        Self {
            deduplicator: Deduplicator::new(&transaction, encoding),
            transaction,
            encoding,
            batches: Vec::new(),
            days: BTreeMap::new(),
            buffered: 0,
            spill: None,
            flushing: None,
            open: BTreeMap::new(),
            files: Vec::new(),
        }
    }

    /// The table as it was when the append began.
    pub(crate) fn snapshot(&self) -> &Arc<Snapshot> {
        self.transaction.snapshot()
    }

    /// Takes a batch of the input schema, counting it towards `part`. Waits when the buffer is full.
    pub(crate) async fn push(&mut self, batch: RecordBatch, part: usize) -> Result<()> {
        let rows = self.deduplicator.new_rows(&batch, part);
        if !self.buffer(batch, &rows) {
            return Ok(());
        }
        if self.days.len() > 2 * BUCKET_DAYS { self.spill().await } else { self.flush(false).await }
    }

    /// Counts as skipped the events that the caller removed from a pushed batch because they are already stored.
    pub(crate) fn count_skipped(&mut self, count: usize, part: usize) {
        self.deduplicator.counts[part].skipped += count as u64;
    }

    /// Makes the commit delete one identical stored event for each row of `cut_off`.
    pub(crate) fn delete_truncated(&mut self, cut_off: &RecordBatch) {
        self.deduplicator.cut_off.add(cut_off);
    }

    /// Adds these rows of a batch, and says whether the buffer is now full.
    fn buffer(&mut self, batch: RecordBatch, rows: &[u32]) -> bool {
        let times = batch.column(OCCURRED_AT).as_primitive::<TimestampMicrosecondType>().values();
        let day_of = |row: u32| Timestamp::from_micros(times[row as usize]).day();
        let index = self.batches.len() as u32;
        for same_day in rows.chunk_by(|a, b| day_of(*a) == day_of(*b)) {
            let indexes = same_day.iter().map(|&row| RowIndex { batch: index, row });
            self.days.entry(day_of(same_day[0])).or_default().extend(indexes);
        }
        if !rows.is_empty() {
            self.buffered += memory_of(&batch) + 2 * size_of::<RowIndex>() * rows.len();
            self.batches.push(batch);
        }
        self.buffered >= self.encoding.buffer_bytes
    }

    async fn spill(&mut self) -> Result<()> {
        let (batches, days) = (std::mem::take(&mut self.batches), std::mem::take(&mut self.days));
        let mut spill = match self.spill.take() {
            Some(spill) => spill,
            None => Spill::new()?,
        };
        self.spill = Some(blocking(move || spill.write(&batches, days).map(|()| spill)).await?);
        self.buffered = 0;
        Ok(())
    }

    /// Uploads everything that has been pushed.
    async fn flush_all(&mut self) -> Result<()> {
        if self.spill.is_some() {
            self.spill().await?;
        }
        if let Some(spill) = self.spill.take() {
            for batch in spill.read()? {
                let batch = batch?;
                let rows: Vec<u32> = (0..batch.num_rows() as u32).collect();
                if self.buffer(batch, &rows) {
                    self.flush(false).await?;
                }
            }
        }
        self.flush(true).await?;
        self.finish_flush().await
    }

    /// Starts encoding the buffer, once the previous flush is done.
    async fn flush(&mut self, is_last: bool) -> Result<()> {
        self.finish_flush().await?;
        if !self.batches.is_empty() || !self.open.is_empty() {
            let flush = Flush {
                encoding: self.encoding,
                columns: Columns::new(&std::mem::take(&mut self.batches), Some(self.deduplicator.ingested_at)),
                days: std::mem::take(&mut self.days),
                open: std::mem::take(&mut self.open),
                is_last,
            };
            self.flushing = Some(tokio::spawn(flush.run(self.transaction.table().clone())));
            self.buffered = 0;
        }
        Ok(())
    }

    async fn finish_flush(&mut self) -> Result<()> {
        let Some(task) = self.flushing.take() else { return Ok(()) };
        let flushed = joined(task).await;
        self.files.extend(flushed.files);
        self.open = flushed.open;
        flushed.failure.map_or(Ok(()), Err)
    }

    /// Gives up, and deletes what was uploaded.
    pub(crate) async fn abandon(mut self) {
        // The caller has an error to report already.
        let _ = self.finish_flush().await;
        self.transaction.table().discard(&self.files).await;
    }

    /// Commits the events together with `change`. It is durable when this returns.
    /// `None` means that the change conflicts with another commit, and nothing was written.
    pub(crate) async fn commit(mut self, mut change: Change) -> Result<Option<Staged>> {
        if let Err(error) = self.flush_all().await {
            self.files.extend(change.add);
            self.abandon().await;
            return Err(error);
        }
        self.deduplicator.own_files.extend(self.files.iter().map(|file| file.name.clone()));
        change.add.extend(self.files);
        let committed = match self.transaction.commit_revised(change, &mut self.deduplicator).await? {
            CommitOutcome::Committed(committed) => Some(committed),
            CommitOutcome::Unneeded => None,
            CommitOutcome::Conflict => return Ok(None),
        };
        Ok(Some(Staged { committed, counts: self.deduplicator.counts }))
    }
}
