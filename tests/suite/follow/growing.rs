//! Logs that are appended again after they have grown, been rotated or been followed.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use rand::prelude::*;
use runlog::{AppendOptions, Clock, FollowOptions, Input, Log, MaintainOptions, OnError, Outcome, WriterOptions};

use super::{add, lines, pass};
use crate::readers::by_sql;
use crate::support::*;

const HEADER: &str = "occurred_at,run_id,event_type\n";

fn table_rows(numbers: std::ops::Range<i64>) -> String {
    numbers.map(|number| format!("2026-03-01,{number},x\n")).collect()
}

/// Replaces a file with `NAME.gz`, as logrotate does.
fn compress(path: &Path) {
    let file = std::fs::File::create(format!("{}.gz", path.display())).unwrap();
    let mut encoder = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
    encoder.write_all(&std::fs::read(path).unwrap()).unwrap();
    encoder.finish().unwrap().set_modified(path.metadata().unwrap().modified().unwrap()).unwrap();
    std::fs::remove_file(path).unwrap();
}

async fn stored(log: &Log, path: &Path) -> u64 {
    append_file(log, path).await.unwrap().events
}

async fn quarantining(log: &Log, path: &Path) -> (u64, u64) {
    let options = AppendOptions::default().on_error(OnError::Quarantine);
    let done = log.append_from([Input::path(path)], &options).await.unwrap();
    (done.events, done.quarantined)
}

#[tokio::test]
async fn a_log_that_has_grown_adds_only_its_new_records_however_it_is_saved() {
    let printed = |numbers| lines(numbers).replace(',', ",\n  ").replace('{', "{\n  ");
    let titled = format!("Pipeline events\n\n{HEADER}");
    type Records = fn(std::ops::Range<i64>) -> String;
    let forms: [(&str, Records); 4] = [("", lines), (HEADER, table_rows), (&titled, table_rows), ("", printed)];
    let savings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for ((header, records), save) in itertools::iproduct!(forms, savings) {
        let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
        let path = folder.path().join("app.log");
        for (end, given, new) in [(1, &*path, 1), (3, &*path, 2), (5, folder.path(), 2), (5, &*path, 0), (3, &*path, 0)]
        {
            let text = format!("{header}{}", records(0..end));
            std::fs::write(&path, save(&text)).unwrap();
            assert_eq!(stored(&log, given).await, new, "{text}");
        }
        assert_eq!(by_sql(&log).await, [0, 1, 2, 3, 4]);
    }
}

#[tokio::test]
async fn a_bad_line_after_many_chunks_of_old_ones_has_its_own_number() {
    for (start, first_bad) in [(lines(0..30_000), 30_001), (HEADER.to_owned() + &table_rows(0..30_000), 30_002)] {
        let (file, log) = (tempfile::NamedTempFile::new().unwrap(), memory(""));
        add(file.path(), &start);
        assert_eq!(stored(&log, file.path()).await, 30_000);
        add(file.path(), "broken\n");
        let error = append_file(&log, file.path()).await.unwrap_err();
        assert!(error.message().contains(&format!(":{first_bad}: ")), "{error}");
        assert_eq!(quarantining(&log, file.path()).await, (0, 1));
        // What was quarantined is not met again.
        add(file.path(), &if start.starts_with('{') { lines(0..1) } else { table_rows(0..1) });
        assert_eq!(stored(&log, file.path()).await, 1);
    }
}

#[tokio::test]
async fn a_record_that_was_unfinished_is_read_whole_once_it_has_its_end() {
    let quoted = "2026-03-01,2,\"two\nlines\"\n";
    for (start, last, cut) in [
        (lines(0..2), lines(2..3), 20),
        (HEADER.to_owned() + &table_rows(0..2), table_rows(2..3), 8),
        (HEADER.to_owned() + &table_rows(0..2), quoted.to_owned(), 18),
    ] {
        let (file, log) = (tempfile::NamedTempFile::new().unwrap(), memory(""));
        add(file.path(), &(start + &last[..cut]));
        assert!(append_file(&log, file.path()).await.is_err());
        assert_eq!([quarantining(&log, file.path()).await, quarantining(&log, file.path()).await], [(2, 1), (0, 0)]);
        add(file.path(), &last[cut..]);
        assert_eq!(quarantining(&log, file.path()).await, (1, 0), "{last}");
        assert_eq!(by_sql(&log).await, [0, 1, 2]);
    }
}

#[tokio::test]
async fn a_row_that_was_cut_off_in_its_last_cell_is_replaced_by_the_whole_row() {
    for (first, second) in [("a", "b"), ("", "")] {
        let (file, log) = (tempfile::NamedTempFile::new().unwrap(), memory(""));
        add(
            file.path(),
            &format!("occurred_at,event_id,event_type,run_id\n2026-03-01,{first},x,1\n2026-03-01,{second},x,"),
        );
        for (more, expected) in
            [("1", &[1, 1][..]), ("2", &[1, 12]), ("3\n2026-03-01,,x,4", &[1, 4, 123]), ("\n", &[1, 4, 123])]
        {
            add(file.path(), more);
            append_file(&log, file.path()).await.unwrap();
            assert_eq!(by_sql(&log).await, expected);
            log.maintain(MaintainOptions::default()).await.unwrap();
        }
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    }
}

#[tokio::test]
async fn an_array_that_is_written_again_with_more_records_adds_only_those() {
    for (separator, end) in [(",", "]"), (",\n  ", "\n]\n")] {
        let (file, log) = (tempfile::NamedTempFile::new().unwrap(), memory(""));
        for (count, outcome) in [(1, Outcome::Committed), (3, Outcome::Committed), (3, Outcome::AlreadyCommitted)] {
            std::fs::write(file.path(), format!("[{}{end}", lines(0..count).trim_end().replace('\n', separator)))
                .unwrap();
            assert_eq!(append_file(&log, file.path()).await.unwrap().outcome, outcome);
            assert_eq!(by_sql(&log).await, Vec::from_iter(0..count));
        }
    }
}

#[tokio::test]
async fn a_folder_may_hold_a_log_and_older_copies_of_it() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    for (name, end) in [("a.log", 2), ("b.log", 5), ("b.log.bak", 3)] {
        add(&folder.path().join(name), &lines(0..end));
    }
    assert_eq!([stored(&log, folder.path()).await, stored(&log, &folder.path().join("b.log.bak")).await], [5, 0]);
}

#[tokio::test]
async fn a_file_continues_another_only_if_it_starts_with_all_that_was_read() {
    let (file, log) = (tempfile::NamedTempFile::new().unwrap(), memory(""));
    // They differ only in the middle, far from both ends.
    let of_machine = |machine: i64, end: i64| lines(0..200) + &lines(machine..machine + 1) + &lines(200..end);
    for (end, new) in [(400, 401), (400, 0), (402, 2)] {
        for machine in [1000, 2000] {
            std::fs::write(file.path(), of_machine(machine, end)).unwrap();
            assert_eq!(pass(&log, file.path()).await.unwrap(), (new, 0));
        }
    }
}

#[tokio::test]
async fn the_same_bytes_in_other_folders_are_other_events_in_any_order() {
    use itertools::Itertools;
    let folder = tempfile::tempdir().unwrap();
    let paths = ["", "destination_id=acme", "destination_id=beta", "region=eu"]
        .map(|name| folder.path().join(name).join("x.csv"));
    for path in &paths {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        add(path, &(HEADER.to_owned() + &table_rows(0..1)));
    }
    for order in paths.iter().permutations(paths.len()) {
        let log = memory("");
        for path in order {
            assert_eq!([stored(&log, path).await, stored(&log, path).await], [1, 0], "{path:?}");
        }
        assert_eq!(stored(&log, folder.path()).await, 0);
    }
    let log = memory("");
    assert_eq!(stored(&log, folder.path()).await, 4);
    let placed = "SELECT destination_id, extra FROM observability_events ORDER BY 1, 2";
    assert_eq!(rows(&log, placed).await, ["acme|NULL", "beta|NULL", r#"NULL|{"region":"eu"}"#, "NULL|NULL"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn appends_and_followers_that_race_over_one_log_store_each_line_once() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let path = folder.path().join("app.log");
    add(&path, &lines(0..1));
    let writers = (0..6).map(|writer| {
        let (log, path) = (log.clone(), path.clone());
        tokio::spawn(async move {
            for round in 0..5 {
                add(&path, &lines(1 + 5 * writer + round..2 + 5 * writer + round));
                if writer % 2 == 0 {
                    pass(&log, &path).await.unwrap();
                } else {
                    quarantining(&log, &path).await;
                }
            }
        })
    });
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    assert_eq!(by_sql(&log).await, Vec::from_iter(0..31));
}

/// Each machine has its own log at the path, which is rotated, compressed, appended and followed at random.
#[tokio::test]
async fn whatever_happens_to_the_logs_of_two_machines_each_line_is_stored_once() {
    for seed in 0..12 {
        let (mut rng, root, log) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap(), memory(""));
        let (folder, mut written) = (root.path().join("logs"), 0);
        let path = folder.join("app.log");
        // What each machine has yet to write of its last line.
        let mut unfinished = [String::new(), String::new()];
        for step in 0..32 {
            let (is_last, machine) = (step >= 30, if step >= 30 { step % 2 } else { rng.random_range(0..2) });
            let parked = root.path().join(machine.to_string());
            std::fs::create_dir_all(&parked).and_then(|()| std::fs::rename(&parked, &folder)).unwrap();
            let count = rng.random_range(0..3);
            let mut text = std::mem::take(&mut unfinished[machine]) + &lines(written..written + count);
            written += count;
            let action = if is_last { 0 } else { rng.random_range(0..7) };
            if !is_last && action < 4 {
                unfinished[machine] = text.split_off(text.len().saturating_sub([0, 0, 1, 9][rng.random_range(0..4)]));
            }
            add(&path, &text);
            let rotated = folder.join(format!("app.log.{step}"));
            match action {
                0 => drop(quarantining(&log, &folder).await),
                1 => drop(quarantining(&log, &path).await),
                2 | 3 => drop(pass(&log, &path).await.unwrap()),
                4 => std::fs::rename(&path, &rotated).unwrap(),
                5 => std::fs::rename(&path, &rotated).map(|()| compress(&rotated)).unwrap(),
                _ => std::fs::copy(&path, &rotated).and_then(|_| std::fs::write(&path, "")).unwrap(),
            }
            std::fs::rename(&folder, &parked).unwrap();
        }
        assert_eq!(by_sql(&log).await, Vec::from_iter(0..written), "seed {seed}");
    }
}

#[tokio::test]
async fn a_follower_reads_the_rest_of_a_log_that_was_rotated_and_compressed() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let (path, rotated) = (folder.path().join("app.log"), folder.path().join("app.log.1"));
    add(&path, &lines(0..2));
    assert_eq!(stored(&log, &path).await, 2);
    add(&path, &lines(2..4));
    std::fs::rename(&path, &rotated).unwrap();
    compress(&rotated);
    add(&path, &lines(4..5));
    assert_eq!(pass(&log, &path).await.unwrap(), (3, 0));
    assert_eq!(append_file(&log, folder.path()).await.unwrap().outcome, Outcome::AlreadyCommitted);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_follower_leaves_one_mark_however_often_it_commits() {
    let folder = tempfile::tempdir().unwrap();
    let (log, path) = (on_disk(&folder.path().join("store"), "").await, folder.path().join("app.log"));
    add(&path, "");
    let write = async {
        for number in 0..5 {
            add(&path, &lines(number..number + 1));
            let is_stored = async || log.query("SELECT 1").await.is_ok() && count(&log).await as i64 > number;
            eventually(is_stored).await;
        }
    };
    let at_once = FollowOptions::default().flush(WriterOptions::default().flush_bytes(1));
    let (options, (done, stop)) = (AppendOptions::default(), tokio::sync::oneshot::channel());
    let following = log.follow(Input::path(&path), &options, at_once, async { stop.await.unwrap() });
    let (followed, ()) = tokio::join!(following, async {
        write.await;
        done.send(()).unwrap();
    });
    assert_eq!(followed.unwrap().events, 5);
    log.maintain(MaintainOptions::default()).await.unwrap();

    let commits = files_under(&folder.path().join("store/delta/observability_events/_delta_log"));
    let checkpoint = commits.iter().rfind(|path| path.to_string_lossy().ends_with(".checkpoint.parquet")).unwrap();
    let file = std::fs::File::open(checkpoint).unwrap();
    let batches =
        parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    let ids = batches.flatten().map(|batch| batch.num_rows() - batch["txn"].null_count());
    // The mark, the turn of its beginning, and the path.
    assert_eq!(ids.sum::<usize>(), 3);
}

#[tokio::test]
async fn a_file_is_remembered_for_longer_than_a_batch_id() {
    let (file, clock) = (tempfile::NamedTempFile::new().unwrap(), Clock::manual(hour(0)));
    let log = memory("").with_clock(clock.clone());
    add(file.path(), &lines(0..2));
    assert_eq!(stored(&log, file.path()).await, 2);
    clock.advance(Duration::from_hours(24 * 400));
    log.append([numbered(2)]).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(stored(&log, file.path()).await, 0);
}
