//! One resource's history, reduced to what signals depend on. No I/O.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::event::Resource;

/// How many of the latest successes a trimmed history reaches back over.
const SUCCESSES_KEPT: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key {
    pub destination: Option<String>,
    pub resource: Resource,
}

/// In the order in which facts of the same instant are taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Start,
    /// Any other event of a run.
    Alive,
    Zombie,
    Deferred,
    Completed,
    Cancelled,
    Failed,
    Streak,
    AutoPaused,
    Paused,
    Resumed,
    Recovered,
    Stale,
    Firing,
    Resolved,
}

impl Kind {
    pub(super) fn is_end(self) -> bool {
        matches!(self, Self::Deferred | Self::Completed | Self::Cancelled | Self::Failed)
    }

    fn is_of_run(self) -> bool {
        self <= Self::Failed
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Fact {
    pub at: i64,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Run {
    pub id: Option<String>,
    pub start: Option<i64>,
    pub last_seen: i64,
    /// The last outcome that it reported.
    pub end: Option<(i64, Kind)>,
    pub zombie: Option<i64>,
}

impl Run {
    /// When it ended and how; a zombie failed, unless it has reported otherwise since.
    pub(super) fn outcome(&self) -> Option<(i64, Kind)> {
        self.end.or(self.zombie.map(|at| (at, Kind::Failed)))
    }

    pub(super) fn is_open(&self) -> bool {
        self.start.is_some() && self.outcome().is_none()
    }
}

/// The runs in facts that are in order, paired as the `runs` view pairs them. Of the runs without an
/// id, only the last can be open.
pub(super) fn runs<'a>(facts: impl Iterator<Item = &'a Fact>) -> Vec<Run> {
    let mut runs: BTreeMap<(Option<&str>, usize), Run> = BTreeMap::new();
    let mut ordinal = 0;
    for fact in facts.filter(|fact| fact.kind.is_of_run()) {
        let is_anonymous = fact.run.is_none();
        ordinal += usize::from(is_anonymous && fact.kind == Kind::Start);
        let key = (fact.run.as_deref(), if is_anonymous { ordinal } else { 0 });
        let run = runs.entry(key).or_insert_with(|| Run { id: fact.run.clone(), last_seen: fact.at, ..Run::default() });
        ordinal += usize::from(is_anonymous && fact.kind.is_end());
        match fact.kind {
            Kind::Zombie => run.zombie = Some(fact.at),
            Kind::Start => (run.start, run.last_seen) = (run.start.or(Some(fact.at)), fact.at),
            Kind::Alive => run.last_seen = fact.at,
            end => (run.end, run.last_seen) = (Some((fact.at, end)), fact.at),
        }
    }
    runs.retain(|(id, number), run| {
        run.outcome().is_some() || (run.start.is_some() && (id.is_some() || *number == ordinal))
    });
    runs.into_values().collect()
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct History {
    pub name: Option<String>,
    /// In order.
    pub facts: Vec<Fact>,
    /// Facts before this time have been dropped.
    horizon: Option<i64>,
}

impl History {
    /// Whether this new fact could change a signal in the part that has been dropped.
    pub(super) fn is_before_horizon(&self, fact: &Fact) -> bool {
        let matters = fact.kind == Kind::Start || fact.kind == Kind::Resumed || fact.kind.is_end();
        matters && self.horizon.is_some_and(|horizon| fact.at <= horizon)
    }

    pub(super) fn add(&mut self, facts: impl IntoIterator<Item = Fact>) {
        self.facts.extend(facts);
        self.facts.sort();
    }

    /// Drops what can no longer affect a signal: all before an old success that no open run precedes.
    pub(super) fn trim(&mut self, now: i64) {
        let runs = runs(self.facts.iter());
        let earliest_open =
            runs.iter().filter(|run| run.is_open()).filter_map(|run| run.start).min().unwrap_or(i64::MAX).min(now);
        let mut successes: Vec<i64> =
            runs.iter().filter_map(|run| run.end.filter(|end| end.1 == Kind::Completed)).map(|end| end.0).collect();
        successes.sort_unstable();
        let old = successes.into_iter().rev().skip(SUCCESSES_KEPT).find(|at| *at < earliest_open);
        self.horizon = old.max(self.horizon);

        let horizon = self.horizon.unwrap_or(i64::MIN);
        let is_current = |run: &&Run| run.outcome().is_none_or(|(at, _)| at >= horizon) || run.last_seen >= horizon;
        let current: HashSet<&str> = runs.iter().filter(is_current).filter_map(|run| run.id.as_deref()).collect();
        let (mut alive, mut pause_kept, mut alert_kept) = (HashSet::new(), false, false);
        let keep = |fact: &&Fact| {
            let is_recent = fact.at >= horizon;
            match fact.kind {
                Kind::Paused | Kind::AutoPaused | Kind::Resumed => {
                    !std::mem::replace(&mut pause_kept, true) || is_recent
                }
                Kind::Firing | Kind::Resolved => !std::mem::replace(&mut alert_kept, true),
                Kind::Alive => is_recent && (fact.at > now || alive.insert(fact.run.clone())),
                kind if kind.is_of_run() => fact.run.as_deref().map_or(is_recent, |run| current.contains(run)),
                _ => is_recent,
            }
        };
        self.facts = self.facts.iter().rev().filter(keep).cloned().collect();
        self.facts.reverse();
    }
}
