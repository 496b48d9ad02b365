//! What a resource's summary amounts to: when it last ran and succeeded, and what is wrong with it. No I/O.
//!
//! Every kind of trouble here lasts until a success. A skip that the tool meant also ends being blocked or stale.

use std::borrow::Cow;

use runlog_core::time::Timestamp;

use super::latest::Dated;
use super::latest_notices::{MissedDeadline, MissedRun, StuckRun};
use super::runs_summary::{OutcomeTimes, TaskReport};
use super::summary::Summary;
use crate::facts::details::{TaskState, Timetable};
use crate::facts::notice::NoticeKind;
use crate::model::outcome::{Setback, Verdict};

impl Summary {
    pub(crate) fn last_run_at(&self) -> Option<Timestamp> {
        self.runs.happened.values().map(|date| self.misdated.counts_from(*date, false)).max()
    }

    pub(crate) fn last_began_at(&self) -> Option<Timestamp> {
        let began = self.runs.began.last().copied();
        if self.misdated.is_empty() { began } else { began.min(self.last_run_at()) }
    }

    /// When the resource last ran or was passed over, leaving out dates after `latest`. Unlike [`Self::last_run_at`], it
    /// is not put off by a run that is dated ahead.
    pub(crate) fn last_seen_by(&self, latest: Timestamp) -> Option<Timestamp> {
        let runs = self.runs.happened.values().map(|date| self.misdated.as_stored(*date));
        let reported = self.task_report().map(|report| report.at);
        runs.chain(reported).chain(self.last_well_at()).filter(|at| *at <= latest).max()
    }

    /// Whether a run is in progress. An open run without an id counts only if it is the latest run.
    pub(crate) fn is_running(&self) -> bool {
        !self.runs.open_with_id.is_empty()
            || self.last_run_at().is_some_and(|at| self.runs.open_without_id.contains(&at))
    }

    /// The latest report of the task's parent, if the task has run before and did not run under that parent.
    fn task_report(&self) -> Option<&Dated<TaskReport>> {
        let last_run_at = *self.runs.happened.last()?;
        self.task_reports.last().filter(|report| report.value.parent_began_at > last_run_at)
    }

    fn reported_at(&self, state: TaskState) -> Option<Timestamp> {
        self.task_report().filter(|report| report.value.state == state).map(|report| report.at)
    }

    pub(crate) fn last_success_at(&self) -> Option<Timestamp> {
        let own = match self.misdated.is_empty() {
            true => self.runs.successes.last().copied(),
            false => self.recent_results().successes.last().copied(),
        };
        own.max(self.reported_at(TaskState::Succeeded))
    }

    pub(crate) fn mended_or_retired_at(&self) -> Option<Timestamp> {
        self.last_success_at().max(self.counts_from(NoticeKind::Retired))
    }

    /// When the resource last showed that it works. A stream does so by going on.
    pub(crate) fn last_worked_at(&self) -> Option<Timestamp> {
        self.last_success_at().max(self.last_progress_at.filter(|_| self.is_stream))
    }

    /// When the resource last worked or was skipped on purpose.
    pub(crate) fn last_well_at(&self) -> Option<Timestamp> {
        let worked_at = self.last_worked_at().map(|at| self.misdated.as_stored(at));
        worked_at.max(self.runs.skips.last().copied()).max(self.reported_at(TaskState::Skipped))
    }

    /// Whether its tool has switched its schedules off, and it has not run in some other way since.
    pub(crate) fn is_switched_off(&self) -> bool {
        let timetable = self.links.timetable.as_ref();
        timetable.is_some_and(|latest| latest.value == Timetable::Off && Some(latest.at) > self.last_began_at())
    }

    pub(crate) fn was_last_skipped(&self) -> bool {
        let skipped_at = self.runs.skips.last().copied().max(self.reported_at(TaskState::Skipped));
        skipped_at.is_some() && skipped_at >= self.last_run_at()
    }

    /// When the last run failed, if its scheduler was to try it again.
    pub(crate) fn awaits_retry_since(&self) -> Option<Timestamp> {
        self.runs
            .retried
            .last()
            .copied()
            .filter(|at| Some(at) == self.runs.happened.last() && Some(*at) > self.last_well_at())
    }

    /// Whether any run has reported how it went. A job that only sends heartbeats never does.
    pub(crate) fn has_outcomes(&self) -> bool {
        !self.runs.verdicts.is_empty()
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

    /// Whether the last success came with a warning.
    pub(crate) fn has_warned(&self) -> bool {
        self.last_verdict().is_some_and(|last| last.value == Verdict::Warned)
    }

    pub(crate) fn last_failure(&self) -> Option<&Setback> {
        Some(&self.runs.errors.values().max_by_key(|error| self.misdated.counts_from(error.at, false))?.value)
    }

    pub(crate) fn last_failed_backfill(&self) -> Option<&Dated<Setback>> {
        self.runs.failed_backfills.last()
    }

    /// The failures since the last success, in order.
    pub(crate) fn streak(&self) -> Cow<'_, [Timestamp]> {
        let worked_at = self.last_worked_at();
        if self.misdated.is_empty() {
            return after(&self.runs.failures, worked_at).into();
        }
        after(&self.recent_results().failures, worked_at).to_vec().into()
    }

    /// The cancellations since the last success, if the monitor has found that they are too many.
    pub(crate) fn cancellation_streak(&self) -> &[Timestamp] {
        let worked_at = self.last_worked_at();
        if self.last(NoticeKind::Streak) > worked_at { after(&self.runs.cancellations, worked_at) } else { &[] }
    }

    pub(crate) fn is_failing(&self) -> bool {
        !self.streak().is_empty() || !self.cancellation_streak().is_empty()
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

    pub(crate) fn blocked(&self) -> Option<Dated<Setback>> {
        let reported =
            self.task_report().filter(|report| report.value.state == TaskState::Blocked).map(|report| Dated {
                at: report.at,
                value: Setback { parent_run_id: report.value.parent_run_id.clone(), ..Setback::default() },
            });
        let last = reported.or_else(|| self.runs.blocks.last().cloned())?;
        (Some(self.misdated.counts_from(last.at, false)) > self.last_well_at()).then_some(last)
    }

    pub(crate) fn stale(&self) -> Option<&Dated<MissedRun>> {
        self.latest.stale.as_ref().filter(|stale| {
            let well_at = if self.has_outcomes() { self.last_well_at() } else { self.last_run_at() };
            match stale.value.last_run_at {
                Some(known) => well_at <= Some(known),
                None => well_at < Some(stale.at),
            }
        })
    }

    pub(crate) fn late(&self) -> Option<&Dated<MissedDeadline>> {
        self.latest.late.as_ref().filter(|late| self.last_success_at() <= late.value.last_success_at)
    }

    /// The message of the anomaly that began first, of those that no usual run has followed.
    pub(crate) fn anomaly(&self) -> Option<&Dated<String>> {
        let holding = |odd: &&Dated<String>, usual| Some(odd.at) > self.last(usual);
        let volume = self.latest.odd_volume.as_ref().filter(|odd| holding(odd, NoticeKind::UsualVolume));
        let duration = self.latest.odd_duration.as_ref().filter(|odd| holding(odd, NoticeKind::UsualDuration));
        volume.into_iter().chain(duration).min()
    }

    /// When the latest trouble ended, if there is none now and it ended in a success or a skip.
    pub(crate) fn recovered_at(&self) -> Option<Timestamp> {
        let OutcomeTimes { successes, failures, .. } = self.recent_results();
        let stale = self.latest.stale.as_ref().map(|it| it.value.last_run_at.map_or(it.at, Timestamp::next));
        let late = self.latest.late.as_ref().map(|it| it.value.last_success_at.map_or(Timestamp::MIN, Timestamp::next));
        let stuck = self.latest.stuck.as_ref().map(|it| it.at);
        let blocked =
            self.task_reports.values().rfind(|report| report.value.state == TaskState::Blocked).map(|it| it.at);
        let last_bad = [failures.last().copied(), self.runs.blocks.last().map(|it| it.at), blocked, stale, late, stuck];
        let last_bad = last_bad.into_iter().flatten().chain(self.last(NoticeKind::Streak)).max();
        let mended = successes.into_iter().chain(self.last_well_at()).find(|at| last_bad.is_some_and(|bad| *at >= bad));
        let ends = [NoticeKind::UsualVolume, NoticeKind::UsualDuration, NoticeKind::Resolved, NoticeKind::Mended]
            .map(|kind| self.last(kind));
        ends.into_iter().flatten().chain(mended).max()
    }

    pub(crate) fn recent_results(&self) -> OutcomeTimes {
        let from = self.runs.successes.lower_bound().copied();
        let mut successes: Vec<Timestamp> = self.runs.successes.values().copied().collect();
        if !self.misdated.is_empty() {
            // Successes that are dated ahead may have evicted the last correctly dated one.
            successes.extend(self.misdated.last_timely_success().filter(|success| Some(*success) < from));
        }
        let (failures, cancellations) = (self.runs.failures.clone(), self.runs.cancellations.clone());
        self.corrected(OutcomeTimes { from, successes, failures, cancellations })
    }

    /// Moves each of `results` that is dated ahead to the time from which it counts.
    pub(crate) fn corrected(&self, mut results: OutcomeTimes) -> OutcomeTimes {
        results.from = results.from.map(|from| self.misdated.counts_from(from, true));
        self.misdated.correct(&mut results.successes, true);
        self.misdated.correct(&mut results.failures, false);
        self.misdated.correct(&mut results.cancellations, false);
        results
    }
}

fn after(times: &[Timestamp], from: Option<Timestamp>) -> &[Timestamp] {
    &times[times.partition_point(|time| Some(*time) <= from)..]
}
