//! Damage is a loud error, never fewer rows.

use std::path::{Path, PathBuf};

use runlog::{ErrorKind, MaintainOptions};

use crate::support::*;

/// Damages the first file whose path has `target` in it, in a store of 23 commits.
async fn damaged(target: &str, damage: fn(&Path)) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "").await;
    for number in 0..23 {
        log.append([numbered(number)]).await.unwrap();
    }
    let path = files_under(folder.path()).into_iter().find(|path| path.to_string_lossy().contains(target)).unwrap();
    damage(&path);
    (folder, path)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}

const DELETE: fn(&Path) = |path| std::fs::remove_file(path).unwrap();
const EMPTY: fn(&Path) = |path| edit(path, Vec::clear);
const HALVE: fn(&Path) = |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2));
const FIRST_LINE: fn(&Path) =
    |path| edit(path, |bytes| bytes.truncate(bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1));
/// The value in the first page of a data file.
const FLIP: fn(&Path) = |path| edit(path, |bytes| bytes[32] ^= 1);

#[tokio::test]
async fn a_damaged_log_fails_every_command() {
    for (target, damage) in
        [("21.json", DELETE), ("22.json", EMPTY), ("22.json", HALVE), ("22.json", FIRST_LINE), ("20.checkpoint", FLIP)]
    {
        let (folder, _) = damaged(target, damage).await;
        let log = on_disk(folder.path(), "").await;
        let errors = [
            log.query("SELECT 1").await.err(),
            log.append([numbered(0)]).await.err(),
            log.maintain(MaintainOptions::default()).await.err(),
            log.verify().await.err(),
        ];
        assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Corrupt); 4], "{target}");
    }
}

#[tokio::test]
async fn a_damaged_data_file_fails_queries_and_is_named_by_verify() {
    for (damage, sql) in [(DELETE, "count(*)"), (HALVE, "count(*)"), (FLIP, "count(DISTINCT occurred_at)")] {
        let (folder, path) = damaged("delta/observability_events/event_date", damage).await;
        let log = on_disk(folder.path(), "").await;
        let error = async { log.query(&format!("SELECT {sql} FROM observability_events")).await?.batches().await }
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
        assert!(log.verify().await.unwrap().problems[0].contains(path.file_name().unwrap().to_str().unwrap()));
        assert!(log.maintain(MaintainOptions::default()).await.is_err());
    }
}

#[tokio::test]
async fn maintain_repairs_the_published_tree() {
    let (folder, _) = damaged("parquet/observability_events", DELETE).await;
    let log = on_disk(folder.path(), "").await;
    assert_eq!(log.verify().await.unwrap().problems.len(), 1);
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert!(log.verify().await.unwrap().problems.is_empty());
}

#[tokio::test]
async fn the_rows_of_a_lost_commit_are_kept_and_can_be_recovered() {
    let (folder, _) = damaged("22.json", DELETE).await;
    let clock = runlog::Clock::manual(runlog::chrono::Utc::now());
    let log = on_disk(folder.path(), "maintain.keep_replaced = '0s'").await.with_clock(clock.clone());
    log.append([numbered(23)]).await.unwrap();
    clock.advance(std::time::Duration::from_hours(48));
    assert_eq!(log.maintain(MaintainOptions::default()).await.unwrap().unclaimed_files, 1);
    let erased = log.erase("run_id = '22'", &runlog::EraseOptions::default().confirmed(true)).await;
    assert_eq!(erased.unwrap_err().kind(), ErrorKind::Corrupt);

    let [problem] = log.verify().await.unwrap().problems.try_into().unwrap();
    assert!(problem.contains("`runlog append` of that file"), "{problem}");
    let file = Path::new(problem.strip_prefix("no commit names ").unwrap().split_once(", so").unwrap().0);
    append_file(&log, file).await.unwrap();
    DELETE(file);
    assert_eq!(crate::readers::by_sql(&log).await, Vec::from_iter(0..24));
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}

#[tokio::test]
async fn a_store_that_was_made_anew_is_not_taken_for_the_old_one() {
    for (settings, commits) in [("", 3), ("", 5), ("publish = false", 3)] {
        let folder = tempfile::tempdir().unwrap();
        let running = on_disk(folder.path(), settings).await;
        for number in 0..3 {
            running.append([numbered(number)]).await.unwrap();
        }
        std::fs::remove_dir_all(folder.path()).unwrap();
        let other = on_disk(folder.path(), settings).await;
        for number in 10..10 + commits {
            other.append([numbered(number)]).await.unwrap();
        }
        running.append([numbered(10 + commits)]).await.unwrap();
        assert_eq!(crate::readers::by_sql(&running).await, Vec::from_iter(10..=10 + commits));
        assert_eq!(other.verify().await.unwrap().problems, Vec::<String>::new());
    }
}

#[tokio::test]
async fn a_name_in_a_query_is_not_taken_for_damage() {
    let log = memory("");
    log.append([numbered(1)]).await.unwrap();
    assert_eq!(log.query(r#"SELECT "Parquet" FROM runs"#).await.unwrap_err().kind(), ErrorKind::BadQuery);
}
