//! Committing: create the next version's file if nobody has, and find out for certain who did.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::action::{Action, Add, Commit, CommitInfo, Metadata, Protocol, Remove, Txn};
use super::file::decode_name;
use super::log::{advance, next_version};
use super::publish::Intent;
use super::{DataFile, HOUR_MILLIS, Snapshot, Table, checkpoint, layout, now_millis};
use crate::error::{Error, ErrorKind, Result};

/// Lost races before giving up. Each is someone else's success, so only heavy contention gets near it.
const MAX_ATTEMPTS: u32 = 400;
/// Tries to learn the fate of one commit from a store that is failing.
const MAX_PROBES: u32 = 3;

/// A named number that commits with the data, if it still has the value that the writer saw.
/// Batch ids, file positions and cursors are all marks.
#[derive(Debug, Clone)]
pub(crate) struct Mark {
    pub id: String,
    pub expected: Option<i64>,
    pub value: i64,
    /// Forgotten after 90 days.
    pub expires: bool,
}

impl Mark {
    /// An identity that commits once.
    pub(crate) fn once(id: String) -> Self {
        Self { id, expected: None, value: 1, expires: true }
    }

    /// A position that moves on from `expected`, and is kept for good.
    pub(crate) fn position(id: String, expected: Option<i64>, value: i64) -> Self {
        Self { id, expected, value, expires: false }
    }
}

/// What one commit does.
#[derive(Debug, Clone, Default)]
pub(crate) struct Change {
    pub operation: &'static str,
    pub add: Vec<DataFile>,
    /// Live files to take out. The commit conflicts if someone else has taken one.
    pub remove: Vec<Arc<DataFile>>,
    /// Uncommitted files to forbid, so that they can be deleted even if their writer still runs.
    pub fence: Vec<String>,
    pub marks: Vec<Mark>,
    /// The same rows in other files.
    pub rearranges: bool,
    /// The `ingested_at` of the new rows.
    pub ingested_at: Option<i64>,
}

#[derive(Debug)]
pub(crate) enum Attempt {
    Committed(Committed),
    /// Another commit took the version. Catch up and try again.
    Lost,
    /// A mark has moved or a file is gone, so the change no longer applies.
    Conflict,
}

#[derive(Debug, Clone)]
pub(crate) struct Committed {
    pub version: u64,
    /// Why the published tree was not brought up to date. The next write repairs it.
    pub unpublished: Option<Error>,
}

/// One writer's way to one commit. It sees every commit made since it began.
#[derive(Debug)]
pub(crate) struct Transaction {
    table: Table,
    snapshot: Arc<Snapshot>,
    attempts: u32,
    caught_up_at: i64,
    removed_since: HashSet<String>,
    ingested_since: HashSet<i64>,
    intent: Option<Intent>,
}

impl Table {
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        Ok(Transaction {
            table: self.clone(),
            snapshot: self.latest().await?,
            attempts: 0,
            caught_up_at: now_millis(),
            removed_since: HashSet::new(),
            ingested_since: HashSet::new(),
            intent: None,
        })
    }
}

impl Transaction {
    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Whether a commit made since this began gave its rows this `ingested_at`.
    pub(crate) fn is_taken(&self, ingested_at: i64) -> bool {
        self.ingested_since.contains(&ingested_at)
    }

    /// Reads the commits that others have made, backing off first if a race was lost.
    pub(crate) async fn catch_up(&mut self) -> Result<()> {
        self.attempts += 1;
        if self.attempts > MAX_ATTEMPTS {
            return Err(Error::unavailable(format!("lost the race to commit {MAX_ATTEMPTS} times")));
        }
        if self.attempts > 2 {
            let ceiling = 1 << self.attempts.min(9);
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..ceiling))).await;
        }
        let asked_at = now_millis();
        let Some((snapshot, commits)) = self.table.follow(&self.snapshot).await? else {
            return Err(Error::unavailable("the table's log was cleaned or replaced while this write was under way"));
        };
        for commit in commits {
            self.ingested_since.extend(commit.info.runlog_ingested_at);
            self.removed_since
                .extend(commit.actions.iter().filter_map(|a| a.remove.as_ref()).map(|r| decode_name(&r.path)));
        }
        (self.snapshot, self.caught_up_at) = (snapshot, asked_at);
        Ok(())
    }

    /// Commits a change that needs no revising after a lost race. `None` means a conflict.
    /// The change's new files are deleted unless they were, or may have been, committed.
    pub(crate) async fn commit(mut self, change: &Change) -> Result<Option<Committed>> {
        let outcome = async {
            loop {
                self.catch_up().await?;
                match self.attempt(change).await? {
                    Attempt::Committed(committed) => return Ok(Some(committed)),
                    Attempt::Conflict => return Ok(None),
                    Attempt::Lost => {}
                }
            }
        }
        .await;
        self.settle(&outcome, &change.add).await;
        outcome
    }

    /// Clears up after an outcome that certainly committed nothing.
    pub(crate) async fn settle<T>(self, outcome: &Result<Option<T>>, uploads: &[DataFile]) {
        if outcome.as_ref().map_or_else(|error| error.kind() != ErrorKind::OutcomeUnknown, Option::is_none) {
            self.table.discard(uploads).await;
            if let Some(intent) = self.intent {
                let _expires_by_itself = self.table.withdraw(intent).await;
            }
        }
    }

    /// Whether the change can still follow the current snapshot.
    pub(crate) fn applies(&self, change: &Change) -> Result<bool> {
        for mark in &change.marks {
            if self.snapshot.mark(&mark.id)? != mark.expected {
                return Ok(false);
            }
        }
        Ok(change.remove.iter().all(|file| self.snapshot.is_live(&file.name))
            && !change.fence.iter().any(|name| self.snapshot.is_live(name)))
    }

    /// Tries to commit on top of the current snapshot. `Committed` is durable.
    pub(crate) async fn attempt(&mut self, change: &Change) -> Result<Attempt> {
        if !self.applies(change)? {
            return Ok(Attempt::Conflict);
        }
        if change.add.iter().any(|file| self.removed_since.contains(&file.name)) {
            return Err(Error::unavailable("`erase` or `maintain` removed this write's uncommitted files"));
        }
        let table = self.table.clone();
        if self.snapshot.version.is_none() {
            table.store().require_conditional_writes(&layout::new_probe()).await?;
        }
        let publish = table.definition().publish.unwrap_or(self.snapshot.publishes());
        let switches = self.snapshot.version.is_some() && publish != self.snapshot.publishes();
        if self.intent.is_none() && (publish || switches) {
            let days = change.add.iter().chain(change.remove.iter().map(|file| &**file)).map(|file| file.day);
            self.intent = Some(table.intend(days.collect::<Option<BTreeSet<_>>>().filter(|_| !switches)).await?);
        }

        let (version, commit) = (next_version(&self.snapshot), self.compose(change, switches.then_some(publish)));
        if !self.create(version, &commit).await? {
            return Ok(Attempt::Lost);
        }
        self.require_unbroken_log(version).await?;

        let mut snapshot = Snapshot::clone(&self.snapshot);
        advance(&mut snapshot, commit);
        self.snapshot = Arc::new(snapshot);
        table.remember(&self.snapshot);
        let unpublished = match self.intent.take() {
            Some(intent) => table.publish(intent).await.err(),
            None => None,
        };
        if version > 0 && version % checkpoint::INTERVAL == 0 {
            let _made_up_by_the_next = table.checkpoint(&self.snapshot).await;
        }
        Ok(Attempt::Committed(Committed { version, unpublished }))
    }

    fn compose(&self, change: &Change, switch_publish_to: Option<bool>) -> Commit {
        let (now, none) = (now_millis(), Action::default);
        let mut actions = Vec::new();
        let metadata = match &self.snapshot.metadata {
            None => {
                actions.push(Action { protocol: Some(Protocol::OURS), ..none() });
                Some(Metadata::new(self.table.definition()))
            }
            Some(metadata) => switch_publish_to.map(|publish| Metadata::clone(metadata).with_publish(publish)),
        };
        actions.extend(metadata.map(|metadata| Action { meta_data: Some(Box::new(metadata)), ..none() }));
        actions.extend(change.marks.iter().map(|mark| {
            let txn = Txn { app_id: mark.id.clone(), version: mark.value, last_updated: mark.expires.then_some(now) };
            Action { txn: Some(txn), ..none() }
        }));
        let data_change = !change.rearranges;
        let removed = change.remove.iter().map(|file| (&file.add.path, data_change));
        actions.extend(removed.chain(change.fence.iter().map(|name| (name, false))).map(|(path, data_change)| {
            Action { remove: Some(Remove { path: path.clone(), deletion_timestamp: Some(now), data_change }), ..none() }
        }));
        actions.extend(
            change.add.iter().map(|file| Action { add: Some(Add { data_change, ..file.add.clone() }), ..none() }),
        );
        let info = CommitInfo {
            timestamp: now,
            operation: change.operation.to_owned(),
            engine_info: concat!("runlog/", env!("CARGO_PKG_VERSION")).to_owned(),
            txn_id: uuid::Uuid::new_v4().to_string(),
            runlog_ingested_at: change.ingested_at,
            ..CommitInfo::default()
        };
        Commit { info, actions }
    }

    /// Whether `version` is this commit. A refusal proves nothing, because the client's own retry is
    /// refused when the first reply was lost; so after anything but success, the stored file decides.
    async fn create(&self, version: u64, commit: &Commit) -> Result<bool> {
        let (store, layout) = (self.table.store(), self.table.layout());
        let (path, bytes) = (layout.commit(version), commit.encode());
        let mut failure = Error::unavailable("the store refused the commit, and shows no other in its place");
        for probe in 0..MAX_PROBES {
            match store.create(&path, bytes.clone()).await {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) if probe == 0 && error.kind() == ErrorKind::BadSettings => return Err(error),
                Err(error) => failure = error,
            }
            match self.table.read_commit(version).await {
                Ok(stored) if stored.info.txn_id != commit.info.txn_id => return Ok(false),
                Ok(_) => match store.sync(layout.log()).await {
                    Ok(()) => return Ok(true),
                    Err(error) => failure = error,
                },
                // The request may still be on its way. Sending the same bytes again is safe.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => failure = error,
            }
            tokio::time::sleep(Duration::from_millis(50 << probe)).await;
        }
        Err(unknown(failure))
    }

    /// A writer that slept for days between looking and writing may have taken a version that
    /// clean-up had freed. Clean-up deletes oldest first, so the one before would be gone too.
    async fn require_unbroken_log(&self, version: u64) -> Result<()> {
        if now_millis() - self.caught_up_at < HOUR_MILLIS {
            return Ok(());
        }
        let anchored = match version.checked_sub(1) {
            Some(previous) => self.table.read_commit(previous).await.map(drop),
            None => Err(Error::unavailable("this write stalled for over an hour")),
        };
        anchored.map_err(unknown)
    }
}

fn unknown(cause: Error) -> Error {
    cause
        .with_kind(ErrorKind::OutcomeUnknown)
        .at("it is not known whether the commit was made")
        .with_hint("repeat it: named files, batch ids and event ids are stored once")
}
