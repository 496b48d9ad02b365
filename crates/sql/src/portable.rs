//! Converts a result to the types that every Arrow reader supports.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use runlog_core::error::{Error, Result};

#[derive(Debug)]
pub struct Portable {
    schema: SchemaRef,
}

impl Portable {
    /// Converts to `schema`, with `Utf8` in place of `Utf8View`. Timestamps take that schema's time zones.
    pub fn new(schema: &Schema) -> Self {
        Self::with_text_as(DataType::Utf8, schema)
    }

    /// Like [`Self::new`], but keeps `Utf8View`, which saves copying text that will only be printed.
    pub(crate) fn keeping_views(schema: &Schema) -> Self {
        Self::with_text_as(DataType::Utf8View, schema)
    }

    fn with_text_as(text: DataType, schema: &Schema) -> Self {
        let plain = |field: &Arc<Field>| {
            Field::clone(field).with_nullable(true).with_data_type(match field.data_type() {
                DataType::Utf8View => text.clone(),
                other => other.clone(),
            })
        };
        Self { schema: Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Vec<_>>())) }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn convert(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.try_convert(batch).map_err(|error| Error::query(format!("the result cannot be handed over: {error}")))
    }

    fn try_convert(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let columns = batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| match field.data_type() {
            // Only the time zone in the type changes, not the values.
            to @ DataType::Timestamp(..) => {
                column.to_data().into_builder().data_type(to.clone()).build().map(make_array)
            }
            to => arrow::compute::cast(column, to),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_, _>>()?, &options)
    }
}
