//! Parsers for the values that several commands take.

use chrono::{DateTime, Utc};
use runlog_core::time::{self, DateOrder, Timestamp};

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
