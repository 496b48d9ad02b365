//! Compaction, retention, clean-up and erasure.

use std::time::Duration;

use runlog::{AppendOptions, EraseOptions, ErrorKind, Event, Input, MaintainOptions};

use crate::readers::{by_sql, numbers_in};
use crate::support::*;

const DAY: Duration = Duration::from_secs(86_400);

fn age(path: &std::path::Path, by: Duration) {
    std::fs::File::options().append(true).open(path).unwrap().set_modified(std::time::SystemTime::now() - by).unwrap();
}

#[tokio::test]
async fn small_files_are_merged_once_and_a_dry_run_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "maintain.keep_replaced = '0s'").await;
    for number in 0..5 {
        log.append([numbered(number), numbered(number + 24)]).await.unwrap();
    }
    let (before, expected) = (files_under(folder.path()), by_sql(&log).await);
    assert_eq!(
        log.maintain(MaintainOptions::default().dry_run(true)).await.unwrap().to_string(),
        "merged 10 files into 2"
    );
    assert_eq!(files_under(folder.path()), before);

    let done = log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!((done.files_merged, done.files_written, done.files_deleted), (10, 2, 10));
    assert_eq!(log.maintain(MaintainOptions::default()).await.unwrap().to_string(), "nothing to do");
    assert_eq!(by_sql(&log).await, expected);
    assert_eq!(
        one(&log, "SELECT metrics->>'files_deleted' FROM observability_events WHERE event_type LIKE 'warehouse.%'")
            .await,
        "10"
    );
}

#[tokio::test]
async fn compaction_cuts_files_at_the_target_size() {
    let log = memory("memory = '1MiB'\nmaintain.target_file_size = '40KiB'");
    log.append((0..20_000).map(|number| numbered(number * 72))).await.unwrap();
    assert!((2..10).contains(&log.maintain(MaintainOptions::default()).await.unwrap().files_written));
    assert_eq!(count(&log).await, 20_000);
}

#[tokio::test]
async fn retention_drops_whole_old_days_unless_a_sink_has_yet_to_get_them() {
    let folder = tempfile::tempdir().unwrap();
    let (store, tenant) = (folder.path().join("store"), folder.path().join("tenant"));
    let log = on_disk(&store, &format!("[[sink]]\nname = 'copy'\nkind = 'store'\nurl = '{}'", tenant.display())).await;
    let days_ago = |days: u32| numbered(days.into()).occurred_at(runlog::chrono::Utc::now() - days * DAY);
    let retain = MaintainOptions::default().retain(30 * DAY);
    log.append([days_ago(40), days_ago(29)]).await.unwrap();
    log.deliver(&Default::default()).await.unwrap();
    log.append([days_ago(50)]).await.unwrap();

    let done = log.maintain(retain).await.unwrap();
    assert_eq!((done.events_expired, &done.kept_for[..]), (1, &["copy".to_owned()][..]));
    log.deliver(&Default::default()).await.unwrap();
    log.maintain(retain).await.unwrap();
    assert_eq!(by_sql(&log).await, [29]);
    assert_eq!(by_sql(&on_disk(&tenant, "").await).await, [29, 40, 50]);
}

#[tokio::test]
async fn abandoned_uploads_and_old_commits_go_and_batch_ids_stay() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "").await;
    let batch = async |number: i64| {
        let options = AppendOptions::default().batch_id(number.to_string());
        on_disk(folder.path(), "")
            .await
            .append_from([Input::events([numbered(number)])], &options)
            .await
            .unwrap()
            .events
    };
    for number in 0..23 {
        batch(number).await;
    }
    let table = folder.path().join("delta/observability_events");
    let (fresh, abandoned) =
        (table.join("event_date=2026-03-01/fresh.parquet"), table.join("event_date=2026-03-01/abandoned.parquet"));
    [&fresh, &abandoned].iter().for_each(|path| std::fs::write(path, "unfinished").unwrap());
    age(&abandoned, 2 * DAY);
    files_under(&table.join("_delta_log")).iter().for_each(|path| age(path, 8 * DAY));

    let done = log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(
        (done.files_deleted, done.log_entries_deleted, fresh.exists(), abandoned.exists()),
        (1, 20, true, false)
    );
    assert_eq!((batch(3).await, batch(23).await), (0, 1));
    assert_eq!(by_sql(&log).await, Vec::from_iter(0..24));
}

#[tokio::test]
async fn erase_leaves_no_trace_of_the_rows_or_the_condition() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "").await;
    let private = numbered(1).author("private@example.com").occurred_at("2026-03-01T01:23:45.678Z".parse().unwrap());
    log.append([private, numbered(2)]).await.unwrap();
    log.append([numbered(3), numbered(30)]).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    let condition = "author = 'private@example.com'";
    assert_eq!(log.erase(condition, &EraseOptions::default()).await.unwrap().rows, 1);
    assert_eq!(count(&log).await, 4);
    let mut commits = files_under(&folder.path().join("delta"));
    commits.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    let read_commits = || commits.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect::<Vec<_>>();
    let before = read_commits();

    assert_eq!(log.erase(condition, &EraseOptions::default().confirmed(true)).await.unwrap().rows, 1);
    assert_eq!(by_sql(&log).await, [2, 3, 30], "rows for which the condition is NULL stay");
    assert_eq!(read_commits(), before, "Delta forbids changing a commit");
    for path in files_under(folder.path()) {
        let bytes = bytes::Bytes::from(std::fs::read(&path).unwrap());
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains("private@"), "{path:?}");
        assert!(
            !path.to_string_lossy().contains("event_date=") || !numbers_in([bytes.clone()].iter()).contains(&1),
            "{path:?}"
        );
    }
    assert_eq!(
        one(&log, "SELECT metrics FROM observability_events WHERE event_type = 'warehouse.rows_erased'").await,
        r#"{"rows_erased":1}"#
    );
    for bad in ["true) OR (true", "run_id", "random() > 0.5", "1 = 1; DROP TABLE x"] {
        assert_eq!(log.erase(bad, &EraseOptions::default()).await.unwrap_err().kind(), ErrorKind::BadQuery, "{bad}");
    }
}

#[tokio::test]
async fn publishing_can_be_turned_off_and_on() {
    let folder = tempfile::tempdir().unwrap();
    for (settings, published) in
        [("publish = false", 0), ("", 0), ("publish = true", 3), ("", 4), ("publish = false", 0)]
    {
        let log = on_disk(folder.path(), settings).await;
        log.append([Event::new("x")]).await.unwrap();
        assert_eq!(files_under(&folder.path().join("parquet")).len(), published, "{settings:?}");
        assert!(log.verify().await.unwrap().problems.is_empty());
    }
}

#[tokio::test]
async fn a_store_that_takes_no_more_writes_still_has_its_replaced_files_deleted() {
    use crate::faulty::{Faulty, Script};
    let store = Faulty::default();
    for number in 0..3 {
        store.log("").append([numbered(number)]).await.unwrap();
    }
    assert_eq!(store.log("").maintain(MaintainOptions::default()).await.unwrap().files_merged, 3);
    store.play(Script::default());
    store.log("maintain.keep_replaced = '0s'").maintain(MaintainOptions::default()).await.unwrap();
    let calls = store.play(Script::default());
    let before_writing =
        calls.iter().take_while(|call| ["get", "list", "delete"].iter().any(|kind| call.starts_with(kind)));
    assert_eq!(
        before_writing.filter(|call| call.starts_with("delete delta/observability_events/event_date")).count(),
        3,
        "{calls:#?}"
    );
}

#[tokio::test]
async fn an_append_publishes_first_thing_after_its_commit_and_the_monitor_finishes_for_one_that_died() {
    use crate::faulty::{Fault, Faulty, Script};
    let (store, commit) = (Faulty::default(), Faulty::call_of_first_append("create delta").await);
    assert_eq!(Faulty::call_of_first_append("copy").await, commit + 1);
    store.play(Script { faults: vec![(commit + 1..usize::MAX, Fault::Before)], ..Script::default() });
    assert_eq!(store.log("").append([numbered(1)]).await.unwrap().warnings.len(), 1);
    store.play(Script::default());
    store.log("").monitor(hour(2)).await.unwrap();
    crate::readers::assert_all_read(&store.log(""), &*store.inner, &[1], "after the monitor").await;
}
