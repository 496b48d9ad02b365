//! A buffered writer for programs that log events one at a time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::{AppendOptions, append_change};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::ingest::{Chunk, Parser, Piece, Rules, Sequencer};
use crate::log::Log;
use crate::table::Mark;

/// When a [`Writer`] flushes.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct WriterOptions {
    pub(super) flush_bytes: usize,
    pub(super) flush_age: Duration,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { flush_bytes: 16 << 20, flush_age: Duration::from_secs(5) }
    }
}

impl WriterOptions {
    /// Flush when this many bytes of events wait: 16 MiB by default, 256 MiB at most. The buffer holds twice as much.
    pub fn flush_bytes(self, bytes: usize) -> Self {
        Self { flush_bytes: bytes.clamp(1, 256 << 20), ..self }
    }

    /// Flush when the oldest event has waited this long: five seconds by default.
    pub fn flush_age(self, age: Duration) -> Self {
        Self { flush_age: age, ..self }
    }
}

/// Buffers events and commits them in the background, by size or age. Clones share the buffer.
///
/// If the store fails, the events stay in the buffer and are tried again, never stored twice.
/// Call [`Writer::close`] before the program ends; dropping the last clone only starts a flush.
#[derive(Clone)]
pub struct Writer(Arc<Shared>);

struct Shared {
    commands: mpsc::UnboundedSender<Command>,
    room: Arc<Semaphore>,
    capacity: usize,
    failure: watch::Receiver<Option<Error>>,
    rules: Arc<Rules>,
    checker: Mutex<Parser>,
}

enum Command {
    Write(Vec<u8>, Option<OwnedSemaphorePermit>),
    Flush { close: bool, done: oneshot::Sender<Result<()>> },
}

impl Log {
    /// Starts a buffered writer on the current Tokio runtime.
    pub fn writer(&self, options: WriterOptions) -> Writer {
        let rules = Arc::new(AppendOptions::default().rules(self.settings()).unwrap_or_default());
        let (commands, inbox) = mpsc::unbounded_channel();
        let (failures, failure) = watch::channel(None);
        let flusher = Flusher {
            log: self.clone(),
            options,
            id: format!("writer:{}", uuid::Uuid::new_v4().simple()),
            commits: 0,
            open: Batch::default(),
            sealed: None,
            failures,
            finished: false,
        };
        tokio::spawn(flusher.run(inbox));
        let capacity = 2 * options.flush_bytes;
        let checker = Mutex::new(Parser::new(rules.clone()));
        Writer(Arc::new(Shared {
            commands,
            room: Arc::new(Semaphore::new(capacity)),
            capacity,
            failure,
            rules,
            checker,
        }))
    }
}

impl Writer {
    /// Buffers an event. Nothing is durable yet, and storage is not waited for unless the buffer is full.
    ///
    /// It fails, leaving the buffer as it was, if the event is invalid, the writer is closed, or the
    /// buffer is full and the store is failing.
    pub async fn write(&self, event: Event) -> Result<()> {
        let shared = &self.0;
        let mut line = Chunk::default();
        event.write_line(&mut line.bytes);
        let parsed = shared.checker.lock().expect("no panic happens under this lock").parse(&line);
        Sequencer::new("event".to_owned(), shared.rules.clone(), 0).accept(parsed)?;

        // A buffer that is too full for this event then holds enough to be flushed.
        let size = line.bytes.len().min(shared.capacity / 2) as u32;
        let mut failure = shared.failure.clone();
        let permit = tokio::select! {
            biased;
            permit = shared.room.clone().acquire_many_owned(size) => permit.map_err(|_| closed())?,
            failed = failure.wait_for(Option::is_some) => return Err(failed.ok().and_then(|error| error.clone()).unwrap_or_else(closed)),
        };
        shared.commands.send(Command::Write(line.bytes, Some(permit))).map_err(|_| closed())
    }

    /// Buffers a small event of our own even if the buffer is full, for callers that cannot wait.
    pub(crate) fn write_now(&self, event: &Event) {
        let mut line = Vec::new();
        event.write_line(&mut line);
        let _closed = self.0.commands.send(Command::Write(line, None));
    }

    /// Commits every event written so far, by any clone. They are durable when this returns `Ok`.
    pub async fn flush(&self) -> Result<()> {
        self.request(false).await
    }

    /// Like [`Writer::flush`], and if that succeeds no clone can write again.
    pub async fn close(&self) -> Result<()> {
        self.request(true).await
    }

    async fn request(&self, close: bool) -> Result<()> {
        let (done, result) = oneshot::channel();
        let _closed_already = self.0.commands.send(Command::Flush { close, done });
        // With no answer the flusher has ended, and its last flush tells whether anything was left.
        result.await.unwrap_or_else(|_| self.0.failure.borrow().clone().map_or(Ok(()), Err))
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Writer").field("buffered_bytes", &(self.0.capacity - self.0.room.available_permits())).finish()
    }
}

fn closed() -> Error {
    Error::input("the writer is closed")
}

#[derive(Default)]
struct Batch {
    lines: Chunk,
    room: Option<OwnedSemaphorePermit>,
}

struct Flusher {
    log: Log,
    options: WriterOptions,
    /// The mark that counts this writer's commits, so that one with a lost reply is not made twice.
    id: String,
    commits: i64,
    open: Batch,
    /// Events that have been sent once. Nothing may join them, in case they did land.
    sealed: Option<(Piece, Option<OwnedSemaphorePermit>)>,
    failures: watch::Sender<Option<Error>>,
    finished: bool,
}

impl Drop for Flusher {
    /// A runtime that shuts down drops the task; a later `flush` must not take that for success.
    fn drop(&mut self) {
        if self.failures.borrow().is_none() && !self.finished {
            self.failures.send_replace(Some(Error::unavailable("the writer's runtime stopped before it was closed")));
        }
    }
}

impl Flusher {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let mut due: Option<Instant> = None;
        loop {
            let command = tokio::select! {
                biased;
                () = async { tokio::time::sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => None,
                command = inbox.recv() => match command {
                    Some(command) => Some(command),
                    None => {
                        self.finished = self.flush().await.is_ok();
                        return;
                    }
                },
            };
            let outcome = match command {
                None => self.flush().await,
                Some(Command::Write(line, permit)) => {
                    self.take(line, permit);
                    due = due.or(Instant::now().checked_add(self.options.flush_age));
                    if self.open.lines.bytes.len() < self.options.flush_bytes || self.sealed.is_some() {
                        continue;
                    }
                    self.flush().await
                }
                Some(Command::Flush { close, done }) => {
                    let mut outcome = self.flush().await;
                    if close && outcome.is_ok() {
                        outcome = self.close(&mut inbox).await;
                    }
                    let _caller_may_be_gone = done.send(outcome.clone());
                    outcome
                }
            };
            due = outcome.is_err().then(|| {
                Instant::now() + self.options.flush_age.clamp(Duration::from_secs(1), Duration::from_secs(30))
            });
        }
    }

    /// Stops new writes, and stores those that slipped in during the last flush.
    async fn close(&mut self, inbox: &mut mpsc::UnboundedReceiver<Command>) -> Result<()> {
        inbox.close();
        let mut waiting = Vec::new();
        while let Some(command) = inbox.recv().await {
            match command {
                Command::Write(line, permit) => self.take(line, permit),
                Command::Flush { done, .. } => waiting.push(done),
            }
        }
        let outcome = self.flush().await;
        waiting.into_iter().for_each(|done| drop(done.send(outcome.clone())));
        outcome
    }

    fn take(&mut self, line: Vec<u8>, permit: Option<OwnedSemaphorePermit>) {
        self.open.lines.bytes.extend(line);
        match (&mut self.open.room, permit) {
            (Some(room), Some(permit)) => room.merge(permit),
            (room @ None, permit) => *room = permit,
            (Some(_), None) => {}
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let outcome = self.commit_all().await;
        self.failures.send_replace(outcome.clone().err());
        outcome
    }

    async fn commit_all(&mut self) -> Result<()> {
        loop {
            if let Some((piece, _)) = &self.sealed {
                let expected = (self.commits > 0).then_some(self.commits);
                let mark = Mark { id: self.id.clone(), expected, value: self.commits + 1, expires: true };
                // A conflict on our own mark means that an earlier try landed, or that we were idle until it expired.
                let committed = self.log.commit_pieces(std::slice::from_ref(piece), append_change(vec![mark])).await?;
                if committed.is_none() && self.log.events().latest().await?.mark(&self.id)?.is_none() {
                    self.commits = 0;
                    continue;
                }
                (self.sealed, self.commits) = (None, self.commits + 1);
            }
            let Batch { lines, room } = std::mem::take(&mut self.open);
            if lines.bytes.is_empty() {
                return Ok(());
            }
            let parsed = crate::error::blocking(move || Parser::new(Arc::default()).parse(&lines)).await;
            self.sealed = Some((Sequencer::new("events".to_owned(), Arc::default(), 0).accept(parsed)?, room));
        }
    }
}
