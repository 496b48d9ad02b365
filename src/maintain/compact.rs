//! Merging small files into sorted, well-compressed ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use runlog_core::error::Result;
use runlog_core::event::schema;
use runlog_core::table::{Change, DataFile, Table};
use runlog_core::time::Day;
use runlog_core::write::{COMPACT_TAG, Encoding, INDEXED_TAG, RowFilter, rewrite};

use super::Maintained;
use super::plan::{self, Candidate};

const DAYS_PER_COMMIT: usize = 8;
/// How many days are merged concurrently. Each takes a third of the memory budget.
const DAYS_AT_ONCE: usize = 2;

/// Files of one day that are merged together.
type Group = Vec<Arc<DataFile>>;

pub(super) struct Compaction<'a> {
    pub table: &'a Table,
    pub encoding: Encoding,
    /// Drops rows that the table's owner has no use for.
    pub filter: Option<RowFilter>,
}

/// The names of the files that were replaced, and of those that replaced them.
#[derive(Debug, Default)]
pub(super) struct Merged {
    pub old: Vec<String>,
    pub new: Vec<String>,
}

impl Compaction<'_> {
    /// Compacts every day, or those from `first_day` on. Files of different origins are kept apart.
    pub(super) async fn run(&self, first_day: Option<Day>, dry_run: bool, done: &mut Maintained) -> Result<Merged> {
        let (mut days, mut merged) = (BTreeMap::<_, Group>::new(), Merged::default());
        for file in self.table.latest().await?.files().filter(|file| file.day >= first_day) {
            days.entry((file.day, file.origin())).or_default().push(file.clone());
        }
        let groups: Vec<Group> =
            days.values().map(|files| self.choose(files)).filter(|group| !group.is_empty()).collect();
        for groups in groups.chunks(DAYS_PER_COMMIT) {
            let written = if dry_run { Some(self.estimate(groups)) } else { self.merge(groups, &mut merged).await? };
            if let Some(written) = written {
                done.files_merged += groups.iter().map(|group| group.len() as u64).sum::<u64>();
                done.files_written += written;
            }
        }
        Ok(merged)
    }

    fn choose(&self, files: &Group) -> Group {
        let tag = if self.table.name() == schema::TABLE { INDEXED_TAG } else { COMPACT_TAG };
        let describe = |file: &Arc<DataFile>| Candidate { size: file.size(), is_compact: file.has_tag(tag) };
        let candidates: Vec<Candidate> = files.iter().map(describe).collect();
        plan::choose(&candidates, self.encoding.target_file_size)
            .into_iter()
            .map(|index| files[index].clone())
            .collect()
    }

    /// About how many files merging would write.
    fn estimate(&self, groups: &[Group]) -> u64 {
        let sizes = groups.iter().map(|group| group.iter().map(|file| file.size()).sum::<u64>());
        sizes.map(|size| size.div_ceil(self.encoding.target_file_size.max(1))).sum()
    }

    /// Returns how many files it wrote, or `None` if another process replaced one of the old ones first.
    async fn merge(&self, groups: &[Group], merged: &mut Merged) -> Result<Option<u64>> {
        let table = self.table;
        let transaction = table.begin().await?;
        let mut change =
            Change { remove: groups.concat(), rearranges: self.filter.is_none(), ..Change::new("OPTIMIZE") };
        if !transaction.applies(&change)? {
            return Ok(None);
        }
        let keep = self.filter.clone().unwrap_or_else(|| Arc::new(Ok));
        let rewrites: Vec<_> =
            groups.iter().map(|group| rewrite(table, group, self.encoding, None, keep.clone())).collect();
        let mut failure = None;
        for rewritten in stream::iter(rewrites).buffer_unordered(DAYS_AT_ONCE).collect::<Vec<_>>().await {
            match rewritten {
                Ok(files) => change.add.extend(files),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            table.discard(&change.add).await;
            return if table.was_replaced(&error, &change.remove).await? { Ok(None) } else { Err(error) };
        }
        let new: Vec<String> = change.add.iter().map(|file| file.name.clone()).collect();
        if transaction.commit(change).await?.is_none() {
            return Ok(None);
        }
        merged.old.extend(groups.iter().flatten().map(|file| file.name.clone()));
        merged.new.extend_from_slice(&new);
        Ok(Some(new.len() as u64))
    }
}
