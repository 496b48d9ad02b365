//! Working out which runs new events change, and assembling those runs again.
//!
//! New events can only change the runs of their own [`EventGroup`], and only those that had not closed before them.
//! Usually those runs are open and the new events are later, so the runs continue from their stored rows. Otherwise the
//! group's events in that span of time are read again.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use hashbrown::{HashMap, HashSet};
use runlog_core::error::Result;
use runlog_core::table::DataFile;
use runlog_core::time::{Span, Timestamp};

use super::events::Events;
use super::lookup::{Lookup, Search, StoredRun};
use super::summaries::ResourceSummaries;
use crate::facts::columns::{resources, texts};
use crate::facts::fact::{Fact, Role};
use crate::facts::key::{EventGroup, ResourceKey, ResourceRef};
use crate::health::table::{SummaryMap, schemas_of};
use crate::model::assemble::{Assembler, FinishedRuns};
use crate::tools;
use crate::tools::dbt_schemas::{Artifacts, Inferred};
use crate::tools::read::facts_in;

/// An event group that has new events.
struct AffectedGroup<'a> {
    group: EventGroup<'a>,
    /// The time of its first new event.
    since: Timestamp,
    resources: HashSet<ResourceRef<'a>>,
    has_only_steps: bool,
    /// Whether its new events can join a run of another resource than their own.
    may_cross_resources: bool,
    /// Its stored runs, as far as they have been found.
    stored: Vec<StoredRun>,
    /// The stretch whose older events must be read again.
    replay: Option<Span>,
}

impl AffectedGroup<'_> {
    fn is_replaced(&self, stored: &StoredRun) -> bool {
        stored.run.unsettled().closes_at.is_none_or(|closes_at| closes_at >= self.since)
            || self.replay.is_some_and(|replay| replay.overlaps(stored.run.span()))
    }

    fn replaced(&self) -> impl Iterator<Item = &StoredRun> {
        self.stored.iter().filter(|stored| self.is_replaced(stored))
    }

    fn involved(&self) -> impl Iterator<Item = ResourceRef<'_>> {
        self.resources.iter().copied().chain(self.replaced().map(|stored| stored.run.resource.borrowed()))
    }

    /// Decides which older events must be read again: none if the new ones only continue open runs. Otherwise those
    /// of the runs that they can change, and the steps that are in no run yet. Returns whether that stretch grew.
    fn widen(&mut self, summaries: &SummaryMap) -> bool {
        let mut spans: Vec<Span> = Vec::new();
        // Steps alone begin no run, so they claim no unpaired steps.
        if !self.has_only_steps || self.replaced().next().is_some() {
            let summaries = self.involved().filter_map(|resource| summaries.get(&resource));
            spans.extend(summaries.filter_map(|summary| summary.unpaired.claimable(self.group.run_id, self.since)));
        }
        // A run cannot be resumed from its row if a sum may have overflowed BIGINT, since the row then holds NULL.
        let has_sums = !self.involved().filter_map(|resource| summaries.get(&resource)).any(|it| it.has_huge_counts);
        let can_resume =
            |stored: &StoredRun| has_sums && stored.run.unsettled().is_open() && stored.run.last_event_at < self.since;
        if spans.is_empty() && self.replay.is_none() && self.replaced().all(can_resume) {
            return false;
        }
        spans.extend(self.replaced().map(|stored| stored.run.span()).chain(self.replay));
        // A run without an id is closed by the start of the next, so there must be no gap before the new events.
        spans.push(Span::instant(self.since));
        let wider = spans.into_iter().reduce(Span::union);
        std::mem::replace(&mut self.replay, wider) != wider
    }
}

pub(super) struct Reassembled {
    /// The stored runs that `finished` replaces.
    pub replaced: Vec<StoredRun>,
    pub finished: FinishedRuns,
}

/// Assembles the runs that `facts` change. Loads the summaries of the resources involved into `summaries`, and removes
/// from them the unpaired steps that are replayed.
pub(super) async fn reassemble(
    events: &Events<'_>,
    facts: &[Fact<'_>],
    lookup: &mut Lookup<'_>,
    resources: &ResourceSummaries,
    summaries: &mut SummaryMap,
) -> Result<Reassembled> {
    let mut groups = groups_of(facts);
    find_affected(&mut groups, lookup, resources, summaries).await?;

    let (mut assembler, mut replaced, mut replays) = (Assembler::default(), Vec::new(), HashMap::new());
    for mut affected in groups {
        if let Some(span) = affected.replay {
            replays.insert(affected.group, span);
            for resource in affected.involved() {
                if let Some(summary) = summaries.get_mut(&resource) {
                    summary.unpaired.forget(affected.group.run_id, span);
                }
            }
        }
        for stored in std::mem::take(&mut affected.stored) {
            if affected.is_replaced(&stored) {
                if affected.replay.is_none() {
                    assembler.resume(stored.run.unsettled().into_owned());
                }
                replaced.push(stored);
            }
        }
    }
    let old = events.read_old(&replays).await?;
    // Their environments were inferred when they were new, so this changes no summary.
    let (old, _) = with_environments(&old, resources, summaries).await?;
    let old: Vec<Fact<'_>> = old.iter().flat_map(facts_in).collect();
    assembler.take_all(old.iter().chain(facts).collect());
    Ok(Reassembled { replaced, finished: assembler.finish() })
}

fn groups_of<'a>(facts: &[Fact<'a>]) -> Vec<AffectedGroup<'a>> {
    let mut groups = HashMap::new();
    for fact in facts {
        let affected = groups.entry(fact.group()).or_insert_with(|| AffectedGroup {
            group: fact.group(),
            since: fact.at,
            resources: HashSet::new(),
            has_only_steps: true,
            may_cross_resources: false,
            stored: Vec::new(),
            replay: None,
        });
        affected.since = affected.since.min(fact.at);
        affected.resources.insert(fact.resource);
        affected.may_cross_resources |= fact.role == Role::Zombie || tools::of(fact.source).has_unique_run_ids();
        affected.has_only_steps &= fact.role == Role::Step;
    }
    groups.into_values().collect()
}

/// Finds each group's stored runs, going further back while a replay reaches runs that have not been seen.
async fn find_affected(
    groups: &mut [AffectedGroup<'_>],
    lookup: &mut Lookup<'_>,
    stored_resources: &ResourceSummaries,
    summaries: &mut SummaryMap,
) -> Result<()> {
    let Some(since) = groups.iter().map(|affected| affected.since).min() else { return Ok(()) };
    let positions: HashMap<EventGroup<'_>, usize> = groups.iter().map(|affected| affected.group).zip(0..).collect();
    let mut search = Search::new(&["run_id", "destination_id", "resource_type", "resource_id"], |batch| {
        let (resource, run_id) = (resources(batch), texts(batch, "run_id"));
        (0..batch.num_rows()).map(|row| positions.contains_key(&EventGroup::of(resource(row), run_id(row)))).collect()
    });
    let involved = groups.iter().flat_map(AffectedGroup::involved).collect();
    load_summaries(involved, stored_resources, summaries).await?;
    // Resources that have had only a few runs need only the files of those, unless events must be replayed.
    let mut own_times = times_of_own_runs(groups, summaries);
    loop {
        let replays: Vec<Span> = groups.iter().filter_map(|affected| affected.replay).collect();
        let may_matter = |file: &DataFile| {
            let events =
                file.span("first_event_at").zip(file.span("last_event_at")).map(|(first, last)| first.union(last));
            file.span("closes_at").is_none_or(|closes| closes.last >= since)
                || events.is_some_and(|events| replays.iter().any(|replay| replay.overlaps(events)))
        };
        let may_hold_own = |file: &DataFile| {
            let spans =
                || ["ended_at", "started_at", "last_seen_at"].into_iter().filter_map(|column| file.span(column));
            let has_one =
                |times: &BTreeSet<Timestamp>| spans().any(|span| times.range(span.first..=span.last).next().is_some());
            file.day.is_none() || own_times.as_ref().is_none_or(has_one)
        };
        for stored in lookup.find(&mut search, |file| may_matter(file) && may_hold_own(file)).await? {
            let position = positions[&stored.run.group()];
            groups[position].stored.push(stored);
        }
        let involved = groups.iter().flat_map(AffectedGroup::involved).collect();
        load_summaries(involved, stored_resources, summaries).await?;
        let mut has_grown = false;
        for affected in groups.iter_mut() {
            has_grown |= affected.widen(summaries);
        }
        if !has_grown {
            return Ok(());
        }
        own_times = None;
    }
}

/// When every stored run of the groups' resources happened. `None` if that is not known, or other runs may matter too.
fn times_of_own_runs(groups: &[AffectedGroup<'_>], summaries: &SummaryMap) -> Option<BTreeSet<Timestamp>> {
    let mut times = BTreeSet::new();
    for affected in groups {
        (!affected.may_cross_resources).then_some(())?;
        for resource in &affected.resources {
            times.extend(summaries.get(resource)?.runs.all_times()?);
        }
    }
    Some(times)
}

/// The events with their environments, and whether those that are stored still hold. If not, all must be derived again.
pub(super) async fn with_environments(
    events: &[RecordBatch],
    stored: &ResourceSummaries,
    summaries: &mut SummaryMap,
) -> Result<(Vec<RecordBatch>, bool)> {
    let (artifacts, mut inferred) = (Artifacts::of(events), Inferred::default());
    load_summaries(artifacts.nodes().collect(), stored, summaries).await?;
    let is_consistent = inferred.add(artifacts, summaries, schemas_of);
    Ok((events.iter().map(|batch| inferred.place(batch)).collect(), is_consistent))
}

/// Adds the summaries of these resources, stored or empty, unless they are there already.
pub(super) async fn load_summaries(
    wanted: HashSet<ResourceRef<'_>>,
    stored: &ResourceSummaries,
    summaries: &mut SummaryMap,
) -> Result<()> {
    let missing: HashSet<ResourceKey> =
        wanted.into_iter().filter(|key| !summaries.contains_key(key)).map(Into::into).collect();
    if !missing.is_empty() {
        summaries.extend(stored.load(&missing).await?);
        for resource in missing {
            summaries.entry(resource).or_default();
        }
    }
    Ok(())
}
