//! Small input or SQL that stands for something huge is refused, and what is merely large still works.

use futures::TryStreamExt;
use runlog::{AppendOptions, ErrorKind, FollowOptions, Input, OnError};
use serde_json::json;

use crate::support::*;

fn otlp(shared_bytes: usize, records: usize) -> String {
    let resource = json!({"attributes": [{"key": "k", "value": {"stringValue": "x".repeat(shared_bytes)}}]});
    let records = vec![json!({"timeUnixNano": "1772539200000000000"}); records];
    json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}).to_string() + "\n"
}

#[tokio::test]
async fn a_record_whose_shared_fields_expand_too_far_is_refused() {
    let metadata = json!({"generated_at": "2026-03-01T00:00:00Z", "env": "x".repeat(1 << 20)});
    let dbt =
        json!({"metadata": metadata, "results": vec![json!({"unique_id": "model.a.b", "status": "success"}); 5000]});
    let resource = json!({"note": "x".repeat(1 << 20)});
    let empty_scopes = json!({"resourceLogs": [{"resource": resource, "scopeLogs": vec![json!({}); 5000]}]});
    for input in [otlp(1 << 20, 5000), dbt.to_string(), empty_scopes.to_string()] {
        let error = append(&memory(""), input).await.unwrap_err();
        assert!(error.kind() == ErrorKind::TooLarge && error.message().contains("64 MiB"), "{error}");
    }
}

#[tokio::test]
async fn a_follower_quarantines_a_record_that_expands_too_far() {
    let (file, log) = (tempfile::NamedTempFile::new().unwrap(), memory(""));
    std::fs::write(&file, otlp(100_000, 800) + &otlp(10, 2)).unwrap();
    let (options, once) = (AppendOptions::default().on_error(OnError::Quarantine), FollowOptions::default().once(true));
    let done = log.follow(Input::path(file.path()), &options, once, std::future::pending()).await.unwrap();
    assert_eq!((done.events, done.quarantined), (2, 1));
}

#[tokio::test]
async fn a_chunk_that_is_parsed_in_parts_keeps_its_events_and_line_numbers() {
    let log = memory("");
    let input = otlp(5000, 1000).repeat(3) + &"{}\n".repeat(10_000);
    let appended = append_with(&log, input, &AppendOptions::default().on_error(OnError::Quarantine)).await.unwrap();
    assert_eq!((appended.events, appended.quarantined), (3000, 10_000));
    let lines = "SELECT min(line), max(line), count(DISTINCT line) FROM (SELECT (attributes->>'line')::int AS line FROM observability_events)";
    assert_eq!(one(&log, lines).await, "4|10003|10000");
}

#[tokio::test]
async fn a_quarantined_record_that_may_be_anothers_is_in_no_destination() {
    let log = memory("");
    let records = [
        r#"{"occurred_at": "2026-03-01", "event_type": "x", "destination_id": "globex"}"#,
        r#"{"occurred_at": "never", "event_type": "x", "Destination_ID": "globex"}"#,
        r#"{"occurred_at": "2026-03-01", "event_type": "x", "destination_id": "globex", broken"#,
        r#"{"occurred_at": "2026-03-01", "event_type": "x", "destination_id": "acme"}{"destination_id": "globex"}"#,
        r#"{"occurred_at": "never", "event_type": "x", "destination_id": "acme"}"#,
        r#"{"occurred_at": "never", "event_type": "x"}"#,
    ];
    let options = AppendOptions::default().destination("acme").on_error(OnError::Quarantine);
    append_with(&log, records.join("\n"), &options).await.unwrap();
    let owners = rows(&log, "SELECT destination_id FROM observability_events ORDER BY attributes->>'line'").await;
    assert_eq!(owners, ["NULL", "NULL", "NULL", "NULL", "acme", "acme"]);
}

#[tokio::test]
async fn sql_that_would_take_the_process_down_is_refused() {
    let log = memory("");
    log.append([numbered(1)]).await.unwrap();
    let chain = |first: &str, step: &str, length: usize| {
        let steps: String =
            (1..=length).map(|n| format!(", c{n} AS ({})", step.replace('#', &format!("c{}", n - 1)))).collect();
        format!("WITH c0 AS ({first}){steps} SELECT count(*) FROM c{length} WHERE a IS NOT NULL")
    };
    let (union, doubling) = ("SELECT * FROM # UNION ALL SELECT * FROM #", "SELECT a || a AS a FROM #");
    let huge = [
        chain("SELECT 1 AS a", union, 24),
        chain("SELECT 'x' AS a", doubling, 40),
        format!("SELECT 1 FROM observability_events GROUP BY CUBE ({})", ["run_id"; 30].join(", ")),
        format!("SELECT {}run_id{} FROM observability_events", "coalesce(".repeat(30), ", 'x')".repeat(30)),
        "SELECT repeat('x', 1000000000)".to_owned(),
        "SELECT repeat(event_type, 2000000000) FROM observability_events".to_owned(),
        "SELECT repeat('x', value) FROM generate_series(1000000, 1001000)".to_owned(),
        "SELECT lpad('x', 1000000000), rpad('x', 1000000000)".to_owned(),
        "SELECT replace(repeat('x', 100000), 'x', repeat('y', 100000))".to_owned(),
        format!("SELECT {}", ["repeat('x', 60000000)"; 100].join(" || ")),
        chain("SELECT repeat('x', 60000000) AS a", doubling, 10),
        "SELECT regexp_replace(repeat('x', 100000), '.', repeat('y', 100000), 'g')".to_owned(),
        "SELECT array_to_string(range(100000), repeat('y', 100000))".to_owned(),
        "SELECT array_repeat('x', 1000000000)".to_owned(),
        "SELECT levenshtein(repeat('a', 1000000), repeat('b', 1000000))".to_owned(),
        "SELECT array_resize([1], 1000000000)".to_owned(),
        "SELECT range(10000000000)".to_owned(),
        "SELECT generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2200-01-01', INTERVAL '1 second')".to_owned(),
    ];
    for sql in huge {
        let error = async { log.query(&sql).await?.batches().await }.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge, "{sql}: {error}");
    }
    assert_eq!(one(&log, &chain("SELECT 1 AS a", union, 4)).await, "16");
    assert_eq!(one(&log, &chain("SELECT 'x' AS a", doubling, 5)).await, "1");
    let small = "SELECT repeat('ab', 2), lpad('x', 3, '-'), replace('aba', 'a', 'cc'), array_repeat(1, 2), range(3), replace(NULL, 'a', 'bb'),
        cardinality(generate_series(DATE '2026-01-01', DATE '2026-12-01', INTERVAL '1 month'))";
    assert_eq!(one(&log, small).await, "abab|--x|ccbcc|[1, 1]|[0, 1, 2]|NULL|12");
}

#[tokio::test]
async fn a_long_constant_comes_in_short_batches() {
    let log = memory("");
    log.append((0..2000).map(numbered)).await.unwrap();
    for rows in ["observability_events", "range(2000)"] {
        let mut result = log.query(&format!("SELECT repeat('x', 1000000) FROM {rows}")).await.unwrap();
        assert!(result.try_next().await.unwrap().unwrap().num_rows() < 100, "{rows}");
    }
}

#[tokio::test]
async fn a_sort_that_would_spill_past_the_limit_is_refused_and_frees_the_disk() {
    let log = memory("query.memory = '48MiB'\nquery.spill = '64MiB'");
    log.append([numbered(1)]).await.unwrap();
    let sorted = async |rows: usize| {
        let sql = format!("SELECT repeat('x', 1000) || value AS wide FROM range({rows}) ORDER BY wide DESC");
        log.query(&sql).await?.try_fold(0, async |count, batch| Ok(count + batch.num_rows())).await
    };
    let error = sorted(200_000).await.unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.message().contains("spill more than 64"), "{error}");
    assert_eq!(sorted(20_000).await.unwrap(), 20_000);
}

/// A scope's join deals out both sides among partitions, and with so little memory each batch goes through a spill file.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn partitions_that_spill_at_the_same_time_do_not_wait_for_each_other() {
    let log = memory("query.memory = '2MiB'");
    append_with(&log, serde_json::to_vec(&numbered(1)).unwrap(), &AppendOptions::default().destination("acme"))
        .await
        .unwrap();
    let rows = ["SELECT value % 7 AS key, repeat('x', 20000) || value AS wide FROM range(400)"; 8].join(" UNION ALL ");
    let sql = format!(
        "SELECT count(*), max(octet_length(coalesce(run_id, wide))) FROM observability_events RIGHT JOIN ({rows}) AS made ON key::text = run_id"
    );
    for round in 0..30 {
        let answer = async { cells(log.scope(["acme"]).query(&sql).await?).await };
        let answer = tokio::time::timeout(std::time::Duration::from_secs(60), answer).await;
        assert_eq!(answer.unwrap_or_else(|_| panic!("round {round} hangs")).unwrap(), [["3200", "20003"]]);
    }
}
