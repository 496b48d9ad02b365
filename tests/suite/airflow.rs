//! What Airflow's events settle about its tasks.

use serde_json::{Value, json};

use crate::pager::*;

#[tokio::test]
async fn a_task_whose_end_was_lost_ends_as_its_dag_says_even_after_it_was_called_a_zombie() {
    let (mut pager, run) = (Pager::new(""), DagRun::new("d", 0));
    assert_eq!(pager.at(13 * 60, [run.task("START", 0, "a", 1)]).await, ["opened n/d.a"]);
    assert_eq!(pager.at(14 * 60, [run.end(5, json!({"a": "success"}))]).await, ["resolved n/d.a"]);
    assert_eq!(
        pager.rows("SELECT status, error_message FROM runs WHERE resource_id = 'n/d.a'").await,
        ["completed|NULL"]
    );
    pager.verify("").await;
}

#[tokio::test]
async fn a_failure_with_retries_left_is_final_once_its_dag_has_ended() {
    let (mut pager, run) = (Pager::new(""), DagRun { retries: 2, ..DagRun::new("d", 0) });
    assert_eq!(pager.at(2, [run.start(0), run.task("START", 0, "a", 1), run.task("FAIL", 1, "a", 1)]).await, NOTHING);
    assert_eq!(pager.at(3, [run.end(2, json!({"a": "failed"}))]).await, ["opened n/d.a"]);
}

#[tokio::test]
async fn an_exception_that_is_never_retried_is_final_at_once() {
    let run = DagRun { retries: 2, ..DagRun::new("d", 0) };
    let mut failure = run.task("FAIL", 1, "a", 1);
    failure["run"]["facets"]["errorMessage"]["stackTrace"] = "airflow.sdk.exceptions.AirflowFailException: no".into();
    assert_eq!(Pager::new("").at(2, [run.start(0), run.task("START", 0, "a", 1), failure]).await, ["opened n/d.a"]);
}

#[tokio::test]
async fn clearing_a_task_grants_its_retries_again_and_no_more() {
    let (mut pager, run) = (Pager::new(""), DagRun { retries: 1, ..DagRun::new("d", 0) });
    let cleared = DagRun { clears: 1, ..run.clone() };
    pager.at(9, [run.task("FAIL", 1, "a", 1), run.task("FAIL", 2, "a", 2), cleared.task("FAIL", 3, "a", 3)]).await;
    pager.at(10, [cleared.task("FAIL", 4, "a", 4)]).await;
    assert_eq!(pager.rows("SELECT retried FROM runs ORDER BY attempt").await, ["true", "false", "true", "false"]);
}

#[tokio::test]
async fn a_dag_that_is_cleared_while_it_runs_leaves_no_zombie() {
    let (mut pager, run) = (Pager::new(""), DagRun::new("d", 0));
    let cleared = DagRun { clears: 1, ..run.clone() };
    pager.at(1, [run.start(0)]).await;
    assert_eq!(pager.at(20 * 60, cleared.succeeding(5, &["a"])).await, NOTHING);
    assert_eq!(pager.health("n/d").await, "healthy");
}

#[tokio::test]
async fn a_task_that_skips_itself_has_not_recovered() {
    let (mut pager, [first, second]) = (Pager::new(""), [0, 1].map(|day| DagRun::new("d", day)));
    pager.at(3, [first.start(0), first.task("FAIL", 1, "a", 1), first.end(2, json!({"a": "failed"}))]).await;
    assert_eq!(pager.at(DAY + 1, [second.start(DAY), second.task("COMPLETE", DAY + 1, "a", 1)]).await, NOTHING);
    assert_eq!(pager.at(DAY + 2, [second.end(DAY + 2, json!({"a": "skipped"}))]).await, NOTHING);
    assert_eq!(pager.health("n/d.a").await, "failing");
}

fn history(timetable: &Value, days: i64) -> Vec<Value> {
    let run = |day| DagRun { timetable: timetable.clone(), ..DagRun::new("d", day) }.succeeding(day * DAY, &["a", "b"]);
    (-days..0).flat_map(run).collect()
}

#[tokio::test]
async fn a_task_that_never_started_is_blocked_excused_or_well_as_its_dag_says() {
    for (a, b, health, open) in [
        ("failed", "upstream_failed", "blocked", &["n/d.a|failing"][..]),
        ("success", "skipped", "healthy", &[]),
        ("success", "success", "healthy", &[]),
    ] {
        let (mut pager, run) = (Pager::new(""), DagRun::new("d", 0));
        pager.at(0, history(&json!({}), 20)).await;
        let end = run.task(if a == "failed" { "FAIL" } else { "COMPLETE" }, 1, "a", 1);
        pager.at(6 * 60, [run.start(0), end, run.end(2, json!({"a": a, "b": b}))]).await;
        assert_eq!(
            (pager.health("n/d.b").await, pager.open().await),
            (health.to_owned(), Vec::from_iter(open.iter().map(|it| it.to_string())))
        );
        pager.verify(b).await;
    }
}

#[tokio::test]
async fn a_dag_is_due_by_the_schedule_that_it_reports_from_its_first_run() {
    for (timetable, due) in [
        (json!({"expression": "0 0 * * *", "timezone": "UTC"}), Some(0)),
        (json!({"expression": "0 9 * * *", "timezone": "Asia/Tokyo"}), Some(0)),
        (json!({"expressions": ["0 0 * * *", "0 0 1 1 *"], "timezone": "UTC"}), Some(0)),
        (json!({"delta": 90000.0}), Some(62)),
        (json!({}), None),
    ] {
        let mut pager = Pager::new("");
        assert_eq!(pager.at(due.unwrap_or(0) + 29, history(&timetable, 1)).await, NOTHING, "{timetable}");
        assert_eq!(
            pager.wait_until(due.unwrap_or(DAY) + 31).await,
            Vec::from_iter(due.map(|_| "opened n/d")),
            "{timetable}"
        );
    }
}

#[tokio::test]
async fn a_hung_task_is_one_incident_and_what_waits_on_it_is_no_news() {
    let (mut pager, run) = (Pager::new(""), DagRun::new("d", 0));
    pager.at(0, history(&json!({}), 20)).await;
    let inner = |event_type, at| run.inside(job(event_type, "load", at), "a", 1);
    let mut told = pager.at(1, [run.start(0), run.task("START", 0, "a", 1), inner("run.started", 0)]).await;
    for now in (15..6 * 60).step_by(15) {
        told.extend(pager.at(now, [inner("run.heartbeat", now)]).await);
    }
    assert_eq!(told, ["opened n/d.a"]);
    assert_eq!(pager.rows("SELECT trouble, affected FROM incidents").await, ["stuck|2"]);
}

#[tokio::test]
async fn a_job_inside_a_task_is_retried_with_it() {
    let (mut pager, run) = (Pager::new(""), DagRun { retries: 1, ..DagRun::new("d", 0) });
    for (attempt, at, expected) in [(1, 0, &[][..]), (2, 10, &["opened load"])] {
        let failure = run.inside(failed("load", at + 1, "connection reset"), "a", attempt);
        assert_eq!(pager.at(at + 1, [run.start(0), run.task("START", at, "a", attempt), failure]).await, expected);
        assert_eq!(pager.at(at + 2, [run.task("FAIL", at + 2, "a", attempt)]).await, NOTHING);
    }
    assert_eq!(pager.at(13, [run.end(13, json!({"a": "failed"}))]).await, NOTHING);
    assert_eq!(pager.rows("SELECT cause, affected FROM incidents").await, ["connection reset|2"]);
}

#[tokio::test]
async fn a_task_that_its_dag_no_longer_has_is_retired() {
    let (mut pager, first) = (Pager::new(""), DagRun::new("d", 0));
    let failure = [
        first.start(0),
        first.task("START", 0, "old", 1),
        first.task("FAIL", 1, "old", 1),
        first.end(2, json!({"old": "failed"})),
    ];
    assert_eq!(pager.at(3, failure).await, ["opened n/d.old"]);
    assert_eq!(pager.at(DAY + 5, DagRun::new("d", 1).succeeding(DAY, &["new"])).await, ["resolved n/d.old"]);
    assert_eq!([pager.health("n/d.old").await, pager.health("n/d.new").await], ["retired", "healthy"]);
}

#[tokio::test]
async fn a_run_by_hand_does_not_make_todays_cleared_run_a_backfill() {
    let (mut pager, scheduled) = (Pager::new(""), DagRun::new("d", 0));
    let failing = |run: &DagRun, at| {
        vec![
            run.start(at),
            run.task("START", at, "a", 1),
            run.task("FAIL", at + 1, "a", 1),
            run.end(at + 2, json!({"a": "failed"})),
        ]
    };
    pager.at(DAY + 3, failing(&scheduled, DAY)).await;
    pager.at(DAY + 63, failing(&DagRun { run_type: "manual", ..DagRun::new("d", 1) }, DAY + 60)).await;
    let (again, at) = (DagRun { clears: 1, ..scheduled }, DAY + 120);
    let cleared = [
        again.start(at),
        again.task("START", at, "a", 2),
        again.task("COMPLETE", at + 1, "a", 2),
        again.end(at + 2, json!({"a": "success"})),
    ];
    assert_eq!(pager.at(at + 3, cleared).await, ["resolved n/d.a"]);
    pager.verify("").await;
}

#[tokio::test]
async fn a_job_inside_a_task_that_is_skipped_is_not_missed() {
    let (mut pager, first) = (Pager::new("resource.'job/inner'.every = '1d'"), DagRun::new("d", 0));
    let inner = first.inside(completed("inner", 1), "a", 1);
    pager.at(3, first.succeeding(0, &["a"]).into_iter().chain([inner])).await;
    let second = DagRun::new("d", 1);
    assert_eq!(pager.at(DAY + 200, [second.start(DAY), second.end(DAY + 1, json!({"a": "skipped"}))]).await, NOTHING);
}

#[tokio::test]
async fn a_retry_that_was_promised_and_has_not_come_in_a_day_is_missed() {
    let mut pager = Pager::new("");
    assert_eq!(pager.at(DAY, [failed("a", 0, "no route").attribute("will_retry", true)]).await, NOTHING);
    assert_eq!(pager.wait_until(DAY + 61).await, ["opened a"]);
    assert_eq!(pager.at(2 * DAY, [completed("a", 2 * DAY)]).await, ["resolved a"]);
}
