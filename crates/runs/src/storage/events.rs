//! Reading some of the events, with the columns that runs depend on.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::{HashMap, HashSet};
use runlog_core::error::Result;
use runlog_core::store::CONCURRENCY;
use runlog_core::table::{CommitSummary, DataFile, Snapshot, Table};
use runlog_core::time::{Span, Timestamp};

use crate::facts::columns::{resources, run_ids, times};
use crate::facts::key::EventGroup;
use crate::tools::read::EVENT_COLUMNS;
use runlog_core::account::{Connections, PLACING_COLUMNS};

/// The events at one version. Those that `new_commits` added are not in the stored tables yet.
pub(super) struct Events<'a> {
    pub table: &'a Table,
    pub snapshot: &'a Snapshot,
    pub new_commits: &'a [CommitSummary],
    pub connections: &'a Connections,
}

impl Events<'_> {
    fn new_times(&self) -> HashSet<Timestamp> {
        self.new_commits.iter().map(|commit| commit.ingested_at).collect()
    }

    pub(super) fn may_have_new(&self, file: &DataFile) -> bool {
        self.new_commits.iter().any(|commit| {
            file.day.is_some_and(|day| commit.days.contains(&day))
                && file.span("ingested_at").is_none_or(|span| span.overlaps(Span::instant(commit.ingested_at)))
        })
    }

    fn placed(&self, batches: &[RecordBatch]) -> Vec<RecordBatch> {
        batches.iter().map(|batch| super::placing::place(self.connections, batch)).collect()
    }

    /// The new events in the files that `includes` picks.
    pub(super) async fn read_new(&self, includes: impl Fn(&DataFile) -> bool) -> Result<Vec<RecordBatch>> {
        let new = self.new_times();
        let files = self.snapshot.files().filter(|file| includes(file) && self.may_have_new(file));
        let is_new = |batch: &RecordBatch| {
            let ingested_at = times(batch, "ingested_at");
            (0..batch.num_rows()).map(|row| ingested_at(row).is_some_and(|time| new.contains(&time))).collect()
        };
        Ok(self.placed(&read(self.table, files.cloned().collect(), &["ingested_at"], is_new).await?))
    }

    /// The older events of these groups, each within its span.
    pub(super) async fn read_old(&self, spans: &HashMap<EventGroup<'_>, Span>) -> Result<Vec<RecordBatch>> {
        let new = self.new_times();
        let overlaps =
            |file: &DataFile| spans.values().any(|span| file.span("occurred_at").is_none_or(|own| own.overlaps(*span)));
        let is_wanted = |batch: &RecordBatch| {
            let batch = &self.connections.place(batch);
            let (at, ingested_at) = (times(batch, "occurred_at"), times(batch, "ingested_at"));
            let (resource, run_id) = (resources(batch), run_ids(batch));
            let is_wanted = |row: usize| {
                let Some(span) = spans.get(&EventGroup::of(resource(row), run_id(row))) else { return false };
                at(row).is_some_and(|at| span.overlaps(Span::instant(at)))
                    && !ingested_at(row).is_some_and(|time| new.contains(&time))
            };
            (0..batch.num_rows()).map(is_wanted).collect()
        };
        let columns = [&["occurred_at", "run_id", "ingested_at"], &PLACING_COLUMNS[..]].concat();
        let files = self.snapshot.files().filter(|file| overlaps(file)).cloned().collect();
        Ok(self.placed(&read(self.table, files, &columns, is_wanted).await?))
    }
}

/// The rows of these files that `matches` picks, when it is given batches of `columns`.
pub(super) async fn read(
    table: &Table,
    files: Vec<Arc<DataFile>>,
    columns: &[&str],
    matches: impl Fn(&RecordBatch) -> Vec<bool> + Send + Sync,
) -> Result<Vec<RecordBatch>> {
    let matches = &matches;
    let reads = stream::iter(files).map(|file| async move {
        let fetched = table.fetch(&file).await?;
        fetched.take(Some(EVENT_COLUMNS), &fetched.find(columns, matches)?)
    });
    // Files of events can be large, and each is held whole while it is read.
    reads.buffered(CONCURRENCY / 4).boxed().try_concat().await
}
