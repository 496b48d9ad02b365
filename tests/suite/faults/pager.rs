//! Monitors and deliverers race among failing storage calls, and the pager's state must equal `incidents`.

use std::time::Duration as Wait;

use futures::future::join_all;
use futures::{StreamExt, stream};
use rand::prelude::*;
use runlog::chrono::{DateTime, Duration, Utc};
use runlog::{Clock, DeliverOptions, Event, Log, Resource};

use crate::faulty::{Faulty, Script};
use crate::incidents::receiver::Receiver;
use crate::support::*;

const ROUNDS: usize = 6;
/// The latest event of each incident.
const LATEST: &str = "SELECT last_value(attributes ORDER BY occurred_at) AS state FROM observability_events
                      WHERE event_type LIKE 'incident.%' GROUP BY attributes ->> 'incident_id'";
const OPEN: &str = "SELECT incident_id FROM incidents WHERE resolved_at IS NULL";

/// A job of its own breaks for good in each round. The others come and go, and share their errors.
fn events(rng: &mut StdRng, round: usize, now: DateTime<Utc>) -> Vec<Event> {
    let outcome = |event_type, id: &str| Event::new(event_type).occurred_at(now).resource(&Resource::new("job", id));
    let own_error = "x".repeat(round + 1);
    let mut events = vec![outcome("run.failed", &format!("broken{round}")).error_message(own_error)];
    for id in ["a", "b", "c"] {
        match rng.random_range(0..3) {
            0 => events.push(outcome("run.failed", id).error_message(*["no route", "disk full"].choose(rng).unwrap())),
            1 => events.push(outcome("run.completed", id)),
            _ => {}
        }
    }
    events
}

/// Whether the pass succeeded.
async fn monitor(log: Log, now: DateTime<Utc>) -> bool {
    Box::pin(log.monitor(now)).await.is_ok()
}

/// Whether the sink was sent all that it should be.
async fn deliver(log: Log) -> bool {
    Box::pin(log.deliver(&DeliverOptions::default())).await.is_ok_and(|reports| reports[0].error.is_none())
}

async fn check(seed: u64) {
    let (mut rng, store, clock) = (StdRng::seed_from_u64(seed), Faulty::default(), Clock::manual(hour(0)));
    let (pager, has_faults) = (Receiver::start(&clock).await, seed % 2 == 1);
    let settings = format!("monitor.every = '0s'\nresource.'job/b'.after = ['job/a']\n{}", pager.sink("pagerduty"));
    let process = || store.log_with_clock(&settings, clock.clone());
    let (reader, mut story) = (process(), format!("seed {seed}"));
    for round in 0..ROUNDS {
        // One monitor read its clock before the round's events, and one has been given a wrong time.
        let before = clock.now();
        clock.advance(Wait::from_mins(rng.random_range(1..150)));
        let error = Duration::minutes(*[-9 * 1440, -200, -1, 9 * 60, 400 * 1440].choose(&mut rng).unwrap());
        let mut times = [before, clock.now(), clock.now() + error];
        times.shuffle(&mut rng);
        reader.append(events(&mut rng, round, clock.now())).await.unwrap();

        let script = if has_faults { Script::random(&mut rng, 400) } else { Script::default() };
        story += &format!("; {times:?} with {:?}", script.faults);
        store.play(script);
        let (passes, deliveries) = tokio::join!(
            join_all(times.map(async |now| monitor(process(), now).await & deliver(process()).await)),
            join_all([process(), process()].map(deliver)),
        );
        store.play(Script::default());
        assert!(has_faults || passes.into_iter().chain(deliveries).all(|succeeded| succeeded), "{story}");

        // An incident that flaps is open for a while before anyone is told.
        assert!(deliver(process()).await, "{story}");
        let told = format!(
            "SELECT state ->> 'incident_id' FROM ({LATEST}) AS latest WHERE (state ->> 'announced_at') IS NOT NULL"
        );
        assert_eq!(
            pager.open_pages(),
            rows(&reader, &format!("{OPEN} AND incident_id IN ({told}) ORDER BY 1")).await,
            "{story}"
        );
    }

    clock.advance(Wait::from_hours(3));
    assert!(monitor(process(), clock.now()).await, "{story}");
    assert!(deliver(process()).await, "{story}");
    assert_eq!(pager.open_pages(), rows(&reader, &format!("{OPEN} ORDER BY 1")).await, "{story}");
    assert_eq!(
        rows(&reader, "SELECT resource_id FROM incident_resources WHERE in_trouble ORDER BY 1").await,
        rows(&reader, "SELECT resource_id FROM resource_health WHERE health = 'failing' ORDER BY 1").await,
        "{story}"
    );
    let of_broken = "SELECT event_type, count(*) FROM observability_events WHERE resource_id LIKE 'broken%'
                     AND (event_type = 'incident.resolved' OR (attributes ->> 'announce') = 'true') GROUP BY 1";
    let of_broken = rows(&reader, of_broken).await;
    let announced: usize =
        of_broken.iter().map(|row| row.split('|').next_back().unwrap().parse::<usize>().unwrap()).sum();
    assert!(announced == ROUNDS && !of_broken.concat().contains("resolved"), "{of_broken:?}: {story}");
    if !has_faults {
        let for_pager = "SELECT count(*) FROM observability_events WHERE (attributes ->> 'announce') = 'true'
                         OR (event_type = 'incident.resolved' AND (attributes ->> 'announced_at') IS NOT NULL)";
        assert_eq!(pager.bodies().len().to_string(), one(&reader, for_pager).await, "told twice: {story}");
    }
}

/// `RUNLOG_TEST_PAGER_SCHEDULES` says how many there are. Half have no faults, and must repeat nothing.
#[tokio::test(flavor = "multi_thread")]
async fn racing_monitors_and_deliverers_leave_the_pager_equal_to_incidents() {
    let seeds = std::env::var("RUNLOG_TEST_PAGER_SCHEDULES").map_or(6, |count| count.parse().unwrap());
    let checks = stream::iter(0..seeds).map(|seed| tokio::spawn(check(seed))).buffer_unordered(4);
    assert_eq!(checks.filter(|checked| std::future::ready(checked.is_err())).count().await, 0, "schedules failed");
}
