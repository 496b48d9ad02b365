//! `runlog run`: runs a command and records it. Nothing that goes wrong with the store stops the job.

use std::ffi::OsString;
use std::io::ErrorKind::NotFound;
use std::sync::Arc;
use std::time::Duration;

use super::outcome::{outcome, with_metrics};
use super::output::Tails;
use super::process::{self, Ended};
use super::recorder::Recorder;
use super::run::RunEvents;
use super::target::Target;
use crate::clock::Clock;
use crate::event::{Event, Resource};
use crate::monitor::Admission;

/// The exit code for a paused resource: `EX_TEMPFAIL`.
const PAUSED: i32 = 75;

pub(crate) struct Job {
    pub target: Arc<dyn Target>,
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
    let recorder = Recorder::start(job.target.clone(), job.clock.clone());
    let admission = recorder.admit(&job.resource, job.destination.as_deref()).await.unwrap_or_else(|error| {
        warn(error.message());
        Admission::Free
    });
    if let Some(notice) = admission.notice(&job.resource) {
        warn(&notice);
    }
    if !admission.lets_run() {
        return Ended { code: PAUSED, ..Ended::default() };
    }
    let ended = run(job, admission, &recorder, warn).await;
    if let Err(error) = recorder.flush().await {
        warn(error.message());
    }
    ended
}

async fn run(job: &Job, admission: Admission, recorder: &Recorder, warn: &(dyn Fn(&str) + Sync)) -> Ended {
    let template = job.template.clone().resource(&job.resource).maybe(Event::destination_id, job.destination.clone());
    let events = RunEvents::new(template.attribute("command", job.command[0].to_string_lossy()), &job.clock);
    let mut started = events.event("run.started");
    if job.record_arguments {
        let arguments: Vec<_> = job.command[1..].iter().map(|argument| argument.to_string_lossy()).collect();
        started = started.attribute("arguments", arguments);
    }
    recorder.record(&started);

    let metrics = tempfile::NamedTempFile::new();
    let mut variables = vec![("RUNLOG_RUN_ID", events.id.clone().into())];
    variables.extend(metrics.as_ref().ok().map(|file| ("RUNLOG_METRICS", file.path().into())));
    let mut running = std::pin::pin!(process::run(&job.command, &variables, job.record_errors));
    let ended = loop {
        tokio::select! {
            ended = &mut running => break ended,
            () = job.clock.timer(job.heartbeat) => recorder.record(&events.event("run.heartbeat")),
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
    recorder.record(&outcome);
    if admission == Admission::Trial && outcome.is_of_type("run.completed") {
        recorder.lift_pause(&job.resource, job.destination.as_deref());
    }
    ended
}
