//! What runs count as, for health and signals. No I/O.
//!
//! A run is one outcome, with two exceptions. A retried failure is none. And the runs of one
//! resource under one parent are one together, unless a week passes between two of them.

use std::collections::BTreeMap;

use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::LOOK_BACK;
use super::run::Run;
use crate::facts::fact::Ending;
use crate::facts::key::ResourceKey;

/// From worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Failed,
    Blocked,
    Cancelled,
    Warned,
    Completed,
}

impl Verdict {
    pub(crate) fn is_success(self) -> bool {
        self >= Self::Warned
    }

    pub(crate) fn ending(self) -> Ending {
        match self {
            Self::Failed => Ending::Failed,
            Self::Blocked | Self::Cancelled => Ending::Cancelled,
            Self::Warned | Self::Completed => Ending::Completed,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Outcome {
    pub resource: ResourceKey,
    pub at: Timestamp,
    /// When the first of its runs began.
    pub started_at: Timestamp,
    /// `None` if it was deferred, or is still being retried.
    pub verdict: Option<Verdict>,
    /// Of a failure.
    pub error_message: Option<String>,
}

/// The part of an ended run that its outcome depends on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    at: Timestamp,
    started_at: Timestamp,
    attempt: i64,
    /// `None` if it was deferred.
    verdict: Option<Verdict>,
    retried: bool,
    error_message: Option<String>,
}

impl Member {
    fn of(run: &Run) -> Option<Self> {
        let at = run.ended_at?;
        let verdict = match run.ending? {
            Ending::Deferred => None,
            Ending::Failed => Some(Verdict::Failed),
            Ending::Cancelled if run.blocked => Some(Verdict::Blocked),
            Ending::Cancelled => Some(Verdict::Cancelled),
            Ending::Completed if run.severity.as_deref() == Some("info") => Some(Verdict::Completed),
            Ending::Completed => Some(Verdict::Warned),
        };
        Some(Self {
            at,
            started_at: run.started_at.unwrap_or(run.last_seen_at).min(at),
            attempt: run.attempt,
            verdict,
            retried: run.retried,
            error_message: run.error_message.clone().filter(|_| verdict == Some(Verdict::Failed)),
        })
    }

    fn has_succeeded(&self) -> bool {
        self.verdict.is_some_and(Verdict::is_success)
    }
}

/// Gathers runs, in any order, into outcomes.
#[derive(Default)]
pub(crate) struct Outcomes {
    /// By resource and parent.
    siblings: BTreeMap<(ResourceKey, String), Vec<Member>>,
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
        let Some(member) = Member::of(run) else { return };
        match &run.parent_run_id {
            Some(parent) => self.siblings.entry((run.resource.clone(), parent.clone())).or_default().push(member),
            None if run.retried => {}
            None => self.ready.push(combine(&run.resource, &[member])),
        }
    }

    /// Hands over the outcomes that are whole, given that every run that ended before `time` has been added.
    pub(crate) fn complete_by(&mut self, time: Timestamp) -> Vec<Outcome> {
        self.siblings.retain(|(resource, _), members| {
            if members.iter().any(|member| member.at + LOOK_BACK >= time) {
                return true;
            }
            members.sort();
            let together = members.chunk_by(|earlier, later| later.at.since(earlier.at) <= LOOK_BACK);
            self.ready.extend(together.map(|members| combine(resource, members)));
            false
        });
        std::mem::take(&mut self.ready)
    }
}

/// The outcome of runs that are in order of time: the worst that stands.
fn combine(resource: &ResourceKey, members: &[Member]) -> Outcome {
    // A task that someone clears runs again as its next attempt, and its shards cannot be told apart. So if
    // two shards fail at attempt 1, their failures stand until two runs of attempt 2 have ended.
    let (mut ended, mut unsuccessful) = (BTreeMap::<i64, usize>::new(), BTreeMap::<i64, usize>::new());
    for member in members {
        *ended.entry(member.attempt).or_default() += 1;
        *unsuccessful.entry(member.attempt).or_default() += usize::from(!member.has_succeeded());
    }
    let is_replaced = |member: &Member| {
        let tried_again = member.attempt.checked_add(1).and_then(|next| ended.get(&next));
        !member.has_succeeded() && tried_again >= unsuccessful.get(&member.attempt)
    };
    let standing: Vec<&Member> = members.iter().filter(|member| !member.retried && !is_replaced(member)).collect();
    let last_failure = standing.iter().rfind(|member| member.verdict == Some(Verdict::Failed));
    Outcome {
        resource: resource.clone(),
        at: standing.last().map_or(members[0].at, |member| member.at),
        started_at: members.iter().map(|member| member.started_at).min().unwrap_or_default(),
        verdict: standing.iter().filter_map(|member| member.verdict).min(),
        error_message: last_failure.and_then(|member| member.error_message.clone()),
    }
}
