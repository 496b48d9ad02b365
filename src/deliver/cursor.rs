//! How far each sink has got, and what the store must therefore keep.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::log::Log;
use crate::table::{Snapshot, Table, layout};

/// An event's place in the order that a step is sent in.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub occurred_at: i64,
    pub digest: String,
    /// Counts rows that are alike in every column.
    pub twin: u64,
}

/// The commits being sent. It is stored, so that a later pass carries on within the same rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Step {
    pub until: u64,
    pub began: i64,
    /// Also the events of earlier commits that occurred from this time on.
    pub replay: Option<i64>,
    pub reached: Option<Place>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Cursor {
    table: String,
    /// Everything up to this version has been sent.
    pub done: Option<u64>,
    pub step: Option<Step>,
    /// From `Retry-After`.
    pub not_before: Option<DateTime<Utc>>,
    /// The state of the account tables when a store sink last copied them.
    pub account: String,
    #[serde(skip)]
    replay: Option<i64>,
}

impl Cursor {
    pub(super) async fn load(log: &Log, sink: &str) -> Result<Self> {
        let path = layout::sink_cursor(sink);
        let Some(bytes) = log.store().get_if_present(&path).await? else { return Ok(Self::default()) };
        serde_json::from_slice(&bytes).map_err(|cause| {
            Error::new(ErrorKind::Corrupt, format!("{path} is damaged: {cause}"))
                .with_hint(format!("`runlog deliver --forget {sink}` starts it again"))
        })
    }

    pub(super) async fn save(&self, log: &Log, sink: &str) -> Result<()> {
        log.store()
            .put(&layout::sink_cursor(sink), serde_json::to_vec(self).expect("a cursor has a JSON form").into())
            .await
    }

    /// Starts again if the table is not the one that the cursor was made for.
    pub(super) fn belong_to(&mut self, table: &str) {
        if self.table != table {
            *self = Self { table: table.to_owned(), ..Self::default() };
        }
    }

    pub(super) fn replay(&mut self, from: i64) {
        (self.replay, self.step, self.not_before) = (Some(from), None, None);
        self.account.clear();
    }

    pub(super) fn next_step(&mut self, newest: u64, most_commits: u64) -> Option<Step> {
        let until = self.done.map_or(newest, |done| newest.min(done + most_commits));
        let fresh = Step { until, began: Utc::now().timestamp_micros(), replay: self.replay.take(), reached: None };
        self.step.clone().or((self.done < Some(until) || fresh.replay.is_some()).then_some(fresh))
    }
}

/// What `maintain` must keep for the sinks.
#[derive(Debug)]
pub(crate) struct Holds {
    /// The oldest commit that a sink has yet to read.
    pub first_commit: Option<u64>,
    cursors: Vec<(String, Cursor)>,
}

/// For each sink, the days that it still needs; `None` is all of them.
pub(crate) struct Needs<'a>(Vec<(&'a str, Option<BTreeSet<i32>>)>);

impl Log {
    /// Counts the sinks that have a cursor, whoever's settings they are in, and those in ours that have yet to start.
    pub(crate) async fn holds(&self) -> Result<Holds> {
        let stored = self.store().list(&layout::sink_cursors()).await?;
        let stored = stored.iter().filter_map(|object| object.location.filename());
        let mut cursors = Vec::new();
        for name in stored.chain(self.settings().sink.iter().map(|sink| sink.name.as_str())).collect::<BTreeSet<_>>() {
            cursors.push((name.to_owned(), Cursor::load(self, name).await?));
        }
        let read_up_to =
            cursors.iter().filter_map(|(_, cursor)| cursor.done.or(cursor.step.as_ref().map(|step| step.until)));
        Ok(Holds { first_commit: read_up_to.min().map(|version| version + 1), cursors })
    }
}

impl Holds {
    pub(crate) async fn needs(&self, table: &Table, snapshot: &Snapshot) -> Result<Needs<'_>> {
        let mut needs = Vec::new();
        for (name, cursor) in &self.cursors {
            let is_replaying = cursor.step.as_ref().is_some_and(|step| step.replay.is_some());
            let days = match cursor.done.zip(snapshot.version).filter(|_| !is_replaying) {
                Some((done, newest)) => Some(
                    table.arrivals(done + 1..=newest).await?.into_iter().flat_map(|arrival| arrival.days).collect(),
                ),
                None => None,
            };
            needs.push((name.as_str(), days));
        }
        Ok(Needs(needs))
    }
}

impl Needs<'_> {
    pub(crate) fn sinks_needing(&self, day: Option<i32>) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(_, days)| days.as_ref().zip(day).is_none_or(|(days, day)| days.contains(&day)))
            .map(|need| need.0)
    }
}
