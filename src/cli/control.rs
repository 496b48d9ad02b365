use std::time::Duration;

use super::{print, values};
use crate::text::counted;
use crate::{Control, Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// TYPE/ID, a name, or a pattern with * and ?, such as 'cron/*'
    #[arg(value_name = "PATTERN")]
    pattern: String,
    /// Only in this destination [default: each one that a resource has events in]
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// Who is doing this [default: your user name]
    #[arg(long)]
    author: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct MuteArguments {
    #[command(flatten)]
    pub which: Arguments,
    /// How long, such as 2h. 0s ends a mute
    #[arg(long = "for", value_name = "AGE", value_parser = humantime::parse_duration)]
    pub length: Duration,
}

pub(super) async fn run(log: &Log, arguments: Arguments, control: Control) -> Result<()> {
    let Arguments { pattern, destination, author } = arguments;
    let resources = log.control(control, &pattern, destination.as_deref(), &values::author(author)).await?;
    let done = match control {
        Control::Pause => "paused",
        Control::Resume => "resumed",
        Control::Mute(Duration::ZERO) => "unmuted",
        Control::Mute(_) => "muted",
        Control::Retire => "retired",
    };
    for resource in &resources {
        print::note(format_args!("{done} {resource}"));
    }
    if resources.len() > 1 {
        print::note(format_args!("{done} {}", counted(resources.len() as u64, "resource")));
    }
    Ok(())
}
