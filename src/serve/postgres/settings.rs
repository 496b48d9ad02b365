//! What `SET` changes and `SHOW` tells. None of it can change what a client may see.

use std::collections::BTreeMap;
use std::time::Duration;

use runlog_core::error::{Error, Result};
use runlog_core::text::excerpt;
use runlog_sql::postgres::TimeZone;

use super::refusal::unsupported;
use crate::catalog::AUDIT_LOGS;

pub(super) const VERSION: &str = "16.6";
/// Of the names that mean nothing here, and of each value.
const MOST_SETTINGS: usize = 200;
const MOST_BYTES: usize = 1000;
const MOST_SAVEPOINTS: usize = 32;

/// A client is told when one of these changes.
const REPORTED: [(&str, &str); 12] = [
    ("application_name", ""),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("default_transaction_read_only", "off"),
    ("in_hot_standby", "off"),
    ("integer_datetimes", "on"),
    ("IntervalStyle", "postgres"),
    ("is_superuser", "off"),
    ("server_encoding", "UTF8"),
    ("server_version", VERSION),
    ("standard_conforming_strings", "on"),
    ("TimeZone", "UTC"),
];
const OTHERS: [(&str, &str); 14] = [
    ("bytea_output", "hex"),
    ("default_table_access_method", "heap"),
    ("default_transaction_isolation", "read committed"),
    ("extra_float_digits", "1"),
    ("jit", "off"),
    ("lc_collate", "C"),
    ("lc_ctype", "C"),
    ("max_identifier_length", "63"),
    ("max_index_keys", "32"),
    ("search_path", AUDIT_LOGS),
    ("server_version_num", "160006"),
    ("statement_timeout", "0"),
    ("transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
];

#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    /// By their names in lower case.
    current: BTreeMap<String, String>,
    at_start: BTreeMap<String, String>,
    /// Within a transaction, what each way of ending it leaves.
    transaction: Option<Endings>,
    /// What `set_config` has done in a query's process, until its connection has been told.
    pub assignments: Vec<Assignment>,
}

/// The arguments of [`Settings::set`].
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Assignment {
    pub name: String,
    pub value: Option<String>,
    pub is_local: bool,
}

#[derive(Debug, Clone)]
struct Endings {
    commit: BTreeMap<String, String>,
    rollback: BTreeMap<String, String>,
    /// Oldest first.
    savepoints: Vec<Savepoint>,
}

#[derive(Debug, Clone)]
struct Savepoint {
    name: String,
    current: BTreeMap<String, String>,
    commit: BTreeMap<String, String>,
}

impl Settings {
    /// From the parameters of a client's first message.
    pub(super) fn at_start<'a>(parameters: impl Iterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let defaults = REPORTED.iter().chain(&OTHERS).map(|(name, value)| (name.to_lowercase(), (*value).to_owned()));
        let mut settings = Self { current: defaults.collect(), ..Self::default() };
        for (name, value) in parameters {
            match name.as_str() {
                "user" | "database" | "replication" => {}
                "options" => {
                    for (name, value) in value.split_whitespace().filter_map(|option| option.split_once('=')) {
                        settings.set(name.trim_start_matches("-c").trim_start_matches('-'), Some(value), false)?;
                    }
                }
                _ => settings.set(name, Some(value), false)?,
            }
        }
        settings.at_start = settings.current.clone();
        Ok(settings)
    }

    /// With the values that another's [`Self::all`] gave.
    pub(super) fn showing(current: BTreeMap<String, String>) -> Self {
        Self { current, ..Self::default() }
    }

    pub(super) fn get(&self, name: &str) -> Result<&str> {
        let unknown = || Error::query(format!("there is no setting {}", excerpt(name))).with_state("42704");
        self.current.get(&name.to_lowercase()).map(String::as_str).ok_or_else(unknown)
    }

    pub(super) fn all(&self) -> &BTreeMap<String, String> {
        &self.current
    }

    pub(super) fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        REPORTED.iter().filter_map(|(name, _)| Some((*name, self.get(name).ok()?)))
    }

    /// Without a value, it goes back to what it was at the start. A local one lasts until the transaction ends.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let name = name.to_lowercase();
        let value = match value {
            Some(value) if value.len() + name.len() > MOST_BYTES || self.current.len() > MOST_SETTINGS => {
                return Err(Error::query("the setting is too long, or there are too many").with_state("54000"));
            }
            Some(value) => checked(&name, value)?,
            None => self.at_start.get(&name).cloned().unwrap_or_default(),
        };
        match &mut self.transaction {
            None if is_local => return Ok(()),
            Some(endings) if !is_local => drop(endings.commit.insert(name.clone(), value.clone())),
            _ => {}
        }
        self.current.insert(name, value);
        Ok(())
    }

    /// Like [`Self::set`], for a query's copy of the settings.
    pub(super) fn assign(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        // Only the connection knows whether there is a transaction. Here, the value lasts for the query.
        self.set(name, value, false)?;
        self.assignments.retain(|earlier| (earlier.name.as_str(), earlier.is_local) != (name, is_local));
        self.assignments.push(Assignment { name: name.to_owned(), value: value.map(str::to_owned), is_local });
        Ok(())
    }

    pub(super) fn reset(&mut self) {
        self.current = self.at_start.clone();
        if let Some(endings) = &mut self.transaction {
            endings.commit = self.at_start.clone();
        }
    }

    pub(super) fn begin(&mut self) {
        self.transaction.get_or_insert_with(|| Endings {
            commit: self.current.clone(),
            rollback: self.current.clone(),
            savepoints: Vec::new(),
        });
    }

    pub(super) fn save(&mut self, name: &str) -> Result<()> {
        let Some(Endings { commit, savepoints, .. }) = &mut self.transaction else {
            return Err(Error::query("a savepoint needs a transaction").with_state("25P01"));
        };
        // Some drivers make one before each statement, and release none.
        if savepoints.len() == MOST_SAVEPOINTS {
            savepoints.remove(0);
        }
        savepoints.push(Savepoint { name: name.to_owned(), current: self.current.clone(), commit: commit.clone() });
        Ok(())
    }

    /// Forgets a savepoint, and those after it.
    pub(super) fn release(&mut self, name: &str) {
        if let Some(Endings { savepoints, .. }) = &mut self.transaction {
            savepoints.truncate(savepoints.iter().rposition(|saved| saved.name == name).unwrap_or(usize::MAX));
        }
    }

    /// Undoes what was set after a savepoint.
    pub(super) fn go_back_to(&mut self, name: &str) -> Result<()> {
        let unknown = || Error::query(format!("there is no savepoint {}", excerpt(name))).with_state("3B001");
        let Endings { commit, savepoints, .. } = self.transaction.as_mut().ok_or_else(unknown)?;
        let position = savepoints.iter().rposition(|saved| saved.name == name).ok_or_else(unknown)?;
        savepoints.truncate(position + 1);
        (self.current, *commit) = (savepoints[position].current.clone(), savepoints[position].commit.clone());
        Ok(())
    }

    pub(super) fn end(&mut self, is_commit: bool) {
        if let Some(Endings { commit, rollback, .. }) = self.transaction.take() {
            self.current = if is_commit { commit } else { rollback };
        }
    }

    pub(super) fn zone(&self) -> TimeZone {
        self.get("timezone").and_then(|name| Ok(TimeZone::parse(name)?)).unwrap_or(TimeZone::UTC)
    }

    /// It can only shorten the server's own limit.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.get("statement_timeout").ok().and_then(duration).filter(|limit| !limit.is_zero())
    }

    /// It always ends with the default schema, so that a tool that assumes `public` still finds the tables.
    pub(super) fn search_path(&self) -> Vec<String> {
        let named = self.get("search_path").unwrap_or("").split(',').map(|name| name.trim().trim_matches('"'));
        itertools::Itertools::unique(named.chain([AUDIT_LOGS])).map(str::to_owned).collect()
    }
}

/// Milliseconds, unless it has a unit.
fn duration(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_millis).ok().or_else(|| humantime::parse_duration(text).ok())
}

/// Refuses a value that would be untrue of the answers.
fn checked(name: &str, value: &str) -> Result<String> {
    let plain = value.trim_matches('\'').to_ascii_lowercase().replace(['-', '_'], "");
    let is_honoured = match name {
        "timezone" => {
            return Ok(match value.parse::<f64>() {
                Ok(hours) if hours.abs() < 24.0 => TimeZone::MinutesEast((hours * 60.0) as i32).name(),
                _ => TimeZone::parse(value)?.name(),
            });
        }
        // What SQL_ASCII asks for is the bytes as they are.
        "client_encoding" if ["utf8", "unicode", "sqlascii"].contains(&plain.as_str()) => return Ok("UTF8".to_owned()),
        "datestyle" if plain.split(',').all(|part| ["iso", "mdy", "dmy", "ymd"].contains(&part.trim())) => {
            return Ok("ISO, MDY".to_owned());
        }
        "client_encoding" | "datestyle" | "server_version" | "server_version_num" | "server_encoding" => false,
        "intervalstyle" => plain == "postgres",
        "bytea_output" => plain == "hex",
        "standard_conforming_strings" | "integer_datetimes" | "array_nulls" => ["on", "true"].contains(&plain.as_str()),
        "transform_null_equals" | "quote_all_identifiers" => ["off", "false"].contains(&plain.as_str()),
        "statement_timeout" => duration(value).is_some(),
        _ => true,
    };
    if is_honoured {
        Ok(value.replace('\0', ""))
    } else {
        Err(unsupported(format_args!("{name} = {}", excerpt(value))))
    }
}
