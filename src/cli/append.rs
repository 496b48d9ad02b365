use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};

use super::{print, values};
use crate::job::ENVIRONMENT_VARIABLE;
use crate::{AppendOptions, Error, FollowOptions, Input, Log, Mapping, OnError, Result, Source, WriterOptions};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Files, folders or URLs of JSON Lines, JSON, CSV or Parquet, perhaps compressed. None, or -, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The records' shape
    #[arg(long, default_value = "auto", value_parser = source())]
    source: std::option::Option<Source>,
    /// Commit once under this id, however often it is repeated. Without it, each line of a file is stored once
    #[arg(long, value_name = "ID")]
    batch_id: Option<String>,
    /// Give events this destination, and refuse any that name another
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// The environment of the events that name none, such as dev or staging [default: production]
    #[arg(long, value_name = "NAME", env = ENVIRONMENT_VARIABLE, hide_env_values = true)]
    environment: Option<String>,
    /// What to do with a bad record [default: fail; with --follow, quarantine]
    #[arg(long, value_parser = ["fail", "quarantine"])]
    on_error: Option<String>,
    /// Take a column from a dotted path, or from a constant in quotes: event_type="'page.view'"
    #[arg(long, value_name = "COLUMN=PATH")]
    map: Vec<Mapping>,
    /// How to read a date such as 03/04/2026
    #[arg(long)]
    date_order: Option<values::DateOrderArgument>,
    /// Keep reading one growing file, or a pipe, of JSON Lines
    #[arg(long, conflicts_with = "batch_id")]
    follow: bool,
    /// Stop following at the end of what the file holds now
    #[arg(long, requires = "follow")]
    once: bool,
    /// When following, commit lines that have waited this long
    #[arg(long, requires = "follow", default_value = "5s", value_name = "AGE", value_parser = humantime::parse_duration)]
    flush_age: Duration,
}

fn source() -> impl TypedValueParser<Value = Option<Source>> {
    let names = std::iter::once("auto").chain(Source::ALL.iter().map(|source| source.as_str()));
    PossibleValuesParser::new(names).map(|name| Source::ALL.iter().copied().find(|source| source.as_str() == name))
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let quarantine = arguments.on_error.map_or(arguments.follow, |choice| choice == "quarantine");
    let mut options = AppendOptions::default().on_error(if quarantine { OnError::Quarantine } else { OnError::Fail });
    if let Some(source) = arguments.source {
        options = options.source(source);
    }
    if let Some(id) = arguments.batch_id {
        options = options.batch_id(id);
    }
    if let Some(destination) = arguments.destination {
        options = options.destination(destination);
    }
    if let Some(environment) = arguments.environment {
        options = options.environment(environment);
    }
    if let Some(order) = arguments.date_order {
        options = options.date_order(order.into());
    }
    for mapping in arguments.map {
        options = options.map(mapping);
    }

    let mut inputs: Vec<Input> = arguments.files.iter().map(|file| Input::from_argument(file)).collect();
    if inputs.is_empty() {
        if std::io::stdin().is_terminal() {
            print::note("reading events from standard input; Ctrl-D ends it");
        }
        inputs.push(Input::from_argument("-".as_ref()));
    }
    if crate::demo::is_in(log).await.unwrap_or(false) {
        print::warning("this store holds the demo's sample events; give real ones their own --store");
    }
    let appended = if arguments.follow {
        let [input] = <[Input; 1]>::try_from(inputs).map_err(|_| Error::input("--follow takes one file"))?;
        let follow = FollowOptions::default()
            .once(arguments.once)
            .flush(WriterOptions::default().flush_age(arguments.flush_age));
        log.follow(input, &options, follow, super::interrupted()).await?
    } else {
        // It draws nothing unless standard error is a terminal.
        let style = ProgressStyle::with_template("{spinner} {human_pos} events read in {elapsed}")
            .expect("the template is valid");
        let progress = ProgressBar::no_length().with_style(style);
        let bar = progress.clone();
        let appended = log.append_from(inputs, &options.on_progress(move |events| bar.set_position(events))).await;
        progress.finish_and_clear();
        appended?
    };
    print::appended(&appended);
    Ok(())
}
