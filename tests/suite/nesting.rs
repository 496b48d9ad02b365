//! One fault is one incident across tools, and what an incident says stays true.

use runlog::{Control, Event};
use serde_json::{Value, json};

use crate::pager::*;

const MODEL: &str = "model.shop.orders";
const TEST: &str = "test.shop.unique_orders_id.0a1b";

fn run(id: &str, start: i64, end: i64, error: &str) -> [Value; 2] {
    [job("run.started", id, start), failed(id, end, error)].map(|event| json!(event.run_id(id)))
}

fn project(at: i64, test: Value) -> Value {
    manifest(at, "analytics", &[(MODEL, &[], json!({"meta": {"owner": "finance"}})), (TEST, &[MODEL], test)])
}

#[tokio::test]
async fn without_ids_a_failure_holds_one_that_it_names_or_the_only_one_that_ended_just_before_it() {
    for (outer_error, others, expected) in [
        ("exited with code 1", vec![run("inner", 1, 9, "no route")], &["inner"][..]),
        ("exited with code 1", vec![run("inner", 1, 9, "no route"), run("middle", 0, 10, "exit 1")], &["inner"]),
        (
            "step inner went wrong",
            vec![run("inner", 1, 3, "no route"), run("other", 1, 9, "no disk")],
            &["inner", "other"],
        ),
        ("disk full", vec![run("inner", 1, 9, "no route")], &["inner", "outer"]),
        ("exited with code 1", vec![run("inner", 1, 5, "no route")], &["inner", "outer"]),
        ("exited with code 1", vec![run("inner", -5, 9, "no route")], &["inner", "outer"]),
        (
            "exited with code 1",
            vec![run("one", 1, 9, "no route"), run("two", 2, 10, "no disk")],
            &["one", "outer", "two"],
        ),
    ] {
        let mut pager = Pager::new("");
        pager.at(11, others.into_iter().flatten().chain(run("outer", -1, 10, outer_error))).await;
        assert_eq!(pager.rows("SELECT resource_id FROM incidents ORDER BY 1").await, expected, "{outer_error}");
    }
}

#[tokio::test]
async fn an_error_that_says_nothing_is_not_preferred_as_the_cause() {
    let mut pager = Pager::new("");
    let inner = failed("inner", 1, "killed by SIGKILL").attribute("parent_run_id", "1");
    pager.at(3, [inner, failed("outer", 2, "the pod ran out of memory").run_id("1")]).await;
    assert_eq!(pager.rows("SELECT resource_id, cause FROM incidents").await, ["inner|the pod ran out of memory"]);
    pager.log.erase("resource_id = 'outer'", &runlog::EraseOptions::default().confirmed(true)).await.unwrap();
    assert_eq!(pager.rows("SELECT cause FROM incidents").await, ["NULL"]);
}

#[tokio::test]
async fn a_test_takes_its_models_owner_and_makes_it_a_warning_while_its_cause_stays_current() {
    let mut pager = Pager::new("");
    let results =
        |at, status, message| build(at, "analytics", None, &[(MODEL, "success", ""), (TEST, status, message)]);
    assert_eq!(
        pager.at(2, [project(0, json!({})), results(2, "fail", "Got 7 results")]).await,
        [format!("opened {TEST}")]
    );
    assert_eq!(pager.at(9, [results(9, "fail", "Got 400 results")]).await, [format!("updated {TEST}")]);
    assert_eq!(pager.rows("SELECT cause, owners FROM incidents").await, ["Got 400 results|finance"]);
    assert_eq!(
        pager.rows("SELECT health, owner FROM resource_health ORDER BY resource_id").await,
        ["warning|finance", "failing|finance"]
    );
    for (at, status, health) in [(20, "warn", "warning"), (30, "pass", "healthy")] {
        pager.at(at, [results(at, status, "")]).await;
        assert_eq!(pager.health(MODEL).await, health);
    }
}

#[tokio::test]
async fn a_flaky_test_is_one_incident_each_morning_whatever_it_runs_inside() {
    let (mut pager, mut told) = (Pager::new(""), Vec::new());
    for day in 0..3 {
        let (dag, at) = (DagRun::new("d", day), day * DAY);
        let wrapper =
            |event_type, at| dag.inside(job(event_type, "dbt", at).error_message("Done. PASS=1 ERROR=1"), "a", 1);
        let mut results = build(at + 2, "analytics", None, &[(TEST, "fail", "Got 1 result")]);
        results["results"][0]["parent_run_id"] = wrapper("run.started", at)["run_id"].clone();
        let steps = [
            vec![dag.start(at), dag.task("START", at, "a", 1), wrapper("run.started", at)],
            vec![results],
            vec![wrapper("run.failed", at + 3)],
            vec![dag.task("FAIL", at + 4, "a", 1), dag.end(at + 4, json!({"a": "failed"}))],
        ];
        for (now, events) in (at + 1..).zip(steps) {
            told.extend(pager.at(now, events).await);
        }
        let again = DagRun { clears: 1, ..dag.clone() };
        let passed = build(at + 32, "analytics", None, &[(TEST, "pass", "")]);
        let mended = [passed, again.inside(completed("dbt", at + 33), "a", 2), again.task("COMPLETE", at + 33, "a", 2)];
        told.extend(pager.at(at + 35, mended.into_iter().chain([again.end(at + 34, json!({"a": "success"}))])).await);
    }
    assert_eq!(told, vec![[format!("opened {TEST}"), format!("resolved {TEST}")]; 3].concat());
}

#[tokio::test]
async fn what_the_manifest_no_longer_runs_is_retired() {
    let ephemeral = json!({"config": {"materialized": "ephemeral"}});
    for later in [
        manifest(5, "analytics", &[(MODEL, &[], ephemeral)]),
        manifest(5, "analytics", &[("model.shop.renamed", &[], json!({}))]),
    ] {
        let mut pager = Pager::new("");
        pager.at(2, [project(0, json!({})), build(2, "analytics", None, &[(MODEL, "error", "typo")])]).await;
        assert_eq!(pager.at(6, [later]).await, [format!("resolved {MODEL}")]);
        assert_eq!(pager.health(MODEL).await, "retired");
    }
}

#[tokio::test]
async fn with_two_projects_a_node_is_named_with_its_own() {
    let mut pager = Pager::new("");
    pager.at(2, [build(2, "analytics", None, &[(MODEL, "error", "typo"), ("model.hr.orders", "success", "")])]).await;
    assert_eq!(pager.rows("SELECT resource_name FROM incidents").await, ["shop.orders"]);
}

#[tokio::test]
async fn an_incident_ends_at_the_time_of_the_recovery_however_late_that_is_loaded() {
    let mut pager = Pager::new("");
    pager.at(1, [failed("a", 0, "x")]).await;
    assert_eq!(pager.at(371, [completed("a", 15), completed("a", 75)]).await, ["resolved a"]);
    assert_eq!(pager.rows("SELECT DATEDIFF(minute, opened_at, resolved_at) FROM incidents").await, ["15"]);
}

#[tokio::test]
async fn pausing_a_root_leaves_its_incident_open_and_quiet_while_others_are_broken() {
    let mut pager = Pager::new("resource.'job/b'.after = ['job/a']");
    pager.at(2, [failed("a", 0, "no route").resource_name("Orders"), failed("b", 1, "no rows")]).await;
    for control in [Control::Mute(std::time::Duration::from_mins(1)), Control::Pause] {
        pager.log.control(control, "job/a", None, "on-call").await.unwrap();
    }
    assert_eq!(pager.at(9, [job("resource.muted", "a", 3).resource_name("orders")]).await, NOTHING);
    assert_eq!(pager.rows("SELECT resource_name, affected, resolved_at FROM incidents").await, ["Orders|1|NULL"]);
    assert_eq!(pager.at(10, [completed("b", 10)]).await, ["resolved a"]);
    assert_eq!(pager.rows("SELECT closed_by FROM incidents").await, ["pause"]);
    pager.log.control(Control::Resume, "job/a", None, "on-call").await.unwrap();
    assert_eq!(pager.health("a").await, "failing");
}

#[tokio::test]
async fn what_another_tool_runs_cannot_be_paused() {
    let mut pager = Pager::new("");
    pager.at(1, [DagRun::new("d", 0).start(0), json!(completed("a", 0))]).await;
    let error = pager.log.control(Control::Pause, "job/n/d", None, "on-call").await.unwrap_err();
    assert!(error.to_string().contains("runlog mute"), "{error}");
    assert_eq!(pager.log.control(Control::Pause, "job/*", None, "on-call").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_large_incident_has_small_events_and_closes_when_its_one_off_jobs_are_a_week_old() {
    let mut pager = Pager::new("");
    let one_offs =
        |numbers: std::ops::Range<i64>, at| numbers.map(move |number| failed(&format!("{number:03}"), at, "no route"));
    assert_eq!(pager.at(0, one_offs(0..250, 0)).await, ["opened 000"]);
    assert_eq!(pager.at(5, one_offs(250..251, 5).chain([completed("100", 5)])).await, NOTHING);
    let listed = "SELECT json_array_length(attributes -> 'resources') FROM observability_events
                  WHERE event_type LIKE 'incident.%' ORDER BY occurred_at";
    assert_eq!(pager.rows(listed).await, ["111", "111", "50", "13"]);
    let members = "SELECT count(*), count(*) FILTER (WHERE in_trouble), max(affected) FROM incident_resources JOIN incidents USING (incident_id)";
    assert_eq!(pager.rows(members).await, ["251|250|250"]);
    assert_eq!(pager.wait_until(7 * DAY + 5).await, ["resolved 000"]);
    assert_eq!(pager.rows(members).await, ["251|0|250"]);
    pager.verify("").await;
}

#[tokio::test]
async fn a_member_that_fails_for_a_new_reason_gets_its_own_incident() {
    let mut pager = Pager::new("");
    assert_eq!(pager.at(1, ["a", "b"].map(|id| failed(id, 0, "no route"))).await, ["opened a"]);
    assert_eq!(pager.at(61, [failed("b", 60, "no route")]).await, NOTHING);
    assert_eq!(pager.at(121, [failed("b", 120, "disk full")]).await, ["opened b"]);
}

fn rows_at(id: &str, at: i64, rows: i64) -> Event {
    completed(id, at).metric("rows", rows)
}

#[tokio::test]
async fn a_volume_is_judged_at_an_hour_that_is_new_and_excused_on_its_day_of_the_month() {
    // Day 0 is the first of a month, and so were these.
    let is_first = |day| [-28, -59, -90].contains(&day);
    let history = (-100..0).flat_map(|day| {
        let monthly = if is_first(day) { 50_000 } else { 1000 };
        [("monthly", monthly), ("spike", 1000), ("empty", 1000)].map(|(id, rows)| rows_at(id, day * DAY + 360, rows))
    });
    let mut pager = Pager::new("monitor.every = '0s'");
    assert_eq!(pager.at(0, history).await, NOTHING);
    let today = [rows_at("monthly", 360, 52_000), rows_at("spike", 360, 52_000), rows_at("empty", 540, 0)];
    assert_eq!(pager.at(545, today).await, ["opened empty", "opened spike"]);
}

#[tokio::test]
async fn a_job_with_a_ragged_rhythm_is_stale_after_several_times_its_longest_gap() {
    let hours_ago = [0, 3, 20, 21, 45, 50, 61, 90, 93, 118, 130, 131, 160, 175, 199];
    let mut pager = Pager::new("");
    assert_eq!(pager.at(2 * 29 * 60, hours_ago.map(|ago| completed("a", -60 * ago))).await, NOTHING);
    assert_eq!(pager.wait_until(4 * 29 * 60).await, ["opened a"]);
}

#[tokio::test]
async fn what_held_a_retired_root_stays_in_its_incident_until_its_own_run_ends() {
    let mut pager = Pager::new("");
    let inner = failed("inner", 1, "no such column").run_id("2").attribute("parent_run_id", "1");
    assert_eq!(pager.at(3, [inner, failed("outer", 2, "exited with code 1").run_id("1")]).await, ["opened inner"]);
    assert_eq!(pager.at(11, [job("resource.retired", "inner", 10)]).await, NOTHING);
    assert_eq!(pager.at(13, [completed("outer", 12)]).await, ["resolved inner"]);
}

#[tokio::test]
async fn a_failure_that_its_parent_survived_is_not_the_cause_of_the_parents_own() {
    let inner = failed("notify", 1, "chat is down").run_id("2").attribute("parent_run_id", "1");
    let mut pager = Pager::new("");
    pager.at(31, [inner, failed("outer", 30, "FATAL: disk full").run_id("1")]).await;
    assert_eq!(pager.open().await, ["notify|failing", "outer|failing"]);
}
