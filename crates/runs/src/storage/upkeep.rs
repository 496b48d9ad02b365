//! Checking, repairing and cleaning the derived tables.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use rand::seq::IteratorRandom;
use runlog_core::error::{Error, Result};
use runlog_core::table::{FILES_SAMPLED, FileSet, Snapshot, fingerprint, layout};
use runlog_core::task::lock;
use runlog_core::time::{Day, HOUR, Timestamp};

use super::Runs;
use super::build::build;
use super::provenance::Provenance;
use super::summaries::ResourceSummaries;
use crate::facts::key::ResourceKey;
use crate::facts::notice::Notice;
use crate::health::table::SummaryRows;
use crate::tools::read::notices_in;
use runlog_core::account::Connections;

/// How long replaced summaries stay for readers.
const KEEP_SUMMARIES: Duration = HOUR;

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

    /// Like [`Self::refresh`], but first deletes `runs` if a quick check finds damage, or with `rebuild`.
    pub async fn repair(&self, rebuild: bool) -> Result<()> {
        if rebuild || self.has_damaged_parts().await? || self.table().is_damaged().await? {
            tracing::info!(target: "runlog::runs", "deleting runs, to build it again");
            self.table().destroy().await?;
        }
        self.refresh().await.map(drop)
    }

    /// Checks a sample of the files of idle resources, which no pass reads.
    async fn has_damaged_parts(&self) -> Result<bool> {
        let provenance = || async { Provenance::of(&*self.runs.reopen().latest().await?) };
        let files = match provenance().await {
            Ok(Some(provenance)) if provenance.resources.parts.is_some() => provenance.resources,
            Err(error) if !error.is_damage() => return Err(error),
            _ => return Ok(false),
        };
        let read = async {
            let stored = ResourceSummaries::read(self.events.store(), files).await?;
            let sample = stored.part_files().choose_multiple(&mut rand::rng(), FILES_SAMPLED);
            for file in sample {
                stored.read_file(file).await?;
            }
            Ok::<_, Error>(())
        };
        match read.await {
            Err(error) if error.is_damage() => Ok(provenance().await?.is_some_and(|now| now.resources == files)),
            read => read.map(|()| false),
        }
    }

    /// Deletes the files that have been unused for long enough, and repairs the published copy of `runs`.
    pub async fn clean(&self, keep_replaced: Duration) -> Result<()> {
        self.table().clean_derived(keep_replaced).await?;
        self.delete_unused_summaries(self.events.now() - KEEP_SUMMARIES).await
    }

    /// After events have been erased: derives the tables without them, and deletes every older file at once.
    pub async fn purge(&self) -> Result<()> {
        lock(&self.cached).take();
        self.refresh().await?;
        self.table().purge().await?;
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
        if let Err(error) = stored.await {
            if !error.is_damage() {
                return Err(error);
            }
            // A refresh may have replaced it meanwhile.
            if Provenance::of(&*self.table().latest().await?)? == Some(provenance) {
                differences.push(error.message().to_owned());
            }
        }

        lock(&self.cached).take();
        let view = self.view(self.events.latest().await?).await?;
        let mut output = self.scratch();
        let resources = build(&self.events, &view.events, &view.connections, &self.declarations, &mut output).await?;
        let runs = [FileSet { table: output.table, files: output.uploaded.into_iter().map(Arc::new).collect() }];
        if FileSet::fingerprint(&view.runs).await? != FileSet::fingerprint(&runs).await? {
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

async fn fingerprint_health(resources: &ResourceSummaries) -> Result<u64> {
    let of_part = |rows: &SummaryRows| fingerprint(&rows.health()?);
    Ok(resources.map_idle(of_part).await?.into_iter().fold(of_part(&resources.active)?, u64::wrapping_add))
}
