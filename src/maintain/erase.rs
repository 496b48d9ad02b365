//! Deleting rows for good: from live files, replaced files and uncommitted uploads. The log holds no one's text.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use itertools::Itertools;

use super::Maintainer;
use super::quotes::{Subjects, has_quotes};
use crate::account::AccountTable;
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::monitor::PASSES;
use crate::query::Condition;
use crate::table::{Change, DataFile, Fetched, Snapshot, Table, TransactionId, layout, retry_on_conflict};
use crate::task::blocking;
use crate::time::DAY;
use crate::write::rewrite;

/// Counts erasures of events. By this the first release, if it shares the store, knows that its monitor's cache is out of date.
const ERASURES: &str = "erasures";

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

    /// Really erases. It cannot be undone.
    pub fn confirmed(self, confirmed: bool) -> Self {
        Self { confirmed, ..self }
    }

    /// Who is erasing, for the record.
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
        let condition = Condition::parse(&self.catalog.session(None)?, table, condition)?;
        self.catalog.existing_tables().await?;
        let mut erased = Erased::default();
        if table.latest().await?.version.is_none() {
            return Ok(erased);
        }
        // Such a file may hold the rows to erase, and also the last copy of others.
        if let Some(name) = table.unclaimed_files().await?.first() {
            return Err(Error::new(ErrorKind::Corrupt, table.recovery_advice(name)).with_hint("nothing was erased"));
        }
        erased.rows = retry_on_conflict("erasing", || self.erase_live(table, &condition, options)).await?;
        if options.confirmed {
            erased.files_deleted =
                retry_on_conflict("erasing", || erase_leftovers(table, &condition, options.table.is_none())).await?;
            table.republish().await?;
            // Runs also hold the names of imported connections.
            let has_names = table.name() == self.catalog.account().connectors().name();
            if options.table.is_none() || (has_names && self.catalog.events().latest().await?.version.is_some()) {
                self.catalog.runs().purge().await?;
            }
            table.clean_temporary_files(true).await?;
            for cache in [layout::old_monitor_cache(), layout::monitor_baselines()] {
                table.store().delete(&cache).await?;
            }
        }
        Ok(erased)
    }

    /// `None` if another process replaced one of the files first.
    async fn erase_live(&self, table: &Table, condition: &Condition, options: &EraseOptions) -> Result<Option<u64>> {
        let transaction = table.begin().await?;
        let (snapshot, mut change) = (transaction.snapshot().clone(), Change::new("DELETE"));
        let rows = match self.plan_erasure(table, &snapshot, condition, options, &mut change).await {
            Ok(rows) => rows,
            Err(error) => {
                table.discard(&change.add).await;
                let files: Vec<_> = snapshot.files().cloned().collect();
                return if table.was_replaced(&error, &files).await? { Ok(None) } else { Err(error) };
            }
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
        let erasures = transaction.snapshot().transaction_value(ERASURES)?;
        change.transaction_ids.push(TransactionId::increment(ERASURES, erasures));
        Ok(self.appender.record_within(transaction, vec![record], change).await?.map(|_| rows))
    }

    /// Counts the matching rows. If it is confirmed, it also replaces their files in `change`.
    async fn plan_erasure(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        condition: &Condition,
        options: &EraseOptions,
        change: &mut Change,
    ) -> Result<u64> {
        let passes = snapshot.transaction_value(PASSES)?.filter(|_| options.table.is_none());
        let (mut rows, mut files, mut subjects) = (0, Vec::new(), Subjects::default());
        for file in condition.candidates(snapshot)? {
            let matches;
            (matches, subjects) = find_matches(table, &file, condition, subjects, passes.is_some()).await?;
            rows += matches;
            files.extend((matches > 0).then_some(file));
        }
        if !options.confirmed || files.is_empty() {
            return Ok(rows);
        }
        let subjects = Arc::new(subjects);
        if passes.is_some() {
            files.extend(files_that_quote(table, snapshot, &files, &subjects).await?);
            // A monitor that read the erased rows must look again.
            change.transaction_ids.push(TransactionId::increment(PASSES, passes));
        }
        for file in files {
            let (condition, subjects, day) = (condition.clone(), subjects.clone(), file.day);
            let keep = move |batch: RecordBatch| {
                let kept = filter_record_batch(&batch, &arrow::compute::not(&condition.matches(&batch, day)?)?)?;
                Ok(if passes.is_some() { subjects.unquote(&kept)?.unwrap_or(kept) } else { kept })
            };
            let encoding = self.appender.encoding().compact();
            change.add.extend(rewrite(table, std::slice::from_ref(&file), encoding, None, Arc::new(keep)).await?);
            change.remove.push(file);
        }
        Ok(rows)
    }
}

/// Counts a file's matching rows, and with `notes_subjects` adds their resources.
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
async fn files_that_quote(
    table: &Table,
    snapshot: &Snapshot,
    matching: &[Arc<DataFile>],
    subjects: &Subjects,
) -> Result<Vec<Arc<DataFile>>> {
    // An event may be dated ahead of the monitor's clock.
    let from =
        matching.iter().filter_map(|file| file.day).min().map(|day| (day.start().min(table.now()) - 2 * DAY).day());
    let names: HashSet<&str> = matching.iter().map(|file| file.name.as_str()).collect();
    let mut files = Vec::new();
    for file in snapshot.files().filter(|file| file.day >= from && !names.contains(file.name.as_str())) {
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

/// Deletes the files that are not live and hold a match, or among the events a quote. The others stay, for the readers that are using them.
async fn erase_leftovers(table: &Table, condition: &Condition, is_events: bool) -> Result<Option<u64>> {
    let mut tainted = Vec::new();
    for leftover in table.leftovers().await? {
        let is_tainted = async {
            let (matches, _) = find_matches(table, &leftover.file, condition, Subjects::default(), false).await?;
            Ok::<_, Error>(matches > 0 || (is_events && may_quote(&table.fetch(&leftover.file).await?)?))
        };
        match is_tainted.await {
            Ok(false) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // A file that cannot be judged may hold anything.
            Err(error) if !matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::BadQuery) => return Err(error),
            _ => tainted.push(leftover),
        }
    }
    // If a running append commits one of these first, it came after the erasure, and is left alone on the next try.
    let Some(reclaimed) = table.reclaim(tainted).await? else { return Ok(None) };
    reclaimed.failures.into_iter().next().map_or(Ok(Some(reclaimed.files)), Err)
}
