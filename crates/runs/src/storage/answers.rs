//! The tables that are worked out from the resources' summaries: for a query, and as stored copies for other engines.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use runlog_core::error::Result;
use runlog_core::table::{NewFile, Replacement, Snapshot, Table};
use runlog_core::write::write_plain;

use super::Runs;
use super::history::watched;
use super::provenance::{Provenance, SummaryFiles};
use super::summaries::ResourceSummaries;
use crate::facts::notice::INCIDENT_TYPE;
use crate::health::incident::{self, IncidentRow};
use crate::health::latest::Dated;
use crate::health::lineage;
use crate::health::summary::SortedSummaries;
use crate::health::table::{self as health, SummaryRows};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SummaryTable {
    Health,
    Incidents,
    IncidentResources,
    Lineage,
}

impl SummaryTable {
    pub const ALL: [Self; 4] = [Self::Health, Self::Incidents, Self::IncidentResources, Self::Lineage];

    pub fn table(self, runs: &Runs) -> Table {
        let (name, schema) = match self {
            Self::Health => (health::TABLE, SummaryRows::health_schema()),
            Self::Incidents => (incident::TABLE, incident::to_batch(&[]).schema()),
            Self::IncidentResources => (incident::MEMBERS_TABLE, incident::members_to_batch(&[]).schema()),
            Self::Lineage => (lineage::TABLE, lineage::to_batch(&[]).schema()),
        };
        runs.events.derived(name, schema)
    }
}

/// The summaries that one commit of `runs` names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredSummaries(SummaryFiles);

impl StoredSummaries {
    /// It changes whenever a summary does.
    pub fn id(self) -> i64 {
        self.0.active.id
    }

    pub fn has_idle_resources(self) -> bool {
        self.0.parts.is_some()
    }
}

impl Runs {
    /// `None` until `runs` has been stored.
    pub async fn stored_summaries(&self) -> Result<Option<StoredSummaries>> {
        Ok(Provenance::of(&*self.table().latest().await?)?.map(|provenance| StoredSummaries(provenance.resources)))
    }

    /// A table's files as of this commit of the events, or a later one.
    pub(super) async fn files_of(&self, table: SummaryTable, events: Arc<Snapshot>) -> Result<Vec<NewFile>> {
        if table == SummaryTable::Lineage {
            return Ok(vec![self.lineage_file(self.summaries(events, |_, _| false).await?)?]);
        }
        let of_part = |rows: &SummaryRows| self.file_of_part(table, rows);
        self.map_summaries(events, of_part, of_part).await
    }

    /// What a table's stored copy is to hold. Except in lineage, each part of the idle resources has a file of its
    /// own, and is read only if `copy` lacks that file.
    pub async fn copy_of(&self, table: SummaryTable, stored: StoredSummaries, copy: &Snapshot) -> Result<Replacement> {
        let summaries = ResourceSummaries::read(self.events.store(), stored.0).await?;
        if table == SummaryTable::Lineage {
            let idle = summaries.map_idle(|rows| rows.linked_or(|_, _| false)).await?;
            let linked = summaries.active.summaries(|_| true)?.into_iter().chain(idle.into_iter().flatten());
            return Ok(Replacement { kept: Vec::new(), files: vec![self.lineage_file(linked.collect())?] });
        }
        let is_usable = !copy.has_other_columns(&table.table(self));
        let copied: HashMap<_, _> = copy.files().filter(|_| is_usable).map(|file| (file.origin(), file)).collect();
        let mut new = Replacement { kept: Vec::new(), files: vec![self.file_of_part(table, &summaries.active)?] };
        for part in summaries.part_files().collect::<Vec<_>>() {
            let origin = Some(part.id ^ self.declarations.fingerprint());
            match copied.get(&origin) {
                Some(&file) => new.kept.push(file.clone()),
                None => {
                    new.files.push(NewFile { origin, ..self.file_of_part(table, &summaries.read_file(part).await?)? })
                }
            }
        }
        Ok(new)
    }

    fn lineage_file(&self, summaries: SortedSummaries) -> Result<NewFile> {
        let edges = lineage::edges(&watched(summaries, &self.declarations), &self.declarations);
        write_plain(&[lineage::to_batch(&edges)], self.encoding)
    }

    fn file_of_part(&self, table: SummaryTable, rows: &SummaryRows) -> Result<NewFile> {
        let rows = match table {
            SummaryTable::Health => rows.sorted()?.declared_health(&self.declarations)?,
            SummaryTable::Incidents => incidents_in(rows, incident::to_batch)?,
            SummaryTable::IncidentResources => incidents_in(rows, incident::members_to_batch)?,
            SummaryTable::Lineage => unreachable!("an edge can join resources of two parts"),
        };
        write_plain(&[rows], self.encoding)
    }
}

fn incidents_in(rows: &SummaryRows, to_batch: fn(&[IncidentRow<'_>]) -> RecordBatch) -> Result<RecordBatch> {
    let (summaries, mut rows) = (rows.summaries(|key| key.kind == Some(INCIDENT_TYPE))?, Vec::new());
    for (key, summary) in &summaries {
        let row = |Dated { at, value }| IncidentRow {
            destination: key.destination.as_deref(),
            incident: value,
            updated_at: at,
        };
        rows.extend(summary.incident.current().map(row));
    }
    rows.sort_by_cached_key(|row| (row.incident.opened_at, row.incident.incident_id.clone(), row.destination));
    Ok(to_batch(&rows))
}
