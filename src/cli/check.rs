use std::time::Duration;

use super::{Context, print};
use crate::Result;
use crate::client::{ClientConnection, Options};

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

pub(super) async fn run(context: &Context, arguments: Arguments) -> Result<()> {
    let Arguments { names, max_age, destination, environment, json } = arguments;
    let connection = ClientConnection::new(Options { destination, environment, ..context.client_options() });
    let checked = connection.check(&Vec::from_iter(names.iter().map(String::as_str)), max_age).await?;
    checked.warning.iter().for_each(|text| print::warning(text));
    match json {
        true => print::explanation(serde_json::to_string(&checked).expect("it has a JSON form")),
        false => print::explanation(&checked),
    }
    if checked.ok { Ok(()) } else { std::process::exit(NOT_WELL) }
}
