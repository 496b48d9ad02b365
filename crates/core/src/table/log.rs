//! The log as a whole: loading a snapshot, following commits from one, and writing checkpoints.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::Table;
use super::action::{Commit, checksum};
use super::checkpoint::{self, LastCheckpoint};
use super::effect::{CommitEffect, CommitSummary};
use super::layout::{Layout, LogEntry};
use super::snapshot::Snapshot;
use crate::error::{Error, ErrorKind, Result};
use crate::store::CONCURRENCY;
use crate::task::blocking;

impl Table {
    /// The log's entries from this version on, in no order.
    pub(super) async fn list_log(&self, from: u64) -> Result<Vec<(LogEntry, ObjectMeta)>> {
        let objects = self.store().list_after(self.layout().log(), &self.layout().before(from)).await?;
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

    /// Loads the table from its newest checkpoint. Without `trust_pointer`, the checkpoint is found by listing the
    /// whole log instead of reading `_last_checkpoint`.
    pub(super) async fn load(&self, mut trust_pointer: bool) -> Result<Arc<Snapshot>> {
        // Clean-up can delete a checkpoint after we find it and before we read it, so retry a few times.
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
        let listed = entries.iter().filter_map(|(entry, _)| entry.checkpoint()).max();
        let mut snapshot = match listed.max(pointer.as_ref().map(|pointer| pointer.version)) {
            Some(version) => {
                self.read_checkpoint(version, pointer.filter(|pointer| pointer.version == version)).await?
            }
            None => Snapshot::default(),
        };
        if let Some(newest) = newest_commit(&entries) {
            let mut commits = self.read_commits(snapshot.next_version()..=newest).boxed();
            while let Some(commit) = commits.try_next().await? {
                snapshot.advance(commit);
            }
        }
        if snapshot.version.is_some() {
            snapshot.require_supported()?;
        }
        is_listed(&snapshot, &entries);
        Ok(Arc::new(snapshot))
    }

    async fn read_checkpoint(&self, version: u64, pointer: Option<LastCheckpoint>) -> Result<Snapshot> {
        let paths = match pointer.as_ref().and_then(|pointer| pointer.parts) {
            Some(parts) if parts > 1 => {
                (1..=parts).map(|part| self.layout().checkpoint_part(version, part, parts)).collect()
            }
            _ => vec![self.layout().checkpoint(version)],
        };
        let parts = futures::future::try_join_all(paths.iter().map(|path| self.store().get(path))).await?;
        if let Some(expected) = pointer.and_then(|pointer| pointer.runlog_checksum)
            && expected != checksum(&parts[0])
        {
            return Err(Error::corrupt(format!("checkpoint {}", paths[0]), "its checksum does not match"));
        }
        Snapshot::from_checkpoint(version, parts)
    }

    /// The newest snapshot and every commit since `from`, or `None` if the log no longer holds that snapshot's commit.
    pub(super) async fn follow(&self, from: &Arc<Snapshot>) -> Result<Option<(Arc<Snapshot>, Vec<Commit>)>> {
        let entries = self.list_log(from.version.unwrap_or(0)).await?;
        let newest = newest_commit(&entries);
        if from.version.is_some() && !is_listed(from, &entries) {
            return Ok(None);
        }
        let Some(newest) = newest.filter(|_| newest > from.version) else {
            return Ok(Some((from.clone(), Vec::new())));
        };
        let commits: Vec<Commit> = match self.read_commits(from.next_version()..=newest).boxed().try_collect().await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut snapshot = Snapshot::clone(from);
        for commit in &commits {
            snapshot.advance(commit.clone());
        }
        snapshot.require_supported()?;
        is_listed(&snapshot, &entries);
        let snapshot = Arc::new(snapshot);
        self.remember(&snapshot);
        Ok(Some((snapshot, commits)))
    }

    /// The commits in this range that appended rows. Fails with `NotFound` if the log no longer has them all.
    pub async fn appends(&self, versions: RangeInclusive<u64>) -> Result<Vec<CommitSummary>> {
        Ok(self.effects(versions).await?.into_iter().filter_map(|effect| effect.appended).collect())
    }

    /// Like [`Self::appends`], but `None` if rows were also changed in another way, or a commit has left the log.
    pub async fn only_appends(&self, versions: RangeInclusive<u64>) -> Result<Option<Vec<CommitSummary>>> {
        match self.effects(versions).await {
            Ok(effects) if effects.iter().any(|effect| effect.changed_otherwise) => Ok(None),
            Ok(effects) => Ok(Some(effects.into_iter().filter_map(|effect| effect.appended).collect())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn effects(&self, versions: RangeInclusive<u64>) -> Result<Vec<CommitEffect>> {
        let cached = self.cached().clone();
        let cached = &cached;
        let effects = stream::iter(versions).map(|version| async move {
            match cached.effect(version) {
                Some(effect) => Ok(effect.clone()),
                None => Ok(CommitEffect::of(&self.read_commit(version).await?)),
            }
        });
        effects.buffered(CONCURRENCY).boxed().try_collect().await
    }

    /// What is wrong with the commits that the log still holds, those behind the checkpoint included.
    pub async fn damaged_commits(&self) -> Result<Vec<String>> {
        let versions = self.list_log(0).await?.into_iter().filter_map(|(entry, _)| entry.commit());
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

    /// Writes a checkpoint of this snapshot, unless it was loaded from one of its own version.
    pub async fn checkpoint(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let Some(version) = snapshot.version.filter(|_| snapshot.checkpointed != snapshot.version) else {
            return Ok(());
        };
        let (state, now) = (snapshot.clone(), self.now());
        let mut bytes = blocking(move || state.encode(now)).await?;
        let path = self.layout().checkpoint(version);
        // A peer's checkpoint of this version may differ in what has expired; the pointer must describe the stored one.
        if !self.store().create(&path, bytes.clone()).await? {
            bytes = self.store().get(&path).await?;
        }
        let size = checkpoint::count_actions(&bytes)?;
        if self.last_checkpoint().await?.is_none_or(|last| last.version < version) {
            let pointer = LastCheckpoint { version, size, parts: None, runlog_checksum: Some(checksum(&bytes)) };
            let pointer = serde_json::to_vec(&pointer).expect("a pointer has a JSON form");
            self.store().put(&self.layout().last_checkpoint(), pointer.into()).await?;
        }
        self.remember(&Arc::new(Snapshot::clone(snapshot).with_checkpoint(vec![bytes])));
        Ok(())
    }

    /// Reads `_last_checkpoint`. It is only a hint, so one that cannot be parsed counts as absent.
    async fn last_checkpoint(&self) -> Result<Option<LastCheckpoint>> {
        let bytes = self.store().get_if_present(&self.layout().last_checkpoint()).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

/// Whether the listing has the snapshot's own commit. The first call for a snapshot notes which file that is.
fn is_listed(snapshot: &Snapshot, entries: &[(LogEntry, ObjectMeta)]) -> bool {
    let own = entries.iter().find(|(entry, _)| entry.commit().is_some() && entry.commit() == snapshot.version);
    own.is_some_and(|(_, file)| snapshot.ends_in(file))
}

fn newest_commit(entries: &[(LogEntry, ObjectMeta)]) -> Option<u64> {
    entries.iter().filter_map(|(entry, _)| entry.commit()).max()
}
