use std::io::IsTerminal;
use std::path::PathBuf;

use super::print::Output;
use super::shell::Shell;
use crate::own_tables::{self, TableSource};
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
    /// Add a table of your own to join: CSV, JSON or Parquet, at a path or a URL. It can be repeated
    #[arg(long = "table", value_name = "NAME=FILE")]
    tables: Vec<String>,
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

/// The value is never quoted in an error, since a URL may be signed.
fn table_source(argument: String) -> Result<(String, TableSource)> {
    match argument.split_once('=').filter(|(name, file)| !name.contains("://") && !file.is_empty()) {
        Some((name, file)) => Ok((name.to_owned(), TableSource::File(file.into()))),
        None => Err(Error::input("--table takes a name and a file").with_hint("as in --table owners=owners.csv")),
    }
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let is_interactive = arguments.is_interactive();
    let Arguments { query: given, file, output, destination, tables } = arguments;
    if given.is_none() && file.as_ref().is_none_or(|file| file == "-") && tables.iter().any(|it| it.ends_with("=-")) {
        return Err(Error::input("the query and a table cannot both come from standard input"));
    }
    let sources = tables.into_iter().map(table_source).collect::<Result<_>>()?;
    let tables = own_tables::read(sources, &log.settings().query).await?;
    let shell = Shell { log, destination, tables, output };
    if is_interactive {
        return shell.run().await;
    }
    let text = |source: Box<dyn std::io::Read>| std::io::read_to_string(runlog_core::text::decoded(source));
    let sql = match (given, file) {
        (Some(sql), _) => sql,
        (_, Some(file)) if file != *"-" => {
            let read = std::fs::File::open(&file).and_then(|file| text(Box::new(file)));
            read.map_err(|error| Error::input(format!("{}: {error}", file.display())))?
        }
        _ => {
            let script = text(Box::new(std::io::stdin())).map_err(|error| Error::input(format!("stdin: {error}")))?;
            return shell.run_script(&script).await;
        }
    };
    shell.print(&sql).await
}
