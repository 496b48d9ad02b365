//! Deduplication of rows from Fivetran's LOG table. The rows name no destination themselves, so a copy that was given a
//! destination is the same event as a copy without one. Only the copy with the destination is kept. No I/O.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::HashSet;

use super::ids::{self, EventKey, Ids};
use crate::error::Result;

/// The columns that must match, besides the id, for a tenant's copy to replace a stored row.
const CONTENT: [&str; 6] = ["event_type", "severity", "resource_id", "run_id", "source_event", "attributes"];

struct FivetranLogRow<'a> {
    position: usize,
    time: i64,
    /// The event id without the suffix (`-2`, `-3`, ...) that numbers identical rows.
    id: &'a str,
    number: u32,
    destination: Option<&'a str>,
}

impl FivetranLogRow<'_> {
    /// The keys of this row and of the identical rows numbered before it, in `destination`, up to the first key that
    /// `ids` lacks. Stored numbers may also count rows of other times, so a stored `ID-7` can be this append's `ID`.
    fn keys(&self, destination: Option<&str>, ids: &Ids) -> Vec<EventKey> {
        let key = |number| match number {
            1 => ids::key(self.time, self.id, destination),
            _ => ids::key(self.time, &format!("{}-{number}", self.id), destination),
        };
        (1..=self.number).map(key).take_while(|key| ids.contains(*key)).collect()
    }

    fn content(&self, batch: &RecordBatch) -> EventKey {
        let cells = CONTENT.map(|column| cell(batch[column].as_string(), self.position).unwrap_or(""));
        ids::key(self.time, self.id, cells)
    }
}

fn cell(texts: &StringArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

fn rows_in(batch: &RecordBatch) -> impl Iterator<Item = FivetranLogRow<'_>> {
    let [ids, sources, destinations] =
        ["event_id", "source", "destination_id"].map(|name| batch[name].as_string::<i32>());
    let times = batch["occurred_at"].as_primitive::<TimestampMicrosecondType>();
    let rows = if ids.null_count() == ids.len() { 0 } else { ids.len() };
    (0..rows).filter_map(move |position| {
        let id = cell(ids, position).filter(|_| cell(sources, position) == Some("fivetran"))?;
        let numbered = id.split_once('-').and_then(|(id, number)| Some((id, number.parse().ok()?)));
        let (id, number) = numbered.filter(|(id, _)| id.len() == 32).unwrap_or((id, 1));
        Some(FivetranLogRow {
            position,
            time: times.value(position),
            id,
            number,
            destination: cell(destinations, position),
        })
    })
}

/// A summary of the Fivetran LOG rows in one append.
#[derive(Debug, Clone, Default)]
pub(super) struct FivetranLogRows {
    /// The content digests of the rows that have a destination.
    with_destination: HashSet<EventKey>,
    any_without_destination: bool,
}

impl FivetranLogRows {
    pub(super) fn add(&mut self, batch: &RecordBatch) {
        for row in rows_in(batch) {
            if row.destination.is_some() {
                self.with_destination.insert(row.content(batch));
            } else {
                self.any_without_destination = true;
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.with_destination.is_empty() && !self.any_without_destination
    }

    /// Whether the append may hold both copies of a row.
    pub(super) fn is_mixed(&self) -> bool {
        !self.with_destination.is_empty() && self.any_without_destination
    }

    /// The columns to read of the stored events that the append is compared with.
    pub(super) fn columns(&self) -> Vec<&'static str> {
        let mut columns = ids::COLUMNS.to_vec();
        columns.extend((!self.is_empty()).then_some("source"));
        columns.extend(CONTENT.into_iter().filter(|_| !self.with_destination.is_empty()));
        columns
    }

    /// The keys of the append's rows that lack a destination, and that the stored `batch` has with one.
    pub(super) fn stored_with_destination(&self, batch: &RecordBatch, ids: &Ids) -> Vec<EventKey> {
        if !self.any_without_destination {
            return Vec::new();
        }
        rows_in(batch).filter(|row| row.destination.is_some()).flat_map(|row| row.keys(None, ids)).collect()
    }

    /// The keys of the append's rows that the stored `batch` has under a higher number.
    pub(super) fn renumbered_in(&self, batch: &RecordBatch, ids: &Ids) -> Vec<EventKey> {
        if self.is_empty() {
            return Vec::new();
        }
        rows_in(batch).filter(|row| row.number > 1).flat_map(|row| row.keys(row.destination, ids)).collect()
    }

    /// The positions of the rows in the stored `batch` that lack a destination, and that the append has with one.
    pub(super) fn replaced_in(&self, batch: &RecordBatch) -> Vec<usize> {
        if self.with_destination.is_empty() {
            return Vec::new();
        }
        let is_replaced =
            |row: &FivetranLogRow<'_>| row.destination.is_none() && self.with_destination.contains(&row.content(batch));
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
