//! What is true of one tool's events and not of another's.

use runlog::chrono::Duration;
use runlog::{Event, Log, Resource};
use serde_json::{Value, json};

use crate::support::*;

const AIRFLOW: &str = "https://github.com/apache/airflow/tree/providers-openlineage/2.20.3";
const SPARK: &str = "https://github.com/OpenLineage/OpenLineage/tree/1.37.0/integration/spark";
const HEALTH: &str = "SELECT health FROM resource_health ORDER BY resource_id";
const OPEN_INCIDENTS: &str = "SELECT resource_id, cause FROM incidents WHERE resolved_at IS NULL ORDER BY 1";

fn lineage(producer: &str, state: &str, minutes: i64, job: &str) -> Value {
    json!({"eventTime": hour(0) + Duration::minutes(minutes), "eventType": state, "producer": producer,
        "run": {"runId": job}, "job": {"namespace": "n", "name": job}})
}

fn dbt(at: i64, args: Value, results: Value) -> Value {
    let schema = "https://schemas.getdbt.com/dbt/run-results/v6.json";
    let metadata = json!({"dbt_schema_version": schema, "generated_at": hour(at), "invocation_id": format!("i{at}")});
    json!({"metadata": metadata, "args": args, "results": results})
}

async fn monitored(records: impl IntoIterator<Item = Value>, now: i64) -> Log {
    let log = memory("");
    for record in records {
        append(&log, record.to_string()).await.unwrap();
    }
    log.monitor(hour(now)).await.unwrap();
    log
}

#[tokio::test]
async fn a_complete_after_a_fail_is_a_success_from_airflow_and_not_from_spark() {
    for (producer, expected) in [(AIRFLOW, "healthy"), (SPARK, "failing")] {
        let log = monitored([lineage(producer, "FAIL", 1, "a"), lineage(producer, "COMPLETE", 9, "a")], 1).await;
        assert_eq!(one(&log, HEALTH).await, expected);
    }
}

#[tokio::test]
async fn sparks_running_promises_no_next_one() {
    for (producer, expected) in [(SPARK, "running"), ("another", "failing")] {
        let log = monitored([lineage(producer, "START", 0, "a"), lineage(producer, "RUNNING", 1, "a")], 3).await;
        assert_eq!(one(&log, HEALTH).await, expected);
    }
}

#[tokio::test]
async fn a_stream_that_sends_no_heartbeats_may_be_silent_for_ever() {
    for (processing_type, state, expected) in
        [("STREAMING", "OTHER", "running"), ("STREAMING", "RUNNING", "failing"), ("BATCH", "OTHER", "failing")]
    {
        let mut start = lineage("flink", "START", 0, "a");
        start["job"]["facets"] = json!({"jobType": {"processingType": processing_type}});
        let log = memory("monitor.max_runtime = '45m'");
        append(
            &log,
            format!(
                "{start}
{}",
                lineage("flink", state, 1, "a")
            ),
        )
        .await
        .unwrap();
        log.monitor(hour(100)).await.unwrap();
        assert_eq!(one(&log, HEALTH).await, expected);
    }
}

#[tokio::test]
async fn a_stream_is_well_again_once_it_is_heard_from() {
    let stream = |state, minutes, run| {
        let mut event = lineage("another", state, minutes, "a");
        (event["run"]["runId"], event["job"]["facets"]) =
            (json!(run), json!({"jobType": {"processingType": "STREAMING"}}));
        event
    };
    for (end, run) in [("RUNNING", "same"), ("FAIL", "same"), ("FAIL", "next")] {
        let log = monitored([stream("START", 0, "same"), stream(end, 1, "same")], 3).await;
        assert_eq!(one(&log, HEALTH).await, "failing");
        append(&log, stream("RUNNING", 200, run).to_string()).await.unwrap();
        assert_eq!(one(&log, HEALTH).await, "running", "{end} {run}");
    }
}

#[tokio::test]
async fn a_run_that_starts_again_can_end_differently() {
    let events = [("FAIL", 1), ("START", 2), ("COMPLETE", 3)].map(|(state, at)| lineage(SPARK, state, at, "a"));
    assert_eq!(one(&monitored(events[..2].to_vec(), 1).await, HEALTH).await, "failing");
    assert_eq!(one(&monitored(events, 1).await, HEALTH).await, "healthy");
}

#[tokio::test]
async fn facets_and_row_counts_may_come_on_any_event_of_a_run() {
    let writing = |state, at, table, rows| {
        let mut event = lineage(SPARK, state, at, "a");
        event["outputs"] =
            json!([{"namespace": "n", "name": table, "outputFacets": {"outputStatistics": {"rowCount": rows}}}]);
        event
    };
    let mut other = writing("OTHER", 3, "y", 20);
    other["run"]["facets"] = json!({"errorMessage": {"message": "no disk"}, "parent": {"run": {"runId": "p"}}});
    let events = [writing("START", 0, "x", 1), writing("RUNNING", 1, "x", 300), other, writing("FAIL", 4, "z", 1)];
    let log = memory("");
    for event in events {
        append(&log, event.to_string()).await.unwrap();
        log.monitor(hour(0)).await.unwrap();
    }
    assert_eq!(one(&log, "SELECT row_count, error_message, parent_run_id FROM runs").await, "321|no disk|p");
}

#[tokio::test]
async fn a_test_that_dbt_ol_reports_says_why_it_failed_and_is_about_its_table() {
    let producer = "https://github.com/OpenLineage/OpenLineage/tree/1.37.0/integration/dbt";
    let [mut model, mut test, mut skipped] =
        [("COMPLETE", 1, "orders"), ("FAIL", 2, "orders.test"), ("ABORT", 3, "revenue")]
            .map(|(state, at, job)| lineage(producer, state, at, job));
    let assertions =
        json!({"dataQualityAssertions": {"assertions": [{"assertion": "unique", "column": "id", "success": false}]}});
    model["outputs"] = json!([{"namespace": "n", "name": "wh.orders"}]);
    test["inputs"] = json!([{"namespace": "n", "name": "wh.orders", "facets": assertions}]);
    skipped["inputs"] = model["outputs"].clone();
    let log = monitored([model, test, skipped], 1).await;
    assert_eq!(rows(&log, OPEN_INCIDENTS).await, ["n/orders.test|unique failed in wh.orders, column id"]);
    assert_eq!(rows(&log, HEALTH).await, ["warning", "failing", "blocked"]);
}

#[tokio::test]
async fn fusions_no_op_is_no_trouble_and_dbt_and_airbyte_give_a_runs_start() {
    let timing = json!([{"name": "execute", "started_at": hour(-1), "completed_at": hour(0)}]);
    let no_op = json!([{"unique_id": "model.p.a", "status": "skipped", "message": "Skipped", "timing": timing}]);
    let sync = json!({"data": {"connection": {"id": "c"}, "jobId": 1, "success": true, "startedAt": hour(-1), "finishedAt": hour(0)}});
    let log = monitored([dbt(0, json!({"which": "build"}), no_op), sync], 1).await;
    assert_eq!(rows(&log, HEALTH).await, ["healthy"; 2]);
    assert_eq!(
        rows(&log, "SELECT DATEDIFF(hour, started_at, ended_at), skipped FROM runs ORDER BY 2").await,
        ["1|false", "1|true"]
    );
}

#[tokio::test]
async fn a_connection_that_airbyte_switches_off_is_an_incident_until_it_syncs_again() {
    let log = memory("").with_clock(runlog::Clock::manual(hour(0)));
    let text = "Your connection from A to B was automatically disabled because it failed\nConnection ID: c";
    append(&log, json!({"text": text}).to_string()).await.unwrap();
    log.monitor(hour(0)).await.unwrap();
    assert_eq!(rows(&log, OPEN_INCIDENTS).await, ["c|was switched off by the tool that runs it"]);
    let sync = json!({"data": {"connection": {"id": "c"}, "jobId": 1, "success": true, "finishedAt": hour(1)}});
    append(&log, sync.to_string()).await.unwrap();
    log.monitor(hour(2)).await.unwrap();
    assert_eq!((rows(&log, OPEN_INCIDENTS).await.len(), one(&log, HEALTH).await), (0, "healthy".to_owned()));
}

#[tokio::test]
async fn a_dataset_has_several_names() {
    let job = |name: &str, side: &str, dataset: Value| {
        let mut event = lineage(SPARK, "COMPLETE", 0, name);
        event[side] = json!([dataset]);
        event
    };
    let symlinks =
        json!({"symlinks": {"identifiers": [{"namespace": "hive://m", "name": "sales.orders", "type": "TABLE"}]}});
    let jobs = [
        job("writer", "outputs", json!({"namespace": "s3://lake", "name": "orders", "facets": symlinks})),
        job("by_partition", "inputs", json!({"namespace": "s3://lake", "name": "orders/day=2026-01-01/hour=3"})),
        job("by_s3a", "inputs", json!({"namespace": "s3a://lake", "name": "/orders/"})),
        job("by_table", "inputs", json!({"namespace": "hive://m", "name": "sales.orders"})),
        job("other", "inputs", json!({"namespace": "s3://lake", "name": "orders/table=refunds"})),
    ];
    assert_eq!(
        rows(&monitored(jobs, 1).await, "SELECT downstream_id, dataset FROM lineage ORDER BY 1").await,
        ["n/by_partition|s3://lake/orders", "n/by_s3a|s3://lake/orders", "n/by_table|sales.orders"]
    );
}

#[tokio::test]
async fn neither_a_dry_run_nor_a_freshness_check_mends_a_model() {
    let result = |status| json!([{"unique_id": "model.p.a", "status": status}]);
    let fresh = json!([{"unique_id": "model.p.a", "status": "Pass", "max_loaded_at_time_ago_in_s": 60.0}]);
    for (later, expected) in [
        (dbt(1, json!({"which": "build", "empty": true}), result("success")), "failing"),
        (dbt(1, json!({}), fresh), "failing"),
        (dbt(1, json!({"which": "build", "empty": false}), result("success")), "healthy"),
    ] {
        let log = monitored([dbt(0, json!({"which": "build"}), result("error")), later], 2).await;
        assert_eq!(one(&log, HEALTH).await, expected);
    }
}

#[tokio::test]
async fn what_fail_fast_skips_joins_the_incident_of_the_failure() {
    let results = json!([
        {"unique_id": "model.p.z", "status": "error", "message": "division by zero"},
        {"unique_id": "model.p.b", "status": "skipped", "message": "Skipping due to fail_fast"},
    ]);
    let log = monitored([dbt(0, json!({"which": "run"}), results)], 1).await;
    assert_eq!(rows(&log, OPEN_INCIDENTS).await, ["model.p.z|division by zero"]);
    assert_eq!(rows(&log, HEALTH).await, ["blocked", "failing"]);
}

#[tokio::test]
async fn a_warning_of_freshness_names_its_own_limit_in_any_letter_case() {
    let criteria =
        json!({"warn_after": {"count": 12, "period": "hour"}, "error_after": {"count": 48, "period": "hour"}});
    let result = json!([{"unique_id": "source.p.s.t", "status": "Warn", "max_loaded_at_time_ago_in_s": 46800.0, "criteria": criteria}]);
    let log = monitored([dbt(0, json!({}), result)], 1).await;
    assert_eq!(
        one(&log, "SELECT message FROM observability_events").await,
        "last loaded 13h ago; the limit is 12 hours"
    );
}

#[tokio::test]
async fn lineage_leads_through_a_dbt_function() {
    let after = |id: &str| json!({"depends_on": {"nodes": [id]}});
    let metadata =
        json!({"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "generated_at": hour(0)});
    let manifest = json!({"metadata": metadata, "nodes": {"model.p.b": after("function.p.f")}, "functions": {"function.p.f": after("model.p.a")}});
    let edges =
        rows(&monitored([manifest], 1).await, "SELECT upstream_id, downstream_id FROM lineage ORDER BY 1").await;
    assert_eq!(edges, ["function.p.f|model.p.b", "model.p.a|function.p.f"]);
}

#[tokio::test]
async fn failures_are_grouped_only_by_a_message_that_gives_a_reason() {
    for (message, expected) in [
        ("disk is full", &["a|disk is full"][..]),
        ("exited with code 1", &["a|exited with code 1", "b|exited with code 1"]),
    ] {
        let log = memory("");
        let failure = |id| Event::new("run.failed").occurred_at(hour(0)).resource(&Resource::new("cron", id));
        log.append(["a", "b"].map(|id| failure(id).message(message))).await.unwrap();
        log.monitor(hour(1)).await.unwrap();
        assert_eq!(rows(&log, OPEN_INCIDENTS).await, expected);
    }
}
