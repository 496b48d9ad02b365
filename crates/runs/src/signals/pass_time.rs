//! The time as of which a pass judges resources, and the time on the machine's clock. No I/O.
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
    /// The date for an event that records a decision. It is never in the future, or later decisions would have to be
    /// too.
    pub fn date(self) -> Timestamp {
        self.now.min(self.clock)
    }

    /// Whether the clock has reached `time`, allowing for clock skew.
    pub fn has_come(self, time: Timestamp) -> bool {
        time <= self.clock + CLOCK_SKEW
    }

    /// Whether the pass's time is before a stored `date`. A date that the clock has not reached must be wrong, and is
    /// treated as the present.
    pub(crate) fn precedes(self, date: Timestamp) -> bool {
        self.now < date && (date <= self.clock || self.now + CLOCK_SKEW < self.clock)
    }
}

/// The absolute difference between two times. Either may be the later, since a pass's time can be ahead of the clock.
pub fn apart(a: Timestamp, b: Timestamp) -> std::time::Duration {
    a.since(b).max(b.since(a))
}
