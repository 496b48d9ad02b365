//! Every storage call of every write fails, in every way, and a repeat must leave each event there once.

mod pager;

use futures::{StreamExt, stream};
use rand::prelude::*;
use runlog::object_store::ObjectStoreExt;
use runlog::{AppendOptions, EraseOptions, ErrorKind, Input, Log, MaintainOptions, Outcome, Result};

use crate::faulty::{Fault, Faulty, Script};
use crate::readers::{assert_all_read, by_delta_log, contents, numbers_in};
use crate::support::{hour, numbered};

const SETTINGS: &str = "maintain.keep_replaced = '0s'";
const LEAST_SCHEDULES: usize = 1000;
const LEAST_RANDOM_SCHEDULES: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Work {
    FirstAppend,
    BatchAppend,
    OverlappingAppend,
    Maintain,
    Erase,
}

fn identified(number: i64) -> runlog::Event {
    numbered(number).event_id(format!("e{number}"))
}

impl Work {
    /// After twenty commits, the next also writes a checkpoint.
    async fn store(self) -> Faulty {
        let store = Faulty::default();
        let log = store.log("");
        let commits = match self {
            Self::FirstAppend => 0,
            Self::BatchAppend => 20,
            _ => 4,
        };
        for commit in 0..commits {
            log.append([identified(commit), identified(commit + 30)]).await.unwrap();
            if commit == 1 && self == Self::Erase {
                log.maintain(MaintainOptions::default()).await.unwrap();
            }
        }
        store
    }

    async fn run(self, log: &Log) -> Result<()> {
        match self {
            Self::FirstAppend | Self::BatchAppend => log
                .append_from([Input::events([100, 130].map(numbered))], &AppendOptions::default().batch_id("b"))
                .await
                .map(drop),
            Self::OverlappingAppend => log.append([2, 3, 4, 33, 60].map(identified)).await.map(drop),
            Self::Maintain => log.maintain(MaintainOptions::default()).await.map(drop),
            Self::Erase => log.erase("run_id IN ('1', '33')", &EraseOptions::default().confirmed(true)).await.map(drop),
        }
    }

    fn after(self, before: &[i64]) -> Vec<i64> {
        let mut after = before.to_vec();
        match self {
            Self::FirstAppend | Self::BatchAppend => after.extend([100, 130]),
            Self::OverlappingAppend => after.extend([4, 60]),
            Self::Maintain => {}
            Self::Erase => after.retain(|number| ![1, 33].contains(number)),
        }
        after.sort_unstable();
        after
    }
}

async fn check(work: Work, store: Faulty, faults: Vec<(std::ops::Range<usize>, Fault)>, number: usize) {
    let context = format!("{work:?} with {faults:?}");
    let before = by_delta_log(&contents(&*store.inner).await);
    let after = work.after(&before);
    store.play(Script { faults, ..Script::default() });
    let outcome = work.run(&store.log(SETTINGS)).await;
    store.play(Script::default());

    let stored = by_delta_log(&contents(&*store.inner).await);
    match (outcome.map_err(|error| error.kind()), work) {
        (Ok(()), _) => assert_eq!(stored, after, "acknowledged: {context}"),
        (Err(ErrorKind::OutcomeUnknown), _) | (Err(_), Work::Erase) => {
            assert!(stored == before || stored == after, "not atomic: {context}")
        }
        (Err(_), _) => assert_eq!(stored, before, "refused: {context}"),
    }
    let log = store.log(SETTINGS);
    work.run(&log).await.unwrap_or_else(|error| panic!("the repeat failed: {context}: {error}"));
    assert_all_read(&log, &*store.inner, &after, &context).await;

    let contents = contents(&*store.inner).await;
    if work == Work::Erase {
        let anywhere = numbers_in(contents.iter().filter(|(path, _)| path.contains("event_date=")).map(|file| file.1));
        assert!(!anywhere.contains(&1) && !anywhere.contains(&33), "an erased row is left: {context}");
    }
    // For `tests/outside`, which reads each of these with a real Delta reader and DuckDB.
    if let Some(root) = std::env::var_os("RUNLOG_TEST_SCHEDULES") {
        let expected = ("expected.json".to_owned(), serde_json::to_vec(&after).unwrap().into());
        for (path, bytes) in contents.into_iter().chain([expected]) {
            let path = std::path::Path::new(&root).join(number.to_string()).join(path);
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
        }
    }
}

/// Every single failure is tried. Random combinations follow, until there are `RUNLOG_TEST_FAULT_SCHEDULES` in all.
#[tokio::test(flavor = "multi_thread")]
async fn any_failing_call_and_a_repeat_leave_each_event_once() {
    let (mut schedules, mut rng, mut rehearsed) = (Vec::new(), StdRng::seed_from_u64(3), Vec::new());
    for work in [Work::FirstAppend, Work::BatchAppend, Work::OverlappingAppend, Work::Maintain, Work::Erase] {
        let store = work.store().await;
        let rehearsal = store.fork();
        work.run(&rehearsal.log(SETTINGS)).await.unwrap();
        let calls = rehearsal.play(Script::default());
        for (call, name) in calls.iter().enumerate() {
            let mut ways = vec![vec![(call..call + 1, Fault::Before)]];
            // A read whose reply is lost is the same as one that never arrived.
            if !name.starts_with("get") && !name.starts_with("list") {
                ways.push(vec![(call..call + 1, Fault::After)]);
            }
            ways.push(vec![(call..call + 1, Fault::After), (call..usize::MAX, Fault::Before)]);
            ways.extend(name.starts_with("create delta").then(|| vec![(call..call + 1, Fault::Echo)]));
            schedules.extend(ways.into_iter().map(|faults| (work, store.clone(), faults)));
        }
        rehearsed.push((work, store, calls.len()));
    }
    let asked =
        std::env::var("RUNLOG_TEST_FAULT_SCHEDULES").map_or(LEAST_SCHEDULES, |count| count.parse::<usize>().unwrap());
    let random = asked.saturating_sub(schedules.len()).max(LEAST_RANDOM_SCHEDULES);
    for (work, store, calls) in rehearsed.iter().cycle().take(random) {
        let faults = (0..3).map(|_| {
            let call = rng.random_range(0..*calls);
            (call..call + rng.random_range(1..8), *[Fault::Before, Fault::After].choose(&mut rng).unwrap())
        });
        schedules.push((*work, store.clone(), faults.collect()));
    }
    assert!(schedules.len() >= LEAST_SCHEDULES, "{}", schedules.len());
    println!("{} schedules", schedules.len());
    let checks = stream::iter(schedules)
        .enumerate()
        .map(|(number, (work, store, faults))| tokio::spawn(check(work, store.fork(), faults, number)));
    checks.buffer_unordered(8).for_each(async |checked| checked.unwrap()).await;
}

#[tokio::test]
async fn the_next_write_publishes_what_a_crashed_one_did_not() {
    let (store, copy) = (Faulty::default(), Faulty::call_of_first_append("copy").await);
    store.play(Script { faults: vec![(copy..usize::MAX, Fault::Before)], ..Script::default() });
    let appended = store.log("").append([numbered(1)]).await.unwrap();
    assert!(appended.outcome == Outcome::Committed && appended.warnings[0].contains("parquet/ is behind"));

    store.play(Script::default());
    store.log("").append([numbered(50)]).await.unwrap();
    assert_all_read(&store.log(""), &*store.inner, &[1, 50], "after a write to another day").await;
}

#[tokio::test]
async fn a_store_that_ignores_conditional_writes_is_refused() {
    let store = Faulty::default();
    store.play(Script { ignores_conditions: true, ..Script::default() });
    let error = store.log("").append([numbered(1)]).await.unwrap_err();
    assert!(error.message().contains("conditional writes"), "{error}");
    assert!(contents(&*store.inner).await.is_empty());
}

#[tokio::test]
async fn a_one_day_query_opens_only_that_days_files() {
    let store = Faulty::default();
    let log = store.log("");
    log.append((0..30).map(|day| numbered(day).occurred_at(hour(24 * day + 5)))).await.unwrap();
    for condition in ["occurred_at >= '2026-03-10' AND occurred_at < '2026-03-11'", "event_date = '2026-03-10'"] {
        store.play(Script::default());
        assert_eq!(
            crate::support::one(&store.log(""), &format!("SELECT run_id FROM observability_events WHERE {condition}"))
                .await,
            "9"
        );
        let calls = store.play(Script::default());
        let data: Vec<_> = calls.iter().filter(|call| call.contains("event_date=")).collect();
        assert!(!data.is_empty() && data.iter().all(|call| call.contains("event_date=2026-03-10")), "{calls:?}");
    }
}

#[tokio::test]
async fn matching_ids_reads_only_files_that_overlap_in_time() {
    let store = Faulty::default();
    for number in [1, 5, 30] {
        store.log("").append([identified(number)]).await.unwrap();
    }
    store.play(Script::default());
    assert_eq!(store.log("").append([identified(5)]).await.unwrap().skipped, 1);
    let reads = store
        .play(Script::default())
        .iter()
        .filter(|call| call.starts_with("get") && call.contains("event_date="))
        .count();
    assert_eq!(reads, 2, "the stored file of hour 5, and our own to drop the duplicate");
}

#[tokio::test]
async fn a_small_append_makes_as_many_requests_after_5000_commits_as_after_50() {
    let store = Faulty::default();
    let mut requests = Vec::new();
    store.log("").append([numbered(0)]).await.unwrap();
    for commits in [50, 5000] {
        // All but the last few are written as another engine would, which is much quicker than appending.
        let log = "delta/observability_events/_delta_log";
        let first = contents(&*store.inner)
            .await
            .keys()
            .filter(|path| path.starts_with(log) && path.ends_with(".json"))
            .count();
        for version in first..commits - 10 {
            let commit = format!(r#"{{"txn":{{"appId":"{version}","version":1}}}}"#);
            store.inner.put(&format!("{log}/{version:020}.json").into(), commit.into()).await.unwrap();
        }
        for number in 0..10 {
            store.log("").append([numbered(number)]).await.unwrap();
        }
        store.log(SETTINGS).maintain(MaintainOptions::default()).await.unwrap();
        store.play(Script::default());
        store.log("").append([numbered(0)]).await.unwrap();
        requests.push(store.play(Script::default()).len());
    }
    println!("requests at 50 and 5,000 commits: {requests:?}");
    assert!(requests[1] <= requests[0] + 3, "{requests:?}");
}
