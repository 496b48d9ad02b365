//! Seeded random histories, against plain models of what `runs` and the monitor should say.

use std::collections::BTreeMap;

use futures::future::join_all;
use rand::prelude::*;
use runlog::chrono::{DateTime, Duration, Utc};
use runlog::{Event, Resource};

use crate::faulty::{Faulty, Script};
use crate::support::*;

/// A run as it really went. Times are minutes.
#[derive(Debug, Clone)]
struct Run {
    resource: String,
    id: Option<String>,
    start: Option<i64>,
    end: Option<(i64, &'static str)>,
    rows: i64,
}

fn minute(minutes: i64) -> DateTime<Utc> {
    hour(0) + Duration::minutes(minutes)
}

impl Run {
    /// Each event with its minute.
    fn events(&self) -> Vec<(i64, Event)> {
        let event = |at: i64, event_type: &str| {
            let event = Event::new(event_type).occurred_at(minute(at)).resource(&Resource::new("sync", &self.resource));
            (at, self.id.iter().fold(event, Event::run_id))
        };
        let mut events = Vec::from_iter(self.start.map(|at| event(at, "run.started")));
        events.extend(
            self.start.map(|at| event(at + 1, "event.volume")).map(|(at, event)| (at, event.metric("rows", self.rows))),
        );
        events.extend(self.end.map(|(at, status)| event(at, &format!("run.{status}"))));
        events
    }
}

/// Runs with ids overlap; those without follow one another. Some lack a start or an end.
fn history(rng: &mut StdRng, resource: &str, with_ids: bool, failure_rate: f64) -> Vec<Run> {
    let (mut runs, mut clock) = (Vec::<Run>::new(), 0);
    for number in 0..40 {
        clock += 100 * rng.random_range(1..4);
        let length = if with_ids { 100 * rng.random_range(0..4) + 2 + number } else { rng.random_range(2..50) };
        let status = if rng.random_bool(failure_rate) {
            "failed"
        } else {
            *["completed", "completed", "completed", "cancelled", "deferred"].choose(rng).unwrap()
        };
        // Without ids, an end with no start after a start with no end could only be taken for one run.
        let may_lack_start = with_ids || runs.last().is_none_or(|last| last.end.is_some());
        let (start, end) = match rng.random_range(0..12) {
            0 if may_lack_start => (None, Some((clock + length, status))),
            1 => (Some(clock), None),
            _ => (Some(clock), Some((clock + length, status))),
        };
        runs.push(Run {
            resource: resource.to_owned(),
            id: with_ids.then(|| format!("r{number}")),
            start,
            end,
            rows: rng.random_range(0..1 << 40),
        });
    }
    runs
}

#[tokio::test]
async fn runs_agrees_with_a_plain_model() {
    for seed in 0..15 {
        let (mut rng, log) = (StdRng::seed_from_u64(seed), memory(""));
        let runs = [("a", true), ("b", true), ("c", false), ("d", false)]
            .map(|(name, with_ids)| history(&mut rng, name, with_ids, 0.3))
            .concat();
        let mut events: Vec<Event> = runs.iter().flat_map(Run::events).map(|event| event.1).collect();
        events.shuffle(&mut rng);
        for some in events.chunks(200) {
            log.append(some.to_vec()).await.unwrap();
        }
        let cell = |value: Option<String>| value.unwrap_or("NULL".to_owned());
        let time = |minutes: Option<i64>| cell(minutes.map(|at| minute(at).format("%FT%TZ").to_string()));
        let describe = |run: &Run| {
            let (end, status) = run.end.unzip();
            let duration = run.start.zip(end).map(|(start, end)| ((end - start) * 60_000).to_string());
            let status = status.filter(|status| *status != "deferred").map(str::to_owned);
            [
                run.resource.clone(),
                cell(run.id.clone()),
                time(run.start),
                time(end),
                cell(status),
                cell(duration),
                cell(run.start.map(|_| run.rows.to_string())),
            ]
            .join("|")
        };
        let mut expected: Vec<String> = runs.iter().map(describe).collect();
        let mut actual =
            rows(&log, "SELECT resource_id, run_id, started_at, ended_at, status, duration_ms, row_count FROM runs")
                .await;
        expected.sort();
        actual.sort();
        assert_eq!(actual, expected, "seed {seed}");
    }
}

/// What should have been signalled for one resource by the time that every run is long over.
fn expected_signals(runs: &[Run]) -> BTreeMap<&'static str, Vec<i64>> {
    let mut signals: BTreeMap<_, Vec<i64>> = BTreeMap::new();
    let mut outcomes: Vec<(i64, &str)> =
        runs.iter().map(|run| run.end.unwrap_or_else(|| (run.start.unwrap() + 1 + 600, "zombie"))).collect();
    outcomes.sort_unstable();
    let (mut failures, mut cancellations, mut paused_at) = (0, 0, None);
    for (at, status) in outcomes {
        let mut signal = |name| signals.entry(name).or_default().push(at);
        let was_reported = failures.max(cancellations) >= 3;
        match status {
            "failed" | "zombie" => failures += 1,
            "cancelled" => cancellations += 1,
            "completed" => (failures, cancellations, paused_at) = (0, 0, None),
            _ => {}
        }
        if status == "zombie" {
            signal("run.zombie");
        }
        match (was_reported, failures.max(cancellations) >= 3) {
            (false, true) => signal("sync.consecutive_failures"),
            (true, false) => signal("sync.recovered"),
            _ => {}
        }
        paused_at = paused_at.or((failures == 5).then_some(at));
    }
    signals.extend(paused_at.map(|at| ("sync.auto_paused", vec![at])));
    signals
}

async fn signals_of(store: &Faulty, resource: &str, skip: &str) -> Vec<String> {
    let sql = format!(
        "SELECT event_type, DATEDIFF(minute, '2026-03-01', occurred_at) FROM observability_events
         WHERE triggered_by = 'system' AND resource_id = '{resource}' AND event_type <> '{skip}'
           AND event_type NOT LIKE 'incident.%' AND event_type <> 'resource.resumed' ORDER BY 1, 2"
    );
    rows(&store.log(""), &sql).await
}

const LIMITS: &str = "[monitor]\nzombie_after = '10h'\nevery = '0s'\nmax_runtime = '0s'\npause_after = 5";

async fn three_monitors(store: &Faulty, now: i64) {
    join_all((0..3).map(async |_| store.log(LIMITS).monitor(minute(now)).await.unwrap())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_racing_monitors_agree_with_a_plain_model() {
    for seed in 0..8 {
        let (mut rng, store) = (StdRng::seed_from_u64(seed), Faulty::default());
        let histories = [("a", 0.6), ("b", 0.25), ("c", 0.85)]
            .map(|(name, failure_rate)| history(&mut rng, name, true, failure_rate));
        let mut events: Vec<(i64, Event)> = histories.iter().flatten().flat_map(Run::events).collect();
        // Half the seeds see history as it happens; the others get it all at once, in any order.
        let is_live = seed % 2 == 0;
        if is_live {
            events.sort_by_key(|event| event.0)
        } else {
            events.shuffle(&mut rng)
        }
        for some in events.chunks(40) {
            store.log("").append(some.iter().map(|event| event.1.clone())).await.unwrap();
            if is_live {
                three_monitors(&store, some.last().unwrap().0 - 1).await;
            }
        }
        three_monitors(&store, 99_999).await;
        three_monitors(&store, 99_999).await;

        // Whether a streak that has since ended paused the resource depends on whether a monitor saw it in time.
        let skip = if is_live { "sync.auto_paused" } else { "" };
        for runs in &histories {
            let expected = expected_signals(runs).into_iter().filter(|signal| signal.0 != skip);
            let expected: Vec<_> =
                expected.flat_map(|(name, times)| times.into_iter().map(move |at| format!("{name}|{at}"))).collect();
            assert_eq!(signals_of(&store, &runs[0].resource, skip).await, expected, "seed {seed}");
        }
    }
}

fn outcome(at: i64, status: &'static str) -> Event {
    Run { resource: "a".to_owned(), id: Some(at.to_string()), start: None, end: Some((at, status)), rows: 0 }
        .events()
        .remove(0)
        .1
}

#[tokio::test]
async fn late_events_raise_each_signal_once_and_a_pass_reads_only_what_is_new() {
    let store = Faulty::default();
    store.log("").append((1..40).map(|day| outcome(1440 * day, "completed"))).await.unwrap();
    for late in [30, 40, 50, 10, 20] {
        store.log("").append([outcome(late, "failed")]).await.unwrap();
        three_monitors(&store, 99_999).await;
    }
    assert_eq!(signals_of(&store, "a", "").await, ["sync.consecutive_failures|50", "sync.recovered|1440"]);

    store.log("").append([outcome(1440 * 41, "completed")]).await.unwrap();
    store.play(Script::default());
    store.log(LIMITS).monitor(minute(99_999)).await.unwrap();
    assert!(
        store.play(Script::default()).iter().all(|call| !call.contains("event_date=") || call.contains("2026-04-11"))
    );
}

#[tokio::test]
async fn a_pause_holds_until_a_resume_which_starts_the_count_towards_a_pause_afresh() {
    let (log, resource) = (memory("[resource.'sync/a']\npause_after = 2"), Resource::new("sync", "a"));
    log.append([outcome(1, "failed"), outcome(2, "failed")].map(|event| event.destination_id("d"))).await.unwrap();
    log.monitor(Utc::now()).await.unwrap();
    assert!(log.is_paused(&resource, Some("d")).await.unwrap());
    log.control(runlog::Control::Resume, &resource.to_string(), None, "on-call").await.unwrap();
    log.append([outcome(3, "failed").destination_id("d").occurred_at(Utc::now())]).await.unwrap();
    assert!(
        log.monitor(Utc::now()).await.unwrap().signals.iter().map(|signal| &signal.0).eq(["sync.consecutive_failures"])
            && !log.is_paused(&resource, Some("d")).await.unwrap()
    );
    assert_eq!(
        one(&log, "SELECT failure_streak, paused, (SELECT author FROM user_actions) FROM resource_health").await,
        "3|false|on-call"
    );
}

#[tokio::test]
async fn an_alert_fires_when_its_query_starts_returning_rows_and_resolves_when_it_stops() {
    let rule = "SELECT 1 FROM runs WHERE status = 'failed' AND ended_at > now() - INTERVAL '1' HOUR";
    let log = memory(&format!(
        "[[alert]]\nname = 'recent'\nsql = \"{rule}\"\n[[alert]]\nname = 'broken'\nsql = 'SELECT nothing'"
    ));
    log.append([outcome(0, "failed")]).await.unwrap();
    for (now, expected) in [(10, Some("alert.firing")), (20, None), (90, Some("alert.resolved")), (99, None)] {
        let monitored = log.monitor(minute(now)).await.unwrap();
        assert_eq!((monitored.signals.first().map(|signal| &*signal.0), monitored.failures.len()), (expected, 1));
    }
}
