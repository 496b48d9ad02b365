use std::time::Duration;

use super::print;
use crate::{Log, MaintainOptions, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Drop the days whose events are all older than this, such as 90d
    #[arg(long, value_name = "AGE", value_parser = age)]
    retain: Option<Duration>,
    /// Report what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Derive runs and resource_health again from all events
    #[arg(long)]
    rebuild: bool,
}

/// Whoever types `6m` here means months, and minutes would drop everything before today.
fn age(text: &str) -> Result<Duration, String> {
    if text.strip_suffix('m').is_some_and(|number| number.trim().parse::<u64>().is_ok()) {
        return Err("m could be minutes or months; write 6months or 180d".to_owned());
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let mut options = MaintainOptions::default().dry_run(arguments.dry_run).rebuild(arguments.rebuild);
    if let Some(age) = arguments.retain {
        options = options.retain(age);
    }
    let done = log.maintain(options).await?;
    if arguments.dry_run {
        print::note("dry run: nothing was changed. A real one would report:");
    }
    print::note(&done);
    done.failures.into_iter().next().map_or(Ok(()), Err)
}
