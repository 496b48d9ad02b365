//! Seeded random histories, appended in any order among all that else can happen to a store.
//! The answers must always be those of a plain computation from all events.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use rand::prelude::*;
use runlog::chrono::{Duration, Utc};
use runlog::object_store::ObjectStoreExt;
use runlog::{EraseOptions, Event, Log, MaintainOptions, Resource, Result, Severity};

use crate::faulty::{Faulty, Script};
use crate::plain::Answers;
use crate::readers::contents;
use crate::support::*;

/// The odd millisecond keeps a zombie's time apart from those of other events.
const SETTINGS: &str =
    "maintain.keep_replaced = '0s'\n[monitor]\nzombie_after = '10h 1ms'\nmax_runtime = '0s'\npause_after = 5";
const DAY: i64 = 86_400;
const DAYS: i64 = 30;

/// How a resource's runs are identified.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Ids,
    NoIds,
    Parents,
    Lineage,
}

struct History {
    rng: StdRng,
    /// Each event as a line of JSON, with its second.
    events: Vec<(i64, String)>,
    seconds: HashSet<i64>,
}

impl History {
    fn random(seed: u64) -> Vec<(i64, String)> {
        let mut history = Self { rng: StdRng::seed_from_u64(seed), events: Vec::new(), seconds: HashSet::new() };
        for (style, name) in [(Style::Ids, "a"), (Style::NoIds, "b"), (Style::Parents, "c"), (Style::Lineage, "d")] {
            // One has a long history, so that most of it falls out of what is kept at hand.
            for (destination, runs) in [(None, 45), (Some("one"), 8), (Some("two"), 3)] {
                for _ in 0..runs {
                    history.add_run(style, name, destination);
                }
                for _ in 0..history.rng.random_range(0..4) {
                    let event_types = ["resource.paused", "resource.resumed", "resource.resumed", "resource.retired"];
                    let event = Event::new(*event_types.choose(&mut history.rng).unwrap());
                    let second = history.rng.random_range(0..(DAYS + 5) * DAY);
                    history.add(second, event, name, destination);
                }
            }
        }
        history.events
    }

    fn add(&mut self, mut second: i64, event: Event, name: &str, destination: Option<&str>) {
        while !self.seconds.insert(second) {
            second += 1;
        }
        let event = event.occurred_at(hour(0) + Duration::seconds(second)).event_id(format!("e{second}"));
        let event = destination.into_iter().fold(event, Event::destination_id);
        let mut json = serde_json::to_value(event.resource(&Resource::new("sync", name))).unwrap();
        if json["run_id"].as_str().is_some_and(|id| id.starts_with("ol")) {
            json["source"] = "openlineage".into();
        }
        self.events.push((second, format!("{json}\n")));
    }

    /// Any of its events may be missing or days late, and its id may have been used before.
    fn add_run(&mut self, style: Style, name: &str, destination: Option<&str>) {
        let mut second = self.rng.random_range(0..DAYS * DAY);
        let id = format!("{}{}", if style == Style::Lineage { "ol" } else { "r" }, self.rng.random_range(0..60));
        let (parent, attempt) = (self.rng.random_range(0..12), self.rng.random_range(1..4));
        for (part, chance) in
            [("step", 0.15), ("start", 0.8), ("step", 0.4), ("beat", 0.2), ("end", 0.85), ("step", 0.1), ("end", 0.1)]
        {
            if !self.rng.random_bool(chance) || (style == Style::Lineage && part == "step") {
                continue;
            }
            let longest_gap = if self.rng.random_bool(0.12) { 10 * DAY } else { 3600 };
            second += self.rng.random_range(0..longest_gap);
            let mut event = match part {
                "step" if self.rng.random_bool(0.4) => Event::new("log"),
                "step" => Event::new("event.volume").metric("rows", self.rng.random_range(0..1000)),
                "start" => Event::new("run.started"),
                "beat" => Event::new("run.heartbeat"),
                _ => self.outcome(),
            };
            if style != Style::NoIds {
                event = event.run_id(&id);
            }
            if style == Style::Parents && part != "step" {
                event = event.attribute("parent_run_id", format!("p{parent}")).attribute("attempt", attempt);
            }
            let is_renamed = style == Style::Lineage && self.rng.random_bool(0.2);
            self.add(second, event, if is_renamed { "renamed" } else { name }, destination);
        }
    }

    fn outcome(&mut self) -> Event {
        let failed = Event::new("run.failed").error_message(format!("error {}", self.events.len()));
        match self.rng.random_range(0..14) {
            0..=2 => failed,
            3 => failed.attribute("will_retry", true),
            4 => Event::new("run.cancelled"),
            5 => Event::new("run.cancelled").attribute("blocked", true),
            6 => Event::new("run.deferred"),
            7 => Event::new("run.completed").severity(Severity::Warning),
            8 => Event::new("run.completed").metric("rows", 5000),
            _ => Event::new("run.completed"),
        }
    }
}

#[derive(Debug, Clone)]
enum Chore {
    Maintain,
    Monitor { second: i64 },
    Erase { ids_ending: i64 },
    Retain { from_day: i64 },
}

impl Chore {
    fn random(rng: &mut StdRng, second: i64) -> Self {
        match rng.random_range(0..14) {
            0 => Self::Erase { ids_ending: rng.random_range(10..100) },
            1 => Self::Retain { from_day: rng.random_range(0..8) },
            2..=7 => Self::Maintain,
            _ => Self::Monitor { second },
        }
    }

    async fn run(&self, store: &Faulty) -> Result<()> {
        let (log, options) = (store.log(SETTINGS), MaintainOptions::default());
        match *self {
            Self::Maintain => log.maintain(options).await.map(drop),
            Self::Monitor { second } => log.monitor(hour(0) + Duration::seconds(second)).await.map(drop),
            Self::Erase { ids_ending } => {
                let condition = format!("event_id LIKE 'e%{ids_ending}'");
                log.erase(&condition, &EraseOptions::default().confirmed(true)).await.map(drop)
            }
            Self::Retain { from_day } => {
                log.maintain(options.retain((Utc::now() - hour(24 * from_day)).to_std().unwrap())).await.map(drop)
            }
        }
    }
}

/// Whether a pause with no destination is later than every resume with none or with this one.
async fn is_paused_everywhere(log: &Log, resource: &Resource, destination: Option<&str>) -> bool {
    let latest = format!(
        "SELECT event_type FROM observability_events
         WHERE resource_id = '{}' AND ((event_type = 'resource.paused' AND destination_id IS NULL)
            OR (event_type = 'resource.resumed' AND (attributes ->> 'automatic') IS NULL
                AND (destination_id IS NULL OR destination_id = '{}')))
         ORDER BY occurred_at DESC LIMIT 1",
        resource.id,
        destination.unwrap_or_default()
    );
    one(log, &latest).await == "resource.paused"
}

async fn check(seed: u64) {
    let (mut rng, store, mut events) = (StdRng::seed_from_u64(seed), Faulty::default(), History::random(seed));
    // In order, nearly so, or in none.
    let disorder = [1, DAY, 10 * DAY, 1000 * DAY][seed as usize % 4];
    events.sort_by_cached_key(|(second, _)| second + rng.random_range(0..disorder));
    // It lives throughout, so whatever it remembers must not mislead it.
    let (reader, mut story) = (store.log(SETTINGS), format!("seed {seed}"));
    let total = events.len();
    while !events.is_empty() {
        let size = if rng.random_bool(0.3) { rng.random_range(1..4) } else { rng.random_range(1..160) };
        let is_first = events.len() == total;
        let piece: Vec<_> = events.drain(..size.min(events.len())).collect();
        let now = piece[piece.len() - 1].0;
        let lines: String = piece.into_iter().map(|(_, line)| line).collect();
        let append = async || append(&store.log(""), lines.clone()).await;

        let chores: Vec<Chore> = (0..rng.random_range(0..3)).map(|_| Chore::random(&mut rng, now)).collect();
        let (has_faults, is_race) = (rng.random_bool(0.3), rng.random_bool(0.4));
        story += &format!("; {size} events, {chores:?}, faults: {has_faults}, race: {is_race}");
        if !is_race || is_first {
            append().await.unwrap();
        }
        store.play(if has_faults { Script::random(&mut rng, 250) } else { Script::default() });
        let (done, _) = tokio::join!(futures::future::join_all(chores.iter().map(|chore| chore.run(&store))), append());
        store.play(Script::default());
        assert!(has_faults || done.iter().all(Result::is_ok), "{story}: {done:?}");
        append().await.unwrap();

        let expected = Answers::of_events(&reader).await;
        Answers::of_runlog(&reader, None).await.assert_is(&expected, &story);
        if let Some(health) = expected.health.choose(&mut rng) {
            let (resource, destination) = health.resource();
            let is_paused = health.paused || is_paused_everywhere(&reader, &resource, destination).await;
            assert_eq!(store.log("").is_paused(&resource, destination).await.unwrap(), is_paused, "{story}");
        }
        Answers::of_runlog(&reader, Some("one")).await.assert_is(&expected.of_tenant("one"), &story);
    }

    Chore::Maintain.run(&store).await.unwrap();
    assert_eq!(store.log("").verify().await.unwrap().problems, Vec::<String>::new(), "{story}");
    // Deleting all that is derived loses nothing.
    for path in contents(&*store.inner).await.into_keys().filter(|path| !path.contains("observability_events")) {
        store.inner.delete(&path.into()).await.unwrap();
    }
    Answers::of_runlog(&reader, None).await.assert_is(&Answers::of_events(&reader).await, &story);
}

/// `RUNLOG_TEST_HISTORIES` says how many there are.
#[tokio::test(flavor = "multi_thread")]
async fn the_answers_are_always_those_of_a_plain_computation() {
    let seeds = std::env::var("RUNLOG_TEST_HISTORIES").map_or(4, |count| count.parse().unwrap());
    let checks = stream::iter(0..seeds).map(|seed| tokio::spawn(check(seed))).buffer_unordered(4);
    assert_eq!(checks.filter(|checked| std::future::ready(checked.is_err())).count().await, 0, "histories failed");
}
