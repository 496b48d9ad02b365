//! The commit protocol: create the next version's file if it does not exist, and confirm which writer created it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::action::{Action, Add, Commit, CommitInfo, Metadata, Protocol, Remove, Txn};
use super::change::{Change, Committed};
use super::file::decode_name;
use super::publish::{Days, PendingPublish};
use super::snapshot::Snapshot;
use super::{Table, layout};
use crate::error::{Error, ErrorKind, Result};
use crate::time::{HOUR, Timestamp};

/// The most attempts to commit. Each lost race means that another writer committed, so only heavy contention gets near
/// this limit.
const MAX_ATTEMPTS: u32 = 400;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(4);
/// The most attempts to learn the outcome of one commit from a failing store.
const MAX_PROBES: u32 = 3;

/// Adjusts a change to the commits that others have made since it was prepared.
pub(crate) trait Revise {
    /// Called before each attempt to commit, on a snapshot that the change applies to.
    async fn revise(&mut self, transaction: &Transaction, change: &mut Change) -> Result<Revision>;
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Revision {
    Ready,
    /// The snapshot turned out to be out of date.
    Outdated,
    /// Nothing is left to commit.
    Unneeded,
}

/// The reviser for a change that does not depend on what others commit.
struct Unrevised;

impl Revise for Unrevised {
    async fn revise(&mut self, _: &Transaction, _: &mut Change) -> Result<Revision> {
        Ok(Revision::Ready)
    }
}

#[derive(Debug)]
pub enum CommitOutcome {
    Committed(Committed),
    Unneeded,
    /// A transaction id has changed or a file is gone, so the change no longer applies.
    Conflict,
}

/// One writer's attempt to make one commit. It sees every commit made since it began.
#[derive(Debug)]
pub struct Transaction {
    table: Table,
    snapshot: Arc<Snapshot>,
    attempts: u32,
    caught_up_at: Timestamp,
    removed_since: HashSet<String>,
    ingested_since: HashSet<Timestamp>,
    pending: Option<PendingPublish>,
}

impl Table {
    pub async fn begin(&self) -> Result<Transaction> {
        Ok(Transaction {
            table: self.clone(),
            snapshot: self.latest().await?,
            attempts: 0,
            caught_up_at: self.now(),
            removed_since: HashSet::new(),
            ingested_since: HashSet::new(),
            pending: None,
        })
    }
}

impl Transaction {
    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Whether a commit made since the transaction began gave its rows this `ingested_at`.
    pub(crate) fn is_taken(&self, ingested_at: Timestamp) -> bool {
        self.ingested_since.contains(&ingested_at)
    }

    /// Whether the change can still follow the current snapshot.
    pub fn applies(&self, change: &Change) -> Result<bool> {
        for id in &change.transaction_ids {
            if self.snapshot.transaction_value(&id.name)? != id.expected {
                return Ok(false);
            }
        }
        Ok(change.remove.iter().all(|file| self.snapshot.is_live(&file.name))
            && !change.forbid.iter().any(|name| self.snapshot.is_live(name)))
    }

    /// Commits a change, which is durable when this returns. `None` means a conflict.
    /// The change's new files are deleted unless they were, or may have been, committed.
    pub async fn commit(self, change: Change) -> Result<Option<Committed>> {
        match self.commit_revised(change, &mut Unrevised).await? {
            CommitOutcome::Committed(committed) => Ok(Some(committed)),
            CommitOutcome::Unneeded | CommitOutcome::Conflict => Ok(None),
        }
    }

    /// Like [`Self::commit`], for a change that has to be revised after each race that it loses.
    pub(crate) async fn commit_revised(
        mut self,
        mut change: Change,
        reviser: &mut impl Revise,
    ) -> Result<CommitOutcome> {
        let outcome = self.race(&mut change, reviser).await;
        let may_have_committed = match &outcome {
            Ok(finished) => matches!(finished, CommitOutcome::Committed(_)),
            Err(error) => error.kind() == ErrorKind::OutcomeUnknown,
        };
        if !may_have_committed {
            self.table.discard(&change.add).await;
            if let Some(pending) = self.pending {
                // If this fails, a later write deletes the marker once it is an hour old.
                let _ = self.table.cancel_publish(pending).await;
            }
        }
        outcome
    }

    /// Tries one version after another until one is ours.
    async fn race(&mut self, change: &mut Change, reviser: &mut impl Revise) -> Result<CommitOutcome> {
        let mut round = Duration::ZERO;
        loop {
            self.back_off(round).await?;
            let stopwatch = self.table.clock().stopwatch();
            self.catch_up().await?;
            if !self.applies(change)? {
                return Ok(CommitOutcome::Conflict);
            }
            match reviser.revise(self, change).await? {
                Revision::Ready => {}
                Revision::Outdated => continue,
                Revision::Unneeded => {
                    self.table.finish_publishing().await?;
                    return Ok(CommitOutcome::Unneeded);
                }
            }
            if let Some(committed) = self.attempt(change).await? {
                return Ok(CommitOutcome::Committed(committed));
            }
            round = stopwatch.elapsed();
            tracing::info!(target: "runlog::table", table = self.table.name(), attempts = self.attempts, "lost the race to commit; retrying");
        }
    }

    /// Waits after a lost race. The wait is a random multiple of `round`, the duration of the last attempt, so that
    /// writers spread out whatever the store's latency.
    async fn back_off(&mut self, round: Duration) -> Result<()> {
        self.attempts += 1;
        if self.attempts > MAX_ATTEMPTS {
            return Err(Error::unavailable(format!("lost the race to commit {MAX_ATTEMPTS} times")));
        }
        if self.attempts > 2 {
            let rounds = 1 << (self.attempts - 2).min(7);
            let ceiling = (round.max(Duration::from_millis(4)) * rounds).min(LONGEST_BACK_OFF);
            self.table.clock().back_off(ceiling.mul_f64(rand::random())).await;
        }
        Ok(())
    }

    /// Reads the commits that others have made.
    async fn catch_up(&mut self) -> Result<()> {
        let asked_at = self.table.now();
        let Some((snapshot, commits)) = self.table.follow(&self.snapshot).await? else {
            return Err(Error::unavailable("the table's log was cleaned or replaced while this write was under way"));
        };
        for commit in commits {
            self.ingested_since.extend(commit.info.runlog_ingested_at);
            self.removed_since.extend(commit.removes().map(|remove| decode_name(&remove.path)));
        }
        self.snapshot = snapshot;
        self.caught_up_at = asked_at;
        Ok(())
    }

    /// Tries to commit on top of the current snapshot. `None` means that another commit took the version.
    async fn attempt(&mut self, change: &Change) -> Result<Option<Committed>> {
        if change.add.iter().any(|file| self.removed_since.contains(&file.name)) {
            return Err(Error::unavailable("`erase` or `maintain` removed this write's uncommitted files"));
        }
        let table = self.table.clone();
        if self.snapshot.version.is_none() {
            table.store().require_conditional_writes(layout::temporary_files().as_ref()).await?;
        }
        let publish = table.definition().publish.unwrap_or(self.snapshot.publishes());
        let switches = self.snapshot.version.is_some() && publish != self.snapshot.publishes();
        if self.pending.is_none() && (publish || switches) {
            let days = if switches { Days::All } else { days_changed(change) };
            self.pending = Some(table.announce_publish(days).await?);
        }

        let version = self.snapshot.next_version();
        let commit = self.compose(change, switches.then_some(publish));
        if !self.create(version, &commit).await? {
            return Ok(None);
        }
        self.require_unbroken_log(version).await?;
        tracing::info!(target: "runlog::table",
            table = table.name(),
            version,
            operation = change.operation,
            added = change.add.len(),
            removed = change.remove.len(),
            "committed"
        );

        Arc::make_mut(&mut self.snapshot).advance(commit);
        table.remember(&self.snapshot);
        let unpublished = match self.pending.take() {
            Some(pending) => {
                if publish && change.remove.is_empty() {
                    table.publish_at_once(&change.add).await;
                }
                table.publish(pending).await.err()
            }
            None => {
                // List the log, as publishing would have, so that the next write can tell if the table was recreated.
                let _ = table.latest().await;
                None
            }
        };
        if self.snapshot.is_due_for_checkpoint()
            && let Err(error) = table.checkpoint(&self.snapshot).await
        {
            tracing::info!(target: "runlog::table",
                table = table.name(),
                error = error.message(),
                "no checkpoint was written; a later one will do"
            );
        }
        Ok(Some(Committed { version, unpublished }))
    }

    fn compose(&self, change: &Change, switch_publish_to: Option<bool>) -> Commit {
        let now = self.table.now();
        // BigQuery looks for the protocol only in the last commit.
        let mut actions = vec![Protocol::OURS.into()];
        match (&self.snapshot.metadata, switch_publish_to) {
            (None, _) => actions.push(Metadata::new(self.table.definition(), now).into()),
            // A derived table's files are all replaced when its columns change.
            (Some(metadata), publish) => {
                let changed = metadata.with_new_columns(self.table.definition());
                let switched = |publish| changed.clone().unwrap_or(Metadata::clone(metadata)).with_publish(publish);
                actions.extend(publish.map(switched).or(changed).map(Action::from));
            }
        }
        for id in &change.transaction_ids {
            let last_updated = id.expires.then_some(now.millis());
            actions.push(Action::from(Txn { app_id: id.name.clone(), version: id.value, last_updated }));
        }
        let (data_change, deletion_timestamp) = (!change.rearranges, Some(now.millis()));
        for file in &change.remove {
            actions.push(Remove { path: file.add.path.clone(), deletion_timestamp, data_change }.into());
        }
        for name in &change.forbid {
            actions.push(Remove { path: name.clone(), deletion_timestamp, data_change: false }.into());
        }
        for file in &change.add {
            actions.push(Add { data_change, ..file.add.clone() }.into());
        }
        let info = CommitInfo {
            timestamp: now.millis(),
            operation: change.operation.to_owned(),
            engine_info: concat!("runlog/", env!("CARGO_PKG_VERSION")).to_owned(),
            txn_id: uuid::Uuid::new_v4().to_string(),
            runlog_ingested_at: change.ingested_at,
            ..CommitInfo::default()
        };
        Commit { info, actions }
    }

    /// Writes the commit file, and returns whether `version` is this commit. A refusal proves nothing, because the
    /// client's own retry is refused when the first reply was lost. After anything but success, the stored file
    /// decides.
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
            tracing::info!(target: "runlog::table",
                table = self.table.name(),
                version,
                error = failure.message(),
                "the commit is in doubt; retrying"
            );
            self.table.clock().back_off(Duration::from_millis(50 << probe)).await;
        }
        Err(outcome_unknown(failure))
    }

    /// Fails if the commit may have reused a version that clean-up had deleted, as it can when a writer stalls for days
    /// between reading the log and writing. Clean-up deletes oldest first, so the previous commit would be gone too.
    async fn require_unbroken_log(&self, version: u64) -> Result<()> {
        if self.table.now().since(self.caught_up_at) < HOUR {
            return Ok(());
        }
        let anchored = match version.checked_sub(1) {
            Some(previous) => self.table.read_commit(previous).await.map(drop),
            None => Err(Error::unavailable("this write stalled for over an hour")),
        };
        anchored.map_err(outcome_unknown)
    }
}

fn days_changed(change: &Change) -> Days {
    let added = change.add.iter().map(|file| file.day);
    let removed = change.remove.iter().map(|file| file.day);
    let mut days = BTreeSet::new();
    for day in added.chain(removed) {
        let Some(day) = day else { return Days::All };
        days.insert(day);
    }
    Days::Only(days)
}

fn outcome_unknown(cause: Error) -> Error {
    cause
        .with_kind(ErrorKind::OutcomeUnknown)
        .at("it is not known whether the commit was made")
        .with_hint("repeat it: named files, batch ids and event ids are stored once")
}
