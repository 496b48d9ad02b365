//! Keeps `parquet/TABLE` equal to the live files, with no lock.
//!
//! A writer stores a *pending publish* marker that names the days it is about to change, commits, repairs those days,
//! and deletes the marker. It also repairs the days of every other marker it finds, so the next write cleans up after a
//! crash without listing the whole tree.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::Table;
use super::file::DataFile;
use super::layout::Layout;
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::store::CONCURRENCY;
use crate::time::{Day, HOUR, Timestamp};

/// Past this many days, one listing of the whole tree is cheaper than one for each.
const MAX_DAYS: usize = 8;

/// The days to repair.
#[derive(Debug)]
pub(super) enum Days {
    All,
    Only(BTreeSet<Day>),
}

impl Days {
    /// The days to list one by one, or `None` if the whole tree should be listed.
    fn few(&self) -> Option<&BTreeSet<Day>> {
        match self {
            Self::Only(days) if days.len() <= MAX_DAYS => Some(days),
            _ => None,
        }
    }

    fn contains(&self, day: Option<Day>) -> bool {
        self.few().is_none_or(|days| day.is_some_and(|day| days.contains(&day)))
    }
}

#[derive(Debug)]
pub(super) struct PendingPublish {
    path: Path,
}

/// How the published tree differs from the live files, by name.
struct Differences {
    missing: Vec<String>,
    stale: Vec<String>,
    /// Files that no commit has added or removed. If a commit file was lost, they hold the last copy of its rows.
    unclaimed: Vec<String>,
}

impl Table {
    pub(super) async fn announce_publish(&self, days: Days) -> Result<PendingPublish> {
        let path = self.layout().new_pending_publish(days.few());
        self.store().put(&path, Bytes::new()).await?;
        Ok(PendingPublish { path })
    }

    pub(super) async fn cancel_publish(&self, pending: PendingPublish) -> Result<()> {
        self.store().delete(&pending.path).await
    }

    /// Publishes the files that an append has just committed, so that readers of the tree see them as soon as possible.
    /// [`Self::publish`] must follow: it redoes a failed copy, and deletes the copy of a file that is no longer live.
    pub(super) async fn publish_at_once(&self, files: &[DataFile]) {
        let copies: Vec<_> = files.iter().map(|file| self.copy_to_published(&file.name)).collect();
        let _: Vec<Result<()>> = stream::iter(copies).buffer_unordered(CONCURRENCY).collect().await;
    }

    async fn copy_to_published(&self, name: &str) -> Result<()> {
        self.store().copy(&self.layout().data(name), &self.layout().published(name)).await
    }

    /// Carries out our pending publish and everyone else's. Returns how many files were added or removed.
    pub(super) async fn publish(&self, own: PendingPublish) -> Result<usize> {
        let pending = self.store().list(self.layout().pending_publishes()).await?;
        let paths = pending.iter().map(|object| &object.location).chain([&own.path]);
        let days = match paths.map(Layout::days_of_pending_publish).collect::<Option<Vec<_>>>() {
            Some(days) => Days::Only(days.into_iter().flatten().collect()),
            None => Days::All,
        };
        let changed = self.repair(&days).await?;
        // A newer marker may belong to a running writer, which could still copy a stale file and then crash.
        let dead = pending.into_iter().filter(|object| Timestamp::from(object.last_modified) < self.now() - HOUR);
        self.delete_all(dead.map(|object| object.location).chain([own.path]).collect()).await?;
        Ok(changed)
    }

    /// Repairs the whole tree. Returns how many files were added or removed.
    pub async fn republish(&self) -> Result<usize> {
        self.publish(self.announce_publish(Days::All).await?).await
    }

    /// Finishes what a crashed writer left unpublished, if anything. For writes that turn out to need no commit.
    pub async fn finish_publishing(&self) -> Result<()> {
        self.store().sync(self.layout().log()).await?;
        if !self.store().list(self.layout().pending_publishes()).await?.is_empty() {
            self.publish(self.announce_publish(Days::Only(BTreeSet::new())).await?).await?;
        }
        Ok(())
    }

    async fn repair(&self, days: &Days) -> Result<usize> {
        let Differences { missing, stale, .. } = self.differences(days).await?;
        let mut changed = missing.len() + stale.len();
        self.unpublish(stale).await?;
        if missing.is_empty() {
            return Ok(changed);
        }

        let copies = stream::iter(missing).map(|name| async move {
            let copied = self.copy_to_published(&name).await;
            (name, copied)
        });
        let copies: Vec<_> = copies.buffer_unordered(CONCURRENCY).collect().await;
        // A writer that removed one of these files meanwhile may have missed our copy, so we delete the copy ourselves.
        let snapshot = self.latest().await?;
        let (wanted, late): (Vec<_>, Vec<_>) = copies.into_iter().partition(|(name, _)| is_published(&snapshot, name));
        changed -= late.len();
        self.unpublish(late.into_iter().map(|(name, _)| name).collect()).await?;
        for (_, copied) in wanted {
            copied?;
        }
        Ok(changed)
    }

    async fn list_published(&self, days: &Days) -> Result<Vec<ObjectMeta>> {
        let folders = match days.few() {
            Some(days) => days.iter().map(|day| self.layout().published_day(*day)).collect(),
            None => vec![self.layout().published_root().clone()],
        };
        Ok(futures::future::try_join_all(folders.iter().map(|folder| self.store().list(folder))).await?.concat())
    }

    async fn differences(&self, days: &Days) -> Result<Differences> {
        // List before loading, so that every listed file was committed before our snapshot. A file that is not live in
        // that snapshot never will be again.
        let listed = self.list_published(days).await?;
        let snapshot = self.latest().await?;
        let root = self.layout().published_root();
        let present: HashMap<&str, u64> = listed
            .iter()
            .filter_map(|object| Some((Layout::name_within(root, &object.location)?, object.size)))
            .collect();
        let wanted: HashMap<&str, u64> = snapshot
            .files()
            .filter(|file| snapshot.publishes() && days.contains(file.day))
            .map(|file| (file.name.as_str(), file.size()))
            .collect();
        let (mut stale, mut unclaimed) = (only_in(&present, &wanted), Vec::new());
        if !stale.is_empty() && !self.definition().is_derived {
            let removed = snapshot.tombstones()?;
            unclaimed = stale.extract_if(.., |name| !snapshot.is_live(name) && !removed.contains_key(name)).collect();
        }
        Ok(Differences { missing: only_in(&wanted, &present), stale, unclaimed })
    }

    /// The published files that no commit names. Nothing deletes them.
    pub async fn unclaimed_files(&self) -> Result<Vec<String>> {
        Ok(self.differences(&Days::All).await?.unclaimed)
    }

    /// What to do about one of [`Self::unclaimed_files`].
    pub fn recovery_advice(&self, name: &str) -> String {
        let file = format!("{}/{}", self.store().location(), self.layout().published(name));
        let load =
            if self.definition().partition.is_some() { "append".to_owned() } else { format!("import {}", self.name()) };
        format!(
            "no commit names {file}, so a commit file may have been lost; \
             if its rows are missing, recover them with `runlog {load}` of that file, and then delete it"
        )
    }

    async fn unpublish(&self, names: Vec<String>) -> Result<()> {
        let paths: Vec<Path> = names.iter().map(|name| self.layout().published(name)).collect();
        self.delete_durably(paths).await
    }

    /// How the published tree differs from the live files, in words. Nothing is changed.
    pub async fn published_differences(&self) -> Result<Vec<String>> {
        let Differences { missing, stale, .. } = self.differences(&Days::All).await?;
        let path = |name: &String| self.layout().published(name);
        let missing = missing.iter().map(|name| format!("{} is missing or has the wrong size", path(name)));
        Ok(missing.chain(stale.iter().map(|name| format!("{} is not a live file", path(name)))).collect())
    }

    pub(super) async fn delete_all(&self, paths: Vec<Path>) -> Result<()> {
        let deletes = stream::iter(paths).map(|path| async move { self.store().delete(&path).await });
        deletes.buffer_unordered(CONCURRENCY).try_collect().await
    }

    /// Deletes files so that they stay deleted after power loss.
    pub(super) async fn delete_durably(&self, paths: Vec<Path>) -> Result<()> {
        let folders: BTreeSet<Path> = paths.iter().filter_map(Path::parent).collect();
        self.delete_all(paths).await?;
        for folder in folders {
            self.store().sync(&folder).await?;
        }
        Ok(())
    }
}

/// The names in `these` that `those` lack, or have with another size.
fn only_in(these: &HashMap<&str, u64>, those: &HashMap<&str, u64>) -> Vec<String> {
    these.iter().filter(|(name, size)| those.get(*name) != Some(size)).map(|(name, _)| (*name).to_owned()).collect()
}

fn is_published(snapshot: &Snapshot, name: &str) -> bool {
    snapshot.publishes() && snapshot.is_live(name)
}
