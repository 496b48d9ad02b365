//! The part of a resource's summary that comes from the rows of `runs`. Runs can be added and removed in any order. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use runlog_core::event::Resource;
use runlog_core::time::{DAY, HOUR, Span, Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use super::latest::{Dated, Latest};
use super::misdated::MAX_AHEAD;
use crate::facts::details::TaskState;
use crate::facts::key::ResourceRef;
use crate::model::outcome::{Outcome, Setback, Verdict};
use crate::model::run::Run;

/// The fewest gaps between starts that show a steady interval, and the most that are looked at.
const USUAL_GAPS: std::ops::RangeInclusive<usize> = 4..=10;

/// Only `failed_backfills` has runs that do not [count](Run::counts).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunsSummary {
    pub(super) began: Latest<Timestamp, 4>,
    pub(super) happened: Latest<Timestamp, 4>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) names: Latest<Dated<String>, 3>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) owners: Latest<Dated<String>, 3>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) parents: Latest<Dated<Resource>, 3>,
    /// How many open runs with an id began at each time, in microseconds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) open_with_id: BTreeMap<i64, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) open_without_id: Vec<Timestamp>,
    starts: Latest<Timestamp, 16>,
    pub(super) verdicts: Latest<Dated<Verdict>, 4>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) errors: Latest<Dated<Setback>, 3>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) blocks: Latest<Dated<Setback>, 3>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) failed_backfills: Latest<Dated<Setback>, 3>,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) skips: Latest<Timestamp, 4>,
    /// The failures that were to be tried again.
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(super) retried: Latest<Timestamp, 4>,
    pub(super) successes: Latest<Timestamp, 16>,
    /// Every failure that may have followed the oldest of `successes`, in time order. Likewise `cancellations`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) failures: Vec<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) cancellations: Vec<Timestamp>,
    /// Whether there may be runs that do not count.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_other_runs: bool,
}

/// The times of a resource's outcomes, each list in ascending order.
#[derive(Debug, Clone, Default)]
pub(crate) struct OutcomeTimes {
    /// The success at which the lists start. `None` if they cover the whole history.
    pub from: Option<Timestamp>,
    pub successes: Vec<Timestamp>,
    pub failures: Vec<Timestamp>,
    /// Without the runs that were blocked or skipped.
    pub cancellations: Vec<Timestamp>,
}

impl OutcomeTimes {
    /// Whether the lists hold the whole streak that was in progress at `time`.
    pub(crate) fn reach_back_to(&self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from < time)
    }
}

/// What a run said of one of its tasks when it ended. A task that never starts sends no events, so this is all there is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TaskReport {
    pub state: TaskState,
    pub parent_began_at: Timestamp,
    pub parent_run_id: Option<String>,
}

/// The run's tasks, each with the report for its summary.
pub(crate) fn task_reports(run: &Run) -> impl Iterator<Item = (ResourceRef<'_>, Dated<TaskReport>)> {
    run.context().task_states.iter().filter_map(|(id, &state)| {
        // A run that is done again repeats the successes of the tasks that it did not touch.
        let is_news = match state {
            TaskState::Succeeded => !run.context().is_rerun,
            TaskState::Failed => false,
            TaskState::Skipped | TaskState::Blocked => true,
        };
        let value = TaskReport { state, parent_began_at: run.began_at(), parent_run_id: run.run_id.clone() };
        let at = run.ended_at.filter(|_| is_news && run.counts())?;
        Some((ResourceRef { id: Some(id), ..run.resource.borrowed() }, Dated { at, value }))
    })
}

/// Whether a value is added to a summary or removed from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edit {
    Add,
    Remove,
}

impl Edit {
    pub(super) fn apply<T: Ord, const N: usize>(self, latest: &mut Latest<T, N>, value: T) {
        match self {
            Self::Add => latest.add(value),
            Self::Remove => latest.remove(&value),
        }
    }

    fn apply_in_order(self, times: &mut Vec<Timestamp>, time: Timestamp) {
        let after = times.partition_point(|other| *other <= time);
        match self {
            Self::Add => times.insert(after, time),
            Self::Remove if times[..after].last() == Some(&time) => drop(times.remove(after - 1)),
            Self::Remove => {}
        }
    }
}

impl RunsSummary {
    pub(crate) fn edit_run(&mut self, edit: Edit, run: &Run) {
        if !run.counts() {
            self.has_other_runs = true;
            return;
        }
        let at = run.happened_at();
        edit.apply(&mut self.began, run.began_at());
        edit.apply(&mut self.happened, at);
        if run.retried && !run.blocked {
            edit.apply(&mut self.retried, at);
        }
        for (latest, value) in [(&mut self.names, &run.name), (&mut self.owners, &run.owner)] {
            if let Some(value) = value.clone() {
                edit.apply(latest, Dated { at, value });
            }
        }
        if let Some(value) = run.context().parent.clone() {
            edit.apply(&mut self.parents, Dated { at, value });
        }
        match (run.is_open(), &run.run_id, edit) {
            (false, ..) => {}
            (true, None, _) => edit.apply_in_order(&mut self.open_without_id, at),
            (true, Some(_), Edit::Add) => *self.open_with_id.entry(at.micros()).or_default() += 1,
            (true, Some(_), Edit::Remove) => match self.open_with_id.get_mut(&at.micros()) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.open_with_id.remove(&at.micros())),
            },
        }
    }

    pub(crate) fn edit_outcome(&mut self, edit: Edit, outcome: &Outcome) {
        let at = outcome.at;
        let setback = || Dated { at, value: outcome.setback.as_deref().cloned().unwrap_or_default() };
        if outcome.is_backfill {
            if outcome.verdict == Some(Verdict::Failed) {
                edit.apply(&mut self.failed_backfills, setback());
            }
            return;
        }
        edit.apply(&mut self.starts, outcome.started_at);
        let Some(verdict) = outcome.verdict else { return };
        edit.apply(&mut self.verdicts, Dated { at, value: verdict });
        match verdict {
            Verdict::Completed | Verdict::Warned => edit.apply(&mut self.successes, at),
            Verdict::Skipped => edit.apply(&mut self.skips, at),
            Verdict::Blocked => edit.apply(&mut self.blocks, setback()),
            Verdict::Cancelled => edit.apply_in_order(&mut self.cancellations, at),
            Verdict::Failed => {
                edit.apply(&mut self.errors, setback());
                edit.apply_in_order(&mut self.failures, at);
            }
        }
        if let Some(&lower_bound) = self.successes.lower_bound() {
            for times in [&mut self.failures, &mut self.cancellations] {
                times.drain(..times.partition_point(|time| *time < lower_bound - MAX_AHEAD));
            }
        }
    }

    /// Whether enough values remain to be accurate. If not, this must be rebuilt from all of the resource's runs.
    pub(crate) fn is_known(&self) -> bool {
        [&self.began, &self.happened, &self.skips, &self.retried].iter().all(|latest| latest.knows(1))
            && [&self.names, &self.owners].iter().all(|latest| latest.knows(1))
            && [&self.errors, &self.blocks, &self.failed_backfills].iter().all(|latest| latest.knows(1))
            && self.parents.knows(1)
            && self.verdicts.knows(1)
            && self.successes.knows(1)
            && self.starts.knows(USUAL_GAPS.end() + 1)
    }

    /// Whether the resource has had one outcome, and has not run since.
    pub(crate) fn has_run_once(&self) -> bool {
        self.starts.values().count() == 1 && self.happened.last() <= self.verdicts.last().map(|last| &last.at)
    }

    pub(super) fn has_open_runs(&self) -> bool {
        !self.open_with_id.is_empty() || !self.open_without_id.is_empty()
    }

    /// Whether there are enough runs, over enough time, to learn anything from.
    pub(super) fn may_have_rhythm(&self) -> bool {
        let span = Span::around(self.starts.values().copied()).map(|span| span.last.since(span.first));
        self.starts.lower_bound().is_some() || (self.starts.values().count() > 2 && span >= Some(DAY))
    }

    /// When each of the resource's runs happened, if all of those times are kept.
    pub(crate) fn all_times(&self) -> Option<impl Iterator<Item = Timestamp>> {
        (self.happened.lower_bound().is_none() && self.happened.knows(1) && !self.has_other_runs)
            .then(|| self.happened.values().copied())
    }

    /// The latest start times, newest first.
    fn recent_starts(&self) -> Vec<Timestamp> {
        self.starts.values().rev().take(USUAL_GAPS.end() + 1).copied().collect()
    }

    /// The gaps between the latest starts, shortest first.
    fn gaps(&self) -> Vec<Duration> {
        let mut gaps: Vec<Duration> = self.recent_starts().windows(2).map(|pair| pair[0].since(pair[1])).collect();
        gaps.sort_unstable();
        gaps
    }

    pub(crate) fn median_gap(&self) -> Option<Duration> {
        let gaps = self.gaps();
        gaps.get(gaps.len() / 2).copied()
    }

    /// The latest gaps that are near their median, shortest first. Empty unless most gaps are.
    pub(crate) fn steady_gaps(&self) -> Vec<Duration> {
        let (mut gaps, median) = (self.gaps(), self.median_gap().unwrap_or_default());
        let all = gaps.len();
        gaps.retain(|gap| gap.abs_diff(median) <= median / 3);
        if USUAL_GAPS.contains(&all) && 10 * gaps.len() >= 7 * all { gaps } else { Vec::new() }
    }

    /// When the next run should start: the last start, plus the gap that followed the same start a week earlier. If
    /// there was no such start, the median gap is used.
    pub(super) fn next_expected_at(&self) -> Option<Timestamp> {
        let (starts, gaps) = (self.recent_starts(), self.steady_gaps());
        let last = *starts.first()?;
        let is_a_week_before = |start: Timestamp| last.since(start).abs_diff(WEEK) <= 2 * HOUR;
        match starts.windows(2).find(|pair| is_a_week_before(pair[1])) {
            Some(pair) => Some(last + pair[0].since(pair[1])),
            None => Some(last + *gaps.get(gaps.len() / 2)?),
        }
    }
}
