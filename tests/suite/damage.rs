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
    let (folder, _) = damaged("parquet/observability_events", |path| {
        std::fs::rename(path, path.with_file_name("stray.parquet")).unwrap()
    })
    .await;
    let log = on_disk(folder.path(), "").await;
    assert_eq!(log.verify().await.unwrap().problems.len(), 2);
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert!(log.verify().await.unwrap().problems.is_empty());
}
