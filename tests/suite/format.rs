//! Stores written by earlier releases. A fixture is never regenerated.

use runlog::{AppendOptions, ErrorKind, Event, Input, MaintainOptions, Outcome, Resource, Usage};

use crate::support::*;

fn copy_of(fixture: &str) -> tempfile::TempDir {
    let (fixture, folder) = (in_project("tests/fixtures").join(fixture), tempfile::tempdir().unwrap());
    for path in files_under(&fixture) {
        let copy = folder.path().join(path.strip_prefix(&fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).and_then(|()| std::fs::copy(&path, &copy)).unwrap();
    }
    folder
}

#[tokio::test]
async fn a_format_1_store_opens_whole_and_keeps_its_identities() {
    let folder = copy_of("format-1");
    let log = on_disk(folder.path(), "").await;
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    let by_source = "SELECT source, count(*), sum(row_count) FROM observability_events GROUP BY 1 ORDER BY 1";
    assert_eq!(rows(&log, by_source).await, ["bobsled|4|NULL", "fivetran|7|40", "openlineage|2|880", "runlog|7|2400"]);
    assert_eq!(
        rows(&log, "SELECT connector_id, paused FROM fivetran_log.connector ORDER BY 1").await,
        ["billing_db|true", "crm_main|false"]
    );

    // Content ids and key hashes must come out as they did then, or a reload would count twice.
    for name in ["fivetran_log.csv", "bobsled.jsonl", "openlineage.jsonl"] {
        assert_eq!(append(&log, std::fs::read(sample(name)).unwrap()).await.unwrap().events, 0, "{name}");
    }
    log.record_usage(&Usage::new("analytics", "orders", "raw", "orders").at(hour(0)), Input::bytes("2\n3"))
        .await
        .unwrap();
    assert_eq!(one(&log, "SELECT total_mar FROM usage_monthly").await, "3");
    assert_eq!(append_file(&log, &sample("runlog.jsonl")).await.unwrap().outcome, Outcome::AlreadyCommitted);
    let batch = log.append_from([Input::events([numbered(1)])], &AppendOptions::default().batch_id("fixture")).await;
    assert_eq!(batch.unwrap().outcome, Outcome::AlreadyCommitted);

    let before = events(&log).await;
    log.maintain(MaintainOptions::default()).await.unwrap();
    let after = events(&log).await;
    assert!(before.iter().all(|event| after.contains(event)));
}

#[tokio::test]
async fn a_store_with_derived_tables_opens_whole_and_takes_more_events() {
    let folder = copy_of("format-1-runs");
    let log = on_disk(folder.path(), "").await;
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    let health = "SELECT resource_id, health, failure_streak FROM resource_health ORDER BY 1";
    assert_eq!(rows(&log, health).await, ["late|healthy|0", "load|failing|1", "nightly|running|0", "old|paused|0"]);

    // It ends an open run, and claims a step that was in none.
    let end = |id| Event::new("run.completed").occurred_at(hour(30)).resource(&Resource::new("job", id)).run_id(id);
    log.append(["nightly", "stray"].map(end)).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(
        rows(&log, "SELECT run_id, status, retried, parent_run_id, row_count FROM runs ORDER BY 1").await,
        [
            "late|completed|false|NULL|NULL",
            "load-1|failed|true|nightly|NULL",
            "load-2|failed|false|nightly|NULL",
            "nightly|completed|false|NULL|NULL",
            "stray|completed|false|NULL|7",
        ]
    );
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}

#[tokio::test]
async fn a_newer_format_is_refused_with_a_message() {
    let folder = copy_of("format-1");
    let log = folder.path().join("delta/observability_events/_delta_log");
    let first = std::fs::read_to_string(log.join("00000000000000000000.json")).unwrap();
    let metadata = first
        .lines()
        .find(|line| line.contains("metaData"))
        .unwrap()
        .replace(r#""runlog.format":"1""#, r#""runlog.format":"2""#);
    let next =
        files_under(&log).iter().filter(|path| path.extension().is_some_and(|extension| extension == "json")).count();
    std::fs::write(log.join(format!("{next:020}.json")), metadata).unwrap();
    let error = on_disk(folder.path(), "").await.append([numbered(1)]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("format 2"), "{error}");
}
