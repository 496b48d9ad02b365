use std::path::PathBuf;

use chrono::{DateTime, Utc};
use runlog_core::text::counted;

use super::{print, values};
use crate::{Input, Log, Result, Usage};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Record primary keys as active. Only hashes are stored, and a key counts once per table per month
    Record {
        /// The destination that the rows were written to
        #[arg(long)]
        destination: String,
        /// The pipeline that wrote them
        #[arg(long)]
        connector: String,
        /// The table's schema
        #[arg(long)]
        schema: String,
        /// The table
        #[arg(long)]
        table: String,
        /// When the rows were active [default: now]
        #[arg(long, value_name = "TIME", value_parser = values::time)]
        at: Option<DateTime<Utc>>,
        /// The rows are free of charge
        #[arg(long)]
        free: bool,
        /// One key on each line; - is standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
}

pub(super) async fn run(log: &Log, command: Command) -> Result<()> {
    let Command::Record { destination, connector, schema, table, at, free, file } = command;
    let usage =
        Usage::new(destination, connector, schema, table).at(at.unwrap_or_else(|| log.clock().now())).free(free);
    print::note(format_args!(
        "recorded {}",
        counted(log.record_usage(&usage, Input::from_argument(&file)).await?, "key")
    ));
    Ok(())
}
