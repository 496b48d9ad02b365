//! Checks that the typed copies of metrics can stand in for the JSON that they were copied from.

use crate::json::JsonKind;
use crate::json::path::{Finder, Step};

/// The tag of a file in which each of `COUNT_COLUMNS` is, in every row, its member of `metrics` cast to an integer.
pub const EXACT_COUNTS_TAG: &str = "runlog.exact_counts";

/// Whether each count is written in plain digits under `key`, or is NULL where `key` is absent or null.
/// An append also reads `"1,200"` and `1e3`, which a cast would refuse.
pub(super) fn are_exact(key: &str, metrics: &[Option<&[u8]>], counts: &[Option<i64>]) -> bool {
    let mut finder = Finder::new(vec![Step::Key(key.to_owned())]);
    metrics.iter().zip(counts).all(|(metrics, count)| {
        let Ok(metrics) = metrics.map(simdutf8::basic::from_utf8).transpose() else { return false };
        match metrics.and_then(|json| finder.find(json)).filter(|value| value.kind() != JsonKind::Null) {
            Some(value) => count.is_some() && value.raw().parse().ok() == *count,
            None => count.is_none(),
        }
    })
}
