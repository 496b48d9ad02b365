//! Outcomes that are dated later than they were stored, for example because of a wrong time zone. No I/O.
//!
//! Such an outcome keeps its date until one with a plausible date is stored after it. From then on it counts from when
//! it was stored, so that it cannot hide later outcomes. Facts can be added in any order, and more than once.

use std::collections::BTreeSet;
use std::time::Duration;

use runlog_core::time::{Timestamp, WEEK};
use serde::{Deserialize, Serialize};

use crate::facts::fact::{Fact, RunEnding};
use crate::facts::notice::{Notice, NoticeKind};

/// The largest expected difference between correctly set clocks.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_mins(5);
/// How far ahead an event can be dated and still count, since the cut-off is the end of tomorrow.
pub(super) const MAX_AHEAD: Duration = Duration::from_hours(48);
const AHEAD_KEPT: usize = 64;
const FAILURES_KEPT: usize = 8;

/// An outcome's date, and when it was stored.
type Arrival = (Timestamp, Timestamp);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Misdated {
    /// The latest outcomes and notices that are dated ahead. The other fields hold outcomes that are not.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    ahead: BTreeSet<Arrival>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    failures: BTreeSet<Arrival>,
    last_success: Option<Arrival>,
}

impl Misdated {
    pub(crate) fn add(&mut self, fact: &Fact<'_>, ending: RunEnding) {
        let arrival = (fact.at, fact.ingested_at);
        if fact.at > fact.ingested_at + CLOCK_SKEW {
            keep(&mut self.ahead, arrival, AHEAD_KEPT);
        } else if ending == RunEnding::Failed {
            keep(&mut self.failures, arrival, FAILURES_KEPT);
        } else if ending == RunEnding::Completed {
            self.last_success = self.last_success.max(Some(arrival));
        }
    }

    /// Records a resume or a retirement that is dated ahead, since it too would hide what follows it.
    pub(crate) fn add_notice(&mut self, notice: &Notice<'_>) {
        // A notice that the monitor has not committed yet has no `written_at`.
        let is_stored = notice.written_at != Timestamp::default();
        if is_stored
            && matches!(notice.kind, NoticeKind::Resumed | NoticeKind::Retired)
            && notice.at > notice.written_at + CLOCK_SKEW
        {
            keep(&mut self.ahead, (notice.at, notice.written_at), AHEAD_KEPT);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ahead.is_empty()
    }

    /// The date of the latest success that is not dated ahead.
    pub(super) fn last_timely_success(&self) -> Option<Timestamp> {
        self.last_success.map(|(at, _)| at)
    }

    /// The time from which the outcome of this date counts.
    pub(crate) fn counts_from(&self, date: Timestamp, is_success: bool) -> Timestamp {
        let Some(&(_, stored)) = self.ahead.range((date, Timestamp::MIN)..=(date, Timestamp::MAX)).next() else {
            return date;
        };
        // The success's real time is unknown, so it must not end a failure that was stored with it or after it.
        let may_follow = |(at, ingested_at): &&Arrival| *ingested_at >= stored && (date - MAX_AHEAD..date).contains(at);
        if is_success && let Some((failed_at, _)) = self.failures.iter().find(may_follow) {
            return stored.min(*failed_at - Duration::from_micros(1));
        }
        let follows = |(at, ingested_at): &Arrival| *ingested_at > stored && *at > stored;
        if self.failures.iter().chain(&self.last_success).any(follows) { stored } else { date }
    }

    /// When an outcome that is dated ahead was stored, if the job's dates were right until lately. A job whose clock has
    /// long been wrong has a rhythm in its own dates, so those stay.
    pub(crate) fn as_stored(&self, date: Timestamp) -> Timestamp {
        let stored =
            self.ahead.range((date, Timestamp::MIN)..=(date, Timestamp::MAX)).next().map(|(_, stored)| *stored);
        stored.filter(|stored| self.last_timely_success() > Some(*stored - WEEK)).unwrap_or(date)
    }

    /// Replaces the dates of outcomes, which are in order, with the times from which they count.
    pub(crate) fn correct(&self, dates: &mut [Timestamp], is_success: bool) {
        if !self.is_empty() {
            for date in dates.iter_mut() {
                *date = self.counts_from(*date, is_success);
            }
            dates.sort_unstable();
        }
    }
}

fn keep(latest: &mut BTreeSet<Arrival>, arrival: Arrival, count: usize) {
    latest.insert(arrival);
    if latest.len() > count {
        latest.pop_first();
    }
}
