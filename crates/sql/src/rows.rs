//! A query's result.

use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::prelude::SessionContext;
use futures::{Stream, StreamExt, TryStreamExt};
use runlog_core::error::{Error, Result};
use serde::de::DeserializeOwned;

use crate::error::SqlError;
use crate::output::{Encoder, Format};

/// A stream of record batches. Dropping it stops the query. Text columns are Arrow's `Utf8View`.
#[warn(missing_docs)]
pub struct Rows {
    stream: SendableRecordBatchStream,
    /// `information_schema` plans views as it is read, which needs the session.
    _session: SessionContext,
}

#[warn(missing_docs)]
impl Rows {
    pub(crate) fn new(stream: SendableRecordBatchStream, session: SessionContext) -> Self {
        Self { stream, _session: session }
    }

    /// The result's columns.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }

    /// Like [`Self::schema`], with each instant in UTC, whatever zone a function gave it.
    #[doc(hidden)]
    pub fn labelled_schema(&self) -> Schema {
        let labelled = |field: &FieldRef| match field.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                Field::clone(field).with_data_type(DataType::Timestamp(*unit, Some("UTC".into())))
            }
            _ => Field::clone(field),
        };
        Schema::new(self.schema().fields().iter().map(labelled).collect::<Vec<_>>())
    }

    /// The whole result, in memory.
    pub async fn batches(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// Reads the whole result into memory, and returns its row count with the rows.
    #[doc(hidden)]
    pub async fn counted(mut self) -> Result<(u64, Self)> {
        let batches: Vec<RecordBatch> = self.by_ref().try_collect().await?;
        let count = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        self.stream = Box::pin(MemoryStream::try_new(batches, self.schema(), None).map_err(SqlError::from)?);
        Ok((count, self))
    }

    /// The result in a format, a part at a time.
    pub fn encode(self, format: Format) -> impl Stream<Item = Result<Vec<u8>>> + Send + Unpin {
        let encoder = match Encoder::new(format, &self.labelled_schema()) {
            Ok(encoder) => encoder,
            Err(error) => return futures::stream::iter([Err(error)]).boxed(),
        };
        let parts = futures::stream::try_unfold(Some((self, encoder)), |unfinished| async move {
            let Some((mut rows, mut encoder)) = unfinished else { return Ok(None) };
            match rows.try_next().await? {
                Some(batch) => Ok(Some((encoder.push(&batch)?, Some((rows, encoder))))),
                None => Ok(Some((encoder.finish()?, None))),
            }
        });
        parts.boxed()
    }

    /// The whole result, with each row as a value whose fields are named after the columns.
    pub async fn deserialize<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let (mut parts, mut values) = (self.encode(Format::JsonLines), Vec::new());
        while let Some(lines) = parts.try_next().await? {
            for value in serde_json::Deserializer::from_slice(&lines).into_iter() {
                values.push(
                    value.map_err(|error| Error::query(format!("a row does not fit the type asked for: {error}")))?,
                );
            }
        }
        Ok(values)
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.stream.poll_next_unpin(context).map_err(|error| SqlError::from(error).into())
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Rows").field(&self.schema()).finish()
    }
}
