//! What a real Airflow, dbt and Python extract wrote when they were broken, and the checks that come with the test data.

use runlog::{AppendOptions, Input, Log};

use crate::support::*;

const NOW: &str = "2026-12-31T04:45:00Z";
const OPEN: &str = "SELECT resource_name, trouble FROM incidents WHERE resolved_at IS NULL ORDER BY 1";

/// Appends a folder's files whose names begin with each prefix in turn, with a pass after each.
async fn replay(folder: &str, prefixes: &[&str], now: &str) -> Log {
    let log = memory("").with_clock(runlog::Clock::manual(now.parse().unwrap()));
    for prefix in prefixes {
        let mut files = files_under(&outside_data(&format!("cases/trial/{folder}")));
        files.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix));
        log.append_from(files.iter().map(Input::path), &AppendOptions::default()).await.unwrap();
        log.monitor(now.parse().unwrap()).await.unwrap();
    }
    assert_eq!(log.verify().await.unwrap().problems, [""; 0]);
    log
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn one_failing_test_is_one_incident() {
    let log = replay("one-test-three-pages", &[""], NOW).await;
    assert_eq!(rows(&log, "SELECT resource_type, owners FROM incidents").await, ["test|finance, platform"]);
    assert_eq!(one(&log, "SELECT health FROM resource_health WHERE resource_name = 'dim_customers'").await, "warning");
    assert_eq!(one(&log, "SELECT owner FROM runs WHERE resource_name = 'dim_customers'").await, "finance");
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn dev_and_ci_leave_production_as_it_was() {
    let alone = replay("dev-heals-prod", &["prod-"], NOW).await;
    let with_others = replay("dev-heals-prod", &["prod-", "dev-", "ci-"], NOW).await;
    assert_eq!(rows(&alone, OPEN).await, ["fct_orders|failing"]);
    for table in ["incidents", "resource_health"] {
        let sql = format!("SELECT * FROM {table} ORDER BY resource_id");
        assert_eq!(rows(&with_others, &sql).await, rows(&alone, &sql).await);
    }
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn each_other_fault_has_its_incidents() {
    assert_eq!(rows(&replay("backfill-resolves-today", &[""], NOW).await, OPEN).await, ["ledger.load|failing"]);
    assert_eq!(rows(&replay("unrelated-dags-merged", &[""], NOW).await, OPEN).await.len(), 2);
    let cause = one(&replay("known-failure-worsens", &["1-", "2-"], NOW).await, "SELECT cause FROM incidents").await;
    assert!(cause.starts_with("400 ") && !cause.contains('\n'), "{cause}");
    for hour in ["zero-6", "zero-9"] {
        let log = replay("zero-rows-off-hour", &["history", hour], "2026-12-07T09:05:00Z").await;
        assert_eq!(
            one(&log, "SELECT count(*) FROM observability_events WHERE event_type = 'run.volume_anomaly'").await,
            "1"
        );
        assert_eq!(one(&log, "SELECT trouble FROM incidents WHERE resolved_at IS NULL").await, "unusual");
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs RUNLOG_TEST_DATA"]
fn the_cases_from_public_bug_reports_pass() {
    let scripts = files_under(&outside_data("cases/health")).into_iter().filter(|path| path.ends_with("cmd.sh"));
    let start = |script: std::path::PathBuf| {
        let mut command = std::process::Command::new("bash");
        command.arg(&script).env("RUNLOG", env!("CARGO_BIN_EXE_runlog"));
        (script, command.output().unwrap())
    };
    let outputs = Vec::from_iter(scripts.map(start));
    let failed = Vec::from_iter(outputs.iter().filter(|(_, output)| !output.status.success()));
    assert!(!outputs.is_empty() && failed.is_empty(), "{failed:?}");
}
