//! Runs queries apart from ingest, in turn, and within a time limit.
//!
//! DataFusion counts only some of a query's memory, and a failed allocation ends a process. So a query is planned, run
//! and encoded in a child process, and the server only passes its bytes on.
//!
//! | File | Its job |
//! |---|---|
//! | `job` | What is asked, and working out the answer. It runs in the child, or here if the server has none. |
//! | `processes`, `process` | The server's side: keeping children, lending one to a query, and watching it. |
//! | `ledger` | Which query is ended when memory or disk runs short. |
//! | `child`, `wire` | The child's side, and the messages between the two. |

#[cfg(unix)]
mod child;
mod job;
#[cfg(unix)]
mod ledger;
#[cfg(unix)]
mod process;
#[cfg(unix)]
mod processes;
#[cfg(unix)]
mod wire;

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[cfg(unix)]
pub(super) use self::child::answer_server;
#[cfg(unix)]
pub(crate) use self::child::settings_from_server;
pub(super) use self::job::Task;
use self::job::{Answerer, Job, Outlet, crashed};
use super::access::Caller;
use super::metrics::{Counter, Metrics};
use crate::log::Log;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::task::threads;
use runlog_sql::STACK_BYTES;

/// How to start a process for queries.
#[cfg_attr(not(unix), expect(dead_code))]
pub(crate) struct Launch {
    pub command: Box<dyn Fn() -> Command + Send + Sync>,
    /// The text of the settings, for a process that reads them with `settings_from_server`.
    pub settings: Option<String>,
}

pub(super) struct Queries {
    /// Until it is dropped.
    runtime: Option<Runtime>,
    place: Arc<Place>,
    timeout: Duration,
    clock: Clock,
    metrics: Arc<Metrics>,
}

/// Where queries run.
enum Place {
    ThisProcess(Answerer),
    #[cfg(unix)]
    Children(processes::Processes),
}

impl Place {
    async fn answer(&self, job: Job, outlet: &Outlet, stop: CancellationToken) -> Result<()> {
        match self {
            Self::ThisProcess(answerer) => {
                let mut parts = answerer.answer(job, stop).await?;
                while let Some(part) = parts.try_next().await? {
                    outlet.reserve(part.len()).await.send(part).await;
                }
                Ok(())
            }
            #[cfg(unix)]
            Self::Children(processes) => processes.answer(&job, outlet).await,
        }
    }
}

/// Counts a query's end, however it comes.
struct Running {
    metrics: Arc<Metrics>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.metrics.add(Counter::QueriesEnded, 1);
    }
}

impl Queries {
    pub(super) fn start(log: &Log, launch: Option<Launch>, metrics: Arc<Metrics>) -> std::io::Result<Self> {
        let settings = &log.settings().serve;
        // More threads than the work can keep busy, so that the system shares the cores out and none is starved.
        let busy_threads = if launch.is_some() { threads() + 2 } else { threads() * settings.max_queries.min(8) };
        let runtime = Builder::new_multi_thread()
            .worker_threads(busy_threads.min(64) + 1)
            .thread_name("runlog-query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        let place = Arc::new(match launch {
            #[cfg(unix)]
            Some(launch) => Place::Children(processes::Processes::start(launch, &log.settings().query)?),
            _ => Place::ThisProcess(Answerer::new(log.clone())),
        });
        Ok(Self { runtime: Some(runtime), place, timeout: settings.query_timeout, clock: log.clock().clone(), metrics })
    }

    /// Runs work on the query threads. Dropping the handle stops it.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.as_ref().expect("it is taken only on drop").spawn(work))
    }

    /// Runs work of our own, which has no SQL of the caller's in it, in the caller's turn and within the time limit.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        caller: &Caller,
        step: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let turns = caller.share.queries.clone();
        let work = async move {
            let _turn = turns.take().await;
            step.await
        };
        let ended = self.clock.timeout(self.timeout, self.spawn(work)).await.ok_or_else(|| too_slow(self.timeout))?;
        ended.unwrap_or_else(|_| Err(crashed()))
    }

    /// Starts a task and streams its answer. It is stopped at the time limit, or when the stream is dropped.
    /// With `destination`, it sees only that one's part of what the caller may see.
    pub(super) fn stream(
        &self,
        caller: &Caller,
        destination: Option<String>,
        task: Task,
    ) -> BoxStream<'static, Result<Bytes>> {
        let (sender, mut receiver) = mpsc::channel(2);
        let (turns, timeout, clock) = (caller.share.queries.clone(), self.timeout, self.clock.clone());
        let (place, outlet) = (self.place.clone(), Outlet { sender, kept: caller.share.kept.clone() });
        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let running = task.makes_rows().then(|| {
            self.metrics.add(Counter::Queries, 1);
            Running { metrics: self.metrics.clone() }
        });
        let job = Job { viewer: caller.viewer(destination), task };
        let work = async move {
            let _running = running;
            let _turn = turns.take().await;
            place.answer(job, &outlet, stop).await
        };
        // The clock runs on this side, where a query that keeps its threads busy cannot delay it.
        let task = self.spawn(work);
        let watched = AbortOnDropHandle::new(tokio::spawn(async move {
            let _stop = stop_on_drop;
            clock.timeout(timeout, task).await.ok_or_else(|| too_slow(timeout))?.unwrap_or_else(|_| Err(crashed()))
        }));
        // A failure is reported at once: a task that is busy planning cannot be stopped until it next waits.
        let ending = futures::stream::once(watched)
            .filter_map(|ended| async { ended.unwrap_or_else(|_| Err(crashed())).err().map(Err) });
        futures::stream::select(futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok), ending)
            .boxed()
    }
}

fn too_slow(limit: Duration) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("the query ran past its time limit of {}", humantime::format_duration(limit)),
    )
    .with_state("57014")
}

impl Drop for Queries {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
