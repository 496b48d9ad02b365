//! One append: batches are split by day and uploaded as they come, then committed together.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use futures::{StreamExt, stream};
use tokio::task::JoinHandle;

use super::file::{Encoding, FileEncoder, Pick, Pool};
use super::ids::{self, Ids};
use super::spill::{RUN_DAYS, Spill};
use super::{rewrite, threads};
use crate::error::{Error, ErrorKind, Result, blocking, joined};
use crate::event::schema::OCCURRED_AT;
use crate::event::time::{SECOND, day_of};
use crate::store::CONCURRENCY;
use crate::table::{Attempt, Change, Committed, DataFile, Snapshot, Table, Transaction};

/// What became of the events of one part of an append.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub stored: u64,
    pub skipped: u64,
}

#[derive(Debug)]
pub(crate) struct Staged {
    /// `None` if there was nothing to commit.
    pub committed: Option<Committed>,
    /// By part.
    pub tallies: Vec<Tally>,
}

/// The files that a flush uploaded, even if it then failed.
type Flushed = (Vec<DataFile>, Result<()>);

pub(crate) struct Staging {
    table: Table,
    transaction: Transaction,
    encoding: Encoding,
    ingested_at: i64,
    batches: Vec<RecordBatch>,
    days: BTreeMap<i32, Vec<Pick>>,
    buffered: usize,
    spill: Option<Spill>,
    flushing: Option<JoinHandle<Flushed>>,
    files: Vec<DataFile>,
    ids: Arc<Ids>,
    /// Stored files whose ids have been compared with ours.
    compared: HashSet<String>,
    tallies: Vec<Tally>,
}

impl Staging {
    pub(crate) fn new(transaction: Transaction, encoding: Encoding) -> Self {
        Self {
            table: transaction.table().clone(),
            ingested_at: unique_time(transaction.snapshot()),
            transaction,
            encoding,
            batches: Vec::new(),
            days: BTreeMap::new(),
            buffered: 0,
            spill: None,
            flushing: None,
            files: Vec::new(),
            ids: Arc::new(Ids::new()),
            compared: HashSet::new(),
            tallies: Vec::new(),
        }
    }

    /// The table as it was when this began.
    pub(crate) fn snapshot(&self) -> &Arc<Snapshot> {
        self.transaction.snapshot()
    }

    /// Takes a batch of the input schema, counting it towards `part`. Waits when the buffer is full.
    pub(crate) async fn push(&mut self, batch: RecordBatch, part: usize) -> Result<()> {
        self.tallies.resize(self.tallies.len().max(part + 1), Tally::default());
        let ids = Arc::make_mut(&mut self.ids);
        let is_new = ids::keys(&batch).map(|key| key.is_none_or(|key| ids.insert(key, part)));
        let rows: Vec<u32> = is_new.zip(0..).filter_map(|(is_new, row)| is_new.then_some(row)).collect();
        self.tallies[part].stored += rows.len() as u64;
        self.tallies[part].skipped += (batch.num_rows() - rows.len()) as u64;
        match self.buffer(batch, &rows) {
            true if self.days.len() > 2 * RUN_DAYS => self.spill().await,
            true => self.flush().await,
            false => Ok(()),
        }
    }

    /// Adds these rows of a batch, and says whether the buffer is now full.
    fn buffer(&mut self, batch: RecordBatch, rows: &[u32]) -> bool {
        let times = batch.column(OCCURRED_AT).as_primitive::<TimestampMicrosecondType>().values();
        let rows: Vec<(i32, u32)> = rows.iter().map(|&row| (day_of(times[row as usize]), row)).collect();
        let index = self.batches.len() as u32;
        for same_day in rows.chunk_by(|a, b| a.0 == b.0) {
            self.days.entry(same_day[0].0).or_default().extend(same_day.iter().map(|&(_, row)| (index, row)));
        }
        if !rows.is_empty() {
            self.buffered += memory_of(&batch) + 2 * size_of::<Pick>() * rows.len();
            self.batches.push(batch);
        }
        self.buffered >= self.encoding.buffer_bytes
    }

    async fn spill(&mut self) -> Result<()> {
        let (batches, days) = (std::mem::take(&mut self.batches), std::mem::take(&mut self.days));
        let mut spill = self.spill.take().map_or_else(Spill::new, Ok)?;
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
                    self.flush().await?;
                }
            }
        }
        self.flush().await?;
        self.finish_flush().await
    }

    /// Starts uploading the buffer, once the last upload is done.
    async fn flush(&mut self) -> Result<()> {
        self.finish_flush().await?;
        if !self.batches.is_empty() {
            let pool = Pool::new(&std::mem::take(&mut self.batches), Some(self.ingested_at));
            let days = std::mem::take(&mut self.days);
            self.flushing = Some(tokio::spawn(upload(self.table.clone(), self.encoding, pool, days)));
            self.buffered = 0;
        }
        Ok(())
    }

    async fn finish_flush(&mut self) -> Result<()> {
        let Some(task) = self.flushing.take() else { return Ok(()) };
        let (files, outcome) = joined(task).await;
        self.files.extend(files);
        outcome
    }

    /// Gives up, and deletes what was uploaded.
    pub(crate) async fn abandon(mut self) {
        let _already_failing = self.finish_flush().await;
        self.table.discard(&self.files).await;
    }

    /// Commits the events together with `change`. It is durable when this returns.
    /// `None` means that the change conflicts with another commit, and nothing was written.
    pub(crate) async fn commit(mut self, change: Change) -> Result<Option<Staged>> {
        let outcome = self.try_commit(&change).await;
        let _only_after_a_failure = self.finish_flush().await;
        self.files.extend(change.add);
        self.transaction.settle(&outcome, &self.files).await;
        outcome
    }

    async fn try_commit(&mut self, base: &Change) -> Result<Option<Staged>> {
        self.flush_all().await?;
        loop {
            self.transaction.catch_up().await?;
            if !self.transaction.applies(base)? {
                return Ok(None);
            }
            if !self.reconcile().await? {
                continue;
            }
            let committed = if self.files.is_empty() && base.marks.is_empty() && base.remove.is_empty() {
                self.table.finish_publishing().await?;
                None
            } else {
                let mut change = base.clone();
                change.add.extend(self.files.iter().cloned());
                change.ingested_at = (!self.files.is_empty()).then_some(self.ingested_at);
                match self.transaction.attempt(&change).await? {
                    Attempt::Committed(committed) => Some(committed),
                    Attempt::Conflict => return Ok(None),
                    Attempt::Lost => continue,
                }
            };
            return Ok(Some(Staged { committed, tallies: std::mem::take(&mut self.tallies) }));
        }
    }

    /// Takes out of our files the events that the table already has. Returns false if the snapshot
    /// turned out to be out of date. It runs after every catch-up, so a racing writer's events count too.
    async fn reconcile(&mut self) -> Result<bool> {
        let snapshot = self.snapshot().clone();
        let mut ours: BTreeMap<Option<i32>, Vec<_>> = BTreeMap::new();
        for file in self.files.iter().filter(|file| file.may_have_ids()) {
            ours.entry(file.day).or_default().extend(file.summary.occurred);
        }
        let overlaps = |file: &DataFile| {
            ours.get(&file.day).is_some_and(|spans| {
                spans.iter().any(|span| file.summary.occurred.is_none_or(|theirs| theirs.overlaps(*span)))
            })
        };
        let mut days_with_duplicates = HashSet::new();
        let mut current = true;
        for file in snapshot.files().filter(|file| file.may_have_ids() && overlaps(file)) {
            if self.compared.contains(&file.name) {
                continue;
            }
            let batches = match self.table.read(file, Some(&ids::COLUMNS)).await {
                Err(error)
                    if error.kind() == ErrorKind::NotFound && !self.table.latest().await?.is_live(&file.name) =>
                {
                    current = false;
                    break;
                }
                other => other?,
            };
            let ids = Arc::make_mut(&mut self.ids);
            for batch in batches {
                for part in ids::keys(&batch?).flatten().filter_map(|key| ids.found_stored(key)) {
                    self.tallies[part].stored -= 1;
                    self.tallies[part].skipped += 1;
                    days_with_duplicates.insert(file.day);
                }
            }
            self.compared.insert(file.name.clone());
        }

        // Delivery finds a commit's rows by their `ingested_at`, so no two commits may share one.
        let clash = self.transaction.is_taken(self.ingested_at);
        if clash {
            self.ingested_at = unique_time(&snapshot);
        }
        let affected = |file: &DataFile| clash || (file.may_have_ids() && days_with_duplicates.contains(&file.day));
        for file in self.files.iter().filter(|file| affected(file)).cloned().collect::<Vec<_>>() {
            let ids = self.ids.clone();
            let keep = move |batch: RecordBatch| {
                let is_new: BooleanArray =
                    ids::keys(&batch).map(|key| Some(key.is_none_or(|key| !ids.is_stored(key)))).collect();
                arrow::compute::filter_record_batch(&batch, &is_new).map_err(Error::from)
            };
            let replacements =
                rewrite(&self.table, &[Arc::new(file.clone())], self.encoding, Some(self.ingested_at), keep).await?;
            self.files.retain(|staged| staged.name != file.name);
            self.files.extend(replacements);
            self.table.discard(&[file]).await;
        }
        Ok(current)
    }
}

/// Now, or just after the table's latest `ingested_at` if another writer's clock is a little ahead.
fn unique_time(snapshot: &Snapshot) -> i64 {
    let now = chrono::Utc::now().timestamp_micros();
    let ahead = snapshot.files().filter_map(|file| file.summary.ingested).map(|span| span.1);
    let ahead = ahead.filter(|latest| (now..now + 60 * SECOND).contains(latest)).max();
    ahead.map_or(now, |latest| latest + rand::random_range(1..1000))
}

/// Columns can share memory: those that are entirely NULL do, and all those read back from a spill.
fn memory_of(batch: &RecordBatch) -> usize {
    datafusion::common::utils::memory::get_record_batch_memory_size(batch)
}

async fn upload(table: Table, encoding: Encoding, pool: Pool, days: BTreeMap<i32, Vec<Pick>>) -> Flushed {
    let pool = Arc::new(pool);
    let mut days = Vec::from_iter(days);
    // Largest first, so that the threads finish together.
    days.sort_by_key(|(_, picks)| std::cmp::Reverse(picks.len()));
    let cores = Arc::new(tokio::sync::Semaphore::new(threads()));
    let failed = std::sync::atomic::AtomicBool::new(false);
    let (table, failed) = (&table, &failed);
    let uploads = stream::iter(days).map(move |(day, picks)| {
        let (pool, cores) = (pool.clone(), cores.clone());
        async move {
            let core = cores.acquire_owned().await;
            if failed.load(std::sync::atomic::Ordering::Relaxed) {
                return Ok(None);
            }
            let encode = move || {
                let _held_while_encoding = core;
                let mut file = FileEncoder::new(encoding)?;
                file.add(&pool, &picks)?;
                file.finish()
            };
            let file = blocking(encode).await?;
            table.upload(Some(day), file.bytes, file.summary).await.map(Some)
        }
    });
    let mut uploads = uploads.buffer_unordered(CONCURRENCY);
    let mut flushed: Flushed = (Vec::new(), Ok(()));
    while let Some(upload) = uploads.next().await {
        match upload {
            Ok(file) => flushed.0.extend(file),
            Err(error) => {
                failed.store(true, std::sync::atomic::Ordering::Relaxed);
                flushed.1 = flushed.1.and(Err(error));
            }
        }
    }
    flushed
}
