//! Deleting rows for good: from live files, replaced files, uncommitted uploads and the log's statistics.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::store_event;
use crate::account::AccountTable;
use crate::error::{Error, ErrorKind, Result, blocking};
use crate::log::Log;
use crate::query::{Condition, Session};
use crate::table::{Change, DataFile, Mark, Table, layout};
use crate::write::{Encoding, rewrite};

const MAX_RESTARTS: usize = 32;

/// Counts erasures, so that anything derived from the rows can tell that it is out of date.
pub(crate) const ERASURES: &str = "erasures";

/// What [`Log::erase`] works on. By default it only counts events.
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

/// What [`Log::erase`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Erased {
    /// The live rows that matched.
    pub rows: u64,
    /// The files that held a match and were deleted, old versions included.
    pub files_deleted: u64,
}

impl Log {
    /// Counts the rows that match a SQL condition and, if confirmed, removes them from every file.
    ///
    /// When this returns `Ok` no file of the table holds them. After an error, repeat it. A
    /// `warehouse.rows_erased` event records the count, but neither the condition nor any value.
    pub async fn erase(&self, condition: &str, options: &EraseOptions) -> Result<Erased> {
        let table = options.table.map_or_else(|| self.events().clone(), |table| table.0.table(self));
        let condition = Condition::parse(&Session::new(self, None)?, &table, condition)?;
        self.stored_tables().await?;
        let mut erased = Erased::default();
        if table.latest().await?.version.is_none() {
            return Ok(erased);
        }
        erased.rows = until_done(|| self.erase_live(&table, &condition, options)).await?;
        if options.confirmed {
            erased.files_deleted = until_done(|| erase_leftovers(&table, &condition)).await?;
            table.republish().await?;
            table.clean_temporary_files(true).await?;
            self.store().delete(&layout::monitor_memory()).await?;
            table.scrub_log().await?;
        }
        Ok(erased)
    }

    /// `None` if another process replaced one of the files first.
    async fn erase_live(&self, table: &Table, condition: &Condition, options: &EraseOptions) -> Result<Option<u64>> {
        let transaction = table.begin().await?;
        let mut change = Change { operation: "DELETE", ..Change::default() };
        let mut rows = 0;
        for file in condition.candidates(transaction.snapshot())? {
            let rewritten = async {
                let matches = count_matches(table, &file, condition).await?;
                if matches > 0 && options.confirmed {
                    let (condition, day) = (condition.clone(), file.day);
                    let keep = move |batch: RecordBatch| {
                        Ok(arrow::compute::filter_record_batch(
                            &batch,
                            &arrow::compute::not(&condition.matches(&batch, day)?)?,
                        )?)
                    };
                    change.add.extend(
                        rewrite(table, std::slice::from_ref(&file), Encoding::compact(self.settings()), None, keep)
                            .await?,
                    );
                    change.remove.push(file.clone());
                }
                Ok::<_, Error>(matches)
            };
            match rewritten.await {
                Ok(matches) => rows += matches,
                Err(error) => {
                    table.discard(&change.add).await;
                    let overtaken = error.kind() == ErrorKind::NotFound && !table.latest().await?.is_live(&file.name);
                    return if overtaken { Ok(None) } else { Err(error) };
                }
            }
        }
        if change.remove.is_empty() {
            return Ok(Some(rows));
        }

        let record = store_event("warehouse.rows_erased")
            .triggered_by("manual")
            .maybe(crate::Event::author, options.author.clone());
        let record = vec![record.attribute("erased_from", table.definition().name).metric("rows_erased", rows)];
        if !table.definition().by_day {
            let committed = transaction.commit(&change).await?;
            if committed.is_some() {
                self.record(record, crate::append::append_change(Vec::new())).await?;
            }
            return Ok(committed.map(|_| rows));
        }
        let erasures = transaction.snapshot().mark(ERASURES)?;
        change.marks.push(Mark::position(ERASURES.to_owned(), erasures, erasures.unwrap_or(0) + 1));
        Ok(self.record_within(transaction, record, change).await?.map(|_| rows))
    }
}

async fn until_done<F: Future<Output = Result<Option<u64>>>>(attempt: impl Fn() -> F) -> Result<u64> {
    for _ in 0..MAX_RESTARTS {
        if let Some(count) = attempt().await? {
            return Ok(count);
        }
    }
    Err(Error::unavailable("other processes kept replacing the files to erase from"))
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
    let (batches, condition, day) = (table.read(file, None).await?, condition.clone(), file.day);
    blocking(move || batches.map(|batch| Ok(condition.matches(&batch?, day)?.true_count() as u64)).sum()).await
}
