//! What a run is, and what runs say of their resource, for each source.

use runlog::chrono::Duration;
use runlog::{Event, Log, Resource};
use serde_json::{Value, json};

use crate::cli::Shell;
use crate::support::*;

const HEALTH: &str = "SELECT resource_id, health, failure_streak FROM resource_health ORDER BY 1";

fn of_sync(event_type: &str, hours: i64) -> Event {
    Event::new(event_type).occurred_at(hour(hours)).resource(&Resource::new("sync", "a"))
}

/// An OpenLineage event, as a line of JSON.
fn lineage(state: &str, hours: i64, job: &str, run_id: &str, facets: Value) -> String {
    let event = json!({
        "eventType": state,
        "eventTime": hour(hours),
        "job": {"namespace": "n", "name": job},
        "run": {"runId": run_id, "facets": facets},
        "producer": "https://example.com",
        "schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json",
    });
    format!("{event}\n")
}

/// The end of one try of an Airflow task, in the DAG's run `dag`.
fn task(state: &str, hours: i64, job: &str, attempt: i64, retries: i64) -> String {
    let facets = json!({
        "parent": {"run": {"runId": "dag"}},
        "airflow": {"task": {"retries": retries}, "taskInstance": {"try_number": attempt}},
    });
    lineage(state, hours, job, &format!("{job}-{hours}"), facets)
}

async fn with_lines(lines: &[String]) -> Log {
    let log = memory("");
    append(&log, lines.concat()).await.unwrap();
    log
}

#[tokio::test]
async fn retries_and_mapped_tasks_count_as_one_outcome() {
    let log = with_lines(&[
        task("FAIL", 1, "recovers", 1, 2),
        task("FAIL", 2, "recovers", 2, 2),
        task("COMPLETE", 3, "recovers", 3, 2),
        task("FAIL", 1, "waiting", 1, 1),
        task("FAIL", 1, "gives_up", 1, 1),
        task("FAIL", 2, "gives_up", 2, 1),
        task("FAIL", 1, "mapped", 1, 0),
        task("FAIL", 2, "mapped", 1, 0),
        task("COMPLETE", 3, "mapped", 1, 0),
        task("FAIL", 1, "cleared", 1, 0),
        task("COMPLETE", 9, "cleared", 2, 0),
    ])
    .await;
    assert_eq!(
        rows(&log, HEALTH).await,
        [
            "n/cleared|healthy|0",
            "n/gives_up|failing|1",
            "n/mapped|failing|1",
            "n/recovers|healthy|0",
            "n/waiting|healthy|0"
        ]
    );
    assert_eq!(one(&log, "SELECT count(*), count(*) FILTER (WHERE retried) FROM runs").await, "11|4");
    assert!(log.monitor(hour(10)).await.unwrap().signals.is_empty());
}

#[tokio::test]
async fn without_ids_a_retry_that_starts_as_the_failure_ends_is_the_second_of_two_runs() {
    let log = memory("");
    let runs = "SELECT status, duration_ms / 3600000 FROM runs ORDER BY first_event_at";
    log.append([of_sync("run.started", 0), of_sync("run.failed", 1)]).await.unwrap();
    log.monitor(hour(1)).await.unwrap();
    log.append([of_sync("run.started", 1), of_sync("run.completed", 3)]).await.unwrap();
    assert_eq!(rows(&log, runs).await, ["failed|1", "completed|2"]);

    // With no run going, a start and an outcome of one instant are one run.
    log.append([of_sync("run.completed", 4), of_sync("run.started", 4)]).await.unwrap();
    log.monitor(hour(4)).await.unwrap();
    assert_eq!(rows(&log, runs).await, ["failed|1", "completed|2", "completed|0"]);
}

#[tokio::test]
async fn a_mapped_task_has_recovered_only_once_its_parent_has_ended() {
    for (second_shard, expected) in [("FAIL", None), ("COMPLETE", Some("sync.recovered"))] {
        let log = memory("monitor = { alert_after = 1, zombie_after = '0s' }");
        let signal_after = async |line: String| {
            append(&log, line).await.unwrap();
            let signals = log.monitor(hour(9)).await.unwrap().signals;
            signals.into_iter().find(|(_, resource)| resource.id == "n/mapped").map(|(event_type, _)| event_type)
        };
        assert!(signal_after(lineage("FAIL", 0, "mapped", "yesterday", json!({}))).await.is_some());
        assert_eq!(signal_after(lineage("START", 1, "dag", "dag", json!({}))).await, None);
        assert_eq!(signal_after(task("COMPLETE", 2, "mapped", 1, 0)).await, None);
        assert_eq!(signal_after(task(second_shard, 3, "mapped", 1, 0)).await, None);
        assert_eq!(signal_after(lineage("COMPLETE", 4, "dag", "dag", json!({}))).await.as_deref(), expected);
    }
}

#[tokio::test]
async fn an_openlineage_run_keeps_its_id_through_a_new_name_and_its_failure_through_a_complete() {
    let log = with_lines(&[
        lineage("START", 0, "unknown", "r", json!({})),
        lineage("FAIL", 1, "load", "r", json!({"errorMessage": {"message": "no space"}})),
        lineage("COMPLETE", 1, "load", "r", json!({})).replace("01:00:00", "01:00:02"),
    ])
    .await;
    let sql = "SELECT resource_id, status, duration_ms, error_message FROM runs";
    assert_eq!(rows(&log, sql).await, ["n/load|failed|3600000|no space"]);
    assert_eq!(rows(&log, HEALTH).await, ["n/load|failing|1"]);
}

#[tokio::test]
async fn an_id_that_returns_after_more_than_a_week_is_a_new_run() {
    for (later, runs) in [(Duration::zero(), "1"), (Duration::microseconds(1), "2")] {
        let (log, again) = (memory(""), of_sync("run.completed", 0).occurred_at(hour(7 * 24) + later));
        log.append([of_sync("run.failed", 0), again].map(|event| event.run_id("1"))).await.unwrap();
        assert_eq!(one(&log, "SELECT count(*) FROM runs").await, runs);
    }
}

#[tokio::test]
async fn a_retired_resource_gets_no_signals_until_it_runs_again() {
    let log = memory("");
    // The last run was going when it was retired.
    let history = ["run.failed", "run.failed", "run.started", "resource.retired", "run.failed"];
    log.append(history.iter().zip(0..).map(|(event_type, hours)| of_sync(event_type, hours))).await.unwrap();
    assert!(log.monitor(hour(99)).await.unwrap().signals.is_empty());
    assert_eq!(rows(&log, HEALTH).await, ["a|retired|3"]);
    log.append([of_sync("run.failed", 100)]).await.unwrap();
    assert_eq!(log.monitor(hour(100)).await.unwrap().signals[0].0, "sync.consecutive_failures");
    assert_eq!(rows(&log, HEALTH).await, ["a|failing|4"]);
}

#[tokio::test]
async fn health_names_the_owner_the_mute_and_the_next_run() {
    let log = memory("");
    log.append((0..5).map(|day| of_sync("run.completed", 24 * day).attribute("owner", format!("team {day}"))))
        .await
        .unwrap();
    log.append([of_sync("resource.muted", 1).attribute("until", "2026-04-01T00:00:00Z")]).await.unwrap();
    assert_eq!(
        one(&log, "SELECT resource_name, owner, muted_until, next_expected_at FROM resource_health").await,
        "a|team 4|2026-04-01T00:00:00Z|2026-03-06T00:00:00Z"
    );
}

/// Appends events an hour apart, none with a run id. Returns the type and hour of what a monitor adds.
async fn signals_of(settings: &str, event_types: &[&str], now: i64) -> Vec<String> {
    let log = memory(settings);
    log.append(event_types.iter().zip(0..).map(|(event_type, hours)| of_sync(event_type, hours))).await.unwrap();
    log.monitor(hour(now)).await.unwrap();
    let sql = "SELECT event_type, DATEDIFF(hour, '2026-03-01', occurred_at) FROM observability_events
               WHERE triggered_by = 'system' AND event_type NOT LIKE 'incident.%' ORDER BY 2, 1";
    rows(&log, sql).await
}

#[tokio::test]
async fn each_history_calls_for_its_signals() {
    let [start, failed, completed] = ["run.started", "run.failed", "run.completed"];
    let cases: [(&[&str], i64, &[&str]); 12] = [
        (&[start], 0, &[]),
        (&[start, "run.heartbeat"], 2, &["run.zombie|2"]),
        (&[start, "log", "log"], 3, &["run.zombie|3"]),
        (&[start, "run.zombie"], 9, &[]),
        (&[failed, failed, start], 3, &["run.zombie|3", "sync.consecutive_failures|3"]),
        (&[failed, "run.cancelled", failed, failed], 3, &["sync.consecutive_failures|3"]),
        (&[failed, failed, failed, "sync.consecutive_failures", completed], 4, &["sync.recovered|4"]),
        (&[failed, failed, "resource.resumed", failed], 3, &["sync.consecutive_failures|3"]),
        (&[failed; 5], 99, &["sync.consecutive_failures|2"]),
        (&[failed, failed, failed, failed, failed, completed], 5, &["sync.consecutive_failures|2", "sync.recovered|5"]),
        (&[completed; 48], 50, &["resource.stale|48"]),
        (&[completed, completed, completed, completed, completed, "resource.stale"], 99, &[]),
    ];
    for (event_types, now, expected) in cases {
        assert_eq!(signals_of("", event_types, now).await, expected, "{event_types:?}");
    }
}

#[tokio::test]
async fn a_sum_of_counts_is_exact_or_null() {
    let log = memory("");
    let steps = [(i64::MAX, "9223372036854775807"), (5, "NULL"), (1, "NULL"), (-10, "9223372036854775803")];
    log.append([of_sync("run.started", 0)]).await.unwrap();
    for ((count, sum), hours) in steps.into_iter().zip(1..) {
        log.append([of_sync("event.volume", hours).metric("rows", count).metric("rows_rejected", count)])
            .await
            .unwrap();
        assert_eq!(one(&log, "SELECT row_count, rejected_rows FROM runs").await, format!("{sum}|{sum}"));
        log.monitor(hour(hours)).await.unwrap();
    }
}

#[tokio::test]
async fn a_declared_interval_needs_only_one_run() {
    assert_eq!(signals_of("monitor.every = '24h'", &["run.completed"], 24).await, [""; 0]);
    assert_eq!(signals_of("monitor.every = '24h'", &["run.completed"], 25).await, ["resource.stale|24"]);
}

#[test]
fn a_nested_run_knows_its_parent_whose_logs_show_it() {
    let (shell, runlog) = (Shell::new(), env!("CARGO_BIN_EXE_runlog"));
    let nested = ["outer", "middle", "inner"].map(|id| [runlog, "run", "--resource", "job/a", "--run-id", id, "--"]);
    shell.ok(&[&nested.concat()[1..], &["true"]].concat());
    assert_eq!(
        shell.sql("SELECT run_id, parent_run_id FROM runs ORDER BY started_at"),
        "outer,\nmiddle,outer\ninner,middle"
    );
    for (id, events) in [("outer", 6), ("middle", 4), ("inner", 2)] {
        assert_eq!(shell.ok(&["logs", "--run", id]).lines().count(), events, "{id}");
    }
}

#[test]
#[ignore = "needs RUNLOG_TEST_DATA"]
fn what_airflows_scheduler_sent() {
    let shell = Shell::new();
    shell.ok(&["append", outside_data("cases/airflow/scheduler.jsonl").to_str().unwrap()]);
    for _before_and_after_maintain in 0..2 {
        assert_eq!(
            shell.sql(HEALTH).replace("prod-airflow/orders_etl", ""),
            ",failing,1\n.extract,healthy,0\n.flaky,healthy,0\n.optional,healthy,0\n.per_region,failing,1\n.transform,failing,1"
        );
        assert_eq!(
            shell.sql("SELECT attempt, status, retried, owner, url LIKE 'http%' FROM runs WHERE resource_id LIKE '%flaky' ORDER BY 1"),
            "1,failed,true,data-platform,true\n2,failed,true,data-platform,true\n\
             3,failed,true,data-platform,true\n4,completed,false,data-platform,true"
        );
        let dag_run = shell.sql("SELECT run_id FROM runs WHERE parent_run_id IS NULL");
        let shown = shell.ok(&["logs", "--run", &dag_run, "--output", "jsonl"]);
        assert_eq!(shown.lines().count().to_string(), shell.sql("SELECT count(*) FROM observability_events"));
        shell.ok(&["maintain"]);
    }
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn what_dbt_wrote() {
    let log = memory("");
    for build in 1..=6 {
        append_file(&log, &outside_data(&format!("cases/dbt/run_results_{build}.json"))).await.unwrap();
    }
    let sql = "SELECT split_part(resource_id, '.', 3), health, failure_streak FROM resource_health
               WHERE health <> 'healthy' ORDER BY 1";
    assert_eq!(
        rows(&log, sql).await,
        [
            "accepted_values_stg_orders_status__paid__new|warning|0",
            "fct_orders|blocked|0",
            "not_null_customer_emails_email|failing|6",
            "revenue_daily|blocked|0",
            "revenue_dashboard|blocked|0",
            "stg_payments|failing|3",
        ]
    );
}
