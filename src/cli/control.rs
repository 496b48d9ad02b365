use std::time::Duration;

use chrono::{DateTime, Utc};
use runlog_core::text::{counted, lasting};

use super::{print, values};
use crate::{Control, Log, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// TYPE/ID, a name, or a pattern with * and ?, such as 'cron/*'. `mute` also takes an incident's id
    #[arg(value_name = "PATTERN")]
    pattern: String,
    /// Only in this destination [default: all]
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// Only in this environment, such as production [default: all that are watched]
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    /// Who is doing this [default: your user name]
    #[arg(long)]
    author: Option<String>,
    /// List the resources that match, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct MuteArguments {
    #[command(flatten)]
    which: Arguments,
    /// How long, such as 2h. 0s ends every mute, planned ones too
    #[arg(long = "for", value_name = "AGE", value_parser = humantime::parse_duration)]
    length: Duration,
    /// When it begins, for planned work. A time without a zone is in UTC [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    from: Option<DateTime<Utc>>,
}

pub(super) async fn mute(log: &Log, MuteArguments { which, length, from }: MuteArguments) -> Result<()> {
    run(log, which, from.map_or(Control::Mute(length), |from| Control::MuteFrom(from, length))).await
}

pub(super) async fn run(log: &Log, arguments: Arguments, control: Control) -> Result<()> {
    let Arguments { pattern, destination, environment, author, dry_run } = arguments;
    let mut order = log.pauses().order(control, &pattern, destination.as_deref()).await?;
    if let Some(name) = environment {
        order = order.only_in(&name)?;
    }
    if !dry_run {
        log.pauses().record(&order, &values::author(author)).await?;
    }
    let (verb, past) = control.verb_and_past_tense();
    let done = if dry_run { format!("would {verb}") } else { past.to_owned() };
    let when = match control {
        Control::MuteFrom(from, length) => {
            format!(" from {}, for {}", log.catalog().runs().declarations().zone().spell(from.into()), lasting(length))
        }
        _ => String::new(),
    };
    let resources = order.resources();
    for resource in &resources {
        print::note(format_args!("{done} {resource}{when}"));
    }
    if resources.len() > 1 {
        print::note(format_args!("{done} {}", counted(resources.len() as u64, "resource")));
    }
    if let Some(doubt) = order.typo_warning().filter(|_| control == Control::Pause) {
        print::warning(&doubt);
    }
    Ok(())
}
