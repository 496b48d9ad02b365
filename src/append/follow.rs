//! Following a growing file or a pipe. A file's position commits with its events.

use std::io::Read;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::tail::{LineCutter, Position, Step, Tail};
use super::{AppendOptions, Appended, Input, WriterOptions, append_change, digest, nothing_written};
use crate::error::{Error, ErrorKind, Result, blocking};
use crate::ingest::{Chunk, Parser, Piece, Rules, Sequencer};
use crate::log::Log;
use crate::table::Mark;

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

/// Lines that were read, and the offset and fingerprint after them.
type Reading = std::io::Result<(Vec<Step>, (u64, i64))>;

impl Log {
    /// Appends the JSON Lines of a file as it grows, or of a stream as they come, until the stream
    /// ends or `stop` completes. What has been read is committed before this returns.
    ///
    /// A file's position is part of each commit, so following it again, even after a crash, neither
    /// loses nor repeats a line. A line counts once its line ending is written.
    pub async fn follow(
        &self,
        mut input: Input,
        options: &AppendOptions,
        follow: FollowOptions,
        stop: impl Future<Output = ()>,
    ) -> Result<Appended> {
        if options.batch_id.is_some() {
            return Err(Error::input("a followed input is known by its position, and cannot have a batch id"));
        }
        let rules = Arc::new(options.rules(self.settings())?);
        let (sender, mut readings) = mpsc::channel(2);
        let mut follower = match input.regular_file() {
            Some(path) => {
                let (follower, path) = Follower::of_file(self, path, rules, follow.once).await?;
                let tail = Tail::new(path, follower.position);
                std::thread::spawn(move || read_file(tail, follow.once, &sender));
                follower
            }
            None => {
                let opened = input.open().await?;
                std::thread::spawn(move || read_stream(opened.bytes, &sender));
                Follower::new(self, opened.name, rules, format!("stream:{}", uuid::Uuid::new_v4().simple()))
            }
        };
        let (mut stop, mut due, mut stopping) = (pin!(stop), None::<Instant>, false);
        loop {
            tokio::select! {
                biased;
                // What the reader has already taken from a pipe is still drained below.
                () = &mut stop, if !stopping => (stopping, ()) = (true, readings.close()),
                () = async { tokio::time::sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {
                    due = None;
                    follower.commit().await?;
                }
                reading = readings.recv() => {
                    let Some(reading) = reading else { break };
                    follower.take(reading).await?;
                    due = due.or(Instant::now().checked_add(follow.flush.flush_age));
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
}

fn read_file(mut tail: Tail, once: bool, sender: &mpsc::Sender<Reading>) {
    while !sender.is_closed() {
        match tail.read() {
            Ok(steps) if matches!(steps[..], [Step::Idle]) && once => return,
            Ok(steps) if matches!(steps[..], [Step::Idle]) => std::thread::sleep(POLL),
            steps => drop(sender.blocking_send(steps.map(|steps| (steps, tail.place())))),
        }
    }
}

fn read_stream(mut stream: Box<dyn Read + Send>, sender: &mpsc::Sender<Reading>) {
    let (mut cutter, mut buffer, mut offset) = (LineCutter::default(), vec![0; 256 << 10], 0);
    while !sender.is_closed() {
        let (steps, ended) = match stream.read(&mut buffer) {
            Ok(0) => (cutter.finish().into_iter().collect(), true),
            Ok(read) => (cutter.feed(&buffer[..read]), false),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            Err(error) => return drop(sender.blocking_send(Err(error))),
        };
        offset += steps.iter().map(|(_, length)| length).sum::<u64>();
        if sender.blocking_send(Ok((steps.into_iter().map(|step| step.0).collect(), (offset, 0)))).is_err() || ended {
            return;
        }
    }
}

struct Follower {
    log: Log,
    name: String,
    rules: Arc<Rules>,
    sequencer: Sequencer,
    /// The marks that hold the position start with this.
    id: String,
    /// The position in the store, and the one after `waiting`.
    committed: Option<Position>,
    position: Position,
    waiting: Vec<Piece>,
    waiting_bytes: usize,
    total: Appended,
}

impl Follower {
    fn new(log: &Log, name: String, rules: Arc<Rules>, id: String) -> Self {
        Self {
            log: log.clone(),
            sequencer: Sequencer::new(name.clone(), rules.clone(), 0),
            name,
            rules,
            id,
            committed: None,
            position: Position::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            total: Appended::default(),
        }
    }

    async fn of_file(log: &Log, path: &Path, rules: Arc<Rules>, once: bool) -> Result<(Self, std::path::PathBuf)> {
        let name = path.display().to_string();
        let unreadable = |error: std::io::Error| Error::input(format!("{name}: {error}"));
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let folder = absolute.parent().unwrap_or(&absolute).canonicalize().map_err(unreadable)?;
        let path = folder.join(absolute.file_name().unwrap_or_default());
        let parts =
            std::iter::once(path.to_string_lossy().into_owned()).chain(rules.destinations.clone()).collect::<Vec<_>>();
        let mut follower =
            Self::new(log, name.clone(), rules, format!("follow:{}", digest(parts.iter().map(String::as_str))));
        follower.committed = follower.stored_position().await?;
        follower.position = follower.committed.unwrap_or_default();
        follower.sequencer = Sequencer::new(name.clone(), follower.rules.clone(), follower.position.lines);
        match std::fs::File::open(&path) {
            Ok(file) => crate::ingest::require_json_lines(file).map_err(|error| error.at(&name))?,
            Err(error) if once && follower.committed.is_none() => return Err(unreadable(error)),
            Err(_) => {}
        }
        Ok((follower, path))
    }

    fn marks(position: Position) -> [(&'static str, i64); 3] {
        [("offset", position.offset as i64), ("lines", position.lines as i64), ("fingerprint", position.fingerprint)]
    }

    async fn stored_position(&self) -> Result<Option<Position>> {
        let snapshot = self.log.events().latest().await?;
        let [offset, lines, fingerprint] =
            Self::marks(Position::default()).map(|(part, _)| snapshot.mark(&format!("{}:{part}", self.id)));
        let parts = offset?.zip(lines?).zip(fingerprint?);
        Ok(parts.map(|((offset, lines), fingerprint)| Position {
            offset: offset as u64,
            lines: lines as u64,
            fingerprint,
        }))
    }

    async fn take(&mut self, reading: Reading) -> Result<()> {
        let (steps, (offset, fingerprint)) =
            reading.map_err(|error| Error::input(format!("{}: {error}", self.name)))?;
        for step in steps {
            let piece = match step {
                Step::Lines(bytes) => {
                    self.waiting_bytes += bytes.len();
                    let mut parser = Parser::new(self.rules.clone());
                    self.sequencer.accept(blocking(move || parser.parse(&Chunk { bytes, spans: Vec::new() })).await)
                }
                Step::Oversized(start) => self.sequencer.skip_oversized(&start),
                // The stored position stays at the end of the old file until the new one has a line.
                Step::NextFile | Step::Idle => {
                    self.sequencer = Sequencer::new(self.name.clone(), self.rules.clone(), 0);
                    continue;
                }
            };
            self.waiting
                .push(piece.map_err(|error| error.with_hint("the lines since the last commit were not written"))?);
            self.position = Position { offset, lines: self.sequencer.lines(), fingerprint };
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if self.waiting.iter().all(|piece| piece.rows() == 0) {
            self.waiting.clear();
            return Ok(());
        }
        let before = self.committed.map(Self::marks);
        let marks = Self::marks(self.position).into_iter().enumerate().map(|(index, (part, value))| Mark {
            expires: self.id.starts_with("stream"),
            ..Mark::position(format!("{}:{part}", self.id), before.map(|before| before[index].1), value)
        });
        let change = append_change(marks.collect());
        let mut tries = 0;
        let appended = loop {
            tries += 1;
            match self.log.commit_pieces(&self.waiting, change.clone()).await {
                Err(error)
                    if tries < MAX_TRIES
                        && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) =>
                {
                    tokio::time::sleep(Duration::from_millis(250 << tries)).await;
                }
                other => break other.map_err(nothing_written)?,
            }
        };
        match appended {
            Some(appended) => self.total.absorb(appended),
            // These very lines are stored: by a try whose reply was lost, or by a twin.
            None if self.stored_position().await? == Some(self.position) => {}
            None => return Err(Error::unavailable(format!("{}: another process is following this file", self.name))),
        }
        (self.committed, self.waiting_bytes) = (Some(self.position), 0);
        self.waiting.clear();
        Ok(())
    }
}
