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
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::facts::notice::INCIDENT_TYPE;
use crate::health::incident_tables::{self, IncidentRow};
use crate::health::latest::Dated;
use crate::health::lineage;
use crate::health::summary::Summary;
use crate::health::table::SummaryRows;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SummaryTable {
    Health,
    Incidents,
    IncidentResources,
    IncidentTeams,
    Lineage,
    Datasets,
}

impl SummaryTable {
    pub const STORED: [Self; 4] = [Self::Health, Self::Incidents, Self::IncidentResources, Self::Lineage];
    pub(super) const ONLY_IN_SQL: [Self; 2] = [Self::IncidentTeams, Self::Datasets];

    pub fn table(self, runs: &Runs) -> Table {
        let name = match self {
            Self::Health => "resource_health",
            Self::Incidents => "incidents",
            Self::IncidentResources => "incident_resources",
            Self::IncidentTeams => "incident_teams",
            Self::Lineage => "lineage",
            Self::Datasets => "datasets",
        };
        let no_rows = self.rows(&SummaryRows::empty(), &runs.declarations).expect("there is nothing to go wrong");
        runs.events.derived(name, no_rows.schema())
    }

    /// Whether its rows come from all linked resources together, and not from each part of the summaries by itself.
    fn spans_parts(self) -> bool {
        matches!(self, Self::Lineage | Self::Datasets)
    }

    fn rows(self, part: &SummaryRows, declarations: &Declarations) -> Result<RecordBatch> {
        match self {
            Self::Health => part.sorted()?.declared_health(declarations),
            Self::Incidents => incidents_in(part, incident_tables::to_batch),
            Self::IncidentResources => incidents_in(part, incident_tables::members_to_batch),
            Self::IncidentTeams => {
                incidents_in(part, |rows| incident_tables::teams_to_batch(rows, declarations.teams()))
            }
            Self::Lineage | Self::Datasets => Ok(self.linked_rows(part.summaries(|_| true)?, declarations)),
        }
    }

    fn linked_rows(
        self,
        all: impl IntoIterator<Item = (ResourceKey, Summary)>,
        declarations: &Declarations,
    ) -> RecordBatch {
        let summaries = watched(all, declarations);
        match self {
            Self::Datasets => lineage::datasets_to_batch(&summaries),
            _ => lineage::to_batch(&lineage::edges(&summaries, declarations), &summaries),
        }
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
        if table.spans_parts() {
            return Ok(vec![
                self.encode(table.linked_rows(self.summaries(events, |_, _| false).await?, &self.declarations))?,
            ]);
        }
        let of_part = |rows: &SummaryRows| self.file_of_part(table, rows);
        self.map_summaries(events, of_part, of_part).await
    }

    /// What a table's stored copy is to hold. Except in lineage, each part of the idle resources has a file of its
    /// own, and is read only if `copy` lacks that file.
    pub async fn copy_of(&self, table: SummaryTable, stored: StoredSummaries, copy: &Snapshot) -> Result<Replacement> {
        let summaries = ResourceSummaries::read(self.events.store(), stored.0).await?;
        if table.spans_parts() {
            let idle = summaries.map_idle(|rows| rows.linked_or(|_, _| false)).await?;
            let linked = summaries.active.summaries(|_| true)?.into_iter().chain(idle.into_iter().flatten());
            return Ok(Replacement {
                kept: Vec::new(),
                files: vec![self.encode(table.linked_rows(linked, &self.declarations))?],
            });
        }
        let is_usable = !copy.has_other_columns(&table.table(self));
        let copied: HashMap<_, _> = copy.files().filter(|_| is_usable).map(|file| (file.origin(), file)).collect();
        let mut new = Replacement { kept: Vec::new(), files: vec![self.file_of_part(table, &summaries.active)?] };
        for part in summaries.part_files().collect::<Vec<_>>() {
            let origin = Some(part.id ^ self.declarations.fingerprint_with_teams());
            match copied.get(&origin) {
                Some(&file) => new.kept.push(file.clone()),
                None => {
                    new.files.push(NewFile { origin, ..self.file_of_part(table, &summaries.read_file(part).await?)? })
                }
            }
        }
        Ok(new)
    }

    fn file_of_part(&self, table: SummaryTable, part: &SummaryRows) -> Result<NewFile> {
        self.encode(table.rows(part, &self.declarations)?)
    }

    fn encode(&self, rows: RecordBatch) -> Result<NewFile> {
        write_plain(&[rows], self.encoding)
    }
}

fn incidents_in(rows: &SummaryRows, to_batch: impl Fn(&[IncidentRow<'_>]) -> RecordBatch) -> Result<RecordBatch> {
    let (summaries, mut rows) = (rows.summaries(|key| key.kind == Some(INCIDENT_TYPE))?, Vec::new());
    for (key, summary) in &summaries {
        let row = |Dated { at, value }| IncidentRow {
            destination: key.destination.as_deref(),
            incident: value,
            updated_at: at,
            mute: summary.mutes().next(),
        };
        rows.extend(summary.incident.current().map(row));
    }
    rows.sort_by_cached_key(|row| (row.incident.opened_at, row.incident.incident_id.clone(), row.destination));
    Ok(to_batch(&rows))
}
