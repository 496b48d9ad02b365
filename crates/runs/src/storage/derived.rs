//! The derived tables as SQL sees them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use runlog_core::error::Result;
use runlog_core::table::{Definition, Derived, FileSet, NewFile, Snapshot, Table};
use runlog_core::write::write_plain;

use super::Runs;
use super::history::watched;
use crate::facts::notice::INCIDENT_TYPE;
use crate::health::incident::{self, IncidentRow};
use crate::health::latest::Dated;
use crate::health::lineage;
use crate::health::table::SummaryRows;

#[derive(Debug)]
struct FreshRuns {
    runs: Runs,
}

/// The tables that are worked out from the resources' summaries, in memory.
#[derive(Debug, Clone, Copy)]
enum Contents {
    Health,
    Lineage,
    Incidents(fn(&[IncidentRow<'_>]) -> RecordBatch),
}

#[derive(Debug)]
struct FromSummaries {
    runs: Runs,
    table: Table,
    contents: Contents,
}

impl Runs {
    pub fn in_sql(&self) -> [Arc<dyn Derived>; 5] {
        let unstored = |name, empty: RecordBatch| {
            let definition =
                Definition { name, schema: empty.schema(), partition: None, publish: None, is_derived: true };
            Table::new(self.events.store().clone(), self.events.clock().clone(), definition)
        };
        let from_summaries = |table, contents| Arc::new(FromSummaries { runs: self.clone(), table, contents });
        let of_incidents = |name, to_batch: fn(&[IncidentRow<'_>]) -> RecordBatch| {
            from_summaries(unstored(name, to_batch(&[])), Contents::Incidents(to_batch))
        };
        [
            Arc::new(FreshRuns { runs: self.clone() }),
            from_summaries(self.health.clone(), Contents::Health),
            from_summaries(unstored(lineage::TABLE, lineage::to_batch(&[])), Contents::Lineage),
            of_incidents(incident::TABLE, incident::to_batch),
            of_incidents(incident::MEMBERS_TABLE, incident::members_to_batch),
        ]
    }
}

impl FromSummaries {
    async fn encode(&self, events: Arc<Snapshot>) -> Result<Vec<NewFile>> {
        let Self { runs, contents, .. } = self;
        let encode = |rows: RecordBatch| write_plain(&[rows], runs.encoding);
        match contents {
            Contents::Health => {
                let of_part = |rows: &SummaryRows| encode(rows.declared_health(&runs.declarations)?);
                runs.map_summaries(events, of_part, of_part).await
            }
            Contents::Lineage => {
                let summaries = watched(runs.summaries(events, |_, _| false).await?, &runs.declarations);
                Ok(vec![encode(lineage::to_batch(&lineage::edges(&summaries, &runs.declarations)))?])
            }
            Contents::Incidents(to_batch) => {
                let of_part = |rows: &SummaryRows| rows.summaries(|key| key.kind == Some(INCIDENT_TYPE));
                let (parts, mut rows) = (runs.map_summaries(events, of_part, of_part).await?, Vec::new());
                for (key, summary) in parts.iter().flatten() {
                    let row = |Dated { at, value }| IncidentRow {
                        destination: key.destination.as_deref(),
                        incident: value,
                        updated_at: at,
                    };
                    rows.extend(summary.incident.current().map(row));
                }
                rows.sort_by_cached_key(|row| (row.incident.opened_at, row.incident.incident_id.clone()));
                Ok(vec![encode(to_batch(&rows))?])
            }
        }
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
        let (table, mut files) = (self.table.in_memory(), Vec::new());
        for file in self.encode(events).await? {
            files.push(Arc::new(table.upload(None, file).await?));
        }
        Ok(vec![FileSet { table, files }])
    }
}
