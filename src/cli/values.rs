//! Parsers for the values that several commands take.

use chrono::{DateTime, Utc};
use runlog_core::event::{ENVIRONMENT, Event, PERIOD_START};
use runlog_core::time::{self, DateOrder, Timestamp};

use crate::job::{self, ENVIRONMENT_VARIABLE, PERIOD_START_VARIABLE, non_blank};

// Where a run takes place, and which data it is for.
#[derive(clap::Args)]
pub(super) struct RunContext {
    /// Such as dev or staging [default: production]
    #[arg(long, value_name = "NAME", env = ENVIRONMENT_VARIABLE, hide_env_values = true)]
    environment: Option<String>,
    /// The start of the period whose data the run is for, as a date or a time
    #[arg(long, value_name = "TIME", env = PERIOD_START_VARIABLE, hide_env_values = true, value_parser = period_start)]
    period_start: Option<String>,
}

impl RunContext {
    /// Adds the attributes that the event lacks.
    pub(super) fn add_to(self, event: Event) -> Event {
        event
            .or_attribute(ENVIRONMENT, non_blank(self.environment))
            .or_attribute(PERIOD_START, non_blank(self.period_start))
    }
}

fn period_start(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        Ok(String::new())
    } else {
        job::period_start(text).map_err(|error| error.message().to_owned())
    }
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum DateOrderArgument {
    Dmy,
    Mdy,
}

impl From<DateOrderArgument> for DateOrder {
    fn from(order: DateOrderArgument) -> Self {
        match order {
            DateOrderArgument::Dmy => Self::Dmy,
            DateOrderArgument::Mdy => Self::Mdy,
        }
    }
}

pub(super) fn time(text: &str) -> Result<DateTime<Utc>, String> {
    time::parse(text, None).map(Timestamp::to_datetime).map_err(|cause| format!("it {cause}"))
}

/// A time, or an age such as `24h`.
pub(super) fn time_or_age(text: &str) -> Result<DateTime<Utc>, String> {
    match humantime::parse_duration(text) {
        Ok(age) => Ok((Timestamp::from(Utc::now()) - age).max(Timestamp::default()).to_datetime()),
        Err(_) => time(text),
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}

/// The name given, or else the user running this.
pub(super) fn author(given: Option<String>) -> String {
    #[cfg(unix)]
    let account = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.name);
    #[cfg(not(unix))]
    let account = || std::env::var("USERNAME").ok();
    given.or_else(|| std::env::var("USER").ok()).or_else(account).unwrap_or_else(|| "unknown".to_owned())
}
