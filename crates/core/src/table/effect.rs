//! What a commit did to a table's rows.

use std::collections::BTreeSet;

use super::action::Commit;
use super::file::DataFile;
use crate::time::{Day, Timestamp};

/// A commit that brought new rows.
#[derive(Debug, Clone)]
pub struct CommitSummary {
    /// The `ingested_at` of those rows and of no others, wherever compaction has moved them since.
    pub ingested_at: Timestamp,
    pub days: BTreeSet<Day>,
    pub rows: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Effect {
    pub appended: Option<CommitSummary>,
    /// It deleted rows, or added some that cannot be told from the rest.
    pub changed_otherwise: bool,
}

impl Effect {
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
