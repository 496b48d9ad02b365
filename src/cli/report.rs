use chrono::{DateTime, Utc};

use super::{print, values};
use crate::{Log, ReportOptions, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    /// One file with charts, which needs no server
    Html,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A time, or an age such as 30d [default: seven days before its end]
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    since: Option<DateTime<Utc>>,
    /// A time or an age [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    until: Option<DateTime<Utc>>,
    /// Only this team, or this owner if the settings have no teams
    #[arg(long, value_name = "NAME")]
    team: Vec<String>,
    /// Only this destination
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// Only this environment, such as production
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    #[arg(long, short, default_value = "text")]
    output: Output,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let mut options = arguments.team.into_iter().fold(ReportOptions::default(), ReportOptions::team);
    options = arguments.since.into_iter().fold(options, ReportOptions::since);
    options = arguments.until.into_iter().fold(options, ReportOptions::until);
    options = arguments.destination.into_iter().fold(options, ReportOptions::destination);
    options = arguments.environment.as_deref().into_iter().fold(options, ReportOptions::environment);
    let report = log.report(&options).await?;
    match arguments.output {
        Output::Text => print::line(report),
        Output::Html => print::line(report.html()),
    }
}
