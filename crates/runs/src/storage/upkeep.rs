//! Checking, repairing and cleaning the derived tables.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::row::{RowConverter, SortField};
use rand::seq::{IteratorRandom, SliceRandom};
use runlog_core::error::Result;
use runlog_core::table::{DataFile, FileSet, Snapshot, Table, layout, retry_on_conflict};
use runlog_core::task::lock;
use runlog_core::time::{Day, HOUR, Timestamp};

use super::Runs;
use super::build::build;
use super::provenance::Provenance;
use super::summaries::ResourceSummaries;
use super::view::is_damage;
use crate::facts::key::ResourceKey;
use crate::facts::notice::Notice;
use crate::health::table::SummaryRows;
use crate::tools::connections::Connections;
use crate::tools::read::notices_in;

/// How long a replaced file stays for readers. Some are replaced every minute, so a day's worth would be many.
const KEEP_REPLACED: Duration = HOUR;
/// How many of a table's files one pass checks against their checksums.
const FILES_SAMPLED: usize = 32;

/// The events that retention must keep, because they record a pause, a mute, a retirement, an alert, an incident or a
/// description that is still in force.
pub struct RetainedNotices {
    /// Without their environments, which not every event names.
    notices: HashSet<(ResourceKey, Timestamp)>,
    days: HashSet<Day>,
    connections: Arc<Connections>,
}

impl RetainedNotices {
    pub fn may_be_in(&self, day: Day) -> bool {
        self.days.contains(&day)
    }

    /// The rows of `batch` that must be kept.
    pub fn filter(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let holds = |notice: Notice<'_>| self.notices.contains(&(notice.resource.into(), notice.at));
        let keep: BooleanArray =
            notices_in(&self.connections.place(batch)).map(|notice| Some(notice.is_some_and(holds))).collect();
        Ok(arrow::compute::filter_record_batch(batch, &keep)?)
    }
}

impl Runs {
    pub async fn holding(&self, events: Arc<Snapshot>) -> Result<RetainedNotices> {
        let now = self.events.now();
        let of_part = |rows: &SummaryRows| {
            let mut notices = Vec::new();
            for (resource, summary) in rows.summaries(|_| true)? {
                notices.extend(summary.holding(now).into_iter().map(|at| (resource.in_production(), at)));
            }
            Ok(notices)
        };
        let connections = self.view(events.clone()).await?.connections.clone();
        let notices: HashSet<_> = self.map_summaries(events, of_part, of_part).await?.into_iter().flatten().collect();
        Ok(RetainedNotices { days: notices.iter().map(|(_, at)| at.day()).collect(), notices, connections })
    }

    /// Like [`Self::refresh`], but first deletes any table in which a quick check finds damage. With `rebuild`, it
    /// deletes both tables.
    pub async fn repair(&self, rebuild: bool) -> Result<()> {
        let has_damaged_parts = self.has_damaged_parts().await?;
        for table in self.tables() {
            if rebuild || has_damaged_parts || is_damaged(&table).await? {
                tracing::info!(target: "runlog::runs", table = table.name(), "deleting a derived table, to build it again");
                table.destroy().await?;
            }
        }
        self.refresh().await.map(drop)
    }

    /// Checks a sample of the files of idle resources, which no pass reads.
    async fn has_damaged_parts(&self) -> Result<bool> {
        let provenance = || async { Provenance::of(&*self.runs.reopen().latest().await?) };
        let files = match provenance().await {
            Ok(Some(provenance)) if provenance.resources.parts.is_some() => provenance.resources,
            Err(error) if !is_damage(&error) => return Err(error),
            _ => return Ok(false),
        };
        let read = async {
            let stored = ResourceSummaries::read(self.events.store(), files).await?;
            let sample = stored.part_files().choose_multiple(&mut rand::rng(), FILES_SAMPLED);
            for file in sample {
                stored.read_file(file).await?;
            }
            Ok(())
        };
        match read.await {
            Err(error) if is_damage(&error) => Ok(provenance().await?.is_some_and(|now| now.resources == files)),
            read => read.map(|()| false),
        }
    }

    /// Deletes files that have been unused for an hour, and repairs the tables' published copies.
    pub async fn clean(&self) -> Result<()> {
        for table in self.tables() {
            table.republish().await?;
            let mut expired = table.leftovers().await?;
            expired.retain(|leftover| leftover.has_expired(KEEP_REPLACED, table.now()));
            table.reclaim(expired).await?;
            table.clean_log(None, false).await?;
        }
        self.delete_unused_summaries(self.events.now() - KEEP_REPLACED).await
    }

    /// After events have been erased: derives the tables without them, and deletes every older file at once.
    pub async fn purge(&self) -> Result<()> {
        lock(&self.cached).take();
        self.refresh().await?;
        for table in self.tables() {
            table.republish().await?;
            let reclaim = || async { table.reclaim(table.leftovers().await?).await };
            if let Some(failure) = retry_on_conflict("erasing", reclaim).await?.failures.into_iter().next() {
                return Err(failure);
            }
        }
        self.delete_unused_summaries(Timestamp::MAX).await
    }

    async fn delete_unused_summaries(&self, written_before: Timestamp) -> Result<()> {
        let store = self.events.store();
        let listed = store.list(&layout::summaries_folder()).await?;
        let mut used = Vec::new();
        if let Some(Provenance { resources: files, .. }) = Provenance::of(&*self.runs.reopen().latest().await?)? {
            used.extend(files.parts.into_iter().chain([files.active]));
            used.extend(ResourceSummaries::list_parts(store, files).await?);
        }
        let used: HashSet<_> = used.iter().map(|file| layout::summaries(file.id)).collect();
        for object in listed {
            if !used.contains(&object.location) && Timestamp::from(object.last_modified) < written_before {
                store.delete(&object.location).await?;
            }
        }
        store.sync(&layout::summaries_folder()).await
    }

    /// Describes how the stored tables differ from a rebuild from all events. Nothing is written to the store.
    pub async fn differences(&self) -> Result<Vec<String>> {
        let Some(provenance) = Provenance::of(&*self.runs.reopen().latest().await?)? else { return Ok(Vec::new()) };
        let mut differences = Vec::new();
        let stored = async {
            fingerprint_health(&ResourceSummaries::read(self.events.store(), provenance.resources).await?).await
        };
        match stored.await {
            Ok(stored) => {
                let table = self.health.reopen();
                let snapshot = table.latest().await?;
                let is_copy = Provenance::of(&snapshot)?.is_some_and(|copy| copy.resources == provenance.resources);
                let copy = [FileSet { table, files: snapshot.files().cloned().collect() }];
                if is_copy && fingerprint_files(&copy).await? != stored {
                    differences.push("the stored resource_health is not what was derived".to_owned());
                }
            }
            // A refresh may have replaced it meanwhile.
            Err(error) if is_damage(&error) => {
                if Provenance::of(&*self.runs.reopen().latest().await?)? == Some(provenance) {
                    differences.push(error.message().to_owned());
                }
            }
            Err(error) => return Err(error),
        }

        lock(&self.cached).take();
        let view = self.view(self.events.latest().await?).await?;
        let mut output = self.scratch();
        let resources = build(&self.events, &view.events, &view.connections, &self.declarations, &mut output).await?;
        let runs = [FileSet { table: output.table, files: output.uploaded.into_iter().map(Arc::new).collect() }];
        if fingerprint_files(&view.runs).await? != fingerprint_files(&runs).await? {
            differences.push("runs is not what the events give".to_owned());
        }
        let of_part = |rows: &SummaryRows| fingerprint(&rows.health()?);
        let derived =
            self.map_summaries(view.events.clone(), of_part, of_part).await?.into_iter().fold(0, u64::wrapping_add);
        if derived != fingerprint_health(&resources).await? {
            differences.push("resource_health is not what the events give".to_owned());
        }
        Ok(differences)
    }
}

async fn is_damaged(table: &Table) -> Result<bool> {
    let snapshot = match table.latest().await {
        Err(error) if is_damage(&error) => return Ok(true),
        snapshot => snapshot?,
    };
    if snapshot.has_other_columns(table) {
        return Ok(false);
    }
    let is_whole = async {
        let mut files: Vec<Arc<DataFile>> = snapshot.files().cloned().collect();
        files.shuffle(&mut rand::rng());
        futures::future::try_join_all(
            files.iter().take(FILES_SAMPLED).map(|file| async { table.fetch(file).await.map(drop) }),
        )
        .await?;
        table.looks_intact().await
    };
    match is_whole.await {
        Ok(true) => Ok(false),
        Err(error) if !is_damage(&error) => Err(error),
        // A file may be missing only because another process has committed, and erased, meanwhile.
        Ok(false) | Err(_) => Ok(table.reopen().latest().await?.version == snapshot.version),
    }
}

/// A hash of the rows that does not depend on their order.
fn fingerprint(batch: &RecordBatch) -> Result<u64> {
    let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let mut sum = 0u64;
    for row in &RowConverter::new(fields.collect())?.convert_columns(batch.columns())? {
        let mut hasher = DefaultHasher::new();
        row.hash(&mut hasher);
        sum = sum.wrapping_add(hasher.finish());
    }
    Ok(sum)
}

async fn fingerprint_health(resources: &ResourceSummaries) -> Result<u64> {
    let of_part = |rows: &SummaryRows| fingerprint(&rows.health()?);
    Ok(resources.map_idle(of_part).await?.into_iter().fold(of_part(&resources.active)?, u64::wrapping_add))
}

async fn fingerprint_files(sets: &[FileSet]) -> Result<u64> {
    let mut sum = 0u64;
    for FileSet { table, files } in sets {
        for file in files {
            for batch in table.fetch(file).await?.batches(None)? {
                sum = sum.wrapping_add(fingerprint(&batch?)?);
            }
        }
    }
    Ok(sum)
}
