//! One incident for each cause, and when people are told of it.

mod company;
mod delivery;
mod passes;
pub mod receiver;
mod review;
mod self_watch;
mod teams;

use std::time::Duration as Wait;

use futures::future::join_all;
use rand::prelude::*;
use runlog::chrono::{DateTime, Duration, Utc};
use runlog::{Clock, Control, EraseOptions, Event, Log, MaintainOptions, Resource};

use crate::faulty::Faulty;
use crate::support::*;

const INCIDENTS: &str = "SELECT resource_id, affected, resolved_at IS NOT NULL FROM incidents ORDER BY opened_at, 1";

fn minute(minutes: i64) -> DateTime<Utc> {
    hour(0) + Duration::minutes(minutes)
}

fn failed(id: &str, at: i64, error: &str) -> Event {
    Event::new("run.failed").occurred_at(minute(at)).resource(&Resource::new("job", id)).error_message(error)
}

fn completed(id: &str, at: i64) -> Event {
    Event::new("run.completed").occurred_at(minute(at)).resource(&Resource::new("job", id))
}

/// Appends the events, and makes a pass. Returns what people are to be told, such as "opened a".
async fn told(log: &Log, events: impl IntoIterator<Item = Event>, now: i64) -> Vec<String> {
    let events = Vec::from_iter(events);
    if !events.is_empty() {
        log.append(events).await.unwrap();
    }
    log.monitor(minute(now)).await.unwrap();
    let sql = format!(
        "SELECT substr(event_type, 10) || ' ' || resource_id FROM observability_events
         WHERE attributes ->> 'announce' = 'true' AND occurred_at >= '{}' ORDER BY 1",
        minute(now).to_rfc3339()
    );
    rows(log, &sql).await
}

fn assert_in_no_file(folder: &std::path::Path, text: &str) {
    for path in files_under(folder).iter().filter(|path| path.extension().is_some_and(|it| it == "parquet")) {
        let reader =
            parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(std::fs::File::open(path).unwrap(), 999);
        let batches = Vec::from_iter(reader.unwrap().map(Result::unwrap));
        let cells = runlog::arrow::util::pretty::pretty_format_batches(&batches).unwrap();
        assert!(!cells.to_string().contains(text), "{path:?}");
    }
}

const NOTHING: [&str; 0] = [];
const CHAIN: &str = "resource.'job/b'.after = ['job/a']\nresource.'job/c'.after = ['job/b']";

#[tokio::test]
async fn the_same_error_within_ten_minutes_is_one_incident_in_each_destination() {
    let log = memory("");
    let events = [
        failed("a", 0, "a: db-1 timed out after 30s"),
        failed("b", 8, "b: db-2 timed out after 31s"),
        failed("c", 30, "c: db-1 timed out after 30s"),
        failed("d", 1, "disk full"),
        failed("e", 2, "e: db-1 timed out after 30s").destination_id("acme"),
        failed("f", 3, ""),
        failed("g", 4, ""),
    ];
    told(&log, events, 40).await;
    assert_eq!(
        rows(&log, INCIDENTS).await,
        ["a|1|false", "d|0|false", "e|0|false", "f|0|false", "g|0|false", "c|0|false"]
    );
    let scoped = cells(log.scope(["acme"]).query("SELECT resource_id FROM incidents").await.unwrap()).await.unwrap();
    assert_eq!(scoped, [["e"]]);
}

#[tokio::test]
async fn trouble_joins_what_began_before_it_and_stays_until_all_have_recovered() {
    let log = memory(CHAIN);
    assert_eq!(told(&log, [failed("a", 0, "no route")], 1).await, ["opened a"]);
    assert_eq!(told(&log, [completed("b", 20), failed("c", 30, "no rows")], 31).await, NOTHING);
    assert_eq!(told(&log, [completed("a", 40)], 41).await, NOTHING);
    assert_eq!(log.why("job/c", None).await.unwrap()[0].chain.len(), 3);
    assert_eq!(told(&log, [completed("c", 50)], 51).await, ["resolved a"]);
    assert_eq!(rows(&log, INCIDENTS).await, ["a|1|true"]);
}

#[tokio::test]
async fn what_failed_first_or_fails_again_after_the_root_recovered_has_its_own_incident() {
    let log = memory(CHAIN);
    assert_eq!(told(&log, [failed("b", 0, "typo"), failed("a", 30, "no route")], 31).await, ["opened a", "opened b"]);

    let log = memory(CHAIN);
    told(&log, [failed("a", 0, "no route"), failed("b", 5, "no rows")], 6).await;
    assert_eq!(told(&log, [completed("a", 20), failed("b", 30, "typo")], 31).await, ["opened b", "resolved a"]);
}

#[tokio::test]
async fn a_cause_that_is_reported_late_takes_over_and_merges_what_it_broke() {
    let log = memory("resource.'job/b'.after = ['job/a']\nresource.'job/c'.after = ['job/a']");
    assert_eq!(
        told(&log, [failed("b", 10, "no rows"), failed("c", 11, "no table")], 12).await,
        ["opened b", "opened c"]
    );
    assert_eq!(told(&log, [failed("a", 0, "no route")], 20).await, ["updated a"]);
    assert_eq!(rows(&log, INCIDENTS).await, ["a|2|false", "c|0|true"]);
    assert_eq!(one(&log, "SELECT cause FROM incidents WHERE resolved_at IS NULL").await, "no route");
}

#[tokio::test]
async fn a_cycle_is_one_incident() {
    let log = memory(&format!("{CHAIN}\nresource.'job/a'.after = ['job/c']"));
    assert_eq!(told(&log, [failed("a", 0, "x"), failed("b", 0, "y"), failed("c", 0, "z")], 1).await, ["opened a"]);
    assert_eq!(log.why("job/b", None).await.unwrap()[0].waiting.len(), 2);
}

#[tokio::test]
async fn something_that_flaps_is_told_again_only_once_it_stays_broken() {
    let (log, mut all) = (memory(""), Vec::new());
    for at in (0..200).step_by(20) {
        all.extend(told(&log, [failed("a", at, "timed out")], at + 1).await);
        all.extend(told(&log, [completed("a", at + 10)], at + 11).await);
    }
    assert_eq!(all, ["opened a", "resolved a"]);
    assert_eq!(told(&log, [200, 210, 220].map(|at| failed("a", at, "timed out")), 221).await, ["updated a"]);
    assert_eq!(told(&log, [completed("a", 230)], 231).await, NOTHING);
    assert_eq!(told(&log, [], 351).await, ["resolved a"]);
    assert_eq!(rows(&log, INCIDENTS).await, ["a|0|true"]);
}

#[tokio::test]
async fn flapping_hides_no_newcomer() {
    let log = memory("");
    told(&log, [failed("a", 0, "timed out")], 1).await;
    told(&log, [completed("a", 5)], 6).await;
    assert_eq!(told(&log, [failed("a", 10, "timed out")], 11).await, NOTHING);
    assert_eq!(told(&log, [failed("b", 15, "timed out")], 16).await, ["updated a"]);
}

#[tokio::test]
async fn an_incident_that_has_spread_is_told_again_after_a_day() {
    let log = memory("monitor.remind_every = '0s'");
    told(&log, [failed("a", 0, "timed out")], 1).await;
    assert_eq!(told(&log, [failed("b", 5, "timed out")], 6).await, NOTHING);
    assert_eq!(told(&log, [], 1500).await, ["updated a"]);
    assert_eq!(told(&log, [], 3000).await, NOTHING);
}

#[tokio::test]
async fn trouble_of_long_ago_explains_nothing_new() {
    let events = [failed("a", -90 * 1440, "ancient"), failed("b", 0, "disk full")];
    assert_eq!(told(&memory(CHAIN), events, 1).await, ["opened b"]);
}

#[tokio::test]
async fn an_incident_closed_by_hand_says_so_and_the_next_failure_is_news() {
    let log = memory("");
    told(&log, [failed("a", 0, "x")], 1).await;
    log.with_clock(Clock::manual(minute(2))).control(Control::Retire, "job/a", None, "on-call").await.unwrap();
    assert_eq!(told(&log, [], 3).await, ["resolved a"]);
    let closed_by =
        "SELECT attributes ->> 'closed_by' FROM observability_events WHERE event_type = 'incident.resolved'";
    assert_eq!(one(&log, closed_by).await, "retire");
    assert_eq!(told(&log, [failed("a", 4, "x")], 5).await, ["opened a"]);
}

#[tokio::test]
async fn jobs_that_miss_the_same_run_are_one_incident() {
    let log = memory("resource.'job/*'.schedule = '0 * * * *'");
    assert_eq!(told(&log, ["a", "b", "c"].map(|id| completed(id, 1)), 100).await, ["opened a"]);
    assert_eq!(rows(&log, INCIDENTS).await, ["a|2|false"]);
}

#[tokio::test]
async fn a_job_that_never_ran_is_no_incident_once_the_settings_drop_it() {
    let store = Faulty::default();
    let declared = store.log("resource.'job/typo'.schedule = '0 * * * *'");
    assert_eq!(told(&declared, [completed("a", 1)], 100).await, ["opened typo"]);
    assert_eq!(told(&store.log(""), [], 101).await, ["resolved typo"]);
}

#[tokio::test]
async fn old_history_tells_nobody_but_what_happened_while_no_monitor_ran_does() {
    let (log, days) = (memory(""), 3 * 1440);
    assert_eq!(told(&log, [failed("a", 0, "x")], days).await, NOTHING);
    assert_eq!(told(&log, [failed("b", days + 10, "y"), failed("c", 0, "z")], 2 * days).await, ["opened b"]);
    assert_eq!(told(&log, [failed("a", 2 * days + 1, "x"), completed("c", 5)], 2 * days + 2).await, ["updated a"]);
}

#[tokio::test]
async fn a_mute_holds_back_an_incident_and_all_behind_it_until_it_ends() {
    let log = memory(CHAIN);
    log.append([completed("a", -5)]).await.unwrap();
    log.with_clock(Clock::manual(minute(0)))
        .control(Control::Mute(Wait::from_hours(72)), "job/a", None, "on-call")
        .await
        .unwrap();
    assert_eq!(told(&log, [failed("a", 1, "x"), failed("b", 2, "y")], 3).await, NOTHING);
    assert_eq!(rows(&log, INCIDENTS).await, ["a|1|false"]);
    assert_eq!(told(&log, [], 71 * 60).await, NOTHING);
    assert_eq!(told(&log, [], 72 * 60 + 1).await, ["updated a"]);
}

#[tokio::test]
async fn a_rule_carries_its_rows_and_tells_again_of_new_ones_but_not_on_every_pass() {
    let log =
        memory("[[alert]]\nname = 'r'\nsql = \"SELECT run_id FROM observability_events WHERE event_type = 'test'\"");
    let rows_told = "SELECT attributes ->> 'rows' FROM observability_events WHERE event_type LIKE 'incident.%' ORDER BY occurred_at";
    assert_eq!(told(&log, [numbered(1)], 1).await, ["opened r"]);
    assert_eq!(told(&log, [], 2).await, NOTHING);
    assert_eq!(told(&log, [numbered(2)], 3).await, ["updated r"]);
    assert_eq!(rows(&log, rows_told).await, [r#"[{"run_id":"1"}]"#, r#"[{"run_id":"2"}]"#]);
    let mut tellings = 0;
    for now in 4..12 {
        tellings += told(&log, [numbered(now)], now).await.len();
    }
    assert_eq!((tellings, told(&log, [], 70).await.len()), (2, 1));
}

#[tokio::test]
async fn retention_keeps_an_open_incident_and_erase_reaches_its_cause() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::manual(minute(2)));
    let log = on_disk(folder.path(), CHAIN).await.with_clock(clock.clone());
    let events = [failed("a", -1440, "no user ann@example.com"), failed("b", 1, "y"), failed("z", 1, "disk full")];
    told(&log, events, 2).await;
    log.erase("error_message LIKE '%ann@%'", &EraseOptions::default().confirmed(true)).await.unwrap();
    assert_eq!(rows(&log, "SELECT resource_id, cause FROM incidents ORDER BY 1").await, ["a|NULL", "z|disk full"]);
    assert_in_no_file(folder.path(), "ann@");

    clock.advance(Wait::from_hours(24 * 30));
    log.maintain(MaintainOptions::default().retain(Wait::from_hours(48))).await.unwrap();
    assert_eq!(one(&log, "SELECT count(*) FROM incidents WHERE resolved_at IS NULL").await, "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_monitors_keep_each_failing_resource_in_exactly_one_open_incident() {
    let ids = ["a", "b", "c", "d", "e"];
    for seed in 0..4 {
        let (mut rng, store) = (StdRng::seed_from_u64(seed), Faulty::default());
        let (mut settings, mut now) = ("monitor = { every = '0s' }\n".to_owned(), 0);
        for id in ids {
            settings += &format!("resource.'job/{id}'.after = ['job/{}']\n", ids.choose(&mut rng).unwrap());
        }
        let log = store.log(&settings);
        for _ in 0..15 {
            now += rng.random_range(1..90);
            let mut event = |_| {
                let (id, at) = (ids.choose(&mut rng).unwrap(), now - rng.random_range(0..30));
                if rng.random_bool(0.5) {
                    completed(id, at)
                } else {
                    failed(id, at, ["x", "y"].choose(&mut rng).unwrap())
                }
            };
            log.append([0, 1].map(&mut event)).await.unwrap();
            let passes = join_all((0..3).map(async |_| store.log(&settings).monitor(minute(now)).await.unwrap())).await;
            assert!(passes.iter().filter(|pass| !pass.incidents.is_empty()).count() <= 1, "seed {seed} at {now}");

            let mut in_incidents = Vec::new();
            let latest = "SELECT last_value(attributes ORDER BY occurred_at) FROM observability_events
                          WHERE event_type LIKE 'incident.%' GROUP BY attributes ->> 'incident_id'";
            for incident in rows(&log, latest).await {
                let incident: serde_json::Value = serde_json::from_str(&incident).unwrap();
                let members = incident["resources"].as_array().unwrap().iter().filter(|it| it["in_trouble"] == true);
                in_incidents.extend(members.map(|it| it["resource_id"].as_str().unwrap().to_owned()));
            }
            in_incidents.sort();
            let failing =
                rows(&log, "SELECT resource_id FROM resource_health WHERE health = 'failing' ORDER BY 1").await;
            assert_eq!(in_incidents, failing, "seed {seed} at {now}");
        }
    }
}
