use std::io::IsTerminal;
use std::path::PathBuf;

use super::print::{self, Output};
use crate::{Error, Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// One statement. Without it or --file, standard input is read, as a shell if it is a terminal
    #[arg(allow_hyphen_values = true, value_parser = not_a_flag)]
    query: Option<String>,
    /// Read the query from this file
    #[arg(long, short, conflicts_with = "query")]
    file: Option<PathBuf>,
    /// The result's format
    #[arg(long, short, default_value = "table")]
    output: Output,
    /// See only this destination's rows, in every table and view
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
}

impl Arguments {
    pub(super) fn is_interactive(&self) -> bool {
        self.query.is_none() && self.file.is_none() && std::io::stdin().is_terminal()
    }
}

/// Pasted SQL often starts with a `--` comment, which has a line after it. A mistyped flag does not.
fn not_a_flag(text: &str) -> Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') { Err("there is no such option") } else { Ok(text.to_owned()) }
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    if arguments.is_interactive() {
        return super::shell::run(log, arguments.destination.as_deref(), arguments.output).await;
    }
    let Arguments { query: given, file, output, destination } = arguments;
    let text = |source: Box<dyn std::io::Read>| std::io::read_to_string(runlog_core::text::decoded(source));
    let sql = match (given, file) {
        (Some(sql), _) => sql,
        (_, Some(file)) if file != *"-" => {
            let read = std::fs::File::open(&file).and_then(|file| text(Box::new(file)));
            read.map_err(|error| Error::input(format!("{}: {error}", file.display())))?
        }
        _ => {
            let script = text(Box::new(std::io::stdin())).map_err(|error| Error::input(format!("stdin: {error}")))?;
            return super::shell::run_script(log, destination.as_deref(), output, &script).await;
        }
    };
    print::query(log, destination.as_deref(), &sql, output).await
}
