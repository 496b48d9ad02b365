use super::print;
use crate::connect::Engine;
use crate::{Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    engine: Engine,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    print::line(crate::connect::statements(log.catalog(), arguments.engine).await?)
}
