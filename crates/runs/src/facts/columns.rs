//! Helpers that read the cells of a batch, and build a batch from rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use runlog_core::ingest::is_null_marker;
use runlog_core::time::Timestamp;

use super::environment;
use super::key::ResourceRef;

// Each of these looks its column up once, and returns a function from a row to its cell.

pub(crate) fn texts<'a>(batch: &'a RecordBatch, name: &str) -> impl Fn(usize) -> Option<&'a str> + use<'a> {
    let array = batch[name].as_string::<i32>();
    move |row| array.is_valid(row).then(|| array.value(row))
}

pub(crate) fn numbers<'a>(batch: &'a RecordBatch, name: &str) -> impl Fn(usize) -> Option<i64> + use<'a> {
    let array = batch[name].as_primitive::<Int64Type>();
    move |row| array.is_valid(row).then(|| array.value(row))
}

pub(crate) fn times<'a>(batch: &'a RecordBatch, name: &str) -> impl Fn(usize) -> Option<Timestamp> + use<'a> {
    let array = batch[name].as_primitive::<TimestampMicrosecondType>();
    move |row| array.is_valid(row).then(|| Timestamp::from_micros(array.value(row)))
}

pub(crate) fn flags<'a>(batch: &'a RecordBatch, name: &str) -> impl Fn(usize) -> bool + use<'a> {
    let array = batch[name].as_boolean();
    move |row| array.is_valid(row) && array.value(row)
}

/// Reads the events' run ids. A stored id can be empty or a null marker such as `\N`, and both count as no id.
pub(crate) fn run_ids<'a>(batch: &'a RecordBatch) -> impl Fn(usize) -> Option<&'a str> + use<'a> {
    let run_id = texts(batch, "run_id");
    move |row| run_id(row).filter(|id| !id.is_empty() && !is_null_marker(id.as_bytes()))
}

/// A batch without the column `environment` is read as production's.
pub(crate) fn resources<'a>(batch: &'a RecordBatch) -> impl Fn(usize) -> ResourceRef<'a> + use<'a> {
    let (destination, kind, id) =
        (texts(batch, "destination_id"), texts(batch, "resource_type"), texts(batch, "resource_id"));
    let environment = batch.column_by_name(environment::KEY).map(|_| texts(batch, environment::KEY));
    move |row| ResourceRef {
        destination: destination(row),
        kind: kind(row),
        id: id(row),
        environment: environment.as_ref().and_then(|name| name(row)),
    }
}

/// Makes a batch from rows, a column at a time. Every column may hold NULLs.
pub(crate) struct BatchBuilder<'a, T> {
    rows: &'a [T],
    columns: Vec<(&'static str, ArrayRef)>,
}

impl<'a, T> BatchBuilder<'a, T> {
    pub(crate) fn new(rows: &'a [T]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    fn with(mut self, name: &'static str, array: impl Array + 'static) -> Self {
        self.columns.push((name, Arc::new(array)));
        self
    }

    pub(crate) fn text<S: AsRef<str>>(self, name: &'static str, cell: impl Fn(&'a T) -> Option<S>) -> Self {
        let array: StringArray = self.rows.iter().map(cell).collect();
        self.with(name, array)
    }

    pub(crate) fn number(self, name: &'static str, cell: impl Fn(&T) -> Option<i64>) -> Self {
        let array: Int64Array = self.rows.iter().map(cell).collect();
        self.with(name, array)
    }

    pub(crate) fn time(self, name: &'static str, cell: impl Fn(&T) -> Option<Timestamp>) -> Self {
        let array: TimestampMicrosecondArray = self.rows.iter().map(|row| cell(row).map(Timestamp::micros)).collect();
        self.with(name, array.with_timezone("UTC"))
    }

    pub(crate) fn flag(self, name: &'static str, cell: impl Fn(&T) -> bool) -> Self {
        let array: BooleanArray = self.rows.iter().map(|row| Some(cell(row))).collect();
        self.with(name, array)
    }

    pub(crate) fn finish(self) -> RecordBatch {
        let columns = self.columns.into_iter().map(|(name, array)| (name, array, true));
        RecordBatch::try_from_iter_with_nullable(columns).expect("the columns have one length")
    }
}
