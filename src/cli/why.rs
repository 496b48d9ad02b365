use itertools::Itertools;

use super::print;
use crate::{Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// TYPE/ID, a name such as a dbt model's, or a table
    #[arg(value_name = "RESOURCE")]
    resource: String,
    /// Only in this destination [default: each one that the resource has events in]
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
}

pub(super) async fn run(log: &Log, Arguments { resource, destination }: Arguments) -> Result<()> {
    print::line(log.why(&resource, destination.as_deref()).await?.iter().join("\n\n"))
}
