//! Keeps `parquet/TABLE` equal to the live files, with no lock.
//!
//! A writer leaves an intent naming the days it is about to change, commits, repairs those days,
//! and withdraws the intent. It also repairs the days of every other intent it finds, so the next
//! write mends what a crash left without listing the whole tree.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{HOUR_MILLIS, Layout, Snapshot, Table, now_millis};
use crate::error::{Error, Result};
use crate::store::CONCURRENCY;

/// Past this many days, one listing of the whole tree is cheaper than one for each.
const MAX_DAYS: usize = 8;

/// The days to repair; `None` is all of them.
type Days = Option<BTreeSet<i32>>;

#[derive(Debug)]
pub(super) struct Intent(Path);

impl Table {
    pub(super) async fn intend(&self, days: Days) -> Result<Intent> {
        let days: Option<Vec<i32>> = days.filter(|days| days.len() <= MAX_DAYS).map(Vec::from_iter);
        let path = self.layout().new_intent(days.as_deref());
        self.store().put(&path, Bytes::new()).await?;
        Ok(Intent(path))
    }

    pub(super) async fn withdraw(&self, intent: Intent) -> Result<()> {
        self.store().delete(&intent.0).await
    }

    /// Carries out our intent and everyone else's. Returns how many files were added or removed.
    pub(super) async fn publish(&self, own: Intent) -> Result<usize> {
        let intents = self.store().list(self.layout().intents()).await?;
        let days = intents.iter().map(|intent| &intent.location).chain([&own.0]).map(Layout::days_of_intent);
        let days: Days = days.collect::<Option<Vec<_>>>().map(|days| days.into_iter().flatten().collect());
        let changed = self.repair(days.filter(|days| days.len() <= MAX_DAYS)).await?;
        // A younger intent may be a live writer's, who could yet copy a stale file and then crash.
        let dead =
            intents.into_iter().filter(|intent| intent.last_modified.timestamp_millis() < now_millis() - HOUR_MILLIS);
        self.delete_all(dead.map(|intent| intent.location).chain([own.0]).collect()).await?;
        Ok(changed)
    }

    /// Repairs the whole tree. Returns how many files were added or removed.
    pub(crate) async fn republish(&self) -> Result<usize> {
        self.publish(self.intend(None).await?).await
    }

    /// Finishes what a crashed writer left unpublished, if anything. For writes that turn out to need no commit.
    pub(crate) async fn finish_publishing(&self) -> Result<()> {
        self.store().sync(self.layout().log()).await?;
        let intents = self.store().list(self.layout().intents()).await?;
        if !intents.is_empty() {
            self.publish(self.intend(Some(BTreeSet::new())).await?).await?;
        }
        Ok(())
    }

    async fn repair(&self, days: Days) -> Result<usize> {
        // Listing before loading means that a file we see was committed before our snapshot: if it
        // is not live there, it never will be again.
        let listed = self.list_published(&days).await?;
        let snapshot = self.latest().await?;
        let (missing, stale) = self.compare(&listed, &snapshot, &days);
        let mut changed = missing.len() + stale.len();
        self.unpublish(stale).await?;
        if missing.is_empty() {
            return Ok(changed);
        }

        let copies = stream::iter(missing).map(|name| async move {
            let copied = self.store().objects().copy(&self.layout().data(&name), &self.layout().published(&name)).await;
            (name, copied)
        });
        let copies: Vec<_> = copies.buffer_unordered(CONCURRENCY).collect().await;
        // Whoever removed one of these meanwhile may have listed before our copy landed, so we take it back.
        let snapshot = self.latest().await?;
        let (wanted, late): (Vec<_>, Vec<_>) = copies.into_iter().partition(|copy| is_published(&snapshot, &copy.0));
        changed -= late.len();
        self.unpublish(late.into_iter().map(|copy| copy.0).collect()).await?;
        wanted.into_iter().try_for_each(|(_, copied)| copied.map_err(Error::from))?;
        Ok(changed)
    }

    async fn list_published(&self, days: &Days) -> Result<Vec<ObjectMeta>> {
        let folders = match days {
            Some(days) => days.iter().map(|day| self.layout().published_day(*day)).collect(),
            None => vec![self.layout().published_root().clone()],
        };
        Ok(futures::future::try_join_all(folders.iter().map(|folder| self.store().list(folder))).await?.concat())
    }

    /// The names that should be published and are not, and those that are and should not be.
    fn compare(&self, listed: &[ObjectMeta], snapshot: &Snapshot, days: &Days) -> (Vec<String>, Vec<String>) {
        let root = self.layout().published_root();
        let present: HashSet<(&str, u64)> = listed
            .iter()
            .filter_map(|object| Some((Layout::name_within(root, &object.location)?, object.size)))
            .collect();
        let wanted: HashSet<(&str, u64)> = (snapshot.files().filter(|_| snapshot.publishes()))
            .filter(|file| days.as_ref().is_none_or(|days| file.day.is_some_and(|day| days.contains(&day))))
            .map(|file| (file.name.as_str(), file.size()))
            .collect();
        let only =
            |these: &HashSet<(&str, u64)>, those| these.difference(those).map(|file| file.0.to_owned()).collect();
        (only(&wanted, &present), only(&present, &wanted))
    }

    async fn unpublish(&self, names: Vec<String>) -> Result<()> {
        let paths: Vec<Path> = names.iter().map(|name| self.layout().published(name)).collect();
        self.delete_durably(paths).await
    }

    /// How the published tree differs from the live files, in words. Nothing is changed.
    pub(crate) async fn published_differences(&self) -> Result<Vec<String>> {
        let listed = self.list_published(&None).await?;
        let (missing, stale) = self.compare(&listed, &*self.latest().await?, &None);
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

fn is_published(snapshot: &Snapshot, name: &str) -> bool {
    snapshot.publishes() && snapshot.is_live(name)
}
