//! Finding stored runs, and writing their files again without those that have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::{HashMap, HashSet};
use runlog_core::error::Result;
use runlog_core::store::CONCURRENCY;
use runlog_core::table::{DataFile, Fetched, Snapshot, Table};
use runlog_core::time::Day;

use super::files::{FILE_ROWS, RunsWriter};
use crate::model::run::{self, Run};

/// A run, and where it is stored.
#[derive(Debug)]
pub(super) struct StoredRun {
    pub run: Run,
    pub row: RowLocation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowLocation {
    file: usize,
    index: usize,
}

type Matcher<'a> = dyn Fn(&RecordBatch) -> Vec<bool> + Send + Sync + 'a;

/// One search through the files, which can be widened to more of them.
pub(super) struct Search<'a> {
    columns: &'static [&'static str],
    matches: Box<Matcher<'a>>,
    searched: HashSet<usize>,
}

impl<'a> Search<'a> {
    /// `matches` is given batches of `columns`, and says which rows are wanted.
    pub(crate) fn new(
        columns: &'static [&'static str],
        matches: impl Fn(&RecordBatch) -> Vec<bool> + Send + Sync + 'a,
    ) -> Self {
        Self { columns, matches: Box::new(matches), searched: HashSet::new() }
    }
}

/// The files of one version of `runs`. Each is fetched at most once.
pub(super) struct Lookup<'a> {
    table: &'a Table,
    files: Vec<Arc<DataFile>>,
    fetched: HashMap<usize, Fetched>,
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(table: &'a Table, snapshot: &Snapshot) -> Self {
        Self { table, files: snapshot.files().cloned().collect(), fetched: HashMap::new() }
    }

    async fn fetch(&mut self, wanted: &[usize]) -> Result<()> {
        let (table, files) = (self.table, &self.files);
        let missing: Vec<usize> = wanted.iter().copied().filter(|file| !self.fetched.contains_key(file)).collect();
        let fetches =
            stream::iter(missing).map(|file| async move { table.fetch(&files[file]).await.map(|bytes| (file, bytes)) });
        let fetched: Vec<_> = fetches.buffer_unordered(CONCURRENCY).boxed().try_collect().await?;
        self.fetched.extend(fetched);
        Ok(())
    }

    /// The matching runs in the files that `includes` picks, skipping files that this search has already covered.
    pub(crate) async fn find(
        &mut self,
        search: &mut Search<'_>,
        includes: impl Fn(&DataFile) -> bool,
    ) -> Result<Vec<StoredRun>> {
        let is_new = |file: &usize| !search.searched.contains(file) && includes(&self.files[*file]);
        let files: Vec<usize> = (0..self.files.len()).filter(is_new).collect();
        search.searched.extend(&files);
        self.fetch(&files).await?;
        let mut found = Vec::new();
        for file in files {
            let indexes = self.fetched[&file].find(search.columns, &search.matches)?;
            let batches = self.fetched[&file].take(None, &indexes)?;
            let runs = batches.iter().flat_map(run::from_batch).zip(indexes);
            found.extend(runs.map(|(run, index)| StoredRun { run, row: RowLocation { file, index } }));
        }
        Ok(found)
    }

    /// Writes new files without the `removed` rows and with the `added` runs, and returns the files that are unchanged.
    /// With `merges`, small files are merged too.
    pub(super) async fn rewrite(
        mut self,
        removed: &HashSet<RowLocation>,
        added: Vec<Run>,
        merges: bool,
        output: &mut RunsWriter,
    ) -> Result<Vec<Arc<DataFile>>> {
        let changed: HashSet<usize> = removed.iter().map(|row| row.file).collect();
        let mut days: BTreeMap<Option<Day>, (Vec<usize>, Vec<Run>)> = BTreeMap::new();
        for (index, file) in self.files.iter().enumerate() {
            let (files, _) = days.entry(file.day).or_default();
            files.push(index);
        }
        for run in added {
            let (_, runs) = days.entry(run.day()).or_default();
            runs.push(run);
        }
        let (today, mut kept) = (self.table.now().day(), Vec::new());
        for (day, (files, runs)) in days {
            let (mut replaced, mut others): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|file| changed.contains(file));
            if merges {
                self.choose_merges(&mut replaced, &mut others, runs.len(), day.is_some_and(|day| day >= today));
            }
            kept.extend(others.into_iter().map(|file| self.files[file].clone()));
            if replaced.is_empty() && runs.is_empty() {
                continue;
            }
            self.fetch(&replaced).await?;
            let mut batches = Vec::new();
            for file in replaced {
                let indexes =
                    (0..self.rows(file)).filter(|index| !removed.contains(&RowLocation { file, index: *index }));
                batches.extend(self.fetched[&file].take(None, &Vec::from_iter(indexes))?);
            }
            batches.push(run::to_batch(&runs));
            output.write(day, batches).await?;
        }
        Ok(kept)
    }

    fn rows(&self, file: usize) -> usize {
        self.files[file].stats.rows as usize
    }

    /// Moves small files of one day from `others` to `replaced`. While a day is still growing, a file
    /// waits until half as many rows would join it, so that each row is rewritten only a few times.
    fn choose_merges(&self, replaced: &mut Vec<usize>, others: &mut Vec<usize>, added: usize, is_growing: bool) {
        let mut rows = added + replaced.iter().map(|file| self.rows(*file)).sum::<usize>();
        let is_small = |file: &usize| self.rows(*file) < FILE_ROWS / 2;
        if rows == 0 && (is_growing || others.iter().filter(|file| is_small(file)).count() < 2) {
            return;
        }
        others.sort_by_key(|file| std::cmp::Reverse(self.rows(*file)));
        while let Some(file) = others.pop_if(|file| is_small(file) && (!is_growing || self.rows(*file) <= 2 * rows)) {
            rows += self.rows(file);
            replaced.push(file);
        }
    }
}
