//! `runlog run`: runs a command and records it. Nothing that goes wrong with the store stops the job.

use std::ffi::OsString;
use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::time::Duration;

use tokio::sync::{OnceCell, mpsc};

use super::process::{self, Ended};
use super::run::RunEvents;
use super::spool::Spool;
use crate::error::{Error, Result};
use crate::event::{Event, Resource};
use crate::json::{Kind, Scanner};
use crate::log::Log;
use crate::settings::Settings;

/// The exit code for a paused resource: `EX_TEMPFAIL`.
const PAUSED: i32 = 75;
/// How long the job's start, and then our exit, may be held up by the store.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Job {
    pub store: String,
    pub settings: Settings,
    pub resource: Resource,
    pub destination: Option<String>,
    /// The columns that all the run's events share.
    pub template: Event,
    pub command: Vec<OsString>,
    pub heartbeat: Duration,
    pub record_arguments: bool,
    pub record_errors: bool,
}

struct Recorder<'a> {
    job: &'a Job,
    log: OnceCell<Log>,
    spool: Spool,
    warn: &'a (dyn Fn(&str) + Sync),
}

/// Returns the code to exit with.
pub(crate) async fn wrap(job: &Job, warn: &(dyn Fn(&str) + Sync)) -> i32 {
    let recorder = Recorder { job, log: OnceCell::new(), spool: Spool::of(&job.store), warn };
    let paused = within(CHECK_TIMEOUT, async {
        recorder.log().await?.is_paused(&job.resource, job.destination.as_deref()).await
    })
    .await;
    match &paused {
        Ok(true) => {
            warn(&format!("{0} is paused, so the job was not run; `runlog resume {0}` allows it", job.resource));
            return PAUSED;
        }
        Ok(false) => {}
        Err(error) => warn(&format!("running the job without the store: {}", error.message())),
    }

    let template = job.template.clone().resource(&job.resource).maybe(Event::destination_id, job.destination.clone());
    let events = RunEvents::new(template.attribute("command", job.command[0].to_string_lossy()));
    let (sender, queue) = mpsc::unbounded_channel();
    let arguments = job
        .record_arguments
        .then(|| job.command[1..].iter().map(|argument| argument.to_string_lossy()).collect::<Vec<_>>());
    let _queue_is_open =
        sender.send(events.event("run.started").maybe(|event, list| event.attribute("arguments", list), arguments));

    let work = async {
        let metrics = tempfile::NamedTempFile::new();
        let mut variables = vec![("RUNLOG_RUN_ID", events.id.clone().into())];
        variables.extend(metrics.as_ref().ok().map(|file| ("RUNLOG_METRICS", file.path().into())));
        let mut running = std::pin::pin!(process::run(&job.command, &variables));
        let ended = loop {
            tokio::select! {
                ended = &mut running => break ended,
                () = tokio::time::sleep(job.heartbeat) => drop(sender.send(events.event("run.heartbeat"))),
            }
        };
        let ended = ended.unwrap_or_else(|error| {
            let tail = format!("cannot run {}: {error}", job.command[0].display());
            warn(&tail);
            Ended { code: if error.kind() == NotFound { 127 } else { 126 }, signal: None, interrupted: false, tail }
        });
        let outcome = outcome(&events, &ended, job.record_errors);
        let _queue_is_open =
            sender.send(metrics.iter().fold(outcome, |outcome, file| with_metrics(outcome, file.path(), warn)));
        drop(sender);
        ended.code
    };
    tokio::join!(work, recorder.record(queue, paused.is_ok())).0
}

impl Recorder<'_> {
    async fn log(&self) -> Result<&Log> {
        self.log.get_or_try_init(|| Log::open_with(&self.job.store, self.job.settings.clone(), &[])).await
    }

    /// Sends events as they come. While the store is failing they go to the spool first, and get only a short try.
    async fn record(&self, mut queue: mpsc::UnboundedReceiver<Event>, mut reachable: bool) {
        let mut events = Vec::new();
        let mut failure = None;
        while queue.recv_many(&mut events, usize::MAX).await > 0 {
            let is_last = queue.is_closed();
            if !reachable && self.spool.keep(&events).is_ok() {
                events.clear();
            }
            let timeout = if reachable { SEND_TIMEOUT } else { CHECK_TIMEOUT };
            let send = || within(timeout, async { self.spool.send(self.log().await?, &events).await });
            // A store that failed a moment ago is not tried again for the start alone.
            failure = if reachable || is_last || failure.is_some() {
                send().await.err()
            } else {
                Some(Error::unavailable("not tried"))
            };
            reachable = failure.is_none();
            if reachable || events.is_empty() || self.spool.keep(&events).is_ok() {
                events.clear();
            }
        }
        if let Some(error) = failure {
            let fate =
                if events.is_empty() { "wait for the next run in" } else { "are lost, as they cannot be kept in" };
            (self.warn)(&format!("{}; the events {fate} {}", error.message(), self.spool.folder().display()));
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Err(Error::unavailable(format!("the store did not answer in {}", humantime::format_duration(limit))));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

fn outcome(events: &RunEvents, ended: &Ended, record_errors: bool) -> Event {
    let event_type = match ended {
        Ended { interrupted: true, .. } => "run.cancelled",
        Ended { code: 0, .. } => "run.completed",
        _ => "run.failed",
    };
    let event = events.outcome(event_type).attribute("exit_code", ended.code);
    let event = event.maybe(|event, name| event.attribute("signal", name), ended.signal.map(|signal| signal.as_str()));
    let tail = Some(without_secrets(&ended.tail, std::env::vars_os())).filter(|tail| record_errors && !tail.is_empty());
    match event_type {
        "run.failed" => event.error_message(tail.unwrap_or_else(|| format!("exited with code {}", ended.code))),
        _ => event.maybe(|event, tail| event.attribute("stderr", tail), tail),
    }
}

/// Masks the values of variables that are named like secrets, and the passwords in URLs.
fn without_secrets(text: &str, variables: impl Iterator<Item = (OsString, OsString)>) -> String {
    let is_secret = |name: &str| {
        ["SECRET", "TOKEN", "PASS", "KEY", "CREDENTIAL", "WEBHOOK"]
            .iter()
            .any(|word| name.to_uppercase().contains(word))
    };
    let secrets = variables
        .filter(|(name, _)| is_secret(&name.to_string_lossy()))
        .map(|(_, value)| value.to_string_lossy().into_owned());
    let passwords = text
        .split("://")
        .skip(1)
        .filter_map(|rest| rest.split(['/', ' ', '\n']).next()?.rsplit_once('@')?.0.split_once(':'));
    let mut secrets: Vec<String> =
        secrets.filter(|value| value.len() >= 6).chain(passwords.map(|(_, password)| format!("{password}@"))).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
        .iter()
        .filter(|secret| secret.len() > 1)
        .fold(text.to_owned(), |text, secret| text.replace(secret, if secret.ends_with('@') { "***@" } else { "***" }))
}

/// Adds what the job wrote to its metrics file: JSON objects, or lines of `KEY=VALUE`.
fn with_metrics(mut event: Event, file: &Path, warn: &dyn Fn(&str)) -> Event {
    let read =
        || std::io::read_to_string(crate::ingest::decoded(std::io::Read::take(std::fs::File::open(file)?, 1 << 20)));
    let text = read().unwrap_or_else(|error| format!("({error})"));
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut scanner = Scanner::new(rest);
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        match (scanner.value(), line.split_once('=')) {
            (Ok(object), _) if object.kind() == Kind::Object => {
                event = object.members().iter().fold(event, |event, (key, value)| event.typed_metric(key, value.raw()));
                rest = rest[scanner.offset()..].trim_start();
            }
            (_, Some((key, value))) if !line.starts_with('{') => {
                (event, rest) = (event.typed_metric(key.trim(), value.trim()), after.trim_start())
            }
            _ => {
                warn(
                    "the file in RUNLOG_METRICS has something other than JSON objects and KEY=VALUE lines; it is kept as attributes.unread_metrics",
                );
                return event.attribute("unread_metrics", rest);
            }
        }
    }
    event
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_in_error_output_are_masked() {
        let variables =
            [("DB_PASSWORD", "hunter22"), ("HOME", "/home/team")].map(|(name, value)| (name.into(), value.into()));
        let masked = without_secrets("hunter22 in /home/team for postgres://app:s3c@db/x", variables.into_iter());
        assert_eq!(masked, "*** in /home/team for postgres://app:***@db/x");
    }
}
