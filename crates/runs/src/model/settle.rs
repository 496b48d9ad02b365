//! Settling: correcting what a run's own events gave by what other runs report. No I/O.
//!
//! A run's events leave some things to guess: whether it will be retried, whether it did anything, and how it ended if
//! its last event was lost. Its parent has the last word on those. A run also takes its parent's period, is a backfill
//! if its parent is, and is retried with it. [`Run::unsettled`] undoes all of this.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use runlog_core::event::Severity;
use runlog_core::time::Timestamp;

use super::periods::Periods;
use super::run::Run;
use super::run_builder::LOOK_BACK;
use super::ties::{Tie, lifetime};
use crate::facts::details::{Link, TaskState};
use crate::facts::fact::RunEnding;
use crate::facts::key::ResourceRef;

/// Parents further out than this are not followed, which also ends a cycle.
const MAX_DEPTH: usize = 16;

/// What a run needs to know of the others in its family.
#[derive(Default)]
struct Relatives {
    parent: Option<usize>,
    /// When a later run took this one's place.
    restarted_at: Option<Timestamp>,
    /// The first attempt of the run's resource under its parent.
    first_attempt: i64,
    has_next_attempt: bool,
    /// Whether other runs of the resource have the same parent and attempt, as mapped tasks do.
    is_shard: bool,
}

/// Settles runs, which must be whole families and not be settled yet.
pub(crate) fn settle(runs: &mut [Run], periods: &Periods) {
    let mut related = relatives(runs);
    let depth = |position| std::iter::successors(Some(position), |at| related.get(at)?.parent).take(MAX_DEPTH).count();
    let mut outermost_first: Vec<(usize, usize)> =
        related.keys().map(|&position| (depth(position), position)).collect();
    outermost_first.sort_unstable();
    for run in runs.iter_mut().filter(|run| run.period_start.is_some()) {
        run.backfill = periods.is_backfill(run);
    }

    // For each settled run, whether a failure inside it will be tried again.
    let mut tries_again: HashMap<usize, bool> = HashMap::new();
    for (depth, position) in outermost_first {
        let relatives = related.remove(&position).expect("each position is listed once");
        let mut run = std::mem::take(&mut runs[position]);
        let parent = relatives.parent.filter(|_| depth < MAX_DEPTH);
        let parent = parent.map(|at| (&runs[at], tries_again.get(&at).copied().unwrap_or(runs[at].retried)));
        let reported = run.reported();
        tries_again.insert(position, settle_one(&mut run, &relatives, parent));
        if run.reported() != reported {
            run.context_mut().reported = Some(Box::new(reported));
        }
        runs[position] = run;
    }
}

/// `parent` comes with whether it will be tried again if it fails. Returns the same of this run.
fn settle_one(run: &mut Run, relatives: &Relatives, parent: Option<(&Run, bool)>) -> bool {
    let context = run.context();
    let tries = if context.is_rerun { run.attempt - relatives.first_attempt + 1 } else { run.attempt };
    let (has_limit, has_retries_left) = (context.retries.is_some(), Some(tries) <= context.retries);
    if has_limit && has_failed(run) && !context.is_zombie && !context.is_pulled {
        run.retried = has_retries_left;
    }
    if let Some(at) = relatives.restarted_at.filter(|_| has_no_outcome(run)) {
        end(run, RunEnding::Deferred, at);
    }
    let Some((parent, parent_tries_again)) = parent else {
        return run.retried || (run.is_open() && has_retries_left);
    };

    run.parent_run_id.clone_from(&parent.run_id);
    run.period_start = run.period_start.or(parent.period_start);
    run.backfill |= parent.backfill;
    if let Some(resource) = parent.resource.resource().filter(|_| parent.resource != run.resource) {
        run.context_mut().parent = Some(resource);
    }
    if let Some(at) = parent.ended_at.filter(|at| run.last_seen_at <= *at && parent.ending != Some(RunEnding::Deferred))
        && !run.context().is_pulled
    {
        let state = run.resource.id.as_ref().and_then(|id| parent.context().task_states.get(id)).copied();
        if let Some(state) = state {
            take_state(run, state, at, relatives);
        }
        if (has_limit || state.is_some()) && !relatives.has_next_attempt && state != Some(TaskState::Succeeded) {
            run.retried = false;
        }
    }
    run.retried |= parent_tries_again && (has_failed(run) || run.blocked);
    run.retried || (run.is_open() && (has_retries_left || parent_tries_again))
}

fn has_failed(run: &Run) -> bool {
    run.ending == Some(RunEnding::Failed)
}

fn has_no_outcome(run: &Run) -> bool {
    run.ending.is_none() || run.context().is_zombie
}

/// Applies the state that the run's parent gave its task when it ended, `at`.
fn take_state(run: &mut Run, state: TaskState, at: Timestamp, relatives: &Relatives) {
    if relatives.has_next_attempt {
        if has_no_outcome(run) {
            end(run, RunEnding::Failed, run.last_seen_at);
            run.retried = true;
        }
        return;
    }
    // Shards share one state, which may be another's.
    let is_its_own = !relatives.is_shard;
    match state {
        TaskState::Succeeded if has_no_outcome(run) => end(run, RunEnding::Completed, at),
        TaskState::Succeeded if has_failed(run) && !run.retried && is_its_own => end(run, RunEnding::Completed, at),
        TaskState::Failed if run.ending.is_none() => end(run, RunEnding::Failed, at),
        TaskState::Failed if run.ending == Some(RunEnding::Completed) && is_its_own => end(run, RunEnding::Failed, at),
        TaskState::Skipped | TaskState::Blocked if has_no_outcome(run) => {
            end(run, RunEnding::Cancelled, at);
            (run.skipped, run.blocked) = (state == TaskState::Skipped, state == TaskState::Blocked);
        }
        TaskState::Skipped => run.skipped = !has_failed(run) && is_its_own,
        TaskState::Succeeded | TaskState::Failed | TaskState::Blocked => {}
    }
}

fn end(run: &mut Run, ending: RunEnding, at: Timestamp) {
    let severity = match ending {
        RunEnding::Failed => Severity::Critical,
        RunEnding::Cancelled => Severity::Warning,
        RunEnding::Completed | RunEnding::Deferred => Severity::Info,
    };
    (run.ending, run.ended_at, run.severity) = (Some(ending), Some(at), Some(severity.as_str().to_owned()));
    (run.error_message, run.closes_at) = (None, run.closes_at.max(Some(at + LOOK_BACK)));
}

/// The relatives of each run that names a parent or has a link, by its position.
fn relatives(runs: &[Run]) -> HashMap<usize, Relatives> {
    let has_ties = |(_, run): &(usize, &Run)| run.parent_run_id.is_some() || run.context().link.is_some();
    let tied: Vec<(usize, &Run)> = runs.iter().enumerate().filter(has_ties).collect();
    if tied.is_empty() {
        return HashMap::new();
    }
    let mut named: HashMap<Tie<'_>, Vec<usize>> = tied
        .iter()
        .flat_map(|(_, run)| [Tie::as_child(run), Tie::by_link(run)])
        .flatten()
        .map(|tie| (tie, Vec::new()))
        .collect();
    for (position, run) in runs.iter().enumerate() {
        let link = Tie::by_link(run).filter(|_| !matches!(run.context().link, Some(Link::Inside(_))));
        for tie in Tie::as_parent(run).into_iter().chain(link) {
            named.entry(tie).and_modify(|positions| positions.push(position));
        }
    }
    let mut attempts: HashMap<(ResourceRef<'_>, Option<&str>), BTreeMap<i64, usize>> = HashMap::new();
    for (_, run) in &tied {
        *attempts
            .entry((run.resource.borrowed(), run.parent_run_id.as_deref()))
            .or_default()
            .entry(run.attempt)
            .or_default() += 1;
    }

    let relatives_of = |(position, run): (usize, &Run)| {
        let others = |tie: Option<Tie<'_>>| {
            let positions = tie.map(|tie| named[&tie].clone()).unwrap_or_default();
            positions.into_iter().filter(|other| *other != position && lifetime(&runs[*other]).overlaps(lifetime(run)))
        };
        let link = |is_kind: fn(Link) -> bool| Tie::by_link(run).filter(|_| run.context().link.is_some_and(is_kind));
        let candidates = others(Tie::as_child(run).or(link(|link| matches!(link, Link::Inside(_)))));
        let restarts = others(link(|link| matches!(link, Link::Workflow(_)))).map(|other| &runs[other]);
        // A pull can give one start to two ids, of which only the later ever ends.
        let is_later = |other: &Run| (other.first_event_at, other.ended_at.is_some()) > (run.last_seen_at, false);
        let restarts = restarts.filter(|other| other.resource == run.resource && is_later(other));
        let attempts = &attempts[&(run.resource.borrowed(), run.parent_run_id.as_deref())];
        let relatives = Relatives {
            parent: candidates.max_by_key(|other| (likeness(&runs[*other], run), &runs[*other])),
            restarted_at: restarts.map(|other| other.first_event_at).min(),
            first_attempt: attempts.keys().next().copied().unwrap_or(run.attempt),
            has_next_attempt: attempts.keys().next_back() > Some(&run.attempt),
            is_shard: attempts[&run.attempt] > 1,
        };
        (position, relatives)
    };
    tied.into_iter().map(relatives_of).collect()
}

/// Ranks the runs that have the id or the link that `child` names: those that span it, then those that ended as it did.
fn likeness(parent: &Run, child: &Run) -> (bool, bool) {
    let spans = parent.began_at() <= child.began_at() && parent.ended_at.is_none_or(|at| child.last_seen_at <= at);
    (spans, has_failed(parent) == has_failed(child))
}
