//! What is kept of a resource's runs and notices: enough to give its health, and to take in a
//! change without reading its history. Runs can be added and removed in any order. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::connections::State;
use super::fact::{Notice, NoticeKind};
use super::latest::Latest;
use super::outcome::{Outcome, Verdict};
use super::run::Run;
use super::strays::StrayIndex;
use crate::time::Timestamp;

/// How many gaps between runs make a rhythm, and how many of the latest are looked at.
const USUAL_GAPS: std::ops::RangeInclusive<usize> = 4..=10;
/// How many changes are remembered apart.
const CHANGES_KEPT: usize = 4;

/// A value and when it was true. The latest sorts last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Dated<T> {
    pub at: Timestamp,
    pub value: T,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(super) runs: OfRuns,
    notices: BTreeMap<NoticeKind, BTreeSet<Timestamp>>,
    /// The name in the latest notice that has one.
    notice_name: Option<Dated<String>>,
    /// The latest mute, and when it ends.
    mute: Option<Dated<Option<Timestamp>>>,
    /// The owner in the latest description.
    described_owner: Option<Dated<Option<String>>>,
    /// Of an imported connection.
    pub(super) imported: Option<State>,
    pub(super) strays: StrayIndex,
    /// Oldest first, and each from a later time than the one before.
    changes: Vec<Change>,
}

/// The part of a summary that comes from the rows of `runs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct OfRuns {
    began: Latest<Timestamp, 4>,
    happened: Latest<Timestamp, 4>,
    names: Latest<Dated<String>, 3>,
    owners: Latest<Dated<String>, 3>,
    open_with_id: i64,
    open_without_id: Vec<Timestamp>,
    starts: Latest<Timestamp, 16>,
    pub verdicts: Latest<Dated<Verdict>, 4>,
    pub errors: Latest<Dated<Option<String>>, 3>,
    successes: Latest<Timestamp, 16>,
    /// All those from the oldest of `successes` on, in order.
    failures: Vec<Timestamp>,
}

/// Taking in the events up to a version changed the outcomes from a time on.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Change {
    version: u64,
    from: Timestamp,
}

/// A resource's successes and failures, each in order, from a success on or from the beginning.
#[derive(Debug, Clone, Default)]
pub(crate) struct Results {
    /// The success that they start at; `None` for the beginning.
    pub from: Option<Timestamp>,
    pub successes: Vec<Timestamp>,
    pub failures: Vec<Timestamp>,
}

impl Results {
    /// Whether they hold the whole streak that was going at this time.
    pub(crate) fn reach_back_to(&self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from < time)
    }
}

impl OfRuns {
    pub(super) fn add_run(&mut self, run: &Run) {
        let at = run.happened_at();
        self.began.add(run.began_at());
        self.happened.add(at);
        if let Some(value) = run.name.clone() {
            self.names.add(Dated { at, value });
        }
        if let Some(value) = run.owner.clone() {
            self.owners.add(Dated { at, value });
        }
        match (run.is_open(), &run.run_id) {
            (true, Some(_)) => self.open_with_id += 1,
            (true, None) => self.open_without_id.push(at),
            (false, _) => {}
        }
    }

    pub(super) fn remove_run(&mut self, run: &Run) {
        let at = run.happened_at();
        self.began.remove(&run.began_at());
        self.happened.remove(&at);
        if let Some(value) = run.name.clone() {
            self.names.remove(&Dated { at, value });
        }
        if let Some(value) = run.owner.clone() {
            self.owners.remove(&Dated { at, value });
        }
        match (run.is_open(), &run.run_id) {
            (true, Some(_)) => self.open_with_id -= 1,
            (true, None) => remove_one(&mut self.open_without_id, at),
            (false, _) => {}
        }
    }

    pub(super) fn add_outcome(&mut self, outcome: &Outcome) {
        let at = outcome.at;
        self.starts.add(outcome.started_at);
        let Some(verdict) = outcome.verdict else { return };
        self.verdicts.add(Dated { at, value: verdict });
        if verdict.is_success() {
            self.successes.add(at);
        } else if verdict == Verdict::Failed {
            self.errors.add(Dated { at, value: outcome.error_message.clone() });
            self.failures.insert(self.failures.partition_point(|failure| *failure <= at), at);
        }
        if let Some(horizon) = self.successes.horizon() {
            self.failures.drain(..self.failures.partition_point(|failure| failure < horizon));
        }
    }

    pub(super) fn remove_outcome(&mut self, outcome: &Outcome) {
        let at = outcome.at;
        self.starts.remove(&outcome.started_at);
        let Some(verdict) = outcome.verdict else { return };
        self.verdicts.remove(&Dated { at, value: verdict });
        if verdict.is_success() {
            self.successes.remove(&at);
        } else if verdict == Verdict::Failed {
            self.errors.remove(&Dated { at, value: outcome.error_message.clone() });
            remove_one(&mut self.failures, at);
        }
    }

    /// False once so much has been removed that it must be made again from all the resource's runs.
    pub(super) fn is_known(&self) -> bool {
        self.began.knows(1)
            && self.happened.knows(1)
            && self.names.knows(1)
            && self.owners.knows(1)
            && self.verdicts.knows(1)
            && self.errors.knows(1)
            && self.successes.knows(1)
            && self.starts.knows(USUAL_GAPS.end() + 1)
    }
}

fn remove_one(times: &mut Vec<Timestamp>, time: Timestamp) {
    if let Some(position) = times.iter().rposition(|other| *other == time) {
        times.remove(position);
    }
}

impl Summary {
    pub(super) fn add_notice(&mut self, notice: &Notice<'_>) {
        let times = self.notices.entry(notice.kind).or_default();
        times.insert(notice.at);
        // Streaks are judged again when old runs arrive. Of the others, only the latest matters.
        let bears_on_streaks = matches!(
            notice.kind,
            NoticeKind::Streak | NoticeKind::AutoPaused | NoticeKind::Recovered | NoticeKind::Resumed
        );
        if !bears_on_streaks && times.len() > 1 {
            times.pop_first();
        }
        let name = notice.name.map(|name| Dated { at: notice.at, value: name.to_owned() });
        self.notice_name = self.notice_name.take().max(name);
        if notice.kind == NoticeKind::Muted {
            self.mute = self.mute.take().max(Some(Dated { at: notice.at, value: notice.until }));
        }
        if notice.kind == NoticeKind::Described {
            let owner = Dated { at: notice.at, value: notice.owner.as_deref().map(str::to_owned) };
            self.described_owner = self.described_owner.take().max(Some(owner));
        }
    }

    pub(super) fn note_change(&mut self, version: u64, from: Timestamp) {
        self.changes.retain(|change| change.from < from);
        self.changes.push(Change { version, from });
        if self.changes.len() > CHANGES_KEPT {
            let oldest = self.changes.remove(0);
            self.changes[0].from = oldest.from;
        }
    }

    /// The time from which commits after this version may have changed its streaks.
    pub(crate) fn changed_since(&self, version: u64) -> Option<Timestamp> {
        self.changes.iter().find(|change| change.version > version).map(|change| change.from)
    }

    /// In order. For a kind that has no bearing on streaks, only the latest.
    pub(crate) fn notices(&self, kind: NoticeKind) -> Vec<Timestamp> {
        self.notices.get(&kind).into_iter().flatten().copied().collect()
    }

    pub(crate) fn last(&self, kind: NoticeKind) -> Option<Timestamp> {
        self.notices.get(&kind)?.last().copied()
    }

    pub(crate) fn last_pause(&self) -> Option<Timestamp> {
        self.last(NoticeKind::Paused).max(self.last(NoticeKind::AutoPaused))
    }

    pub(crate) fn is_paused(&self) -> bool {
        let (paused, resumed) = (self.last_pause(), self.last(NoticeKind::Resumed));
        match self.imported {
            Some(state) if Some(state.at) >= paused.max(resumed) => state.is_paused,
            _ => paused > resumed,
        }
    }

    /// A run that was already going does not bring it back.
    pub(crate) fn is_retired(&self) -> bool {
        let deleted = self.imported.filter(|state| state.is_deleted).map(|state| state.at);
        self.last(NoticeKind::Retired).max(deleted) > self.runs.began.last().copied()
    }

    pub(crate) fn is_firing(&self) -> bool {
        self.last(NoticeKind::Firing) > self.last(NoticeKind::Resolved)
    }

    pub(super) fn is_stale(&self) -> bool {
        self.last(NoticeKind::Stale) > self.last_run_at()
    }

    /// A run without an id cannot still be going once a later one has begun.
    pub(super) fn is_running(&self) -> bool {
        self.runs.open_with_id > 0 || self.last_run_at().is_some_and(|at| self.runs.open_without_id.contains(&at))
    }

    pub(super) fn muted_until(&self) -> Option<Timestamp> {
        self.mute.as_ref()?.value
    }

    pub(crate) fn last_run_at(&self) -> Option<Timestamp> {
        self.runs.happened.last().copied()
    }

    pub(crate) fn last_success_at(&self) -> Option<Timestamp> {
        self.runs.successes.last().copied()
    }

    /// The failures since the last success or resume.
    pub(super) fn failure_streak(&self) -> usize {
        let fresh_at = self.last_success_at().max(self.last(NoticeKind::Resumed));
        self.runs.failures.iter().filter(|failure| Some(**failure) > fresh_at).count()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.runs.names.last().max(self.notice_name.as_ref()).map(|name| name.value.as_str())
    }

    pub(super) fn owner(&self) -> Option<&str> {
        let described = self.described_owner.as_ref().and_then(|owner| owner.value.as_deref());
        described.or(self.runs.owners.last().map(|owner| owner.value.as_str()))
    }

    pub(crate) fn recent_results(&self) -> Results {
        let OfRuns { successes, failures, .. } = &self.runs;
        Results {
            from: successes.horizon().copied(),
            successes: successes.values().copied().collect(),
            failures: failures.clone(),
        }
    }

    /// The latest gaps between its starts, shortest first; none if there are too few to be a rhythm.
    pub(crate) fn usual_gaps(&self) -> Vec<Duration> {
        let starts: Vec<Timestamp> = self.runs.starts.values().rev().take(USUAL_GAPS.end() + 1).copied().collect();
        let mut gaps: Vec<Duration> = starts.windows(2).map(|pair| pair[0].since(pair[1])).collect();
        gaps.sort_unstable();
        if USUAL_GAPS.contains(&gaps.len()) { gaps } else { Vec::new() }
    }

    /// Its last start, and the median gap.
    pub(super) fn next_expected_at(&self) -> Option<Timestamp> {
        let gaps = self.usual_gaps();
        Some(*self.runs.starts.last()? + *gaps.get(gaps.len() / 2)?).filter(|_| !self.is_retired())
    }

    /// The times of the notices whose states still hold, which retention must not drop.
    pub(super) fn holding(&self, now: Timestamp) -> Vec<Timestamp> {
        let states = [
            (self.is_paused(), self.last_pause()),
            (self.is_retired(), self.last(NoticeKind::Retired)),
            (self.muted_until() > Some(now), self.last(NoticeKind::Muted)),
            (self.is_firing(), self.last(NoticeKind::Firing)),
            (true, self.last(NoticeKind::Described)),
        ];
        states.into_iter().filter(|(holds, _)| *holds).filter_map(|(_, since)| since).collect()
    }
}
