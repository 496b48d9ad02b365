//! Secrets do not reach the store, by any way in.

use std::sync::Arc;

use runlog::arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use runlog::{AppendOptions, Event, FollowOptions, Input, Log, OnError};
use serde_json::json;

use crate::cli::Shell;
use crate::support::*;

const URL: &str = "postgres://app:hunt/er2@db/x";
const MASKED: &str = "postgres://app:***@db/x";
const AT: &str = "2026-03-01T00:00:00Z";

fn lineage(url: &str) -> String {
    let run = json!({"runId": "r", "facets": {"errorMessage": {"message": url}}});
    let job = json!({"namespace": "n", "name": "j"});
    json!({"eventTime": AT, "eventType": "FAIL", "run": run, "job": job, "inputs": [{"namespace": url, "name": "t"}]})
        .to_string()
}

/// Stores one event with the URL as its error by each way in, and returns how many ways there are.
async fn append_by_every_way(log: &Log) -> usize {
    let line =
        json!({"occurred_at": AT, "event_type": "x", "error_message": URL, "attributes": {URL: [URL]}, "dsn": URL});
    let otlp = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{
        "timeUnixNano": "1772323200000000000",
        "attributes": [{"key": "exception.message", "value": {"stringValue": URL}}],
    }]}]}]});
    let texts = [
        line.to_string(),
        line.to_string().replace('/', "\\/").replace('@', "\\u0040"),
        format!("occurred_at,event_type,error_message,message,author\n{AT},x,{URL},{URL},{URL}"),
        lineage(URL),
        otlp.to_string(),
    ];
    for text in &texts {
        append(log, text.clone()).await.unwrap();
    }
    let event = Event::new("x").error_message(URL).resource_name(URL).metric("source", URL);
    log.append([event.clone()]).await.unwrap();
    let writer = log.writer(Default::default());
    writer.write(event).await.unwrap();
    writer.start_run(Event::new("run.started").resource_id("a")).await.unwrap().fail(URL).await.unwrap();
    let columns: [(&str, ArrayRef); 3] = [
        ("occurred_at", Arc::new(TimestampMicrosecondArray::from(vec![hour(0).timestamp_micros()]))),
        ("event_type", Arc::new(StringArray::from(vec!["x"]))),
        ("error_message", Arc::new(StringArray::from(vec![URL]))),
    ];
    let options = AppendOptions::default();
    log.append_from([Input::batches([RecordBatch::try_from_iter(columns).unwrap()])], &options).await.unwrap();
    let lines = Input::bytes(format!("{line}\n"));
    log.follow(lines, &options, FollowOptions::default(), std::future::pending()).await.unwrap();
    texts.len() + 5
}

async fn errors(log: &Log) -> Vec<String> {
    rows(log, "SELECT error_message FROM observability_events WHERE error_message IS NOT NULL").await
}

#[tokio::test]
async fn a_password_in_a_url_is_masked_on_every_way_in() {
    let log = memory("");
    let ways = append_by_every_way(&log).await;
    assert_eq!(errors(&log).await, vec![MASKED; ways]);
    assert!(!events(&log).await.concat().contains("er2"));
    let sql =
        "SELECT DISTINCT attributes, extra FROM observability_events WHERE event_type = 'x' AND extra IS NOT NULL";
    assert_eq!(rows(&log, sql).await, [format!("{}|{}", json!({MASKED: [MASKED]}), json!({"dsn": MASKED}))]);
}

#[tokio::test]
async fn the_setting_keeps_passwords() {
    let log = memory("mask_secrets = false");
    let ways = append_by_every_way(&log).await;
    assert_eq!(errors(&log).await, vec![URL; ways]);
}

#[tokio::test]
async fn masking_changes_nothing_else_and_merges_no_ids() {
    let folder = tempfile::tempdir().unwrap();
    append(&on_disk(folder.path(), "mask_secrets = false").await, lineage(URL)).await.unwrap();
    let log = on_disk(folder.path(), "").await;
    assert_eq!(append(&log, lineage(URL)).await.unwrap().events, 0);
    assert_eq!(append(&log, lineage("postgres://app:other@db/x")).await.unwrap().events, 1);
    let named = |id| Event::new("named").occurred_at(hour(0)).event_id(id).run_id(id);
    log.append(["a://b:1st@c", "a://b:2nd@c"].map(named)).await.unwrap();
    assert_eq!(
        one(&log, "SELECT count(DISTINCT run_id) FROM observability_events WHERE event_type = 'named'").await,
        "2"
    );

    let attributes = r#"{"n":1.10,"name":"caf\u00e9","registry":"http:\/\/host:4873\/@scope\/a","dsn":"URL"}"#;
    let line = format!(r#"{{"occurred_at":"{AT}","event_type":"exact","attributes":{attributes}}}"#);
    append(&log, line.replace("URL", URL)).await.unwrap();
    let stored = one(&log, "SELECT attributes FROM observability_events WHERE event_type = 'exact'").await;
    assert_eq!(stored, attributes.replace("URL", MASKED));
}

#[tokio::test]
async fn a_bad_record_shows_its_password_in_neither_the_error_nor_the_quarantine() {
    use base64::Engine;

    let log = memory("");
    let long = format!("postgres://app:hunter2{}@db/x", "x".repeat(60));
    let bad_time = json!({"occurred_at": long, "event_type": "x"}).to_string();
    let error = append(&log, bad_time.clone()).await.unwrap_err();
    assert!(error.message().contains(MASKED), "{error}");

    let not_text = [br#"{"message": "caf"#, &b"\xe9 "[..], URL.as_bytes(), b"\"}"].concat();
    let lines = [bad_time.as_bytes(), &not_text].join(&b'\n');
    let appended = append_with(&log, lines, &AppendOptions::default().on_error(OnError::Quarantine)).await.unwrap();
    assert_eq!(appended.quarantined, 2);
    assert!(!events(&log).await.concat().contains("hunter2"));
    let encoded = one(&log, "SELECT max(attributes ->> 'original_base64') FROM observability_events").await;
    let original = base64::prelude::BASE64_STANDARD.decode(encoded).unwrap();
    assert_eq!(original, [br#"{"message": "caf"#, &b"\xe9 "[..], MASKED.as_bytes(), b"\"}"].concat());
}

#[cfg(unix)]
#[test]
fn a_wrapped_job_stores_no_secret_wherever_it_puts_it() {
    let shell = Shell::new();
    let job = r#"echo "login=$MYSQL_PWD" >>$RUNLOG_METRICS; echo "{\"by\": [\"$API_KEY\"], \"rows\": 7}" >>$RUNLOG_METRICS
        echo "table raw.$SORT_KEY is missing for $MYSQL_PWD at mysql://app:a/b+c@db/x" >&2; exit 1"#;
    std::fs::write(shell.0.path().join("job.sh"), job).unwrap();
    shell.typed(
        "export MYSQL_PWD=hunter22 API_KEY=k3y-of-the-api PIN_SECRET=20261231999 SORT_KEY=orders
        ! runlog run --resource job/a --attribute key=$API_KEY --attribute pin=$PIN_SECRET --record-args -- sh job.sh $API_KEY",
    );
    let stored = shell.sql("SELECT * FROM observability_events");
    assert!(["hunter22", "k3y-of", "a/b+c", "20261231999"].iter().all(|secret| !stored.contains(secret)), "{stored}");
    let outcome = shell.sql("SELECT row_count, error_message FROM runs");
    assert_eq!(outcome, "7,table raw.orders is missing for *** at mysql://app:***@db/x");

    shell.typed("POSTGRES_PASSWORD=postgres API_KEY=k3y-of-the-api runlog run --resource job/b --writes postgres://db/a?k=k3y-of-the-api -- true");
    assert_eq!(
        shell.sql("SELECT max(attributes -> 'writes' ->> 0) FROM observability_events"),
        "postgres://db/a?k=***"
    );

    shell.ok(&["emit", "emitted", "--error", URL]);
    assert_eq!(shell.sql("SELECT error_message FROM observability_events WHERE event_type = 'emitted'"), MASKED);
}
