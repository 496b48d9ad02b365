//! Cuts a step's events into spans of time that are small enough to sort in memory.

use std::collections::VecDeque;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use runlog_core::error::Result;
use runlog_core::table::Table;
use runlog_core::time::{Span, Timestamp};
use runlog_sql::Session;

const SLICE_BYTES: i64 = 16 << 20;
/// The approximate size of an event without its long columns.
const EVENT_BYTES: i64 = 500;
const LONG_COLUMNS: [&str; 5] = ["metrics", "attributes", "extra", "message", "error_message"];

#[derive(Debug, Default)]
pub(super) struct Slices {
    /// The spans, in time order. Together they hold every event that is young enough to send.
    pub spans: VecDeque<Span>,
    pub too_old: u64,
}

impl Slices {
    /// Slices the rows that match `events`. `is_young` is a SQL condition.
    pub(super) async fn of(table: &Table, session: &Session, events: Expr, is_young: &str) -> Result<Self> {
        let lengths = LONG_COLUMNS.map(|column| format!("coalesce(octet_length({column}), 0)")).join(" + ");
        let sql = format!(
            "SELECT min(micros) AS first, max(micros) AS last, sum(bytes) AS bytes, count(*) AS events
            FROM (SELECT CASE WHEN {is_young} THEN CAST(occurred_at AS BIGINT) END AS micros, {lengths} AS bytes FROM filtered)
            GROUP BY micros / 60000000 ORDER BY 1"
        );
        let mut minutes = session.query_filtered(table.name(), events, &sql).await?;
        let (mut slices, mut bytes_in_last) = (Self::default(), 0);
        while let Some(batch) = minutes.try_next().await? {
            let [first, last, bytes, events] =
                [0, 1, 2, 3].map(|index| batch.column(index).as_primitive::<Int64Type>());
            for (row, first) in first.iter().enumerate() {
                let Some(first) = first else {
                    slices.too_old += events.value(row) as u64;
                    continue;
                };
                let span = Span { first: Timestamp::from_micros(first), last: Timestamp::from_micros(last.value(row)) };
                let bytes = bytes.value(row) + events.value(row) * EVENT_BYTES;
                match slices.spans.back_mut() {
                    Some(slice) if bytes_in_last + bytes <= SLICE_BYTES => {
                        slice.last = span.last;
                        bytes_in_last += bytes;
                    }
                    _ => {
                        slices.spans.push_back(span);
                        bytes_in_last = bytes;
                    }
                }
            }
        }
        Ok(slices)
    }
}
