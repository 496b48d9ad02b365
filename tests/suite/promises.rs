//! The four promises about health, over seeded random histories. `RUNLOG_TEST_PROMISES` says how many of each.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use rand::prelude::*;
use runlog::{Control, Event};
use serde_json::{Value, json};

use crate::pager::*;

async fn for_seeds<Check: Future<Output = ()> + Send + 'static>(usual: u64, check: fn(u64, StdRng) -> Check) {
    let seeds = std::env::var("RUNLOG_TEST_PROMISES").map_or(usual, |count| count.parse().unwrap());
    let checks =
        stream::iter(0..seeds).map(|seed| tokio::spawn(check(seed, StdRng::seed_from_u64(seed)))).buffer_unordered(4);
    assert_eq!(checks.filter(|checked| std::future::ready(checked.is_err())).count().await, 0, "histories failed");
}

const KINDS_OF_NOISE: usize = 12;

/// What `job/a` may send at a time that is no success of its own.
fn noise(kind: usize, at: i64) -> Vec<Event> {
    let with_id = |event_type, at| job(event_type, "a", at).run_id(format!("noise-{kind}-{at}"));
    match kind {
        0 => vec![],
        1 => ["run.started", "run.heartbeat"].map(|kind| job(kind, "a", at).run_id("endless")).into(),
        2 => vec![job("run.heartbeat", "a", at)],
        3 => vec![with_id("run.started", at)],
        4 => vec![job("run.started", "a", at)],
        5 => vec![with_id("run.cancelled", at)],
        6 => vec![with_id("run.deferred", at)],
        7 => vec![with_id("run.failed", at).attribute("will_retry", true)],
        8 => vec![with_id("run.started", at + 20 * 60), with_id("run.completed", at + 400 * DAY)],
        9 => vec![for_day(with_id("run.completed", at), -90)],
        10 => ["dev", "eu"].map(|name| with_id("run.completed", at).attribute("environment", name)).into(),
        _ => vec![with_id("run.completed", at).attribute("dry_run", true)],
    }
}

/// Sixteen days of successes of `job/a`, the last of which ends at minute 0.
fn regular(every: i64) -> Vec<Event> {
    let run = |start: i64| {
        let event = |event_type, at| for_day(job(event_type, "a", at).run_id(start.to_string()), start.div_euclid(DAY));
        [event("run.started", start), event("run.completed", start + 2)]
    };
    (0..16 * DAY / every).flat_map(|ago| run(-2 - ago * every)).collect()
}

const IN_INCIDENT: &str =
    "SELECT count(*) FROM incident_resources WHERE resource_id = 'a' AND in_trouble AND environment IS NULL";

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_has_stopped_succeeding_is_soon_in_an_incident_whatever_else_it_sends() {
    for_seeds(18, |seed, mut rng| async move {
        let (mut pager, every) = (Pager::new(""), *[60, 6 * 60, DAY].choose(&mut rng).unwrap());
        // Each kind by itself, and then mixtures.
        let kinds = match seed as usize {
            kind @ ..KINDS_OF_NOISE => vec![kind],
            _ => (0..KINDS_OF_NOISE).choose_multiple(&mut rng, 3),
        };
        assert_eq!(pager.at(0, regular(every)).await, NOTHING);
        if seed % 5 == 4 {
            pager.at(1, [completed("a", 30 * 60)]).await;
        }
        let soon = 2 * every + every / 12 + 3 * 60;
        for now in (1..=5).map(|step| soon * step / 5) {
            pager.at(now, noise(*kinds.choose(&mut rng).unwrap(), now)).await;
        }
        assert_eq!(pager.rows(IN_INCIDENT).await, ["1"], "seed {seed}: every {every}, {kinds:?}");
        pager.verify(seed).await;
    })
    .await;
}

#[tokio::test]
async fn a_pause_a_retirement_and_a_skip_excuse_a_job() {
    for control in [Some(Control::Pause), Some(Control::Retire), None] {
        let mut pager = Pager::new("");
        pager.at(0, regular(DAY)).await;
        if let Some(control) = control {
            pager.log.control(control, "job/a", None, "on-call").await.unwrap();
        }
        for day in 1..5 {
            let skip = control.is_none().then(|| completed("a", day * DAY).attribute("skipped", true));
            assert_eq!(pager.at(day * DAY + 300, skip).await, NOTHING, "{control:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_success_of_the_same_thing_ends_trouble() {
    for_seeds(12, |seed, mut rng| async move {
        let (settings, fault, is_ended_by_a_skip) = match seed % 6 {
            0 => ("", vec![failed("a", 5, "no route")], false),
            1 => ("", [3, 4, 5].map(|at| job("run.cancelled", "a", at)).into(), false),
            2 => ("max_runtime = '9m'", vec![job("run.started", "a", 5).run_id("hung")], false),
            3 => ("ready_by = '10 0 */2 * *'", vec![], false),
            4 => ("", vec![job("run.cancelled", "a", 5).attribute("blocked", true)], true),
            _ => ("every = '10m'", vec![], true),
        };
        let mut pager = Pager::new(&format!("[resource.'job/a']\n{settings}"));
        let history =
            [-20, -19, -18, if seed % 6 == 3 { -17 } else { 0 }].map(|day| for_day(completed("a", day * DAY), day));
        assert_eq!(pager.at(20, history.into_iter().chain(fault)).await, ["opened a"], "seed {seed}");

        let mut story = Vec::new();
        for now in (1..8).map(|step| 20 + 4 * step) {
            let kind = rng.random_range(0..KINDS_OF_NOISE + 3);
            story.push(kind);
            let events = match kind.checked_sub(KINDS_OF_NOISE) {
                // These would take the job's next outcome for their own.
                None if matches!(kind, 2 | 4) => vec![],
                // A watched environment would soon be stale itself, so only the ignored one succeeds.
                None if kind == 10 && settings.starts_with("every") => noise(kind, now).into_iter().take(1).collect(),
                None => noise(kind, now),
                Some(0) if is_ended_by_a_skip => vec![],
                Some(0) => vec![completed("a", now).attribute("skipped", true)],
                // A clock that is behind.
                Some(1) => vec![completed("a", -18 * DAY + now)],
                Some(_) => vec![job("resource.paused", "a", now - 1), job("resource.resumed", "a", now)],
            };
            let told = pager.at(now, events).await;
            assert!(!told.iter().any(|told| told.starts_with("resolved")), "seed {seed}: {story:?}");
            assert_eq!(pager.rows(IN_INCIDENT).await, ["1"], "seed {seed}: {story:?}");
            assert!(!matches!(&*pager.health("a").await, "healthy" | "running"), "seed {seed}: {story:?}");
        }
        // Every run that is open ends well, since one that hangs is trouble of its own.
        let open = pager.rows("SELECT run_id FROM runs WHERE ended_at IS NULL AND started_at <= now()").await;
        let successes = open.iter().map(|id| completed("a", 59).run_id(id)).chain([completed("a", 60)]);
        assert_eq!(pager.at(60, successes).await, ["resolved a"], "seed {seed}: {story:?}");
    })
    .await;
}

/// The events of one try of a task and of a job inside it, and the rows that `runs` should have for them.
fn random_try(
    rng: &mut StdRng,
    run: &DagRun,
    (task, attempt, at): (&str, u32, i64),
    state: &str,
    is_last: bool,
) -> (Vec<Value>, Vec<String>) {
    let has_failed = state == "failed" || !is_last;
    let inner = |event_type, at| run.inside(job(event_type, task, at), task, attempt);
    let mut events = vec![run.task("START", at, task, attempt), inner("run.started", at)];
    events.push(inner(if has_failed { "run.failed" } else { "run.completed" }, at + 1));
    if rng.random_bool(0.7) {
        events.push(run.task(if has_failed { "FAIL" } else { "COMPLETE" }, at + 1, task, attempt));
    }
    let status = if has_failed { "failed" } else { "completed" };
    let (day, retried, skipped, backfill) =
        (run.day, !is_last, is_last && state == "skipped", run.run_type == "backfill");
    let rows = [(format!("n/d.{task}"), skipped), (task.to_owned(), false)];
    let row = |(id, skipped): (String, bool)| {
        format!("{day}|{id}|{}|{retried}|{skipped}|{backfill}", if skipped { "skipped" } else { status })
    };
    (events, rows.map(row).into())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tools_last_word_wins_in_whatever_order_its_events_come() {
    for_seeds(8, |seed, mut rng| async move {
        let (mut events, mut expected) = (Vec::new(), Vec::new());
        for day in 0..6 {
            let mut run = DagRun { retries: rng.random_range(0..3), ..DagRun::new("d", 4 * day) };
            if day > 0 && rng.random_bool(0.3) {
                (run.day, run.run_type) = (-day, "backfill");
            }
            let (mut at, mut states) = (4 * day * DAY, json!({}));
            events.push(run.start(at));
            for task in ["x", "y"] {
                let state = *["success", "failed", "skipped"].choose(&mut rng).unwrap();
                // A task may fail for good with retries left.
                let tries = rng.random_range(1..=run.retries + 1);
                for attempt in 1..=tries {
                    at += 2;
                    let (more, rows) = random_try(&mut rng, &run, (task, attempt, at), state, attempt == tries);
                    events.extend(more);
                    expected.extend(rows);
                }
                states[task] = state.into();
            }
            events.push(run.end(at + 2, states));
        }
        if seed % 4 != 0 {
            events.shuffle(&mut rng);
        }

        let mut pager = Pager::new("");
        for (now, some) in (30 * DAY..).zip(events.chunks(rng.random_range(5..25))) {
            pager.at(now, some).await;
        }
        let mut actual = pager
            .rows(
                "SELECT DATEDIFF(day, '2026-03-01', period_start), resource_id, CASE WHEN skipped THEN 'skipped' ELSE status END,
                        retried, skipped, backfill FROM runs WHERE resource_id <> 'n/d'",
            )
            .await;
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected, "seed {seed}");
        pager.verify(seed).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_owner_of_a_failure_is_named_in_a_message_about_its_incident() {
    for_seeds(8, |seed, mut rng| async move {
        let (ids, mut settings) = (["a", "b", "c", "d", "e", "f"], "monitor.every = '0s'\n".to_owned());
        for id in ids {
            let after = ids.choose(&mut rng).unwrap();
            settings += &format!("resource.'job/{id}' = {{ owner = 'team-{id}', after = ['job/{after}'] }}\n");
        }
        let (mut pager, mut now, mut failing) = (Pager::new(&settings), 0, BTreeSet::new());
        for _ in 0..12 {
            now += rng.random_range(1..8);
            let id = *ids.choose(&mut rng).unwrap();
            let error = ["no route", "disk full", "exited with code 1"].choose(&mut rng).unwrap();
            let event =
                if rng.random_bool(0.25) && failing.remove(id) { completed(id, now) } else { failed(id, now, error) };
            if json!(event)["event_type"] == "run.failed" {
                failing.insert(id);
            }
            pager.at(now, [event]).await;
            // What flaps is held back alone too, but its owner has then heard of it already.
            let heard = pager
                .rows(
                    "SELECT DISTINCT resource_id FROM incident_resources, (SELECT attributes FROM observability_events
                         WHERE (attributes ->> 'announce') = 'true' AND event_type <> 'incident.resolved') AS told
                     WHERE in_trouble AND incident_id = (attributes ->> 'incident_id')
                       AND strpos(attributes ->> 'owners', 'team-' || resource_id) > 0 ORDER BY 1",
                )
                .await;
            assert_eq!(heard, Vec::from_iter(failing.iter().copied()), "seed {seed} at {now}");
        }
    })
    .await;
}
