use super::print;
use crate::connect::Engine;
use crate::{Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    engine: Engine,
    /// Read the files under parquet/ by a glob, and not the Delta tables. A glob can miss part of a commit under way
    #[arg(long)]
    files: bool,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    print::line(crate::connect::statements(&log.answers(), arguments.engine, arguments.files).await?)
}
