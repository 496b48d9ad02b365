//! The columns of `observability_events`.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use crate::json::Value;

pub const TABLE: &str = "observability_events";
pub const PARTITION: &str = "event_date";

pub(crate) const OCCURRED_AT: usize = 0;
pub(crate) const EVENT_TYPE: usize = 1;
pub(crate) const RESOURCE_ID: usize = 4;
pub(crate) const METRICS: usize = 9;
pub(crate) const EVENT_ID: usize = 11;
/// The first of [`COUNT_COLUMNS`].
pub(crate) const COUNTS: usize = 19;
pub(crate) const INGESTED_AT: usize = 22;

/// The text columns, which follow `occurred_at` in this order.
pub const TEXT_COLUMNS: [&str; 18] = [
    "event_type",
    "severity",
    "resource_type",
    "resource_id",
    "resource_name",
    "run_id",
    "status",
    "error_message",
    "metrics",
    "attributes",
    "event_id",
    "destination_id",
    "triggered_by",
    "author",
    "message",
    "source",
    "source_event",
    "extra",
];

/// The text columns that hold JSON.
pub(crate) const JSON_COLUMNS: [&str; 3] = ["metrics", "attributes", "extra"];
/// The text columns that identify an event and its owner. Masking one could merge two events, runs or resources.
pub const ID_COLUMNS: [&str; 5] = ["event_id", "destination_id", "resource_type", "resource_id", "run_id"];

/// The position of a name in [`TEXT_COLUMNS`], worked out at compile time.
pub(crate) const fn text_column(name: &str) -> usize {
    let mut index = 0;
    while !TEXT_COLUMNS[index].eq_ignore_ascii_case(name) {
        index += 1;
    }
    index
}

/// The typed copies of metrics: the column, and its key in `metrics`.
pub const COUNT_COLUMNS: [(&str, &str); 3] =
    [("row_count", "rows"), ("rejected_rows", "rows_rejected"), ("duration_ms", "duration_ms")];

/// The position in [`COUNT_COLUMNS`] of the column that copies this key of `metrics`.
#[inline(always)]
pub(crate) fn count_column(key: Value<'_>) -> Option<usize> {
    COUNT_COLUMNS.iter().position(|(_, name)| key.is_text(name))
}

pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The columns in a data file: all but the partition.
pub fn file_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let mut fields = vec![Field::new("occurred_at", timestamp(), false)];
        fields.extend(
            TEXT_COLUMNS.map(|name| Field::new(name, DataType::Utf8, !matches!(name, "event_type" | "severity"))),
        );
        fields.extend(COUNT_COLUMNS.map(|(name, _)| Field::new(name, DataType::Int64, true)));
        fields.push(Field::new("ingested_at", timestamp(), true));
        Arc::new(Schema::new(fields))
    });
    SCHEMA.clone()
}

/// The columns that come from the input: those of a file, less `ingested_at`.
pub(crate) fn input_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> =
        LazyLock::new(|| Arc::new(Schema::new(&file_schema().fields()[..INGESTED_AT])));
    SCHEMA.clone()
}
