//! The rows of `resource_health`, and the summaries behind them. The columns are part of the storage format.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, is_not_null};
use arrow::datatypes::{FieldRef, SchemaRef};
use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use runlog_core::error::{Error, Result};

use super::summary::Summary;
use crate::declared::Declarations;
use crate::facts::columns::{BatchBuilder, resources, texts, times};
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::model::outcome::Verdict;
use crate::tools::connections::{ConnectionState, Connections, may_be_connection};

pub(crate) const TABLE: &str = "resource_health";
const SUMMARY: &str = "summary";

pub(crate) type SummaryMap = HashMap<ResourceKey, Summary>;

/// Every resource's health and summary. A summary is kept as JSON, and decoded only when it is needed.
#[derive(Debug, Clone)]
pub struct ResourceSummaries {
    batch: RecordBatch,
}

struct HealthRow<'a> {
    key: &'a ResourceKey,
    summary: &'a Summary,
}

impl HealthRow<'_> {
    fn last_verdict(&self) -> Option<Verdict> {
        self.summary.last_verdict().map(|verdict| verdict.value)
    }

    /// The `health` column. `None` leaves the resource out of the table: it has no id, or only unpaired steps or
    /// alerts.
    fn health(&self) -> Option<&'static str> {
        let summary = self.summary;
        if self.key.id.is_none() || !summary.has_health() {
            return None;
        }
        let worst_first = [
            ("retired", summary.is_retired()),
            ("paused", summary.is_paused()),
            ("failing", !summary.streak().is_empty()),
            ("stuck", summary.stuck().is_some()),
            ("blocked", summary.blocked_at().is_some()),
            ("stale", summary.is_stale()),
            ("warning", self.last_verdict() == Some(Verdict::Warned) || summary.anomaly().is_some()),
            ("running", summary.is_running()),
        ];
        Some(worst_first.into_iter().find(|(_, holds)| *holds).map_or("healthy", |(health, _)| health))
    }
}

impl ResourceSummaries {
    pub(crate) fn new(summaries: &SummaryMap) -> Self {
        let mut rows: Vec<HealthRow<'_>> = summaries.iter().map(|(key, summary)| HealthRow { key, summary }).collect();
        rows.sort_unstable_by_key(|row| row.key);
        let batch = BatchBuilder::new(&rows)
            .text("destination_id", |row| row.key.destination.as_ref())
            .text("resource_type", |row| row.key.kind.as_ref())
            .text("resource_id", |row| row.key.id.as_ref())
            .text("resource_name", |row| row.summary.name().or(row.key.id.as_deref()))
            .text("health", HealthRow::health)
            .text("last_status", |row| row.last_verdict()?.ending().status())
            .time("last_outcome_at", |row| row.summary.last_verdict().map(|verdict| verdict.at))
            .time("last_success_at", |row| row.summary.last_success_at())
            .number("failure_streak", |row| Some(row.summary.streak().len() as i64))
            .flag("running", |row| row.summary.is_running())
            .flag("paused", |row| row.summary.is_paused())
            .flag("stale", |row| row.summary.is_stale())
            .time("last_run_at", |row| row.summary.last_run_at())
            .text("last_error", |row| row.summary.last_error())
            .text("owner", |row| row.summary.owner())
            .time("muted_until", |row| row.summary.muted_until())
            .time("next_expected_at", |row| row.summary.next_expected_at())
            .text(SUMMARY, |row| Some(serde_json::to_string(row.summary).expect("a summary has a JSON form")))
            .finish();
        Self { batch }
    }

    fn empty() -> Self {
        Self::new(&SummaryMap::new())
    }

    pub(crate) fn health_schema() -> SchemaRef {
        Self::empty().health().expect("there is nothing to go wrong").schema()
    }

    pub(crate) fn decode(bytes: Bytes) -> Result<Self> {
        let batches: Vec<RecordBatch> = ParquetRecordBatchReader::try_new(bytes, 1 << 16)?.collect::<Result<_, _>>()?;
        Ok(Self { batch: concat_batches(&Self::empty().batch.schema(), &batches)? })
    }

    /// All rows and columns, including the summaries, for storing.
    pub(crate) fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// The rows of `resource_health`.
    pub(crate) fn health(&self) -> Result<RecordBatch> {
        let columns: Vec<usize> = (0..self.batch.schema().index_of(SUMMARY)?).collect();
        Ok(filter_record_batch(&self.batch.project(&columns)?, &is_not_null(&self.batch["health"])?)?)
    }

    /// Like [`Self::health`], with owners and next expected times from the settings where they give them.
    pub(crate) fn declared_health(&self, declarations: &Declarations) -> Result<RecordBatch> {
        let health = self.health()?;
        let (resource, state, owner) = (resources(&health), texts(&health, "health"), texts(&health, "owner"));
        let [last_run_at, next_run_at] = ["last_run_at", "next_expected_at"].map(|name| times(&health, name));
        let declared: Vec<_> = (0..health.num_rows())
            .map(|row| (row, ResourceKey::from(resource(row)).resource().map(|resource| declarations.of(&resource))))
            .collect();
        let columns = BatchBuilder::new(&declared)
            .text("owner", |(row, declared)| declared.as_ref().and_then(|declared| declared.owner).or(owner(*row)))
            .time("next_expected_at", |(row, declared)| match (declared, last_run_at(*row)) {
                (Some(declared), Some(last)) if declared.due.is_some() && state(*row) != Some("retired") => {
                    declared.next_due(last, last)
                }
                _ => next_run_at(*row),
            })
            .finish();
        let schema = health.schema();
        let column = |field: &FieldRef| columns.column_by_name(field.name()).unwrap_or(&health[field.name()]).clone();
        Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
    }

    /// The summaries of the resources that have ever been muted.
    pub(crate) fn muted(&self) -> Result<SummaryMap> {
        let (resource, until) = (resources(&self.batch), times(&self.batch, "muted_until"));
        let muted: HashSet<_> = (0..self.batch.num_rows()).filter(|row| until(*row).is_some()).map(resource).collect();
        self.summaries(|resource| muted.contains(&resource))
    }

    pub(crate) fn summaries(&self, is_wanted: impl Fn(ResourceRef<'_>) -> bool) -> Result<SummaryMap> {
        let (resource, summary) = (resources(&self.batch), texts(&self.batch, SUMMARY));
        let mut summaries = SummaryMap::new();
        for row in (0..self.batch.num_rows()).filter(|row| is_wanted(resource(*row))) {
            let decoded = serde_json::from_str(summary(row).unwrap_or_default());
            summaries
                .insert(resource(row).into(), decoded.map_err(|cause| Error::corrupt("a resource's summary", cause))?);
        }
        Ok(summaries)
    }

    /// A copy in which the imported states are exactly those of `connections`.
    pub(crate) fn with_states(&self, connections: &Connections) -> Result<Self> {
        let mut syncs = self.summaries(may_be_connection)?;
        syncs.retain(|_, summary| summary.imported.take().is_some());
        let states: HashMap<ResourceKey, ConnectionState> = connections.states().collect();
        syncs.extend(self.summaries(|resource| states.contains_key(&resource))?);
        for (resource, state) in states {
            syncs.entry(resource).or_default().imported = Some(state);
        }
        self.with(&syncs)
    }

    /// A copy in which the `changed` summaries are added or replaced.
    pub(crate) fn with(&self, changed: &SummaryMap) -> Result<Self> {
        let resource = resources(&self.batch);
        let stays: BooleanArray =
            (0..self.batch.num_rows()).map(|row| Some(!changed.contains_key(&resource(row)))).collect();
        let parts = [filter_record_batch(&self.batch, &stays)?, Self::new(changed).batch];
        Ok(Self { batch: concat_batches(&self.batch.schema(), &parts)? })
    }
}

/// A resource's summary. An empty one is inserted if there is none.
pub(crate) fn summary_of<'a>(summaries: &'a mut SummaryMap, resource: ResourceRef<'_>) -> &'a mut Summary {
    let entry = summaries.raw_entry_mut().from_key(&resource);
    entry.or_insert_with(|| (resource.into(), Summary::default())).1
}
