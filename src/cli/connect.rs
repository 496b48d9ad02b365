use super::print;
use crate::connect::Engine;
use crate::{Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    engine: Engine,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    print::line(log.statements_for(arguments.engine).await?)
}
