//! Deleting what a table no longer needs: replaced files, abandoned uploads and old log entries.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use object_store::path::Path;

use super::change::Change;
use super::file::DataFile;
use super::layout::{self, Layout, LogEntry};
use super::{Table, checkpoint};
use crate::error::{Error, Result};
use crate::store::CONCURRENCY;
use crate::time::{DAY, HOUR, Timestamp, WEEK};

/// An upload this old that no commit names is taken as abandoned.
const ABANDONED_AFTER: Duration = DAY;
/// How long commits stay in the log after a checkpoint covers them.
const LOG_LIFE: Duration = WEEK;

/// A data file that is stored but not live.
#[derive(Debug, Clone)]
pub struct Leftover {
    pub file: Arc<DataFile>,
    uploaded_at: Timestamp,
    /// When a commit removed the file. `None` if no commit ever named it, so its writer may still be running.
    removed_at: Option<Timestamp>,
}

impl Leftover {
    /// Whether a commit removed the file. If so, it can be deleted without another commit.
    pub fn was_removed(&self) -> bool {
        self.removed_at.is_some()
    }

    pub fn has_expired(&self, keep_replaced: Duration, now: Timestamp) -> bool {
        match self.removed_at {
            Some(time) => time <= now - keep_replaced,
            None => self.uploaded_at < now - ABANDONED_AFTER,
        }
    }
}

/// The result of deleting leftover files.
#[derive(Debug, Default)]
pub struct Reclaimed {
    pub files: u64,
    pub bytes: u64,
    pub failures: Vec<Error>,
}

impl Table {
    pub async fn leftovers(&self) -> Result<Vec<Leftover>> {
        let root = self.layout().delta_root();
        let listed = self.store().list(root).await?;
        let snapshot = self.latest().await?;
        let tombstones = snapshot.tombstones()?;
        let leftovers = listed.iter().filter_map(|object| {
            let name = Layout::name_within(root, &object.location).filter(|name| !snapshot.is_live(name))?;
            Some(Leftover {
                file: Arc::new(DataFile::unlisted(name, object.size)),
                uploaded_at: object.last_modified.into(),
                removed_at: tombstones
                    .get(name)
                    .map(|remove| Timestamp::from_millis(remove.deletion_timestamp.unwrap_or(0))),
            })
        });
        Ok(leftovers.collect())
    }

    /// Deletes leftovers. Those that no commit names are first forbidden in the log, so that a writer
    /// who still means to commit one fails cleanly rather than committing a missing file.
    /// `None` means that such a writer got there first, and nothing was deleted.
    pub async fn reclaim(&self, leftovers: Vec<Leftover>) -> Result<Option<Reclaimed>> {
        let uncommitted = leftovers.iter().filter(|leftover| leftover.removed_at.is_none());
        let forbid: Vec<String> = uncommitted.map(|leftover| leftover.file.name.clone()).collect();
        if !forbid.is_empty() {
            let change = Change { forbid, ..Change::new("VACUUM START") };
            if self.begin().await?.commit(change).await?.is_none() {
                return Ok(None);
            }
        }
        let deletes = stream::iter(leftovers).map(|leftover| async move {
            self.store().delete(&self.layout().data(&leftover.file.name)).await.map(|()| leftover.file.size())
        });
        let mut reclaimed = Reclaimed::default();
        for deleted in deletes.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
            match deleted {
                Ok(size) => {
                    reclaimed.files += 1;
                    reclaimed.bytes += size;
                }
                Err(error) => reclaimed.failures.push(error),
            }
        }
        Ok(Some(reclaimed))
    }

    /// Deletes a table that can be rebuilt. The log is deleted first, so that no reader finds files missing.
    pub async fn destroy(&self) -> Result<()> {
        for folder in [self.layout().log(), self.layout().published_root(), self.layout().delta_root()] {
            let objects = self.store().list(folder).await?;
            self.delete_durably(objects.into_iter().map(|object| object.location).collect()).await?;
        }
        Ok(())
    }

    /// Whether every live file exists with its recorded size, and the log ends in a readable commit.
    pub(super) async fn looks_intact(&self) -> Result<bool> {
        let snapshot = self.latest().await?;
        let root = self.layout().delta_root();
        let listed = self.store().list(root).await?;
        let sizes: HashMap<&Path, u64> = listed.iter().map(|object| (&object.location, object.size)).collect();
        Ok(snapshot.version.is_none_or(|version| sizes.contains_key(&self.layout().commit(version)))
            && snapshot.files().all(|file| sizes.get(&self.layout().data(&file.name)) == Some(&file.size())))
    }

    /// Deletes the temporary files of crashed processes. With `all`, it also deletes those of running processes,
    /// which write them again.
    pub async fn clean_temporary_files(&self, all: bool) -> Result<()> {
        let listed = self.store().list(&layout::temporary_files()).await?;
        let is_ours = |path: &Path| {
            path.filename().is_some_and(|name| name.starts_with("probe-") || uuid::Uuid::parse_str(name).is_ok())
        };
        let old = listed.into_iter().filter(|file| all || Timestamp::from(file.last_modified) < self.now() - HOUR);
        self.delete_durably(old.map(|file| file.location).filter(is_ours).collect()).await
    }

    /// Deletes expired commits and superseded checkpoints, keeping every commit from `needed_from` on.
    pub async fn clean_log(&self, needed_from: Option<u64>, dry_run: bool) -> Result<u64> {
        let entries = self.list_log(0).await?;
        let written: Vec<_> = entries.iter().map(|(entry, file)| (*entry, file.last_modified.into())).collect();
        let is_large =
            entries.iter().any(|(entry, file)| entry.checkpoint().is_some() && file.size > checkpoint::LARGE_BYTES);
        let expired = expired_entries(&written, is_large, needed_from, self.now());
        if !dry_run {
            // One at a time and oldest first, so that what is left never has a hole.
            for entry in &expired {
                let path = match *entry {
                    LogEntry::Commit(version) => self.layout().commit(version),
                    LogEntry::Checkpoint(version) => self.layout().checkpoint(version),
                };
                self.store().delete(&path).await?;
            }
        }
        Ok(expired.len() as u64)
    }
}

/// The entries to delete, oldest first, given when each was written.
///
/// The newest old checkpoint anchors the log: it and every later commit stay, so Delta readers can
/// still travel back that far. The checkpoints after it only speed up loading, so all but the newest go: after an hour,
/// or if checkpoints `are_large`, as soon as there are two newer.
fn expired_entries(
    entries: &[(LogEntry, Timestamp)],
    are_large: bool,
    needed_from: Option<u64>,
    now: Timestamp,
) -> Vec<LogEntry> {
    let checkpoints: Vec<(u64, Timestamp)> =
        entries.iter().filter_map(|(entry, written)| Some((entry.checkpoint()?, *written))).collect();
    let anchor = checkpoints
        .iter()
        .filter(|(version, written)| now.since(*written) > LOG_LIFE && needed_from.is_none_or(|from| *version <= from))
        .map(|(version, _)| *version)
        .max();
    let is_superseded = |version: u64, written: Timestamp| {
        // The first of each day is kept to become a later anchor.
        let is_first_of_day = !checkpoints.iter().any(|(other, at)| *other < version && at.day() == written.day());
        let newer = checkpoints.iter().filter(|(other, _)| *other > version).count();
        let is_unused = (newer >= 1 && now.since(written) > HOUR) || (newer >= 2 && are_large);
        is_unused && Some(version) != anchor && !is_first_of_day
    };
    let mut expired = Vec::new();
    for &(entry, written) in entries {
        if Some(entry.version()) < anchor || entry.checkpoint().is_some_and(|version| is_superseded(version, written)) {
            expired.push(entry);
        }
    }
    expired.sort_by_key(|entry| entry.version());
    expired
}

#[cfg(test)]
mod tests {
    use super::LogEntry::{Checkpoint, Commit};
    use super::*;

    /// Like the real function, but takes each entry's age instead of its write time.
    fn expired_entries(log: &[(LogEntry, Duration)], needed_from: Option<u64>) -> Vec<LogEntry> {
        let now = Timestamp::default() + 100 * DAY;
        let written: Vec<_> = log.iter().map(|(entry, age)| (*entry, now - *age)).collect();
        super::expired_entries(&written, false, needed_from, now)
    }

    #[test]
    fn large_checkpoints_go_at_once_but_for_the_days_first_and_the_two_newest() {
        let now = Timestamp::default() + HOUR;
        let log = [1, 2, 3, 4, 5].map(|version| (Checkpoint(version), now));
        assert_eq!(super::expired_entries(&log, true, None, now), [Checkpoint(2), Checkpoint(3)]);
        assert_eq!(super::expired_entries(&log, false, None, now), []);
    }

    #[test]
    fn the_log_is_cut_at_an_old_checkpoint_that_every_sink_has_passed() {
        let old = LOG_LIFE + DAY;
        let log = [
            (Commit(0), old + 3 * DAY),
            (Checkpoint(1), old + 2 * DAY),
            (Commit(1), old + 2 * DAY),
            (Commit(2), old),
            (Checkpoint(2), old),
            (Commit(3), Duration::ZERO),
            (Checkpoint(3), Duration::ZERO),
        ];
        assert_eq!(expired_entries(&log, None), [Commit(0), Checkpoint(1), Commit(1)]);
        assert_eq!(expired_entries(&log, Some(1)), [Commit(0)]);
        assert_eq!(expired_entries(&log, Some(0)), []);
        assert_eq!(expired_entries(&log[5..], None), []);
    }
}
