use super::{print, values};
use crate::{Log, Resource, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[arg(value_name = "TYPE/ID")]
    resource: Resource,
    /// Only in this destination [default: each one that the resource has events in]
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// Who is doing this [default: your user name]
    #[arg(long)]
    author: Option<String>,
}

pub(super) async fn run(log: &Log, Arguments { resource, destination, author }: Arguments, pause: bool) -> Result<()> {
    let (destination, author) = (destination.as_deref(), values::author(author));
    if pause {
        log.pause(&resource, destination, &author).await?;
    } else {
        log.resume(&resource, destination, &author).await?;
    }
    print::note(format_args!("{} {resource}", if pause { "paused" } else { "resumed" }));
    Ok(())
}
