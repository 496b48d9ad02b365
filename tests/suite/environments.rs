//! Environments never mix.

use runlog::{Event, Resource};
use serde_json::{Value, json};

use crate::cli::Shell;
use crate::pager::*;

const A: &str = "model.shop.a";
const B: &str = "model.shop.b";
const HEALTH: &str = "SELECT resource_id, environment, health FROM resource_health ORDER BY 1, 2 NULLS FIRST";

fn within(name: &str, event: Event) -> Event {
    event.attribute("environment", name)
}

fn project(at: i64, schema: &str) -> Value {
    manifest(at, schema, &[(A, &[], json!({"meta": {"owner": "finance"}})), (B, &[A], json!({}))])
}

#[tokio::test]
async fn each_has_its_own_health_and_incidents_and_the_usual_names_are_only_recorded() {
    let mut pager = Pager::new("");
    let names = [" Prod ", "eu", "dev", "ci_pr_42", "Staging", "prod-test"];
    let told = pager.at(1, names.map(|name| within(name, failed("a", 0, "no route")).run_id("1"))).await;
    assert_eq!(told, ["opened a"; 3]);
    assert_eq!(pager.at(3, [within("eu", completed("a", 2))]).await, ["resolved a"]);
    assert_eq!(pager.rows(HEALTH).await, ["a|NULL|failing", "a|eu|healthy", "a|prod-test|failing"]);
    assert_eq!(pager.rows("SELECT count(DISTINCT environment), count(*) FROM runs").await, ["5|7"]);
    assert_eq!(pager.rows("SELECT environment FROM incidents WHERE resolved_at IS NOT NULL").await, ["eu"]);
    pager.verify("").await;
}

#[tokio::test]
async fn the_settings_say_which_are_ignored_and_an_incident_in_one_is_closed() {
    let store = crate::faulty::Faulty::default();
    store.log("").append(["eu", "dev"].map(|name| within(name, failed("a", 0, "x")))).await.unwrap();
    store.log("").monitor(minute(1)).await.unwrap();
    let log = store.log("monitor.ignore_environments = ['E*']");
    log.monitor(minute(2)).await.unwrap();
    let incidents = crate::support::rows(&log, "SELECT environment, closed_by FROM incidents ORDER BY 1").await;
    assert_eq!(incidents, ["dev|NULL", "eu|reassessment"]);
    assert!("resource.job.ignore_environments = []".parse::<runlog::Settings>().is_err());
}

#[test]
fn status_says_which_it_ignores() {
    let shell = Shell::new();
    for name in ["dev", "eu"] {
        shell.ok(&["emit", "run.completed", "--resource", "job/a", "--attribute", &format!("environment={name}")]);
    }
    let status = shell.ok(&["status"]);
    assert!(status.contains(" eu ") && status.contains("ignoring the environments dev;"), "{status}");
}

#[tokio::test]
async fn an_automatic_pause_holds_only_in_its_own() {
    let mut pager = Pager::new("monitor.pause_after = 1");
    pager.at(1, [within("eu", failed("a", 0, "x"))]).await;
    assert_eq!(pager.rows(HEALTH).await, ["a|eu|paused"]);
    assert!(pager.log.may_run(&Resource::new("job", "a"), None).await.unwrap());
}

#[tokio::test]
async fn a_named_dbt_target_neither_heals_production_nor_retires_its_models() {
    let mut pager = Pager::new("");
    let broken = build(2, "analytics", None, &[(A, "error", "no column"), (B, "skipped", "")]);
    assert_eq!(pager.at(2, [project(0, "analytics"), broken]).await, ["opened model.shop.a"]);
    let dev = build(12, "dbt_ann", Some("dev"), &[(A, "success", ""), (B, "success", "")]);
    assert_eq!(pager.at(12, [project(10, "dbt_ann"), dev]).await, NOTHING);
    let ci = [manifest(20, "pr_7", &[(A, &[], json!({}))]), build(22, "pr_7", Some("ci"), &[(A, "error", "typo")])];
    assert_eq!(pager.at(22, ci).await, NOTHING);
    assert_eq!(pager.rows(HEALTH).await, ["model.shop.a|NULL|failing", "model.shop.b|NULL|blocked"]);
    assert_eq!(pager.rows("SELECT owners, affected FROM incidents").await, ["finance|1"]);
    pager.verify("").await;
}

#[tokio::test]
async fn an_unnamed_target_in_another_schema_is_watched_under_that_name_in_any_order_of_loading() {
    let production = build(2, "analytics", None, &[(A, "success", ""), (B, "success", "")]);
    let laptop = build(12, "dev", None, &[(A, "error", "typo"), (B, "skipped", "")]);
    for order in [[&production, &laptop], [&laptop, &production]] {
        let mut pager = Pager::new("");
        pager.at(20, [project(0, "analytics")]).await;
        for (now, results) in (21..).zip(order) {
            pager.at(now, [results]).await;
        }
        let expected = [
            "model.shop.a|NULL|healthy",
            "model.shop.a|dev|failing",
            "model.shop.b|NULL|healthy",
            "model.shop.b|dev|blocked",
        ];
        assert_eq!(pager.rows(HEALTH).await, expected);
        // Its lineage and owner are production's.
        assert_eq!(
            pager.rows("SELECT environment, owners, affected FROM incidents WHERE resolved_at IS NULL").await,
            ["dev|finance|1"]
        );
        assert_eq!(pager.rows("SELECT count(*) FROM lineage WHERE environment = 'dev'").await, ["1"]);
        pager.verify("").await;
    }
}

#[tokio::test]
async fn a_model_that_production_moves_to_another_schema_stays_in_production() {
    let mut pager = Pager::new("");
    let results = [(A, "success", ""), (B, "success", ""), ("model.shop.c", "success", "")];
    let mut moved = build(12, "analytics", None, &results);
    moved["results"][0]["relation_name"] = "wh.marts.a".into();
    pager.at(30, [build(2, "analytics", None, &results), moved, build(22, "marts", None, &results[..1])]).await;
    assert_eq!(pager.rows("SELECT count(*), count(environment) FROM runs").await, ["7|0"]);
}

#[tokio::test]
async fn the_wrapper_of_a_build_in_another_schema_is_in_that_environment_too() {
    let wrapper = |event_type, at, id: &str| json!(job(event_type, "shop", at).run_id(id));
    let ending = |event_type, at, id, schema: &str| {
        let mut event = wrapper(event_type, at, id);
        event["attributes"] = json!({"dbt_builds": {A: format!("wh.{schema}.a")}});
        event
    };
    let mut pager = Pager::new("");
    let first = [build(1, "analytics", None, &[(A, "success", "")]), ending("run.failed", 2, "1", "analytics")];
    assert_eq!(pager.at(3, first).await, ["opened shop"]);
    pager.at(11, [wrapper("run.started", 10, "2")]).await;
    let on_a_laptop = [build(12, "ann", None, &[(A, "success", "")]), ending("run.completed", 13, "2", "ann")];
    assert_eq!(pager.at(14, on_a_laptop).await, NOTHING);
    let sql = "SELECT environment, status, duration_ms FROM runs WHERE resource_id = 'shop' ORDER BY ended_at";
    assert_eq!(pager.rows(sql).await, ["NULL|failed|NULL", "ann|completed|180000"]);
    assert_eq!(pager.health("shop").await, "failing");
    pager.verify("").await;
}
