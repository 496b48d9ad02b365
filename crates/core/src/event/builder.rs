//! Turns events into Arrow record batches.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, Int64Builder, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::catalogue::{self, Severity, Status};
use super::schema::{self, COUNT_COLUMNS, TEXT_COLUMNS};
use crate::json::{Scanner, Value};
use crate::time::Timestamp;

type Text<'a> = Option<Cow<'a, str>>;

/// One event on its way into a batch, borrowing from the input where it can.
/// `metrics`, `attributes` and `extra` hold valid JSON.
#[derive(Debug, Default, Clone)]
pub struct Row<'a> {
    pub occurred_at: Timestamp,
    pub event_type: Cow<'a, str>,
    pub severity: Option<Severity>,
    pub resource_type: Text<'a>,
    pub resource_id: Text<'a>,
    pub resource_name: Text<'a>,
    pub run_id: Text<'a>,
    pub status: Option<Status>,
    pub error_message: Text<'a>,
    pub metrics: Text<'a>,
    pub attributes: Text<'a>,
    pub event_id: Text<'a>,
    pub destination_id: Text<'a>,
    pub triggered_by: Text<'a>,
    pub author: Text<'a>,
    pub message: Text<'a>,
    pub source: Text<'a>,
    pub source_event: Text<'a>,
    pub extra: Text<'a>,
    /// The values of [`COUNT_COLUMNS`], which `ingest` reads from `metrics`.
    pub counts: [Option<i64>; COUNT_COLUMNS.len()],
    /// Whether `event_id` is a digest of the content, so that a second identical record is a separate event.
    pub id_may_repeat: bool,
    /// When an exporter copied the record. Records that differ only in this time are one event.
    pub synced: Text<'a>,
    /// Whether the event describes its resource and should be skipped if the last description was the same.
    pub only_if_changed: bool,
}

impl Row<'_> {
    /// The values of [`TEXT_COLUMNS`], with the catalogue's defaults filled in.
    #[inline(always)]
    pub(crate) fn texts(&self) -> [Option<&str>; TEXT_COLUMNS.len()] {
        let (severity, status) = catalogue::with_defaults(&self.event_type, self.severity, self.status);
        [
            Some(&self.event_type),
            Some(severity.as_str()),
            self.resource_type.as_deref(),
            self.resource_id.as_deref(),
            self.resource_name.as_deref(),
            self.run_id.as_deref(),
            status.map(Status::as_str),
            self.error_message.as_deref(),
            self.metrics.as_deref(),
            self.attributes.as_deref(),
            self.event_id.as_deref(),
            self.destination_id.as_deref(),
            self.triggered_by.as_deref(),
            self.author.as_deref(),
            self.message.as_deref(),
            self.source.as_deref(),
            self.source_event.as_deref(),
            self.extra.as_deref(),
        ]
    }

    /// The approximate memory that the row uses.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.texts().into_iter().flatten().map(str::len).sum::<usize>()
    }
}

/// The members of an event's metrics that [`COUNT_COLUMNS`] copy.
#[inline]
pub(crate) fn counts_in(metrics: Option<&str>) -> [Option<Value<'_>>; COUNT_COLUMNS.len()] {
    let mut counts = [None; COUNT_COLUMNS.len()];
    if let Some(metrics) = metrics {
        // Metrics that are not an object have no counts.
        let _ = Scanner::new(metrics).object(|key, value| {
            if let Some(index) = schema::count_column(key) {
                counts[index] = Some(value);
            }
        });
    }
    counts
}

/// Builds batches of [`schema::input_schema`]. Reuse the builder: it sizes its buffers from the previous batch.
#[derive(Default)]
pub(crate) struct BatchBuilder {
    times: Vec<i64>,
    texts: [TextColumn; TEXT_COLUMNS.len()],
    counts: [Int64Builder; COUNT_COLUMNS.len()],
}

impl BatchBuilder {
    pub(crate) fn len(&self) -> usize {
        self.times.len()
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.texts.iter().map(|column| column.text.len()).sum()
    }

    #[inline]
    pub(crate) fn push(&mut self, row: &Row<'_>) {
        self.start(row.occurred_at, row.counts);
        for (column, text) in row.texts().into_iter().enumerate() {
            if let Some(text) = text {
                self.set(column, text);
            }
        }
    }

    /// Adds an event whose text columns are NULL until [`Self::set`]. The caller must set its type and severity.
    #[inline(always)]
    pub(crate) fn start(&mut self, occurred_at: Timestamp, counts: [Option<i64>; COUNT_COLUMNS.len()]) {
        self.times.push(occurred_at.micros());
        for (column, count) in self.counts.iter_mut().zip(counts) {
            column.append_option(count);
        }
    }

    /// Sets one of the last event's [`TEXT_COLUMNS`]. Each column may be set only once.
    #[inline(always)]
    pub(crate) fn set(&mut self, column: usize, text: &str) {
        self.texts[column].set(self.times.len() - 1, text);
    }

    pub(crate) fn finish(&mut self) -> RecordBatch {
        let rows = self.len();
        let times = std::mem::replace(&mut self.times, Vec::with_capacity(with_headroom(rows)));
        let mut all_null = None;
        let mut columns: Vec<ArrayRef> = vec![Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"))];
        for column in &mut self.texts {
            if column.ends.is_empty() {
                columns.push(all_null.get_or_insert_with(|| Arc::new(StringArray::new_null(rows)) as ArrayRef).clone());
            } else {
                columns.push(Arc::new(column.finish(rows)));
            }
        }
        for column in &mut self.counts {
            columns.push(Arc::new(column.finish()));
            *column = Int64Builder::with_capacity(with_headroom(rows));
        }
        RecordBatch::try_new(schema::input_schema(), columns).expect("the columns follow the schema")
    }
}

fn with_headroom(size: usize) -> usize {
    size + size / 16
}

/// A string column builder that, unlike Arrow's, does no work for a NULL. Most columns of most events are NULL.
#[derive(Default)]
struct TextColumn {
    text: String,
    /// Arrow's offsets, up to the last row that has a value.
    ends: Vec<i32>,
    /// The rows that are NULL.
    gaps: Vec<std::ops::Range<usize>>,
}

impl TextColumn {
    #[inline(always)]
    fn set(&mut self, row: usize, text: &str) {
        if self.ends.len() != row + 1 {
            self.fill_to(row);
        }
        self.text.push_str(text);
        self.ends.push(self.text.len() as i32);
    }

    fn fill_to(&mut self, row: usize) {
        let filled = self.ends.len().saturating_sub(1);
        if filled < row {
            self.gaps.push(filled..row);
        }
        self.ends.resize(row + 1, self.text.len() as i32);
    }

    #[allow(unsafe_code)]
    fn finish(&mut self, rows: usize) -> StringArray {
        self.fill_to(rows);
        assert!(i32::try_from(self.text.len()).is_ok(), "a batch holds less than 2 GiB of text");
        let nulls = (!self.gaps.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            for gap in self.gaps.drain(..) {
                valid.append_n(gap.start - valid.len(), true);
                valid.append_n(gap.len(), false);
            }
            valid.append_n(rows - valid.len(), true);
            NullBuffer::new(valid.finish())
        });
        let next_text = String::with_capacity(with_headroom(self.text.len()));
        let text = std::mem::replace(&mut self.text, next_text);
        let ends = std::mem::replace(&mut self.ends, Vec::with_capacity(with_headroom(rows) + 1));
        // SAFETY: the bytes are a `String`, and each offset was its length after a whole `str` was
        // pushed. Checking that again would cost a tenth of an append.
        unsafe { StringArray::new_unchecked(OffsetBuffer::new(ends.into()), text.into_bytes().into(), nulls) }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Array;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn text_column_agrees_with_arrows_builder() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut column = TextColumn::default();
        for _ in 0..500 {
            let choices = [None, None, Some(""), Some("a"), Some("注文 → x")];
            let values: Vec<_> = (0..rng.random_range(0..20)).map(|_| *choices.choose(&mut rng).unwrap()).collect();
            values.iter().enumerate().filter_map(|(row, v)| Some((row, (*v)?))).for_each(|(row, v)| column.set(row, v));
            let array = column.finish(values.len());
            array.to_data().validate_full().unwrap();
            assert_eq!(array, StringArray::from(values));
        }
    }
}
