use std::time::Duration;

use super::print;
use crate::{CheckOptions, Log, Result};

/// The exit code if anything is not well.
const NOT_WELL: i32 = 3;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// TYPE/ID, a name, or a table such as analytics.orders
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Also require a success of each within this time, such as 6h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Only in this destination [default: each one that has the resource]
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// In this environment [default: production]
    #[arg(long, value_name = "NAME", env = "RUNLOG_ENVIRONMENT")]
    environment: Option<String>,
    /// Print the answer as one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let mut options = CheckOptions::default().environment(&arguments.environment.unwrap_or_default());
    options = arguments.destination.into_iter().fold(options, CheckOptions::destination);
    options = arguments.max_age.into_iter().fold(options, CheckOptions::max_age);
    let checked = log.check(&Vec::from_iter(arguments.names.iter().map(String::as_str)), &options).await?;
    checked.warning.iter().for_each(|text| print::warning(text));
    match arguments.json {
        true => print::explanation(serde_json::to_string(&checked).expect("it has a JSON form")),
        false => print::explanation(&checked),
    }
    if checked.ok { Ok(()) } else { std::process::exit(NOT_WELL) }
}
