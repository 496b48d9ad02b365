//! `runlog run`: runs a command and records it. Nothing that goes wrong with the store stops the job.

use std::ffi::OsString;
use std::io::ErrorKind::NotFound;
use std::time::Duration;

use tokio::sync::mpsc;

use super::outcome::{outcome, with_metrics};
use super::output::Tails;
use super::process::{self, Ended};
use super::recorder::{Open, Recorder};
use super::run::RunEvents;
use crate::clock::Clock;
use crate::event::{Event, Resource};
use crate::monitor::{Admission, auto_resumed};
use crate::schedule::Zone;

/// The exit code for a paused resource: `EX_TEMPFAIL`.
const PAUSED: i32 = 75;

pub(crate) struct Job {
    pub store: String,
    pub open: Open,
    pub clock: Clock,
    pub resource: Resource,
    pub destination: Option<String>,
    /// The columns that all the run's events share.
    pub template: Event,
    pub command: Vec<OsString>,
    pub heartbeat: Duration,
    pub record_arguments: bool,
    pub record_errors: bool,
}

pub(crate) async fn wrap(job: &Job, warn: &(dyn Fn(&str) + Sync)) -> Ended {
    let recorder = Recorder::new(&job.store, &job.open, &job.clock);
    let admission = recorder.admit(&job.resource, job.destination.as_deref()).await.unwrap_or_else(|error| {
        warn(&format!("running the job without knowing if it is paused: {}", error.message()));
        Admission::Free
    });
    let resource = &job.resource;
    let refusal = format!("{resource} is paused, so the job was not run; `runlog resume {resource}` allows it");
    match admission {
        Admission::Free => {}
        Admission::Trial => warn(&format!("{resource} is paused after its failures; this trial run may lift that")),
        Admission::PausedByHand => warn(&refusal),
        Admission::AwaitingTrial(at) => {
            warn(&format!("{refusal}, and one run is let through from {}", Zone::UTC.spell(at)))
        }
    }
    if !admission.lets_run() {
        return Ended { code: PAUSED, ..Ended::default() };
    }
    let (sender, queue) = mpsc::unbounded_channel();
    let (ended, recorded) = tokio::join!(run(job, admission, sender, warn), recorder.record(queue));
    if let Err(error) = recorded {
        warn(error.message());
    }
    ended
}

async fn run(
    job: &Job,
    admission: Admission,
    recorder: mpsc::UnboundedSender<Event>,
    warn: &(dyn Fn(&str) + Sync),
) -> Ended {
    // The queue is read until this sender is dropped.
    let record = |event| drop(recorder.send(event));
    let template = job.template.clone().resource(&job.resource).maybe(Event::destination_id, job.destination.clone());
    let events = RunEvents::new(template.attribute("command", job.command[0].to_string_lossy()), &job.clock);
    let mut started = events.event("run.started");
    if job.record_arguments {
        let arguments: Vec<_> = job.command[1..].iter().map(|argument| argument.to_string_lossy()).collect();
        started = started.attribute("arguments", arguments);
    }
    record(started);

    let metrics = tempfile::NamedTempFile::new();
    let mut variables = vec![("RUNLOG_RUN_ID", events.id.clone().into())];
    variables.extend(metrics.as_ref().ok().map(|file| ("RUNLOG_METRICS", file.path().into())));
    let mut running = std::pin::pin!(process::run(&job.command, &variables, job.record_errors));
    let ended = loop {
        tokio::select! {
            ended = &mut running => break ended,
            () = job.clock.timer(job.heartbeat) => record(events.event("run.heartbeat")),
        }
    };
    let ended = ended.unwrap_or_else(|error| {
        let errors = format!("cannot run {}: {error}", job.command[0].display());
        warn(&errors);
        let code = if error.kind() == NotFound { 127 } else { 126 };
        Ended { code, tails: Tails { errors, ..Tails::default() }, ..Ended::default() }
    });
    let mut outcome = outcome(&events, &ended);
    if let Ok(file) = &metrics {
        outcome = with_metrics(outcome, file.path(), warn);
    }
    let has_succeeded = outcome.is_of_type("run.completed");
    record(outcome);
    // The monitor would do the same, but the next run may come before it does.
    if admission == Admission::Trial && has_succeeded {
        let resumed = auto_resumed(job.clock.timestamp()).resource(&job.resource);
        record(
            resumed.maybe(Event::destination_id, job.destination.clone()).event_id(uuid::Uuid::new_v4().to_string()),
        );
    }
    ended
}
