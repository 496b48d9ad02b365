//! The derived tables as SQL sees them.

use std::sync::Arc;

use async_trait::async_trait;
use runlog_core::error::Result;
use runlog_core::table::{Derived, FileSet, Snapshot, Table};

use super::{Runs, SummaryTable};

#[derive(Debug)]
struct FreshRuns {
    runs: Runs,
}

#[derive(Debug)]
struct FromSummaries {
    runs: Runs,
    table: Table,
    contents: SummaryTable,
}

impl Runs {
    pub fn in_sql(&self) -> Vec<Arc<dyn Derived>> {
        let mut tables: Vec<Arc<dyn Derived>> = vec![Arc::new(FreshRuns { runs: self.clone() })];
        for contents in SummaryTable::STORED.into_iter().chain(SummaryTable::ONLY_IN_SQL) {
            tables.push(Arc::new(FromSummaries { runs: self.clone(), table: contents.table(self), contents }));
        }
        tables
    }
}

#[async_trait]
impl Derived for FreshRuns {
    fn table(&self) -> &Table {
        &self.runs.runs
    }

    fn derived_from(&self) -> &Table {
        &self.runs.events
    }

    async fn files(&self, events: Arc<Snapshot>) -> Result<Vec<FileSet>> {
        Ok(self.runs.view(events).await?.runs.clone())
    }
}

#[async_trait]
impl Derived for FromSummaries {
    fn table(&self) -> &Table {
        &self.table
    }

    fn derived_from(&self) -> &Table {
        &self.runs.events
    }

    async fn files(&self, events: Arc<Snapshot>) -> Result<Vec<FileSet>> {
        Ok(vec![FileSet::in_memory(&self.table, self.runs.files_of(self.contents, events).await?).await?])
    }
}
