//! Counts as spreadsheets and other programs write them.

use runlog::{AppendOptions, Input, Log};
use serde_json::json;

use crate::support::*;

/// The cell, and what it means in a table with commas and in one with semicolons. `None` is a refusal.
const CELLS: [(&str, Option<i64>, Option<i64>); 16] = [
    ("1200", Some(1200), Some(1200)),
    (" +0012 ", Some(12), Some(12)),
    ("12.0", Some(12), Some(12)),
    ("12,00", Some(12), Some(12)),
    ("1.2e4", Some(12_000), Some(12_000)),
    ("12.000", Some(12), None),
    ("12,000", Some(12_000), None),
    ("12 000", Some(12_000), Some(12_000)),
    ("12\u{202f}000,00", Some(12_000), Some(12_000)),
    ("1.200.000", Some(1_200_000), Some(1_200_000)),
    ("12,00,000", Some(1_200_000), Some(1_200_000)),
    ("1'200", Some(1200), Some(1200)),
    ("1,2,3", None, None),
    ("１２００", Some(1200), Some(1200)),
    ("١٢", None, None),
    ("12k", None, None),
];

/// The stored number, or `None` if the refusal names the place, the key and the value.
async fn outcome<T>(log: &Log, done: runlog::Result<T>, sql: &str, [place, key, cell]: [&str; 3]) -> Option<i64> {
    let Err(error) = done else { return Some(one(log, sql).await.parse().unwrap()) };
    let message = error.message();
    assert!(message.starts_with(place) && message.contains(key) && message.contains(cell), "{error}");
    None
}

#[tokio::test]
async fn a_count_in_a_cell_is_its_number_or_a_refusal_that_names_the_cell() {
    for (cell, with_commas, with_semicolons) in CELLS {
        for (separator, expected) in [(",", with_commas), (";", with_semicolons)] {
            let table = |header: &[&str], row: &[&str]| {
                format!("{}\n{}{separator}\"{cell}\"\n", header.join(separator), row.join(separator))
            };
            for column in ["row_count", "rejected_rows", "duration_ms", "mapped"] {
                let (log, mut options) = (memory(""), AppendOptions::default());
                let mut sql = format!("SELECT {column} FROM observability_events");
                if column == "mapped" {
                    options = options.map("metrics.rows=mapped".parse().unwrap());
                    sql = sql.replace(column, "row_count");
                }
                let done =
                    append_with(&log, table(&["occurred_at", "event_type", column], &["2026-03-01", "x"]), &options)
                        .await;
                assert_eq!(outcome(&log, done, &sql, ["input:2:", column, cell]).await, expected, "{cell} in {column}");
            }
            for (name, column) in [("usage_cost", "amount"), ("active_volume", "monthly_active_rows")] {
                let log = memory("");
                let text = table(
                    &["measured_at", "destination_id", "measured_month", column],
                    &["2026-03-01", "d", "2026-03"],
                );
                let done = log.import(name.parse().unwrap(), Input::bytes(text), None).await;
                let sql = format!("SELECT CAST({column} AS BIGINT) FROM fivetran_log.{name}");
                assert_eq!(outcome(&log, done, &sql, ["input:2:", column, cell]).await, expected, "{cell} in {name}");
            }
        }
    }
}

#[tokio::test]
async fn a_count_in_a_string_is_its_number_or_a_refusal_in_every_source() {
    for (text, expected) in [("1200", Some(1200)), ("12,000", Some(12_000)), ("12.345", None), ("1,2,3", None)] {
        let own = |key: &str| json!({"occurred_at": hour(0), "event_type": "x", "metrics": {key: text}});
        let results =
            json!([{"unique_id": "model.a.b", "status": "success", "adapter_response": {"rows_affected": text}}]);
        let outputs = json!([{"outputFacets": {"outputStatistics": {"rowCount": text}}}]);
        for (record, key) in [
            (own("rows"), "metrics.rows"),
            (own("rows_rejected"), "metrics.rows_rejected"),
            (
                json!({"event": "records_modified", "created": hour(0), "connector_id": "c", "data": {"count": text}}),
                "count",
            ),
            (
                json!({"data": {"connection": {"id": "c"}, "jobId": 1, "success": true, "recordsCommitted": text}}),
                "recordsCommitted",
            ),
            (json!({"metadata": {"generated_at": hour(0)}, "results": results}), "rows_affected"),
            (json!({"eventTime": hour(0), "job": {"name": "j"}, "outputs": outputs}), "rowCount"),
        ] {
            // Records of a shape that has been seen take another path.
            let (log, lines) = (memory(""), format!("{record}\n").repeat(20));
            let sql = "SELECT DISTINCT coalesce(row_count, rejected_rows) FROM observability_events";
            let done = append(&log, lines).await;
            assert_eq!(outcome(&log, done, sql, ["input:1:", key, text]).await, expected, "{record}");
        }
    }
    let line =
        |rows: &str| json!({"occurred_at": hour(0), "event_type": "x", "metrics": {"rows": rows}}).to_string() + "\n";
    let error = append(&memory(""), line("1").repeat(20) + &line("1,2,3")).await.unwrap_err();
    assert_eq!(error.message(), r#"input:21: metrics.rows "1,2,3" is not a number"#);
    let error = append(&memory(""), line("12k")).await.unwrap_err();
    assert_eq!(error.message(), r#"input:1: metrics.rows "12k" is not a number"#);
}
