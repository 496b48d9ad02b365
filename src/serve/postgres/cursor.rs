//! A query's result, handed over a row at a time.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use pgwire::api::Type;
use runlog_core::error::{Error, Result};
use tokio::sync::OwnedSemaphorePermit;

use super::query::Column;
use super::refusal::unsupported;
use super::request::{Formats, Source};

/// A query as a connection keeps it. Its plan is in the process that described it.
#[derive(Debug)]
pub(super) struct PreparedQuery {
    pub source: Arc<Source>,
    pub parameters: Vec<Type>,
    pub columns: Vec<Column>,
    pub _kept: OwnedSemaphorePermit,
}

pub(super) struct Cursor {
    pub query: Arc<PreparedQuery>,
    parts: BoxStream<'static, Result<Bytes>>,
    /// Each row comes once in each of these.
    formats: Vec<Formats>,
    /// The rows in hand.
    part: Bytes,
    /// A client that goes on after an error must not take it for the end.
    failure: Option<Error>,
}

impl Cursor {
    pub(super) fn new(
        query: Arc<PreparedQuery>,
        parts: BoxStream<'static, Result<Bytes>>,
        formats: Vec<Formats>,
    ) -> Self {
        Self { query, parts: Box::pin(futures::StreamExt::fuse(parts)), formats, part: Bytes::new(), failure: None }
    }

    /// Whether there is another row, which is then in hand.
    async fn has_row(&mut self) -> Result<bool> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.part.is_empty() {
            // The next part may be waiting for the memory that this one counts for.
            self.part = Bytes::new();
            let part = self.parts.try_next().await.inspect_err(|error| self.failure = Some(error.clone()))?;
            self.part = part.unwrap_or_default();
        }
        Ok(!self.part.is_empty())
    }

    /// Passes over a row. False at the end.
    pub(super) async fn skip(&mut self) -> Result<bool> {
        let has_row = self.has_row().await?;
        if has_row {
            for _ in &self.formats {
                let length = self.part.get_u32() as usize;
                self.part.advance(length);
            }
        }
        Ok(has_row)
    }

    /// Each value of the next row, after its length.
    pub(super) async fn next(&mut self, wanted: &Formats) -> Result<Option<BytesMut>> {
        if !self.has_row().await? {
            return Ok(None);
        }
        let mut row = BytesMut::new();
        if self.formats == std::slice::from_ref(wanted) {
            let mut rest = &self.part[..];
            let length = rest.get_u32() as usize;
            row.extend_from_slice(&rest[..length]);
        } else {
            self.pick_values(wanted, &mut row)?;
        }
        self.skip().await?;
        Ok(Some(row))
    }

    /// Takes each value of the row in hand from a copy of the row that has it in the format wanted.
    fn pick_values(&self, wanted: &Formats, row: &mut BytesMut) -> Result<()> {
        let (mut rest, mut copies) = (&self.part[..], Vec::with_capacity(self.formats.len()));
        for _ in &self.formats {
            let length = rest.get_u32() as usize;
            copies.push(&rest[..length]);
            rest.advance(length);
        }
        for column in 0..self.query.columns.len() {
            let mut picked = None;
            for (copy, formats) in copies.iter_mut().zip(&self.formats) {
                // The length of NULL is -1.
                let length = 4 + usize::try_from((&copy[..]).get_i32()).unwrap_or(0);
                let value = copy.split_off(..length);
                if formats.is_binary(column) == wanted.is_binary(column) {
                    picked = value;
                }
            }
            row.extend_from_slice(picked.ok_or_else(|| unsupported("fetching in a format other than the portal's"))?);
        }
        Ok(())
    }
}
