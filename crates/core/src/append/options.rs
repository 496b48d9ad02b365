//! The options of an append, and its summary.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::ingest::{Mapping, OnError, Rules, Source};
use crate::text::counted;
use crate::time::DateOrder;

/// How to read and identify an append.
#[derive(Clone, Default)]
#[must_use]
#[warn(missing_docs)]
pub struct AppendOptions {
    #[doc(hidden)]
    pub batch_id: Option<String>,
    pub(super) progress: Option<Arc<dyn Fn(u64) + Send + Sync>>,
    rules: Rules,
}

#[warn(missing_docs)]
impl AppendOptions {
    /// Commits the append once, however often it is repeated in the next 90 days. Ids are per destination.
    pub fn batch_id(mut self, id: impl Into<String>) -> Self {
        self.batch_id = Some(id.into());
        self
    }

    /// Gives events this destination, and refuses any that name another.
    pub fn destination(self, destination: impl Into<String>) -> Self {
        self.destinations(vec![destination.into()])
    }

    #[doc(hidden)]
    pub fn destinations(mut self, destinations: Vec<String>) -> Self {
        self.rules.destinations = destinations;
        self
    }

    /// Sets `attributes.environment` of the events that have none, such as `staging`. An empty name sets nothing.
    pub fn environment(mut self, name: impl Into<String>) -> Self {
        self.rules.environment = Some(name.into().trim().to_owned()).filter(|name| !name.is_empty());
        self
    }

    /// Reads every record as this source's.
    pub fn source(mut self, source: Source) -> Self {
        self.rules.source = Some(source);
        self
    }

    /// What to do with a bad record.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.rules.on_error = on_error;
        self
    }

    /// Takes a column from another place in each record.
    pub fn map(mut self, mapping: Mapping) -> Self {
        self.rules.mappings.push(mapping);
        self
    }

    /// How to read a date such as `03/04/2026`.
    pub fn date_order(mut self, order: DateOrder) -> Self {
        self.rules.date_order = Some(order);
        self
    }

    /// Sets a callback that periodically receives the number of events read so far.
    pub fn on_progress(mut self, report: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }

    /// Marks the events as coming from another store. They keep their `source`, and may be of any size.
    #[doc(hidden)]
    pub fn trusted(mut self) -> Self {
        self.rules.is_trusted = true;
        self
    }

    #[doc(hidden)]
    pub fn quarantines(&self) -> bool {
        self.rules.on_error == OnError::Quarantine
    }

    pub(super) fn checked_rules(&self) -> Result<&Rules> {
        // An unset shell variable gives an empty id, and every later batch would be skipped as a repeat.
        if self.batch_id.iter().chain(&self.rules.destinations).any(|name| name.trim().is_empty()) {
            return Err(Error::input("a batch id or destination must not be empty"));
        }
        if !self.rules.mappings.is_empty() && self.rules.source.is_some_and(|source| source != Source::Runlog) {
            return Err(Error::input("--map makes records of our own shape, so it cannot go with another --source"));
        }
        Ok(&self.rules)
    }
}

impl fmt::Debug for AppendOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppendOptions")
            .field("batch_id", &self.batch_id)
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}

/// How a successful append ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Outcome {
    /// The append made a commit.
    Committed,
    /// The store already had its batch id, all its files or all its events.
    AlreadyCommitted,
    /// The input had no events.
    #[default]
    Empty,
}

/// The summary of an append. It prints as one line.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Appended {
    /// How the append ended.
    pub outcome: Outcome,
    /// The table version that the append committed.
    pub version: Option<u64>,
    /// Events stored, not counting `quarantined`.
    pub events: u64,
    /// Events left out because their ids were already stored, or came twice.
    pub skipped: u64,
    /// Bad records stored as `contract.violation` events.
    pub quarantined: u64,
    /// Files left out because they were already loaded.
    pub files_skipped: u64,
    /// Problems that did not fail the append.
    pub warnings: Vec<String>,
}

#[warn(missing_docs)]
impl Appended {
    /// Adds a later commit of the same stream.
    pub(crate) fn absorb(&mut self, later: Self) {
        if later.version.is_some() {
            self.outcome = later.outcome;
            self.version = later.version;
        }
        self.events += later.events;
        self.skipped += later.skipped;
        self.quarantined += later.quarantined;
        self.warnings = later.warnings;
    }
}

impl fmt::Display for Appended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outcome {
            Outcome::Committed => write!(f, "committed {}", counted(self.events, "event"))?,
            Outcome::AlreadyCommitted => f.write_str("already committed; nothing was written")?,
            Outcome::Empty => f.write_str("no events; nothing was written")?,
        }
        for (count, verb, noun, why) in [
            (self.skipped, "skipped", "duplicate event", ""),
            (self.files_skipped, "skipped", "file", " already loaded"),
            (self.quarantined, "quarantined", "bad record", ""),
        ] {
            if count > 0 {
                write!(f, "; {verb} {}{why}", counted(count, noun))?;
            }
        }
        Ok(())
    }
}
