//! How far a pull has got. Its marks are transaction ids of the events table, so they commit with the events.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use runlog_core::error::Result;
use runlog_core::table::{Snapshot, TransactionId};
use runlog_runs::pulls::{CATCHING_UP, mark_prefix};

/// Counts the pull's commits, so that of two pulls that read the same cursor only one commits.
const COMMITS: &str = "commits";
/// The start of the history that has been asked for.
const FROM: &str = "from";
/// Every change before this time is stored. It is absent during a backfill.
const SINCE: &str = "since";
const BACKFILL_BEGAN: &str = "backfill.began";
const BACKFILL_REACHED: &str = "backfill.reached";
/// Starts the names of a tool's own marks that say how much history has been read.
pub(super) const HISTORY: &str = "history.";
pub(super) const NOT_BEFORE: &str = "not_before";

const USUAL_HISTORY: Duration = Duration::from_hours(90 * 24);
/// Each sweep reads again this much of the last. A tool may show a change a while after the time that it gives it.
const OVERLAP: Duration = Duration::from_mins(5);

/// One reading of all that has changed in a tool since some time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sweep {
    pub since: DateTime<Utc>,
    /// The start of the history that is wanted.
    pub from: DateTime<Utc>,
    pub began: DateTime<Utc>,
    pub is_backfill: bool,
    /// Where a backfill was stopped, in whatever order its tool lists runs.
    pub reached: Option<DateTime<Utc>>,
}

pub(super) struct Cursor {
    prefix: String,
    stored: BTreeMap<String, i64>,
    current: BTreeMap<String, i64>,
}

impl Cursor {
    pub(super) fn load(events: &Snapshot, pull: &str) -> Result<Self> {
        let prefix = mark_prefix(pull);
        let stored: BTreeMap<String, i64> =
            events.transactions_starting(&prefix)?.map(|(name, value)| (name.to_owned(), value)).collect();
        Ok(Self { prefix, current: stored.clone(), stored })
    }

    pub(super) fn get(&self, mark: &str) -> Option<i64> {
        self.current.get(mark).copied()
    }

    pub(super) fn set(&mut self, mark: &str, value: Option<i64>) {
        match value {
            Some(value) => self.current.insert(mark.to_owned(), value),
            None => self.current.remove(mark),
        };
    }

    pub(super) fn time(&self, mark: &str) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_micros(self.get(mark)?)
    }

    pub(super) fn set_time(&mut self, mark: &str, time: Option<DateTime<Utc>>) {
        self.set(mark, time.map(|time| time.timestamp_micros()));
    }

    /// Asking for more history than before starts the backfill again.
    pub(super) fn begin_sweep(&mut self, wanted: Option<DateTime<Utc>>, now: DateTime<Utc>) -> Sweep {
        let from = self.time(FROM).into_iter().chain(wanted).min().unwrap_or(now - USUAL_HISTORY);
        if self.get(FROM) != Some(from.timestamp_micros()) {
            self.current.retain(|mark, _| !mark.starts_with(HISTORY) && mark != SINCE && mark != BACKFILL_REACHED);
            self.set_time(FROM, Some(from));
            self.set_time(BACKFILL_BEGAN, Some(now));
        }
        match self.time(SINCE) {
            Some(since) => Sweep { since, from, began: now, is_backfill: false, reached: None },
            None => {
                self.set_time(CATCHING_UP, Some(now));
                let (began, reached) = (self.time(BACKFILL_BEGAN).unwrap_or(now), self.time(BACKFILL_REACHED));
                Sweep { since: from, from, began, is_backfill: true, reached }
            }
        }
    }

    pub(super) fn reach(&mut self, position: DateTime<Utc>) {
        if self.get(SINCE).is_none() {
            self.set_time(BACKFILL_REACHED, Some(position));
        }
    }

    /// A pull has caught up once a sweep has followed its backfill, which may have taken days.
    pub(super) fn end_sweep(&mut self, sweep: &Sweep, clock_lag: Duration) {
        self.set_time(SINCE, Some(sweep.began - clock_lag - OVERLAP));
        self.set(BACKFILL_BEGAN, None);
        self.set(BACKFILL_REACHED, None);
        if !sweep.is_backfill {
            self.set(CATCHING_UP, None);
        }
    }

    /// Whether it is worth a commit with no events. Time alone is not: the next sweep can start where this one did.
    pub(super) fn has_changed(&self) -> bool {
        let is_not_time = |(mark, _): &(&String, &i64)| *mark != SINCE;
        self.current.iter().filter(is_not_time).ne(self.stored.iter().filter(is_not_time))
    }

    /// The ids for a commit. Call [`Self::committed`] once it is made.
    pub(super) fn changes(&mut self, now: DateTime<Utc>) -> Vec<TransactionId> {
        self.set(COMMITS, Some(self.stored.get(COMMITS).map_or(1, |commits| commits + 1)));
        if self.get(CATCHING_UP).is_some() {
            self.set_time(CATCHING_UP, Some(now));
        }
        let name = |mark: &str| format!("{}{mark}", self.prefix);
        let changed = self.current.iter().filter(|(mark, value)| self.stored.get(*mark) != Some(value));
        let removed = self.stored.iter().filter(|(mark, _)| !self.current.contains_key(*mark));
        changed
            .map(|(mark, value)| TransactionId::set(name(mark), self.stored.get(mark).copied(), *value))
            .chain(removed.map(|(mark, value)| TransactionId::forget(name(mark), *value)))
            .collect()
    }

    pub(super) fn committed(&mut self) {
        self.stored.clone_from(&self.current);
    }
}
