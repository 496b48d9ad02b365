//! The events of a job that runs in this process: its runs, and the lines of its log.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use chrono::{DateTime, Utc};
use runlog_core::event::{ENVIRONMENT, Event, PERIOD_START, Resource, Severity, Status};
use runlog_core::json::Value;
use runlog_core::text::without_middle;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::job::{Admitted, Masks, RecordedRun, Recorder, enclosing_period, non_blank};

/// The size limit of a log record's message, and of a traceback.
const MAX_TEXT_BYTES: usize = 32 << 10;
/// The size limit of one metric or attribute, or of a log record's extra fields.
const MAX_JSON_BYTES: usize = 256 << 10;

/// What is known of a run at its start.
#[derive(Debug)]
pub struct RunOptions {
    /// The resource that is running.
    pub resource: Resource,
    /// The resource's display name.
    pub name: Option<String>,
    /// The run's id. By default, a new one.
    pub run_id: Option<String>,
    /// The parent run's id. By default, that of the `runlog run` around this process.
    pub parent_run_id: Option<String>,
    /// The run's environment. By default, the client's.
    pub environment: Option<String>,
    /// The start of the run's period, in RFC 3339. By default, that of the `runlog run` around this process.
    pub period_start: Option<String>,
    /// Attributes for all the run's events, each with its value as JSON.
    pub attributes: Vec<(String, String)>,
    /// The time between heartbeats.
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

/// The resource, run and environment that a log record belongs to.
#[derive(Debug)]
pub(super) struct Origin {
    pub resource: Option<Resource>,
    pub run_id: Option<String>,
    pub environment: Option<String>,
}

/// What a client's runs share.
pub(super) struct Recording {
    pub recorder: Arc<Recorder>,
    pub destination: Option<String>,
    pub environment: Option<String>,
    /// An event id is this prefix and the line's number, which is cheap to make and to store.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    environment: Option<&'a str>,
    /// Nested under its own key, since some top-level attributes have a meaning to runlog.
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<&'a RawValue>,
}

impl Recording {
    pub(super) fn new(recorder: Arc<Recorder>, destination: Option<String>, environment: Option<String>) -> Self {
        let id_prefix = uuid::Uuid::new_v4().simple().to_string();
        Self { recorder, destination, environment, id_prefix, lines: AtomicU64::new(0) }
    }

    pub(super) fn log(&self, record: LogRecord<'_>, origin: &Origin) {
        let LogRecord { at, severity, logger, level, file, line, .. } = record;
        let masks = self.recorder.masks();
        if record.traceback.is_some() {
            masks.read_environment();
        } else {
            masks.keep_up_with_environment();
        }
        let traceback = record.traceback.map(|text| kept_text(masks, text));
        let extra = record.extra.map(kept_json);
        let extra = extra.as_deref().map(|json| masks.json(json));
        let line = Line {
            occurred_at: at,
            event_type: "log",
            severity,
            resource_type: origin.resource.as_ref().map(|resource| &*resource.kind),
            resource_id: origin.resource.as_ref().map(|resource| &*resource.id),
            run_id: origin.run_id.as_deref(),
            destination_id: self.destination.as_deref(),
            event_id: format_args!("{}-{}", self.id_prefix, self.lines.fetch_add(1, Relaxed)),
            message: &kept_text(masks, record.message),
            error_message: traceback.as_deref(),
            attributes: LineAttributes {
                logger,
                level,
                file,
                line,
                environment: origin.environment.as_deref(),
                extra: extra.as_deref().and_then(|json| serde_json::from_str(json).ok()),
            },
        };
        self.recorder.record_with(|lines| {
            serde_json::to_writer(&mut *lines, &line).expect("a line has a JSON form");
            lines.push(b'\n');
        });
    }
}

/// Masks a text and then shortens it. In the other order, a secret cut in half would not be recognised.
fn kept_text<'a>(masks: &Masks, text: &'a str) -> Cow<'a, str> {
    match masks.text(text) {
        Cow::Borrowed(text) => without_middle(text, MAX_TEXT_BYTES),
        Cow::Owned(text) => without_middle(&text, MAX_TEXT_BYTES).into_owned().into(),
    }
}

/// Replaces JSON that is too large or too deep with a string that says so.
fn kept_json(json: &str) -> Cow<'_, str> {
    if json.len() <= MAX_JSON_BYTES && Value::parse(json).is_ok() {
        return json.into();
    }
    format!("\"<{} bytes of JSON, too large or too deep to keep>\"", json.len()).into()
}

/// A run of a job in this process.
pub struct ClientRun {
    run: RecordedRun,
    origin: Origin,
}

impl ClientRun {
    pub(super) fn start(recording: &Recording, options: RunOptions, admitted: &Admitted) -> Self {
        let mut template = Event::new("run.started")
            .resource(&options.resource)
            .maybe(Event::resource_name, options.name)
            .maybe(Event::run_id, options.run_id)
            .maybe(Event::destination_id, recording.destination.clone());
        for (key, json) in &options.attributes {
            template = template.typed_attribute(key, &kept_json(json));
        }
        let template = template
            .within(options.parent_run_id)
            .or_attribute(ENVIRONMENT, non_blank(options.environment.or_else(|| recording.environment.clone())))
            .or_attribute(PERIOD_START, options.period_start.or_else(enclosing_period));
        let run = RecordedRun::start(recording.recorder.clone(), admitted, template, options.heartbeat, |start| start);
        let environment = run.template().attribute_text(ENVIRONMENT);
        Self {
            origin: Origin { resource: Some(options.resource), run_id: Some(run.id().to_owned()), environment },
            run,
        }
    }

    /// The run's `run_id`.
    pub fn id(&self) -> &str {
        self.run.id()
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(super) fn is_open(&self) -> bool {
        self.run.is_open()
    }

    /// Sets a metric of the outcome to a JSON value.
    pub fn metric(&self, key: String, json: &str) {
        self.run.recorder().masks().keep_up_with_environment();
        self.run.metric(key, kept_json(json).into_owned());
    }

    /// Records the outcome, unless the run has already finished. Does not wait for the store.
    pub fn finish(&self, status: Status, reason: Option<&str>, traceback: Option<&str>) {
        let masks = self.run.recorder().masks();
        // Without a traceback, the caller may be one of our own threads, which must not read the environment.
        if traceback.is_some() {
            masks.read_environment();
        }
        let [reason, traceback] = [reason, traceback].map(|text| text.map(|text| kept_text(masks, text)));
        self.run.finish(status, |outcome| {
            let outcome = outcome.maybe(Event::message, reason);
            match (status, traceback) {
                (Status::Failed, traceback) => outcome.maybe(Event::error_message, traceback),
                (_, Some(traceback)) => outcome.attribute("traceback", traceback),
                (_, None) => outcome,
            }
        });
    }
}
