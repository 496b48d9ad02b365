//! Holds a follower's events from parsing until they are committed.

use std::sync::Arc;
use std::time::Duration;

use super::appender::{Appender, nothing_written};
use super::cutter::Cut;
use super::options::Appended;
use super::writer::WriterOptions;
use crate::clock::Timer;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{Chunk, EventBatch, Parser, Rules, Sequencer, TextChunk};
use crate::table::{Change, TransactionId};
use crate::task::blocking;

/// The number of attempts at one commit before a follower gives up. It can be restarted without loss.
const MAX_TRIES: u32 = 6;
/// The number of conflicts before a follower gives up. Each is another writer's commit of a file with the same first
/// record.
pub(super) const MAX_CONFLICTS: u32 = 64;

/// The events that have been read and not yet committed.
pub(super) struct PendingEvents {
    pub appender: Appender,
    pub name: String,
    pub rules: Arc<Rules>,
    flush: WriterOptions,
    sequencer: Sequencer,
    batches: Vec<EventBatch>,
    bytes: usize,
    /// The deadline for the next commit, however few events are pending.
    pub due: Option<Timer>,
    pub total: Appended,
}

impl PendingEvents {
    pub(super) fn new(appender: &Appender, name: String, rules: Arc<Rules>, flush: WriterOptions) -> Self {
        Self {
            appender: appender.clone(),
            sequencer: Sequencer::new(name.clone(), rules.clone(), 0),
            name,
            rules,
            flush,
            batches: Vec::new(),
            bytes: 0,
            due: None,
            total: Appended::default(),
        }
    }

    /// Parses the lines and keeps their events. Returns whether enough bytes are pending to commit.
    pub(super) async fn take(&mut self, cuts: Vec<Cut>) -> Result<bool> {
        for cut in cuts {
            let batches: Result<Vec<EventBatch>> = match cut {
                Cut::Lines(bytes) => {
                    let (mut parser, chunk) =
                        (Parser::new(self.rules.clone()), Chunk::Text(TextChunk::of_lines(bytes)));
                    let parts = blocking(move || parser.parts(&chunk)).await;
                    parts.into_iter().map(|part| self.sequencer.accept(part)).collect()
                }
                Cut::Oversized(start) => self.sequencer.skip_oversized(&start).map(|batch| vec![batch]),
            };
            let mut batches =
                batches.map_err(|error| error.with_hint("the lines since the last commit were not written"))?;
            batches.retain(|batch| batch.rows() > 0);
            self.bytes += batches.iter().map(EventBatch::bytes).sum::<usize>();
            self.batches.extend(batches);
        }
        if !self.batches.is_empty() && self.due.is_none() {
            self.due = Some(self.appender.table().clock().timer(self.flush.flush_age));
        }
        Ok(self.bytes >= self.flush.flush_bytes)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.batches.clear();
        (self.bytes, self.due) = (0, None);
    }

    /// Drops the pending events. Line numbering continues after `lines`.
    pub(super) fn restart(&mut self, lines: u64) {
        self.clear();
        self.sequencer = Sequencer::new(self.name.clone(), self.rules.clone(), lines);
    }

    /// Commits the pending events, which are durable when this returns true. Returns false, and keeps the events, if
    /// the ids conflict.
    pub(super) async fn commit(&mut self, ids: Vec<TransactionId>) -> Result<bool> {
        for tries in 1.. {
            match self.appender.commit(&self.batches, Change::write(ids.clone())).await {
                Ok(Some(appended)) => {
                    self.total.absorb(appended);
                    break;
                }
                Ok(None) => return Ok(false),
                Err(error)
                    if tries < MAX_TRIES
                        && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) =>
                {
                    tracing::info!(target: "runlog::append", tries, error = error.message(), "the store failed; retrying");
                    self.appender.table().clock().back_off(Duration::from_millis(250 << tries)).await;
                }
                Err(error) => return Err(nothing_written(error)),
            }
        }
        self.clear();
        Ok(true)
    }

    pub(super) fn too_many_conflicts(&self) -> Error {
        Error::unavailable(format!("{}: other writers' commits came first {MAX_CONFLICTS} times", self.name))
    }
}
