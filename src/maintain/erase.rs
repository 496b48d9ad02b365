//! Deleting rows for good: from live files, replaced files and uncommitted uploads. The log holds no one's text.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Maintainer;
use crate::account::AccountTable;
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::query::Condition;
use crate::table::{Change, DataFile, Table, TransactionId, layout, retry_on_conflict};
use crate::task::blocking;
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
            erased.files_deleted = retry_on_conflict("erasing", || erase_leftovers(table, &condition)).await?;
            table.republish().await?;
            // Runs also hold the names of imported connections.
            let has_names = table.name() == self.catalog.account().connectors().name();
            if options.table.is_none() || (has_names && self.catalog.events().latest().await?.version.is_some()) {
                self.catalog.runs().purge().await?;
            }
            table.clean_temporary_files(true).await?;
            table.store().delete(&layout::old_monitor_cache()).await?;
        }
        Ok(erased)
    }

    /// `None` if another process replaced one of the files first.
    async fn erase_live(&self, table: &Table, condition: &Condition, options: &EraseOptions) -> Result<Option<u64>> {
        let transaction = table.begin().await?;
        let mut change = Change::new("DELETE");
        let mut rows = 0;
        for file in condition.candidates(transaction.snapshot())? {
            let planned = options.confirmed.then_some(&mut change);
            match self.erase_from(table, &file, condition, planned).await {
                Ok(matches) => rows += matches,
                Err(error) => {
                    table.discard(&change.add).await;
                    return if table.was_replaced(&error, &[file]).await? { Ok(None) } else { Err(error) };
                }
            }
        }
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

    /// Counts a file's matching rows. With a `change`, it also replaces the file there with one that lacks them.
    async fn erase_from(
        &self,
        table: &Table,
        file: &Arc<DataFile>,
        condition: &Condition,
        change: Option<&mut Change>,
    ) -> Result<u64> {
        let matches = count_matches(table, file, condition).await?;
        if let Some(change) = change
            && matches > 0
        {
            let (condition, day) = (condition.clone(), file.day);
            let keep = move |batch: RecordBatch| {
                let stays = arrow::compute::not(&condition.matches(&batch, day)?)?;
                Ok(arrow::compute::filter_record_batch(&batch, &stays)?)
            };
            let encoding = self.appender.encoding().compact();
            change.add.extend(rewrite(table, std::slice::from_ref(file), encoding, None, Arc::new(keep)).await?);
            change.remove.push(file.clone());
        }
        Ok(matches)
    }
}

/// Deletes the files that are not live and hold a match. The others stay, for the readers that are using them.
async fn erase_leftovers(table: &Table, condition: &Condition) -> Result<Option<u64>> {
    let mut tainted = Vec::new();
    for leftover in table.leftovers().await? {
        match count_matches(table, &leftover.file, condition).await {
            Ok(0) => {}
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

async fn count_matches(table: &Table, file: &Arc<DataFile>, condition: &Condition) -> Result<u64> {
    let (batches, condition, day) = (table.fetch(file).await?.batches(None)?, condition.clone(), file.day);
    blocking(move || batches.map(|batch| Ok(condition.matches(&batch?, day)?.true_count() as u64)).sum()).await
}
