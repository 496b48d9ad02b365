//! The rows of `resource_health`, and the summaries behind them. The columns are part of the storage format.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::{FieldRef, Schema};

use hashbrown::{HashMap, HashSet};

use runlog_core::error::{Error, Result};
use runlog_core::time::Timestamp;

use super::runs_summary::{Edit, task_reports};
use super::summary::{SortedSummaries, Summary};
use super::{idle, relations};
use crate::declared::Declarations;
use crate::facts::columns::{BatchBuilder, flags, resources, texts, times};
use crate::facts::environment;
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::model::outcome::Verdict;
use crate::model::run::Run;

use crate::tools::dbt_schemas::ProductionSchemas;

// The columns from this one on are not in `resource_health`.
const SUMMARY: &str = "summary";
const HAS_INFERRED_ENVIRONMENT: &str = "has_inferred_environment";
/// Whether the resource is a test, or is outside production. Its health then has to do with other resources' summaries.
const HAS_RELATIONS: &str = "has_relations";
const HAS_LINKS: &str = "has_links";
const HOLDS_STATE: &str = "holds_state";
const IDLE_FROM: &str = "idle_from";

pub(crate) type SummaryMap = HashMap<ResourceKey, Summary>;

/// Some resources' health and summaries. A summary is kept as JSON, and decoded only when it is needed.
#[derive(Debug, Clone)]
pub(crate) struct SummaryRows {
    batch: RecordBatch,
}

/// The environments that have resources, other than production.
#[derive(Debug, Default)]
pub struct Environments {
    pub watched: BTreeSet<String>,
    pub ignored: BTreeSet<String>,
}

struct HealthRow<'a> {
    key: &'a ResourceKey,
    summary: &'a Summary,
}

impl HealthRow<'_> {
    fn last_verdict(&self) -> Option<Verdict> {
        self.summary.last_verdict().map(|verdict| verdict.value)
    }

    fn is_stale(&self) -> bool {
        self.summary.stale().is_some() || self.summary.late().is_some()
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
            ("failing", summary.is_failing()),
            ("stuck", summary.stuck().is_some()),
            ("blocked", summary.blocked().is_some()),
            ("stale", self.is_stale()),
            ("warning", summary.has_warned() || summary.anomaly().is_some()),
            ("running", summary.is_running()),
        ];
        Some(worst_first.into_iter().find(|(_, holds)| *holds).map_or("healthy", |(health, _)| health))
    }
}

impl SummaryRows {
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
            .flag("stale", HealthRow::is_stale)
            .time("last_run_at", |row| row.summary.last_run_at())
            .text("last_error", |row| row.summary.last_failure()?.error.as_ref())
            .text("owner", |row| row.summary.owner())
            .time("muted_until", |row| Some(row.summary.mutes().next()?.end))
            .time("next_expected_at", |row| row.summary.runs.next_expected_at().filter(|_| !row.summary.is_retired()))
            .text(environment::KEY, |row| row.key.environment.as_ref())
            .time("muted_from", |row| Some(row.summary.mutes().next()?.start))
            .text(SUMMARY, |row| Some(serde_json::to_string(row.summary).expect("a summary has a JSON form")))
            .flag(HAS_INFERRED_ENVIRONMENT, |row| row.summary.has_inferred_environment)
            .flag(HAS_RELATIONS, |row| relations::is_test(row.key, row.summary) || row.key.environment.is_some())
            .flag(HAS_LINKS, |row| !row.summary.links.is_empty())
            .flag(HOLDS_STATE, |row| idle::holds_state(row.summary))
            .time(IDLE_FROM, |row| idle::from(row.summary))
            .finish();
        Self { batch }
    }

    pub(crate) fn empty() -> Self {
        Self::new(&SummaryMap::new())
    }

    pub(crate) fn concat(batches: &[RecordBatch]) -> Result<Self> {
        Ok(Self { batch: concat_batches(&Self::empty().batch.schema(), batches)? })
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = ResourceRef<'_>> {
        (0..self.len()).map(resources(&self.batch))
    }

    /// The rows that `is_kept` picks by their positions.
    pub(crate) fn filter(&self, is_kept: impl Fn(usize) -> bool) -> Result<Self> {
        let kept: BooleanArray = (0..self.len()).map(|row| Some(is_kept(row))).collect();
        Ok(Self { batch: filter_record_batch(&self.batch, &kept)? })
    }

    /// The rows in the order of their keys, so that the same rows make the same file.
    pub(crate) fn sorted(&self) -> Result<Self> {
        let (resource, mut rows) = (resources(&self.batch), Vec::from_iter(0..self.len() as u64));
        rows.sort_by_key(|row| {
            let key = resource(*row as usize);
            (key.destination, key.kind, key.id, key.environment)
        });
        Ok(Self { batch: take_record_batch(&self.batch, &UInt64Array::from(rows))? })
    }

    /// For each row, whether a pass needs nothing of it.
    pub(crate) fn idle_rows(&self, declarations: &Declarations, now: Timestamp) -> Vec<bool> {
        let (idle_from, holds_state) = (times(&self.batch, IDLE_FROM), flags(&self.batch, HOLDS_STATE));
        let (resource, is_ignored) = (resources(&self.batch), self.ignored_rows(declarations));
        let is_expected = |row| ResourceKey::from(resource(row)).resource().is_some_and(|it| declarations.expects(&it));
        let is_idle = |row| is_ignored(row) || (idle_from(row).is_some_and(|from| from <= now) && !is_expected(row));
        (0..self.len()).map(|row| !holds_state(row) && is_idle(row)).collect()
    }

    /// The summaries of the resources that are in lineage, and of those that `is_named` picks by key and name.
    pub(crate) fn linked_or(&self, is_named: impl Fn(ResourceRef<'_>, &str) -> bool) -> Result<SummaryMap> {
        let (has_links, resource, name) =
            (flags(&self.batch, HAS_LINKS), resources(&self.batch), texts(&self.batch, "resource_name"));
        self.filter(|row| has_links(row) || is_named(resource(row), name(row).unwrap_or_default()))?.summaries(|_| true)
    }

    /// All rows and columns, including the summaries, for storing.
    pub(crate) fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// The rows of `resource_health` under the default settings.
    pub(crate) fn health(&self) -> Result<RecordBatch> {
        self.watched_health(&Declarations::default())
    }

    fn watched_health(&self, declarations: &Declarations) -> Result<RecordBatch> {
        let (health, is_ignored) = (texts(&self.batch, "health"), self.ignored_rows(declarations));
        let is_listed: BooleanArray =
            (0..self.batch.num_rows()).map(|row| Some(health(row).is_some() && !is_ignored(row))).collect();
        let columns: Vec<usize> = (0..self.batch.schema().index_of(SUMMARY)?).collect();
        let listed = filter_record_batch(&self.batch.project(&columns)?, &is_listed)?;
        let has_relations = flags(&self.batch, HAS_RELATIONS);
        if !(0..self.batch.num_rows()).any(|row| is_listed.value(row) && has_relations(row)) {
            return Ok(listed);
        }

        let summaries: SortedSummaries = self.summaries(|_| true)?.into_iter().collect();
        let (resource, health, warned) =
            (resources(&listed), texts(&listed, "health"), relations::with_unsound_tests(&summaries));
        let rows: Vec<(usize, ResourceKey)> = (0..listed.num_rows()).map(|row| (row, resource(row).into())).collect();
        let columns = BatchBuilder::new(&rows)
            .text("health", |(row, key)| match health(*row) {
                Some("healthy" | "running") if warned.contains(key) => Some("warning"),
                other => other,
            })
            .text("owner", |(_, key)| relations::owner(key, &summaries))
            .finish();
        with_columns(&listed, &columns)
    }

    fn ignored_rows<'a>(&'a self, declarations: &'a Declarations) -> impl Fn(usize) -> bool {
        let (name, is_inferred) = (texts(&self.batch, environment::KEY), flags(&self.batch, HAS_INFERRED_ENVIRONMENT));
        move |row| declarations.ignores(name(row), is_inferred(row))
    }

    pub(crate) fn environments(&self, declarations: &Declarations, destination: Option<&str>) -> Environments {
        let (resource, health, is_ignored) =
            (resources(&self.batch), texts(&self.batch, "health"), self.ignored_rows(declarations));
        let mut found = Environments::default();
        for (row, key) in
            (0..self.batch.num_rows()).filter(|row| health(*row).is_some()).map(|row| (row, resource(row)))
        {
            let names = if is_ignored(row) { &mut found.ignored } else { &mut found.watched };
            names.extend(
                key.environment.filter(|_| destination.is_none() || key.destination == destination).map(str::to_owned),
            );
        }
        found
    }

    /// The rows of `resource_health`, with the environments, owners, teams and next expected times that the settings give.
    pub(crate) fn declared_health(&self, declarations: &Declarations) -> Result<RecordBatch> {
        let health = self.watched_health(declarations)?;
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
        let (health, owner) = (with_columns(&health, &columns)?, texts(&columns, "owner"));
        let teams = |row| Some(declarations.teams().or_owner(owner(row)?).join(", ")).filter(|names| !names.is_empty());
        let teams = BatchBuilder::new(&declared).text("team", |(row, _)| teams(*row)).finish();
        let schema = Schema::try_merge([&health, &teams].map(|batch| Schema::clone(batch.schema_ref())))?;
        Ok(RecordBatch::try_new(Arc::new(schema), [health.columns(), teams.columns()].concat())?)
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

    /// A copy in which the `changed` summaries are added or replaced.
    pub(crate) fn with(&self, changed: &SummaryMap) -> Result<Self> {
        let resource = resources(&self.batch);
        Self::concat(&[self.filter(|row| !changed.contains_key(&resource(row)))?.batch, Self::new(changed).batch])
    }
}

/// A resource's summary. An empty one is inserted if there is none.
pub(crate) fn summary_of<'a>(summaries: &'a mut SummaryMap, resource: ResourceRef<'_>) -> &'a mut Summary {
    let entry = summaries.raw_entry_mut().from_key(&resource);
    entry.or_insert_with(|| (resource.into(), Summary::default())).1
}

pub(crate) fn schemas_of<'a>(summaries: &'a mut SummaryMap, node: &ResourceKey) -> &'a mut ProductionSchemas {
    &mut summary_of(summaries, node.borrowed()).schemas
}

/// Adds a run to the summaries of its resource and of its tasks, or removes it from them.
pub(crate) fn edit_run(summaries: &mut SummaryMap, edit: Edit, run: &Run) {
    summary_of(summaries, run.resource.borrowed()).runs.edit_run(edit, run);
    for (task, report) in task_reports(run) {
        edit.apply(&mut summary_of(summaries, task).task_reports, report);
    }
}

/// A copy of `batch` in which `columns` replace those of the same names.
fn with_columns(batch: &RecordBatch, columns: &RecordBatch) -> Result<RecordBatch> {
    let schema = batch.schema();
    let column = |field: &FieldRef| columns.column_by_name(field.name()).unwrap_or(&batch[field.name()]).clone();
    Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
}
