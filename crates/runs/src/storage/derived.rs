//! The derived tables as SQL sees them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use runlog_core::error::Result;
use runlog_core::table::{Definition, Derived, FileSet, Snapshot, Table};
use runlog_core::write::write_plain;

use super::Runs;
use super::view::View;
use crate::declared::Declarations;
use crate::facts::notice::INCIDENT_TYPE;
use crate::health::{incident, lineage};

#[derive(Debug)]
struct FreshRuns {
    runs: Runs,
}

type ComputeRows = fn(&View, &Declarations) -> Result<RecordBatch>;

/// A table that is worked out from the resources' summaries, in memory.
#[derive(Debug)]
struct FromSummaries {
    runs: Runs,
    table: Table,
    rows: ComputeRows,
}

impl Runs {
    pub fn in_sql(&self) -> [Arc<dyn Derived>; 5] {
        let unstored = |name, empty: RecordBatch| {
            let definition =
                Definition { name, schema: empty.schema(), partition: None, publish: None, is_derived: true };
            Table::new(self.events.store().clone(), self.events.clock().clone(), definition)
        };
        let from_summaries = |table, rows: ComputeRows| Arc::new(FromSummaries { runs: self.clone(), table, rows });
        [
            Arc::new(FreshRuns { runs: self.clone() }),
            from_summaries(self.health.clone(), |view, declarations| view.resources.declared_health(declarations)),
            from_summaries(unstored(lineage::TABLE, lineage::to_batch(&[])), |view, declarations| {
                Ok(lineage::to_batch(&lineage::edges(&view.summaries()?, declarations)))
            }),
            from_summaries(unstored(incident::TABLE, incident::to_batch(&[])), |view, _| {
                incidents(view, incident::to_batch)
            }),
            from_summaries(unstored(incident::MEMBERS_TABLE, incident::members_to_batch(&[])), |view, _| {
                incidents(view, incident::members_to_batch)
            }),
        ]
    }
}

fn incidents(view: &View, to_batch: fn(&[incident::IncidentRow<'_>]) -> RecordBatch) -> Result<RecordBatch> {
    let (summaries, mut rows) = (view.resources.summaries(|key| key.kind == Some(INCIDENT_TYPE))?, Vec::new());
    for (key, summary) in &summaries {
        if let Some(latest) = &summary.latest.incident {
            rows.push(incident::IncidentRow {
                destination: key.destination.as_deref(),
                incident: &latest.value,
                updated_at: latest.at,
            });
        }
    }
    rows.sort_unstable_by_key(|row| (row.incident.opened_at, &row.incident.incident_id));
    Ok(to_batch(&rows))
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
        let rows = (self.rows)(&*self.runs.view(events).await?, &self.runs.declarations)?;
        let table = self.table.in_memory();
        let file = table.upload(None, write_plain(&[rows], self.runs.encoding)?).await?;
        Ok(vec![FileSet { table, files: vec![Arc::new(file)] }])
    }
}
