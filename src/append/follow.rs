//! Following a growing file or a pipe. A file's position commits with its events.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::appender::{Appender, nothing_written};
use super::input::Input;
use super::options::{AppendOptions, Appended};
use super::tail::{LineCutter, Position, Step, Tail};
use super::writer::WriterOptions;
use crate::clock::expiry;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{self, Chunk, EventBatch, Parser, Rules, Sequencer, TextChunk};
use crate::table::{Change, TransactionId};
use crate::task::blocking;
use crate::text::digest;

const POLL: Duration = Duration::from_millis(200);
/// Tries at one commit before a follower gives up. It can be restarted without loss.
const MAX_TRIES: u32 = 6;

/// How to follow an input.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct FollowOptions {
    once: bool,
    flush: WriterOptions,
}

impl FollowOptions {
    /// Stop at the end of what the file holds now, as a job run from cron should.
    pub fn once(self, once: bool) -> Self {
        Self { once, ..self }
    }

    /// When to commit what has been read.
    pub fn flush(self, flush: WriterOptions) -> Self {
        Self { flush, ..self }
    }
}

/// Lines that were read, and where the input is after them.
struct Reading {
    steps: Vec<Step>,
    offset: u64,
    fingerprint: i64,
}

type Readings = mpsc::Sender<std::io::Result<Reading>>;

/// Appends an input's lines as they come, until it ends or `stop` completes. What has been read is then committed.
pub(crate) async fn follow(
    appender: &Appender,
    input: Input,
    options: &AppendOptions,
    follow: FollowOptions,
    stop: impl Future<Output = ()>,
) -> Result<Appended> {
    if options.batch_id.is_some() {
        return Err(Error::input("a followed input is known by its position, and cannot have a batch id"));
    }
    let rules = Arc::new(Rules { is_following: true, ..Arc::unwrap_or_clone(appender.rules(options)?) });
    let clock = appender.table().clock();
    let (sender, mut readings) = mpsc::channel(2);
    let mut follower = match input.regular_file() {
        Some(path) => {
            let (follower, path) = Follower::of_file(appender, path, rules, follow.once).await?;
            let tail = Tail::new(path, follower.position);
            std::thread::spawn(move || read_file(tail, follow.once, &sender));
            follower
        }
        None => {
            let opened = input.open().await?;
            let stream = ingest::into_bytes(&opened.name, opened.content)?;
            std::thread::spawn(move || read_stream(stream, &sender));
            let id = format!("stream:{}", uuid::Uuid::new_v4().simple());
            Follower { expires: true, ..Follower::new(appender, opened.name, rules, id) }
        }
    };
    let (mut stop, mut due, mut stopping) = (pin!(stop), None, false);
    loop {
        tokio::select! {
            biased;
            () = &mut stop, if !stopping => {
                stopping = true;
                // What the reader has already taken from a pipe is still drained below.
                readings.close();
            }
            () = expiry(&mut due) => {
                due = None;
                follower.commit().await?;
            }
            reading = readings.recv() => {
                let Some(reading) = reading else { break };
                follower.take(reading).await?;
                due.get_or_insert_with(|| clock.timer(follow.flush.flush_age));
                if follower.waiting_bytes >= follow.flush.flush_bytes {
                    due = None;
                    follower.commit().await?;
                }
            }
        }
    }
    follower.commit().await?;
    Ok(follower.total)
}

/// A file cannot say when it has grown, so it is polled, in real time.
fn read_file(mut tail: Tail, once: bool, sender: &Readings) {
    while !sender.is_closed() {
        let reading = match tail.read() {
            Ok(steps) if matches!(steps[..], [Step::Idle]) => {
                if once {
                    return;
                }
                std::thread::sleep(POLL);
                continue;
            }
            Ok(steps) => Ok(Reading { steps, offset: tail.offset(), fingerprint: tail.fingerprint() }),
            Err(error) => Err(error),
        };
        let _ = sender.blocking_send(reading);
    }
}

fn read_stream(mut stream: Box<dyn Read + Send>, sender: &Readings) {
    let (mut cutter, mut buffer, mut offset) = (LineCutter::default(), vec![0; 256 << 10], 0);
    while !sender.is_closed() {
        let (cuts, ended) = match stream.read(&mut buffer) {
            Ok(0) => (Vec::from_iter(cutter.finish()), true),
            Ok(read) => (cutter.feed(&buffer[..read]), false),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            Err(error) => {
                let _ = sender.blocking_send(Err(error));
                return;
            }
        };
        offset += cuts.iter().map(|cut| cut.length).sum::<u64>();
        let steps = cuts.into_iter().map(|cut| cut.step).collect();
        if sender.blocking_send(Ok(Reading { steps, offset, fingerprint: 0 })).is_err() || ended {
            return;
        }
    }
}

struct Follower {
    appender: Appender,
    name: String,
    rules: Arc<Rules>,
    sequencer: Sequencer,
    /// The transaction ids that hold the position start with this.
    id: String,
    /// Whether they may be forgotten, as a stream's may.
    expires: bool,
    /// The position in the store, and the one after `waiting`.
    committed: Option<Position>,
    position: Position,
    waiting: Vec<EventBatch>,
    waiting_bytes: usize,
    total: Appended,
}

impl Follower {
    fn new(appender: &Appender, name: String, rules: Arc<Rules>, id: String) -> Self {
        Self {
            appender: appender.clone(),
            sequencer: Sequencer::new(name.clone(), rules.clone(), 0),
            name,
            rules,
            id,
            expires: false,
            committed: None,
            position: Position::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            total: Appended::default(),
        }
    }

    /// Also returns the file's absolute path.
    async fn of_file(appender: &Appender, path: &Path, rules: Arc<Rules>, once: bool) -> Result<(Self, PathBuf)> {
        let name = path.display().to_string();
        let unreadable = |error: std::io::Error| Error::input(format!("{name}: {error}"));
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let folder = absolute.parent().unwrap_or(&absolute).canonicalize().map_err(unreadable)?;
        let path = folder.join(absolute.file_name().unwrap_or_default());
        let id = digest([&*path.to_string_lossy()].into_iter().chain(rules.destinations.iter().map(String::as_str)));
        let mut follower = Self::new(appender, name.clone(), rules, format!("follow:{id}"));
        follower.committed = follower.stored_position().await?;
        follower.position = follower.committed.unwrap_or_default();
        follower.sequencer = Sequencer::new(name.clone(), follower.rules.clone(), follower.position.lines);
        match std::fs::File::open(&path) {
            Ok(file) => ingest::require_json_lines(file).map_err(|error| error.at(&name))?,
            Err(error) if once && follower.committed.is_none() => return Err(unreadable(error)),
            Err(_) => {}
        }
        Ok((follower, path))
    }

    async fn stored_position(&self) -> Result<Option<Position>> {
        let snapshot = self.appender.table().latest().await?;
        let stored = |part: &str| snapshot.transaction_value(&format!("{}:{part}", self.id));
        let (Some(offset), Some(lines), Some(fingerprint)) =
            (stored("offset")?, stored("lines")?, stored("fingerprint")?)
        else {
            return Ok(None);
        };
        Ok(Some(Position { offset: offset as u64, lines: lines as u64, fingerprint }))
    }

    /// The change that moves the stored position to ours.
    fn change(&self) -> Change {
        let advance = |part: &str, value: fn(Position) -> i64| TransactionId {
            name: format!("{}:{part}", self.id),
            expected: self.committed.map(value),
            value: value(self.position),
            expires: self.expires,
        };
        Change::write([
            advance("offset", |position| position.offset as i64),
            advance("lines", |position| position.lines as i64),
            advance("fingerprint", |position| position.fingerprint),
        ])
    }

    async fn take(&mut self, reading: std::io::Result<Reading>) -> Result<()> {
        let Reading { steps, offset, fingerprint } =
            reading.map_err(|error| Error::input(format!("{}: {error}", self.name)))?;
        for step in steps {
            let batches: Result<Vec<EventBatch>> = match step {
                Step::Lines(bytes) => {
                    let (mut parser, chunk) =
                        (Parser::new(self.rules.clone()), Chunk::Text(TextChunk::of_lines(bytes)));
                    let parts = blocking(move || parser.parts(&chunk)).await;
                    parts.into_iter().map(|part| self.sequencer.accept(part)).collect()
                }
                Step::Oversized(start) => self.sequencer.skip_oversized(&start).map(|batch| vec![batch]),
                // The stored position stays at the end of the old file until the new one has a line.
                Step::NextFile | Step::Idle => {
                    self.sequencer = Sequencer::new(self.name.clone(), self.rules.clone(), 0);
                    continue;
                }
            };
            let batches =
                batches.map_err(|error| error.with_hint("the lines since the last commit were not written"))?;
            self.waiting_bytes += batches.iter().map(EventBatch::bytes).sum::<usize>();
            self.waiting.extend(batches);
            self.position = Position { offset, lines: self.sequencer.lines(), fingerprint };
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if self.waiting.iter().all(|batch| batch.rows() == 0) {
            self.waiting.clear();
            return Ok(());
        }
        match self.commit_through_outage().await.map_err(nothing_written)? {
            Some(appended) => self.total.absorb(appended),
            // These very lines are stored: by a try whose reply was lost, or by another follower.
            None if self.stored_position().await? == Some(self.position) => {}
            None => return Err(Error::unavailable(format!("{}: another process is following this file", self.name))),
        }
        self.committed = Some(self.position);
        self.waiting_bytes = 0;
        self.waiting.clear();
        Ok(())
    }

    async fn commit_through_outage(&self) -> Result<Option<Appended>> {
        for tries in 1..MAX_TRIES {
            match self.appender.commit(&self.waiting, self.change()).await {
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) => {
                    tracing::info!(tries, error = error.message(), "the store failed; retrying");
                    self.appender.table().clock().back_off(Duration::from_millis(250 << tries)).await;
                }
                answered => return answered,
            }
        }
        self.appender.commit(&self.waiting, self.change()).await
    }
}
