//! Resources that are idle cost a pass nothing, and are still there for all else.

use runlog::object_store::ObjectStoreExt;
use runlog::{CheckOptions, Clock, Control, EraseOptions, Event, Log, MaintainOptions};

use crate::faulty::{Faulty, Script};
use crate::pager::*;
use crate::readers::contents;
use crate::support::*;

const HEALTH: &str = "SELECT health, count(*), count(DISTINCT resource_id) FROM resource_health GROUP BY 1 ORDER BY 1";

fn one_offs(numbers: std::ops::Range<i64>) -> impl Iterator<Item = Event> {
    numbers.map(|number| completed(&format!("once-{number}"), 0).run_id(number.to_string()))
}

fn open(store: &Faulty, settings: &str, now: i64) -> Log {
    store.log(settings).with_clock(Clock::manual(minute(now)))
}

async fn pass(log: &Log, events: impl IntoIterator<Item = Event>, now: i64) -> usize {
    log.append(events).await.unwrap();
    log.monitor(minute(now)).await.unwrap().incidents.len()
}

async fn summary_files(store: &Faulty) -> Vec<(String, usize)> {
    let files = contents(&*store.inner).await.into_iter().filter(|(path, _)| path.starts_with("state/resources"));
    files.map(|(path, bytes)| (path, bytes.len())).collect()
}

#[tokio::test]
async fn a_pass_touches_only_the_idle_resources_that_have_new_events() {
    let store = Faulty::default();
    let log = open(&store, "", 60);
    // The second lot doubles the number of parts.
    for numbers in [0..3000, 3000..9000] {
        pass(&log, one_offs(numbers), 60).await;
    }
    let before = summary_files(&store).await;
    pass(&log, one_offs(9000..9001), 60).await;
    let written: usize =
        summary_files(&store).await.iter().filter(|file| !before.contains(file)).map(|file| file.1).sum();
    assert!(written < before.iter().map(|file| file.1).sum::<usize>() / 10, "{written} of {before:?}");
    store.play(Script::default());
    pass(&log, [], 60).await;
    assert!(store.play(Script::default()).iter().filter(|call| call.contains("state/resources")).count() <= 2);

    assert_eq!(pass(&log, [failed("once-7", 30, "x"), failed("once-8", 1, "y").run_id("8")], 60).await, 2);
    assert_eq!(rows(&log, HEALTH).await, ["failing|2|2", "healthy|8999|8999"]);
    assert_eq!(rows(&log, "SELECT count(*) FROM runs").await, ["9002"]);
    assert!(log.check(&["once-9"], &CheckOptions::default()).await.unwrap().ok);
    log.control(Control::Retire, "job/once-1?", None, "on-call").await.unwrap();
    assert_eq!(rows(&log, HEALTH).await, ["failing|2|2", "healthy|8989|8989", "retired|10|10"]);
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(log.verify().await.unwrap().problems, NOTHING);

    log.erase("resource_id = 'once-99'", &EraseOptions::default().confirmed(true)).await.unwrap();
    assert_eq!(summary_files(&store).await.len(), 4 + 2);
    assert_eq!(log.verify().await.unwrap().problems, NOTHING);
}

#[tokio::test]
async fn new_settings_make_an_idle_resource_expected_and_a_lost_part_loses_nothing() {
    let store = Faulty::default();
    pass(&open(&store, "", 60), one_offs(0..2000), 60).await;
    let log = open(&store, "resource.'job/once-7?'.every = '1h'", 120);
    assert_eq!(pass(&log, [], 120).await, 1);
    // A process without those settings undoes nothing.
    open(&store, "", 120).maintain(MaintainOptions::default()).await.unwrap();
    let expected = ["healthy|1990|1990", "stale|10|10"];
    assert_eq!(rows(&log, HEALTH).await, expected);

    for (path, _) in summary_files(&store).await.into_iter().filter(|(_, bytes)| *bytes > 12_000) {
        store.inner.delete(&path.into()).await.unwrap();
    }
    assert_eq!(rows(&log, HEALTH).await, expected);
    assert_ne!(log.verify().await.unwrap().problems, NOTHING);
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(log.verify().await.unwrap().problems, NOTHING);
}

#[tokio::test(flavor = "multi_thread")]
async fn more_resources_than_are_derived_at_once_keep_their_relations() {
    let log = open(&Faulty::default(), "", 60);
    let parent = |number: i64| {
        failed(&format!("outer-{number}"), 2, "exit 1").run_id(format!("p{number}")).attribute("will_retry", true)
    };
    let child = |number: i64| {
        failed(&format!("inner-{number}"), 1, "x").run_id("c").attribute("parent_run_id", format!("p{number}"))
    };
    let events =
        one_offs(0..66_000).chain((0..9).map(parent)).chain((0..9).map(child)).chain([failed("broken", 1, "y")]);
    assert_eq!(pass(&log, events, 60).await, 1);
    assert_eq!(rows(&log, HEALTH).await, ["failing|1|1", "healthy|66018|66018"]);
    assert_eq!(rows(&log, "SELECT count(*), count(*) FILTER (WHERE retried) FROM runs").await, ["66019|18"]);
}
