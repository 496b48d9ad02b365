//! Reading and writing the files of `runs`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashSet;
use runlog_core::error::Result;
use runlog_core::store::CONCURRENCY;
use runlog_core::table::{DataFile, NewFile, Table};
use runlog_core::task::blocking;
use runlog_core::time::Day;
use runlog_core::write::{Encoding, write_indexed};

use crate::facts::columns::{resources, times};
use crate::facts::key::ResourceKey;
use crate::model::run::{self, Run};

/// The most rows in one file. It is small because a change to one run rewrites that run's file.
pub(super) const FILE_ROWS: usize = 65_536;

/// Writes new files of `runs`: to the store, or to memory for a query.
pub(crate) struct RunsWriter {
    pub table: Table,
    pub encoding: Encoding,
    pub uploaded: Vec<DataFile>,
}

impl RunsWriter {
    pub(crate) fn new(table: Table, encoding: Encoding) -> Self {
        Self { table, encoding, uploaded: Vec::new() }
    }

    /// Uploads one day's rows. Open runs always get a file, so that a glob over the table matches something.
    pub(crate) async fn write(&mut self, day: Option<Day>, mut batches: Vec<RecordBatch>) -> Result<()> {
        let encoding = self.encoding;
        batches.push(run::to_batch(&[]));
        let encode_all = move || {
            let all = arrow::compute::concat_batches(&batches[0].schema(), &batches)?;
            let rows = all.num_rows();
            let starts = (0..rows.max(usize::from(day.is_none()))).step_by(FILE_ROWS);
            starts
                .map(|start| encode(&all.slice(start, FILE_ROWS.min(rows - start)), encoding))
                .collect::<Result<Vec<_>>>()
        };
        for file in blocking(encode_all).await? {
            self.uploaded.push(self.table.upload(day, file).await?);
        }
        Ok(())
    }

    pub(super) async fn discard(&mut self) {
        self.table.discard(&std::mem::take(&mut self.uploaded)).await;
    }
}

/// The bounds of every time column are recorded, so that queries and updates can skip files, and the run ids are
/// indexed for searches.
fn encode(batch: &RecordBatch, encoding: Encoding) -> Result<NewFile> {
    let mut file = write_indexed(batch, "run_id", encoding)?;
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        if field.data_type().is_temporal() {
            file.stats.widen(field.name(), (0..batch.num_rows()).filter_map(times(batch, field.name())));
        }
        if field.data_type().is_temporal()
            || matches!(field.name().as_str(), "parent_run_id" | "context" | "environment")
        {
            file.stats.nulls.insert(field.name().clone(), column.null_count() as u64);
        }
    }
    Ok(file)
}

/// The runs of these resources in these files.
pub(super) async fn runs_of(
    table: &Table,
    files: Vec<Arc<DataFile>>,
    wanted: &HashSet<ResourceKey>,
) -> Result<Vec<Run>> {
    let reads = stream::iter(files).map(|file| async move {
        let fetched = table.fetch(&file).await?;
        let rows = fetched.find(&["destination_id", "resource_type", "resource_id", "environment"], |batch| {
            let resource = resources(batch);
            (0..batch.num_rows()).map(|row| wanted.contains(&resource(row))).collect()
        })?;
        Ok::<_, runlog_core::error::Error>(
            fetched.take(None, &rows)?.iter().flat_map(run::from_batch).collect::<Vec<_>>(),
        )
    });
    reads.buffered(CONCURRENCY).boxed().try_concat().await
}
