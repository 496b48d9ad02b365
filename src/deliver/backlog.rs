//! What the sinks have yet to read, and the store must therefore keep.

use std::collections::BTreeSet;

use runlog_core::error::Result;
use runlog_core::store::Store;
use runlog_core::table::{Snapshot, Table, layout};
use runlog_core::time::Day;

use super::cursor::Cursor;
use super::sink::Sink;

#[derive(Debug)]
pub(crate) struct Backlogs {
    cursors: Vec<(String, Cursor)>,
}

/// The days that one sink still needs.
pub(crate) struct Backlog<'a> {
    pub sink: &'a str,
    /// `None` means every day.
    days: Option<BTreeSet<Day>>,
}

impl Backlogs {
    /// Loads every stored cursor, even of a sink missing from our settings, and adds the sinks in `ours` that have
    /// none.
    pub(crate) async fn load(store: &Store, ours: &[Sink]) -> Result<Self> {
        let stored = store.list(&layout::sink_cursors()).await?;
        let mut names: BTreeSet<&str> = stored.iter().filter_map(|object| object.location.filename()).collect();
        names.extend(ours.iter().map(|sink| sink.name.as_str()));
        let mut cursors = Vec::new();
        for name in names {
            cursors.push((name.to_owned(), Cursor::load(store, name).await?));
        }
        Ok(Self { cursors })
    }

    /// The oldest commit that a sink has yet to read.
    pub(crate) fn first_commit(&self) -> Option<u64> {
        let read_up_to = |cursor: &Cursor| cursor.done.or(cursor.step.as_ref().map(|step| step.until));
        self.cursors.iter().filter_map(|(_, cursor)| read_up_to(cursor)).min().map(|version| version + 1)
    }

    pub(crate) async fn as_of(&self, table: &Table, snapshot: &Snapshot) -> Result<Vec<Backlog<'_>>> {
        let mut backlogs = Vec::new();
        for (sink, cursor) in &self.cursors {
            let is_replaying = cursor.step.as_ref().is_some_and(|step| step.replay.is_some());
            let days = match (cursor.done, snapshot.version) {
                (Some(done), Some(newest)) if !is_replaying => {
                    Some(table.appends(done + 1..=newest).await?.into_iter().flat_map(|commit| commit.days).collect())
                }
                _ => None,
            };
            backlogs.push(Backlog { sink, days });
        }
        Ok(backlogs)
    }
}

impl Backlog<'_> {
    pub(crate) fn needs(&self, day: Day) -> bool {
        self.days.as_ref().is_none_or(|days| days.contains(&day))
    }
}
