//! The buffer of a `Writer`, for programs that log events one at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::appender::{Appender, read_whole};
use super::input::Input;
use super::options::AppendOptions;
use crate::clock::{Clock, Timer, expiry};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::ingest::{EventBatch, Rules, check_event};
use crate::table::{Change, TransactionId};
use crate::time::Timestamp;

/// When a `Writer` flushes.
#[derive(Debug, Clone, Copy)]
#[must_use]
#[warn(missing_docs)]
pub struct WriterOptions {
    pub(super) flush_bytes: usize,
    pub(super) flush_age: Duration,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { flush_bytes: 16 << 20, flush_age: Duration::from_secs(5) }
    }
}

#[warn(missing_docs)]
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

/// Buffers events and commits them in the background, by size or age. Clones share the buffer, and dropping the last
/// starts a flush. If the store fails, the events stay and are tried again, never stored twice.
#[derive(Clone)]
pub struct Buffer {
    commands: mpsc::UnboundedSender<Command>,
    /// A permit for each free byte of the buffer.
    room: Arc<Semaphore>,
    capacity: usize,
    failure: watch::Receiver<Option<Error>>,
    rules: Arc<Rules>,
    clock: Clock,
}

enum Command {
    Write(Box<Buffered>),
    Flush { close: bool, done: oneshot::Sender<Result<()>> },
}

struct Buffered {
    event: Event,
    room: OwnedSemaphorePermit,
    written_at: Timestamp,
}

impl Buffer {
    pub fn start(appender: &Appender, options: WriterOptions) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (failures, failure) = watch::channel(None);
        let rules = appender.rules(&AppendOptions::default()).expect("the default options are valid");
        let flusher = Flusher {
            rules: rules.clone(),
            appender: appender.clone(),
            options,
            id: format!("writer:{}", uuid::Uuid::new_v4().simple()),
            commits: 0,
            open: OpenBatch::default(),
            sealed: None,
            due: None,
            failures,
            finished: false,
        };
        tokio::spawn(flusher.run(inbox));
        let capacity = 2 * options.flush_bytes;
        Self {
            commands,
            room: Arc::new(Semaphore::new(capacity)),
            capacity,
            failure,
            rules,
            clock: appender.table().clock().clone(),
        }
    }

    /// Fails if the event is invalid, or breaks a contract.
    pub fn check(&self, event: &Event) -> Result<()> {
        check_event(event, &self.rules).map_err(|error| error.at("event:1"))
    }

    pub fn require_open(&self) -> Result<()> {
        if self.commands.is_closed() { Err(closed()) } else { Ok(()) }
    }

    /// Waits only while the buffer is full.
    pub async fn write(&self, event: Event) -> Result<()> {
        self.check(&event)?;
        // With this cap, a buffer that is too full for the event always holds enough to trigger a flush.
        let size = event.size().min(self.capacity / 2) as u32;
        let mut failure = self.failure.clone();
        let permit = tokio::select! {
            biased;
            permit = self.room.clone().acquire_many_owned(size) => permit.map_err(|_| closed())?,
            failed = failure.wait_for(Option::is_some) => {
                return Err(failed.ok().and_then(|error| error.clone()).unwrap_or_else(closed));
            }
        };
        let buffered = Buffered { event, room: permit, written_at: self.clock.timestamp() };
        self.commands.send(Command::Write(Box::new(buffered))).map_err(|_| closed())
    }

    /// Commits every event written so far, by any clone. They are durable when this returns `Ok`.
    pub async fn flush(&self) -> Result<()> {
        self.request(false).await
    }

    /// Like [`Self::flush`], and if that succeeds no clone can write again.
    pub async fn close(&self) -> Result<()> {
        self.request(true).await
    }

    async fn request(&self, close: bool) -> Result<()> {
        let (done, result) = oneshot::channel();
        let _ = self.commands.send(Command::Flush { close, done });
        // With no answer the flusher has ended, and its last flush tells whether anything was left.
        result.await.unwrap_or_else(|_| self.failure.borrow().clone().map_or(Ok(()), Err))
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Writer").field("buffered_bytes", &(self.capacity - self.room.available_permits())).finish()
    }
}

fn closed() -> Error {
    Error::input("the writer is closed")
}

#[derive(Default)]
struct OpenBatch {
    events: Vec<Event>,
    bytes: usize,
    room: Option<OwnedSemaphorePermit>,
}

/// Events whose commit has been attempted. None may be added, because that attempt may have succeeded.
struct SealedBatch {
    batches: Vec<EventBatch>,
    _room: Option<OwnedSemaphorePermit>,
}

struct Flusher {
    rules: Arc<Rules>,
    appender: Appender,
    options: WriterOptions,
    /// The transaction id that counts this writer's commits, so that one with a lost reply is not made twice.
    id: String,
    commits: i64,
    open: OpenBatch,
    sealed: Option<SealedBatch>,
    /// The deadline for the next automatic flush.
    due: Option<Timer>,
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
        loop {
            let command = tokio::select! {
                biased;
                () = expiry(&mut self.due) => {
                    // The next `write` or `flush` reports a failure.
                    let _ = self.flush().await;
                    continue;
                }
                command = inbox.recv() => command,
            };
            match command {
                Some(Command::Write(buffered)) => {
                    self.take(*buffered);
                    if self.open.bytes >= self.options.flush_bytes && self.sealed.is_none() {
                        let _ = self.flush().await;
                    }
                }
                Some(Command::Flush { close, done }) => {
                    let mut outcome = self.flush().await;
                    if close && outcome.is_ok() {
                        outcome = self.close(&mut inbox).await;
                    }
                    let _ = done.send(outcome);
                }
                None => {
                    self.finished = self.flush().await.is_ok();
                    return;
                }
            }
        }
    }

    /// Stops new writes, and stores those that arrived during the last flush.
    async fn close(&mut self, inbox: &mut mpsc::UnboundedReceiver<Command>) -> Result<()> {
        inbox.close();
        let mut waiting = Vec::new();
        while let Some(command) = inbox.recv().await {
            match command {
                Command::Write(buffered) => self.take(*buffered),
                Command::Flush { done, .. } => waiting.push(done),
            }
        }
        let outcome = self.flush().await;
        for done in waiting {
            let _ = done.send(outcome.clone());
        }
        outcome
    }

    fn take(&mut self, Buffered { event, room, written_at }: Buffered) {
        self.open.bytes += event.size();
        self.open.events.push(event);
        match &mut self.open.room {
            Some(held) => held.merge(room),
            None => self.open.room = Some(room),
        }
        if self.due.is_none() {
            let clock = self.appender.table().clock();
            let waited = clock.timestamp().since(written_at);
            self.due = Some(clock.timer(self.options.flush_age.saturating_sub(waited)));
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let outcome = self.commit_all().await;
        self.failures.send_replace(outcome.clone().err());
        self.due = None;
        if let Err(error) = &outcome {
            tracing::info!(target: "runlog::append", error = error.message(), "a flush failed, and will be retried");
            let wait = self.options.flush_age.clamp(Duration::from_secs(1), Duration::from_secs(30));
            self.due = Some(self.appender.table().clock().timer(wait));
        }
        outcome
    }

    async fn commit_all(&mut self) -> Result<()> {
        loop {
            if let Some(sealed) = &self.sealed {
                let expected = (self.commits > 0).then_some(self.commits);
                let count = TransactionId { expires: true, ..TransactionId::increment(&self.id, expected) };
                // A conflict on this writer's counter means that an earlier attempt succeeded, or that the counter
                // expired while the writer was idle.
                let committed = self.appender.commit(&sealed.batches, Change::write([count])).await?;
                if committed.is_none() && self.appender.table().latest().await?.transaction_value(&self.id)?.is_none() {
                    self.commits = 0;
                    continue;
                }
                self.sealed = None;
                self.commits += 1;
            }
            let OpenBatch { events, room, .. } = std::mem::take(&mut self.open);
            if events.is_empty() {
                return Ok(());
            }
            let batches = read_whole(Input::events(events), self.rules.clone()).await?;
            self.sealed = Some(SealedBatch { batches, _room: room });
        }
    }
}
