//! Lineage from each tool, and following it from trouble to its cause.

use serde_json::{Value, json};

use crate::cli::Shell;
use crate::support::*;

const EDGES: &str = "SELECT upstream_id || ' > ' || downstream_id, dataset FROM lineage ORDER BY 1";

fn manifest(at: i64, models: &[(&str, &str)], padding: usize) -> String {
    let node = |(name, after): &(&str, &str)| {
        let node = json!({"relation_name": format!("`Wh`.`Marts`.`{name}`"), "depends_on": {"nodes": [after]}, "raw_code": " ".repeat(padding)});
        (format!("model.p.{name}"), node)
    };
    let metadata = json!({"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "generated_at": hour(at), "project_name": "p"});
    let sources = json!({"source.p.raw.orders": {"relation_name": "\"WH\".\"RAW\".\"ORDERS\""}});
    json!({"metadata": metadata, "nodes": Value::Object(models.iter().map(node).collect()), "sources": sources})
        .to_string()
}

fn lineage_event(job: &str, reads: [&str; 2], writes: [&str; 2]) -> String {
    let dataset = |[namespace, name]: [&str; 2]| json!([{"namespace": namespace, "name": name}]);
    json!({"eventTime": hour(1), "eventType": "COMPLETE", "run": {"runId": job}, "job": {"namespace": "n", "name": job},
        "inputs": dataset(reads), "outputs": dataset(writes)})
    .to_string()
}

fn fivetran(event: &str, at: &str, data: Value) -> String {
    json!({"event": event, "created": at, "connector_id": "pg", "connector_type": "postgres", "sync_id": at, "data": data}).to_string()
}

#[tokio::test]
async fn tools_meet_at_a_dataset_and_never_across_destinations() {
    let log = memory("resource.'cron/mail'.after = ['cron/export']");
    let export = |destination: Option<&str>| {
        json!({"occurred_at": hour(2), "event_type": "run.completed", "resource_type": "cron", "resource_id": "export",
            "destination_id": destination, "attributes": {"reads": ["s3://lake/Report/"], "writes": "x.y, x.z"}})
        .to_string()
    };
    for input in [
        fivetran("records_modified", "2026-03-01T00:00:00Z", json!({"schema": "raw", "table": "orders", "count": 5})),
        manifest(0, &[("a", "source.p.raw.orders")], 0),
        lineage_event("report", ["snowflake://acct", "WH.MARTS.A"], ["s3://lake", "Report"]),
        lineage_event("other", ["snowflake://acct", "DEV.MARTS.A"], ["s3://pond", "Report"]),
        export(None),
        export(Some("acme")),
    ] {
        append(&log, input).await.unwrap();
    }
    for _before_and_after_a_pass in 0..2 {
        assert_eq!(
            rows(&log, EDGES).await,
            [
                "export > mail|NULL",
                "model.p.a > n/report|wh.marts.a",
                "n/report > export|s3://lake/Report",
                "pg > source.p.raw.orders|raw.orders",
                "source.p.raw.orders > model.p.a|wh.raw.orders",
            ]
        );
        log.monitor(hour(3)).await.unwrap();
    }
}

#[tokio::test]
async fn a_newer_manifest_replaces_the_edges_and_retires_what_it_lacks() {
    // The second size is read in pieces.
    for padding in [0, 3 << 20] {
        let log = memory("");
        let old = [("a", "source.p.raw.orders"), ("b", "model.p.a"), ("c", "model.p.b")];
        append(&log, manifest(5, &[("a", "source.p.raw.orders"), ("c", "model.p.a")], padding)).await.unwrap();
        append(&log, manifest(0, &old, padding)).await.unwrap();
        let failure = runlog::Event::new("run.failed").resource_type("model").resource_id("model.p.b");
        log.append([failure.occurred_at(hour(1))]).await.unwrap();
        assert_eq!(
            rows(&log, EDGES).await,
            ["model.p.a > model.p.c|wh.marts.a", "source.p.raw.orders > model.p.a|wh.raw.orders"]
        );
        log.monitor(hour(6)).await.unwrap();
        assert_eq!(
            one(&log, "SELECT health, (SELECT count(*) FROM incidents) FROM resource_health").await,
            "retired|0"
        );
    }
}

#[test]
fn a_wrapped_job_says_what_it_reads_and_writes() {
    let shell = Shell::new();
    shell.run(&[
        "run",
        "--resource",
        "cron/load",
        "--writes",
        "raw.a,raw.b",
        "--",
        "sh",
        "-c",
        "echo no route >&2; exit 1",
    ]);
    shell.run(&["run", "--resource", "cron/sum", "--reads", "RAW.B", "--", "false"]);
    shell.ok(&["monitor"]);
    assert_eq!(shell.sql("SELECT resource_id, cause, affected FROM incidents"), "load,no route,1");
    assert!(shell.ok(&["status"]).starts_with("open_incident"));
}

#[test]
fn the_demo_has_an_incident_across_three_tools_and_an_anomaly() {
    let shell = Shell::new();
    shell.ok(&["demo"]);
    let why = shell.ok(&["why", "revenue_report"]);
    assert!(
        why.contains("  sync/stripe: failing") && why.contains("-> model/model.finance.revenue_daily: blocked"),
        "{why}"
    );
    assert_eq!(shell.sql("SELECT resource_id FROM incidents WHERE cause LIKE 'moved %'"), "orders");
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn why_leads_from_a_skipped_dbt_model_to_the_fivetran_sync() {
    let log = memory("");
    let written = json!({"schema": "raw", "table": "payments", "count": 5});
    append(&log, fivetran("records_modified", "2026-12-25T13:00:00Z", written)).await.unwrap();
    append(&log, fivetran("sync_end", "2026-12-25T13:46:50Z", json!({"status": "FAILURE", "reason": "no route"})))
        .await
        .unwrap();
    for name in ["manifest", "run_results_3", "run_results_4", "run_results_5", "sources"] {
        append_file(&log, &outside_data(&format!("cases/dbt/{name}.json"))).await.unwrap();
    }
    log.monitor("2026-12-25T14:00:00Z".parse().unwrap()).await.unwrap();
    let why = log.why("revenue_daily", None).await.unwrap().remove(0);
    assert_eq!(
        Vec::from_iter(why.chain.iter().map(|resource| &resource.id)),
        [
            "pg",
            "source.shop.raw.payments",
            "model.shop.stg_payments",
            "model.shop.fct_orders",
            "model.shop.revenue_daily"
        ]
    );
    assert_eq!(why.waiting[0].id, "exposure.shop.revenue_dashboard");
    let incident =
        format!("SELECT resource_id, affected FROM incidents WHERE incident_id = '{}'", why.incident_id.unwrap());
    // The test of e-mail addresses fails for a reason of its own.
    assert_eq!(
        (one(&log, &incident).await, one(&log, "SELECT count(*) FROM incidents").await),
        ("pg|5".into(), "2".into())
    );
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn airflows_tasks_follow_each_other_and_its_dag_fails_with_them() {
    let log = memory("");
    append_file(&log, &outside_data("cases/airflow/scheduler.jsonl")).await.unwrap();
    let edges = rows(&log, EDGES).await.join("\n").replace("prod-airflow/orders_etl.", "");
    assert_eq!(
        edges,
        "extract > flaky|NULL\nextract > optional|NULL\nextract > per_region|NULL\n\
         extract > transform|/srv/airflow/orders.csv\nflaky > transform|NULL"
    );
    log.monitor("2026-12-25T15:00:00Z".parse().unwrap()).await.unwrap();
    assert_eq!(one(&log, "SELECT count(*), sum(affected) FROM incidents").await, "2|1");
}
