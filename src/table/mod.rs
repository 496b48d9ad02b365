//! Delta Lake tables (reader 1, writer 2) and their published trees. Nothing else knows Delta or formats a key.
//!
//! The log is kept here rather than by a Delta library because the promises turn on details that
//! those hide: what a lost reply means, what is retried, when the log is cleaned, and how many
//! requests a commit makes. Outside Delta readers check the result in the tests.

mod action;
mod checkpoint;
mod clean;
mod commit;
mod file;
pub(crate) mod layout;
mod log;
mod publish;
mod read;
mod snapshot;

use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;

use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;
pub(crate) use clean::Leftover;
pub(crate) use commit::{Attempt, Change, Committed, Mark, Transaction};
pub(crate) use file::{DataFile, Span, Summary};
pub(crate) use layout::Layout;
pub(crate) use log::Arrival;
pub(crate) use snapshot::Snapshot;

/// The newest storage format that this build reads and writes.
pub(crate) const FORMAT: u32 = 1;

/// A handle on one table. Clones share the last snapshot loaded, so that the next load reads only what is new.
#[derive(Debug, Clone)]
pub(crate) struct Table(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    store: Store,
    layout: Layout,
    definition: Definition,
    cached: Mutex<Arc<Snapshot>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Definition {
    pub name: &'static str,
    /// The columns in a data file.
    pub schema: SchemaRef,
    pub by_day: bool,
    /// Whether to keep the published tree. `None` leaves it as the table has it.
    pub publish: Option<bool>,
}

impl Table {
    pub(crate) fn new(store: Store, definition: Definition) -> Self {
        Self(Arc::new(Inner { store, layout: Layout::new(definition.name), definition, cached: Mutex::default() }))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn definition(&self) -> &Definition {
        &self.0.definition
    }

    /// The table as of its newest commit. One that was never written gives a snapshot without a version.
    pub(crate) async fn latest(&self) -> Result<Arc<Snapshot>> {
        let cached = self.cached().clone();
        let followed = if cached.version.is_some() { self.follow(&cached).await? } else { None };
        let snapshot = match followed {
            Some((snapshot, _)) => snapshot,
            None => {
                let loaded = self.load().await?;
                // The cached one may be of a table that has since been deleted and made again.
                *self.cached() = loaded.clone();
                loaded
            }
        };
        Ok(snapshot)
    }

    /// Like [`Self::latest`], for a table that must exist.
    pub(crate) async fn existing(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.latest().await?;
        if snapshot.version.is_none() {
            return Err(self.missing());
        }
        Ok(snapshot)
    }

    pub(crate) fn missing(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no runlog store at {}", self.store().location()))
            .with_hint("check --store or RUNLOG_STORE; `runlog append` or `runlog demo` creates one")
    }

    fn cached(&self) -> std::sync::MutexGuard<'_, Arc<Snapshot>> {
        self.0.cached.lock().expect("no panic happens under this lock")
    }

    fn remember(&self, snapshot: &Arc<Snapshot>) {
        let mut cached = self.cached();
        if snapshot.version >= cached.version {
            *cached = snapshot.clone();
        }
    }
}

/// Milliseconds since 1970, the log's unit of time.
fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

const HOUR_MILLIS: i64 = 3_600_000;
const DAY_MILLIS: i64 = 24 * HOUR_MILLIS;
