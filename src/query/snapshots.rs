//! The commits and files that one query sees.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use crate::error::Result;
use crate::table::{DataFile, Snapshot, Table};
use crate::task::lock;

/// Some files of a table.
#[derive(Debug, Clone)]
pub(crate) struct FileSet {
    pub table: Table,
    pub files: Vec<Arc<DataFile>>,
}

/// A table whose rows are worked out from another's. A scope filters it on `destination_id`.
#[async_trait]
pub(crate) trait Derived: std::fmt::Debug + Send + Sync {
    /// Gives its name and columns.
    fn table(&self) -> &Table;

    fn derived_from(&self) -> &Table;

    /// The files that hold its rows, as of this commit of the other table or a later one.
    async fn files(&self, source: Arc<Snapshot>) -> Result<Vec<FileSet>>;
}

/// One state of each table, so that a query that scans a table twice sees the same rows twice.
#[derive(Debug, Default)]
pub(super) struct Snapshots {
    stored: Mutex<HashMap<&'static str, Arc<Snapshot>>>,
    derived: Mutex<HashMap<&'static str, Vec<FileSet>>>,
}

impl Snapshots {
    pub(super) async fn get(&self, table: &Table) -> Result<Arc<Snapshot>> {
        if let Some(pinned) = lock(&self.stored).get(table.name()) {
            return Ok(pinned.clone());
        }
        let latest = table.latest().await?;
        Ok(lock(&self.stored).entry(table.name()).or_insert(latest).clone())
    }

    pub(super) async fn files_of(&self, derived: &dyn Derived) -> Result<Vec<FileSet>> {
        let name = derived.table().name();
        if let Some(pinned) = lock(&self.derived).get(name) {
            return Ok(pinned.clone());
        }
        let files = derived.files(self.get(derived.derived_from()).await?).await?;
        Ok(lock(&self.derived).entry(name).or_insert(files).clone())
    }

    #[cfg(feature = "serve")]
    pub(super) fn clear(&self) {
        lock(&self.stored).clear();
        lock(&self.derived).clear();
    }
}
