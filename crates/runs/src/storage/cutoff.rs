//! Leaves out events that are dated after tomorrow, until their day is near. Tomorrow is included because clocks and
//! time zones differ.

use std::sync::Arc;

use runlog_core::table::Snapshot;
use runlog_core::time::{DAY, Day, Timestamp};

/// The last day of events that is included and the first that is left out, as day numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cutoff {
    pub last_included: i64,
    pub first_left_out: i64,
}

impl Cutoff {
    const NO_EVENTS: Self = Self { last_included: i32::MIN as i64, first_left_out: i32::MAX as i64 };

    /// The events that count at `now`, and their cut-off. Days that an `earlier` cut-off included stay included, since
    /// this machine's clock may be the wrong one.
    pub(super) fn cut(events: &Arc<Snapshot>, now: Timestamp, earlier: Option<Self>) -> (Arc<Snapshot>, Self) {
        let number = |day: Day| i64::from(day.number());
        let last = number((now + DAY).day()).max(earlier.unwrap_or(Self::NO_EVENTS).last_included);
        let mut cutoff = Self::NO_EVENTS;
        for day in events.files().filter_map(|file| file.day).map(number) {
            if day <= last {
                cutoff.last_included = cutoff.last_included.max(day);
            } else {
                cutoff.first_left_out = cutoff.first_left_out.min(day);
            }
        }
        if cutoff.first_left_out == Self::NO_EVENTS.first_left_out {
            return (events.clone(), cutoff);
        }
        (Arc::new(events.only_files(|file| file.day.is_none_or(|day| number(day) <= last))), cutoff)
    }

    /// Whether every day that the `earlier` cut-off left out is still left out.
    pub(super) fn follows(self, earlier: Self) -> bool {
        self.last_included < earlier.first_left_out
    }
}
