//! Hours of the week and medians, for `rhythm` and `usual`.

use runlog_core::time::{MICROS_PER_SECOND, Timestamp};

pub(super) const HOURS: usize = 7 * 24;
const MICROS_PER_HOUR: i64 = 3600 * MICROS_PER_SECOND;

/// Hour 0 begins at midnight on Monday.
pub(super) fn hour_of_week(time: Timestamp) -> usize {
    // 1970 began on a Thursday.
    (time.micros().div_euclid(MICROS_PER_HOUR) + 3 * 24).rem_euclid(HOURS as i64) as usize
}

pub(super) fn is_weekend(hour_of_week: usize) -> bool {
    hour_of_week >= 5 * 24
}

/// The first full hour after this time.
pub(super) fn next_hour(time: Timestamp) -> Timestamp {
    Timestamp::from_micros((time.micros().div_euclid(MICROS_PER_HOUR) + 1).saturating_mul(MICROS_PER_HOUR))
}

/// The median. Of an even number of values, it is the greater of the middle two.
pub(super) fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable(middle).1)
}
