//! What is kept of a resource's runs and notices: enough to compute its health, and to apply a change without reading
//! its history. Runs can be added and removed in any order. No I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use runlog_core::time::{HOUR, Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use super::heartbeats::RareHeartbeats;
use super::latest::{Dated, Latest, keep_latest};
use super::latest_notices::{LatestNotices, PausedBy, StuckRun};
use super::links::Links;
use super::misdated::{MAX_AHEAD, Misdated};
use super::unpaired::UnpairedIndex;
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::key::ResourceKey;
use crate::facts::notice::{Notice, NoticeKind};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::run::Run;
use crate::tools;
use crate::tools::connections::ConnectionState;

/// The fewest gaps between starts that show a steady interval, and the most that are looked at.
const USUAL_GAPS: std::ops::RangeInclusive<usize> = 4..=10;
/// The most entries in `Summary::changes`. Beyond this, the oldest two are merged.
const CHANGES_KEPT: usize = 4;
/// A count this large may overflow a run's BIGINT sum. It would take billions of smaller counts to do so.
const HUGE_COUNT: u64 = 1 << 32;

pub(crate) type SortedSummaries = BTreeMap<ResourceKey, Summary>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub(crate) runs: RunsSummary,
    notices: BTreeMap<NoticeKind, BTreeSet<Timestamp>>,
    #[serde(rename = "said")]
    pub latest: LatestNotices,
    pub(super) links: Links,
    /// Whether the latest run checked for a pause before it started, so that a pause can stop the job.
    #[serde(rename = "is_own")]
    obeys_pauses: Option<Dated<bool>>,
    /// Counts only the heartbeats that are sent on a timer.
    pub last_heartbeat_at: Option<Timestamp>,
    /// The latest event in which the resource said that it is a stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_streaming_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "RareHeartbeats::is_empty")]
    pub rare_heartbeats: RareHeartbeats,
    misdated: Misdated,
    /// Whether a step has had a count so large that a run's sum may not fit its column.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_huge_counts: bool,
    /// The state from the imported `connector` table, if the resource is a connection.
    pub(crate) imported: Option<ConnectionState>,
    #[serde(rename = "strays")]
    pub(crate) unpaired: UnpairedIndex,
    /// Oldest first. Each entry's `from` is later than that of the entry before it.
    changes: Vec<OutcomeChange>,
}

/// The part of a summary that comes from the rows of `runs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct RunsSummary {
    began: Latest<Timestamp, 4>,
    happened: Latest<Timestamp, 4>,
    names: Latest<Dated<String>, 3>,
    owners: Latest<Dated<String>, 3>,
    /// How many open runs with an id began at each time, in microseconds.
    open_with_id: BTreeMap<i64, u64>,
    open_without_id: Vec<Timestamp>,
    starts: Latest<Timestamp, 16>,
    verdicts: Latest<Dated<Verdict>, 4>,
    errors: Latest<Dated<Option<String>>, 3>,
    successes: Latest<Timestamp, 16>,
    /// Every failure that may have followed the oldest of `successes`, in time order.
    failures: Vec<Timestamp>,
}

/// The commits up to `version` changed outcomes at or after `from`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct OutcomeChange {
    version: u64,
    from: Timestamp,
}

/// The times of a resource's successes and failures, each in ascending order.
#[derive(Debug, Clone, Default)]
pub(crate) struct OutcomeTimes {
    /// The success at which the lists start. `None` if they cover the whole history.
    pub from: Option<Timestamp>,
    pub successes: Vec<Timestamp>,
    pub failures: Vec<Timestamp>,
}

impl OutcomeTimes {
    /// Whether the lists hold the whole streak that was in progress at `time`.
    pub(crate) fn reach_back_to(&self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from < time)
    }
}

impl RunsSummary {
    pub(crate) fn add_run(&mut self, run: &Run) {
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
            (true, Some(_)) => *self.open_with_id.entry(at.micros()).or_default() += 1,
            (true, None) => self.open_without_id.push(at),
            (false, _) => {}
        }
    }

    pub(crate) fn remove_run(&mut self, run: &Run) {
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
            (true, Some(_)) => match self.open_with_id.get_mut(&at.micros()) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.open_with_id.remove(&at.micros())),
            },
            (true, None) => remove_one(&mut self.open_without_id, at),
            (false, _) => {}
        }
    }

    pub(crate) fn add_outcome(&mut self, outcome: &Outcome) {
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
        if let Some(lower_bound) = self.successes.lower_bound() {
            self.failures.drain(..self.failures.partition_point(|failure| *failure < *lower_bound - MAX_AHEAD));
        }
    }

    pub(crate) fn remove_outcome(&mut self, outcome: &Outcome) {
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

    /// Whether enough values remain to be accurate. If not, this must be rebuilt from all of the resource's runs.
    pub(crate) fn is_known(&self) -> bool {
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
        self.misdated.add_notice(notice);
    }

    /// Adding the same fact twice changes nothing.
    pub(crate) fn add_fact(&mut self, fact: &Fact<'_>) {
        let tool = tools::of(fact.source);
        self.links.add(fact);
        if tool.is_streaming(fact) {
            self.last_streaming_at = self.last_streaming_at.max(Some(fact.at));
        }
        match fact.role {
            Role::Start | Role::End(_) => {
                keep_latest(&mut self.obeys_pauses, fact.at, tool.obeys_pauses(fact));
            }
            Role::Heartbeat if tool.is_on_a_timer(fact) => {
                self.last_heartbeat_at = self.last_heartbeat_at.max(Some(fact.at))
            }
            Role::Step if fact.is_sign_of_life() => self.unpaired.add_sign_of_life(fact.at),
            Role::Heartbeat | Role::Step | Role::Zombie => {}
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
        self.has_health() || self.last(NoticeKind::Firing).is_some()
    }

    pub(super) fn has_health(&self) -> bool {
        let states = [NoticeKind::Stale, NoticeKind::Retired, NoticeKind::Muted].map(|kind| self.last(kind));
        self.last_run_at().is_some() || self.is_paused() || states.iter().any(Option::is_some)
    }

    pub(crate) fn obeys_pauses(&self) -> bool {
        self.obeys_pauses.as_ref().is_some_and(|latest| latest.value)
    }

    /// The id of the job that this resource is a task of.
    pub(crate) fn parent(&self) -> Option<&str> {
        self.links.parent.as_ref().map(|parent| parent.value.as_str())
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

    /// The latest stuck run, while it is open and then until a run succeeds. Killing a job does not mend it.
    pub(crate) fn stuck(&self) -> Option<&Dated<StuckRun>> {
        self.latest.stuck.as_ref().filter(|stuck| {
            let started_at = stuck.value.started_at;
            self.runs.open_with_id.contains_key(&started_at.micros())
                || self.runs.open_without_id.contains(&started_at)
                || self.last_success_at() < Some(started_at)
        })
    }

    /// Whether the open run is a stream, which is not expected to end.
    pub(crate) fn is_streaming(&self, run: &Run) -> bool {
        self.last_streaming_at >= Some(run.first_event_at)
    }

    pub(crate) fn is_stale(&self) -> bool {
        let Some(stale) = &self.latest.stale else { return false };
        match stale.value.last_run_at {
            Some(known) => self.last_run_at() <= Some(known),
            None => self.last_run_at() < Some(stale.at),
        }
    }

    /// The message of the anomaly that began first, of those that no usual run has followed.
    pub(crate) fn anomaly(&self) -> Option<&Dated<String>> {
        let holding = |odd: &&Dated<String>, usual| Some(odd.at) > self.last(usual);
        let volume = self.latest.odd_volume.as_ref().filter(|odd| holding(odd, NoticeKind::UsualVolume));
        let duration = self.latest.odd_duration.as_ref().filter(|odd| holding(odd, NoticeKind::UsualDuration));
        volume.into_iter().chain(duration).min()
    }

    /// The time of the last outcome, if that outcome was blocked.
    pub(crate) fn blocked_at(&self) -> Option<Timestamp> {
        self.last_verdict().filter(|last| last.value == Verdict::Blocked).map(|last| last.at)
    }

    pub(super) fn last_verdict(&self) -> Option<Dated<Verdict>> {
        let corrected = |verdict: &Dated<Verdict>| Dated {
            at: self.misdated.counts_from(verdict.at, verdict.value.is_success()),
            value: verdict.value,
        };
        // Outcomes that are dated ahead may have evicted the last failure from `verdicts`.
        let last_failure = self.streak().last().map(|at| Dated { at: *at, value: Verdict::Failed });
        self.runs.verdicts.values().map(corrected).chain(last_failure).max()
    }

    pub(crate) fn last_error(&self) -> Option<&str> {
        self.runs.errors.values().max_by_key(|error| self.misdated.counts_from(error.at, false))?.value.as_deref()
    }

    pub(crate) fn last_began_at(&self) -> Option<Timestamp> {
        let began = self.runs.began.last().copied();
        if self.misdated.is_empty() { began } else { began.min(self.last_run_at()) }
    }

    /// Whether a run is in progress. An open run without an id counts only if it is the latest run.
    pub(super) fn is_running(&self) -> bool {
        !self.runs.open_with_id.is_empty()
            || self.last_run_at().is_some_and(|at| self.runs.open_without_id.contains(&at))
    }

    pub(crate) fn muted_until(&self) -> Option<Timestamp> {
        self.mute().map(|mute| mute.end)
    }

    /// The period of the latest mute, which may have ended.
    pub(crate) fn mute(&self) -> Option<std::ops::Range<Timestamp>> {
        let mute = &self.latest.mute.as_ref()?.value;
        Some(mute.since..mute.until?)
    }

    pub(crate) fn last_run_at(&self) -> Option<Timestamp> {
        self.runs.happened.values().map(|date| self.misdated.counts_from(*date, false)).max()
    }

    pub(crate) fn last_success_at(&self) -> Option<Timestamp> {
        if self.misdated.is_empty() {
            return self.runs.successes.last().copied();
        }
        self.recent_results().successes.last().copied()
    }

    /// The first success after the last failure, among the outcomes that are kept.
    pub(crate) fn recovered_at(&self) -> Option<Timestamp> {
        let OutcomeTimes { successes, failures, .. } = self.recent_results();
        successes.into_iter().find(|success| Some(success) >= failures.last())
    }

    /// The failures since the last success or resume, in order.
    pub(crate) fn streak(&self) -> Cow<'_, [Timestamp]> {
        let fresh_at = self.last_success_at().max(self.counts_from(NoticeKind::Resumed));
        if self.misdated.is_empty() {
            let failures = &self.runs.failures;
            return failures[failures.partition_point(|failure| Some(*failure) <= fresh_at)..].into();
        }
        self.recent_results().failures.into_iter().filter(|failure| Some(*failure) > fresh_at).collect()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.runs.names.last().max(self.latest.name.as_ref()).map(|name| name.value.as_str())
    }

    pub(crate) fn owner(&self) -> Option<&str> {
        let described = self.latest.description.as_ref().and_then(|latest| latest.value.owner.as_deref());
        described.or(self.runs.owners.last().map(|owner| owner.value.as_str()))
    }

    pub(crate) fn recent_results(&self) -> OutcomeTimes {
        let RunsSummary { successes, failures, .. } = &self.runs;
        let from = successes.lower_bound().copied();
        let mut successes: Vec<Timestamp> = successes.values().copied().collect();
        if !self.misdated.is_empty() {
            // Successes that are dated ahead may have evicted the last correctly dated one.
            successes.extend(self.misdated.last_timely_success().filter(|success| Some(*success) < from));
        }
        self.corrected(OutcomeTimes { from, successes, failures: failures.clone() })
    }

    /// Moves each of `results` that is dated ahead to the time from which it counts.
    pub(crate) fn corrected(&self, mut results: OutcomeTimes) -> OutcomeTimes {
        results.from = results.from.map(|from| self.misdated.counts_from(from, true));
        self.misdated.correct(&mut results.successes, true);
        self.misdated.correct(&mut results.failures, false);
        results
    }

    /// The latest start times, newest first.
    fn recent_starts(&self) -> Vec<Timestamp> {
        self.runs.starts.values().rev().take(USUAL_GAPS.end() + 1).copied().collect()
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
        let last = *starts.first().filter(|_| !self.is_retired())?;
        let is_a_week_before = |start: Timestamp| last.since(start).abs_diff(WEEK) <= 2 * HOUR;
        match starts.windows(2).find(|pair| is_a_week_before(pair[1])) {
            Some(pair) => Some(last + pair[0].since(pair[1])),
            None => Some(last + *gaps.get(gaps.len() / 2)?),
        }
    }

    /// The times of the notices that are still in force, which retention must not drop.
    pub(crate) fn holding(&self, now: Timestamp) -> Vec<Timestamp> {
        let is_open = self.latest.incident.as_ref().is_some_and(|latest| latest.value.resolved_at.is_none());
        let states = [
            (is_open, self.last(NoticeKind::Incident)),
            (true, self.last(NoticeKind::ProjectDescribed)),
            (self.is_paused_by_hand(), self.last(NoticeKind::Paused)),
            (self.is_auto_paused(), self.last(NoticeKind::AutoPaused)),
            (self.is_retired(), self.last(NoticeKind::Retired)),
            (self.muted_until() > Some(now), self.last(NoticeKind::Muted)),
            (self.is_firing(), self.last(NoticeKind::Firing)),
            (true, self.last(NoticeKind::Described)),
        ];
        states.into_iter().filter(|(holds, _)| *holds).filter_map(|(_, since)| since).collect()
    }
}
