//! A run in progress.

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::append::Writer;
use crate::clock::{Clock, Stopwatch};
use crate::error::Result;
use crate::event::Event;
use crate::text::ordered_id;

/// The events of one run. Each has an id, so that sending it again stores it once.
#[derive(Debug, Clone)]
pub(crate) struct RunEvents {
    template: Event,
    pub id: String,
    clock: Clock,
    stopwatch: Stopwatch,
}

impl RunEvents {
    /// Every event of the run is a copy of `template`, with its own type and time.
    pub(crate) fn new(template: Event, clock: &Clock) -> Self {
        let id = template.run().map_or_else(|| ordered_id().to_string(), str::to_owned);
        Self { template: template.run_id(&id), id, clock: clock.clone(), stopwatch: clock.stopwatch() }
    }

    pub(crate) fn event(&self, event_type: &str) -> Event {
        self.template.clone().retyped(event_type, self.clock.timestamp()).event_id(uuid::Uuid::new_v4().to_string())
    }

    pub(crate) fn outcome(&self, event_type: &str) -> Event {
        self.event(event_type).metric("duration_ms", self.stopwatch.elapsed().as_millis() as u64)
    }
}

/// Records a run's start, heartbeats and outcome through a [`Writer`].
///
/// If it is dropped unfinished, by a `?` or a panic, it buffers `run.failed`, which the writer's next flush stores.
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
#[derive(Debug)]
#[must_use = "dropping a run records it as failed"]
pub struct Run {
    writer: Writer,
    events: RunEvents,
    metrics: Vec<(String, Value)>,
    /// `None` once the run has its outcome.
    heartbeats: Option<AbortOnDropHandle<()>>,
}

impl Writer {
    /// Buffers `run.started`. The run's events take their resource, destination and other columns
    /// from `start`, and its run id, or else a new one.
    pub async fn start_run(&self, start: Event) -> Result<Run> {
        let events = RunEvents::new(start, self.clock());
        self.write(events.event("run.started")).await?;
        let (writer, beats) = (self.clone(), events.clone());
        let mut due = self.clock().timer(super::HEARTBEAT);
        let heartbeats = tokio::spawn(async move {
            loop {
                due.await;
                due = writer.clock().timer(super::HEARTBEAT);
                // If the store is failing, writing the outcome reports it.
                let _ = writer.write(beats.event("run.heartbeat")).await;
            }
        });
        Ok(Run {
            writer: self.clone(),
            events,
            metrics: Vec::new(),
            heartbeats: Some(AbortOnDropHandle::new(heartbeats)),
        })
    }
}

impl Run {
    /// Its `run_id`.
    pub fn id(&self) -> &str {
        &self.events.id
    }

    /// An event of this run, to add to and write.
    pub fn event(&self, event_type: &str) -> Event {
        self.events.event(event_type)
    }

    /// Sets a metric of the outcome.
    pub fn metric(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.metrics.push((key.into(), value.into()));
    }

    /// Records `run.completed`, and flushes the writer: the run is durable when this returns `Ok`.
    pub async fn complete(self) -> Result<()> {
        self.finish("run.completed", None).await
    }

    /// Like [`Run::complete`], with `run.failed`.
    pub async fn fail(self, error: impl std::fmt::Display) -> Result<()> {
        self.finish("run.failed", Some(error.to_string())).await
    }

    /// Like [`Run::complete`], with `run.cancelled`.
    pub async fn cancel(self) -> Result<()> {
        self.finish("run.cancelled", None).await
    }

    async fn finish(mut self, event_type: &str, error: Option<String>) -> Result<()> {
        let outcome = self.outcome(event_type, error);
        self.writer.write(outcome).await?;
        self.writer.flush().await
    }

    fn outcome(&mut self, event_type: &str, error: Option<String>) -> Event {
        self.heartbeats = None;
        let mut event = self.events.outcome(event_type).maybe(Event::error_message, error);
        for (key, value) in self.metrics.drain(..) {
            event = event.metric(key, value);
        }
        event
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.heartbeats.is_some() {
            let cause =
                if std::thread::panicking() { "the job panicked" } else { "the run was dropped before it finished" };
            let outcome = self.outcome("run.failed", Some(cause.to_owned()));
            // A closed writer takes nothing more, and there is no one to tell.
            let _ = self.writer.write_now(outcome);
        }
    }
}
