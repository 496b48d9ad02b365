//! Runs queries on threads of their own, so that they cannot hold up ingest, and within limits.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::access::Caller;
use super::metrics::{Counter, Metrics};
use crate::clock::Clock;
use crate::error::{Error, ErrorKind, Result};
use crate::query::STACK_BYTES;
use crate::settings::Serve;
use crate::task::threads;

pub(super) struct Queries {
    /// Until it is dropped.
    runtime: Option<Runtime>,
    timeout: Duration,
    clock: Clock,
    metrics: Arc<Metrics>,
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
    pub(super) fn start(settings: &Serve, clock: Clock, metrics: Arc<Metrics>) -> std::io::Result<Self> {
        // More threads than the queries can keep busy, so that the system shares the cores out and none is starved.
        let runtime = Builder::new_multi_thread()
            .worker_threads((threads() * settings.max_queries.min(8)).min(64) + 1)
            .thread_name("runlog-query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self { runtime: Some(runtime), timeout: settings.query_timeout, clock, metrics })
    }

    /// Runs work on the query threads. Dropping the handle stops it.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.as_ref().expect("it is taken only on drop").spawn(work))
    }

    /// Runs one step of a query, such as planning, within the time limit.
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

    /// Starts a query and streams its result. It is stopped at the time limit, or when the stream is dropped.
    pub(super) fn stream<T, S, F>(
        &self,
        caller: &Caller,
        start: impl FnOnce(CancellationToken) -> F,
    ) -> BoxStream<'static, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<S>> + Send + 'static,
        S: Stream<Item = Result<T>> + Send + Unpin,
    {
        let (sender, mut receiver) = mpsc::channel(2);
        let (turns, timeout, clock) = (caller.share.queries.clone(), self.timeout, self.clock.clone());
        let stop = CancellationToken::new();
        let (start, stop_on_drop) = (start(stop.clone()), stop.drop_guard());
        self.metrics.add(Counter::Queries, 1);
        let running = Running { metrics: self.metrics.clone() };
        let work = async move {
            let _running = running;
            let _turn = turns.take().await;
            let mut items = start.await?;
            while let Some(item) = items.next().await {
                // A receiver that is dropped aborts this task.
                let _ = sender.send(item?).await;
            }
            Ok(())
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

fn crashed() -> Error {
    Error::query("the query engine failed on this query")
}

impl Drop for Queries {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
