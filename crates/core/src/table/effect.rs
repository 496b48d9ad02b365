//! What a commit did to a table's rows.

use std::collections::BTreeSet;

use super::action::Commit;
use super::file::DataFile;
use crate::time::{Day, Timestamp};

/// A commit that appended rows.
#[derive(Debug, Clone)]
pub struct CommitSummary {
    /// The `ingested_at` that identifies this commit's rows, even after compaction has moved them.
    pub ingested_at: Timestamp,
    pub days: BTreeSet<Day>,
    pub rows: u64,
}

#[derive(Debug, Clone)]
pub(super) struct CommitEffect {
    pub appended: Option<CommitSummary>,
    /// Whether the commit deleted rows, or added rows without an `ingested_at` that identifies them.
    pub changed_otherwise: bool,
}

impl CommitEffect {
    pub(super) fn of(commit: &Commit) -> Self {
        let appended = commit.info.runlog_ingested_at.map(|ingested_at| {
            let files: Vec<DataFile> = commit.adds().cloned().map(DataFile::from_add).collect();
            let days = files.iter().filter_map(|file| file.day).collect();
            CommitSummary { ingested_at, days, rows: files.iter().map(|file| file.stats.rows).sum() }
        });
        let adds_unknown = appended.is_none() && commit.adds().any(|add| add.data_change);
        Self { appended, changed_otherwise: adds_unknown || commit.removes().any(|remove| remove.data_change) }
    }
}
