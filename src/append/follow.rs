//! Following a growing file or a pipe. A file's mark commits with its events.

use std::io::Read;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;

use super::appender::{Appender, nothing_written};
use super::cutter::{Cut, LineCutter};
use super::input::Input;
use super::options::{AppendOptions, Appended};
use super::rotation::{Next, Rotation};
use super::writer::WriterOptions;
use super::{folder, old_ids};
use crate::clock::{Timer, expiry};
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{self, Chunk, EventBatch, Parser, Rules, Sequencer, TextChunk, unreadable};
use crate::table::{Change, Snapshot, TransactionId};
use crate::task::{blocking, lock};

/// A file cannot say when it has grown, so it is polled, in real time.
const POLL: Duration = Duration::from_millis(200);
/// Tries at one commit before a follower gives up. It can be restarted without loss.
const MAX_TRIES: u32 = 6;
/// Each conflict is another writer's commit of a file that begins as ours does.
const MAX_CONFLICTS: u32 = 64;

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

/// Appends an input's lines as they come, until it ends or `stop` completes. What has been read is then committed.
pub(crate) async fn follow(
    appender: &Appender,
    input: Input,
    options: &AppendOptions,
    follow: FollowOptions,
    stop: impl Future<Output = ()>,
) -> Result<Appended> {
    if options.batch_id.is_some() {
        return Err(Error::input("a followed input is known by its content, and cannot have a batch id"));
    }
    let rules = input.rules(&Rules { is_following: true, ..Arc::unwrap_or_clone(appender.rules(options)?) });
    match input.regular_file() {
        Some(path) => {
            let waiting = Waiting::new(appender, path.display().to_string(), rules, follow.flush);
            FileFollower::new(path, waiting, follow.once).await?.run(follow.once, stop).await
        }
        None => {
            let opened = input.open().await?;
            let stream = ingest::into_bytes(&opened.name, opened.content)?;
            follow_stream(stream, Waiting::new(appender, opened.name, rules, follow.flush), stop).await
        }
    }
}

/// The events that have been read and not yet committed.
struct Waiting {
    appender: Appender,
    name: String,
    rules: Arc<Rules>,
    flush: WriterOptions,
    sequencer: Sequencer,
    batches: Vec<EventBatch>,
    bytes: usize,
    /// When to commit, however little there is.
    due: Option<Timer>,
    total: Appended,
}

impl Waiting {
    fn new(appender: &Appender, name: String, rules: Arc<Rules>, flush: WriterOptions) -> Self {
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

    /// Returns whether it is time to commit.
    async fn take(&mut self, cuts: Vec<Cut>) -> Result<bool> {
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

    fn clear(&mut self) {
        self.batches.clear();
        (self.bytes, self.due) = (0, None);
    }

    /// Drops the events, and numbers the lines that follow as if this many came before.
    fn restart(&mut self, lines: u64) {
        self.clear();
        self.sequencer = Sequencer::new(self.name.clone(), self.rules.clone(), lines);
    }

    /// Returns false, and keeps the events, if the ids conflict.
    async fn commit(&mut self, ids: Vec<TransactionId>) -> Result<bool> {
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
                    tracing::info!(tries, error = error.message(), "the store failed; retrying");
                    self.appender.table().clock().back_off(Duration::from_millis(250 << tries)).await;
                }
                Err(error) => return Err(nothing_written(error)),
            }
        }
        self.clear();
        Ok(true)
    }

    fn too_many_conflicts(&self) -> Error {
        Error::unavailable(format!("{}: other writers' commits came first {MAX_CONFLICTS} times", self.name))
    }
}

struct FileFollower {
    rotation: Arc<Mutex<Rotation>>,
    waiting: Waiting,
    /// The transaction id that says the path has been followed, so that a missing file is no mistake in its name.
    path_id: String,
    is_path_known: bool,
}

impl FileFollower {
    async fn new(path: &Path, waiting: Waiting, once: bool) -> Result<Self> {
        let path = folder::resolved(path).map_err(|error| error.at(&waiting.name))?;
        let path_id = old_ids::of_path(&path, &waiting.rules.destinations);
        let snapshot = waiting.appender.table().latest().await?;
        let was_followed = snapshot.transaction_value(&format!("follow:{path_id}:offset"))?.is_some();
        let rotation = Arc::new(Mutex::new(Rotation::new(path.clone(), waiting.rules.clone())));
        let mut follower = Self { rotation, waiting, path_id: format!("followed:{path_id}"), is_path_known: false };
        let name = &follower.waiting.name;
        match std::fs::File::open(&path) {
            Ok(file) => ingest::require_json_lines(file).map_err(|error| error.at(name))?,
            Err(error) if once && !was_followed && snapshot.transaction_value(&follower.path_id)?.is_none() => {
                return Err(Error::input(format!("{name}: {error}")));
            }
            Err(_) => {}
        }
        follower.catch_up_with(snapshot).await?;
        Ok(follower)
    }

    async fn run(mut self, once: bool, stop: impl Future<Output = ()>) -> Result<Appended> {
        let (mut stop, mut is_idle) = (pin!(stop), false);
        while !(once && is_idle) {
            let pause = async move {
                if is_idle {
                    tokio::time::sleep(POLL).await;
                }
            };
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = expiry(&mut self.waiting.due) => self.commit().await?,
                () = pause => is_idle = !self.step().await?,
            }
        }
        self.commit().await?;
        Ok(self.waiting.total)
    }

    /// Returns false if there is nothing to do for now.
    async fn step(&mut self) -> Result<bool> {
        match self.on_disk(Rotation::next).await? {
            Next::Wait => return Ok(false),
            Next::Take(cuts) => {
                if self.waiting.take(cuts).await? {
                    self.commit().await?;
                }
            }
            Next::CatchUp => self.catch_up().await?,
            Next::Leave => {
                self.commit().await?;
                let snapshot = self.waiting.appender.table().latest().await?;
                self.on_disk(move |rotation| rotation.leave_file(&snapshot)).await?;
                self.restart();
            }
        }
        Ok(true)
    }

    async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Rotation) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let rotation = self.rotation.clone();
        blocking(move || work(&mut lock(&rotation))).await.map_err(|error| error.at(&self.waiting.name))
    }

    async fn catch_up(&mut self) -> Result<()> {
        let snapshot = self.waiting.appender.table().latest().await?;
        self.catch_up_with(snapshot).await
    }

    async fn catch_up_with(&mut self, snapshot: Arc<Snapshot>) -> Result<()> {
        self.is_path_known = snapshot.transaction_value(&self.path_id)?.is_some();
        if self.on_disk(move |rotation| rotation.catch_up(&snapshot)).await? {
            self.restart();
        }
        Ok(())
    }

    fn restart(&mut self) {
        let lines = lock(&self.rotation).tail().map_or(0, |tail| tail.lines_committed());
        self.waiting.restart(lines);
    }

    async fn commit(&mut self) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let destinations = &self.waiting.rules.destinations;
            let ids = lock(&self.rotation).tail().map(|tail| tail.transaction_ids(destinations));
            let Some(mut ids) = ids.filter(|_| !self.waiting.batches.is_empty()) else { return Ok(()) };
            ids.extend((!self.is_path_known).then(|| TransactionId::set(&self.path_id, None, 1)));
            if self.waiting.commit(ids).await? {
                self.is_path_known = true;
                if let Some(tail) = lock(&self.rotation).tail() {
                    tail.advance();
                }
                return Ok(());
            }
            // Some of these lines may be stored: by a try whose reply was lost, by an append, or by another follower.
            self.catch_up().await?;
        }
        Err(self.waiting.too_many_conflicts())
    }
}

async fn follow_stream(
    stream: Box<dyn Read + Send>,
    waiting: Waiting,
    stop: impl Future<Output = ()>,
) -> Result<Appended> {
    let (sender, mut readings) = mpsc::channel(2);
    // A thread of our own: the runtime would wait at exit for one of its threads that is stuck reading a pipe.
    std::thread::spawn(move || read_stream(stream, &sender));
    let id = format!("stream:{}", uuid::Uuid::new_v4().simple());
    let (mut follower, mut stop, mut stopping) = (StreamFollower { waiting, id, commits: None }, pin!(stop), false);
    loop {
        tokio::select! {
            biased;
            () = &mut stop, if !stopping => {
                stopping = true;
                // What the reader has already taken from the pipe is still drained below.
                readings.close();
            }
            () = expiry(&mut follower.waiting.due) => follower.commit().await?,
            reading = readings.recv() => {
                let Some(reading) = reading else { break };
                let cuts = reading.map_err(|error| unreadable(error).at(&follower.waiting.name))?;
                if follower.waiting.take(cuts).await? {
                    follower.commit().await?;
                }
            }
        }
    }
    follower.commit().await?;
    Ok(follower.waiting.total)
}

fn read_stream(mut stream: Box<dyn Read + Send>, sender: &mpsc::Sender<std::io::Result<Vec<Cut>>>) {
    let (mut cutter, mut buffer) = (LineCutter::default(), vec![0; 256 << 10]);
    while !sender.is_closed() {
        let (cuts, ended) = match stream.read(&mut buffer) {
            Ok(0) => (Ok(Vec::from_iter(cutter.finish())), true),
            Ok(read) => (Ok(cutter.feed(&buffer[..read])), false),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            Err(error) => (Err(error), true),
        };
        if sender.blocking_send(cuts).is_err() || ended {
            return;
        }
    }
}

struct StreamFollower {
    waiting: Waiting,
    /// The transaction id that counts its commits, so that one with a lost reply is not made twice.
    id: String,
    commits: Option<i64>,
}

impl StreamFollower {
    async fn commit(&mut self) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            if self.waiting.batches.is_empty() {
                return Ok(());
            }
            let count = TransactionId { expires: true, ..TransactionId::increment(&self.id, self.commits) };
            let next = Some(count.value);
            self.commits = match self.waiting.commit(vec![count]).await? {
                true => next,
                false => self.waiting.appender.table().latest().await?.transaction_value(&self.id)?,
            };
            if self.commits == next {
                self.waiting.clear();
            }
        }
        Err(self.waiting.too_many_conflicts())
    }
}
