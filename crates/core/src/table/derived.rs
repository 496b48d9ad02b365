//! A table whose rows are computed from another's, as a query reads it.

use std::sync::Arc;

use async_trait::async_trait;

use super::{DataFile, Snapshot, Table};
use crate::error::Result;

/// A subset of a table's files.
#[derive(Debug, Clone)]
pub struct FileSet {
    pub table: Table,
    pub files: Vec<Arc<DataFile>>,
}

/// A table whose rows are computed from another table's. A scope filters it on `destination_id`.
#[async_trait]
pub trait Derived: std::fmt::Debug + Send + Sync {
    /// The derived table itself, which supplies the name and columns.
    fn table(&self) -> &Table;

    fn derived_from(&self) -> &Table;

    /// The files that hold the derived rows, as of the `source` snapshot or a later one.
    async fn files(&self, source: Arc<Snapshot>) -> Result<Vec<FileSet>>;
}
