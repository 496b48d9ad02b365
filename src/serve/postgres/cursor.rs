//! A query's result, handed over a row at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::BytesMut;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::query::Query;
use super::values::Cells;
use crate::error::Result;
use crate::query::postgres::TimeZone;

/// Which columns are sent as binary. A client gives a code for none, for all at once, or for each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Formats {
    pub codes: Vec<i16>,
}

impl Formats {
    pub(super) fn all(is_binary: bool) -> Self {
        Self { codes: vec![is_binary.into()] }
    }

    pub(super) fn is_binary(&self, position: usize) -> bool {
        self.codes.get(if self.codes.len() == 1 { 0 } else { position }) == Some(&1)
    }
}

pub(super) struct Cursor {
    pub query: Arc<Query>,
    batches: BoxStream<'static, Result<RecordBatch>>,
    /// The batch in hand, and its next row.
    batch: Option<(RecordBatch, usize)>,
    /// Its columns, as they were last asked for.
    ready: Option<(Formats, TimeZone, Vec<Cells>)>,
    /// A client that goes on after an error must not take it for the end.
    failure: Option<crate::error::Error>,
}

impl Cursor {
    pub(super) fn new(query: Arc<Query>, batches: BoxStream<'static, Result<RecordBatch>>) -> Self {
        Self { query, batches: Box::pin(futures::StreamExt::fuse(batches)), batch: None, ready: None, failure: None }
    }

    /// Each value of the next row, after its length.
    pub(super) async fn next(&mut self, formats: &Formats, zone: TimeZone) -> Result<Option<BytesMut>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        while self.batch.as_ref().is_none_or(|(batch, row)| *row == batch.num_rows()) {
            let batch = self.batches.try_next().await.inspect_err(|error| self.failure = Some(error.clone()))?;
            (self.batch, self.ready) = (batch.map(|batch| (batch, 0)), None);
            if self.batch.is_none() {
                return Ok(None);
            }
        }
        let (batch, row) = self.batch.as_mut().expect("the loop ends with one");
        if !self.ready.as_ref().is_some_and(|ready| (&ready.0, ready.1) == (formats, zone)) {
            let columns = batch.columns().iter().zip(&self.query.columns).enumerate();
            let cells =
                columns.map(|(at, (array, column))| Cells::new(array, &column.wire, formats.is_binary(at), zone));
            self.ready = Some((formats.clone(), zone, cells.collect::<Result<_>>()?));
        }
        let mut out = BytesMut::with_capacity(256);
        for cells in self.ready.iter().flat_map(|(.., columns)| columns) {
            cells.write(*row, &mut out)?;
        }
        *row += 1;
        Ok(Some(out))
    }
}
