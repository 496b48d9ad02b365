//! Each source's mapping, on our samples and on other projects' real files.

use runlog::{AppendOptions, Input, OnError};
use serde_json::{Value, json};

use crate::support::*;

async fn mapped(lines: &str, columns: &str) -> Vec<String> {
    let log = memory("");
    append(&log, lines).await.unwrap();
    rows(&log, &format!("SELECT {columns} FROM observability_events ORDER BY occurred_at, 1")).await
}

#[tokio::test]
async fn a_fivetran_outcome_comes_from_the_payload() {
    for (data, expected) in [
        ("null", "run.completed|completed|info|NULL"),
        (r#"{"status":"SUCCESSFUL"}"#, "run.completed|completed|info|NULL"),
        (r#"{"status":"FAILURE_WITH_TASK","reason":"why"}"#, "run.failed|failed|critical|why"),
        (r#"{"status":"CANCELED"}"#, "run.cancelled|cancelled|warning|NULL"),
        (r#"{"status":"RESCHEDULED"}"#, "run.deferred|NULL|info|NULL"),
        (r#"{"status":"NEW_IDEA"}"#, "sync_end|NULL|info|NULL"),
    ] {
        let line = format!(r#"{{"event":"sync_end","created":"2026-03-01","connector_id":"c","data":{data}}}"#);
        assert_eq!(mapped(&line, "event_type, status, severity, error_message").await, [expected]);
    }
}

#[tokio::test]
async fn fivetran_names_and_counts_are_read_however_they_are_typed() {
    let table = "time_stamp,event,message_event,message_data\n2026-03-01, INFO , SYNC_START ,\n2026-03-02,INFO,records_modified,\"{\"\"count\"\":\"\"7\"\"}\"";
    assert_eq!(
        mapped(table, "event_type, row_count, extra").await,
        ["run.started|NULL|NULL", "records_modified|7|NULL"]
    );
}

#[tokio::test]
async fn overlapping_fivetran_exports_load_once_and_true_twins_both_survive() {
    let export = |synced: &str, ids: &[&str]| {
        let rows: String =
            ids.iter().map(|id| format!("{id},2026-03-01 05:00:00,{synced},c,INFO,\"{{\"\"cut\",status\n")).collect();
        format!("id,time_stamp,_fivetran_synced,connection_id,event,message_data,message_event\n{rows}")
    };
    let log = memory("");
    assert_eq!(append(&log, export("2026-03-02", &["a", "a", "b"])).await.unwrap().events, 3);
    let later = append(&log, export("2026-03-03", &["a", "b", "a", "c"])).await.unwrap();
    assert_eq!((later.events, later.skipped), (1, 3));
    assert_eq!(one(&log, "SELECT DISTINCT message_data FROM fivetran_log.log").await, "{\"cut");
}

#[tokio::test]
async fn bobsled_steps_fail_without_being_outcomes() {
    let lines = std::fs::read_to_string(sample("bobsled.jsonl"))
        .unwrap()
        .replace("Sync failed", "SYNC FAILED")
        .replace("Sledhouse Table created", "Brand new");
    assert_eq!(
        mapped(&lines, "event_type, status, severity, triggered_by, resource_id, error_message").await,
        [
            "Brand new|NULL|info|manual|prices|NULL",
            "run.started|NULL|info|system|prices|NULL",
            "load.failed|NULL|critical|system|prices|Access denied",
            "run.failed|failed|critical|system|prices|Access denied",
        ]
    );
}

#[tokio::test]
async fn openlineage_dbt_and_otlp_map_to_events_and_load_once() {
    for (name, columns, expected) in [
        (
            "openlineage.jsonl",
            "event_type, resource_id, row_count",
            &["run.started|airflow/nightly.load|NULL", "run.completed|airflow/nightly.load|880"][..],
        ),
        (
            "dbt_run_results.json",
            "status, resource_type, duration_ms",
            &["completed|model|2500", "cancelled|model|0", "failed|test|400"],
        ),
        (
            "otlp_logs.json",
            "event_type, severity, attributes",
            &[r#"upload.finished|info|{"bytes":9007199254740993}"#, "log|critical|NULL"],
        ),
    ] {
        let text = std::fs::read_to_string(sample(name)).unwrap();
        assert_eq!(mapped(&text, columns).await, expected);
        let log = memory("");
        append(&log, &*text).await.unwrap();
        assert_eq!(append(&log, text.replace("\":", "\" :")).await.unwrap().skipped as usize, expected.len(), "{name}");
    }
}

#[tokio::test]
async fn airbytes_notifications_are_outcomes_or_news() {
    let (connection, text) = (json!({"id": "c1", "name": "sheet", "url": "https://a.example/c1"}), "a sync ended");
    let ended = |job: i64, success: bool| {
        let data = json!({
            "connection": connection, "jobId": job, "finishedAt": hour(job), "success": success,
            "recordsCommitted": 14 * job, "durationInSeconds": 60, "errorMessage": (!success).then_some("cannot connect"),
        });
        json!({"text": text, "data": data})
    };
    let changed = json!({"data": {"workspace": {}, "connection": connection, "isBreakingChange": true}});
    let trial = json!({"text": "Hello World! This is a test from Airbyte"});
    let log = memory("");
    append(&log, json!([ended(1, true), ended(2, false), ended(2, false), changed, trial]).to_string()).await.unwrap();
    assert_eq!(
        rows(
            &log,
            "SELECT resource_name, status, row_count, duration_ms, error_message, url FROM runs ORDER BY run_id"
        )
        .await,
        [
            "sheet|completed|14|60000|NULL|https://a.example/c1",
            "sheet|failed|28|60000|cannot connect|https://a.example/c1"
        ]
    );
    let news = "SELECT event_type, severity FROM observability_events WHERE status IS NULL ORDER BY 1";
    assert_eq!(rows(&log, news).await, ["schema.changed|critical", "webhook.tested|info"]);
}

#[tokio::test]
async fn airbytes_queued_syncs_and_notices_are_no_outcomes() {
    let link = "<https://a.example/workspaces/w/connections/c1|sheet -&gt; db>";
    let notice = |text: &str, blocks: &[&str]| {
        let blocks = blocks.iter().map(|text| json!({"type": "section", "text": {"type": "mrkdwn", "text": text}}));
        json!({"text": text, "blocks": Vec::from_iter(blocks)})
    };
    let data = json!({"connection": {"id": "c1", "name": "sheet -> db"}, "jobId": 7, "success": false});
    let (title, detected) = (format!("[eu] Notice: {link}"), format!("Airbyte detected schema changes for '{link}'."));
    for (sent, expected) in [
        (json!({"text": "Your sync for connection 'sheet' is queued.", "data": data}), "sync.queued|info"),
        (notice("It was automatically disabled because it failed.", &[&title]), "sync.auto_paused|critical"),
        (notice("It is scheduled to be automatically disabled.", &[&title]), "connection.notified|warning"),
        (notice(&format!("[eu] The schema of '{link}' has changed."), &[]), "schema.changed|info"),
        (notice(&detected, &[&detected, "Please review them."]), "schema.changed|info"),
        (
            notice(&detected, &[&detected, "It has automatically disabled your connections."]),
            "sync.auto_paused|critical",
        ),
    ] {
        let log = memory("");
        append(&log, sent.to_string()).await.unwrap();
        let stored =
            "SELECT event_type, severity, status, resource_type, resource_id, resource_name FROM observability_events";
        assert_eq!(one(&log, stored).await, format!("{expected}|NULL|sync|c1|sheet -> db"));
    }
    let log = memory("");
    let unlinked =
        "Your connection from Airbyte to db was automatically disabled because it failed.\nConnection ID: c2\n";
    append(&log, json!({"text": unlinked}).to_string()).await.unwrap();
    assert_eq!(one(&log, "SELECT event_type, resource_id FROM observability_events").await, "sync.auto_paused|c2");
}

#[tokio::test]
async fn an_openlineage_run_whose_checks_failed_is_a_warning() {
    let checked =
        json!({"inputFacets": {"dataQualityAssertions": {"assertions": [{"success": true}, {"success": false}]}}});
    let written = json!({"facets": {"outputStatistics": {"rowCount": 4}}});
    let event = json!({
        "eventTime": hour(1), "eventType": "COMPLETE", "run": {"runId": "r"}, "job": {"name": "check"}, "inputs": [checked], "outputs": [written],
    });
    assert_eq!(mapped(&event.to_string(), "status, severity, row_count").await, ["completed|warning|4"]);
}

#[tokio::test]
async fn otlp_records_are_found_under_each_spelling_and_need_no_time() {
    let camel =
        json!({"timeUnixNano": "1772355600000000000", "severityText": "ERROR2", "body": {"stringValue": "hello"}});
    let snake =
        json!({"time_unix_nano": "1772355600000000000", "severity_number": 18, "body": {"string_value": "hello"}});
    for request in [
        json!({"resourceLogs": [{"instrumentationLibraryLogs": [{"logRecords": [camel]}]}]}),
        json!({"resource_logs": [{"scope_logs": [{"log_records": [snake]}]}]}),
    ] {
        assert_eq!(
            mapped(&request.to_string(), "occurred_at, severity, message").await,
            ["2026-03-01T09:00:00Z|critical|hello"]
        );
    }
    let log = memory("").with_clock(runlog::Clock::manual(hour(5)));
    let with = |key: &str, records: Value| json!({"resourceLogs": [{"scopeLogs": [{key: records}]}]}).to_string();
    assert!(append(&log, with("entries", json!([camel]))).await.unwrap_err().message().contains("\"entries\""));

    let mixed = with("logRecords", json!([{}, {"timeUnixNano": "soon"}]));
    let appended = append_with(&log, mixed, &AppendOptions::default().on_error(OnError::Quarantine)).await.unwrap();
    assert_eq!((appended.events, appended.quarantined), (1, 1));
    assert_eq!(one(&log, "SELECT DISTINCT occurred_at FROM observability_events").await, "2026-03-01T05:00:00Z");
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn public_event_files_give_their_known_answers() {
    let total = "SELECT count(*) FROM observability_events";
    for (name, sql, expected) in [
        (
            "fivetran/log.csv",
            "SELECT count(*), sum((message_data->>'count')::BIGINT), count(message_data) - count(parse_json(message_data)) FROM fivetran_log.log",
            "35|11624686092|1",
        ),
        (
            "fivetran/log_schema_events.csv",
            "SELECT (SELECT count(*) FROM observability_events), count(*), count(DISTINCT change) FROM schema_changes",
            "28|4|4",
        ),
        (
            "openlineage/airflow.ndjson",
            "SELECT (SELECT count(*) FROM observability_events), count(*), min(status), max(status), count(status) FROM runs",
            "32|16|completed|completed|16",
        ),
        ("openlineage/event_full.json", total, "1"),
        (
            "openlineage/event_required_no_timezone.json",
            "SELECT occurred_at FROM observability_events",
            "2020-12-28T19:51:01.641499Z",
        ),
        ("openlineage/event_dataset_event.json", "SELECT resource_type FROM observability_events", "dataset"),
        (
            "dbt/run_results_fail.json",
            "SELECT status, count(*) FROM runs GROUP BY 1 ORDER BY 1",
            "cancelled|1\ncompleted|2\nfailed|1",
        ),
        ("dbt/run_results_duckdb.json", "SELECT DISTINCT source FROM runs", "dbt"),
        ("otlp/logs.json", "SELECT severity, attributes->>'int.attribute' FROM observability_events", "info|10"),
    ] {
        let path = public(name);
        let log = memory("");
        append_file(&log, &path).await.unwrap();
        assert_eq!(append(&log, std::fs::read(&path).unwrap()).await.unwrap().events, 0, "{name} loaded twice");
        assert_eq!(one(&log, sql).await, expected, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn public_awkward_files_give_their_known_answers() {
    let (ragged, foreign) = (public("fivetran/log_bad_quoting.csv"), public("other/dbt_log.jsonl"));
    let log = memory("");
    assert!(append_file(&log, &ragged).await.unwrap_err().message().contains("log_bad_quoting.csv:26:"));
    assert_eq!(
        log.append_from([Input::path(ragged)], &AppendOptions::default().on_error(OnError::Quarantine))
            .await
            .unwrap()
            .events,
        25
    );
    let lines =
        "SELECT attributes->>'line' FROM observability_events WHERE event_type = 'contract.violation' ORDER BY 1";
    assert_eq!(rows(&log, lines).await, ["26", "27", "29"]);

    let options = AppendOptions::default()
        .map("occurred_at=info.ts".parse().unwrap())
        .map("event_type=info.name".parse().unwrap());
    assert_eq!(log.append_from([Input::path(foreign)], &options).await.unwrap().events, 85);
}

#[tokio::test]
async fn a_fivetran_export_comes_back_as_it_went_in() {
    assert_comes_back(sample("fivetran_log.csv")).await;
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn public_fivetran_export_comes_back_as_it_went_in() {
    assert_comes_back(public("fivetran/log.csv")).await;
}

async fn assert_comes_back(path: std::path::PathBuf) {
    let log = memory("fivetran_schema = 'ft'");
    append_file(&log, &path).await.unwrap();
    let mut file = csv::Reader::from_path(&path).unwrap();
    let columns: Vec<String> = file.headers().unwrap().iter().map(str::to_owned).collect();
    let as_returned = |(column, cell): (&String, &str)| match (&**column, cell) {
        (_, "") => "NULL".to_owned(),
        ("time_stamp" | "_fivetran_synced", time) => {
            runlog::chrono::NaiveDateTime::parse_from_str(time, "%F %T%.f").unwrap().format("%FT%T%.fZ").to_string()
        }
        _ => cell.to_owned(),
    };
    let mut expected: Vec<_> = file
        .records()
        .map(|row| columns.iter().zip(&row.unwrap()).map(as_returned).collect::<Vec<_>>().join("|"))
        .collect();
    let mut actual = rows(&log, &format!("SELECT {} FROM `any-project.ft.LOG`", columns.join(", "))).await;
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected);
}
