//! The summaries, open runs and past outcomes that the monitor reads from a view.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use hashbrown::HashSet;
use runlog_core::error::Result;
use runlog_core::event::Resource;
use runlog_core::table::{DataFile, FileSet, Snapshot};
use runlog_core::time::Timestamp;

use super::Runs;
use super::files::runs_of;
use super::view::View;
use crate::alert::ALERT;
use crate::declared::Declarations;
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::health::latest::Dated;
use crate::health::runs_summary::OutcomeTimes;
use crate::health::summary::{SortedSummaries, Summary};
use crate::health::table::{Environments, SummaryRows};
use crate::model::outcome::{Outcome, Outcomes, Verdict};
use crate::model::run::{self, Run};
use crate::model::run_builder::LOOK_BACK;
use crate::tools::environments;
use crate::tools::read::notices_in;

/// An outcome without its text.
struct BriefOutcome {
    at: Timestamp,
    started_at: Timestamp,
    verdict: Option<Verdict>,
}

/// Adds the notices in `events` to the summaries, as if the events had been committed.
pub(crate) fn add_notices(summaries: &mut BTreeMap<ResourceKey, Summary>, events: &[RecordBatch]) {
    let events: Vec<RecordBatch> = events.iter().map(environments::with_named).collect();
    for notice in events.iter().flat_map(notices_in).flatten() {
        summaries.entry(notice.resource.into()).or_default().add_notice(&notice);
    }
}

/// The summaries, without those of the environments that the settings ignore.
pub(crate) fn watched(
    summaries: impl IntoIterator<Item = (ResourceKey, Summary)>,
    declarations: &Declarations,
) -> SortedSummaries {
    let is_watched = |(key, it): &(ResourceKey, Summary)| {
        !declarations.ignores(key.environment.as_deref(), it.has_inferred_environment)
    };
    summaries.into_iter().filter(is_watched).collect()
}

impl Runs {
    /// The summaries of all resources, except those that are idle, in no lineage, and not picked by their key and name.
    pub(crate) async fn summaries(
        &self,
        events: Arc<Snapshot>,
        is_named: impl Fn(ResourceRef<'_>, &str) -> bool + Send + Sync,
    ) -> Result<SortedSummaries> {
        let parts = self.map_summaries(events, |rows| rows.summaries(|_| true), |rows| rows.linked_or(&is_named));
        Ok(parts.await?.into_iter().flatten().collect())
    }

    pub async fn environments(&self, events: Arc<Snapshot>, destination: Option<&str>) -> Result<Environments> {
        let of_part = |rows: &SummaryRows| Ok(rows.environments(self.declarations(), destination));
        let mut all = Environments::default();
        for Environments { watched, ignored } in self.map_summaries(events, of_part, of_part).await? {
            all.watched.extend(watched);
            all.ignored.extend(ignored);
        }
        Ok(all)
    }
}

impl View {
    /// The summaries that a pass needs: the active ones of the environments that are watched, and those of the
    /// resources in open incidents.
    pub(crate) async fn active_summaries(&self, declarations: &Declarations) -> Result<SortedSummaries> {
        let mut summaries = self.resources.active.summaries(|_| true)?;
        let mut members = HashSet::new();
        for (key, summary) in
            summaries.iter().filter(|(_, it)| it.incident.latest().is_some_and(|it| it.resolved_at.is_none()))
        {
            let Some(Dated { value: incident, .. }) = summary.incident.current() else { continue };
            let place = ResourceKey { environment: incident.environment, ..key.clone() };
            members.extend(
                incident.resources.iter().map(|member| place.neighbour(&member.resource_type, &member.resource_id)),
            );
        }
        members.retain(|key| !summaries.contains_key(key));
        if !members.is_empty() {
            summaries.extend(self.resources.load(&members).await?);
        }
        Ok(watched(summaries, declarations))
    }

    pub fn alert_summaries(&self) -> Result<SortedSummaries> {
        Ok(self.resources.active.summaries(|key| key.kind == Some(ALERT))?.into_iter().collect())
    }

    /// When a sink, a rule or a pull last failed and why, unless it has worked since.
    pub fn failure_of(&self, part: &Resource) -> Result<Option<(Timestamp, String)>> {
        let key = ResourceKey::new(part, None);
        let summary = self.resources.active.summaries(|other| other == key.borrowed())?.remove(&key);
        Ok(summary.as_ref().and_then(Summary::broken).map(|broken| (broken.at, broken.value.clone())))
    }

    pub(crate) async fn summary(&self, key: &ResourceKey) -> Result<Option<Summary>> {
        Ok(self.resources.load(&HashSet::from([key.clone()])).await?.remove(key))
    }

    /// The periods of each resource's latest mute.
    pub fn mutes(&self) -> Result<HashMap<ResourceKey, Vec<Range<Timestamp>>>> {
        Ok(self.resources.active.muted()?.into_iter().map(|(key, summary)| (key, summary.mutes().collect())).collect())
    }

    pub(crate) async fn open_runs(&self) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for FileSet { table, files } in &self.runs {
            for file in files.iter().filter(|file| file.day.is_none()) {
                for batch in table.fetch(file).await?.batches(None)? {
                    runs.extend(run::from_batch(&batch?));
                }
            }
        }
        Ok(runs)
    }

    /// The resources whose outcome at the given time may still change, because its parent run or a sibling run is
    /// `open`.
    pub(crate) async fn unsettled(
        &self,
        outcomes: &HashSet<(ResourceKey, Timestamp)>,
        open: &[Run],
    ) -> Result<HashSet<ResourceKey>> {
        let open_ids: HashSet<_> = open.iter().map(|run| (&run.resource.destination, &run.run_id)).collect();
        let open_children: HashSet<_> = open.iter().map(|run| (&run.resource, &run.parent_run_id)).collect();
        let is_unsettled = |run: &Run| {
            run.parent_run_id.is_some()
                && (open_ids.contains(&(&run.resource.destination, &run.parent_run_id))
                    || open_children.contains(&(&run.resource, &run.parent_run_id)))
        };
        Ok(self.runs_ending_at(outcomes).await?.into_values().filter(is_unsettled).map(|run| run.resource).collect())
    }

    /// Each resource's successes and failures, back to the start of the streak that was in progress at its given time.
    pub(crate) async fn results_since(
        &self,
        mut wanted: BTreeMap<ResourceKey, Timestamp>,
    ) -> Result<BTreeMap<ResourceKey, OutcomeTimes>> {
        let (mut found, mut margin) = (BTreeMap::new(), 2 * LOOK_BACK);
        let files = self.runs.iter().flat_map(|set| &set.files);
        let first_end = files.filter_map(|file| file.span("ended_at")).map(|span| span.first).min();
        while let Some(earliest) = wanted.values().min() {
            let from = Some(*earliest - margin).filter(|from| Some(*from) > first_end);
            let mut outcomes = self.outcomes_from(from, &wanted.keys().cloned().collect()).await?;
            wanted.retain(|resource, since| {
                let Some(results) = results_in(&outcomes.remove(resource).unwrap_or_default(), from) else {
                    return true;
                };
                let is_enough = results.reach_back_to(*since);
                if is_enough {
                    found.insert(resource.clone(), results);
                }
                !is_enough
            });
            margin *= 4;
        }
        Ok(found)
    }

    /// Each resource's outcomes, from the runs that ended at `from` or later.
    async fn outcomes_from(
        &self,
        from: Option<Timestamp>,
        resources: &HashSet<ResourceKey>,
    ) -> Result<BTreeMap<ResourceKey, Vec<BriefOutcome>>> {
        let mut outcomes = Outcomes::default();
        let mut by_resource: BTreeMap<ResourceKey, Vec<BriefOutcome>> = BTreeMap::new();
        let mut keep = |Outcome { resource, at, started_at, verdict, .. }: Outcome| {
            by_resource.entry(resource).or_default().push(BriefOutcome { at, started_at, verdict });
        };
        for FileSet { table, files } in &self.runs {
            let is_recent = |file: &&Arc<DataFile>| file.span("ended_at").is_some_and(|span| Some(span.last) >= from);
            let files: Vec<_> = files.iter().filter(is_recent).cloned().collect();
            // A few at a time, since a run takes far more memory than its outcome.
            for some in files.chunks(8) {
                for run in runs_of(table, some.to_vec(), resources)
                    .await?
                    .iter()
                    .filter(|run| run.ended_at >= from && run.counts())
                {
                    outcomes.add(run);
                }
                for outcome in outcomes.complete_by(Timestamp::MIN) {
                    keep(outcome);
                }
            }
        }
        for outcome in outcomes.complete_by(Timestamp::MAX) {
            keep(outcome);
        }
        Ok(by_resource)
    }
}

/// The successes and failures that are certain, given that only runs that ended at `from` or later were read. `None` if
/// `from` is set and no success is certain.
fn results_in(outcomes: &[BriefOutcome], from: Option<Timestamp>) -> Option<OutcomeTimes> {
    let mut results = OutcomeTimes::default();
    // An outcome that began soon after `from` may include earlier runs that were not read.
    let near_edge = outcomes.iter().filter(|outcome| from.is_some_and(|from| outcome.started_at <= from + LOOK_BACK));
    let uncertain_until = near_edge.map(|outcome| outcome.at).max().max(from.map(|from| from + LOOK_BACK));
    for outcome in outcomes.iter().filter(|outcome| Some(outcome.at) > uncertain_until) {
        match outcome.verdict {
            Some(verdict) if verdict.is_success() => results.successes.push(outcome.at),
            Some(Verdict::Failed) => results.failures.push(outcome.at),
            Some(Verdict::Cancelled) => results.cancellations.push(outcome.at),
            _ => {}
        }
    }
    results.successes.sort_unstable();
    results.failures.sort_unstable();
    results.cancellations.sort_unstable();
    if from.is_some() {
        results.from = Some(*results.successes.first()?);
    }
    Some(results)
}
