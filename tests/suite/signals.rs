//! Late runs, anomalies, zombies and trial runs.

use std::time::Duration as Wait;

use rand::prelude::*;
use runlog::chrono::{DateTime, Datelike, Duration, Timelike, Utc};
use runlog::{Clock, Control, Event, Log, Resource, Settings};
use serde_json::json;

use crate::cli::Shell;
use crate::faulty::Faulty;
use crate::support::*;

fn at(text: &str) -> DateTime<Utc> {
    format!("2026-{text}:00Z").parse().unwrap()
}

fn job() -> Resource {
    Resource::new("sync", "a")
}

fn run(start: DateTime<Utc>, seconds: i64, rows: i64) -> [Event; 2] {
    let event = |event_type, at| Event::new(event_type).occurred_at(at).resource(&job()).run_id(start.to_string());
    [event("run.started", start), event("run.completed", start + Duration::seconds(seconds)).metric("rows", rows)]
}

fn hours(from: &str, until: &str) -> impl Iterator<Item = DateTime<Utc>> {
    let until = at(until);
    std::iter::successors(Some(at(from)), |time| Some(*time + Duration::hours(1))).take_while(move |time| *time < until)
}

fn is_weekday(time: &DateTime<Utc>) -> bool {
    time.weekday().num_days_from_monday() < 5
}

/// Appends what is before `live` at once, and the rest day by day with a pass after each. Returns the signals.
async fn replay(settings: &str, runs: &[(DateTime<Utc>, i64, i64)], live: &str, until: &str) -> Vec<String> {
    let (log, mut waiting) = (memory(settings), runs);
    for now in hours(live, until).step_by(12) {
        let (due, later) =
            waiting.split_at(waiting.partition_point(|(start, ..)| *start + Duration::minutes(20) < now));
        if !due.is_empty() {
            log.append(due.iter().flat_map(|&(start, seconds, rows)| run(start, seconds, rows))).await.unwrap();
        }
        log.monitor(now).await.unwrap();
        waiting = later;
    }
    signals(&log).await
}

async fn signals(log: &Log) -> Vec<String> {
    let sql = "SELECT event_type || ' ' || to_char(occurred_at, 'MM-DD HH24:MI') FROM observability_events
               WHERE triggered_by = 'system' AND event_type NOT LIKE 'incident.%' ORDER BY occurred_at";
    rows(log, sql).await
}

fn plain(starts: impl Iterator<Item = DateTime<Utc>>) -> Vec<(DateTime<Utc>, i64, i64)> {
    starts.map(|start| (start, 60, 1000)).collect()
}

/// The hour on a clock in Berlin.
fn berlin(time: &DateTime<Utc>) -> u32 {
    (time.hour() + if (at("03-29T01:00")..at("10-25T01:00")).contains(time) { 2 } else { 1 }) % 24
}

const WEEKDAYS_AT_SIX: &str =
    "[resource.'sync/a']\nschedule = '0 6 * * 1-5'\ntime_zone = 'Europe/Berlin'\ngrace = '10m'";

#[tokio::test]
async fn a_schedule_holds_across_both_clock_changes() {
    for (from, until, missed, expected) in [
        ("03-25T00:00", "04-03T00:00", "03-30T04:00", "resource.stale 03-30 04:10"),
        ("10-21T00:00", "10-30T00:00", "10-26T05:00", "resource.stale 10-26 05:10"),
    ] {
        let starts = || hours(from, until).filter(|time| is_weekday(time) && berlin(time) == 6);
        let live = from.replace("T00:00", "T04:30");
        let live = if from.starts_with("10") { live } else { live.replace("T04", "T05") };
        assert_eq!(replay(WEEKDAYS_AT_SIX, &plain(starts()), &live, until).await, [""; 0]);
        let all_but_one = plain(starts().filter(|time| *time != at(missed)));
        assert_eq!(replay(WEEKDAYS_AT_SIX, &all_but_one, &live, until).await, [expected]);
    }
}

#[tokio::test]
async fn a_learned_rhythm_and_volume_hold_across_both_clock_changes_with_or_without_a_zone() {
    for settings in ["", "monitor.time_zone = 'Europe/Berlin'"] {
        for (from, live, until) in
            [("02-14T00:00", "03-27T07:30", "04-09T00:00"), ("09-12T00:00", "10-23T07:30", "11-05T00:00")]
        {
            let office = hours(from, until).filter(|time| is_weekday(time) && (9..18).contains(&berlin(time)));
            let runs: Vec<_> =
                office.map(|start| (start, 60, if berlin(&start) == 9 { 50_000 } else { 1000 })).collect();
            assert_eq!(replay(settings, &runs, live, until).await, [""; 0], "{settings} {from}");
        }
    }
}

#[tokio::test]
async fn a_learned_rhythm_knows_weekends_and_survives_a_holiday_in_its_history() {
    let starts = || hours("06-01T00:00", "07-21T00:00").filter(|time| is_weekday(time) && time.hour() == 6);
    let without = |days: &[&str]| plain(starts().filter(|time| !days.contains(&&*time.format("%m-%d").to_string())));
    assert_eq!(replay("", &without(&["06-29"]), "07-10T08:00", "07-21T00:00").await, [""; 0]);
    let missed = without(&["06-29", "07-13", "07-14", "07-15"]);
    assert_eq!(replay("", &missed, "07-10T08:00", "07-21T00:00").await, ["resource.stale 07-13 07:00"]);
    let holidays = "monitor.holidays = [2026-07-13, '2026-07-14']";
    assert_eq!(replay(holidays, &missed, "07-10T08:00", "07-21T00:00").await, ["resource.stale 07-15 07:00"]);
}

#[tokio::test]
async fn a_job_with_no_rhythm_is_not_due_after_a_gap_like_those_it_has_had() {
    for (seed, chance) in (0..12).zip([0.02, 0.05, 0.3].into_iter().cycle()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let runs = plain(hours("06-01T00:00", "07-13T00:00").filter(|_| rng.random_bool(chance)));
        assert_eq!(replay("", &runs, "07-13T00:00", "07-14T00:00").await, [""; 0], "seed {seed}");
    }
}

#[tokio::test]
async fn young_and_seldom_jobs_have_a_rhythm_too() {
    let hourly = plain(hours("06-01T00:00", "06-03T00:00"));
    assert_eq!(replay("", &hourly, "06-03T02:00", "06-03T03:00").await, ["resource.stale 06-03 00:30"]);
    // It may yet turn out to rest at night, or at the weekend.
    assert_eq!(replay("", &hourly[..10], "06-01T20:00", "06-01T21:00").await, [""; 0]);
    assert_eq!(replay("", &plain(hours("06-01T00:00", "06-06T00:00")), "06-07T20:00", "06-07T21:00").await, [""; 0]);
    let monthly = plain(hours("01-01T00:00", "07-02T00:00").filter(|time| time.day() == 1 && time.hour() == 3));
    assert_eq!(replay("", &monthly, "08-01T12:00", "08-01T13:00").await, [""; 0]);
    assert_eq!(replay("", &monthly, "08-03T12:00", "08-03T13:00").await, ["resource.stale 08-02 10:00"]);
}

#[tokio::test]
async fn a_declared_job_that_has_never_run_is_stale_once_and_health_says_what_the_settings_do() {
    let log = memory(&format!("{WEEKDAYS_AT_SIX}\nowner = '@platform'"));
    log.append([Event::new("test").occurred_at(at("06-01T12:00"))]).await.unwrap();
    for now in ["06-01T13:00", "06-02T05:00", "06-03T05:00"] {
        log.monitor(at(now)).await.unwrap();
    }
    assert_eq!(signals(&log).await, ["resource.stale 06-02 04:10"]);
    let said = one(&log, "SELECT cause FROM incidents").await;
    assert_eq!(said, "has never run; its schedule had one due on Tue 2 Jun 06:00 CEST");
    log.append(run(at("06-05T04:00"), 5, 1)).await.unwrap();
    let health = one(&log, "SELECT health, owner, next_expected_at FROM resource_health").await;
    assert_eq!(health, "healthy|@platform|2026-06-08T04:00:00Z");
}

#[tokio::test]
async fn a_run_that_is_reported_late_ends_the_staleness_and_is_waited_for_next_time() {
    let log = memory("");
    let starts = hours("06-01T00:00", "07-01T00:00").filter(|time| time.hour() == 6);
    log.append(starts.flat_map(|start| run(start, 60, 1))).await.unwrap();
    for day in ["07-01", "07-02", "07-03"] {
        log.monitor(at(&format!("{day}T09:00"))).await.unwrap();
        log.append(run(at(&format!("{day}T06:00")), 60, 1)).await.unwrap();
        log.monitor(at(&format!("{day}T10:00"))).await.unwrap();
        assert_eq!(one(&log, "SELECT health FROM resource_health").await, "healthy");
    }
    assert_eq!(signals(&log).await, ["resource.stale 07-01 07:00"]);
}

#[tokio::test]
async fn events_that_were_held_up_once_do_not_delay_the_next_signal() {
    for settings in ["", "resource.sync.schedule = '0 * * * *'"] {
        let log = memory(settings);
        for (from, until, now) in [
            ("06-01T00:00", "06-03T00:00", "06-03T19:10"),
            ("06-03T00:00", "06-03T20:00", "06-03T19:20"),
            ("06-03T20:00", "06-03T21:00", "06-03T20:10"),
        ] {
            log.append(hours(from, until).flat_map(|start| run(start, 60, 1))).await.unwrap();
            log.monitor(at(now)).await.unwrap();
        }
        log.monitor(at("06-03T22:00")).await.unwrap();
        assert_eq!(signals(&log).await, ["resource.stale 06-03 00:30", "resource.stale 06-03 21:30"], "{settings}");
    }
}

#[test]
fn bad_settings_are_refused_when_they_are_read() {
    for (text, cause) in [
        ("resource.a.schedule = '61 * * * *'", "is not cron"),
        ("resource.a.schedule = '0 0 6 * * *'", "is not cron"),
        ("resource.a.schedule = '0 0 30 2 *'", "never comes due"),
        ("monitor.time_zone = 'Europe/Berlni'", "Europe/Berlni"),
        ("resource.a = { schedule = '@daily', every = '1h' }", "not both"),
        ("resource.a.after = ['orders']", "TYPE/ID"),
        ("monitor.holidays = ['25/12/2026']", "a holiday is a date"),
        ("dashboard_url = 'runlog.example.com'", "https://"),
        ("[[sink]]\nname = 'p'\nkind = 'pagerduty'", "integration key"),
    ] {
        let error = text.parse::<Settings>().unwrap_err();
        assert!(error.message().contains(cause), "{text}: {error}");
    }
}

#[tokio::test]
async fn a_stretch_of_odd_runs_is_one_anomaly_whatever_the_growth_and_the_incidents_before_it() {
    let mut rng = StdRng::seed_from_u64(1);
    let odd = |time| {
        [("06-24T00:00", "06-29T00:00"), ("07-14T06:00", "07-14T19:00")]
            .iter()
            .any(|(from, until)| (at(from)..at(until)).contains(&time))
    };
    let measured = |(start, number): (DateTime<Utc>, i32)| {
        let level = 1e4
            * 1.004f64.powi(number)
            * if is_weekday(&start) { 1.0 } else { 0.2 }
            * if start.hour() == 6 { 5.0 } else { 1.0 };
        let rows = if odd(start) { 120 } else { (level * rng.random_range(0.85..1.15)) as i64 };
        (start, if start == at("07-16T12:00") { 900 } else { rng.random_range(100..130) }, rows)
    };
    let runs: Vec<_> = hours("06-01T00:00", "07-20T00:00").step_by(6).zip(0..).map(measured).collect();
    let expected = [
        "run.volume_anomaly 07-14 06:0",
        "run.volume_normal 07-15 00:0",
        "run.duration_anomaly 07-16 12:1",
        "run.duration_normal 07-16 18:0",
    ];
    let found = replay("", &runs, "07-10T01:00", "07-20T00:00").await;
    assert_eq!(Vec::from_iter(found.iter().map(|signal| &signal[..signal.len() - 1])), expected);
    assert_eq!(replay("monitor.anomalies = false", &runs, "07-14T13:00", "07-14T14:00").await, [""; 0]);
}

#[tokio::test]
async fn an_anomaly_says_what_was_usual_and_makes_health_a_warning() {
    let log = memory("");
    let starts = hours("06-01T00:00", "07-14T00:00").filter(|time| time.hour() == 6);
    log.append(starts.flat_map(|start| run(start, 60, 12_000)).chain(run(at("07-14T06:00"), 60, 120))).await.unwrap();
    log.monitor(at("07-14T07:00")).await.unwrap();
    assert_eq!(
        one(&log, "SELECT message, run_id FROM observability_events WHERE event_type = 'run.volume_anomaly'").await,
        "moved 120 rows; Tuesdays at 06:00 UTC usually move about 12,000|2026-07-14 06:00:00 UTC"
    );
    // A run that gives no count shows nothing.
    log.append([outcome("run.completed", at("07-15T06:00"))]).await.unwrap();
    log.monitor(at("07-15T07:00")).await.unwrap();
    assert_eq!(one(&log, "SELECT health FROM resource_health").await, "warning");
}

#[tokio::test]
async fn the_few_weekend_runs_of_a_job_with_no_rhythm_say_what_is_usual_then() {
    let starts = hours("06-01T00:00", "07-27T00:00").step_by(29);
    let rows = |start: DateTime<Utc>, last_sunday| match start {
        _ if is_weekday(&start) => 10_000,
        _ if start > at("07-26T00:00") => last_sunday,
        _ => 1500,
    };
    let weekends = ["06-13T12:00", "06-21T09:00", "07-04T15:00", "07-25T12:00", "07-26T12:00"].map(at);
    let mut starts: Vec<_> = starts.filter(is_weekday).chain(weekends).collect();
    starts.sort();
    for (last_sunday, anomalies) in [(1400, 0), (0, 1)] {
        let runs: Vec<_> = starts.iter().map(|start| (*start, 60, rows(*start, last_sunday))).collect();
        let signals = replay("", &runs, "07-24T00:00", "07-27T01:00").await;
        assert_eq!(signals.iter().filter(|signal| signal.contains("volume")).count(), anomalies, "{signals:?}");
    }
}

#[tokio::test]
async fn a_permanent_change_becomes_usual() {
    let starts = hours("06-01T00:00", "08-01T00:00").filter(|time| time.hour() == 6);
    let runs: Vec<_> = starts.map(|start| (start, 60, if start < at("07-13T00:00") { 1000 } else { 9000 })).collect();
    let found = replay("", &runs, "07-12T07:00", "08-01T00:00").await;
    assert_eq!(Vec::from_iter(found.iter().map(|signal| &signal[..16])), ["run.volume_anoma", "run.volume_norma"]);
}

#[tokio::test]
async fn a_run_without_heartbeats_is_a_zombie_only_well_past_its_history() {
    let event = |time: DateTime<Utc>, state: &str, run: &str| {
        let event = json!({"eventTime": time, "eventType": state, "run": {"runId": run}, "job": {"namespace": "n", "name": "t"}});
        format!("{event}\n")
    };
    let earlier = event(at("06-01T00:00"), "START", "1") + &event(at("06-01T01:10"), "COMPLETE", "1");
    let heartbeat = event(at("06-02T00:05"), "RUNNING", "2");
    for (more, settings, expected) in [
        ("", "", "run.zombie 06-02 12:00"),
        (&*earlier, "", "run.zombie 06-02 02:20"),
        (&*heartbeat, "", "run.zombie 06-02 01:05"),
        ("", "monitor.zombie_after = '30m'", "run.zombie 06-02 00:30"),
    ] {
        let log = memory(settings);
        append(&log, event(at("06-02T00:00"), "START", "2") + more).await.unwrap();
        log.monitor(at("06-03T00:00")).await.unwrap();
        assert_eq!(signals(&log).await, [expected]);
    }
}

fn outcome(event_type: &str, time: DateTime<Utc>) -> Event {
    Event::new(event_type).occurred_at(time).resource(&job())
}

#[tokio::test]
async fn a_runs_own_heartbeat_interval_counts() {
    for settings in ["", "monitor.zombie_after = '1h'"] {
        let log = memory(settings);
        let start =
            |id: String, seconds| outcome("run.started", hour(0)).run_id(id).attribute("heartbeat_seconds", seconds);
        log.append([start("rare".to_owned(), 7200.0), start("usual".to_owned(), 300.0)]).await.unwrap();
        // More than are kept at hand.
        log.append((0..100).map(|shard| start(format!("shard{shard}"), 7200.0).resource_id("b"))).await.unwrap();
        let zombies = "SELECT run_id FROM runs WHERE status = 'failed' ORDER BY 1";
        for minutes in [70, 239] {
            log.monitor(hour(0) + Duration::minutes(minutes)).await.unwrap();
            assert_eq!(rows(&log, zombies).await, ["usual"], "{settings}");
        }
        log.monitor(hour(4)).await.unwrap();
        assert_eq!(rows(&log, zombies).await.len(), 102, "{settings}");
    }
}

const PAUSES: &str = "monitor.pause_after = 5";

#[tokio::test]
async fn nothing_is_paused_unless_pause_after_is_set() {
    let log = memory("");
    log.append((0..50).map(|at| outcome("run.failed", hour(at)))).await.unwrap();
    log.monitor(hour(50)).await.unwrap();
    assert!(log.may_run(&job(), None).await.unwrap());
    assert_eq!(one(&log, "SELECT health FROM resource_health").await, "failing");
}

#[tokio::test]
async fn a_pause_from_when_that_was_the_default_holds_only_with_pause_after() {
    let (store, clock) = (Faulty::default(), Clock::manual(hour(5)));
    let [unset, set] = ["", PAUSES].map(|settings| store.log_with_clock(settings, clock.clone()));
    let pause = outcome("sync.auto_paused", hour(4))
        .message("paused after 5 failures in a row; one run an hour is let through");
    set.append((0..5).map(|at| outcome("run.failed", hour(at))).chain([pause])).await.unwrap();
    set.monitor(clock.now()).await.unwrap();
    assert!(unset.may_run(&job(), None).await.unwrap() && !set.may_run(&job(), None).await.unwrap());
    unset.monitor(clock.now()).await.unwrap();
    assert_eq!(one(&set, "SELECT health, failure_streak FROM resource_health").await, "failing|5");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_automatic_pause_lets_one_trial_through_each_hour_until_one_succeeds() {
    let clock = Clock::manual(hour(100));
    let log = memory(PAUSES).with_clock(clock.clone());
    log.append((0..5).map(|at| outcome("run.failed", hour(at)))).await.unwrap();
    log.monitor(clock.now()).await.unwrap();
    let admitted = async || {
        let asked = futures::future::join_all((0..4).map(async |_| log.may_run(&job(), None).await.unwrap()));
        asked.await.into_iter().filter(|may_run| *may_run).count()
    };
    for (minutes, expected) in [(0, 0), (59, 0), (2, 1), (30, 0), (30, 1)] {
        clock.advance(Wait::from_mins(minutes));
        assert_eq!(admitted().await, expected, "{}", clock.now());
    }
    log.append([outcome("run.completed", clock.now())]).await.unwrap();
    log.monitor(clock.now()).await.unwrap();
    assert_eq!((admitted().await, one(&log, "SELECT health FROM resource_health").await), (4, "healthy".to_owned()));
}

#[tokio::test]
async fn a_pause_by_hand_holds_through_trials_and_successes() {
    let clock = Clock::manual(hour(100));
    let log = memory(PAUSES).with_clock(clock.clone());
    log.append((0..5).map(|at| outcome("run.failed", hour(at)))).await.unwrap();
    log.monitor(clock.now()).await.unwrap();
    log.control(Control::Pause, "sync/*", None, "on-call").await.unwrap();
    clock.advance(Wait::from_hours(5));
    log.append([outcome("run.completed", clock.now())]).await.unwrap();
    log.monitor(clock.now()).await.unwrap();
    assert!(!log.may_run(&job(), None).await.unwrap());
}

#[tokio::test]
async fn another_tools_job_is_never_paused() {
    let log = memory(PAUSES);
    let failure =
        |at| json!({"event": "sync_end", "created": hour(at), "connector_id": "c", "data": {"status": "FAILURE"}});
    append(&log, (0..6).map(|at| format!("{}\n", failure(at))).collect::<String>()).await.unwrap();
    log.append((0..6).map(|at| outcome("run.failed", hour(at)).attribute("ping", true))).await.unwrap();
    log.monitor(hour(6)).await.unwrap();
    assert_eq!(rows(&log, "SELECT health FROM resource_health").await, ["failing", "failing"]);
}

#[test]
fn a_wrapped_trial_that_succeeds_lifts_the_pause_at_once() {
    let shell = Shell::new();
    let pause = async {
        let log = on_disk(&shell.0.path().join("runlog-data"), PAUSES).await;
        let log = log.with_clock(Clock::manual(Utc::now() - Duration::hours(2)));
        log.append((0..5).map(|at| outcome("run.failed", hour(at)))).await.unwrap();
        log.monitor(hour(5)).await.unwrap();
    };
    tokio::runtime::Runtime::new().unwrap().block_on(pause);
    let (code, _, errors) = shell.run(&["run", "--resource", "sync/a", "--", "true"]);
    assert!(code == 0 && errors.contains("trial"), "{errors}");
    assert_eq!(shell.run(&["run", "--resource", "sync/a", "--", "true"]), (0, String::new(), String::new()));
}

#[test]
fn patterns_match_what_is_there_or_fail() {
    let shell = Shell::new();
    for resource in ["cron/a", "cron/b", "sync/a"] {
        shell.ok(&["emit", "run.completed", "--resource", resource]);
    }
    for command in [
        &["pause", "job/*"][..],
        &["resume", "job/*"],
        &["resume", "cron/c"],
        &["mute", "x", "--for", "1h"],
        &["why", "x"],
    ] {
        let (code, _, errors) = shell.run(command);
        assert!(code == 1 && errors.contains("no resource matches"), "{command:?}: {errors}");
    }
    assert!(shell.run(&["retire", "a"]).2.contains("could be cron/a or sync/a"));
    for command in [
        &["pause", "cron/*"][..],
        &["pause", "job/new"],
        &["resume", "b"],
        &["retire", "s*/?"],
        &["mute", "*/b", "--for", "2h"],
    ] {
        shell.ok(command);
    }
    assert_eq!(
        shell.sql("SELECT resource_type, resource_id, health, muted_until > now() FROM resource_health ORDER BY 1, 2"),
        "cron,a,paused,\ncron,b,healthy,true\njob,new,paused,\nsync,a,retired,"
    );
}
