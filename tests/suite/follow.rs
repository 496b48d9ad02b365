//! Following a file, a pass at a time, as cron would. `tests/outside` kills and signals real followers.

mod growing;

use std::io::Write;
use std::path::Path;

use runlog::{AppendOptions, FollowOptions, Input, Log, OnError};

use crate::readers::by_sql;
use crate::support::*;

fn lines(numbers: std::ops::Range<i64>) -> String {
    numbers
        .map(|number| format!("{{\"occurred_at\":\"2026-03-01\",\"event_type\":\"x\",\"run_id\":{number}}}\n"))
        .collect()
}

fn add(path: &Path, text: &str) {
    std::fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

async fn pass(log: &Log, path: &Path) -> runlog::Result<(u64, u64)> {
    let options = AppendOptions::default().on_error(OnError::Quarantine);
    let done =
        log.follow(Input::path(path), &options, FollowOptions::default().once(true), std::future::pending()).await?;
    Ok((done.events, done.quarantined))
}

#[tokio::test]
async fn a_half_written_line_waits_for_its_end() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let (path, text) = (folder.path().join("events.log"), lines(0..3));
    let (start, end) = text.split_at(text.len() - 10);
    add(&path, start);
    assert_eq!(pass(&log, &path).await.unwrap(), (2, 0));
    assert_eq!(pass(&log, &path).await.unwrap(), (0, 0));
    add(&path, &format!("{end}broken\n{}\n{}", "x".repeat(17 << 20), lines(3..4)));
    assert_eq!(pass(&log, &path).await.unwrap(), (2, 2));
    assert_eq!(by_sql(&log).await, [0, 1, 2, 3]);
    assert_eq!(
        rows(&log, "SELECT attributes->>'line' FROM observability_events WHERE run_id IS NULL ORDER BY 1").await,
        ["4", "5"]
    );
}

#[tokio::test]
async fn rotation_and_truncation_between_passes_lose_and_repeat_nothing() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let path = folder.path().join("events.log");
    let age = |name: &str, hours| {
        let file = std::fs::File::options().append(true).open(folder.path().join(name)).unwrap();
        file.set_modified(hour(hours).into()).unwrap();
    };
    add(&path, &lines(0..2));
    pass(&log, &path).await.unwrap();

    // Rotated twice, with lines that we have not seen in each file.
    add(&path, &lines(2..4));
    std::fs::rename(&path, folder.path().join("events.log.2")).unwrap();
    add(&folder.path().join("events.log.1"), &lines(4..6));
    age("events.log.2", 0);
    age("events.log.1", 1);
    add(&path, &lines(6..8));
    assert_eq!(pass(&log, &path).await.unwrap(), (6, 0));

    // Copied and truncated, and already longer than it was.
    add(&path, &lines(8..9));
    std::fs::copy(&path, folder.path().join("events.log-20260301")).unwrap();
    std::fs::write(&path, lines(9..20)).unwrap();
    assert_eq!(pass(&log, &path).await.unwrap(), (12, 0));

    std::fs::write(&path, lines(20..21)).unwrap();
    assert_eq!(pass(&log, &path).await.unwrap(), (1, 0));
    assert_eq!(by_sql(&log).await, Vec::from_iter(0..21));
}

#[tokio::test]
async fn a_file_that_is_truncated_under_a_writer_that_keeps_its_place_loses_nothing() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let path = folder.path().join("app.log");
    let mut writer = std::fs::File::create(&path).unwrap();
    for round in 0..3 {
        writer.write_all(lines(4 * round..4 * round + 3).as_bytes()).unwrap();
        pass(&log, &path).await.unwrap();
        writer.write_all(lines(4 * round + 3..4 * round + 4).as_bytes()).unwrap();
        std::fs::copy(&path, path.with_extension("log.1")).unwrap();
        writer.set_len(0).unwrap();
    }
    writer.write_all(lines(12..13).as_bytes()).unwrap();
    pass(&log, &path).await.unwrap();
    assert_eq!((by_sql(&log).await, count(&log).await), (Vec::from_iter(0..13), 13));
}

#[tokio::test]
async fn a_table_cannot_be_followed() {
    assert!(pass(&memory(""), &sample("fivetran_log.csv")).await.unwrap_err().message().contains("JSON Lines"));
}

#[tokio::test]
async fn a_line_written_between_a_copy_and_its_truncation_doubles_nothing() {
    for has_earlier_pass in [false, true] {
        let (log, folder) = (memory(""), tempfile::tempdir().unwrap());
        let path = folder.path().join("a.log");
        add(&path, &lines(0..2));
        if has_earlier_pass {
            pass(&log, &path).await.unwrap();
        }
        add(&path, &lines(2..3));
        std::fs::copy(&path, folder.path().join("a.log.1")).unwrap();
        add(&path, &lines(3..4));
        pass(&log, &path).await.unwrap();
        std::fs::write(&path, lines(4..5)).unwrap();
        for _ in 0..2 {
            pass(&log, &path).await.unwrap();
        }
        assert_eq!(by_sql(&log).await, [0, 1, 2, 3, 4]);
    }
}

#[tokio::test]
async fn the_rest_of_a_rotated_file_is_read_although_the_store_has_the_start_of_the_next() {
    for banner in ["", "{\"message\": \"starting\"}\n"] {
        let (log, folder) = (memory(""), tempfile::tempdir().unwrap());
        let path = folder.path().join("a.log");
        for text in [banner, &lines(0..2)] {
            add(&path, text);
            pass(&log, &path).await.unwrap();
        }
        add(&path, &lines(2..4));
        std::fs::rename(&path, folder.path().join("a.log.1")).unwrap();
        add(&path, &format!("{banner}{}", lines(4..5)));
        if banner.is_empty() {
            append_file(&log, &path).await.unwrap();
        }
        pass(&log, &path).await.unwrap();
        let sql = "SELECT run_id FROM observability_events WHERE event_type = 'x' ORDER BY 1";
        assert_eq!(rows(&log, sql).await, ["0", "1", "2", "3", "4"]);
    }
}
