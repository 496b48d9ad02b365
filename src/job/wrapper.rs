//! `runlog run`: runs a command and records it. Nothing that goes wrong with the store stops the job.

use std::ffi::OsString;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use runlog_core::event::{DBT_BUILDS, ENVIRONMENT, Event, PERIOD_START, Resource};
use runlog_runs::ResourceKey;

use super::context::{ENVIRONMENT_VARIABLE, PERIOD_START_VARIABLE, RUN_ID_VARIABLE, variable};
use super::dbt_artifacts::Artifacts;
use super::outcome::{read_metrics, status, with_ending};
use super::output::Tails;
use super::process::{self, Ended};
use super::recorder::{Admitted, Recorder};
use super::run::RecordedRun;

/// The exit code for a paused resource: `EX_TEMPFAIL`.
const PAUSED: i32 = 75;

pub(crate) struct Job {
    pub recorder: Arc<Recorder>,
    pub resource: Resource,
    pub destination: Option<String>,
    /// The columns that all the run's events share.
    pub template: Event,
    pub command: Vec<OsString>,
    pub heartbeat: Option<Duration>,
    pub record_arguments: bool,
    pub record_errors: bool,
    /// The folders in which the job may write dbt's artifacts, if they are to be recorded.
    pub dbt_folders: Vec<PathBuf>,
}

pub(crate) async fn wrap(job: &Job, warn: &(dyn Fn(&str) + Sync)) -> Ended {
    let key = ResourceKey::new(&job.resource, job.destination.as_deref());
    let admitted = job.recorder.admit(&key.in_environment(job.template.attribute_text(ENVIRONMENT).as_deref())).await;
    if let Some(notice) = &admitted.notice {
        warn(notice);
    }
    if !admitted.lets_run() {
        return Ended { code: PAUSED, ..Ended::default() };
    }
    let ended = run(job, &admitted, warn).await;
    if let Err(error) = job.recorder.flush().await {
        warn(error.message());
    }
    ended
}

async fn run(job: &Job, admitted: &Admitted, warn: &(dyn Fn(&str) + Sync)) -> Ended {
    let template = job.template.clone().resource(&job.resource).maybe(Event::destination_id, job.destination.clone());
    let template = template.attribute("command", job.command[0].to_string_lossy());
    let run = RecordedRun::start(job.recorder.clone(), admitted, template, job.heartbeat, |started| {
        let arguments: Vec<_> = job.command[1..].iter().map(|argument| argument.to_string_lossy()).collect();
        if job.record_arguments { started.attribute("arguments", arguments) } else { started }
    });

    let metrics = tempfile::NamedTempFile::new();
    let mut variables = vec![(RUN_ID_VARIABLE, run.id().into())];
    for (name, key) in [(ENVIRONMENT_VARIABLE, ENVIRONMENT), (PERIOD_START_VARIABLE, PERIOD_START)] {
        // An empty argument unsets what this process inherited, for the job too.
        let value = job.template.attribute_text(key).or_else(|| variable(name).map(|_| String::new()));
        variables.extend(value.map(|value| (name, value.into())));
    }
    variables.extend(metrics.as_ref().ok().map(|file| ("RUNLOG_METRICS", file.path().into())));
    let artifacts = Artifacts::watch(&job.dbt_folders);
    let ended = process::run(&job.command, &variables, job.record_errors).await;
    let ended = ended.unwrap_or_else(|error| {
        let errors = format!("cannot run {}: {error}", job.command[0].display());
        warn(&errors);
        let code = if error.kind() == NotFound { 127 } else { 126 };
        Ended { code, tails: Tails { errors, ..Tails::default() }, ..Ended::default() }
    });
    let unread = metrics.ok().and_then(|file| read_metrics(&run, file.path()));
    if unread.is_some() {
        warn(
            "the file in RUNLOG_METRICS has something other than JSON objects and KEY=VALUE lines; it is kept as attributes.unread_metrics",
        );
    }
    // They go before the outcome, so that no monitor sees the failure without its cause.
    let written = artifacts.record(&run, warn).await;
    if let (0, 0, Some(folder)) = (written.files, ended.code, job.dbt_folders.first()) {
        warn(&format!("dbt wrote no artifacts in {}; name their folder with --dbt=DIR", folder.display()));
    }
    run.finish(status(&ended), |outcome| {
        with_ending(outcome.or_attribute(DBT_BUILDS, written.builds), &ended)
            .maybe(|outcome, text| outcome.attribute("unread_metrics", text), unread)
    });
    ended
}
