//! Runs that go on for too long.

use runlog::chrono::Duration;
use runlog::{Event, Log, Resource};

use crate::support::*;

const HEALTH: &str = "SELECT health FROM resource_health";
const INCIDENTS: &str = "SELECT trouble, severity, cause, resolved_at IS NULL FROM incidents ORDER BY opened_at";
const SIGNALS: &str = "SELECT run_id, to_char(occurred_at, 'DD HH24:MI') FROM observability_events
                       WHERE event_type = 'run.stuck' ORDER BY occurred_at";

fn event(event_type: &str, run_id: &str, minutes: i64) -> Event {
    let event = Event::new(event_type).occurred_at(hour(0) + Duration::minutes(minutes));
    event.resource(&Resource::new("cron", "a")).run_id(run_id)
}

/// `runs` hourly runs of two minutes, and then one that starts at hour 0 and sends heartbeats for three hours.
async fn hanging(settings: &str, runs: i64) -> Log {
    let log = memory(settings);
    let run = |ago: i64| {
        [("run.started", 0), ("run.completed", 2)].map(|(kind, at)| event(kind, &ago.to_string(), at - 60 * ago))
    };
    let heartbeats = (1..=36).map(|number| event("run.heartbeat", "hung", 5 * number));
    log.append((1..=runs).flat_map(run).chain([event("run.started", "hung", 0)]).chain(heartbeats)).await.unwrap();
    log
}

#[tokio::test]
async fn a_run_far_past_its_history_is_stuck_once_whatever_its_heartbeats() {
    let log = hanging("", 48).await;
    log.monitor(hour(1)).await.unwrap();
    assert_eq!(one(&log, HEALTH).await, "running");
    for now in [2, 3] {
        log.monitor(hour(now)).await.unwrap();
    }
    assert_eq!(rows(&log, SIGNALS).await, ["hung|01 01:02"]);
    assert_eq!(one(&log, HEALTH).await, "stuck");
    let cause = "still running after 1h 2m; its longest recent success took 2m";
    assert_eq!(rows(&log, INCIDENTS).await, [format!("stuck|critical|{cause}|true")]);
    assert_eq!(log.verify().await.unwrap().problems, [""; 0]);
}

#[tokio::test]
async fn only_a_success_ends_it() {
    for (later, expected) in [
        (vec![event("run.completed", "hung", 181)], "healthy"),
        (vec![event("run.failed", "hung", 181)], "failing"),
        (vec![event("run.cancelled", "hung", 181)], "stuck"),
        (vec![event("run.cancelled", "hung", 181), event("run.completed", "next", 182)], "healthy"),
        (vec![event("run.completed", "beside", 182)], "stuck"),
    ] {
        let log = hanging("", 48).await;
        log.monitor(hour(3)).await.unwrap();
        log.append(later).await.unwrap();
        assert_eq!(one(&log, HEALTH).await, expected);
        log.monitor(hour(3) + Duration::minutes(5)).await.unwrap();
        let is_open = (expected != "healthy").to_string();
        assert_eq!(rows(&log, "SELECT resolved_at IS NULL FROM incidents").await, [is_open], "{expected}");
        assert_eq!(rows(&log, SIGNALS).await.len(), 1);
    }
}

#[tokio::test]
async fn max_runtime_takes_the_place_of_history() {
    for (settings, runs, expected) in [
        ("", 2, &[][..]),
        ("monitor.max_runtime = '45m'", 0, &["hung|01 00:45"]),
        ("monitor.max_runtime = '4h'", 48, &[]),
        ("monitor.max_runtime = '0s'", 48, &[]),
    ] {
        let log = hanging(settings, runs).await;
        log.monitor(hour(3)).await.unwrap();
        assert_eq!(rows(&log, SIGNALS).await, expected, "{settings}");
    }
}

#[tokio::test]
async fn a_second_stuck_run_is_found_when_the_first_has_succeeded() {
    let log = hanging("monitor.max_runtime = '45m'", 0).await;
    log.append([event("run.started", "second", 1), event("run.heartbeat", "second", 180)]).await.unwrap();
    log.monitor(hour(3)).await.unwrap();
    log.append([event("run.completed", "hung", 181)]).await.unwrap();
    log.monitor(hour(3) + Duration::minutes(5)).await.unwrap();
    assert_eq!(rows(&log, SIGNALS).await, ["hung|01 00:45", "second|01 00:46"]);
    assert_eq!(rows(&log, "SELECT resolved_at IS NULL FROM incidents").await, ["true"]);
}

#[tokio::test]
async fn an_earlier_hang_hides_no_other_but_a_habit_of_long_runs_is_usual() {
    // The run that hangs begins on 1 March, 28 days after the first of February.
    for (days_ago, signals) in [(&[3][..], 1), (&[3, 9], 1), (&[7, 14, 21], 0), (&[28], 0)] {
        let log = hanging("monitor.every = '0s'", 48).await;
        let long = |ago: &i64| {
            [("run.started", 0), ("run.completed", 360)]
                .map(|(kind, at)| event(kind, &format!("long{ago}"), at - 1440 * ago))
        };
        log.append(days_ago.iter().flat_map(long)).await.unwrap();
        log.monitor(hour(3)).await.unwrap();
        assert_eq!(rows(&log, SIGNALS).await.len(), signals, "{days_ago:?}");
    }
}

#[tokio::test]
async fn a_run_that_one_pass_finds_stuck_is_not_also_stale() {
    let log = hanging("", 48).await;
    log.monitor(hour(3)).await.unwrap();
    let sql = "SELECT event_type FROM observability_events WHERE event_type IN ('run.stuck', 'resource.stale')";
    assert_eq!(rows(&log, sql).await, ["run.stuck"]);
}
