//! What a writer asks a commit to do, and what it is told.

use std::sync::Arc;

use super::file::DataFile;
use crate::error::Error;
use crate::time::Timestamp;

/// The value of an id that counts as absent. Delta cannot delete one, but a checkpoint can leave it out.
pub(super) const FORGOTTEN: i64 = i64::MIN;

/// Delta's transaction identifier: a named number that commits with the data, if it still has the
/// value that the writer saw. Batch ids, file positions and turns are all kept this way.
#[derive(Debug, Clone)]
pub struct TransactionId {
    pub name: String,
    pub expected: Option<i64>,
    pub value: i64,
    /// Forgotten after 90 days.
    pub expires: bool,
}

impl TransactionId {
    /// An identity that commits once.
    pub fn once(name: String) -> Self {
        Self { name, expected: None, value: 1, expires: true }
    }

    /// A value that moves on from `expected`, and is kept for good.
    pub fn set(name: impl Into<String>, expected: Option<i64>, value: i64) -> Self {
        Self { name: name.into(), expected, value, expires: false }
    }

    /// Takes away an id that has this value.
    pub(crate) fn forget(name: impl Into<String>, expected: i64) -> Self {
        Self::set(name, Some(expected), FORGOTTEN)
    }

    /// A count that goes up by one. Of the writers that saw the same count, only one commits.
    pub fn increment(name: impl Into<String>, expected: Option<i64>) -> Self {
        Self::set(name, expected, expected.unwrap_or(0) + 1)
    }
}

/// What one commit does.
#[derive(Debug, Clone, Default)]
pub struct Change {
    /// Delta's name for it, such as `WRITE`.
    pub operation: &'static str,
    pub add: Vec<DataFile>,
    /// Live files to take out. The commit conflicts if someone else has taken one.
    pub remove: Vec<Arc<DataFile>>,
    /// Uploads that may never be committed, so that they can be deleted even if their writer still runs.
    pub forbid: Vec<String>,
    pub transaction_ids: Vec<TransactionId>,
    /// The same rows in other files.
    pub rearranges: bool,
    /// The `ingested_at` of the new rows.
    pub ingested_at: Option<Timestamp>,
}

impl Change {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, ..Self::default() }
    }

    /// An append that commits these with its rows.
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
