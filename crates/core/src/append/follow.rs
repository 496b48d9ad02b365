//! Following a growing file or a pipe. A file's mark commits with its events.

use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::appender::Appender;
use super::input::Input;
use super::options::{AppendOptions, Appended};
use super::pending::{MAX_CONFLICTS, PendingEvents};
use super::pipe::follow_stream;
use super::rotation::{NextStep, Rotation};
use super::writer::WriterOptions;
use super::{folder, old_ids};
use crate::clock::expiry;
use crate::error::{Error, Result};
use crate::ingest::{self, Rules};
use crate::table::{Snapshot, TransactionId};
use crate::task::{blocking, lock};

/// How often an idle follower checks the file for growth. It uses real time, not the store's clock.
const POLL: Duration = Duration::from_millis(200);

/// How to follow an input.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
#[warn(missing_docs)]
pub struct FollowOptions {
    once: bool,
    flush: WriterOptions,
}

#[warn(missing_docs)]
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
pub async fn follow(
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
            let pending = PendingEvents::new(appender, path.display().to_string(), rules, follow.flush);
            FileFollower::new(path, pending, follow.once).await?.run(follow.once, stop).await
        }
        None => {
            let opened = input.open().await?;
            let stream = ingest::into_bytes(&opened.name, opened.content)?;
            follow_stream(stream, PendingEvents::new(appender, opened.name, rules, follow.flush), stop).await
        }
    }
}

struct FileFollower {
    rotation: Arc<Mutex<Rotation>>,
    pending: PendingEvents,
    /// The transaction id that records that the path has been followed. If it is stored, a missing file is not reported
    /// as a wrong path.
    path_id: String,
    is_path_known: bool,
}

impl FileFollower {
    async fn new(path: &Path, pending: PendingEvents, once: bool) -> Result<Self> {
        let path = folder::resolved(path).map_err(|error| error.at(&pending.name))?;
        let path_id = old_ids::of_path(&path, &pending.rules.destinations);
        let snapshot = pending.appender.table().latest().await?;
        let was_followed = snapshot.transaction_value(&format!("follow:{path_id}:offset"))?.is_some();
        let rotation = Arc::new(Mutex::new(Rotation::new(path.clone(), pending.rules.clone())));
        let mut follower = Self { rotation, pending, path_id: format!("followed:{path_id}"), is_path_known: false };
        let name = &follower.pending.name;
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
                () = expiry(&mut self.pending.due) => self.commit().await?,
                () = pause => is_idle = !self.step().await?,
            }
        }
        self.commit().await?;
        Ok(self.pending.total)
    }

    /// Returns false if there is nothing to do for now.
    async fn step(&mut self) -> Result<bool> {
        match self.on_disk(Rotation::next).await? {
            NextStep::Wait => return Ok(false),
            NextStep::Take(cuts) => {
                if self.pending.take(cuts).await? {
                    self.commit().await?;
                }
            }
            NextStep::CatchUp => self.catch_up().await?,
            NextStep::Leave => {
                self.commit().await?;
                let snapshot = self.pending.appender.table().latest().await?;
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
        blocking(move || work(&mut lock(&rotation))).await.map_err(|error| error.at(&self.pending.name))
    }

    async fn catch_up(&mut self) -> Result<()> {
        let snapshot = self.pending.appender.table().latest().await?;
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
        self.pending.restart(lines);
    }

    async fn commit(&mut self) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let destinations = &self.pending.rules.destinations;
            let ids = lock(&self.rotation).tail().map(|tail| tail.transaction_ids(destinations));
            let Some(mut ids) = ids.filter(|_| !self.pending.is_empty()) else { return Ok(()) };
            ids.extend((!self.is_path_known).then(|| TransactionId::set(&self.path_id, None, 1)));
            if self.pending.commit(ids).await? {
                self.is_path_known = true;
                if let Some(tail) = lock(&self.rotation).tail() {
                    tail.advance();
                }
                return Ok(());
            }
            // Some of these lines may have been stored by an attempt whose reply was lost, an append or another
            // follower.
            self.catch_up().await?;
        }
        Err(self.pending.too_many_conflicts())
    }
}
