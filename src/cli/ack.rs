use super::{print, values};
use crate::{Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Its id, as `runlog status` and its messages give it
    #[arg(value_name = "INCIDENT")]
    incident: String,
    /// Who is taking it [default: your user name]
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
    /// What to tell the others
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub(super) async fn run(log: &Log, Arguments { incident, author, note }: Arguments) -> Result<()> {
    let author = values::author(author);
    let root = log.acknowledge(incident.trim(), &author, note.as_deref()).await?;
    print::note(format_args!("{author} has taken {}, whose root is {root}", incident.trim()));
    Ok(())
}
