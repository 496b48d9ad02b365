//! How long a resource's successes take at most, so that one that hung and then ended does not hide the next. No I/O.

use std::cmp::Reverse;
use std::time::Duration;

use runlog_core::time::{HOUR, Timestamp};
use serde::{Deserialize, Serialize};

use super::monthly;
use crate::schedule::Zone;

/// A run is far too long after this many times the longest usual success, and at least [`LEAST_MARGIN`] more than it.
const TIMES_LONGEST: u32 = 3;
const LEAST_MARGIN: Duration = HOUR;

/// More successes than this that are far too long for the others are a habit, such as a weekly full load.
const MAX_RARE: usize = 2;
const FEWEST_USUAL: usize = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Lengths {
    longest_usual: Duration,
    /// The start and the length of each success that was far too long for the others, longest first.
    rare: Vec<(Timestamp, Duration)>,
}

pub(super) fn limit_after(longest: Duration) -> Duration {
    (TIMES_LONGEST * longest).max(longest + LEAST_MARGIN)
}

impl Lengths {
    /// Learns from the start and the length of each success. `None` if there are none.
    pub(super) fn learn(mut successes: Vec<(Timestamp, Duration)>) -> Option<Self> {
        successes.sort_unstable_by_key(|(at, length)| Reverse((*length, *at)));
        let stand_apart = |count: &usize| successes[count - 1].1 > limit_after(successes[*count].1);
        let rare = (1..=MAX_RARE.min(successes.len().saturating_sub(FEWEST_USUAL))).rfind(stand_apart).unwrap_or(0);
        Some(Self { longest_usual: successes.get(rare)?.1, rare: successes[..rare].to_vec() })
    }

    pub(super) fn longest(&self) -> Duration {
        self.rare.first().map_or(self.longest_usual, |(_, length)| *length)
    }

    /// The longest success to judge a run by. A rare one counts on the same day of another month.
    pub(super) fn longest_like(&self, started_at: Timestamp, zone: Zone) -> Duration {
        let alike = self
            .rare
            .iter()
            .find(|(at, _)| monthly::is_same_day_of_another_month(zone.date(*at), zone.date(started_at)));
        alike.map_or(self.longest_usual, |(_, length)| *length)
    }
}
