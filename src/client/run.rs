//! The events of a job that runs in this process: its runs, and the lines of its log.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::masks::Masks;
use crate::error::Result;
use crate::event::{Event, Resource, Severity, Status};
use crate::job::{HEARTBEAT, Recorder, RunEvents, SHORTEST_HEARTBEAT, enclosing_run};
use crate::monitor::Admission;
use crate::task::lock;
use crate::text::without_middle;

/// Of a log record's message, and of a traceback.
const MOST_BYTES: usize = 32 << 10;

/// The answer to whether a job may start.
#[derive(Debug, Clone)]
pub struct Admitted {
    admission: Admission,
    /// Why it may not, or what to warn of if it may.
    pub notice: Option<String>,
}

impl Admitted {
    pub(super) fn of(answer: Result<Admission>, resource: &Resource) -> Self {
        match answer {
            Ok(admission) => Self { admission, notice: admission.notice(resource) },
            Err(error) => Self { admission: Admission::Free, notice: Some(error.message().to_owned()) },
        }
    }

    /// Whether it may.
    pub fn lets_run(&self) -> bool {
        self.admission.lets_run()
    }
}

/// What is known of a run at its start.
#[derive(Debug)]
pub struct RunOptions {
    /// What is running.
    pub resource: Resource,
    /// Its name, for people.
    pub name: Option<String>,
    /// By default, a new one.
    pub run_id: Option<String>,
    /// By default, the run of the `runlog run` around this process.
    pub parent_run_id: Option<String>,
    /// Of all its events, each with its value as JSON.
    pub attributes: Vec<(String, String)>,
    /// How often it shows that it is alive.
    pub heartbeat: Option<Duration>,
}

/// A line of a job's log.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are those of Python's LogRecord")]
pub struct LogRecord<'a> {
    pub at: DateTime<Utc>,
    pub severity: Severity,
    pub message: &'a str,
    pub traceback: Option<&'a str>,
    pub logger: &'a str,
    pub level: &'a str,
    pub file: &'a str,
    pub line: i64,
    /// A JSON object.
    pub extra: Option<&'a str>,
}

/// Whose log a line is in.
#[derive(Debug)]
pub(super) struct Origin {
    pub resource: Option<Resource>,
    pub run_id: Option<String>,
}

/// What a client's runs share.
pub(super) struct Recording {
    pub recorder: Recorder,
    pub destination: Option<String>,
    masks: Masks,
    /// With the count of lines, it makes ids that are cheap to make and to store.
    id_prefix: String,
    lines: AtomicU64,
}

/// An [`Event`] that borrows its text, since a job may log a great many.
#[derive(Serialize)]
struct Line<'a> {
    occurred_at: DateTime<Utc>,
    event_type: &'static str,
    severity: Severity,
    resource_type: Option<&'a str>,
    resource_id: Option<&'a str>,
    run_id: Option<&'a str>,
    destination_id: Option<&'a str>,
    event_id: std::fmt::Arguments<'a>,
    message: &'a str,
    error_message: Option<&'a str>,
    attributes: LineAttributes<'a>,
}

#[derive(Serialize)]
struct LineAttributes<'a> {
    logger: &'a str,
    level: &'a str,
    file: &'a str,
    line: i64,
    /// Apart from the rest, since some attributes have a meaning to runlog.
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<&'a RawValue>,
}

impl Recording {
    pub(super) fn new(recorder: Recorder, masks: Masks, destination: Option<String>) -> Self {
        let id_prefix = uuid::Uuid::new_v4().simple().to_string();
        Self { recorder, destination, masks, id_prefix, lines: AtomicU64::new(0) }
    }

    pub(super) fn log(&self, record: LogRecord<'_>, origin: &Origin) {
        let LogRecord { at, severity, logger, level, file, line, .. } = record;
        let traceback = record.traceback.map(|text| self.traceback(text));
        let message = self.masks.apply(record.message);
        let extra = record.extra.map(|json| self.masks.apply_to_json(json));
        let line = Line {
            occurred_at: at,
            event_type: "log",
            severity,
            resource_type: origin.resource.as_ref().map(|resource| &*resource.kind),
            resource_id: origin.resource.as_ref().map(|resource| &*resource.id),
            run_id: origin.run_id.as_deref(),
            destination_id: self.destination.as_deref(),
            event_id: format_args!("{}-{}", self.id_prefix, self.lines.fetch_add(1, Relaxed)),
            message: &without_middle(&message, MOST_BYTES),
            error_message: traceback.as_deref(),
            attributes: LineAttributes {
                logger,
                level,
                file,
                line,
                extra: extra.as_deref().and_then(|json| serde_json::from_str(json).ok()),
            },
        };
        self.recorder.record_with(|lines| {
            serde_json::to_writer(&mut *lines, &line).expect("a line has a JSON form");
            lines.push(b'\n');
        });
    }

    fn traceback(&self, text: &str) -> String {
        self.masks.forget();
        without_middle(&self.masks.apply(text), MOST_BYTES).into_owned()
    }
}

/// A run of a job in this process.
pub struct Run {
    recording: Arc<Recording>,
    events: RunEvents,
    origin: Origin,
    is_trial: bool,
    /// `None` once it has its outcome.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// Each with its value as JSON.
    metrics: Vec<(String, String)>,
    _heartbeats: AbortOnDropHandle<()>,
}

impl Run {
    pub(super) fn start(recording: Arc<Recording>, options: RunOptions, admitted: &Admitted) -> Self {
        let mut template = Event::new("run.started")
            .resource(&options.resource)
            .maybe(Event::resource_name, options.name)
            .maybe(Event::run_id, options.run_id)
            .maybe(Event::destination_id, recording.destination.clone())
            .within(options.parent_run_id.or_else(enclosing_run));
        recording.masks.forget();
        for (key, json) in &options.attributes {
            template = template.typed_attribute(key, &recording.masks.apply_to_json(json));
        }
        let events = RunEvents::new(template, recording.recorder.clock());
        recording.recorder.record(&events.event("run.started"));
        let every = options.heartbeat.unwrap_or(HEARTBEAT).max(SHORTEST_HEARTBEAT);
        let (beating, beats) = (recording.clone(), events.clone());
        let heartbeats = tokio::spawn(async move {
            loop {
                beating.recorder.clock().timer(every).await;
                beating.recorder.record(&beats.event("run.heartbeat"));
            }
        });
        Self {
            origin: Origin { resource: Some(options.resource), run_id: Some(events.id.clone()) },
            is_trial: admitted.admission == Admission::Trial,
            open: Mutex::new(Some(Open { metrics: Vec::new(), _heartbeats: AbortOnDropHandle::new(heartbeats) })),
            recording,
            events,
        }
    }

    /// Its `run_id`.
    pub fn id(&self) -> &str {
        &self.events.id
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(super) fn is_open(&self) -> bool {
        lock(&self.open).is_some()
    }

    /// Sets a metric of the outcome to a JSON value.
    pub fn metric(&self, key: String, json: &str) {
        let json = self.recording.masks.apply_to_json(json).into_owned();
        if let Some(open) = lock(&self.open).as_mut() {
            open.metrics.retain(|(other, _)| *other != key);
            open.metrics.push((key, json));
        }
    }

    /// Records the outcome, unless the run has one. It does not wait for the store.
    pub fn finish(&self, status: Status, reason: Option<&str>, traceback: Option<&str>) {
        // Held throughout, so that whoever else finishes the run and flushes finds its outcome recorded.
        let mut open = lock(&self.open);
        let Some(Open { metrics, .. }) = open.take() else { return };
        let Recording { recorder, destination, masks, .. } = &*self.recording;
        let traceback = traceback.map(|text| self.recording.traceback(text));
        // A reason without a traceback is in our own words, and may come from a thread of our own.
        let reason = reason.map(|text| if traceback.is_some() { masks.apply(text) } else { Cow::Borrowed(text) });
        let mut outcome = self.events.outcome(&format!("run.{}", status.as_str()));
        outcome = outcome.maybe(Event::message, reason.as_deref().map(|text| without_middle(text, MOST_BYTES)));
        outcome = match (status, traceback) {
            (Status::Failed, traceback) => outcome.maybe(Event::error_message, traceback),
            (_, Some(traceback)) => outcome.attribute("traceback", traceback),
            (_, None) => outcome,
        };
        for (key, json) in &metrics {
            outcome = outcome.typed_metric(key, json);
        }
        recorder.record(&outcome);
        if let (true, Status::Completed, Some(resource)) = (self.is_trial, status, &self.origin.resource) {
            recorder.lift_pause(resource, destination.as_deref());
        }
    }
}
