//! Every object key in a store.

use object_store::path::Path;

use crate::event::{schema::PARTITION, time};

/// The keys of one table.
#[derive(Debug)]
pub(crate) struct Layout {
    delta: Path,
    log: Path,
    published: Path,
    intents: Path,
}

/// A file in the log's folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LogEntry {
    Commit(u64),
    Checkpoint(u64),
}

impl Layout {
    pub(crate) fn new(table: &str) -> Self {
        Self {
            delta: Path::from_iter(["delta", table]),
            log: Path::from_iter(["delta", table, "_delta_log"]),
            published: Path::from_iter(["parquet", table]),
            intents: Path::from_iter(["state", "publishing", table]),
        }
    }

    pub(crate) fn delta_root(&self) -> &Path {
        &self.delta
    }

    pub(crate) fn published_root(&self) -> &Path {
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
    pub(super) fn new_file(day: Option<i32>) -> String {
        let name = format!("{}.parquet", uuid::Uuid::now_v7().simple());
        day.map_or(name.clone(), |day| format!("{}/{name}", partition(day)))
    }

    /// The day of a file, from its relative name.
    pub(super) fn day_of(name: &str) -> Option<i32> {
        let date = name.strip_prefix(PARTITION)?.strip_prefix('=')?.get(..10)?;
        time::parse(date, None).ok().map(time::day_of)
    }

    pub(crate) fn data(&self, name: &str) -> Path {
        under(&self.delta, name)
    }

    pub(super) fn published(&self, name: &str) -> Path {
        under(&self.published, name)
    }

    pub(super) fn published_day(&self, day: i32) -> Path {
        under(&self.published, &partition(day))
    }

    /// The relative name of a Parquet file under `root`; `None` for the log and anything else.
    pub(super) fn name_within<'a>(root: &Path, path: &'a Path) -> Option<&'a str> {
        let name = path.as_ref().strip_prefix(root.as_ref())?.strip_prefix('/')?;
        (name.ends_with(".parquet") && !name.starts_with('_')).then_some(name)
    }

    pub(super) fn intents(&self) -> &Path {
        &self.intents
    }

    /// A new note that these days, or with `None` all of them, may be unpublished.
    pub(super) fn new_intent(&self, days: Option<&[i32]>) -> Path {
        let days = days.map_or("all".to_owned(), |days| days.iter().map(i32::to_string).collect::<Vec<_>>().join("_"));
        under(&self.intents, &format!("{days}.{}", uuid::Uuid::new_v4().simple()))
    }

    pub(super) fn days_of_intent(path: &Path) -> Option<Vec<i32>> {
        path.filename()?.split_once('.')?.0.split_terminator('_').map(|day| day.parse().ok()).collect()
    }
}

fn partition(day: i32) -> String {
    format!("{PARTITION}={}", time::date(day))
}

fn under(folder: &Path, name: &str) -> Path {
    // `Path::from` would encode a `%` in a name from the log a second time.
    Path::parse(format!("{folder}/{name}")).unwrap_or_else(|_| Path::from(format!("{folder}/{name}")))
}

pub(super) fn temporary_files() -> Path {
    Path::from(crate::store::TEMPORARY_FOLDER)
}

pub(super) fn new_probe() -> Path {
    under(&temporary_files(), &format!("probe-{}", uuid::Uuid::new_v4().simple()))
}

pub(crate) fn sink_cursors() -> Path {
    Path::from("state/sinks")
}

pub(crate) fn sink_cursor(name: &str) -> Path {
    under(&sink_cursors(), name)
}

pub(crate) fn monitor_memory() -> Path {
    Path::from("state/monitor.json")
}
