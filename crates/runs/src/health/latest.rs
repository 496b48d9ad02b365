//! Keeping the latest value, or the greatest few values of a collection that can both grow and shrink.

use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

/// A value and when it was true. The latest sorts last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dated<T> {
    pub at: Timestamp,
    pub value: T,
}

pub(super) fn keep_latest<T: Ord>(latest: &mut Option<Dated<T>>, at: Timestamp, value: T) {
    *latest = latest.take().max(Some(Dated { at, value }));
}

/// Keeps the `N` greatest distinct values, and how often each occurs. Keeping more than is needed
/// lets a few be removed before the whole collection has to be read again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Latest<T, const N: usize> {
    /// Each value and its count, in rising order.
    counted: Vec<(T, u64)>,
    /// Whether the collection has smaller values than these.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_more: bool,
}

impl<T, const N: usize> Default for Latest<T, N> {
    fn default() -> Self {
        Self { counted: Vec::new(), has_more: false }
    }
}

impl<T: Ord, const N: usize> Latest<T, N> {
    pub(crate) fn add(&mut self, value: T) {
        match self.position(&value) {
            Ok(position) => {
                let (_, count) = &mut self.counted[position];
                *count += 1;
            }
            // The value may be smaller than one that has been dropped, so it cannot be kept.
            Err(0) if self.has_more => {}
            Err(position) => self.counted.insert(position, (value, 1)),
        }
        if self.counted.len() > N {
            self.counted.remove(0);
            self.has_more = true;
        }
    }

    pub(crate) fn remove(&mut self, value: &T) {
        if let Ok(position) = self.position(value) {
            let (_, count) = &mut self.counted[position];
            *count -= 1;
            if *count == 0 {
                self.counted.remove(position);
            }
        }
    }

    fn position(&self, value: &T) -> Result<usize, usize> {
        self.counted.binary_search_by(|(other, _)| other.cmp(value))
    }

    /// The distinct values that are kept, in ascending order.
    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.counted.iter().map(|(value, _)| value)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.counted.is_empty() && !self.has_more
    }

    pub(crate) fn last(&self) -> Option<&T> {
        self.values().next_back()
    }

    /// The value below which the collection is not known; `None` if all of it is.
    pub(crate) fn lower_bound(&self) -> Option<&T> {
        self.values().next().filter(|_| self.has_more)
    }

    /// Whether the greatest `count` values are known, or all of them if there are fewer.
    pub(super) fn knows(&self, count: usize) -> bool {
        !self.has_more || self.counted.len() >= count
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_is_right_whenever_it_claims_to_know() {
        let (mut rng, mut unknown) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..300 {
            let (mut latest, mut all) = (Latest::<u8, 3>::default(), Vec::new());
            for _ in 0..40 {
                if all.is_empty() || rng.random_bool(0.55) {
                    all.push(rng.random_range(0..12));
                    latest.add(all[all.len() - 1]);
                } else {
                    latest.remove(&all.swap_remove(rng.random_range(0..all.len())));
                }
                if latest.knows(1) {
                    assert_eq!(latest.last(), all.iter().max());
                } else {
                    unknown += 1;
                }
            }
        }
        assert!((1..6000).contains(&unknown), "{unknown}");
    }
}
