//! Results go to standard output, and everything else to standard error.

use std::io::{self, IsTerminal, Write};

use futures::TryStreamExt;
use runlog_core::text::printable;

use crate::{Appended, Error, Format, Result, Rows};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Output {
    Table,
    Csv,
    /// CSV in which text cannot run as a formula
    Spreadsheet,
    Json,
    Jsonl,
    Parquet,
}

impl From<Output> for Format {
    fn from(output: Output) -> Self {
        match output {
            Output::Table => Self::Table,
            Output::Csv => Self::Csv,
            Output::Spreadsheet => Self::SpreadsheetCsv,
            Output::Json => Self::Json,
            Output::Jsonl => Self::JsonLines,
            Output::Parquet => Self::Parquet,
        }
    }
}

pub(super) async fn rows(rows: Rows, output: Output) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    if output == Output::Parquet && is_terminal {
        return Err(Error::input("Parquet is not for a terminal").with_hint("redirect it: > result.parquet"));
    }
    let mut parts = rows.encode(output.into());
    while let Some(part) = parts.try_next().await? {
        if is_terminal {
            bytes(inert(&String::from_utf8_lossy(&part)).as_bytes())?;
        } else {
            bytes(&part)?;
        }
    }
    Ok(())
}

pub(super) fn line(text: impl std::fmt::Display) -> Result<()> {
    bytes(inert(&format!("{text}\n")).as_bytes())
}

/// Like [`line`], for a command whose exit code is its answer, whether or not anyone reads this.
pub(super) fn explanation(text: impl std::fmt::Display) {
    let _ = io::stdout().write_all(inert(&format!("{text}\n")).as_bytes());
}

/// A reader that has had enough, such as `head`, ends the program quietly.
pub(super) fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|error| Error::unavailable(format!("cannot write the result: {error}"))),
    }
}

pub(super) fn note(text: impl std::fmt::Display) {
    // A failure to write here could be reported nowhere.
    let _ = io::stderr().write_all(inert(&format!("{text}\n")).as_bytes());
}

pub(super) fn warning(text: &str) {
    note(format_args!("warning: {text}"));
}

pub(super) fn appended(appended: &Appended) {
    for text in &appended.warnings {
        warning(text);
    }
    note(appended);
}

pub(super) fn error(error: &Error) {
    note(format_args!("error: {error}"));
}

/// Text whose only effect on a terminal is its line breaks.
fn inert(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}
