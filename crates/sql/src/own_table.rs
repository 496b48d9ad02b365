//! A user's own rows, as a table that a query can join.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::catalog::{MemTable, TableProvider};
use itertools::Itertools;
use runlog_core::error::{Error, Result};
use runlog_core::text::excerpt;

use crate::error::SqlError;

const BATCH_ROWS: usize = 8192;

#[derive(Debug, Clone)]
pub struct OwnTable {
    pub(crate) name: String,
    pub(crate) rows: Arc<dyn TableProvider>,
}

/// Whether the name can be written without quotes. SQL then reads it in lower case.
fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The type that the store's own tables would have for such values.
fn usual(kind: &DataType) -> DataType {
    match kind {
        DataType::Null | DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Dictionary(_, values) => usual(values),
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        DataType::Date64 => DataType::Date32,
        DataType::Int8 | DataType::UInt8 | DataType::UInt16 | DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        other => other.clone(),
    }
}

impl OwnTable {
    /// There must be at least one batch, which may have no rows.
    pub fn new(name: &str, batches: &[RecordBatch]) -> Result<Self> {
        if !is_plain(name) {
            let message = format!("{} cannot name a table", excerpt(name));
            return Err(Error::input(message).with_hint("use letters, digits and _, and start with a letter"));
        }
        let column = |field: &Arc<Field>| {
            let name = if is_plain(field.name()) { field.name().to_ascii_lowercase() } else { field.name().clone() };
            Field::new(name, usual(field.data_type()), true)
        };
        let schema = Arc::new(Schema::new(batches[0].schema_ref().fields().iter().map(column).collect_vec()));
        if let Some(repeated) = schema.fields().iter().map(|field| field.name()).duplicates().next() {
            return Err(Error::input(format!("{name}: two columns are named {}", excerpt(repeated))));
        }
        let (strict, mut converted) = (CastOptions { safe: false, ..CastOptions::default() }, Vec::new());
        for batch in batches {
            for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
                let slice = batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start));
                let columns = slice.columns().iter().zip(schema.fields());
                let columns = columns.map(|(cells, field)| cast_with_options(cells, field.data_type(), &strict));
                let batch = columns.try_collect().and_then(|columns| RecordBatch::try_new(schema.clone(), columns));
                converted.push(batch.map_err(|error| Error::input(format!("{name}: {error}")))?);
            }
        }
        let rows = MemTable::try_new(schema, vec![converted]).map_err(SqlError::from)?;
        Ok(Self { name: name.to_ascii_lowercase(), rows: Arc::new(rows) })
    }
}
