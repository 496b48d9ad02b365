//! Dropping the recordings of an active key that can no longer change any count.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{Date32Type, Int64Type};

use super::tables::ACTIVE_KEYS;
use crate::error::Result;
use crate::table::Table;
use crate::task::lock;
use crate::time::Day;
use crate::write::RowFilter;

/// The most keys that one rewrite tracks. Repeats of further keys are kept, which costs space but changes no count.
const MAX_KEYS: usize = 3 << 20;

/// A filter that drops redundant rows during one rewrite of `table`, or `None` if the table cannot have any.
pub fn redundant_rows_filter(table: &Table) -> Option<RowFilter> {
    if table.name() != ACTIVE_KEYS.name {
        return None;
    }
    let earliest = Mutex::default();
    Some(Arc::new(move |batch| drop_repeats(&batch, &mut lock(&earliest))))
}

#[derive(PartialEq, Eq, Hash)]
struct ActiveKey {
    high: i64,
    low: i64,
    free: bool,
}

/// Keeps a row only if its day is before the earliest day kept so far for its key, which `earliest` tracks.
fn drop_repeats(batch: &RecordBatch, earliest: &mut HashMap<ActiveKey, Day>) -> Result<RecordBatch> {
    let (high, low) = (batch["key_high"].as_primitive::<Int64Type>(), batch["key_low"].as_primitive::<Int64Type>());
    let (free, days) = (batch["free"].as_boolean(), batch["measured_date"].as_primitive::<Date32Type>());
    let mut keep = Vec::with_capacity(batch.num_rows());
    for row in 0..batch.num_rows() {
        let key = ActiveKey { high: high.value(row), low: low.value(row), free: free.value(row) };
        let day = Day::from_number(days.value(row));
        let is_earliest = earliest.get(&key).is_none_or(|kept| day < *kept);
        if is_earliest && earliest.len() < MAX_KEYS {
            earliest.insert(key, day);
        }
        keep.push(is_earliest);
    }
    Ok(arrow::compute::filter_record_batch(batch, &BooleanArray::from(keep))?)
}
