//! Resources that were due and have not started, or that keep starting and never succeed. No I/O.

use std::time::Duration;

use runlog_core::text::lasting;
use runlog_core::time::{HOUR, Timestamp, WEEK};

use super::baselines::Baseline;
use super::pass_time::PassTime;
use super::rhythm::Rhythm;
use super::signal::{Signal, SignalKind};
use crate::declared::{Declared, Due, EARLY_START_TOLERANCE};
use crate::facts::notice::NoticeKind;
use crate::health::idle::MAX_RUN_AGE;
use crate::health::misdated::CLOCK_SKEW;
use crate::health::summary::Summary;
use crate::schedule::clocks_changed;

const SCHEDULE_GRACE: Duration = Duration::from_mins(30);

/// Airflow waits for a day at most.
const LONGEST_RETRY_DELAY: Duration = Duration::from_hours(25);

/// A job that runs and does not succeed is given at least this long.
const LEAST_TIME_TO_SUCCEED: Duration = Duration::from_hours(2);

/// Whether a recent clock change may have moved a job with no declared time zone by an hour, before its history shows
/// the move.
pub(super) fn may_shift(declared: &Declared<'_>, time: Timestamp) -> bool {
    declared.time_zone.is_none() && clocks_changed(time, 4 * WEEK)
}

/// What decides whether one resource is stale.
pub(crate) struct Staleness<'a> {
    pub summary: &'a Summary,
    pub declared: &'a Declared<'a>,
    pub baseline: Option<&'a Baseline>,
    /// Whether a run that has started is open.
    pub is_running: bool,
    /// The time of the earliest event in the store.
    pub first_event_at: Timestamp,
    pub time: PassTime,
}

struct ExpectedRun {
    due_at: Timestamp,
    /// Applies unless the settings declare a grace period.
    grace: Duration,
    is_learned: bool,
}

impl Staleness<'_> {
    /// The stale signal for a resource that is not paused, if it has become stale.
    pub(crate) fn signal(&self) -> Option<Signal> {
        if self.summary.stale().is_some() {
            return None;
        }
        let last_run_at = self.summary.last_seen_by(self.time.now.max(self.time.clock + CLOCK_SKEW));
        let (due_at, deadline, message) = self
            .missing_run(last_run_at)
            .or_else(|| self.missing_success(last_run_at?))
            .or_else(|| self.missing_retry())?;
        // Only a success that is later than all that is known now may end it.
        let last_run_at = last_run_at.max(self.summary.last_well_at());
        let at = self.summary.last(NoticeKind::Stale).map_or(deadline, |last| deadline.max(last.next()));
        Some(Signal { kind: SignalKind::Stale { last_run_at, due_at, message }, at })
    }

    fn resumed_at(&self) -> Option<Timestamp> {
        self.summary.counts_from(NoticeKind::Resumed)
    }

    fn deadline(&self, expected: &ExpectedRun) -> Timestamp {
        let lag = self.baseline.and_then(|baseline| baseline.lag).filter(|_| self.declared.due.is_none());
        expected.due_at + self.declared.grace.unwrap_or(expected.grace + lag.unwrap_or_default())
    }

    /// When an overdue run was due, when its grace ended, and a message.
    fn missing_run(&self, last_run_at: Option<Timestamp>) -> Option<(Timestamp, Timestamp, String)> {
        let missed = match last_run_at.max(self.resumed_at()) {
            _ if self.is_running => return None,
            Some(last) => {
                self.after_run(self.summary.last_began_at().max(self.resumed_at()).unwrap_or(last).min(last), last)?
            }
            None => self.without_runs()?,
        };
        let deadline = Some(self.deadline(&missed)).filter(|deadline| *deadline < self.time.now)?;
        let zone = self.declared.zone();
        let seen = last_run_at.map_or("has never run".to_owned(), |at| format!("no run since {}", zone.spell(at)));
        let expected = match self.declared.due {
            Some(Due::Every(every)) => format!("one is expected every {}", lasting(every)),
            _ if missed.is_learned => format!("one has usually started by {}", zone.spell(missed.due_at)),
            _ => format!("its schedule had one due on {}", zone.spell(missed.due_at)),
        };
        Some((missed.due_at, deadline, format!("{seen}; {expected}")))
    }

    /// Like [`Self::missing_run`], for a job that has run since its last success, and has had time for two more.
    fn missing_success(&self, last_run_at: Timestamp) -> Option<(Timestamp, Timestamp, String)> {
        let Self { summary, declared, .. } = self;
        let well_at = summary.last_well_at()?;
        let since = self.resumed_at().map_or(well_at, |resumed_at| resumed_at.max(well_at));
        let is_in_trouble = summary.is_failing() || summary.stuck().is_some() || summary.blocked().is_some();
        let may_run_for_ever = self.is_running && (summary.is_stream || declared.max_runtime == Some(Duration::ZERO));
        if last_run_at <= since || is_in_trouble || may_run_for_ever {
            return None;
        }
        let first = self.after_run(since, since)?.due_at;
        let second = self.after_run(first, first)?;
        let longest = self.baseline.and_then(Baseline::longest_run).unwrap_or_default();
        let deadline =
            self.deadline(&second).max(since + LEAST_TIME_TO_SUCCEED) + declared.max_runtime.unwrap_or(3 * longest);
        let message = || format!("no success since {}, though it has run since", declared.zone().spell(well_at));
        (deadline < self.time.now).then(|| (first, deadline, message()))
    }

    /// Likewise, for a job whose last failure was to be tried again.
    fn missing_retry(&self) -> Option<(Timestamp, Timestamp, String)> {
        let failed_at = self.summary.awaits_retry_since().filter(|_| !self.is_running && !self.summary.is_failing())?;
        let deadline = failed_at.max(self.resumed_at().unwrap_or(failed_at)) + LONGEST_RETRY_DELAY;
        let message = || format!("failed on {}, and its retry has not come", self.declared.zone().spell(failed_at));
        (deadline < self.time.now).then(|| (deadline, deadline, message()))
    }

    /// The run after one that began at `began` and was last seen at `last`: by the settings, by what its tool reports,
    /// or else by its history.
    fn after_run(&self, began: Timestamp, last: Timestamp) -> Option<ExpectedRun> {
        let Self { summary, declared, time: PassTime { now, .. }, .. } = *self;
        if let Some(due) = declared.due {
            let grace = if matches!(due, Due::On(_)) { SCHEDULE_GRACE } else { Duration::ZERO };
            return Some(ExpectedRun { due_at: declared.next_due(began, last)?, grace, is_learned: false });
        }
        if summary.is_switched_off() || summary.links.is_pulled_task() {
            return None;
        }
        let timetable = summary.links.timetable.as_ref().map(|latest| &latest.value);
        let reported = |after| timetable?.next_after(after);
        if let Some(due_at) = declared.next_working(last.max(began + EARLY_START_TOLERANCE), reported) {
            return Some(ExpectedRun { due_at, grace: SCHEDULE_GRACE, is_learned: false });
        }
        // A baseline does not cover a monthly job, or one that stopped long ago. For those, use the summary's gaps.
        let seldom =
            || summary.runs.steady_gaps().pop().filter(|gap| *gap > WEEK || now.since(last) > MAX_RUN_AGE - WEEK);
        let learned = self.baseline.and_then(|baseline| baseline.rhythm.as_ref());
        let of_gaps = learned.is_none().then(seldom).flatten().map(Rhythm::every);
        let (rhythm, zone) = (learned.or(of_gaps.as_ref())?, declared.zone());
        let next = |after: Timestamp| {
            let began = if after == last { began } else { after };
            let may_shift = may_shift(declared, now);
            Some(zone.instant_of(rhythm.due_after(zone.wall_time(began), zone.wall_time(after), may_shift)?))
        };
        Some(ExpectedRun { due_at: declared.next_working(last, next)?, grace: rhythm.grace(), is_learned: true })
    }

    /// The expected run of a resource that has never run. It is the latest that was due, so that the signal is recent
    /// enough to be announced. No run is due before the store's first event.
    fn without_runs(&self) -> Option<ExpectedRun> {
        let Self { declared, first_event_at, time: PassTime { now, .. }, .. } = *self;
        let (due_at, grace) = match declared.due? {
            Due::On(schedule) => {
                let latest = now - declared.grace.unwrap_or(SCHEDULE_GRACE);
                (schedule.last_by(latest, declared.zone())?, SCHEDULE_GRACE)
            }
            Due::Every(every) => {
                ((first_event_at + every).max(now - HOUR - declared.grace.unwrap_or_default()), Duration::ZERO)
            }
            Due::Never => return None,
        };
        (due_at >= first_event_at && !declared.is_holiday(due_at)).then_some(ExpectedRun {
            due_at,
            grace,
            is_learned: false,
        })
    }
}
