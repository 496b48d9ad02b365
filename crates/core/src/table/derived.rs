//! Tables whose rows are computed from another's: how a query reads them, and how they are replaced and cleaned.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use rand::seq::IteratorRandom;
use twox_hash::XxHash64;

use super::{Change, DataFile, Definition, NewFile, Snapshot, Table, Transaction, TransactionId, retry_on_conflict};
use crate::error::Result;
use crate::time::HOUR;

/// The transaction id that counts replacements, so that of two that began on one version only one commits.
const REPLACEMENTS: &str = "replacements";
/// How many of a table's files one check compares with their checksums.
pub const FILES_SAMPLED: usize = 32;

/// A subset of a table's files.
#[derive(Debug, Clone)]
pub struct FileSet {
    pub table: Table,
    pub files: Vec<Arc<DataFile>>,
}

impl FileSet {
    /// These files of `table`, held in memory and not in the store.
    pub async fn in_memory(table: &Table, encoded: Vec<NewFile>) -> Result<Self> {
        let (table, mut files) = (table.in_memory(), Vec::new());
        for file in encoded {
            files.push(Arc::new(table.upload(None, file).await?));
        }
        Ok(Self { table, files })
    }

    /// The [`fingerprint`] of all the sets' rows.
    pub async fn fingerprint(sets: &[Self]) -> Result<u64> {
        let mut sum = 0u64;
        for Self { table, files } in sets {
            for file in files {
                for batch in table.fetch(file).await?.batches(None)? {
                    sum = sum.wrapping_add(fingerprint(&batch?)?);
                }
            }
        }
        Ok(sum)
    }
}

/// A hash of the rows that does not depend on their order. That of several batches is the wrapping sum of theirs.
pub fn fingerprint(batch: &RecordBatch) -> Result<u64> {
    let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(batch.columns())?;
    Ok(rows.iter().map(|row| XxHash64::oneshot(0, row.as_ref())).fold(0, u64::wrapping_add))
}

/// A table whose rows are computed from another table's. A scope filters it on `destination_id`.
#[async_trait]
pub trait Derived: std::fmt::Debug + Send + Sync {
    /// The derived table itself, which supplies the name and columns.
    fn table(&self) -> &Table;

    fn derived_from(&self) -> &Table;

    /// The files that hold the derived rows, as of the `source` snapshot or a later one.
    async fn files(&self, source: Arc<Snapshot>) -> Result<Vec<FileSet>>;
}

/// All that a derived table is to hold.
#[derive(Debug, Default)]
pub struct Replacement {
    /// The live files that are known to be right.
    pub kept: Vec<Arc<DataFile>>,
    pub files: Vec<NewFile>,
}

impl Table {
    /// A derived table without partitions, in the same store as this one.
    pub fn derived(&self, name: &'static str, schema: SchemaRef) -> Self {
        let definition = Definition { name, schema, partition: None, publish: None, is_derived: true };
        Self::new(self.store().clone(), self.clock().clone(), definition)
    }

    /// Begins a transaction on a derived table. If its log is damaged, the table is deleted and created again.
    pub async fn begin_derived(&self, publish: bool) -> Result<Transaction> {
        match self.publishing(publish).begin().await {
            Err(error) if error.is_damage() => {
                tracing::info!(target: "runlog::table", table = self.name(), error = error.message(), "deleting a damaged derived table");
                self.destroy().await?;
                self.publishing(publish).begin().await
            }
            begun => begun,
        }
    }

    /// Whether a quick check of a derived table finds damage.
    pub async fn is_damaged(&self) -> Result<bool> {
        let snapshot = match self.latest().await {
            Err(error) if error.is_damage() => return Ok(true),
            snapshot => snapshot?,
        };
        if snapshot.version.is_none() || snapshot.has_other_columns(self) {
            return Ok(false);
        }
        let is_whole = async {
            let sample = snapshot.files().choose_multiple(&mut rand::rng(), FILES_SAMPLED);
            futures::future::try_join_all(sample.into_iter().map(|file| self.fetch(file))).await?;
            self.looks_intact().await
        };
        match is_whole.await {
            Ok(true) => Ok(false),
            Err(error) if !error.is_damage() => Err(error),
            // A file may be missing only because another process has committed, and erased, meanwhile.
            Ok(false) | Err(_) => Ok(self.reopen().latest().await?.version == snapshot.version),
        }
    }

    /// Repairs a derived table's published copy, and deletes the files that were replaced `keep_replaced` ago.
    ///
    /// Some are replaced every minute, so a folder keeps them for an hour at most. In a bucket, a warehouse may go on
    /// reading one version until it is next refreshed.
    pub async fn clean_derived(&self, keep_replaced: Duration) -> Result<()> {
        let age = if self.store().is_distant() { keep_replaced } else { keep_replaced.min(HOUR) };
        self.republish().await?;
        let mut expired = self.leftovers().await?;
        expired.retain(|leftover| leftover.has_expired(age, self.now()));
        self.reclaim(expired).await?;
        self.clean_log(None, false).await.map(drop)
    }

    /// Deletes at once every file of a derived table that is not live.
    pub async fn purge(&self) -> Result<()> {
        self.republish().await?;
        let reclaim = || async { self.reclaim(self.leftovers().await?).await };
        retry_on_conflict("erasing", reclaim).await?.failures.into_iter().next().map_or(Ok(()), Err)
    }
}

impl Transaction {
    /// Makes a derived table hold exactly these files, durably. `None` if another process replaced them first.
    ///
    /// Nothing is committed if it holds them already, unless `must_commit`. A commit makes every replacement that is
    /// under way start again.
    pub async fn replace(self, new: Replacement, must_commit: bool) -> Result<Option<()>> {
        let (table, stored) = (self.table().clone(), self.snapshot().clone());
        let turn = TransactionId::increment(REPLACEMENTS, stored.transaction_value(REPLACEMENTS)?);
        let mut change = Change { transaction_ids: vec![turn], ..Change::new("MERGE") };
        change.remove.extend(stored.files().filter(|file| !new.kept.iter().any(|it| it.name == file.name)).cloned());
        for file in new.files {
            let is_same = |live: &Arc<DataFile>| live.origin() == file.origin && live.damage(&file.bytes).is_none();
            match change.remove.iter().position(is_same) {
                Some(same) => drop(change.remove.swap_remove(same)),
                None => match table.upload(None, file).await {
                    Ok(uploaded) => change.add.push(uploaded),
                    Err(error) => {
                        table.discard(&change.add).await;
                        return Err(error);
                    }
                },
            }
        }
        let keeps_publishing = table.definition().publish.is_none_or(|publish| publish == stored.publishes());
        if change.add.is_empty() && change.remove.is_empty() && keeps_publishing && !must_commit {
            return Ok(Some(()));
        }
        match self.commit(change).await? {
            Some(committed) => committed.unpublished.map_or(Ok(Some(())), Err),
            None => Ok(None),
        }
    }
}
