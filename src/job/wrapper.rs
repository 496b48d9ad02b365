//! `runlog run`: runs a command and records it. Nothing that goes wrong with the store stops the job.

use std::ffi::OsString;
use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{OnceCell, mpsc};

use super::process::{self, Ended};
use super::run::RunEvents;
use super::spool::Spool;
use crate::append::Appender;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::event::{Event, Resource};
use crate::json::{Kind, Scanner};
use crate::monitor::Pauses;
use crate::text::decoded;

/// The exit code for a paused resource: `EX_TEMPFAIL`.
const PAUSED: i32 = 75;
/// How long the job's start, and then our exit, may be held up by the store.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// What a job needs of its store.
pub(crate) struct Recording {
    pub appender: Appender,
    pub pauses: Pauses,
}

pub(crate) struct Job {
    pub store: String,
    /// Opens the store, which may fail now and work later.
    pub open: Box<dyn Fn() -> BoxFuture<'static, Result<Recording>> + Send + Sync>,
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

struct Recorder<'a> {
    job: &'a Job,
    recording: OnceCell<Recording>,
    spool: Spool,
    warn: &'a (dyn Fn(&str) + Sync),
}

/// Returns the code to exit with.
pub(crate) async fn wrap(job: &Job, warn: &(dyn Fn(&str) + Sync)) -> i32 {
    let recorder = Recorder { job, recording: OnceCell::new(), spool: Spool::of(&job.store), warn };
    let paused = within(&job.clock, CHECK_TIMEOUT, async {
        recorder.open().await?.pauses.is_paused(&job.resource, job.destination.as_deref()).await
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
    let events = RunEvents::new(template.attribute("command", job.command[0].to_string_lossy()), &job.clock);
    let (sender, queue) = mpsc::unbounded_channel();
    let arguments = job
        .record_arguments
        .then(|| job.command[1..].iter().map(|argument| argument.to_string_lossy()).collect::<Vec<_>>());
    // The queue outlives this sender.
    let _ = sender.send(events.event("run.started").maybe(|event, list| event.attribute("arguments", list), arguments));

    let work = async {
        let metrics = tempfile::NamedTempFile::new();
        let mut variables = vec![("RUNLOG_RUN_ID", events.id.clone().into())];
        variables.extend(metrics.as_ref().ok().map(|file| ("RUNLOG_METRICS", file.path().into())));
        let mut running = std::pin::pin!(process::run(&job.command, &variables));
        let ended = loop {
            tokio::select! {
                ended = &mut running => break ended,
                () = job.clock.timer(job.heartbeat) => drop(sender.send(events.event("run.heartbeat"))),
            }
        };
        let ended = ended.unwrap_or_else(|error| {
            let tail = format!("cannot run {}: {error}", job.command[0].display());
            warn(&tail);
            Ended { code: if error.kind() == NotFound { 127 } else { 126 }, signal: None, interrupted: false, tail }
        });
        let mut outcome = outcome(&events, &ended, job.record_errors);
        if let Ok(file) = &metrics {
            outcome = with_metrics(outcome, file.path(), warn);
        }
        let _ = sender.send(outcome);
        drop(sender);
        ended.code
    };
    let (code, ()) = tokio::join!(work, recorder.record(queue, paused.is_ok()));
    code
}

impl Recorder<'_> {
    async fn open(&self) -> Result<&Recording> {
        self.recording.get_or_try_init(&self.job.open).await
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
            let send = || {
                within(&self.job.clock, timeout, async { self.spool.send(&self.open().await?.appender, &events).await })
            };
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

async fn within<T>(clock: &Clock, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Err(Error::unavailable(format!("the store did not answer in {}", humantime::format_duration(limit))));
    clock.timeout(limit, work).await.unwrap_or_else(late)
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
    let mut secrets: Vec<String> = secrets.filter(|value| value.len() >= 6).collect();
    secrets.extend(text.split("://").skip(1).filter_map(password_in).map(|password| format!("{password}@")));
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let mut masked = text.to_owned();
    for secret in secrets {
        masked = masked.replace(&secret, if secret.ends_with('@') { "***@" } else { "***" });
    }
    masked
}

/// The password in what follows a URL's `://`.
fn password_in(rest: &str) -> Option<&str> {
    let authority = rest.split(['/', ' ', '\n']).next()?;
    let (login, _) = authority.rsplit_once('@')?;
    let (_, password) = login.split_once(':')?;
    (!password.is_empty()).then_some(password)
}

/// Adds what the job wrote to its metrics file: JSON objects, or lines of `KEY=VALUE`.
fn with_metrics(mut event: Event, file: &Path, warn: &dyn Fn(&str)) -> Event {
    let read = || std::io::read_to_string(decoded(std::io::Read::take(std::fs::File::open(file)?, 1 << 20)));
    let text = read().unwrap_or_else(|error| format!("({error})"));
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut scanner = Scanner::new(rest);
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        match (scanner.value(), line.split_once('=')) {
            (Ok(object), _) if object.kind() == Kind::Object => {
                for (key, value) in object.members() {
                    event = event.typed_metric(&key, value.raw());
                }
                rest = rest[scanner.offset()..].trim_start();
            }
            (_, Some((key, value))) if !line.starts_with('{') => {
                event = event.typed_metric(key.trim(), value.trim());
                rest = after.trim_start();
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
