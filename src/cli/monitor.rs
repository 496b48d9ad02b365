use chrono::{DateTime, Utc};
use runlog_core::text::counted;

use super::{print, values};
use crate::{Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Judge history as it stood at this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    now: Option<DateTime<Utc>>,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let mut monitored = log.monitor(arguments.now.unwrap_or_else(|| log.clock().now())).await?;
    for (event_type, resource) in monitored.signals.iter().chain(&monitored.incidents) {
        print::line(format_args!("{event_type} {resource}"))?;
    }
    let signals = counted(monitored.signals.len() as u64, "signal");
    print::note(format_args!("appended {signals} and {}", counted(monitored.incidents.len() as u64, "incident event")));
    let last = monitored.failures.pop();
    monitored.failures.iter().for_each(print::error);
    last.map_or(Ok(()), Err)
}
