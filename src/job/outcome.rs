//! The event that says how a job ended.

use std::path::Path;

use runlog_core::event::{Event, Status};
use runlog_core::json::{JsonKind, Scanner};
use runlog_core::text::decoded;

use super::output::Tails;
use super::process::Ended;
use super::run::RecordedRun;

pub(super) fn status(ended: &Ended) -> Status {
    match ended {
        Ended { interrupted: true, .. } => Status::Cancelled,
        Ended { code: 0, .. } => Status::Completed,
        _ => Status::Failed,
    }
}

/// Adds the exit code, and what the job's output says.
pub(super) fn with_ending(outcome: Event, ended: &Ended) -> Event {
    let mut event = outcome.attribute("exit_code", ended.code);
    if let Some(signal) = ended.signal {
        event = event.attribute("signal", signal.as_str());
    }
    let mut errors = ended.tails.errors.as_str();
    if status(ended) == Status::Failed {
        event = event.error_message(match ended.signal {
            // The job's earlier output does not explain a death by signal.
            Some(signal) => format!("killed by {signal}"),
            None if is_explained_by_output(&ended.tails) => ended.tails.output.clone(),
            None if errors.is_empty() => format!("exited with code {}", ended.code),
            None => std::mem::take(&mut errors).to_owned(),
        });
    } else if ended.tails.are_mixed {
        // The tail includes standard output, which may be data.
        errors = "";
    }
    if errors.is_empty() { event } else { event.attribute("stderr", errors) }
}

/// Whether standard output explains the failure, as dbt's does. Otherwise it may be data, and is not stored.
fn is_explained_by_output(tails: &Tails) -> bool {
    let says = |text: &str, word| text.to_lowercase().contains(word);
    let reports_failure = |text| says(text, "error") || says(text, "fail");
    let only_warned = says(&tails.errors, "warning") && !reports_failure(&tails.errors);
    reports_failure(&tails.output) && (tails.errors.is_empty() || only_warned)
}

/// Sets the run's metrics from the job's file of JSON objects or `KEY=VALUE` lines. Returns any unparsed text.
pub(super) fn read_metrics(run: &RecordedRun, file: &Path) -> Option<String> {
    let read = || std::io::read_to_string(decoded(std::io::Read::take(std::fs::File::open(file)?, 1 << 20)));
    let text = read().unwrap_or_else(|error| format!("({error})"));
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut scanner = Scanner::new(rest);
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        match (scanner.value(), line.split_once('=')) {
            (Ok(object), _) if object.kind() == JsonKind::Object => {
                for (key, value) in object.members() {
                    run.metric(key.into_owned(), value.raw().to_owned());
                }
                rest = rest[scanner.offset()..].trim_start();
            }
            (_, Some((key, value))) if !line.starts_with('{') => {
                run.metric(key.trim().to_owned(), value.trim().to_owned());
                rest = after.trim_start();
            }
            _ => return Some(rest.to_owned()),
        }
    }
    None
}
