use std::path::PathBuf;

use runlog_core::text::counted;

use super::{print, values};
use crate::{AccountTable, Input, Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// account, destination, connector (or connection), user, account_membership, destination_membership,
    /// active_volume, incremental_mar, usage_cost, credits_used or transformation_runs
    table: AccountTable,
    /// CSV, JSON or Parquet; - is standard input
    file: PathBuf,
    /// How to read a date such as 03/04/2026
    #[arg(long)]
    date_order: Option<values::DateOrderArgument>,
}

pub(super) async fn run(log: &Log, Arguments { table, file, date_order }: Arguments) -> Result<()> {
    let imported = log.import(table, Input::from_argument(&file), date_order.map(Into::into)).await?;
    let read = counted(imported.rows_read, "row");
    print::note(format_args!(
        "read {read}; {} new or changed; {} now has {}",
        imported.rows_changed, table.spec.name, imported.rows_stored
    ));
    Ok(())
}
