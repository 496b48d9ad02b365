use runlog_core::text::counted;

use super::{print, values};
use crate::{AccountTable, EraseOptions, Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A SQL condition on the table's columns
    #[arg(long = "where", value_name = "SQL")]
    condition: String,
    /// Erase from this account table, and not from the events
    #[arg(long)]
    table: Option<AccountTable>,
    /// Really erase. Without it, the rows are only counted
    #[arg(long)]
    yes: bool,
    /// Who is doing this [default: your user name]
    #[arg(long)]
    author: Option<String>,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let mut options = EraseOptions::default().confirmed(arguments.yes).author(values::author(arguments.author));
    if let Some(table) = arguments.table {
        options = options.table(table);
    }
    let erased = log.erase(&arguments.condition, &options).await?;
    let rows = counted(erased.rows, "row");
    if arguments.yes {
        print::line(format_args!("erased {rows}; deleted {}", counted(erased.files_deleted, "file")))
    } else {
        print::line(format_args!("{rows} would be erased; add --yes to do it for good"))
    }
}
