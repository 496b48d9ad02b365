//! Resources whose trouble can no longer be put right, or that will not run again. No I/O.

use std::collections::HashMap;

use runlog_core::time::{Timestamp, WEEK};

use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::facts::details::TaskState;
use crate::facts::key::ResourceKey;
use crate::health::relations;
use crate::health::summary::{SortedSummaries, Summary};

/// The tasks that their workflow's last success did not list, though it listed others, and when that run began.
pub(crate) fn dropped_tasks(summaries: &SortedSummaries) -> HashMap<ResourceKey, Timestamp> {
    let tasks = summaries.iter().filter(|(_, summary)| summary.links.parent.is_some());
    let tasks: Vec<_> = tasks.filter_map(|(key, it)| Some((key, it, relations::parent(key, it)?))).collect();
    let mut listings = HashMap::new();
    for (_, summary, parent) in &tasks {
        let succeeded_at = summaries.get(parent).and_then(Summary::last_success_at);
        let report = summary
            .task_reports
            .last()
            .filter(|it| Some(it.at) == succeeded_at && it.value.state == TaskState::Succeeded);
        listings.extend(report.map(|report| (parent, report)));
    }
    let dropped = |(key, summary, parent): &(&ResourceKey, &Summary, ResourceKey)| {
        let (listing, own) = (listings.get(parent)?, summary.task_reports.last());
        let is_task = key.id.as_ref()?.strip_prefix(parent.id.as_ref()?)?.starts_with('.');
        (is_task && own.is_none_or(|own| own.at < listing.at)).then(|| ((*key).clone(), listing.value.parent_began_at))
    };
    tasks.iter().filter_map(dropped).collect()
}

/// The signal that retires a resource, if it is due. `removed` has the nodes and the tasks that their projects no
/// longer have.
pub(crate) fn signal(
    key: &ResourceKey,
    summaries: &SortedSummaries,
    declared: &Declared<'_>,
    removed: &HashMap<ResourceKey, Timestamp>,
    now: Timestamp,
) -> Option<Signal> {
    let summary = &summaries[key];
    let began = summary.last_began_at()?;
    let retired = |reason, at| (began < at).then_some(Signal { kind: SignalKind::Retired { reason }, at });
    let follows_production = key.environment.is_some() && summary.latest.description.is_none();
    if let Some(&at) = if follows_production { removed.get(&key.in_production()) } else { removed.get(key) } {
        return retired(
            if summary.links.parent.is_some() {
                "no longer in its workflow"
            } else if summary.links.pulled_by.is_some() {
                "its tool no longer has it"
            } else {
                "no longer in its project's manifest"
            },
            at,
        );
    }
    if summary.links.is_pulled_task() {
        let key = relations::parent(key, summary)?;
        let (workflow, at) = (summaries.get(&key)?, summary.last_run_at()? + WEEK);
        if workflow.is_retired() || removed.contains_key(&key) {
            return retired("its workflow is retired", now);
        }
        let has_done_without =
            workflow.last_began_at() > Some(at) && workflow.last_success_at() >= workflow.last_began_at();
        return retired("no longer in its workflow", at).filter(|_| has_done_without);
    }
    if let Some(description) = relations::description(key, summaries) {
        return retired("its project's manifest no longer runs it", description.at)
            .filter(|_| description.value.never_runs);
    }

    let is_expected = declared.due.is_some() || declared.ready_by.is_some() || summary.stale().is_some();
    let is_in_trouble = summary.is_failing() || summary.blocked().is_some() || summary.stuck().is_some();
    let at = summary.last_run_at()? + WEEK;
    let is_abandoned =
        at <= now && is_in_trouble && !is_expected && summary.runs.has_run_once() && !summary.is_running();
    retired("it ran only once, a week ago", at).filter(|_| is_abandoned)
}
