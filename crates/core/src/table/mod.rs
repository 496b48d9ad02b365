//! Delta Lake tables (reader 1, writer 2) and their published trees. Nothing else knows Delta or formats a key.
//!
//! The log is implemented here rather than by a Delta library because runlog's guarantees depend on details that those
//! libraries hide: what a lost reply means, what is retried, when the log is cleaned, and how many requests a commit
//! makes. The tests check the result with independent Delta readers.

mod action;
mod change;
mod checkpoint;
mod clean;
mod derived;
mod effect;
mod file;
mod id_index;
pub mod layout;
mod log;
mod publish;
mod read;
mod retry;
mod snapshot;
mod transaction;

use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
pub(crate) use change::Committed;
pub use change::{Change, TransactionId};
pub use derived::{Derived, FILES_SAMPLED, FileSet, Replacement, fingerprint};
pub use effect::CommitSummary;
pub(crate) use file::Stats;
pub use file::{DataFile, NewFile};
pub(crate) use layout::Layout;
pub use read::Fetched;
pub use retry::retry_on_conflict;
pub use snapshot::Snapshot;
pub use transaction::{CommitOutcome, Transaction};
pub(crate) use transaction::{Revise, Revision};

use crate::clock::Clock;
use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;
use crate::task::lock;
use crate::time::Timestamp;

/// The newest storage format that this build reads and writes.
pub(crate) const FORMAT: u32 = 1;

/// A handle on one table. Clones share the last snapshot loaded, so that the next load reads only what is new.
#[derive(Debug, Clone)]
pub struct Table {
    inner: Arc<Inner>,
}

#[derive(Debug)]
struct Inner {
    store: Store,
    clock: Clock,
    layout: Layout,
    definition: Definition,
    cached: Mutex<Arc<Snapshot>>,
}

#[derive(Debug, Clone)]
pub struct Definition {
    pub name: &'static str,
    /// The columns in a data file.
    pub schema: SchemaRef,
    /// The date column that names each file's folder, if the table is partitioned.
    pub partition: Option<&'static str>,
    /// Whether to maintain the published tree. `None` keeps the table's stored setting.
    pub publish: Option<bool>,
    /// Whether the rows can be recomputed, so that no file of the table is the only copy of its data.
    pub is_derived: bool,
}

impl Table {
    pub fn new(store: Store, clock: Clock, definition: Definition) -> Self {
        let layout = Layout::new(definition.name, definition.partition);
        Self { inner: Arc::new(Inner { store, clock, layout, definition, cached: Mutex::default() }) }
    }

    /// A new handle on this table, whose commits turn the published tree on or off.
    pub fn publishing(&self, publish: bool) -> Self {
        let definition = Definition { publish: Some(publish), ..self.definition().clone() };
        Self::new(self.store().clone(), self.clock().clone(), definition)
    }

    /// A new handle with no cached snapshot, for a table that may be deleted and recreated at any time.
    pub fn reopen(&self) -> Self {
        Self::new(self.store().clone(), self.clock().clone(), self.definition().clone())
    }

    /// An empty table like this one, in memory.
    pub fn in_memory(&self) -> Self {
        Self::new(Store::scratch(), self.clock().clone(), self.definition().clone())
    }

    pub fn name(&self) -> &'static str {
        self.inner.definition.name
    }

    pub fn clock(&self) -> &Clock {
        &self.inner.clock
    }

    pub fn now(&self) -> Timestamp {
        self.inner.clock.timestamp()
    }

    pub fn store(&self) -> &Store {
        &self.inner.store
    }

    pub fn layout(&self) -> &Layout {
        &self.inner.layout
    }

    pub fn definition(&self) -> &Definition {
        &self.inner.definition
    }

    /// The table as of its newest commit. One that was never written gives a snapshot without a version.
    pub async fn latest(&self) -> Result<Arc<Snapshot>> {
        self.catch_up(true).await
    }

    /// Like [`Self::latest`], with one request fewer for a table whose log is short: it is listed whole.
    pub async fn latest_of_short_log(&self) -> Result<Arc<Snapshot>> {
        self.catch_up(false).await
    }

    async fn catch_up(&self, trust_pointer: bool) -> Result<Arc<Snapshot>> {
        let cached = self.cached().clone();
        if cached.version.is_some()
            && let Some((snapshot, _)) = self.follow(&cached).await?
        {
            return Ok(snapshot);
        }
        let loaded = self.load(trust_pointer).await?;
        // Replace the cache even if its version is higher: the table may have been deleted and recreated.
        *self.cached() = loaded.clone();
        Ok(loaded)
    }

    /// Like [`Self::latest`], for a table that must exist.
    pub async fn existing(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.latest().await?;
        if snapshot.version.is_none() {
            return Err(self.missing());
        }
        Ok(snapshot)
    }

    pub fn missing(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no runlog store at {}", self.store().location()))
            .with_hint("check --store or RUNLOG_STORE; `runlog append` or `runlog demo` creates one")
    }

    fn cached(&self) -> std::sync::MutexGuard<'_, Arc<Snapshot>> {
        lock(&self.inner.cached)
    }

    fn remember(&self, snapshot: &Arc<Snapshot>) {
        let mut cached = self.cached();
        if snapshot.version >= cached.version {
            *cached = snapshot.clone();
        }
    }
}
