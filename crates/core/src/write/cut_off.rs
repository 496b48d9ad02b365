//! Events that were stored from the last row of an input table while that row was still being written. Such a truncated
//! row looks complete. The append that reads the finished row deletes the event again. No I/O.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;

use super::ids::{self, EventKey};
use crate::error::Result;
use crate::event::schema::TEXT_COLUMNS;
use crate::table::DataFile;
use crate::time::{Span, Timestamp};

/// The events to delete. Each entry deletes one stored event, even if several are identical.
#[derive(Debug, Default)]
pub(super) struct CutOffEvents {
    events: Vec<(Timestamp, EventKey)>,
}

fn times(batch: &RecordBatch) -> impl Iterator<Item = Timestamp> {
    batch["occurred_at"].as_primitive::<TimestampMicrosecondType>().values().iter().copied().map(Timestamp::from_micros)
}

fn content(batch: &RecordBatch, row: usize, at: Timestamp) -> EventKey {
    let texts = TEXT_COLUMNS.map(|column| batch[column].as_string::<i32>());
    ids::key(at.micros(), "", texts.map(|texts| if texts.is_valid(row) { texts.value(row) } else { "" }))
}

impl CutOffEvents {
    pub(super) fn add(&mut self, batch: &RecordBatch) {
        self.events.extend(times(batch).enumerate().map(|(row, at)| (at, content(batch, row, at))));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn may_be_in(&self, file: &DataFile) -> bool {
        let span = file.span("occurred_at");
        self.events.iter().any(|(at, _)| span.is_none_or(|span| span.overlaps(Span::instant(*at))))
    }

    /// Moves the entries that match a row of `batch` to `found`, and returns the batch without those rows. The batch
    /// must have every column.
    pub(super) fn take_from(&mut self, batch: RecordBatch, found: &mut Self) -> Result<RecordBatch> {
        let mut keep = Vec::with_capacity(batch.num_rows());
        for (row, at) in times(&batch).enumerate() {
            let position = self.events.iter().position(|(time, key)| *time == at && *key == content(&batch, row, at));
            found.events.extend(position.map(|position| self.events.swap_remove(position)));
            keep.push(position.is_none());
        }
        Ok(arrow::compute::filter_record_batch(&batch, &BooleanArray::from(keep))?)
    }
}
