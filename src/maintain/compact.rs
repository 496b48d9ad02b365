//! Merging small files into sorted, well-compressed ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{Date32Type, Int64Type};
use futures::{StreamExt, stream};

use super::{Maintained, plan};
use crate::account::ACTIVE_KEYS;
use crate::error::{ErrorKind, Result};
use crate::log::Log;
use crate::table::{Change, DataFile, Table};
use crate::write::{Encoding, rewrite};

const DAYS_PER_COMMIT: usize = 8;
/// Each takes a third of the memory budget.
const DAYS_AT_ONCE: usize = 2;

/// Compacts every day from `first_day` on.
pub(super) async fn compact(
    log: &Log,
    table: &Table,
    first_day: i32,
    dry_run: bool,
    done: &mut Maintained,
) -> Result<()> {
    let target = log.settings().maintain.target_file_size.as_u64();
    let mut days: BTreeMap<Option<i32>, Vec<Arc<DataFile>>> = BTreeMap::new();
    for file in table.latest().await?.files().filter(|file| file.day.is_none_or(|day| day >= first_day)) {
        days.entry(file.day).or_default().push(file.clone());
    }
    let choose = |files: Vec<Arc<DataFile>>| {
        let sizes: Vec<_> = files.iter().map(|file| (file.size(), file.summary.compact)).collect();
        plan::choose(&sizes, target).into_iter().map(|index| files[index].clone()).collect::<Vec<_>>()
    };
    let groups: Vec<Vec<Arc<DataFile>>> = days.into_values().map(choose).filter(|group| !group.is_empty()).collect();
    for groups in groups.chunks(DAYS_PER_COMMIT) {
        let merged = groups.iter().map(|group| group.len() as u64).sum::<u64>();
        let written = match dry_run {
            true => Some(
                groups
                    .iter()
                    .map(|group| group.iter().map(|file| file.size()).sum::<u64>().div_ceil(target.max(1)))
                    .sum(),
            ),
            false => merge(table, groups, Encoding::compact(log.settings())).await?,
        };
        if let Some(written) = written {
            done.files_merged += merged;
            done.files_written += written;
        }
    }
    Ok(())
}

/// Returns how many files it wrote, or `None` if another process replaced one of the old ones first.
async fn merge(table: &Table, groups: &[Vec<Arc<DataFile>>], encoding: Encoding) -> Result<Option<u64>> {
    let transaction = table.begin().await?;
    let mut change = Change { operation: "OPTIMIZE", remove: groups.concat(), rearranges: true, ..Change::default() };
    if !transaction.applies(&change)? {
        return Ok(None);
    }
    let keys = (table.definition().name == ACTIVE_KEYS.name).then(Arc::<Mutex<SeenKeys>>::default);
    change.rearranges = keys.is_none();
    let keep = move |batch| match &keys {
        Some(keys) => keys.lock().expect("no panic happens under this lock").drop_repeats(&batch),
        None => Ok(batch),
    };
    let rewrites: Vec<_> = groups.iter().map(|group| rewrite(table, group, encoding, None, keep.clone())).collect();
    let mut failure = None;
    for rewritten in stream::iter(rewrites).buffer_unordered(DAYS_AT_ONCE).collect::<Vec<_>>().await {
        rewritten.map_or_else(|error| failure = Some(error), |files| change.add.extend(files));
    }
    if let Some(error) = failure {
        table.discard(&change.add).await;
        let snapshot = table.latest().await?;
        let overtaken =
            error.kind() == ErrorKind::NotFound && change.remove.iter().any(|file| !snapshot.is_live(&file.name));
        return if overtaken { Ok(None) } else { Err(error) };
    }
    Ok(transaction.commit(&change).await?.map(|_| change.add.len() as u64))
}

/// For each active key, paid or free, the earliest day that it has been kept for.
#[derive(Default)]
struct SeenKeys(HashMap<(i64, i64, bool), i32>);

impl SeenKeys {
    /// Past this many, repeats of further keys are kept. They take space but never count.
    const MAX: usize = 3 << 20;

    fn drop_repeats(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |name| batch.column_by_name(name).expect("active_keys has this column");
        let (high, low) =
            (column("key_high").as_primitive::<Int64Type>(), column("key_low").as_primitive::<Int64Type>());
        let (free, days) = (column("free").as_boolean(), column("measured_date").as_primitive::<Date32Type>());
        let is_news = |row: usize| {
            let (key, day) = ((high.value(row), low.value(row), free.value(row)), days.value(row));
            let is_news = self.0.get(&key).is_none_or(|kept| day < *kept);
            if is_news && self.0.len() < Self::MAX {
                self.0.insert(key, day);
            }
            Some(is_news)
        };
        Ok(arrow::compute::filter_record_batch(batch, &(0..batch.num_rows()).map(is_news).collect::<BooleanArray>())?)
    }
}
