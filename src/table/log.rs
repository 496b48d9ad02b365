//! Reading the log: loading a snapshot, and following commits from one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::action::{Commit, checksum};
use super::layout::LogEntry;
use super::{Layout, Snapshot, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::store::CONCURRENCY;

/// A commit that brought new rows.
#[derive(Debug, Clone)]
pub(crate) struct Arrival {
    /// The `ingested_at` of those rows and of no others, wherever compaction has moved them since.
    pub ingested_at: i64,
    pub days: BTreeSet<i32>,
}

impl Table {
    /// The log's entries from this version on, in no order.
    pub(super) async fn list_log(&self, from: u64) -> Result<Vec<(LogEntry, ObjectMeta)>> {
        let objects = self.store().objects().list_with_offset(Some(self.layout().log()), &self.layout().before(from));
        let objects: Vec<ObjectMeta> = objects.try_collect().await?;
        Ok(objects.into_iter().filter_map(|object| Some((Layout::log_entry(&object.location)?, object))).collect())
    }

    pub(super) async fn read_commit(&self, version: u64) -> Result<Commit> {
        let path = self.layout().commit(version);
        Commit::decode(&self.store().get(&path).await?).map_err(|cause| Error::corrupt(format!("commit {path}"), cause))
    }

    /// Asks for each version by name: a listing made while others commit can skip one.
    fn read_commits(&self, versions: RangeInclusive<u64>) -> impl Stream<Item = Result<Commit>> {
        stream::iter(versions).map(|version| self.read_commit(version)).buffered(CONCURRENCY)
    }

    /// Loads the table from its newest checkpoint.
    pub(super) async fn load(&self) -> Result<Arc<Snapshot>> {
        // Clean-up can delete a checkpoint between our learning of it and reading it, but not time after time.
        let mut trust_pointer = true;
        for _ in 0..3 {
            match self.try_load(trust_pointer).await {
                Err(error) if error.kind() == ErrorKind::NotFound => trust_pointer = false,
                other => return other,
            }
        }
        self.try_load(false).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::corrupt("the table's log", error.message()),
            _ => error,
        })
    }

    async fn try_load(&self, trust_pointer: bool) -> Result<Arc<Snapshot>> {
        let pointer = if trust_pointer { self.last_checkpoint().await? } else { None };
        let entries = self.list_log(pointer.as_ref().map_or(0, |pointer| pointer.version)).await?;
        let listed = entries.iter().filter_map(|entry| match entry.0 {
            LogEntry::Checkpoint(version) => Some(version),
            LogEntry::Commit(_) => None,
        });
        let mut snapshot = Snapshot::default();
        if let Some(version) = listed.max().max(pointer.as_ref().map(|pointer| pointer.version)) {
            let pointer = pointer.filter(|pointer| pointer.version == version);
            let paths = match pointer.as_ref().and_then(|pointer| pointer.parts).filter(|parts| *parts > 1) {
                Some(parts) => (1..=parts).map(|part| self.layout().checkpoint_part(version, part, parts)).collect(),
                None => vec![self.layout().checkpoint(version)],
            };
            let parts = futures::future::try_join_all(paths.iter().map(|path| self.store().get(path))).await?;
            if pointer
                .and_then(|pointer| pointer.runlog_checksum)
                .is_some_and(|expected| expected != checksum(&parts[0]))
            {
                return Err(Error::corrupt(format!("checkpoint {}", paths[0]), "its checksum does not match"));
            }
            snapshot = Snapshot::from_checkpoint(version, parts)?;
        }
        if let Some(newest) = newest_commit(&entries) {
            let mut commits = self.read_commits(next_version(&snapshot)..=newest).boxed();
            while let Some(commit) = commits.try_next().await? {
                advance(&mut snapshot, commit);
            }
        }
        if snapshot.version.is_some() {
            snapshot.require_supported()?;
        }
        Ok(Arc::new(snapshot))
    }

    /// The newest snapshot and every commit since `from`, or `None` if the log no longer reaches back that far.
    pub(super) async fn follow(&self, from: &Arc<Snapshot>) -> Result<Option<(Arc<Snapshot>, Vec<Commit>)>> {
        let entries = self.list_log(from.version.unwrap_or(0)).await?;
        let newest = newest_commit(&entries);
        if newest < from.version {
            return Ok(None);
        }
        let Some(newest) = newest.filter(|_| newest > from.version) else {
            return Ok(Some((from.clone(), Vec::new())));
        };
        let commits: Vec<Commit> = match self.read_commits(next_version(from)..=newest).boxed().try_collect().await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut snapshot = Snapshot::clone(from);
        commits.iter().for_each(|commit| advance(&mut snapshot, commit.clone()));
        snapshot.require_supported()?;
        let snapshot = Arc::new(snapshot);
        self.remember(&snapshot);
        Ok(Some((snapshot, commits)))
    }

    /// The commits in this range that brought rows. Fails with `NotFound` if the log no longer has them all.
    pub(crate) async fn arrivals(&self, versions: RangeInclusive<u64>) -> Result<Vec<Arrival>> {
        let arrivals = self.read_commits(versions).try_filter_map(|commit| async move {
            let days = commit.adds().filter_map(|add| Layout::day_of(&add.path)).collect();
            Ok(commit.info.runlog_ingested_at.map(|ingested_at| Arrival { ingested_at, days }))
        });
        arrivals.boxed().try_collect().await
    }

    /// What is wrong with the commits that the log still holds, those behind the checkpoint included.
    pub(crate) async fn damaged_commits(&self) -> Result<Vec<String>> {
        let versions = self.list_log(0).await?.into_iter().filter_map(|entry| match entry.0 {
            LogEntry::Commit(version) => Some(version),
            LogEntry::Checkpoint(_) => None,
        });
        let mut reads =
            stream::iter(versions.collect::<BTreeSet<_>>()).map(|v| self.read_commit(v)).buffered(CONCURRENCY).boxed();
        let mut damaged = Vec::new();
        while let Some(read) = reads.next().await {
            match read {
                Err(error) if error.kind() == ErrorKind::Corrupt => damaged.push(error.message().to_owned()),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(damaged)
    }
}

fn newest_commit(entries: &[(LogEntry, ObjectMeta)]) -> Option<u64> {
    entries.iter().filter_map(|entry| if let LogEntry::Commit(version) = entry.0 { Some(version) } else { None }).max()
}

pub(super) fn next_version(snapshot: &Snapshot) -> u64 {
    snapshot.version.map_or(0, |version| version + 1)
}

pub(super) fn advance(snapshot: &mut Snapshot, commit: Commit) {
    snapshot.version = Some(next_version(snapshot));
    commit.actions.into_iter().for_each(|action| snapshot.apply(action));
}
