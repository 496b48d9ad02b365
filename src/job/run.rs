//! A run in progress, however it was started.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runlog_core::clock::{Clock, Stopwatch};
use runlog_core::event::{ENVIRONMENT, Event, Status};
use runlog_core::ingest::{Rules, check_event};
use runlog_core::task::lock;
use runlog_core::text::ordered_id;
use runlog_runs::auto_resumed;
use tokio_util::task::AbortOnDropHandle;

use super::context::nested;
use super::recorder::{Admitted, Recorder};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(300);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);

/// Records a run's start, heartbeats and outcome. None of its methods waits for the store.
pub(crate) struct RecordedRun {
    recorder: Arc<Recorder>,
    /// The columns that all the run's events share, with secrets masked.
    template: Event,
    stopwatch: Stopwatch,
    is_trial: bool,
    /// `None` once the run has finished.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// Each metric's key, and its value as the job gave it.
    metrics: Vec<(String, String)>,
    _heartbeats: AbortOnDropHandle<()>,
}

impl RecordedRun {
    /// Records `run.started` and starts the heartbeats. `describe` adds to the start event only.
    ///
    /// Call this on one of the job's own threads, since it reads the environment, and within a Tokio runtime.
    pub(crate) fn start(
        recorder: Arc<Recorder>,
        admitted: &Admitted,
        template: Event,
        heartbeat: Option<Duration>,
        describe: impl FnOnce(Event) -> Event,
    ) -> Self {
        let (clock, masks) = (recorder.clock(), recorder.masks());
        masks.read_environment();
        let id = template.run().map_or_else(|| ordered_id().to_string(), str::to_owned);
        let template = masks.event(nested(template.run_id(id)));
        let every = heartbeat.unwrap_or(DEFAULT_HEARTBEAT).max(SHORTEST_HEARTBEAT);
        // The monitor needs the interval to tell a silent run from a dead one.
        let beating = template.clone().typed_attribute("heartbeat_seconds", &every.as_secs_f64().to_string());
        // The template is already masked, but what `describe` adds, such as a command's arguments, is not.
        recorder.record(&masks.event(describe(new_event(&beating, "run.started", clock))));

        let (beats_to, mut due) = (recorder.clone(), clock.timer(every));
        let heartbeats = tokio::spawn(async move {
            loop {
                due.await;
                due = beats_to.clock().timer(every);
                beats_to.record(&new_event(&beating, "run.heartbeat", beats_to.clock()));
            }
        });
        Self {
            stopwatch: clock.stopwatch(),
            is_trial: admitted.is_trial(),
            open: Mutex::new(Some(Open { metrics: Vec::new(), _heartbeats: AbortOnDropHandle::new(heartbeats) })),
            template,
            recorder,
        }
    }

    pub(crate) fn id(&self) -> &str {
        self.template.run().expect("it was given one at its start")
    }

    /// The columns that all the run's events share.
    pub(crate) fn template(&self) -> &Event {
        &self.template
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    pub(crate) fn is_open(&self) -> bool {
        lock(&self.open).is_some()
    }

    pub(super) fn event(&self, event_type: &str) -> Event {
        new_event(&self.template, event_type, self.recorder.clock())
    }

    /// Sets a metric of the outcome: JSON if the text is JSON, and otherwise a string.
    pub(crate) fn metric(&self, key: String, text: String) {
        if let Some(open) = lock(&self.open).as_mut() {
            open.metrics.retain(|(other, _)| *other != key);
            open.metrics.push((key, text));
        }
    }

    /// Records and returns the outcome event, after `describe` has added to it. `None` if the run has already finished.
    pub(crate) fn finish(&self, status: Status, describe: impl FnOnce(Event) -> Event) -> Option<Event> {
        // The lock is held to the end, so that another thread that finishes the run and flushes also flushes the
        // outcome.
        let mut open = lock(&self.open);
        let Open { metrics, .. } = open.take()?;
        let mut outcome = self.event(&format!("run.{}", status.as_str()));
        outcome = outcome.metric("duration_ms", self.stopwatch.elapsed().as_millis() as u64);
        for (key, text) in &metrics {
            // A count that cannot be read, such as "12k", must not cost the run its outcome.
            outcome = match check_event(&Event::new("metric").typed_metric(key, text), &Rules::default()) {
                Ok(()) => outcome.typed_metric(key, text),
                Err(_) => outcome.attribute(format!("unread_{key}"), text.as_str()),
            };
        }
        let outcome = self.recorder.masks().event(describe(outcome));
        self.recorder.record(&outcome);
        // The monitor would lift the pause too, but the next run may come before it does.
        if let (true, Status::Completed, Some(resource)) = (self.is_trial, status, outcome.subject()) {
            let resumed = auto_resumed(self.recorder.clock().timestamp()).resource(&resource);
            let resumed = resumed.or_attribute(ENVIRONMENT, outcome.attribute_text(ENVIRONMENT));
            self.recorder.record(&with_new_id(resumed.maybe(Event::destination_id, outcome.destination())));
        }
        Some(outcome)
    }
}

fn new_event(template: &Event, event_type: &str, clock: &Clock) -> Event {
    with_new_id(template.clone().retyped(event_type, clock.timestamp()))
}

/// With an id, an event that is sent again is stored once.
fn with_new_id(event: Event) -> Event {
    event.event_id(uuid::Uuid::new_v4().to_string())
}
