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
use super::reassemble::{Reassembled, load_summaries, reassemble, with_environments};
use super::related::Replacement;
use super::shares::are_few;
use super::summaries::ResourceSummaries;
use crate::facts::columns::{resources, texts};
use crate::facts::fact::Fact;
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::facts::notice::NoticeKind;
use crate::health::runs_summary::{Edit, RunsSummary, task_reports};
use crate::health::table::{SummaryMap, edit_run, summary_of};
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
    pub changed: SummaryMap,
}

/// Applies the new events to `base`. With `merges`, small files are merged too, which only pays if the result is
/// stored. `None` if all must be derived again: the new events are of too many resources, or change the environments
/// of older ones.
pub(super) async fn update(
    events: &Events<'_>,
    base: &StoredTables<'_>,
    merges: bool,
    output: &mut RunsWriter,
) -> Result<Option<Updated>> {
    let version = events.snapshot.version.unwrap_or(0);
    let (mut lookup, mut summaries) = (Lookup::new(base.table, base.snapshot), SummaryMap::new());
    let (new, mut seen) = (events.read_new(|_| true).await?, HashSet::new());
    if !new.iter().all(|batch| are_few(&mut seen, batch)) {
        return Ok(None);
    }
    let (new, true) = with_environments(&new, base.resources, &mut summaries).await? else {
        return Ok(None);
    };
    let facts: Vec<Fact<'_>> = new.iter().flat_map(facts_in).collect();
    let Reassembled { replaced, finished } =
        reassemble(events, &facts, &mut lookup, base.resources, &mut summaries).await?;
    let Replacement { old, new: settled } =
        Replacement { old: replaced, new: finished.runs }.settled(&mut lookup).await?;
    let (removed, added) = differences(old, settled, |stored| &stored.run);
    let (old_outcomes, new_outcomes) = changed_outcomes(&removed, &added, &mut lookup).await?;

    let changed_runs = || added.iter().chain(removed.iter().map(|stored| &stored.run));
    let of_runs = changed_runs()
        .map(|run| run.resource.borrowed())
        .chain(changed_runs().flat_map(task_reports).map(|(task, _)| task));
    let of_unpaired = finished.unpaired.iter().map(|steps| steps.resource.borrowed());
    let involved = of_runs.chain(of_unpaired).collect();
    load_summaries(involved, base.resources, &mut summaries).await?;
    for steps in finished.unpaired {
        summary_of(&mut summaries, steps.resource.borrowed()).unpaired.add(steps.run_id, steps.span);
    }
    for fact in &facts {
        summary_of(&mut summaries, fact.resource).add_fact(fact);
    }
    take_notices(&new, version, base.resources, &mut summaries).await?;

    // Add before removing: a summary keeps only its latest few values, and must be rebuilt if it runs out.
    for run in &added {
        edit_run(&mut summaries, Edit::Add, run);
    }
    for StoredRun { run, .. } in &removed {
        edit_run(&mut summaries, Edit::Remove, run);
    }
    for outcome in &new_outcomes {
        summary_of(&mut summaries, outcome.resource.borrowed()).runs.edit_outcome(Edit::Add, outcome);
    }
    for outcome in &old_outcomes {
        summary_of(&mut summaries, outcome.resource.borrowed()).runs.edit_outcome(Edit::Remove, outcome);
    }
    let mut changed: Vec<&Outcome> = old_outcomes.iter().chain(&new_outcomes).collect();
    changed.sort_unstable();
    for same_resource in changed.chunk_by(|a, b| a.resource == b.resource) {
        summary_of(&mut summaries, same_resource[0].resource.borrowed()).note_change(version, same_resource[0].at);
    }

    let removed: HashSet<RowLocation> = removed.iter().map(|stored| stored.row).collect();
    let kept = lookup.rewrite(&removed, added, merges, output).await?;
    summarise_afresh(&mut summaries, base.table, &kept, output).await?;
    Ok(Some(Updated { kept, changed: summaries }))
}

async fn take_notices(
    new: &[RecordBatch],
    version: u64,
    stored: &ResourceSummaries,
    summaries: &mut SummaryMap,
) -> Result<()> {
    let notices: Vec<_> = new.iter().flat_map(notices_in).flatten().collect();
    load_summaries(notices.iter().map(|notice| notice.resource).collect(), stored, summaries).await?;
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
    let mut search =
        Search::new(&["destination_id", "resource_type", "resource_id", "environment", "parent_run_id"], |batch| {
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
        summary_of(summaries, run.resource.borrowed()).runs.edit_run(Edit::Add, run);
    }
    for outcome in Outcomes::of(&runs) {
        summary_of(summaries, outcome.resource.borrowed()).runs.edit_outcome(Edit::Add, &outcome);
    }
    Ok(())
}
