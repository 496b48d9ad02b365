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
