//! What a writer adds to its events: the environment, the period, and the run around them.

use runlog::{AppendOptions, Input, OnError};
use serde_json::{Value, json};

use crate::cli::Shell;
use crate::support::*;

const ENVIRONMENTS: &str =
    "SELECT attributes->>'environment', count(*) FROM observability_events GROUP BY 1 ORDER BY 1";

fn in_dev() -> AppendOptions {
    AppendOptions::default().environment("dev")
}

#[tokio::test]
async fn the_environment_is_a_default_that_loses_no_attribute() {
    for (own, stored) in [
        (json!(null), r#"{"environment":"dev"}"#),
        (json!({"a": [1]}), r#"{"a":[1],"environment":"dev"}"#),
        (json!({"environment": "prod"}), r#"{"environment":"prod"}"#),
        (json!({"environment": null}), r#"{"environment":"dev"}"#),
        (json!([1, 2]), r#"{"value":[1,2],"environment":"dev"}"#),
        (json!("words"), r#"{"value":"words","environment":"dev"}"#),
    ] {
        // Enough records for their shape to be learned.
        let line = json!({"occurred_at": hour(1), "event_type": "test", "attributes": own}).to_string() + "\n";
        let log = memory("");
        append_with(&log, line.repeat(100), &in_dev()).await.unwrap();
        assert_eq!(one(&log, "SELECT DISTINCT attributes FROM observability_events").await, stored);
    }
}

#[tokio::test]
async fn every_kind_of_input_takes_the_environment_and_an_empty_one_is_none() {
    let (from, log) = (memory(""), memory(""));
    from.append((0..20).map(numbered)).await.unwrap();
    let columns = from.query("SELECT occurred_at, event_type FROM observability_events").await.unwrap();
    let lineage = json!({"eventTime": hour(1), "eventType": "START", "run": {"runId": "r"}, "job": {"name": "a"}});
    let inputs = [
        Input::batches(columns.batches().await.unwrap()),
        Input::events([numbered(1)]),
        Input::bytes(format!("{lineage}\n{{\"bad\": 1}}\n")),
    ];
    log.append_from(inputs, &in_dev().on_error(OnError::Quarantine)).await.unwrap();
    log.append_from([Input::events([numbered(2)])], &in_dev().environment(" ")).await.unwrap();
    assert_eq!(rows(&log, ENVIRONMENTS).await, ["dev|23", "NULL|1"]);
}

/// The attributes of the one event that the condition matches.
fn attributes(shell: &Shell, condition: &str) -> Value {
    let sql = format!("SELECT attributes FROM observability_events WHERE {condition}");
    let row: Value = serde_json::from_str(&shell.ok(&["sql", "--output", "jsonl", &sql])).unwrap();
    row["attributes"].as_str().map_or(row["attributes"].clone(), |text| serde_json::from_str(text).unwrap())
}

#[test]
#[cfg(unix)]
fn a_job_inherits_the_wrappers_environment_period_and_run() {
    let shell = Shell::new();
    shell.typed(
        "runlog run --resource job/a --run-id outer --environment dev --period-start 2026-03-01 -- sh -c '
            runlog emit inner
            runlog emit own --environment ci --period-start 2026-03-02T01:00:00+01:00 --attribute parent_run_id=other
            runlog run --resource job/b --run-id blank --environment \"\" --period-start \"\" -- runlog emit unset'",
    );
    let inherited = json!({"environment": "dev", "period_start": "2026-03-01T00:00:00Z"});
    assert_eq!(attributes(&shell, "event_type = 'inner'"), inherited);
    let own = json!({"environment": "ci", "period_start": "2026-03-02T00:00:00Z", "parent_run_id": "other"});
    assert_eq!(attributes(&shell, "event_type = 'own'"), own);
    assert_eq!(attributes(&shell, "event_type = 'unset'"), Value::Null);
    let outcome = attributes(&shell, "event_type = 'run.completed' AND run_id = 'outer'");
    assert_eq!((&outcome["environment"], &outcome["period_start"]), (&json!("dev"), &inherited["period_start"]));
    assert_eq!(shell.run(&["emit", "x", "--period-start", "soon"]).0, 2);
}

#[test]
#[cfg(unix)]
fn append_and_follow_take_the_environment_from_its_variable() {
    let shell = Shell::new();
    for (name, number) in [("a", 1), ("b", 2)] {
        std::fs::write(shell.0.path().join(name), serde_json::to_string(&numbered(number)).unwrap() + "\n").unwrap();
    }
    shell.typed("export RUNLOG_ENVIRONMENT=dev; runlog append a && runlog append --follow --once b");
    assert_eq!(shell.sql(ENVIRONMENTS), "dev,2");
}

#[test]
#[cfg(unix)]
fn the_nearest_outer_run_is_the_parent_and_its_ids_are_not_masked() {
    let airflow = "DB_PASSWORD=airflow AIRFLOW_CTX_DAG_ID=airflow_daily AIRFLOW_CTX_TASK_ID=load \
        AIRFLOW_CTX_DAG_RUN_ID=manual_1 AIRFLOW_CTX_TRY_NUMBER=2 AIRFLOW_CTX_EXECUTION_DATE=2026-03-01T00:00:00+00:00";
    let task = json!({
        "dag_id": "airflow_daily", "task_id": "load", "run_id": "manual_1", "try_number": 2,
        "logical_date": "2026-03-01T00:00:00+00:00",
    });
    for (others, parent, task) in [
        ("", json!(null), task),
        ("AIRFLOW_CTX_TASK_ID=", json!(null), json!(null)),
        ("OPENLINEAGE_PARENT_ID=kafka://host/daily.load/r1", json!("r1"), json!(null)),
        ("OPENLINEAGE_PARENT_ID=a/b/r1 RUNLOG_RUN_ID=r2", json!("r2"), json!(null)),
    ] {
        let shell = Shell::new();
        shell.typed(&format!("export {airflow} {others}; runlog run --resource job/a -- true"));
        for event_type in ["run.started", "run.completed"] {
            let stored = attributes(&shell, &format!("event_type = '{event_type}'"));
            assert_eq!((&stored["parent_run_id"], &stored["airflow"]), (&parent, &task), "{others}");
        }
    }
}

/// A project in `shop/`, and a `dbt` that copies the files in `next/` to `$OUT` and exits with `$CODE`.
#[cfg(unix)]
fn with_dbt(settings: &str) -> Shell {
    let shell = Shell::new();
    shell.typed(
        r#"mkdir shop next; printf '#!/bin/sh\n[ -z "$OUT" ] || { mkdir -p "$OUT"; cp next/* "$OUT"; }\nexit ${CODE:-0}\n' >dbt; chmod +x dbt"#,
    );
    std::fs::write(shell.0.path().join("shop/dbt_project.yml"), format!("name: 'shop' # ours\n{settings}")).unwrap();
    next_invocation(&shell, 1);
    shell
}

#[cfg(unix)]
fn next_invocation(shell: &Shell, at: i64) {
    use crate::dbt::{manifest, results};
    let failed = json!([{"unique_id": "model.shop.a", "status": "error", "message": "no login for s3cret-word"}]);
    let nodes = json!({"model.shop.a": {"relation_name": "db.a", "meta": {"owner": "finance"}}});
    std::fs::write(shell.0.path().join("next/manifest.json"), manifest(at, nodes)).unwrap();
    std::fs::write(shell.0.path().join("next/run_results.json"), results(at, "build", failed)).unwrap();
}

#[test]
#[cfg(unix)]
fn wrapped_dbt_gives_only_its_own_artifacts_as_its_children() {
    let shell = with_dbt("");
    let build = |id: &str, variables: &str| {
        let options = format!("--dbt --run-id {id} --destination acme --period-start 2026-03-01");
        let line = format!("{variables} CODE=3 runlog run {options} -- ./dbt build --project-dir shop -t dev; echo $?");
        assert_eq!(shell.typed(&format!("DB_PASSWORD=s3cret-word {line}")), "3\n");
    };
    shell.typed("mkdir shop/target; cp next/* shop/target");
    build("stale", "");
    for (at, id) in [(2, "first"), (3, "second")] {
        next_invocation(&shell, at);
        build(id, "OUT=shop/target");
    }
    let stored = "SELECT event_type, destination_id, attributes->>'environment', attributes->>'parent_run_id',
        attributes->>'period_start', attributes->>'owner' FROM observability_events WHERE source = 'dbt' ORDER BY 1, 4";
    assert_eq!(
        Vec::from_iter(shell.sql(stored).lines()),
        [
            "resource.described,acme,dev,,,finance",
            "run.failed,acme,dev,first,2026-03-01T00:00:00Z,finance",
            "run.failed,acme,dev,second,2026-03-01T00:00:00Z,finance"
        ]
    );
    let own = "SELECT DISTINCT resource_type, resource_id, attributes->>'environment' FROM observability_events";
    assert_eq!(shell.sql(&format!("{own} WHERE source = 'runlog'")), "dbt,shop,dev");
    let all = shell.sql("SELECT * FROM observability_events");
    assert!(all.contains("no login for") && !all.contains("s3cret-word"));
}

#[test]
#[cfg(unix)]
fn the_artifacts_are_looked_for_where_dbt_puts_them() {
    for (settings, line) in [
        ("", "OUT=shop/target runlog run --dbt=shop -- ./dbt build"),
        ("", "OUT=shop/x runlog run --dbt=shop/x -- ./dbt build"),
        ("", "OUT=else/target runlog run --dbt=else --resource job/a -- ./dbt build"),
        ("target-path: \"out\"", "OUT=shop/out DBT_PROJECT_DIR=shop runlog run --dbt -- ./dbt build"),
        ("target-path: out", "OUT=shop/x DBT_TARGET_PATH=x runlog run --dbt=shop -- ./dbt build"),
        ("", "OUT=shop/y DBT_TARGET_PATH=x runlog run --dbt -- ./dbt build --project-dir=shop --target-path y"),
        (
            "",
            "mkdir shop/models; cd shop/models; OUT=shop/target runlog --store ../../runlog-data run --dbt -- sh -c 'cd ../..; ./dbt run'",
        ),
    ] {
        let shell = with_dbt(settings);
        assert_eq!(shell.typed(line), "", "{line}");
        assert_eq!(shell.sql("SELECT count(*) FROM observability_events WHERE source = 'dbt'"), "2", "{line}");
    }
    let shell = with_dbt("");
    assert!(shell.typed("runlog run --dbt=shop -- ./dbt build").contains("dbt wrote no artifacts in shop/target"));
    let (code, _, errors) = shell.run(&["run", "--dbt", "--", "./dbt", "build"]);
    assert!(code == 2 && errors.contains("--resource"), "{errors}");
    let damaged = shell.typed("echo '{' >next/manifest.json; OUT=shop/target runlog run --dbt=shop -- ./dbt build");
    assert!(damaged.contains("is not recorded"), "{damaged}");
    assert_eq!(shell.sql("SELECT event_type FROM observability_events WHERE source = 'dbt'"), "run.failed");
}

#[test]
#[cfg(unix)]
fn dbts_results_wait_in_the_spool_and_keep_their_own_environment() {
    let shell = with_dbt("");
    let shown = shell.typed("touch runlog-data; OUT=shop/target CODE=1 runlog run --dbt=shop -- ./dbt build; echo $?");
    assert!(shown.contains("the events wait") && shown.ends_with("\n1\n"), "{shown}");
    shell.typed("rm runlog-data; runlog run --resource job/a --environment dev -- true");
    assert_eq!(shell.sql(ENVIRONMENTS), "dev,2\n,4");
}

#[test]
#[cfg(unix)]
fn dbts_arguments_give_the_wrapper_its_environment_and_mark_a_dry_run() {
    let shell = with_dbt("");
    for (number, (variables, command, expected)) in [
        ("", "-- ./dbt build --select compile --target-path x", ","),
        ("", "-- ./dbt --target=ci compile", "ci,true"),
        ("", "-- ./dbt -t docs build", "docs,"),
        ("DBT_TARGET=ci", "-- ./dbt docs generate", "ci,"),
        ("DBT_TARGET=ci", "-- ./dbt run --empty -tdev", "dev,true"),
        ("RUNLOG_ENVIRONMENT=eu", "-- ./dbt parse -t dev", "eu,true"),
        ("DBT_TARGET=ci", "-- true compile -t dev", ","),
        ("", "--dbt -- env -u X ./dbt compile -t dev", "dev,true"),
        ("", "--dbt -- sh -c './dbt deps && ./dbt compile -t dev'", "dev,true"),
        ("", "--dbt -- sh -c './dbt build -t \"$X\"; ./dbt docs generate'", ","),
    ]
    .into_iter()
    .enumerate()
    {
        shell.typed(&format!("{variables} runlog run --resource job/a --run-id {number} {command}"));
        let stored = "SELECT DISTINCT attributes->>'environment', attributes->>'dry_run' FROM observability_events";
        assert_eq!(shell.sql(&format!("{stored} WHERE run_id = '{number}'")), expected, "{command}");
    }
}

#[tokio::test]
async fn a_rust_run_takes_its_environment_and_period_from_the_variables() {
    // A process with threads cannot safely set its own variables, so the test runs again in one that has them.
    if std::env::var("RUNLOG_ENVIRONMENT").as_deref() != Ok("of_the_test") {
        let shell = Shell::new();
        let mut again = shell.program(std::env::current_exe().unwrap().to_str().unwrap());
        again.env("RUNLOG_ENVIRONMENT", "of_the_test").env("RUNLOG_PERIOD_START", "2026-03-01");
        let shown = String::from_utf8(again.arg("a_rust_run_takes_its_environment").output().unwrap().stdout).unwrap();
        return assert!(shown.contains("ok. 1 passed"), "{shown}");
    }
    let log = memory("");
    let run = log.writer(Default::default()).start_run(runlog::Event::new("run.started")).await.unwrap();
    run.complete().await.unwrap();
    let stored = "SELECT attributes->>'environment', attributes->>'period_start' FROM observability_events";
    assert_eq!(rows(&log, stored).await, ["of_the_test|2026-03-01T00:00:00Z"; 2]);
}

#[test]
#[cfg(unix)]
fn only_a_build_is_a_success_of_the_project() {
    let shell = with_dbt("");
    for command in ["deps", "docs generate", "source freshness", "build"] {
        shell.typed(&format!("runlog run --dbt=shop -- ./dbt {command}"));
    }
    let sql = "SELECT ends_with(resource_id, '.freshness'), context IS NOT NULL FROM runs WHERE resource_type = 'dbt' ORDER BY started_at";
    assert_eq!(shell.sql(sql), "false,true\nfalse,true\ntrue,false\nfalse,false");
}
