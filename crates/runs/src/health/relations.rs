//! What a resource takes from other resources' summaries. No I/O.

use std::collections::HashSet;

use super::latest::Dated;
use super::latest_notices::Description;
use super::summary::{SortedSummaries, Summary};
use crate::facts::key::ResourceKey;
use crate::facts::notice::NoticeKind;
use crate::tools;

/// The most runs that one is followed out through.
pub(crate) const MAX_NESTING: usize = 8;

/// The resource's description, or else the one that it has in production.
pub(crate) fn description<'a>(key: &ResourceKey, summaries: &'a SortedSummaries) -> Option<&'a Dated<Description>> {
    let of = |key: &ResourceKey| summaries.get(key)?.latest.description.as_ref();
    of(key).or_else(|| of(&key.environment.is_some().then(|| key.in_production())?))
}

pub(crate) fn is_test(key: &ResourceKey, summary: &Summary) -> bool {
    tools::is_test(key) || summary.links.is_test
}

/// The resources that a described test is about. It may depend on others too, as a test of a foreign key does.
fn tested_by(test: &ResourceKey, summaries: &SortedSummaries) -> Vec<ResourceKey> {
    let Some(description) = description(test, summaries).filter(|_| tools::is_test(test)) else { return Vec::new() };
    let Description { depends_on, table, .. } = &description.value;
    let is_tested = |id: &&String| table.as_ref().is_none_or(|table| tools::has_name(id, table));
    depends_on.iter().filter(is_tested).map(|id| tools::described_resource(test, id)).collect()
}

/// Whether `test`, which depends on `other`, is a test of it.
pub(crate) fn is_test_of(test: &ResourceKey, other: &ResourceKey, summaries: &SortedSummaries) -> bool {
    if tools::is_test(test) {
        return tested_by(test, summaries).contains(other);
    }
    summaries.get(test).is_some_and(|summary| summary.links.is_test)
}

/// The owner that events give the resource. A test that has none has that of what it tests.
pub(crate) fn owner<'a>(key: &ResourceKey, summaries: &'a SortedSummaries) -> Option<&'a str> {
    let described = |key: &ResourceKey| description(key, summaries)?.value.owner.as_deref();
    described(key)
        .or_else(|| tested_by(key, summaries).iter().find_map(described))
        .or_else(|| summaries.get(key)?.owner())
}

/// The resource whose runs hold this one's.
pub(crate) fn parent(key: &ResourceKey, summary: &Summary) -> Option<ResourceKey> {
    let named = summary.links.parent.as_ref().map(|parent| tools::job(key, &parent.value));
    named.or_else(|| summary.runs.parents.last().map(|parent| key.neighbour(&parent.value.kind, &parent.value.id)))
}

/// What the resource runs inside, innermost first.
pub(crate) fn around(key: &ResourceKey, summaries: &SortedSummaries) -> impl Iterator<Item = ResourceKey> {
    let outer = |key: &ResourceKey| parent(key, summaries.get(key)?);
    std::iter::successors(outer(key), outer).take(MAX_NESTING)
}

/// Whether the resource has not run because its tool has passed over what it runs inside, or has stopped that.
pub(crate) fn is_inside_skipped(key: &ResourceKey, summaries: &SortedSummaries) -> bool {
    let is_stopped = |outer: &Summary| {
        let awaits_first_run = outer.counts_from(NoticeKind::Resumed) > outer.last_began_at();
        outer.is_switched_off() || outer.is_paused() || outer.is_retired() || awaits_first_run
    };
    let is_skipped =
        |outer: &Summary| outer.was_last_skipped() || (outer.links.pulled_by.is_some() && is_stopped(outer));
    around(key, summaries).any(|outer| summaries.get(&outer).is_some_and(is_skipped))
}

/// Whether someone has paused the resource, or the pulled workflow that it is a task of.
pub(crate) fn is_paused_by_hand(key: &ResourceKey, summary: &Summary, summaries: &SortedSummaries) -> bool {
    let workflow = || summaries.get(&parent(key, summary)?);
    summary.is_paused_by_hand()
        || (summary.links.is_pulled_task() && workflow().is_some_and(Summary::is_paused_by_hand))
}

/// The resources with a test that is failing or has warned.
pub(super) fn with_unsound_tests(summaries: &SortedSummaries) -> HashSet<ResourceKey> {
    let (mut resources, mut datasets) = (HashSet::new(), HashSet::new());
    for (key, summary) in summaries.iter().filter(|(key, summary)| is_test(key, summary)) {
        if (summary.is_failing() || summary.has_warned()) && !summary.is_retired() {
            resources.extend(tested_by(key, summaries));
            datasets.extend(summary.links.reads.keys().map(|name| (&key.destination, &key.environment, name)));
        }
    }
    for (key, summary) in summaries.iter().filter(|_| !datasets.is_empty()) {
        if summary.links.writes.keys().any(|name| datasets.contains(&(&key.destination, &key.environment, name))) {
            resources.insert(key.clone());
        }
    }
    resources
}
