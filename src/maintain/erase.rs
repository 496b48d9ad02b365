//! Deleting rows for good: from live files, replaced files and uncommitted uploads. The log holds no user's text.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use itertools::Itertools;
use runlog_core::account::{AccountTable, Connections};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::Event;
use runlog_core::table::{Change, DataFile, Fetched, Snapshot, Table, TransactionId, layout, retry_on_conflict};
use runlog_core::task::blocking;
use runlog_core::time::{DAY, Day};
use runlog_core::write::rewrite;
use runlog_sql::Condition;

use super::Maintainer;
use super::quotes::{Subjects, has_quotes};
use crate::answers::Occasion;
use crate::monitor::MONITOR_COUNTERS;

/// What [`Log::erase`](crate::Log::erase) works on. By default it only counts events.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct EraseOptions {
    table: Option<AccountTable>,
    confirmed: bool,
    author: Option<String>,
}

impl EraseOptions {
    /// Erases from this table and not from the events.
    pub fn table(self, table: AccountTable) -> Self {
        Self { table: Some(table), ..self }
    }

    /// Deletes the matching rows instead of only counting them. This cannot be undone.
    pub fn confirmed(self, confirmed: bool) -> Self {
        Self { confirmed, ..self }
    }

    /// The author recorded in the `warehouse.rows_erased` event.
    pub fn author(self, author: impl Into<String>) -> Self {
        Self { author: Some(author.into()), ..self }
    }
}

/// What [`Log::erase`](crate::Log::erase) found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Erased {
    /// The live rows that matched.
    pub rows: u64,
    /// The files that held a match and were deleted, old versions included.
    pub files_deleted: u64,
}

impl Maintainer<'_> {
    pub(crate) async fn erase(&self, condition: &str, options: &EraseOptions) -> Result<Erased> {
        let table = match options.table {
            Some(table) => self.catalog.account().table(table.spec),
            None => self.catalog.events(),
        };
        let mut condition = Condition::parse(&self.catalog.session(None)?, table, condition)?;
        if options.table.is_none() {
            condition = condition.on_events_placed_by(Connections::latest(self.catalog.account().connectors()).await?);
        }
        self.catalog.existing_tables().await?;
        let mut erased = Erased::default();
        if table.latest().await?.version.is_none() {
            return Ok(erased);
        }
        // Such a file may hold the rows to erase, and also the last copy of others.
        for table in std::iter::once(table).chain(options.table.map(|_| self.catalog.events())) {
            if let Some(name) = table.unclaimed_files().await?.first() {
                return Err(Error::new(ErrorKind::Corrupt, table.recovery_advice(name)).with_hint("nothing was erased"));
            }
        }
        erased.rows = retry_on_conflict("erasing", || self.erase_live(table, &condition, options)).await?;
        if options.confirmed {
            let by_condition = || erase_leftovers(table, Some(&condition), options.table.is_none());
            erased.files_deleted = retry_on_conflict("erasing", by_condition).await?;
            table.republish().await?;
            if self.catalog.events().latest().await?.version.is_some() {
                if options.table.is_some() {
                    erased.files_deleted += self.erase_rules_rows().await?;
                }
                // The derived tables hold rules' rows, and the names of imported connections.
                self.catalog.runs().purge().await?;
            }
            self.answers.store(Occasion::Erase).await?;
            for answer in self.answers.existing().await? {
                answer.purge().await?;
            }
            table.clean_temporary_files(true).await?;
            for cache in [layout::old_monitor_cache(), layout::monitor_baselines()] {
                table.store().delete(&cache).await?;
            }
        }
        Ok(erased)
    }

    /// Erases the rows that rules copied into events, as any could be an account row. Returns the count of deleted
    /// files.
    async fn erase_rules_rows(&self) -> Result<u64> {
        let events = self.catalog.events();
        retry_on_conflict("erasing", || self.unquote_live()).await?;
        let deleted = retry_on_conflict("erasing", || erase_leftovers(events, None, true)).await?;
        events.republish().await?;
        Ok(deleted)
    }

    /// `None` if a monitor wrote, or another process replaced one of the files, first.
    async fn unquote_live(&self) -> Result<Option<()>> {
        let table = self.catalog.events();
        let transaction = table.begin().await?;
        let (snapshot, mut change) = (transaction.snapshot().clone(), Change::new("DELETE"));
        let planned = async {
            let subjects = Subjects::default();
            let files = files_that_quote(table, snapshot.files().cloned().collect(), &subjects).await?;
            self.rewrite_events(&snapshot, files, None, subjects, &mut change).await
        };
        if let Err(error) = planned.await {
            return abandon(table, &snapshot, &change, error).await;
        }
        Ok(transaction.commit(change).await?.map(drop))
    }

    /// `None` if another process replaced one of the files first.
    async fn erase_live(&self, table: &Table, condition: &Condition, options: &EraseOptions) -> Result<Option<u64>> {
        let transaction = table.begin().await?;
        let (snapshot, mut change) = (transaction.snapshot().clone(), Change::new("DELETE"));
        let rows = match self.plan_erasure(table, &snapshot, condition, options, &mut change).await {
            Ok(rows) => rows,
            Err(error) => return abandon(table, &snapshot, &change, error).await,
        };
        if change.remove.is_empty() {
            return Ok(Some(rows));
        }

        let record = self
            .store_event("warehouse.rows_erased")
            .triggered_by("manual")
            .maybe(Event::author, options.author.clone())
            .attribute("erased_from", table.name())
            .metric("rows_erased", rows);
        if options.table.is_some() {
            let committed = transaction.commit(change).await?;
            if committed.is_some() {
                self.appender.record(vec![record], Change::write([])).await?;
            }
            return Ok(committed.map(|_| rows));
        }
        Ok(self.appender.record_within(transaction, vec![record], change).await?.map(|_| rows))
    }

    /// Counts the matching rows. If the erasure is confirmed, also replaces their files in `change`.
    async fn plan_erasure(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        condition: &Condition,
        options: &EraseOptions,
        change: &mut Change,
    ) -> Result<u64> {
        let is_events = options.table.is_none();
        let (mut rows, mut files, mut subjects) = (0, Vec::new(), Subjects::default());
        for file in condition.candidates(snapshot)? {
            let matches;
            (matches, subjects) = find_matches(table, &file, condition, subjects, is_events).await?;
            rows += matches;
            files.extend((matches > 0).then_some(file));
        }
        if !options.confirmed || files.is_empty() {
            return Ok(rows);
        }
        if is_events {
            let later = files_since(table, snapshot, &files);
            files.extend(files_that_quote(table, later, &subjects).await?);
            self.rewrite_events(snapshot, files, Some(condition), subjects, change).await?;
        } else {
            let condition = condition.clone();
            self.rewrite_files(table, files, change, move |batch, day| without_matches(&batch, &condition, day))
                .await?;
            let spec = options.table.map(|table| table.spec).filter(|spec| spec.is_importable());
            if let Some(spec) = spec.filter(|_| change.add.is_empty()) {
                change.add.push(self.catalog.account().upload_empty(spec).await?);
            }
        }
        Ok(rows)
    }

    /// Replaces files of events in `change`, without the rows that match and without quotes of the subjects.
    async fn rewrite_events(
        &self,
        snapshot: &Snapshot,
        files: Vec<Arc<DataFile>>,
        condition: Option<&Condition>,
        subjects: Subjects,
        change: &mut Change,
    ) -> Result<()> {
        // A running monitor may have read the erased rows, so make it read the store again.
        for counter in MONITOR_COUNTERS {
            change.transaction_ids.push(TransactionId::increment(counter, snapshot.transaction_value(counter)?));
        }
        let condition = condition.cloned();
        let keep = move |batch: RecordBatch, day| {
            let kept = match &condition {
                Some(condition) => without_matches(&batch, condition, day)?,
                None => batch,
            };
            Ok(subjects.unquote(&kept)?.unwrap_or(kept))
        };
        self.rewrite_files(self.catalog.events(), files, change, keep).await
    }

    /// Replaces each file in `change` with the result of calling `keep` on each of its batches and its day.
    async fn rewrite_files(
        &self,
        table: &Table,
        files: Vec<Arc<DataFile>>,
        change: &mut Change,
        keep: impl Fn(RecordBatch, Option<Day>) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<()> {
        let (keep, encoding) = (Arc::new(keep), self.appender.encoding().compact());
        for file in files {
            let (keep, day) = (keep.clone(), file.day);
            let keep = Arc::new(move |batch| keep(batch, day));
            change.add.extend(rewrite(table, std::slice::from_ref(&file), encoding, None, keep).await?);
            change.remove.push(file);
        }
        Ok(())
    }
}

/// Deletes the files of a failed change. `None` if the change failed because another process replaced a file.
async fn abandon<T>(table: &Table, snapshot: &Snapshot, change: &Change, error: Error) -> Result<Option<T>> {
    table.discard(&change.add).await;
    let files: Vec<_> = snapshot.files().cloned().collect();
    if table.was_replaced(&error, &files).await? { Ok(None) } else { Err(error) }
}

fn without_matches(batch: &RecordBatch, condition: &Condition, day: Option<Day>) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &arrow::compute::not(&condition.matches(batch, day)?)?)?)
}

/// Counts a file's matching rows. With `notes_subjects`, also adds their resources to `subjects`.
async fn find_matches(
    table: &Table,
    file: &DataFile,
    condition: &Condition,
    mut subjects: Subjects,
    notes_subjects: bool,
) -> Result<(u64, Subjects)> {
    let (batches, condition, day) = (table.fetch(file).await?.batches(None)?, condition.clone(), file.day);
    let find = move || {
        let mut count = 0;
        for batch in batches {
            let batch = batch?;
            let matches = condition.matches(&batch, day)?;
            count += matches.true_count() as u64;
            if notes_subjects {
                subjects.add(&filter_record_batch(&batch, &matches)?);
            }
        }
        Ok((count, subjects))
    };
    blocking(find).await
}

/// The other files in which the monitor may have quoted rows of the `matching` ones.
fn files_since(table: &Table, snapshot: &Snapshot, matching: &[Arc<DataFile>]) -> Vec<Arc<DataFile>> {
    // An event may be dated ahead of the monitor's clock.
    let from =
        matching.iter().filter_map(|file| file.day).min().map(|day| (day.start().min(table.now()) - 2 * DAY).day());
    let names: HashSet<&str> = matching.iter().map(|file| file.name.as_str()).collect();
    snapshot.files().filter(|file| file.day >= from && !names.contains(file.name.as_str())).cloned().collect()
}

/// The candidate files that quote any of the subjects, or hold a rule's rows.
async fn files_that_quote(
    table: &Table,
    candidates: Vec<Arc<DataFile>>,
    subjects: &Subjects,
) -> Result<Vec<Arc<DataFile>>> {
    let mut files = Vec::new();
    for file in &candidates {
        let fetched = table.fetch(file).await?;
        if !may_quote(&fetched)? {
            continue;
        }
        for batch in fetched.batches(None)? {
            if subjects.unquote(&batch?)?.is_some() {
                files.push(file.clone());
                break;
            }
        }
    }
    Ok(files)
}

fn may_quote(events: &Fetched) -> Result<bool> {
    events.batches(Some(&["event_type"]))?.process_results(|mut batches| batches.any(|batch| has_quotes(&batch)))
}

/// Deletes the files that are not live and hold a matching row or, in the events table, a quote. Other such files
/// stay for the readers that are using them.
async fn erase_leftovers(table: &Table, condition: Option<&Condition>, is_events: bool) -> Result<Option<u64>> {
    let mut tainted = Vec::new();
    for leftover in table.leftovers().await? {
        let is_tainted = async {
            let (matches, _) = match condition {
                Some(condition) => find_matches(table, &leftover.file, condition, Subjects::default(), false).await?,
                None => Default::default(),
            };
            Ok::<_, Error>(matches > 0 || (is_events && may_quote(&table.fetch(&leftover.file).await?)?))
        };
        match is_tainted.await {
            Ok(false) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // A file that cannot be checked may hold a match, so it is deleted too.
            Err(error) if !matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::BadQuery) => return Err(error),
            _ => tainted.push(leftover),
        }
    }
    // If a running append commits one of these files first, the file counts as newer than the erasure, and stays.
    let Some(reclaimed) = table.reclaim(tainted).await? else { return Ok(None) };
    reclaimed.failures.into_iter().next().map_or(Ok(Some(reclaimed.files)), Err)
}
