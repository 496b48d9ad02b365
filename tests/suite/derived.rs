//! The stored `runs` and `resource_health`: what they cost to read, and how they are repaired and erased.

use std::path::Path;

use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use runlog::arrow::util::pretty::pretty_format_batches;
use runlog::chrono::Utc;
use runlog::{EraseOptions, Event, Log, MaintainOptions, Resource};

use crate::faulty::{Faulty, Script};
use crate::plain::Answers;
use crate::support::*;

fn of_sync(event_type: &str, id: &str, hours: i64) -> Event {
    Event::new(event_type).occurred_at(hour(hours)).resource(&Resource::new("sync", id))
}

/// Each day has a run, and a pause and a resume of something else.
fn days(days: std::ops::Range<i64>) -> impl Iterator<Item = Event> {
    days.flat_map(|day| {
        let outcome = if day % 3 == 0 { "run.failed" } else { "run.completed" };
        [
            of_sync("run.started", "a", 24 * day).run_id(day.to_string()),
            of_sync(outcome, "a", 24 * day + 1).run_id(day.to_string()),
            of_sync("resource.paused", "b", 24 * day + 2),
            of_sync("resource.resumed", "b", 24 * day + 3),
        ]
    })
}

async fn maintain(log: &Log) {
    log.maintain(MaintainOptions::default()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn health_and_the_pause_check_take_few_requests_after_400_days_and_write_nothing() {
    let store = Faulty::default();
    store.log("").append(days(-400..0)).await.unwrap();
    maintain(&store.log("")).await;
    for is_paused in [false, true] {
        store.play(Script::default());
        assert_eq!(rows(&store.log(""), "SELECT * FROM resource_health").await.len(), 1 + usize::from(is_paused));
        let for_health = store.play(Script::default());
        assert_eq!(store.log("").is_paused(&Resource::new("sync", "b"), None).await.unwrap(), is_paused);
        let for_pause = store.play(Script::default());
        println!("requests: {} for health, {} for the pause check", for_health.len(), for_pause.len());
        assert!(for_health.len() <= 30 && for_pause.len() <= 10, "{for_health:#?} {for_pause:#?}");
        assert!(for_health.iter().chain(&for_pause).all(|call| call.starts_with("get") || call.starts_with("list")));
        store.log("").append(days(0..1).take(3)).await.unwrap();
    }
}

#[tokio::test]
async fn an_append_touches_nothing_derived() {
    let store = Faulty::default();
    store.log("").append(days(0..2)).await.unwrap();
    maintain(&store.log("")).await;
    store.play(Script::default());
    store.log("").append(days(2..3)).await.unwrap();
    let calls = store.play(Script::default());
    assert!(calls.iter().all(|call| call.contains("observability_events")), "{calls:?}");
}

#[tokio::test]
async fn verify_finds_damage_to_them_and_maintain_mends_it() {
    let delete: fn(&Path) = |path| std::fs::remove_file(path).unwrap();
    let spoil: fn(&Path) = |path| std::fs::write(path, "spoilt").unwrap();
    let targets = [
        "delta/runs/run_date=2026-03-02",
        "delta/runs/run_date=__HIVE",
        "delta/runs/_delta_log/00000000000000000001.checkpoint",
        "delta/resource_health/0",
        "delta/resource_health/_delta_log/0",
        "parquet/runs/",
        "state/resources/",
    ];
    for (target, (how, damage)) in
        targets.iter().flat_map(|target| [(target, ("deleted", delete)), (target, ("spoilt", spoil))])
    {
        let (folder, context) = (tempfile::tempdir().unwrap(), format!("{target} {how}"));
        let open = async || on_disk(folder.path(), "").await;
        open().await.append(days(0..3)).await.unwrap();
        maintain(&open().await).await;
        let expected = Answers::of_events(&open().await).await;
        let path = files_under(folder.path()).into_iter().find(|path| path.to_string_lossy().contains(target)).unwrap();
        damage(&path);

        // Without a checkpoint, or without any commit, a table is not damaged.
        let is_harmless = how == "deleted" && target.contains("_delta_log");
        assert!(is_harmless || !open().await.verify().await.unwrap().problems.is_empty(), "{context}");
        maintain(&open().await).await;
        assert_eq!(open().await.verify().await.unwrap().problems, Vec::<String>::new(), "{context}");
        Answers::of_runlog(&open().await, None).await.assert_is(&expected, &context);
    }
}

/// The files that hold this text, as they are or once decoded.
fn files_with(text: &str, folder: &Path) -> Vec<String> {
    let holds_it = |path: &Path| {
        let bytes = bytes::Bytes::from(std::fs::read(path).unwrap());
        let batches = ParquetRecordBatchReader::try_new(bytes.clone(), 1024).into_iter().flatten();
        let decoded = pretty_format_batches(&batches.map(Result::unwrap).collect::<Vec<_>>()).unwrap();
        format!("{} {decoded}", String::from_utf8_lossy(&bytes)).contains(text)
    };
    let files = files_under(folder).into_iter().filter(|path| holds_it(path));
    files.map(|path| path.strip_prefix(folder).unwrap().display().to_string()).collect()
}

#[tokio::test]
async fn erased_text_is_in_no_file_of_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "").await;
    for day in 0..4 {
        let failed = of_sync("run.failed", "c", 24 * day + 5).error_message("no account for zebedee").author("gone");
        let open = of_sync("run.started", "zebedee", 24 * day + 6).run_id(format!("zebedee-{day}"));
        let stray = of_sync("event.volume", "a", 24 * day + 7).run_id("zebedee");
        let named = open.resource_name("zebedee's").attribute("owner", "zebedee").attribute("url", "/zebedee");
        log.append(days(day..day + 1).chain([failed, named, stray])).await.unwrap();
        log.monitor(hour(24 * day + 8)).await.unwrap();
        maintain(&log).await;
    }
    let before = files_with("zebedee", folder.path());
    for place in ["delta/runs/", "parquet/runs/", "delta/resource_health/", "parquet/resource_health/", "state/"] {
        assert!(before.iter().any(|path| path.starts_with(place)), "{place}");
    }
    let condition = "author = 'gone' OR resource_id = 'zebedee' OR run_id = 'zebedee'";
    log.erase(condition, &EraseOptions::default().confirmed(true)).await.unwrap();
    assert_eq!(files_with("zebedee", folder.path()), Vec::<String>::new());
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    assert_eq!(one(&log, "SELECT count(*) FROM runs").await, "4");
}

#[tokio::test]
async fn retention_drops_old_runs_and_keeps_the_states_that_still_hold() {
    let log = memory("");
    let states = [
        of_sync("resource.paused", "paused", 4),
        of_sync("resource.retired", "retired", 5),
        of_sync("resource.muted", "muted", 6).attribute("until", "2200-01-01"),
        of_sync("resource.muted", "was muted", 7).attribute("until", "2026-03-02"),
    ];
    log.append(days(0..10).chain(states)).await.unwrap();
    maintain(&log).await;
    let options = MaintainOptions::default().retain((Utc::now() - hour(24 * 8 + 1)).to_std().unwrap());
    for expired in [8 * 4 + 1, 0] {
        assert_eq!(log.maintain(options).await.unwrap().events_expired, expired);
        assert_eq!(rows(&log, "SELECT run_id FROM runs ORDER BY 1").await, ["8", "9"]);
        assert_eq!(
            rows(&log, "SELECT resource_id, health, muted_until IS NULL FROM resource_health ORDER BY 1").await,
            ["a|failing|true", "muted|healthy|false", "paused|paused|true", "retired|retired|true"]
        );
    }
}

#[tokio::test]
async fn an_event_from_the_future_counts_only_when_its_day_is_near() {
    for is_stored in [false, true] {
        let clock = runlog::Clock::manual(hour(10));
        let log = Faulty::default().log_with_clock("", clock.clone());
        let later = [of_sync("run.completed", "a", 24 * 30), of_sync("resource.resumed", "b", 24 * 30)];
        log.append(later.into_iter().chain([of_sync("resource.paused", "b", 0)])).await.unwrap();
        if is_stored {
            maintain(&log).await;
        }
        log.append((1..5).map(|hours| of_sync("run.failed", "a", hours))).await.unwrap();
        let health = "SELECT health, failure_streak FROM resource_health WHERE resource_id = 'a'";
        let is_paused = async || log.is_paused(&Resource::new("sync", "b"), None).await.unwrap();
        assert_eq!((&*one(&log, health).await, is_paused().await), ("failing|4", true));

        clock.advance(std::time::Duration::from_hours(24 * 30));
        assert_eq!((&*one(&log, health).await, is_paused().await), ("healthy|0", false));
        maintain(&log).await;
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    }
}
