//! Passes whose time is wrong, and input that must not stop or mislead one.

use runlog::{ErrorKind, Input};

use super::*;

const OPEN: &str = "SELECT resource_id FROM incidents WHERE resolved_at IS NULL ORDER BY 1";
const YEAR: i64 = 365 * 1440;

/// Moves the clock on to this minute, appends the events and makes a pass. Returns what people are to be told.
async fn told_live(log: &Log, clock: &Clock, events: impl IntoIterator<Item = Event>, now: i64) -> Vec<String> {
    clock.advance((minute(now) - clock.now()).to_std().unwrap());
    told(log, events, now).await
}

fn live(settings: &str) -> (Log, Clock) {
    let clock = Clock::manual(minute(0));
    (memory(settings).with_clock(clock.clone()), clock)
}

#[tokio::test]
async fn a_pass_that_is_behind_succeeds_and_resolves_nothing() {
    let rule = "SELECT 1 FROM runs WHERE status = 'failed' AND ended_at <= now()";
    let (log, clock) = live(&format!("[[alert]]\nname = 'r'\nsql = \"{rule}\""));
    let events = [failed("a", 10, "x"), failed("b", 10, "y"), failed("old", -9 * 1440, "z")];
    assert_eq!(told_live(&log, &clock, events, 11).await, ["opened a", "opened b", "opened r"]);
    clock.advance(Wait::from_mins(10));
    log.append([completed("b", 20)]).await.unwrap();
    for behind in [19, 9, -9 * 1440 + 1, -YEAR] {
        let pass = log.monitor(minute(behind)).await.unwrap();
        assert!(pass.signals.is_empty() && pass.incidents.is_empty(), "{behind}: {pass:?}");
    }
    assert_eq!(told_live(&log, &clock, [], 22).await, ["resolved b"]);
}

#[tokio::test]
async fn a_pass_that_is_far_ahead_does_not_freeze_those_after_it() {
    for (ahead, is_clock_wrong) in [(9 * 60, false), (YEAR, false), (9 * 60, true), (YEAR, true)] {
        let settings =
            "[[alert]]\nname = 'r'\nsql = \"SELECT run_id FROM observability_events WHERE event_type = 'test'\"";
        let ((log, clock), context) = (live(settings), format!("{ahead} {is_clock_wrong}"));
        told_live(&log, &clock, [failed("a", 0, "x")], 1).await;
        log.append([completed("a", 1), failed("b", 1, "y"), numbered(0)]).await.unwrap();
        if is_clock_wrong {
            // A job that has run only once is retired when the clock says that a week has passed.
            log.append([completed("b", 0)]).await.unwrap();
        }
        let wrong = if is_clock_wrong { log.with_clock(Clock::manual(minute(ahead))) } else { log.clone() };
        wrong.monitor(minute(ahead)).await.unwrap();
        assert_eq!(rows(&log, OPEN).await, ["b", "r"], "{context}");

        let announced = "SELECT count(*) FROM observability_events WHERE (attributes ->> 'announce') = 'true'";
        let steps = [
            (vec![completed("b", 5), failed("c", 5, "z")], 2, ["c", "r"].as_slice()),
            (vec![failed("a", 6, "w")], 1, &["a", "c", "r"]),
            (vec![numbered(72)], 1, &["a", "c", "r"]),
            (vec![], 0, &["a", "c", "r"]),
        ];
        for ((events, news, open), now) in steps.into_iter().zip(5..) {
            let before: usize = one(&log, announced).await.parse().unwrap();
            told_live(&log, &clock, events, now).await;
            assert_eq!(rows(&log, OPEN).await, open, "{context} at {now}");
            assert_eq!(one(&log, announced).await, (before + news).to_string(), "{context} at {now}");
        }
    }
}

#[tokio::test]
async fn a_success_that_is_dated_ahead_hides_no_failure_that_comes_after_it() {
    let health = "SELECT health, failure_streak, last_status, last_error FROM resource_health";
    // The failures may be dated before the success was stored, come in its commit, or follow many like it.
    for (successes, first_failure, is_one_commit) in [(1, 1, false), (1, -9, false), (1, -9, true), (40, 1, false)] {
        let ((log, clock), context) = (live(""), format!("{successes} {first_failure} {is_one_commit}"));
        let mut events = Vec::from_iter((0..successes).map(|number| completed("a", 9 * 60 + number)));
        if !is_one_commit {
            told_live(&log, &clock, std::mem::take(&mut events), 0).await;
        }
        events.extend((0..3).map(|number| failed("a", first_failure + number, "x")));
        assert_eq!(told_live(&log, &clock, events, 4).await, ["opened a"], "{context}");
        // Nor does it once its date has come.
        assert_eq!(told_live(&log, &clock, [], 11 * 60).await, NOTHING, "{context}");
        assert_eq!(one(&log, health).await, "failing|3|failed|x", "{context}");
        let signals = "SELECT event_type FROM observability_events WHERE event_type LIKE 'sync.%'";
        assert_eq!(rows(&log, signals).await, ["sync.consecutive_failures"], "{context}");
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new(), "{context}");
    }
}

#[tokio::test]
async fn a_failure_that_is_dated_ahead_is_told_at_once_and_the_next_success_ends_it() {
    for success_ahead in [0, 9 * 60] {
        let (log, clock) = live("");
        assert_eq!(told_live(&log, &clock, [failed("a", 9 * 60, "x")], 0).await, ["opened a"]);
        assert_eq!(told_live(&log, &clock, [completed("a", 10 + success_ahead)], 10).await, ["resolved a"]);
    }
}

#[tokio::test]
async fn a_run_that_is_dated_ahead_does_not_hide_that_the_job_has_stopped() {
    let (log, clock) = live("monitor.every = '10m'");
    assert_eq!(told_live(&log, &clock, [completed("a", 9 * 60)], 0).await, NOTHING);
    assert_eq!(told_live(&log, &clock, [completed("a", 1)], 1).await, NOTHING);
    assert_eq!(told_live(&log, &clock, [], 30).await, ["opened a"]);
    assert_eq!(told_live(&log, &clock, [], 40).await, NOTHING);
    assert_eq!(told_live(&log, &clock, [completed("a", 41)], 41).await, ["resolved a"]);
}

#[tokio::test]
async fn a_resume_or_a_retirement_that_is_dated_ahead_hides_no_failure_that_comes_after_it() {
    for event_type in ["resource.resumed", "resource.retired"] {
        let (log, clock) = live("");
        let notice = Event::new(event_type).occurred_at(minute(9 * 60)).resource_type("job").resource_id("a");
        assert_eq!(told_live(&log, &clock, [completed("a", 9 * 60 - 1), notice], 0).await, NOTHING);
        let failures = (1..4).map(|at| failed("a", at, "x"));
        assert_eq!(told_live(&log, &clock, failures, 4).await, ["opened a"], "{event_type}");
        assert_eq!(one(&log, "SELECT health, failure_streak FROM resource_health").await, "failing|3", "{event_type}");
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new(), "{event_type}");
    }
}

#[tokio::test]
async fn no_size_of_event_or_incident_stops_a_pass() {
    let (log, huge) = (memory(""), "n".repeat(9 << 20));
    let named = (0..3).map(|at| failed("named", at, "x").resource_name(&huge));
    log.append(named.chain([failed(&huge, 0, "y")]).map(|event| event.destination_id("tenant"))).await.unwrap();
    // Their ids alone are more than a record may hold.
    log.append((0..1000).map(|number| failed(&format!("{number}{}", &huge[..17_000]), 0, "no route"))).await.unwrap();
    let incidents = log.monitor(minute(3)).await.unwrap().incidents;
    assert_eq!(incidents.iter().filter(|(event_type, _)| event_type == "incident.opened").count(), 3);
    assert_eq!(told(&log, [failed("next", 20, "z")], 21).await, ["opened next"]);
    assert_eq!(one(&log, "SELECT max(affected) FROM incidents").await, "999");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_that_never_ends_runs_after_the_rest_and_is_stopped() {
    let endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i < 0";
    let (log, clock) = live(&format!(
        "[[alert]]\nname = 'endless'\nsql = '{endless}'\n[[alert]]\nname = 'next'\nsql = 'SELECT 1'\ntimeout = '999d'"
    ));
    log.append([failed("a", 0, "x")]).await.unwrap();
    let monitor = log.clone();
    let pass = tokio::spawn(async move { monitor.monitor(minute(0)).await.unwrap() });
    eventually(async || rows(&log, OPEN).await == ["a"]).await;
    assert!(!pass.is_finished());
    eventually(async || {
        clock.advance(Wait::from_secs(1));
        rows(&log, OPEN).await == ["a", "endless", "next"]
    })
    .await;
    let failures = pass.await.unwrap().failures;
    assert!(failures.len() == 1 && failures[0].kind() == ErrorKind::BadQuery, "{failures:?}");
    assert_eq!(failures[0].message(), "alert endless: it was stopped after 30s");
}

#[tokio::test]
async fn erasing_from_an_account_table_erases_what_rules_copied() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "[[alert]]\nname = 'r'\nsql = 'SELECT email FROM fivetran_log.\"user\"'").await;
    let users = Input::bytes("id,email\nu1,ann@example.com\nu2,bob@example.com\n");
    log.import("user".parse().unwrap(), users, None).await.unwrap();
    assert_eq!(told(&log, [completed("a", 0)], 1).await, ["opened r"]);
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert!(one(&log, "SELECT rule_rows FROM incidents").await.contains("ann@"));

    let options = EraseOptions::default().table("user".parse().unwrap()).confirmed(true);
    assert_eq!(log.erase("id = 'u1'", &options).await.unwrap().rows, 1);
    assert_eq!(told(&log, [], 2).await, NOTHING);
    assert_in_no_file(folder.path(), "ann@");
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}
