//! The time that a pass judges by, beside the time on its clock. No I/O.
//!
//! The two differ after a lost race, and when the caller names a time. Neither need be later than the last pass's.

use runlog_core::time::Timestamp;

use crate::health::misdated::CLOCK_SKEW;

#[derive(Debug, Clone, Copy)]
pub struct PassTime {
    pub now: Timestamp,
    pub clock: Timestamp,
}

impl PassTime {
    /// The date of an event that records a decision. Were it in the future, later decisions would have to be too.
    pub fn date(self) -> Timestamp {
        self.now.min(self.clock)
    }

    /// Whether the clock has reached this time, as far as clocks agree.
    pub fn has_come(self, time: Timestamp) -> bool {
        time <= self.clock + CLOCK_SKEW
    }

    /// Whether something that is stored with this date happened after the pass's time. A date that the clock
    /// has not reached is wrong, and stands for the present.
    pub(crate) fn precedes(self, date: Timestamp) -> bool {
        self.now < date && (date <= self.clock || self.now + CLOCK_SKEW < self.clock)
    }
}

/// How far apart two times are, either of which may come from a pass that was ahead.
pub fn apart(a: Timestamp, b: Timestamp) -> std::time::Duration {
    a.since(b).max(b.since(a))
}
