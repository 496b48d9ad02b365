//! The commits and files that one query sees.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use runlog_core::account::Connections;
use runlog_core::error::Result;
use runlog_core::table::{Derived, FileSet, Snapshot, Table};
use runlog_core::task::lock;

/// Pins one snapshot of each table, so that a query that scans a table twice sees the same rows both times.
#[derive(Debug, Default)]
pub(crate) struct Snapshots {
    stored: Mutex<HashMap<&'static str, Arc<Snapshot>>>,
    derived: Mutex<HashMap<&'static str, Vec<FileSet>>>,
    connections: Mutex<Option<Arc<Connections>>>,
}

impl Snapshots {
    pub(crate) async fn get(&self, table: &Table) -> Result<Arc<Snapshot>> {
        if let Some(pinned) = lock(&self.stored).get(table.name()) {
            return Ok(pinned.clone());
        }
        let latest = table.latest().await?;
        Ok(lock(&self.stored).entry(table.name()).or_insert(latest).clone())
    }

    pub(crate) async fn files_of(&self, derived: &dyn Derived) -> Result<Vec<FileSet>> {
        let name = derived.table().name();
        if let Some(pinned) = lock(&self.derived).get(name) {
            return Ok(pinned.clone());
        }
        let files = derived.files(self.get(derived.derived_from()).await?).await?;
        Ok(lock(&self.derived).entry(name).or_insert(files).clone())
    }

    pub(crate) async fn connections(&self, connectors: &Table) -> Result<Arc<Connections>> {
        if let Some(pinned) = &*lock(&self.connections) {
            return Ok(pinned.clone());
        }
        let latest = Connections::latest(connectors).await?;
        Ok(lock(&self.connections).get_or_insert(Arc::new(latest)).clone())
    }

    pub(crate) fn clear(&self) {
        lock(&self.connections).take();
        lock(&self.stored).clear();
        lock(&self.derived).clear();
    }
}
