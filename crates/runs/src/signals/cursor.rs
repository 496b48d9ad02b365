//! How far the monitor has looked, so that the next pass need not judge old streaks again, and when it last did.
//! Losing it costs one read of all runs.

use std::time::Duration;

use runlog_core::error::Result;
use runlog_core::store::Store;
use runlog_core::table::{Snapshot, layout};
use runlog_core::text::lasting;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::health::summary::Summary;
use crate::storage::Runs;

const LONG_AGO: Duration = Duration::from_mins(15);

/// When the monitor last made a pass. `None` if it never has.
pub async fn last_monitored(runs: &Runs) -> Result<Option<Timestamp>> {
    Ok(Cursor::load(runs.events().store(), &*runs.events().latest().await?).await?.map(|cursor| cursor.now))
}

/// What to tell people if the monitor has not made a pass for a long time.
pub async fn monitor_warning(runs: &Runs, events: &Snapshot) -> Result<Option<String>> {
    let when = match Cursor::load(runs.events().store(), events).await?.map(|last| runs.events().now().since(last.now))
    {
        None => "has never run".to_owned(),
        Some(age) if age >= LONG_AGO => format!("last ran {} ago", lasting(Duration::from_mins(age.as_secs() / 60))),
        Some(_) => return Ok(None),
    };
    Ok(Some(format!("the monitor {when}, so hangs and missed runs go unseen, and nobody is told of new trouble")))
}

/// Every signal that this version of the events called for at `now` has been written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    table: String,
    version: u64,
    pub now: Timestamp,
}

impl Cursor {
    pub(crate) fn new(events: &Snapshot, now: Timestamp) -> Self {
        Self { table: events.table_id().to_owned(), version: events.version.unwrap_or(0), now }
    }

    /// The stored cursor. `None` if it is missing, unreadable or for another events table.
    pub(crate) async fn load(store: &Store, events: &Snapshot) -> Result<Option<Self>> {
        let bytes = store.get_if_present(&layout::monitor_cursor()).await?;
        let cursor: Option<Self> = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(cursor.filter(|cursor| cursor.table == events.table_id()))
    }

    pub(crate) async fn save(&self, store: &Store) -> Result<()> {
        store.put(&layout::monitor_cursor(), serde_json::to_vec(self).expect("a cursor has a JSON form").into()).await
    }

    /// The time from which a resource's outcomes have changed since the last pass, if they have.
    pub(super) fn changed_from(cursor: Option<&Self>, summary: &Summary) -> Option<Timestamp> {
        cursor.map_or(Some(Timestamp::MIN), |cursor| summary.changed_since(cursor.version))
    }

    /// The time from which a resource's streaks have not been judged, if there is one.
    pub(crate) fn unjudged_from(&self, summary: &Summary) -> Option<Timestamp> {
        let was_future = (summary.last_run_at() > Some(self.now)).then_some(self.now);
        summary.changed_since(self.version).into_iter().chain(was_future).min()
    }
}
