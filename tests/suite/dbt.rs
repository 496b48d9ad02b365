//! dbt's artifacts. `tests/outside/test_dbt.py` has the real tool write them.

use runlog::{AppendOptions, EraseOptions, ErrorKind, Event, Input, Log, MaintainOptions, Resource, Source};
use serde_json::{Value, json};

use crate::support::*;

const HEALTH: &str = "SELECT resource_name, health, last_error FROM resource_health ORDER BY 1";

fn metadata(schema: &str, at: i64) -> Value {
    let version = format!("https://schemas.getdbt.com/dbt/{schema}/v6.json");
    json!({"dbt_schema_version": version, "generated_at": hour(at), "invocation_id": format!("i{at}")})
}

pub fn results(at: i64, command: &str, results: Value) -> String {
    json!({"metadata": metadata("run-results", at), "results": results, "args": {"which": command}}).to_string()
}

pub fn manifest(at: i64, nodes: Value) -> String {
    let macros = json!({"macro.dbt.x": {"macro_sql": "m".repeat(100)}});
    json!({"metadata": metadata("manifest", at), "nodes": nodes, "sources": {}, "macros": macros}).to_string()
}

fn result(node: &str, status: &str) -> Value {
    json!({"unique_id": node, "status": status, "adapter_response": {"rows_affected": 10}})
}

async fn loaded(artifacts: impl IntoIterator<Item = String>) -> Log {
    let log = memory("");
    for artifact in artifacts {
        append(&log, artifact).await.unwrap();
    }
    log
}

#[tokio::test]
async fn every_status_has_a_meaning() {
    for (status, expected) in [
        ("success", "healthy"),
        ("pass", "healthy"),
        ("no-op", "healthy"),
        ("reused", "healthy"),
        ("warn", "warning"),
        ("error", "failing"),
        ("fail", "failing"),
        ("runtime error", "failing"),
        ("partial success", "failing"),
        ("skipped", "blocked"),
        ("new idea", "failing"),
    ] {
        let log = loaded([results(1, "build", json!([result("model.shop.a", status)]))]).await;
        assert_eq!(one(&log, "SELECT health FROM resource_health").await, expected, "{status}");
    }
}

#[tokio::test]
async fn a_command_that_only_compiles_mends_nothing() {
    for command in ["generate", "compile", "show"] {
        let broken = results(1, "build", json!([result("model.shop.a", "error")]));
        let log = loaded([broken, results(2, command, json!([result("model.shop.a", "success")]))]).await;
        assert_eq!(rows(&log, HEALTH).await, ["a|failing|dbt reported error"], "{command}");
        assert_eq!((count(&log).await, one(&log, "SELECT count(*) FROM runs").await), (2, "1".to_owned()));
    }
}

#[tokio::test]
async fn each_node_has_its_own_name_and_only_those_that_write_count_rows() {
    let nodes = [
        "model.shop.visits.v1",
        "model.shop.visits.v2",
        "source.shop.visits.pages",
        "test.shop.unique_visits_id.ab12cd34ef",
        "unit_test.shop.visits.rounds_up",
    ];
    let log = loaded([results(1, "build", nodes.map(|node| result(node, "success")).into())]).await;
    assert_eq!(
        rows(&log, "SELECT resource_name, row_count FROM runs ORDER BY resource_id").await,
        ["visits.v1|10", "visits.v2|10", "visits.pages|NULL", "unique_visits_id|NULL", "visits.rounds_up|NULL"]
    );
}

#[tokio::test]
async fn a_source_that_is_not_fresh_says_how_late_it_is() {
    let criteria = json!({"error_after": {"count": 24, "period": "hour"}});
    let checked = json!([
        {"unique_id": "source.shop.crm.deals", "status": "error", "max_loaded_at_time_ago_in_s": 180065.3, "criteria": criteria},
        {"unique_id": "source.shop.crm.gone", "status": "runtime error", "error": "no such table"},
    ]);
    let log = loaded([json!({"metadata": metadata("sources", 1), "results": checked}).to_string()]).await;
    assert_eq!(
        rows(&log, HEALTH).await,
        ["crm.deals|failing|last loaded 2 days 2h 1m ago; the limit is 24 hours", "crm.gone|failing|no such table"]
    );
}

#[tokio::test]
async fn a_node_is_described_once_for_each_change_and_outlives_retention() {
    let owned_by = |at: i64, owner: &str, tags: [&str; 2]| {
        let node =
            json!({"relation_name": "db.a", "config": {"meta": {"owner": owner}}, "tags": tags, "created_at": at});
        manifest(at, json!({"model.shop.a": node}))
    };
    let log = memory("");
    let mut stored = Vec::new();
    for (at, owner, tags) in
        [(1, "ann", ["x", "y"]), (2, "ann", ["y", "x"]), (3, "bo", ["x", "y"]), (4, "ann", ["x", "y"])]
    {
        stored.push(append(&log, owned_by(at, owner, tags)).await.unwrap().events);
    }
    // A backfill does not make the next manifest look like a change.
    for (at, owner) in [(0, "cy"), (5, "ann")] {
        stored.push(append(&log, owned_by(at, owner, ["x", "y"])).await.unwrap().events);
    }
    assert_eq!(stored, [1, 0, 1, 1, 1, 0]);
    assert_eq!(one(&log, "SELECT count(*) FROM resource_health").await, "0");

    log.maintain(MaintainOptions::default().retain(std::time::Duration::from_secs(3600))).await.unwrap();
    assert_eq!(
        one(&log, "SELECT attributes FROM observability_events WHERE source = 'dbt'").await,
        r#"{"relation":"db.a","owner":"ann","tags":["x","y"],"depends_on":[]}"#
    );
    append(&log, results(5, "run", json!([result("model.shop.a", "success")]))).await.unwrap();
    assert_eq!(one(&log, "SELECT owner FROM resource_health").await, "ann");
}

#[tokio::test]
async fn a_target_folder_gives_its_artifacts_and_a_failed_test_names_what_it_checks() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let test = "test.shop.emails_are_filled";
    let nodes = json!({test: {"attached_node": "model.shop.customers", "column_name": "email"}});
    let failed = json!([{"unique_id": test, "status": "fail", "failures": 7, "message": "Got 7 results"}]);
    for (name, text) in [
        ("manifest.json", manifest(1, nodes)),
        ("run_results.json", results(1, "build", failed)),
        ("catalog.json", "{\"nodes\": {}}".to_owned()),
        ("index.html", "<html>".to_owned()),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let options = AppendOptions::default().source(Source::Dbt);
    assert_eq!(log.append_from([Input::path(folder.path())], &options).await.unwrap().events, 2);
    assert_eq!(rows(&log, HEALTH).await, ["emails_are_filled|failing|7 failing rows in customers, column email"]);

    let again = json!([{"unique_id": test, "status": "fail", "failures": 1}]);
    std::fs::write(folder.path().join("run_results.json"), results(2, "test", again)).unwrap();
    log.append_from([Input::path(folder.path())], &options).await.unwrap();
    assert_eq!(rows(&log, HEALTH).await, ["emails_are_filled|failing|1 failing row in customers, column email"]);
}

#[tokio::test]
async fn a_large_artifact_loads_as_a_small_one_does_and_the_limit_is_on_each_result() {
    let with_code = |number: usize, bytes: usize| json!({"unique_id": format!("model.shop.m{number}"), "status": "success", "compiled_code": "x".repeat(bytes)});
    let all: Vec<Value> = (0..500).map(|number| with_code(number, 36_000)).collect();
    let printed = serde_json::from_str::<Value>(&results(1, "generate", all.clone().into())).unwrap();
    let whole = loaded([format!("{printed:#}")]).await;
    let in_parts = loaded(all.chunks(50).map(|some| results(1, "generate", some.into()))).await;
    assert_eq!(count(&whole).await, 500);
    assert!(events(&whole).await == events(&in_parts).await);

    let nodes = all.iter().map(|node| (node["unique_id"].as_str().unwrap().to_owned(), node.clone()));
    assert_eq!(append(&whole, manifest(1, Value::Object(nodes.collect()))).await.unwrap().events, 500);

    let one_too_large = results(1, "run", json!([with_code(0, 17 << 20)]));
    assert_eq!(append(&whole, one_too_large).await.unwrap_err().kind(), ErrorKind::TooLarge);
    let cut_off = results(2, "run", all.into())[..10 << 20].to_owned();
    assert!(append(&whole, cut_off).await.unwrap_err().message().contains("not a whole dbt artifact"));
}

#[tokio::test]
async fn what_the_first_release_stored_is_read_again() {
    let stored = |at: i64, node: &str, event_type: &str, status: &str, command: &str| {
        json!({
            "occurred_at": hour(at), "event_type": event_type, "resource_type": "model", "resource_id": node,
            "resource_name": "visits", "run_id": at, "source": "dbt", "source_event": status, "metrics": {"rows": 1},
            "attributes": {"status": status, "message": "why"}, "extra": {"args": {"which": command}},
        })
        .to_string()
    };
    let log = loaded([
        stored(1, "model.shop.visits.v2", "partial success", "partial success", "build"),
        stored(2, "model.shop.visits.v2", "run.completed", "success", "generate"),
        stored(1, "source.shop.visits.pages", "run.completed", "pass", "freshness"),
    ])
    .await;
    assert_eq!(rows(&log, HEALTH).await, ["visits.pages|healthy|NULL", "visits.v2|failing|why"]);
    assert_eq!(one(&log, "SELECT sum(row_count) FROM runs").await, "1");
}

#[tokio::test]
async fn dbt_clouds_webhooks_give_a_jobs_runs() {
    let webhook = |run: i64, event: &str, status: &str| {
        let data = json!({
            "jobId": "7", "jobName": "nightly", "runId": run.to_string(), "runStatus": status, "runStatusMessage": "None",
            "runStartedAt": hour(2 * run), "runFinishedAt": (status != "Running").then(|| hour(2 * run + 1)),
        });
        json!({"eventId": format!("{run}{event}"), "timestamp": hour(9), "eventType": format!("job.run.{event}"), "data": data})
            .to_string()
    };
    let log = loaded([
        webhook(0, "started", "Running"),
        webhook(0, "completed", "Success"),
        webhook(1, "completed", "Cancelled"),
        webhook(2, "errored", "Errored"),
        webhook(2, "completed", "Errored"),
    ])
    .await;
    assert_eq!(
        rows(&log, "SELECT status, duration_ms FROM runs ORDER BY run_id").await,
        ["completed|3600000", "cancelled|3600000", "failed|3600000"]
    );
    assert_eq!(rows(&log, HEALTH).await, ["nightly|failing|the run errored"]);
}

fn two_models(at: i64, owner: &str) -> String {
    let b = json!({"depends_on": {"nodes": ["model.shop.a"]}});
    manifest(at, json!({"model.shop.a": {"meta": {"owner": owner}}, "model.shop.b": b}))
}

#[tokio::test]
async fn a_description_is_compared_with_what_the_events_hold_now() {
    let (log, edges) = (loaded([two_models(1, "ann")]).await, "SELECT upstream_id, downstream_id FROM lineage");
    let erase = async |condition| log.erase(condition, &EraseOptions::default().confirmed(true)).await.unwrap();
    for (at, erased, stored) in [(2, "source = 'dbt'", 2), (3, "resource_id = 'model.shop.b'", 1)] {
        erase(erased).await;
        assert_eq!(rows(&log, edges).await, Vec::<String>::new());
        assert_eq!(append(&log, two_models(at, "ann")).await.unwrap().events, stored);
        assert_eq!(rows(&log, edges).await, ["model.shop.a|model.shop.b"]);
    }
    let by_hand =
        Event::new("resource.described").occurred_at(hour(4)).resource(&Resource::new("model", "model.shop.b"));
    log.append([by_hand]).await.unwrap();
    assert_eq!(append(&log, two_models(5, "ann")).await.unwrap().events, 1);
    assert_eq!(rows(&log, edges).await, ["model.shop.a|model.shop.b"]);
}

#[tokio::test]
async fn the_index_of_descriptions_only_saves_work() {
    let folder = tempfile::tempdir().unwrap();
    let (log, index) = (on_disk(folder.path(), "").await, folder.path().join("state/descriptions"));
    for day in 0..7 {
        append(&log, two_models(24 * day, &day.to_string())).await.unwrap();
    }
    let stored = async |day: i64| append(&log, two_models(24 * day, "6")).await.unwrap().events;
    assert_eq!((stored(7).await, index.exists()), (0, true));
    log.erase("resource_id = 'model.shop.b'", &EraseOptions::default().confirmed(true)).await.unwrap();
    assert_eq!(stored(8).await, 1);
    std::fs::write(&index, "damaged").unwrap();
    assert_eq!(stored(9).await, 0);
}

/// Models in a schema, each with this many bytes of code, and one without a relation.
fn built_in(at: i64, schema: &str, bytes: usize) -> String {
    let model = |number| {
        let node = json!({"relation_name": format!("{schema}.m{number}"), "raw_code": "x".repeat(bytes)});
        (format!("model.shop.m{number}"), node)
    };
    let ephemeral = ("model.shop.inline".to_owned(), json!({"relation_name": null}));
    manifest(at, Value::Object((0..50).map(model).chain([ephemeral]).collect()))
}

#[tokio::test]
async fn a_manifest_for_another_schema_is_stored_whole_whatever_its_size() {
    let log = memory("");
    for (at, schema, bytes, stored) in
        [(1, "prod", 1, 51), (2, "prod", 200_000, 0), (3, "dev", 200_000, 51), (4, "dev", 1, 0)]
    {
        assert_eq!(append(&log, built_in(at, schema, bytes)).await.unwrap().events, stored, "{at}");
    }
    let extras = rows(&log, "SELECT DISTINCT extra FROM observability_events ORDER BY 1").await;
    let [dev, prod] = &extras[..] else { panic!("{extras:?}") };
    assert_eq!(dev.replace("dev.", "prod."), *prod);
    assert_eq!(serde_json::from_str::<Value>(prod).unwrap()["builds"].as_object().unwrap().len(), 3);
}

#[tokio::test]
async fn each_environment_has_its_own_latest_description() {
    let log = memory("");
    for (at, environment, stored) in [(1, "", 2), (2, "dev", 2), (3, "", 0), (4, "dev", 0), (5, "prod", 2), (6, "", 2)]
    {
        let options = AppendOptions::default().environment(environment);
        assert_eq!(append_with(&log, two_models(at, "data"), &options).await.unwrap().events, stored, "{at}");
    }
}

#[tokio::test]
async fn results_name_their_owner_and_a_test_its_table() {
    let nodes = json!({
        "model.shop.z": {"relation_name": "db.z", "meta": {"owner": "finance"}, "group": "core"},
        "test.shop.generic": {"attached_node": "model.shop.z", "group": "core"},
        "test.shop.owned": {"depends_on": {"nodes": ["model.shop.z"]}, "meta": {"owner": "quality"}},
        "unit_test.shop.z.rounds": {"depends_on": {"nodes": ["model.shop.z"]}},
    });
    let ran = nodes.as_object().unwrap().keys().map(|id| result(id, "pass")).collect();
    let log = memory("");
    let inputs = [manifest(1, nodes), results(1, "build", ran)].map(Input::bytes);
    log.append_from(inputs, &AppendOptions::default()).await.unwrap();
    let stored = "SELECT attributes->>'owner', attributes->>'tested_node', attributes->>'tested_relation' FROM observability_events";
    assert_eq!(
        rows(&log, &format!("{stored} WHERE run_id IS NOT NULL ORDER BY resource_id")).await,
        ["finance|NULL|NULL", "finance|model.shop.z|db.z", "quality|model.shop.z|db.z", "finance|model.shop.z|db.z"]
    );
    assert_eq!(
        rows(&log, &format!("{stored} WHERE run_id IS NULL ORDER BY resource_id")).await,
        ["finance|NULL|NULL", "NULL|model.shop.z|NULL", "quality|model.shop.z|NULL", "NULL|model.shop.z|NULL"]
    );
}

#[tokio::test]
async fn a_source_without_freshness_criteria_is_described_as_not_checked() {
    let (unset, daily) = (json!({"count": null, "period": null}), json!({"count": 1, "period": "day"}));
    let sources = json!({
        "source.shop.raw.a": {"freshness": {"warn_after": daily, "error_after": unset}},
        "source.shop.raw.b": {"config": {"freshness": {"error_after": daily}}},
        "source.shop.raw.c": {"freshness": {"warn_after": unset, "error_after": unset}},
        "source.shop.raw.d": {"freshness": null},
    });
    let log = loaded([json!({"metadata": metadata("manifest", 1), "sources": sources}).to_string()]).await;
    let checked = "SELECT attributes->>'checked' FROM observability_events ORDER BY resource_id";
    assert_eq!(rows(&log, checked).await, ["NULL", "NULL", "false", "false"]);
}
