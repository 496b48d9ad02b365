//! What is kept of a resource's runs and notices: enough to compute its health, and to apply a change without reading
//! its history. Facts and notices can be added in any order. `state` says what it all amounts to. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::heartbeats::RareHeartbeats;
use super::incident_state::IncidentState;
use super::latest::{Dated, Latest, keep_latest};
use super::latest_notices::{LatestNotices, PausedBy};
use super::links::Links;
use super::misdated::Misdated;
use super::runs_summary::{RunsSummary, TaskReport};
use super::unpaired::UnpairedIndex;
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::key::ResourceKey;
use crate::facts::notice::{Notice, NoticeKind};
use crate::tools::connections::ConnectionState;
use crate::tools::dbt_schemas::ProductionSchemas;
use crate::tools::{self, Runner};

/// The most entries in `Summary::changes`. Beyond this, the oldest two are merged.
const CHANGES_KEPT: usize = 4;

/// A count this large may overflow a run's BIGINT sum. It would take billions of smaller counts to do so.
const HUGE_COUNT: u64 = 1 << 32;

pub(crate) type SortedSummaries = BTreeMap<ResourceKey, Summary>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub(crate) runs: RunsSummary,
    #[serde(skip_serializing_if = "Latest::is_empty")]
    pub(crate) task_reports: Latest<Dated<TaskReport>, 3>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    notices: BTreeMap<NoticeKind, BTreeSet<Timestamp>>,
    pub latest: LatestNotices,
    /// Set only if this is the summary of an incident.
    #[serde(skip_serializing_if = "IncidentState::is_empty")]
    pub(crate) incident: IncidentState,
    pub(crate) links: Links,
    /// What ran the latest run.
    runner: Option<Dated<Runner>>,
    /// Counts only the heartbeats that are sent on a timer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_at: Option<Timestamp>,
    /// Counts every heartbeat. For a stream, which never succeeds, it shows that the stream works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_progress_at: Option<Timestamp>,
    /// Whether any run has said that it is a stream.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_stream: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_inferred_environment: bool,
    #[serde(skip_serializing_if = "ProductionSchemas::is_empty")]
    pub(crate) schemas: ProductionSchemas,
    #[serde(skip_serializing_if = "RareHeartbeats::is_empty")]
    pub rare_heartbeats: RareHeartbeats,
    pub(super) misdated: Misdated,
    /// Whether a step has had a count so large that a run's sum may not fit its column.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_huge_counts: bool,
    /// The state from the imported `connector` table, if the resource is a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) imported: Option<ConnectionState>,
    pub(crate) unpaired: UnpairedIndex,
    /// Oldest first. Each entry's `from` is later than that of the entry before it.
    changes: Vec<OutcomeChange>,
}

/// The commits up to `version` changed outcomes at or after `from`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct OutcomeChange {
    version: u64,
    from: Timestamp,
}

impl Summary {
    pub(crate) fn add_notice(&mut self, notice: &Notice<'_>) {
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
        self.latest.add(notice);
        self.links.add_notice(notice);
        self.incident.add(notice);
        self.misdated.add_notice(notice);
    }

    /// Adding the same fact twice changes nothing.
    pub(crate) fn add_fact(&mut self, fact: &Fact<'_>) {
        let tool = tools::of(fact.source);
        self.links.add_fact(fact);
        self.is_stream |= tool.is_streaming(fact);
        self.has_inferred_environment |= fact.has_inferred_environment;
        match fact.role {
            Role::Start | Role::End(_) => keep_latest(&mut self.runner, fact.at, tool.runner(fact)),
            Role::Heartbeat => {
                self.last_progress_at = self.last_progress_at.max(Some(fact.at));
                self.last_heartbeat_at = self.last_heartbeat_at.max(Some(fact.at).filter(|_| tool.is_on_a_timer(fact)));
            }
            Role::Step if fact.is_sign_of_life() => self.unpaired.add_sign_of_life(fact.at),
            Role::Step | Role::Zombie => {}
        }
        match fact.role {
            Role::Start | Role::Heartbeat => self.rare_heartbeats.add(fact),
            Role::End(ending) => self.misdated.add(fact, ending),
            Role::Zombie => self.misdated.add(fact, RunEnding::Failed),
            Role::Step => {
                let mut counts = fact.row_count.into_iter().chain(fact.rejected_rows);
                self.has_huge_counts |= counts.any(|count| count.unsigned_abs() >= HUGE_COUNT);
            }
        }
    }

    /// Whether the resource has run or has a state of its own, as opposed to just being named in events.
    pub(crate) fn is_watched(&self) -> bool {
        self.has_health() || self.last(NoticeKind::Firing).is_some() || self.latest.broken.is_some()
    }

    pub(super) fn has_health(&self) -> bool {
        let states =
            [NoticeKind::Stale, NoticeKind::Late, NoticeKind::Retired, NoticeKind::Muted].map(|kind| self.last(kind));
        let has_state = self.is_paused() || states.iter().any(Option::is_some);
        self.last_run_at().is_some() || (has_state && self.incident.is_empty())
    }

    pub(crate) fn runner(&self) -> Runner {
        self.runner.as_ref().map_or(Runner::Unknown, |latest| latest.value)
    }

    pub(crate) fn obeys_pauses(&self) -> bool {
        self.runner() == Runner::Runlog
    }

    pub(crate) fn note_change(&mut self, version: u64, from: Timestamp) {
        self.changes.retain(|change| change.from < from);
        self.changes.push(OutcomeChange { version, from });
        if self.changes.len() > CHANGES_KEPT {
            let oldest = self.changes.remove(0);
            self.changes[0].from = oldest.from;
        }
    }

    /// The time from which commits after `version` may have changed the resource's streaks.
    pub(crate) fn changed_since(&self, version: u64) -> Option<Timestamp> {
        self.changes.iter().find(|change| change.version > version).map(|change| change.from)
    }

    /// The times of the notices of this kind, in order. For a kind that does not affect streaks, only the latest is
    /// kept.
    pub(crate) fn notices(&self, kind: NoticeKind) -> Vec<Timestamp> {
        self.notices.get(&kind).into_iter().flatten().copied().collect()
    }

    pub fn last(&self, kind: NoticeKind) -> Option<Timestamp> {
        self.notices.get(&kind)?.last().copied()
    }

    /// Like [`Self::last`], but corrected if the notice is dated ahead. Use this to compare with the times of runs.
    pub(crate) fn counts_from(&self, kind: NoticeKind) -> Option<Timestamp> {
        self.last(kind).map(|date| self.misdated.counts_from(date, false))
    }

    pub(crate) fn last_pause(&self) -> Option<Timestamp> {
        self.last(NoticeKind::Paused).max(self.last(NoticeKind::AutoPaused))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused_by_hand() || self.is_auto_paused()
    }

    pub(crate) fn is_paused_by_hand(&self) -> bool {
        let (paused, resumed) = (self.last(NoticeKind::Paused), self.last(NoticeKind::Resumed));
        match self.imported {
            Some(state) if Some(state.at) >= paused.max(resumed) => state.is_paused,
            _ => paused > resumed,
        }
    }

    pub(crate) fn is_auto_paused(&self) -> bool {
        let paused = self.last(NoticeKind::AutoPaused);
        let lifted = self.last(NoticeKind::Resumed).max(self.last(NoticeKind::AutoResumed));
        paused > lifted.max(self.imported.map(|state| state.at))
    }

    /// Where the resource's automatic pause came from, if it has one.
    pub(crate) fn auto_paused_by(&self) -> Option<PausedBy> {
        self.latest.paused_by.as_ref().filter(|_| self.is_auto_paused()).map(|latest| latest.value)
    }

    /// Whether an automatic pause stops the job from running. A job may not have the monitor's settings, so its own
    /// `pause_after` matters only for a [`PausedBy::OldDefault`] pause.
    pub(crate) fn is_held_automatically(&self, pause_after: u32) -> bool {
        self.auto_paused_by().is_some_and(|origin| origin != PausedBy::OldDefault || pause_after > 0)
    }

    /// Whether the resource is retired. Only a run that begins after the retirement ends it.
    pub(crate) fn is_retired(&self) -> bool {
        let deleted = self.imported.filter(|state| state.is_deleted).map(|state| state.at);
        self.counts_from(NoticeKind::Retired).max(deleted) > self.last_began_at()
    }

    pub fn is_firing(&self) -> bool {
        self.last(NoticeKind::Firing) > self.last(NoticeKind::Resolved)
    }

    /// The error of one of runlog's own rules, sinks or pulls, if it has not worked since.
    pub(crate) fn broken(&self) -> Option<&Dated<String>> {
        self.latest.broken.as_ref().filter(|broken| Some(broken.at) > self.last(NoticeKind::Mended))
    }

    /// The periods of the latest mute, in order. They may have ended.
    pub(crate) fn mutes(&self) -> impl Iterator<Item = std::ops::Range<Timestamp>> {
        self.latest.mutes.iter().flat_map(|mutes| mutes.value.periods())
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.runs.names.last().max(self.latest.name.as_ref()).map(|name| name.value.as_str())
    }

    /// The owner that the resource's own events give it.
    pub(super) fn owner(&self) -> Option<&str> {
        let described = self.latest.description.as_ref().and_then(|latest| latest.value.owner.as_deref());
        described.or(self.runs.owners.last().map(|owner| owner.value.as_str()))
    }

    /// The times of the notices that are still in force, which retention must not drop.
    pub(crate) fn holding(&self, now: Timestamp) -> Vec<Timestamp> {
        let states = [
            (true, self.last(NoticeKind::ProjectDescribed)),
            (self.is_paused_by_hand(), self.last(NoticeKind::Paused)),
            (self.is_auto_paused(), self.last(NoticeKind::AutoPaused)),
            (self.is_retired(), self.last(NoticeKind::Retired)),
            (self.mutes().any(|mute| mute.end > now), self.last(NoticeKind::Muted)),
            (self.broken().is_some(), self.last(NoticeKind::Broken)),
            (self.is_firing(), self.last(NoticeKind::Firing)),
            (true, self.last(NoticeKind::Described)),
        ];
        states
            .into_iter()
            .filter(|(holds, _)| *holds)
            .filter_map(|(_, since)| since)
            .chain(self.incident.holding())
            .collect()
    }
}
