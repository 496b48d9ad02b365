//! The commits that one query sees.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::table::{Snapshot, Table};
use crate::task::lock;

/// One snapshot of each table, so that a query that scans a table twice sees the same rows twice.
#[derive(Debug, Default)]
pub(super) struct Snapshots {
    by_table: Mutex<HashMap<&'static str, Arc<Snapshot>>>,
}

impl Snapshots {
    pub(super) async fn get(&self, table: &Table) -> Result<Arc<Snapshot>> {
        if let Some(pinned) = lock(&self.by_table).get(table.name()) {
            return Ok(pinned.clone());
        }
        let latest = table.latest().await?;
        Ok(lock(&self.by_table).entry(table.name()).or_insert(latest).clone())
    }

    #[cfg(feature = "serve")]
    pub(super) fn clear(&self) {
        lock(&self.by_table).clear();
    }
}
