//! Which failure is inside which, across tools. The innermost is the cause of those around it. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use itertools::Itertools;
use runlog_core::time::Timestamp;

use super::trouble::{Trouble, Troubles};
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::relations;
use crate::health::summary::SortedSummaries;
use crate::model::outcome::Setback;

/// A failure that says nothing may hold one that ended at most this long before it.
const JUST_BEFORE: Duration = Duration::from_mins(1);

/// Of the failures that one run spans, only the latest this many are compared with it.
const MAX_SPANNED: usize = 200;

/// Shorter names turn up in any output.
const SHORTEST_NAME: usize = 3;

#[derive(Clone, Copy)]
struct Failure<'a, 'b> {
    key: &'a ResourceKey,
    trouble: &'b Trouble<'a>,
    run: &'b Setback,
}

/// Only failures with the same place can be inside each other.
type Place<'a> = (&'a Option<String>, &'a Option<String>, TroubleKind);

impl<'a> Failure<'a, '_> {
    fn place(&self) -> Place<'a> {
        (&self.key.destination, &self.key.environment, self.trouble.kind)
    }

    /// When the program that had the failure ended.
    fn ended_at(&self) -> Timestamp {
        self.run.batch_ended_at.unwrap_or(self.trouble.latest)
    }
}

/// Sets [`Trouble::due_to`] of each failed or stuck run that holds another.
pub(crate) fn link<'a>(troubles: &mut Troubles<'a>, summaries: &'a SortedSummaries) {
    let has_failed = |trouble: &Trouble<'_>| matches!(trouble.kind, TroubleKind::Failing | TroubleKind::Backfill);
    let failures = troubles.iter().filter(|(_, trouble)| has_failed(trouble));
    let failures = failures.filter_map(|(key, trouble)| Some(Failure { key, trouble, run: trouble.setback.as_ref()? }));
    let failures: Vec<Failure<'a, '_>> = failures.sorted_by_key(|failure| failure.trouble.latest).collect();
    let mut inner = by_parent_ids(&failures, summaries);
    add_by_time(&mut inner, &failures, summaries);

    let stuck = troubles.iter().filter(|(_, trouble)| trouble.kind == TroubleKind::Stuck);
    for (key, _) in stuck.sorted_by_key(|(_, trouble)| trouble.explains_from) {
        let outer = relations::parent(key, &summaries[*key]).and_then(|parent| troubles.get_key_value(&parent));
        if let Some((outer, _)) = outer.filter(|(_, outer)| outer.kind == TroubleKind::Stuck) {
            inner.entry(outer).or_insert(key);
        }
    }

    for (outer, inner) in inner.into_iter().sorted() {
        let around = troubles.get_mut(outer).expect("only trouble is linked");
        around.due_to = Some(inner);
        let reason = around.has_groupable_cause.then(|| around.cause.clone());
        let inside = troubles.get_mut(inner).expect("only trouble is linked");
        if let Some(reason) = reason.filter(|_| !inside.has_groupable_cause) {
            (inside.cause, inside.cause_from) = (reason, Some(outer));
        }
    }
}

/// For each failure, the first that names it as its parent. `failures` are in time order.
fn by_parent_ids<'a>(
    failures: &[Failure<'a, '_>],
    summaries: &SortedSummaries,
) -> HashMap<&'a ResourceKey, &'a ResourceKey> {
    let children = failures.iter().into_group_map_by(|failure| (failure.place(), &failure.run.parent_run_id));
    let cause_of = |outer: &Failure<'a, '_>| {
        // A run that went on after a failure inside it, and then gave a reason of its own, failed for that reason.
        let was_survived = |inner: &Failure<'_, '_>| {
            outer.trouble.has_groupable_cause
                && outer.trouble.signature != inner.trouble.signature
                && outer.trouble.latest.since(inner.ended_at()) > JUST_BEFORE
                && !is_named_by(outer, inner, summaries)
        };
        let inside = children.get(&(outer.place(), &outer.run.run_id)).filter(|_| outer.run.run_id.is_some())?;
        Some((outer.key, inside.iter().find(|inner| inner.key != outer.key && !was_survived(inner))?.key))
    };
    failures.iter().filter_map(cause_of).collect()
}

fn is_named_by(outer: &Failure<'_, '_>, inner: &Failure<'_, '_>, summaries: &SortedSummaries) -> bool {
    let name = summaries[inner.key].name().or(inner.key.id.as_deref()).unwrap_or_default();
    names(outer.run.error.as_deref().unwrap_or_default(), name)
}

/// Adds what can be told without ids, from the shortest runs outwards.
fn add_by_time<'a>(
    inner: &mut HashMap<&'a ResourceKey, &'a ResourceKey>,
    failures: &[Failure<'a, '_>],
    summaries: &SortedSummaries,
) {
    // Those that are not known to be inside anything. A scheduler's workflow never is.
    let mut outermost: BTreeMap<(Place<'a>, Timestamp, usize), Failure<'a, '_>> = BTreeMap::new();
    for (number, failure) in failures.iter().enumerate() {
        if failure.run.parent_run_id.is_none() && summaries[failure.key].links.timetable.is_none() {
            outermost.insert((failure.place(), failure.trouble.latest, number), *failure);
        }
    }
    let may_hold = |outer: &&Failure<'a, '_>| outer.run.batch_ended_at.is_none() && !inner.contains_key(outer.key);
    let outers = failures.iter().filter(may_hold).filter_map(|outer| Some((outer, outer.run.started_at?)));
    for (outer, started_at) in outers.sorted_by_key(|(outer, started_at)| outer.trouble.latest.since(*started_at)) {
        let ended_at = outer.trouble.latest;
        let within =
            outermost.range((outer.place(), started_at.min(ended_at), 0)..=(outer.place(), ended_at, usize::MAX));
        let began_inside =
            |it: &Failure<'_, '_>| it.key != outer.key && it.run.started_at.is_none_or(|at| at > started_at);
        let spanned: Vec<_> = within.rev().take(MAX_SPANNED).filter(|(_, it)| began_inside(it)).collect();

        let mut held: Vec<_> = spanned.iter().filter(|(_, it)| is_named_by(outer, it, summaries)).collect();
        if held.is_empty() && !outer.trouble.has_groupable_cause {
            // Without its start, a run is not known to have begun inside.
            let has_start = |it: &Failure<'_, '_>| it.run.started_at.or(it.run.batch_ended_at).is_some();
            held = spanned
                .iter()
                .filter(|(_, it)| has_start(it) && ended_at.since(it.ended_at()) <= JUST_BEFORE)
                .collect();
            // The failures of one batch count as one.
            if !held.iter().map(|(position, it)| it.run.batch_ended_at.ok_or(position)).all_equal() {
                continue;
            }
        }
        let Some((_, first)) = held.last() else { continue };
        inner.insert(outer.key, first.key);
        let batches: HashSet<Timestamp> = held.iter().filter_map(|(_, it)| it.run.batch_ended_at).collect();
        let is_in_batch = |it: &Failure<'_, '_>| it.run.batch_ended_at.is_some_and(|at| batches.contains(&at));
        let taken = held.iter().copied().chain(spanned.iter().filter(|(_, it)| is_in_batch(it)));
        for position in taken.map(|(position, _)| **position).collect_vec() {
            outermost.remove(&position);
        }
    }
}

/// Whether the text has the name as a whole word.
fn names(text: &str, name: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    name.len() >= SHORTEST_NAME
        && text
            .match_indices(name)
            .any(|(at, _)| !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word))
}
