//! Outcomes: the successes and failures that health and signals count. No I/O.
//!
//! Each ended run is one outcome, with two exceptions. A failure that is retried has no outcome. Runs of one resource
//! under one parent share an outcome, unless more than a week passes between two of them.

use std::collections::BTreeMap;

use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::run::Run;
use super::run_builder::LOOK_BACK;
use crate::facts::fact::RunEnding;
use crate::facts::key::ResourceKey;

/// The result of an outcome. Of the runs that share one, the first in this order decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Failed,
    Blocked,
    Cancelled,
    Warned,
    Completed,
    Skipped,
}

impl Verdict {
    pub(crate) fn is_success(self) -> bool {
        matches!(self, Self::Warned | Self::Completed)
    }

    pub(crate) fn ending(self) -> RunEnding {
        match self {
            Self::Failed => RunEnding::Failed,
            Self::Blocked | Self::Cancelled | Self::Skipped => RunEnding::Cancelled,
            Self::Warned | Self::Completed => RunEnding::Completed,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Outcome {
    pub resource: ResourceKey,
    pub at: Timestamp,
    /// When the first of its runs began.
    pub started_at: Timestamp,
    /// `None` if the run was deferred, or is still being retried.
    pub verdict: Option<Verdict>,
    pub is_backfill: bool,
    /// Set only if the outcome failed or was blocked.
    pub setback: Option<Box<Setback>>,
}

/// The run that failed or was blocked: enough to say why, and to find the runs around it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Setback {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_ended_at: Option<Timestamp>,
}

/// The part of an ended run that its outcome depends on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct EndedRun {
    at: Timestamp,
    started_at: Timestamp,
    attempt: i64,
    /// `None` if the run was deferred.
    verdict: Option<Verdict>,
    retried: bool,
    setback: Option<Box<Setback>>,
}

impl EndedRun {
    fn of(run: &Run) -> Option<Self> {
        let at = run.ended_at.filter(|_| !run.context().is_dry_run)?;
        let verdict = match run.ending? {
            RunEnding::Deferred => None,
            RunEnding::Failed => Some(Verdict::Failed),
            _ if run.skipped => Some(Verdict::Skipped),
            RunEnding::Cancelled if run.blocked => Some(Verdict::Blocked),
            RunEnding::Cancelled => Some(Verdict::Cancelled),
            RunEnding::Completed if run.severity.as_deref() == Some("info") => Some(Verdict::Completed),
            RunEnding::Completed => Some(Verdict::Warned),
        };
        Some(Self {
            at,
            started_at: run.started_at.unwrap_or(run.last_seen_at).min(at),
            attempt: run.attempt,
            verdict,
            retried: run.retried,
            setback: matches!(verdict, Some(Verdict::Failed | Verdict::Blocked)).then(|| {
                Box::new(Setback {
                    error: run.error_message.clone(),
                    run_id: run.run_id.clone(),
                    parent_run_id: run.parent_run_id.clone(),
                    started_at: run.started_at,
                    batch_ended_at: run.context().batch_ended_at,
                })
            }),
        })
    }

    fn has_succeeded(&self) -> bool {
        self.verdict.is_some_and(Verdict::is_success)
    }
}

/// Gathers runs, in any order, into outcomes.
#[derive(Default)]
pub(crate) struct Outcomes {
    /// The runs that have a parent, by resource, parent run id, and whether they are backfills.
    siblings: BTreeMap<(ResourceKey, String, bool), Vec<EndedRun>>,
    ready: Vec<Outcome>,
}

impl Outcomes {
    pub(crate) fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<Outcome> {
        let mut outcomes = Self::default();
        for run in runs {
            outcomes.add(run);
        }
        outcomes.complete_by(Timestamp::MAX)
    }

    pub(crate) fn add(&mut self, run: &Run) {
        let Some(ended_run) = EndedRun::of(run) else { return };
        match &run.parent_run_id {
            Some(parent) => {
                self.siblings.entry((run.resource.clone(), parent.clone(), run.backfill)).or_default().push(ended_run)
            }
            None if run.retried => {}
            None => self.ready.push(combine(&run.resource, run.backfill, &[ended_run])),
        }
    }

    /// Removes and returns the outcomes that are complete. Every run that ended before `time` must have been added.
    pub(crate) fn complete_by(&mut self, time: Timestamp) -> Vec<Outcome> {
        self.siblings.retain(|(resource, _, is_backfill), ended_runs| {
            if ended_runs.iter().any(|ended_run| ended_run.at + LOOK_BACK >= time) {
                return true;
            }
            ended_runs.sort();
            let together = ended_runs.chunk_by(|earlier, later| later.at.since(earlier.at) <= LOOK_BACK);
            self.ready.extend(together.map(|ended_runs| combine(resource, *is_backfill, ended_runs)));
            false
        });
        std::mem::take(&mut self.ready)
    }
}

/// Combines runs, given in time order, into one outcome. The worst run that no retry has replaced decides the verdict.
fn combine(resource: &ResourceKey, is_backfill: bool, ended_runs: &[EndedRun]) -> Outcome {
    // A task that is rerun by hand gets the next attempt number, and its shards cannot be told apart. So if two shards
    // fail at attempt 1, their failures count until two runs of attempt 2 have ended.
    let (mut ended, mut unsuccessful) = (BTreeMap::<i64, usize>::new(), BTreeMap::<i64, usize>::new());
    for ended_run in ended_runs {
        *ended.entry(ended_run.attempt).or_default() += 1;
        *unsuccessful.entry(ended_run.attempt).or_default() += usize::from(!ended_run.has_succeeded());
    }
    let is_replaced = |ended_run: &EndedRun| {
        let tried_again = ended_run.attempt.checked_add(1).and_then(|next| ended.get(&next));
        !ended_run.has_succeeded() && tried_again >= unsuccessful.get(&ended_run.attempt)
    };
    let standing: Vec<&EndedRun> =
        ended_runs.iter().filter(|ended_run| !ended_run.retried && !is_replaced(ended_run)).collect();
    let verdict = standing.iter().filter_map(|ended_run| ended_run.verdict).min();
    let deciding = standing.iter().rfind(|ended_run| ended_run.verdict == verdict);
    Outcome {
        resource: resource.clone(),
        at: standing.last().map_or(ended_runs[0].at, |ended_run| ended_run.at),
        started_at: ended_runs.iter().map(|ended_run| ended_run.started_at).min().unwrap_or_default(),
        verdict,
        is_backfill,
        setback: deciding.and_then(|ended_run| ended_run.setback.clone()),
    }
}
