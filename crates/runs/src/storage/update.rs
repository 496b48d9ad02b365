//! Applying new events to the stored tables. The cost depends on the new events, not on the size of the history.

use std::sync::Arc;

use arrow::array::RecordBatch;
use hashbrown::{HashMap, HashSet};
use runlog_core::error::Result;
use runlog_core::table::{DataFile, Snapshot, Table};
use runlog_core::time::Span;

use super::events::Events;
use super::files::{RunsWriter, runs_of};
use super::lookup::{Lookup, RowLocation, Search, StoredRun};
use super::reassemble::{Reassembled, load_summaries, reassemble};
use crate::facts::columns::{resources, texts};
use crate::facts::fact::Fact;
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::facts::notice::NoticeKind;
use crate::health::summary::RunsSummary;
use crate::health::table::{ResourceSummaries, SummaryMap, summary_of};
use crate::model::outcome::{Outcome, Outcomes};
use crate::model::run::Run;
use crate::model::run_builder::LOOK_BACK;
use crate::tools::read::{facts_in, notices_in};

/// The stored tables at one version.
pub(super) struct StoredTables<'a> {
    pub table: &'a Table,
    pub snapshot: &'a Snapshot,
    pub resources: &'a ResourceSummaries,
}

pub(super) struct Updated {
    /// The stored files that are still valid. The rest of the runs are in the output.
    pub kept: Vec<Arc<DataFile>>,
    /// `None` if no resource has changed.
    pub resources: Option<ResourceSummaries>,
}

/// Applies the new events to `base`. With `merges`, small files are merged too, which only pays if the result is
/// stored.
pub(super) async fn update(
    events: &Events<'_>,
    base: &StoredTables<'_>,
    merges: bool,
    output: &mut RunsWriter,
) -> Result<Updated> {
    let version = events.snapshot.version.unwrap_or(0);
    let new = events.read_new(|_| true).await?;
    let facts: Vec<Fact<'_>> = new.iter().flat_map(facts_in).collect();
    let (mut lookup, mut summaries) = (Lookup::new(base.table, base.snapshot), SummaryMap::new());
    let Reassembled { replaced, finished } =
        reassemble(events, &facts, &mut lookup, base.resources, &mut summaries).await?;
    let (removed, added) = differences(replaced, finished.runs, |stored| &stored.run);
    let (old_outcomes, new_outcomes) = changed_outcomes(&removed, &added, &mut lookup).await?;

    let of_runs = added.iter().map(|run| run.resource.borrowed());
    let of_unpaired = finished.unpaired.iter().map(|steps| steps.resource.borrowed());
    load_summaries(of_runs.chain(of_unpaired), base.resources, &mut summaries)?;
    for steps in finished.unpaired {
        summary_of(&mut summaries, steps.resource.borrowed()).unpaired.add(steps.run_id, steps.span);
    }
    for fact in &facts {
        summary_of(&mut summaries, fact.resource).add_fact(fact);
    }
    take_notices(&new, version, base.resources, &mut summaries)?;
    // Add before removing: a summary keeps only its latest few values, and must be rebuilt if it runs out.
    for run in &added {
        summary_of(&mut summaries, run.resource.borrowed()).runs.add_run(run);
    }
    for StoredRun { run, .. } in &removed {
        summary_of(&mut summaries, run.resource.borrowed()).runs.remove_run(run);
    }
    for outcome in &new_outcomes {
        summary_of(&mut summaries, outcome.resource.borrowed()).runs.add_outcome(outcome);
    }
    for outcome in &old_outcomes {
        summary_of(&mut summaries, outcome.resource.borrowed()).runs.remove_outcome(outcome);
    }
    let mut changed: Vec<&Outcome> = old_outcomes.iter().chain(&new_outcomes).collect();
    changed.sort_unstable();
    for same_resource in changed.chunk_by(|a, b| a.resource == b.resource) {
        summary_of(&mut summaries, same_resource[0].resource.borrowed()).note_change(version, same_resource[0].at);
    }

    let removed: HashSet<RowLocation> = removed.iter().map(|stored| stored.row).collect();
    let kept = lookup.rewrite(&removed, added, merges, output).await?;
    summarise_afresh(&mut summaries, base.table, &kept, output).await?;
    let resources = if summaries.is_empty() { None } else { Some(base.resources.with(&summaries)?) };
    Ok(Updated { kept, resources })
}

fn take_notices(
    new: &[RecordBatch],
    version: u64,
    stored: &ResourceSummaries,
    summaries: &mut SummaryMap,
) -> Result<()> {
    let notices: Vec<_> = new.iter().flat_map(notices_in).flatten().collect();
    load_summaries(notices.iter().map(|notice| notice.resource), stored, summaries)?;
    for notice in notices {
        let summary = summary_of(summaries, notice.resource);
        summary.add_notice(&notice);
        if matches!(notice.kind, NoticeKind::Resumed | NoticeKind::Streak) {
            summary.note_change(version, notice.at);
        }
    }
    Ok(())
}

/// What is only in `old`, and what is only in `new`, counting repeats.
fn differences<Old, T: Ord>(mut old: Vec<Old>, mut new: Vec<T>, value: impl Fn(&Old) -> &T) -> (Vec<Old>, Vec<T>) {
    old.sort_by(|a, b| value(a).cmp(value(b)));
    new.sort();
    let (mut only_old, mut only_new, mut new) = (Vec::new(), Vec::new(), new.into_iter().peekable());
    for item in old {
        only_new.extend(std::iter::from_fn(|| new.next_if(|next| next < value(&item))));
        if new.next_if_eq(value(&item)).is_none() {
            only_old.push(item);
        }
    }
    only_new.extend(new);
    (only_old, only_new)
}

/// The outcomes that are no longer valid, and those that replace them.
async fn changed_outcomes(
    removed: &[StoredRun],
    added: &[Run],
    lookup: &mut Lookup<'_>,
) -> Result<(Vec<Outcome>, Vec<Outcome>)> {
    let mut siblings = find_siblings(removed.iter().map(|stored| &stored.run).chain(added).collect(), lookup).await?;
    let removed_rows: HashSet<RowLocation> = removed.iter().map(|stored| stored.row).collect();
    siblings.retain(|stored| !removed_rows.contains(&stored.row));
    let before = Outcomes::of(siblings.iter().chain(removed).map(|stored| &stored.run));
    let after = Outcomes::of(siblings.iter().map(|stored| &stored.run).chain(added));
    Ok(differences(before, after, |outcome| outcome))
}

/// The stored runs that can share an outcome with any of these.
async fn find_siblings(runs: Vec<&Run>, lookup: &mut Lookup<'_>) -> Result<Vec<StoredRun>> {
    // For each resource and parent, when the runs known so far ended.
    let mut ended: HashMap<(ResourceRef<'_>, &str), Span> = HashMap::new();
    for run in runs {
        if let (Some(parent), Some(at)) = (&run.parent_run_id, run.ended_at.map(Span::instant)) {
            ended.entry((run.resource.borrowed(), parent)).and_modify(|span| *span = span.union(at)).or_insert(at);
        }
    }
    let mut search = Search::new(&["destination_id", "resource_type", "resource_id", "parent_run_id"], |batch| {
        let (resource, parent) = (resources(batch), texts(batch, "parent_run_id"));
        (0..batch.num_rows())
            .map(|row| parent(row).is_some_and(|parent| ended.contains_key(&(resource(row), parent))))
            .collect()
    });
    let (mut siblings, mut reach): (Vec<StoredRun>, _) = (Vec::new(), ended.values().copied().reduce(Span::union));
    while let Some(span) = reach {
        let near = Span { first: span.first - LOOK_BACK, last: span.last + LOOK_BACK };
        let found =
            lookup.find(&mut search, |file| file.span("ended_at").is_some_and(|span| span.overlaps(near))).await?;
        reach = Span::around(found.iter().filter_map(|stored| stored.run.ended_at));
        siblings.extend(found);
    }
    Ok(siblings)
}

/// Rebuilds, from all of a resource's runs, each summary that has had too many values removed. This is rare: it takes
/// several late changes in a row.
async fn summarise_afresh(
    summaries: &mut SummaryMap,
    table: &Table,
    kept: &[Arc<DataFile>],
    output: &RunsWriter,
) -> Result<()> {
    let mut unknown: HashSet<ResourceKey> = HashSet::new();
    for (resource, summary) in summaries.iter_mut().filter(|(_, summary)| !summary.runs.is_known()) {
        summary.runs = RunsSummary::default();
        unknown.insert(resource.clone());
    }
    if unknown.is_empty() {
        return Ok(());
    }
    let mut runs = runs_of(table, kept.to_vec(), &unknown).await?;
    runs.extend(runs_of(&output.table, output.uploaded.iter().cloned().map(Arc::new).collect(), &unknown).await?);
    for run in &runs {
        summary_of(summaries, run.resource.borrowed()).runs.add_run(run);
    }
    for outcome in Outcomes::of(&runs) {
        summary_of(summaries, outcome.resource.borrowed()).runs.add_outcome(&outcome);
    }
    Ok(())
}
