//! Gets a job's events to its store, by way of the spool, without holding the job up.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Notify, OnceCell, mpsc};
use tokio_util::sync::CancellationToken;

use super::spool::Spool;
use crate::append::Appender;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::event::{Event, Resource};
use crate::monitor::{Admission, Pauses};
use crate::task::lock;

/// How long a store that does not answer may hold up a job, at its start and its end together.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a slow store that does answer may hold up either.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_millis(25);
/// A short job's start and outcome share a commit.
const LINGER: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(15);

/// What a job needs of its store.
pub(crate) struct Recording {
    pub appender: Appender,
    pub pauses: Pauses,
}

/// Opens the store, which may fail now and work later.
pub(crate) type Open = Box<dyn Fn() -> BoxFuture<'static, Result<Recording>> + Send + Sync>;

pub(super) struct Recorder<'a> {
    open: &'a Open,
    clock: &'a Clock,
    recording: OnceCell<Recording>,
    spool: Spool,
    patience: Mutex<Duration>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(store: &str, open: &'a Open, clock: &'a Clock) -> Self {
        Self { open, clock, recording: OnceCell::new(), spool: Spool::of(store), patience: Mutex::new(PATIENCE) }
    }

    pub(super) async fn admit(&self, resource: &Resource, destination: Option<&str>) -> Result<Admission> {
        self.while_answering(async { self.recording().await?.pauses.admit(resource, destination).await }).await
    }

    /// Records events until the queue closes. An error says what became of those that were not stored.
    pub(super) async fn record(&self, mut queue: mpsc::UnboundedReceiver<Event>) -> Result<()> {
        let (arrived, ended) = (Notify::new(), CancellationToken::new());
        let mut sending = pin!(self.send_until(&arrived, &ended));
        let mut events = Vec::new();
        loop {
            tokio::select! {
                count = queue.recv_many(&mut events, usize::MAX) => if count == 0 { break },
                _ = &mut sending => unreachable!("it goes on until the job has ended"),
            }
            self.spool.keep(std::mem::take(&mut events));
            arrived.notify_one();
        }
        ended.cancel();
        self.while_answering(sending).await.map_err(|error| {
            let fate = if self.spool.is_all_on_disk() {
                "wait for the next run in"
            } else {
                "are lost, as they cannot be kept in"
            };
            Error::unavailable(format!("{}; the events {fate} {}", error.message(), self.spool.folder().display()))
        })
    }

    async fn recording(&self) -> Result<&Recording> {
        self.recording.get_or_try_init(self.open).await
    }

    /// Sends events as they arrive, and once more when the job has ended.
    async fn send_until(&self, arrived: &Notify, ended: &CancellationToken) -> Result<()> {
        loop {
            ended.run_until_cancelled(arrived.notified()).await;
            ended.run_until_cancelled(self.clock.timer(LINGER)).await;
            let is_last = ended.is_cancelled();
            let sent = async { self.spool.send(&self.recording().await?.appender).await }.await;
            if is_last {
                return sent;
            }
            if sent.is_ok() {
                *lock(&self.patience) = PATIENCE;
            } else {
                ended.run_until_cancelled(self.clock.timer(RETRY_AFTER)).await;
                arrived.notify_one();
            }
        }
    }

    /// Waits for work on the store for as long as its requests keep moving.
    async fn while_answering<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let requests = || self.recording.get().map_or(0, |recording| recording.appender.table().store().requests());
        let (mut work, patience, waited) = (pin!(work), *lock(&self.patience), self.clock.stopwatch());
        let (mut seen, mut quiet) = (requests(), self.clock.stopwatch());
        while quiet.elapsed() < patience {
            if let Some(result) = self.clock.timeout(CHECK_EVERY, &mut work).await {
                return result;
            }
            if waited.elapsed() > LONGEST_WAIT {
                return Err(Error::unavailable(format!(
                    "the store took over {}",
                    humantime::format_duration(LONGEST_WAIT)
                )));
            }
            if requests() != seen {
                (seen, quiet) = (requests(), self.clock.stopwatch());
            }
        }
        *lock(&self.patience) = Duration::ZERO;
        Err(Error::unavailable(format!("the store did not answer in {}", humantime::format_duration(PATIENCE))))
    }
}
