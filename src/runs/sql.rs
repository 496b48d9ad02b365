//! The derived tables as SQL sees them.

use std::sync::Arc;

use async_trait::async_trait;

use super::Runs;
use crate::error::Result;
use crate::query::{Derived, FileSet};
use crate::table::{Snapshot, Table};
use crate::write::write_plain;

#[derive(Debug)]
struct FreshRuns {
    runs: Runs,
}

#[derive(Debug)]
struct FreshHealth {
    runs: Runs,
}

impl Runs {
    pub(crate) fn in_sql(&self) -> [Arc<dyn Derived>; 2] {
        [Arc::new(FreshRuns { runs: self.clone() }), Arc::new(FreshHealth { runs: self.clone() })]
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
impl Derived for FreshHealth {
    fn table(&self) -> &Table {
        &self.runs.health
    }

    fn derived_from(&self) -> &Table {
        &self.runs.events
    }

    async fn files(&self, events: Arc<Snapshot>) -> Result<Vec<FileSet>> {
        let rows = self.runs.view(events).await?.resources.health()?;
        let table = self.runs.health.in_memory();
        let file = table.upload(None, write_plain(&[rows], self.runs.encoding)?).await?;
        Ok(vec![FileSet { table, files: vec![Arc::new(file)] }])
    }
}
