//! Finds a try's error in its log.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use itertools::Itertools;
use runlog_core::cause::gives_a_reason;
use serde::Deserialize;

use crate::pull::run::traceback;

const OUTPUT_LINES: usize = 20;

#[derive(Deserialize)]
struct LogLine {
    event: String,
    logger: Option<String>,
    error_detail: Option<Vec<Exception>>,
}

#[derive(Deserialize)]
struct Exception {
    exc_type: String,
    exc_value: String,
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    filename: String,
    lineno: i64,
    name: String,
}

/// The exception that failed a try. If it gives no reason, as when a command exits with a code, the last of the output
/// follows it.
pub(super) fn error_in(log: impl Read) -> Option<String> {
    let (mut output, mut error) = (VecDeque::new(), None);
    for line in BufReader::new(log).split(b'\n').map_while(std::io::Result::ok) {
        let Ok(LogLine { event, logger, error_detail }) = serde_json::from_slice(&line) else { continue };
        let is_output = |logger: String| ["Subprocess", "task.std", "PodManager"].iter().any(|it| logger.contains(it));
        match error_detail.into_iter().flatten().next() {
            Some(Exception { exc_type, exc_value, frames }) if event == "Task failed with exception" => {
                let exception = format!("{exc_type}: {exc_value}");
                let frame = |it: &Frame| format!("  File \"{}\", line {}, in {}\n", it.filename, it.lineno, it.name);
                error = Some(match gives_a_reason(&exception) {
                    true => traceback(&frames.iter().map(frame).collect_vec(), &exception),
                    false => [&exception].into_iter().chain(&output).join("\n"),
                });
            }
            _ if event == "Output:" => output.clear(),
            _ if logger.is_some_and(is_output) && !event.starts_with("Command exited with") => {
                output.push_back(event);
                output.drain(..output.len().saturating_sub(OUTPUT_LINES));
            }
            _ => {}
        }
    }
    error
}
