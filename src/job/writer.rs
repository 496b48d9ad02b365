//! How a Rust program logs its events and records its runs.

use std::sync::{Arc, OnceLock};

use runlog_core::append::{Buffer, WriterOptions};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::{ENVIRONMENT, Event, PERIOD_START, Status};
use runlog_runs::ResourceKey;
use serde_json::Value;

use super::context::{ENVIRONMENT_VARIABLE, enclosing_period, variable};
use super::masks::Masks;
use super::recorder::{Admitted, Recorder};
use super::run::RecordedRun;
use super::target::StoreTarget;

/// Buffers events and commits them in the background, by size or age. Clones share the buffer.
///
/// If the store fails, the events stay in the buffer and are tried again, never stored twice.
/// Call [`Writer::close`] before the program ends; dropping the last clone only starts a flush.
#[derive(Clone)]
pub struct Writer {
    buffer: Buffer,
    target: Arc<StoreTarget>,
    masks_secrets: bool,
    /// Started by the first run.
    recorder: Arc<OnceLock<Arc<Recorder>>>,
}

impl Writer {
    pub(crate) fn start(target: Arc<StoreTarget>, options: WriterOptions, masks_secrets: bool) -> Self {
        Self { buffer: Buffer::start(target.appender(), options), target, masks_secrets, recorder: Arc::default() }
    }

    /// Buffers an event. Nothing is durable yet, and storage is not waited for unless the buffer is full.
    ///
    /// It fails, leaving the buffer as it was, if the event is invalid, the writer is closed, or the
    /// buffer is full and the store is failing.
    pub async fn write(&self, event: Event) -> Result<()> {
        self.buffer.write(event).await
    }

    /// Commits every event written so far, by any clone or run. They are durable when this returns `Ok`.
    pub async fn flush(&self) -> Result<()> {
        let (runs, events) = tokio::join!(self.flush_runs(), self.buffer.flush());
        events.and(runs)
    }

    /// Like [`Writer::flush`], and if that succeeds no clone can write again.
    pub async fn close(&self) -> Result<()> {
        self.flush().await?;
        self.buffer.close().await
    }

    async fn flush_runs(&self) -> Result<()> {
        match self.recorder.get() {
            Some(recorder) => recorder.flush().await,
            None => Ok(()),
        }
    }

    /// Starts recording a run, as `runlog run` does. The run's events take their resource, destination and other
    /// columns from `start`, and its run id, or else a new one.
    ///
    /// Fails with [`ErrorKind::Paused`] if the resource is paused. If the store does not answer in two seconds, the
    /// run starts. Secrets are masked. Inside a `runlog run`, the enclosing run becomes the parent.
    /// `RUNLOG_ENVIRONMENT` and `RUNLOG_PERIOD_START` give the attributes `environment` and `period_start` their defaults.
    pub async fn start_run(&self, start: Event) -> Result<Run> {
        self.buffer.require_open()?;
        let start = start
            .or_attribute(ENVIRONMENT, variable(ENVIRONMENT_VARIABLE))
            .or_attribute(PERIOD_START, enclosing_period());
        // A contract may ask for the ids that the run has yet to get.
        let started = start.clone().retyped("run.started", self.target.clock().timestamp());
        self.buffer.check(&started.run_id("new").event_id("new"))?;
        let recorder = self.recorder.get_or_init(|| {
            Recorder::start(
                self.target.clone(),
                self.target.clock().clone(),
                Masks::new(self.masks_secrets, Vec::new()),
            )
        });
        let admitted = match start.subject() {
            Some(resource) => {
                let key = ResourceKey::new(&resource, start.destination());
                recorder.admit(&key.in_environment(start.attribute_text(ENVIRONMENT).as_deref())).await
            }
            None => Admitted::FREE,
        };
        match &admitted.notice {
            Some(notice) if !admitted.lets_run() => return Err(Error::new(ErrorKind::Paused, notice)),
            Some(notice) => tracing::warn!("{notice}"),
            None => {}
        }
        Ok(Run {
            writer: self.clone(),
            run: RecordedRun::start(recorder.clone(), &admitted, start, None, |start| start),
        })
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.buffer.fmt(f)
    }
}

/// Records a run's start, heartbeats and outcome.
///
/// If it is dropped unfinished, by a `?` or a panic, it records `run.failed`, which the writer's next flush stores.
/// While a store that was opened by its location does not answer, a run's events wait on disk for the next run.
///
/// ```
/// # async fn example(log: runlog::Log) -> runlog::Result<()> {
/// use runlog::{Event, Resource};
///
/// let writer = log.writer(Default::default());
/// let mut run = writer.start_run(Event::new("run.started").resource(&Resource::new("sync", "orders"))).await?;
/// run.metric("rows", 1200);
/// run.complete().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a run records it as failed"]
pub struct Run {
    writer: Writer,
    run: RecordedRun,
}

impl Run {
    /// The run's `run_id`.
    pub fn id(&self) -> &str {
        self.run.id()
    }

    /// A new event with this run's id and columns, to pass to [`Writer::write`].
    pub fn event(&self, event_type: &str) -> Event {
        self.run.event(event_type)
    }

    /// Sets a metric of the outcome.
    pub fn metric(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.run.metric(key.into(), value.into().to_string());
    }

    /// Records `run.completed`, and flushes the writer: the run is durable when this returns `Ok`.
    pub async fn complete(self) -> Result<()> {
        self.finish(Status::Completed, None).await
    }

    /// Like [`Run::complete`], with `run.failed`.
    pub async fn fail(self, error: impl std::fmt::Display) -> Result<()> {
        self.finish(Status::Failed, Some(error.to_string())).await
    }

    /// Like [`Run::complete`], with `run.cancelled`.
    pub async fn cancel(self) -> Result<()> {
        self.finish(Status::Cancelled, None).await
    }

    async fn finish(self, status: Status, error: Option<String>) -> Result<()> {
        self.run.recorder().masks().read_environment();
        let outcome = self.run.finish(status, |outcome| outcome.maybe(Event::error_message, error));
        self.writer.flush().await?;
        // An outcome that breaks a contract has been quarantined, and so does not count.
        outcome.map_or(Ok(()), |outcome| self.writer.buffer.check(&outcome))
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("id", &self.id()).finish()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let cause =
            if std::thread::panicking() { "the job panicked" } else { "the run was dropped before it finished" };
        if self.run.finish(Status::Failed, |outcome| outcome.error_message(cause)).is_some() {
            // The process may be about to end.
            self.run.recorder().spool_now();
        }
    }
}
