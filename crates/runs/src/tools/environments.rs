//! Adds the column `environment` to batches of stored events, which have it only in their JSON.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use runlog_core::json::Value;

use super::dbt;
use crate::facts::columns::texts;
use crate::facts::environment;

/// For each row, the environment that it names, spelled as it was given.
pub(super) fn names_in(events: &RecordBatch) -> impl Iterator<Item = Option<String>> {
    let [attributes, source, extra] = ["attributes", "source", "extra"].map(|column| texts(events, column));
    // All the results of one dbt invocation have the same `extra`.
    let mut last = (None, None);
    (0..events.num_rows()).map(move |row| {
        attributes(row).and_then(environment::in_attributes).or_else(|| {
            let extra = extra(row).filter(|_| source(row) == Some(dbt::SOURCE))?;
            if last.0 != Some(extra) {
                last = (Some(extra), Value::parse(extra).ok().and_then(|extra| dbt::target(extra.get("args")?)));
            }
            last.1.clone()
        })
    })
}

/// The events with the environments that they name.
pub(crate) fn with_named(events: &RecordBatch) -> RecordBatch {
    with_column(events, names_in(events))
}

pub(super) fn with_column(events: &RecordBatch, names: impl Iterator<Item = Option<String>>) -> RecordBatch {
    let names: StringArray = names.map(|name| environment::named(&name?)).collect();
    let (mut fields, mut columns) = (events.schema().fields().to_vec(), events.columns().to_vec());
    fields.push(Arc::new(Field::new(environment::KEY, DataType::Utf8, true)));
    columns.push(Arc::new(names));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).expect("there is a name for each row")
}
