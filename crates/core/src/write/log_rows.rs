//! Rows of Fivetran's LOG. They name no destination themselves, so a copy that has been given one is the same event as
//! a copy that has not, and only the one with the destination is kept. No I/O.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::HashSet;

use super::ids::{self, Ids, Key};
use crate::error::Result;

/// What a row says. A tenant's copy replaces a stored one only if it has all this too, and not just the id.
const CONTENT: [&str; 6] = ["event_type", "severity", "resource_id", "run_id", "source_event", "attributes"];

struct LogRow<'a> {
    position: usize,
    time: i64,
    /// Without the `-2` of the second of identical rows.
    id: &'a str,
    number: u32,
    destination: Option<&'a str>,
}

impl LogRow<'_> {
    /// The keys of this row and the identical ones before it, in this destination, as far as `ids` has them.
    /// Earlier releases also counted rows of other times, so their `ID-7` may be what is now `ID`.
    fn keys(&self, destination: Option<&str>, ids: &Ids) -> Vec<Key> {
        let key = |number| match number {
            1 => ids::key(self.time, self.id, destination),
            _ => ids::key(self.time, &format!("{}-{number}", self.id), destination),
        };
        (1..=self.number).map(key).take_while(|key| ids.contains(*key)).collect()
    }

    fn content(&self, batch: &RecordBatch) -> Key {
        let cells = CONTENT.map(|column| cell(batch[column].as_string(), self.position).unwrap_or(""));
        ids::key(self.time, self.id, cells)
    }
}

fn cell(texts: &StringArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

fn rows_in(batch: &RecordBatch) -> impl Iterator<Item = LogRow<'_>> {
    let [ids, sources, destinations] =
        ["event_id", "source", "destination_id"].map(|name| batch[name].as_string::<i32>());
    let times = batch["occurred_at"].as_primitive::<TimestampMicrosecondType>();
    let rows = if ids.null_count() == ids.len() { 0 } else { ids.len() };
    (0..rows).filter_map(move |position| {
        let id = cell(ids, position).filter(|_| cell(sources, position) == Some("fivetran"))?;
        let numbered = id.split_once('-').and_then(|(id, number)| Some((id, number.parse().ok()?)));
        let (id, number) = numbered.filter(|(id, _)| id.len() == 32).unwrap_or((id, 1));
        Some(LogRow { position, time: times.value(position), id, number, destination: cell(destinations, position) })
    })
}

/// Those of one append.
#[derive(Debug, Clone, Default)]
pub(super) struct LogRows {
    /// The content of those that have a destination.
    placed: HashSet<Key>,
    has_unplaced: bool,
}

impl LogRows {
    pub(super) fn add(&mut self, batch: &RecordBatch) {
        for row in rows_in(batch) {
            if row.destination.is_some() {
                self.placed.insert(row.content(batch));
            } else {
                self.has_unplaced = true;
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.placed.is_empty() && !self.has_unplaced
    }

    /// Whether the append may hold both copies of a row.
    pub(super) fn is_mixed(&self) -> bool {
        !self.placed.is_empty() && self.has_unplaced
    }

    /// The columns to read of the stored events that the append is compared with.
    pub(super) fn columns(&self) -> Vec<&'static str> {
        let mut columns = ids::COLUMNS.to_vec();
        columns.extend((!self.is_empty()).then_some("source"));
        columns.extend(CONTENT.into_iter().filter(|_| !self.placed.is_empty()));
        columns
    }

    /// The keys of our rows without a destination that this batch has with one.
    pub(super) fn placed_in(&self, batch: &RecordBatch, ids: &Ids) -> Vec<Key> {
        if !self.has_unplaced {
            return Vec::new();
        }
        rows_in(batch).filter(|row| row.destination.is_some()).flat_map(|row| row.keys(None, ids)).collect()
    }

    /// The keys of our rows that this batch has under a higher number.
    pub(super) fn renumbered_in(&self, batch: &RecordBatch, ids: &Ids) -> Vec<Key> {
        if self.is_empty() {
            return Vec::new();
        }
        rows_in(batch).filter(|row| row.number > 1).flat_map(|row| row.keys(row.destination, ids)).collect()
    }

    /// The positions of the rows that we have with a destination, and this batch without.
    pub(super) fn replaced_in(&self, batch: &RecordBatch) -> Vec<usize> {
        if self.placed.is_empty() {
            return Vec::new();
        }
        let is_replaced = |row: &LogRow<'_>| row.destination.is_none() && self.placed.contains(&row.content(batch));
        rows_in(batch).filter(is_replaced).map(|row| row.position).collect()
    }

    pub(super) fn without_replaced(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut keep = vec![true; batch.num_rows()];
        for position in self.replaced_in(batch) {
            keep[position] = false;
        }
        Ok(arrow::compute::filter_record_batch(batch, &BooleanArray::from(keep))?)
    }
}
