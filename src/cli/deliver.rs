use chrono::{DateTime, Utc};
use runlog_core::text::counted;

use super::{print, values};
use crate::{DeliverOptions, Error, Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only to this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Send again the events from this time, an age such as 7d, or `beginning`
    #[arg(long, value_name = "TIME", value_parser = replay_time)]
    replay_from: Option<DateTime<Utc>>,
    /// Give up on the events that a sink refuses, even if it accepts none
    #[arg(long, requires = "sink")]
    drop_refused: bool,
    /// Send each sink only a sample, to check its settings
    #[arg(long, conflicts_with_all = ["replay_from", "drop_refused", "forget"])]
    test: bool,
    /// Forget a sink that is gone, so that maintain stops keeping history for it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["sink", "replay_from"])]
    forget: Option<String>,
}

fn replay_time(text: &str) -> Result<DateTime<Utc>, String> {
    values::time_or_age(if matches!(text, "beginning" | "0") { "1900-01-01" } else { text })
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    if let Some(name) = arguments.forget {
        return log.forget_sink(&name).await.map(|()| print::note(format_args!("forgot {name}")));
    }
    let mut options = DeliverOptions::default().drop_refused(arguments.drop_refused).test(arguments.test);
    if let Some(name) = arguments.sink {
        options = options.sink(name);
    }
    if let Some(time) = arguments.replay_from {
        options = options.replay_from(time);
    }
    let reports = log.deliver(&options).await?;
    reports.iter().for_each(print::note);
    let stopped: Vec<&Error> = reports.iter().filter_map(|report| report.error.as_ref()).collect();
    if stopped.is_empty() {
        return Ok(());
    }
    if arguments.test {
        return Err(Error::unavailable(format!("{} did not take the sample", counted(stopped.len() as u64, "sink"))));
    }
    let error = Error::unavailable(format!("{} stopped early", counted(stopped.len() as u64, "sink")))
        .with_hint("nothing is lost: the next pass carries on");
    match stopped.iter().find_map(|error| error.hint()) {
        Some(hint) => Err(error.with_hint(hint)),
        None => Err(error),
    }
}
