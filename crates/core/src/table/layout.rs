//! Every object key in a store.

use std::collections::BTreeSet;

use object_store::path::Path;

use crate::time::Day;

/// The keys of one table.
#[derive(Debug)]
pub struct Layout {
    delta: Path,
    log: Path,
    published: Path,
    pending: Path,
    partition: Option<&'static str>,
}

/// A file in the log's folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LogEntry {
    Commit(u64),
    Checkpoint(u64),
}

impl LogEntry {
    pub(super) fn version(self) -> u64 {
        let (Self::Commit(version) | Self::Checkpoint(version)) = self;
        version
    }

    /// The entry's version, if it is a commit.
    pub(super) fn commit(self) -> Option<u64> {
        matches!(self, Self::Commit(_)).then(|| self.version())
    }

    /// The entry's version, if it is a checkpoint.
    pub(super) fn checkpoint(self) -> Option<u64> {
        matches!(self, Self::Checkpoint(_)).then(|| self.version())
    }
}

impl Layout {
    pub(crate) fn new(table: &str, partition: Option<&'static str>) -> Self {
        Self {
            delta: Path::from_iter(["delta", table]),
            log: Path::from_iter(["delta", table, "_delta_log"]),
            published: Path::from_iter(["parquet", table]),
            pending: Path::from_iter(["state", "publishing", table]),
            partition,
        }
    }

    pub fn delta_root(&self) -> &Path {
        &self.delta
    }

    pub fn published_root(&self) -> &Path {
        &self.published
    }

    pub(super) fn log(&self) -> &Path {
        &self.log
    }

    pub(super) fn commit(&self, version: u64) -> Path {
        under(&self.log, &format!("{version:020}.json"))
    }

    pub(super) fn checkpoint(&self, version: u64) -> Path {
        under(&self.log, &format!("{version:020}.checkpoint.parquet"))
    }

    pub(super) fn checkpoint_part(&self, version: u64, part: u64, parts: u64) -> Path {
        under(&self.log, &format!("{version:020}.checkpoint.{part:010}.{parts:010}.parquet"))
    }

    pub(super) fn last_checkpoint(&self) -> Path {
        under(&self.log, "_last_checkpoint")
    }

    /// Sorts just before every log entry of this version.
    pub(super) fn before(&self, version: u64) -> Path {
        under(&self.log, &format!("{version:020}"))
    }

    pub(super) fn log_entry(path: &Path) -> Option<LogEntry> {
        let (version, kind) = path.filename()?.split_once('.')?;
        match kind {
            "json" => version.parse().ok().map(LogEntry::Commit),
            "checkpoint.parquet" => version.parse().ok().map(LogEntry::Checkpoint),
            _ => None,
        }
    }

    /// A name that no other data file has, relative to the table.
    pub(super) fn new_file(&self, day: Option<Day>) -> String {
        let name = format!("{}.parquet", crate::text::ordered_id().simple());
        match (self.partition, day) {
            (Some(column), Some(day)) => format!("{column}={day}/{name}"),
            // What Hive, Delta and their readers call a partition whose value is NULL.
            (Some(column), None) => format!("{column}=__HIVE_DEFAULT_PARTITION__/{name}"),
            (None, _) => name,
        }
    }

    /// The day of a file, from its relative name.
    pub(super) fn day_of(name: &str) -> Option<Day> {
        let (folder, _) = name.split_once('/')?;
        let (_, date) = folder.split_once('=')?;
        Day::parse(date)
    }

    pub fn data(&self, name: &str) -> Path {
        under(&self.delta, name)
    }

    pub(super) fn published(&self, name: &str) -> Path {
        under(&self.published, name)
    }

    pub(super) fn published_day(&self, day: Day) -> Path {
        under(&self.published, &format!("{}={day}", self.partition.unwrap_or_default()))
    }

    /// The relative name of a Parquet file under `root`; `None` for the log and anything else.
    pub(super) fn name_within<'a>(root: &Path, path: &'a Path) -> Option<&'a str> {
        let name = path.as_ref().strip_prefix(root.as_ref())?.strip_prefix('/')?;
        (name.ends_with(".parquet") && !name.starts_with('_')).then_some(name)
    }

    pub(super) fn pending_publishes(&self) -> &Path {
        &self.pending
    }

    /// The key of a new marker saying that `days` may be unpublished. `None` means all days.
    pub(super) fn new_pending_publish(&self, days: Option<&BTreeSet<Day>>) -> Path {
        let days = match days {
            Some(days) => days.iter().map(|day| day.number().to_string()).collect::<Vec<_>>().join("_"),
            None => "all".to_owned(),
        };
        under(&self.pending, &format!("{days}.{}", uuid::Uuid::new_v4().simple()))
    }

    pub(super) fn days_of_pending_publish(path: &Path) -> Option<Vec<Day>> {
        let (days, _) = path.filename()?.split_once('.')?;
        days.split_terminator('_').map(|day| day.parse().ok().map(Day::from_number)).collect()
    }
}

fn under(folder: &Path, name: &str) -> Path {
    // `Path::from` would encode a `%` in a name from the log a second time.
    Path::parse(format!("{folder}/{name}")).unwrap_or_else(|_| Path::from(format!("{folder}/{name}")))
}

pub(super) fn temporary_files() -> Path {
    Path::from(crate::store::TEMPORARY_FOLDER)
}

pub fn sink_cursors() -> Path {
    Path::from("state/sinks")
}

pub fn sink_cursor(name: &str) -> Path {
    under(&sink_cursors(), name)
}

pub fn sink_claims(name: &str) -> Path {
    under(&Path::from("state/claims"), name)
}

pub fn sink_claim(name: &str, number: u64) -> Path {
    under(&sink_claims(name), &format!("{number:020}"))
}

pub fn number_of_sink_claim(path: &Path) -> Option<u64> {
    path.filename()?.parse().ok()
}

/// A monitor cache that some stores hold. It contains names and run ids, so `erase` deletes it.
pub fn old_monitor_cache() -> Path {
    Path::from("state/monitor.json")
}

pub fn monitor_cursor() -> Path {
    Path::from("state/monitor-cursor")
}

pub fn monitor_baselines() -> Path {
    Path::from("state/monitor-baselines")
}

pub(crate) fn descriptions_index() -> Path {
    Path::from("state/descriptions")
}

pub(crate) fn active_row_counts() -> Path {
    Path::from("state/active-rows")
}

pub fn published_answers() -> Path {
    Path::from("state/answers")
}

pub fn summaries_folder() -> Path {
    Path::from("state/resources")
}

pub fn summaries(id: i64) -> Path {
    under(&summaries_folder(), &format!("{id:016x}.parquet"))
}
