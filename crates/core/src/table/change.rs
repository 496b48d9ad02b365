//! The input and the result of a commit.

use std::sync::Arc;

use super::file::DataFile;
use crate::error::Error;
use crate::time::Timestamp;

/// The value that marks a transaction id as deleted. Delta cannot delete an id, but a checkpoint can leave it out.
pub(super) const DELETED_ID_VALUE: i64 = i64::MIN;

/// Delta's transaction identifier: a named number that is committed with the data, provided that it still has the
/// `expected` value. Batch ids, file positions and counters are all stored this way.
#[derive(Debug, Clone)]
pub struct TransactionId {
    pub name: String,
    pub expected: Option<i64>,
    pub value: i64,
    /// Whether the id expires after 90 days.
    pub expires: bool,
}

impl TransactionId {
    /// An id that can be committed only once until it expires.
    pub fn once(name: String) -> Self {
        Self { name, expected: None, value: 1, expires: true }
    }

    /// Changes an id from `expected` to `value`. The id never expires.
    pub fn set(name: impl Into<String>, expected: Option<i64>, value: i64) -> Self {
        Self { name: name.into(), expected, value, expires: false }
    }

    /// Deletes an id whose value is `expected`.
    pub fn forget(name: impl Into<String>, expected: i64) -> Self {
        Self::set(name, Some(expected), DELETED_ID_VALUE)
    }

    /// A count that goes up by one. Of the writers that saw the same count, only one commits.
    pub fn increment(name: impl Into<String>, expected: Option<i64>) -> Self {
        Self::set(name, expected, expected.unwrap_or(0) + 1)
    }
}

/// What one commit does.
#[derive(Debug, Clone, Default)]
pub struct Change {
    /// Delta's name for the operation, such as `WRITE`.
    pub operation: &'static str,
    pub add: Vec<DataFile>,
    /// Live files to remove. The commit conflicts if another commit has removed one of them.
    pub remove: Vec<Arc<DataFile>>,
    /// Uploads that must never be committed, so that they can be deleted even if their writer is still running.
    pub forbid: Vec<String>,
    pub transaction_ids: Vec<TransactionId>,
    /// Whether the commit only moves existing rows to other files (Delta's `dataChange = false`).
    pub rearranges: bool,
    /// The `ingested_at` of the new rows.
    pub ingested_at: Option<Timestamp>,
}

impl Change {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, ..Self::default() }
    }

    /// An append that commits these transaction ids with its rows.
    pub fn write(transaction_ids: impl IntoIterator<Item = TransactionId>) -> Self {
        Self { transaction_ids: Vec::from_iter(transaction_ids), ..Self::new("WRITE") }
    }
}

#[derive(Debug, Clone)]
pub struct Committed {
    pub version: u64,
    /// Why the published tree was not brought up to date. The next write repairs it.
    pub unpublished: Option<Error>,
}
