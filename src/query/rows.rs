//! A query's result, and its errors in our terms.

use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::{Stream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;

use super::output::{Encoder, Format};
use crate::error::{Error, ErrorKind, Result, causes};

/// A stream of record batches. Dropping it stops the query. Text columns are Arrow's `Utf8View`.
pub struct Rows {
    stream: SendableRecordBatchStream,
    /// `information_schema` plans views as it is read, which needs the session.
    _session: SessionContext,
}

impl Rows {
    pub(super) fn new(stream: SendableRecordBatchStream, session: SessionContext) -> Self {
        Self { stream, _session: session }
    }

    /// The result's columns.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }

    /// The whole result, in memory.
    pub async fn batches(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// The result in a format, a piece at a time.
    pub fn encode(self, format: Format) -> impl Stream<Item = Result<Vec<u8>>> + Send + Unpin {
        let encoder = Encoder::new(format, &self.schema());
        let pieces = futures::stream::try_unfold(Some((self, encoder)), |state| async move {
            let Some((mut rows, encoder)) = state else { return Ok(None) };
            let mut encoder = encoder?;
            Ok(Some(match rows.try_next().await? {
                Some(batch) => (encoder.push(&batch)?, Some((rows, Ok(encoder)))),
                None => (encoder.finish()?, None),
            }))
        });
        pieces.boxed()
    }

    /// The whole result, with each row as a value whose fields are named after the columns.
    pub async fn deserialize<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let (mut pieces, mut values) = (self.encode(Format::JsonLines), Vec::new());
        while let Some(lines) = pieces.try_next().await? {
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
        self.stream.poll_next_unpin(context).map_err(Error::from)
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Rows").field(&self.schema()).finish()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()) {
            return ours.clone();
        }
        let storage = causes(&error).find_map(|cause| cause.downcast_ref::<object_store::Error>());
        let text = crate::store::without_queries(&error.strip_backtrace());
        let is_missing =
            matches!(storage, Some(object_store::Error::NotFound { .. })) || text.contains("Object at location");
        match error.find_root() {
            _ if is_missing => {
                Error::corrupt("the table", text).with_hint("if `erase` or `maintain` has just run, try again")
            }
            _ if storage.is_some() && !text.contains("range") => Error::unavailable(text),
            DataFusionError::ResourcesExhausted(_) => {
                Error::new(ErrorKind::TooLarge, format!("the query ran out of memory: {text}"))
                    .with_hint("raise query.memory in the settings")
            }
            DataFusionError::ParquetError(_) => Error::corrupt("a data file", text),
            _ if storage.is_some() || text.contains("Parquet") => Error::corrupt("a data file", text),
            root => {
                Error::query(root.strip_backtrace().trim_start_matches("Error during planning: ")).with_source(error)
            }
        }
    }
}
