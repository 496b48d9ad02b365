//! Keeps an append from storing an event twice, and from sharing its `ingested_at` with another commit.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};

use super::cut_off::CutOffEvents;
use super::encoding::Encoding;
use super::ids::{self, EventKey, Ids};
use super::log_rows::FivetranLogRows;
use super::rewrite::rewrite;
use crate::error::Result;
use crate::table::{Change, DataFile, Revise, Revision, Snapshot, Transaction};
use crate::task::lock;
use crate::time::{Day, Span, Timestamp};

/// How many events of one part of an append were stored, and how many were skipped as duplicates.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PartCounts {
    pub stored: u64,
    pub skipped: u64,
}

pub(super) struct Deduplicator {
    encoding: Encoding,
    pub ingested_at: Timestamp,
    ids: Arc<Ids>,
    log_rows: Arc<FivetranLogRows>,
    /// The events from truncated rows that have not yet been found in a stored file.
    pub cut_off: CutOffEvents,
    /// Stored files that hold rows which ours replace, each with the cut-off events among them.
    superseded: Vec<(Arc<DataFile>, CutOffEvents)>,
    /// The files of the append's own events, by name. A change can add others beside them.
    pub own_files: HashSet<String>,
    /// Stored files whose ids have been compared with ours.
    compared: HashSet<String>,
    /// The days on which our files hold an event that is already stored.
    days_with_duplicates: HashSet<Option<Day>>,
    /// The counts for each part of the append.
    pub counts: Vec<PartCounts>,
}

impl Deduplicator {
    pub(super) fn new(transaction: &Transaction, encoding: Encoding) -> Self {
        Self {
            encoding,
            ingested_at: unique_time(transaction.snapshot(), transaction.table().now()),
            ids: Arc::new(Ids::new()),
            log_rows: Arc::default(),
            cut_off: CutOffEvents::default(),
            superseded: Vec::new(),
            own_files: HashSet::new(),
            compared: HashSet::new(),
            days_with_duplicates: HashSet::new(),
            counts: Vec::new(),
        }
    }

    /// The rows of a batch that repeat no earlier event of this append. They count towards `part`.
    pub(super) fn new_rows(&mut self, batch: &RecordBatch, part: usize) -> Vec<u32> {
        Arc::make_mut(&mut self.log_rows).add(batch);
        let ids = Arc::make_mut(&mut self.ids);
        let mut rows = Vec::with_capacity(batch.num_rows());
        for (row, key) in ids::keys(batch).enumerate() {
            if key.is_none_or(|key| ids.insert(key, part)) {
                rows.push(row as u32);
            }
        }
        self.counts.resize(self.counts.len().max(part + 1), PartCounts::default());
        self.counts[part].stored += rows.len() as u64;
        self.counts[part].skipped += (batch.num_rows() - rows.len()) as u64;
        rows
    }

    /// Marks the append's events that are already stored. Returns false if the snapshot turned out to be out of date.
    async fn find_stored(&mut self, transaction: &Transaction, ours: &[DataFile]) -> Result<bool> {
        let mut spans: HashMap<Option<Day>, Vec<Span>> = HashMap::new();
        for file in ours.iter().filter(|file| has_ids(file)) {
            spans.entry(file.day).or_default().extend(file.span("occurred_at"));
        }
        let overlaps = |file: &DataFile| {
            let mut same_day = spans.get(&file.day).into_iter().flatten();
            same_day.any(|ours| file.span("occurred_at").is_none_or(|theirs| theirs.overlaps(*ours)))
        };
        let (table, columns) = (transaction.table(), self.log_rows.columns());
        for file in ours {
            if self.log_rows.is_mixed() && self.compared.insert(file.name.clone()) {
                for batch in table.fetch(file).await?.batches(Some(&columns))? {
                    self.note_stored(self.log_rows.stored_with_destination(&batch?, &self.ids), file.day);
                }
            }
        }
        for file in transaction.snapshot().files() {
            let may_hold_cut_off = self.cut_off.may_be_in(file);
            if !(may_hold_cut_off || (has_ids(file) && overlaps(file))) || self.compared.contains(&file.name) {
                continue;
            }
            let batches = match table.fetch(file).await {
                Ok(fetched) => fetched.batches((!may_hold_cut_off).then_some(&columns[..]))?,
                Err(error) if table.was_replaced(&error, std::slice::from_ref(file)).await? => return Ok(false),
                Err(error) => return Err(error),
            };
            let (mut has_replaced_rows, mut cut_off) = (false, CutOffEvents::default());
            for batch in batches {
                let batch = if may_hold_cut_off { self.cut_off.take_from(batch?, &mut cut_off)? } else { batch? };
                self.note_stored(ids::keys(&batch).flatten(), file.day);
                self.note_stored(self.log_rows.stored_with_destination(&batch, &self.ids), file.day);
                self.note_stored(self.log_rows.renumbered_in(&batch, &self.ids), file.day);
                has_replaced_rows |= !self.log_rows.replaced_in(&batch).is_empty();
            }
            if has_replaced_rows || !cut_off.is_empty() {
                self.superseded.push((file.clone(), cut_off));
            }
            self.compared.insert(file.name.clone());
        }
        Ok(true)
    }

    fn note_stored(&mut self, keys: impl IntoIterator<Item = EventKey>, day: Option<Day>) {
        let ids = Arc::make_mut(&mut self.ids);
        for part in keys.into_iter().filter_map(|key| ids.found_stored(key)) {
            self.counts[part].stored -= 1;
            self.counts[part].skipped += 1;
            self.days_with_duplicates.insert(day);
        }
    }

    /// Rewrites a stored file without the rows that this append replaces.
    async fn supersede(
        &self,
        transaction: &Transaction,
        file: Arc<DataFile>,
        cut_off: CutOffEvents,
        change: &mut Change,
    ) -> Result<()> {
        let (log_rows, cut_off) = (self.log_rows.clone(), Mutex::new(cut_off));
        let keep = Arc::new(move |batch: RecordBatch| {
            log_rows.without_replaced(&lock(&cut_off).take_from(batch, &mut CutOffEvents::default())?)
        });
        change.add.extend(rewrite(transaction.table(), std::slice::from_ref(&file), self.encoding, None, keep).await?);
        change.remove.push(file);
        Ok(())
    }

    /// Rewrites one of this append's files without the events already stored, and with the current `ingested_at`.
    async fn replace(&mut self, transaction: &Transaction, file: DataFile, change: &mut Change) -> Result<()> {
        let ids = self.ids.clone();
        let keep = move |batch: RecordBatch| {
            let is_new: BooleanArray =
                ids::keys(&batch).map(|key| Some(key.is_none_or(|key| !ids.is_stored(key)))).collect();
            Ok(arrow::compute::filter_record_batch(&batch, &is_new)?)
        };
        let table = transaction.table();
        let replacements =
            rewrite(table, &[Arc::new(file.clone())], self.encoding, Some(self.ingested_at), Arc::new(keep)).await?;
        self.own_files.remove(&file.name);
        self.own_files.extend(replacements.iter().map(|file| file.name.clone()));
        change.add.retain(|added| added.name != file.name);
        change.add.extend(replacements);
        table.discard(&[file]).await;
        Ok(())
    }
}

/// Deduplication runs after every catch-up, so it also sees the events of a racing writer.
impl Revise for Deduplicator {
    async fn revise(&mut self, transaction: &Transaction, change: &mut Change) -> Result<Revision> {
        let ours: Vec<DataFile> =
            change.add.iter().filter(|file| self.own_files.contains(&file.name)).cloned().collect();
        if !self.find_stored(transaction, &ours).await? {
            return Ok(Revision::Outdated);
        }
        for (file, cut_off) in std::mem::take(&mut self.superseded) {
            if transaction.snapshot().is_live(&file.name) {
                self.supersede(transaction, file, cut_off, change).await?;
            }
        }
        // A commit's rows are found by their `ingested_at`, so no two commits may share one.
        let clashes = transaction.is_taken(self.ingested_at);
        if clashes {
            self.ingested_at = unique_time(transaction.snapshot(), transaction.table().now());
        }
        let days_with_duplicates = std::mem::take(&mut self.days_with_duplicates);
        for file in ours {
            if clashes || (has_ids(&file) && days_with_duplicates.contains(&file.day)) {
                self.replace(transaction, file, change).await?;
            }
        }
        change.ingested_at = (!self.own_files.is_empty()).then_some(self.ingested_at);
        let is_empty = change.add.is_empty() && change.remove.is_empty() && change.transaction_ids.is_empty();
        Ok(if is_empty { Revision::Unneeded } else { Revision::Ready })
    }
}

fn has_ids(file: &DataFile) -> bool {
    file.may_have_values("event_id")
}

/// Now, or just after the table's latest `ingested_at` if another writer's clock is a little ahead.
fn unique_time(snapshot: &Snapshot, now: Timestamp) -> Timestamp {
    let near_future = now..now + Duration::from_secs(60);
    let ingested = snapshot.files().filter_map(|file| file.span("ingested_at")).map(|span| span.last);
    match ingested.filter(|time| near_future.contains(time)).max() {
        Some(latest) => latest + Duration::from_micros(rand::random_range(1..1000)),
        None => now,
    }
}
