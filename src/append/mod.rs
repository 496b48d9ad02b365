//! Appending: joins `ingest` to `write`, and decides what has been appended before.

mod follow;
mod identity;
mod input;
mod options;
mod tail;
mod writer;

use std::sync::Arc;

pub use follow::FollowOptions;
pub(crate) use identity::{batch_mark, digest, hex};
pub use input::Input;
pub(crate) use input::Opened;
pub use options::{AppendOptions, Appended, Outcome};
pub use writer::{Writer, WriterOptions};

use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::ingest::{Piece, Reader, Rules};
use crate::log::Log;
use crate::table::{Change, Mark, Transaction};
use crate::write::{self, Encoding, Staged, Staging};

/// How often an append starts again because another process committed one of its files first.
const MAX_RESTARTS: usize = 16;
/// The parts that an append's events are counted in.
const EVENTS: usize = 0;
const VIOLATIONS: usize = 1;

impl Log {
    /// Appends events in one commit, which is durable when this returns.
    pub async fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<Appended> {
        self.append_from([Input::events(events)], &AppendOptions::default()).await
    }

    /// Appends files, bytes or batches in one commit, which is durable when this returns.
    ///
    /// Readers see all of it or none. Repeating it changes nothing if it has a batch id, if its
    /// inputs are named files, or if its events have ids. After an error nothing was written,
    /// unless the error's kind is [`ErrorKind::OutcomeUnknown`].
    pub async fn append_from(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        options: &AppendOptions,
    ) -> Result<Appended> {
        let inputs = Vec::from_iter(inputs);
        let appended = async {
            let rules = Arc::new(options.rules(self.settings())?);
            let mut inputs = input::expand(inputs, self).await?;
            for _ in 0..MAX_RESTARTS {
                let mut staging = self.stage().await?;
                match read_all(&mut staging, &mut inputs, options, &rules).await {
                    Ok((appended, _)) if appended.outcome == Outcome::AlreadyCommitted => {
                        return self.events().finish_publishing().await.map(|()| appended);
                    }
                    Ok((appended, marks)) => {
                        if let Some(staged) = staging.commit(append_change(marks)).await? {
                            return Ok(appended.completed_by(staged));
                        }
                    }
                    Err(error) => {
                        staging.abandon().await;
                        return Err(error);
                    }
                }
            }
            Err(Error::unavailable("other processes kept committing the same files"))
        };
        appended.await.map_err(nothing_written)
    }

    pub(crate) async fn stage(&self) -> Result<Staging> {
        Ok(Staging::new(self.events().begin().await?, Encoding::fast(self.settings())))
    }

    /// Commits parsed events together with `change`. `None` means that the change conflicts, and nothing was written.
    pub(crate) async fn commit_pieces(&self, pieces: &[Piece], change: Change) -> Result<Option<Appended>> {
        commit(self.stage().await?, pieces, change).await
    }

    /// Like [`Self::commit_pieces`], for events that runlog itself reports, which no contract may refuse.
    pub(crate) async fn record(&self, events: Vec<Event>, change: Change) -> Result<Option<Appended>> {
        self.record_within(self.events().begin().await?, events, change).await
    }

    /// Like [`Self::record`], for a change whose files were uploaded since `transaction` began.
    pub(crate) async fn record_within(
        &self,
        transaction: Transaction,
        events: Vec<Event>,
        change: Change,
    ) -> Result<Option<Appended>> {
        let pieces = read_whole(Input::events(events), Arc::default()).await?;
        // Written as compact, or each report of `maintain` would give the next one something to do and report.
        commit(Staging::new(transaction, Encoding::compact(self.settings())), &pieces, change).await
    }
}

async fn commit(mut staging: Staging, pieces: &[Piece], change: Change) -> Result<Option<Appended>> {
    for piece in pieces {
        if let Err(error) = push(&mut staging, piece, 0).await {
            staging.abandon().await;
            return Err(error);
        }
    }
    Ok(staging.commit(change).await?.map(|staged| Appended::default().completed_by(staged)))
}

pub(crate) fn append_change(marks: Vec<Mark>) -> Change {
    Change { operation: "WRITE", marks, ..Change::default() }
}

pub(crate) fn nothing_written(error: Error) -> Error {
    if error.kind() == ErrorKind::OutcomeUnknown { error } else { error.with_hint("nothing was written") }
}

/// Parses an input that is small enough to hold in memory.
pub(crate) async fn read_whole(mut input: Input, rules: Arc<Rules>) -> Result<Vec<Piece>> {
    let Opened { name, bytes, .. } = input.open().await?;
    crate::error::blocking(move || crate::ingest::read_whole(&name, bytes, rules)).await
}

/// Stages a piece of the `request`th of the appends that share a commit.
pub(crate) async fn push(staging: &mut Staging, piece: &Piece, request: usize) -> Result<()> {
    staging.push(piece.events.clone(), 2 * request + EVENTS).await?;
    match &piece.violations {
        Some(violations) => staging.push(violations.clone(), 2 * request + VIOLATIONS).await,
        None => Ok(()),
    }
}

/// Stages every input that is not already in the table, and returns the marks that say so from now on.
async fn read_all(
    staging: &mut Staging,
    inputs: &mut [Input],
    options: &AppendOptions,
    rules: &Arc<Rules>,
) -> Result<(Appended, Vec<Mark>)> {
    let snapshot = staging.snapshot().clone();
    let mut appended = Appended::default();
    let batch = options.batch_id.as_ref().map(|id| batch_mark(id, &rules.destinations));
    if let Some(batch) = &batch
        && snapshot.mark(&batch.id)?.is_some()
    {
        return Ok((Appended { outcome: Outcome::AlreadyCommitted, ..appended }, Vec::new()));
    }
    let (mut marks, mut total) = (Vec::new(), 0);
    let mut matched = vec![false; rules.mappings.len()];
    for input in inputs.iter_mut() {
        let mut opened = input.open().await?;
        let identity = match batch {
            None => identity::of_file(&mut opened, rules, &snapshot, &marks).await?,
            Some(_) => identity::Identity::None,
        };
        if matches!(identity, identity::Identity::Loaded) {
            appended.files_skipped += 1;
            continue;
        }
        let mut reader = Reader::open(&opened.name, opened.bytes, rules, write::threads()).await?;
        let before = total;
        while let Some(piece) = reader.next().await? {
            total += piece.rows() as u64;
            push(staging, &piece, 0).await?;
            options.progress.iter().for_each(|report| report(total));
        }
        matched.iter_mut().zip(reader.matched()).for_each(|(matched, now)| *matched |= now);
        marks.extend(identity.into_mark().filter(|_| total > before));
    }
    if total > 0 {
        marks.extend(batch);
        let unmatched = rules.mappings.iter().zip(matched).filter(|(_, matched)| !matched);
        appended.warnings.extend(unmatched.map(|(mapping, _)| format!("--map {mapping} found no value in any record")));
    } else if appended.files_skipped > 0 {
        appended.outcome = Outcome::AlreadyCommitted;
    }
    Ok((appended, marks))
}

impl Appended {
    fn completed_by(self, staged: Staged) -> Self {
        self.completed_as(&staged, 0)
    }

    /// Fills in what a commit did for the `request`th of the appends that shared it.
    pub(crate) fn completed_as(mut self, staged: &Staged, request: usize) -> Self {
        let tally = |part: usize| staged.tallies.get(2 * request + part).copied().unwrap_or_default();
        (self.events, self.skipped, self.quarantined) =
            (tally(EVENTS).stored, tally(EVENTS).skipped, tally(VIOLATIONS).stored);
        self.version = staged.committed.as_ref().map(|committed| committed.version);
        self.outcome = match self.version {
            Some(_) => Outcome::Committed,
            None if self.skipped > 0 => Outcome::AlreadyCommitted,
            None => Outcome::Empty,
        };
        if let Some(error) = staged.committed.as_ref().and_then(|committed| committed.unpublished.as_ref()) {
            self.warnings.push(format!("committed, but parquet/ is behind until the next write: {}", error.message()));
        }
        self
    }
}
