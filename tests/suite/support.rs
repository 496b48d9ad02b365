//! What the tests share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use runlog::chrono::{DateTime, Duration, Utc};
use runlog::object_store::memory::InMemory;
use runlog::{AppendOptions, Appended, Event, Format, Input, Log, Result, Rows};

pub fn memory(settings: &str) -> Log {
    Log::from_store(Arc::new(InMemory::new()), settings.parse().unwrap())
}

pub async fn on_disk(folder: &Path, settings: &str) -> Log {
    Log::open_with(folder.to_str().unwrap(), settings.parse().unwrap(), &[]).await.unwrap()
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn sample(name: &str) -> PathBuf {
    in_project("sample_data").join(name)
}

/// What a test that is ignored by default needs from the environment.
pub fn required(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"))
}

/// A file of the test data that is kept outside the project.
pub fn outside_data(name: &str) -> PathBuf {
    Path::new(&required("RUNLOG_TEST_DATA")).join(name)
}

/// One of other projects' files.
pub fn public(name: &str) -> PathBuf {
    outside_data("public").join(name)
}

/// Lets other tasks run until the condition holds.
pub async fn eventually(condition: impl AsyncFn() -> bool) {
    let holds = async {
        while !condition().await {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), holds).await.expect("it never happened");
}

/// Midnight on 1 March 2026, and this many hours.
pub fn hour(hours: i64) -> DateTime<Utc> {
    "2026-03-01T00:00:00Z".parse::<DateTime<Utc>>().unwrap() + Duration::hours(hours)
}

/// An event that can be told from all others by its `run_id`.
pub fn numbered(number: i64) -> Event {
    Event::new("test").occurred_at(hour(number % 72)).run_id(number.to_string())
}

pub async fn append(log: &Log, bytes: impl Into<Vec<u8>>) -> Result<Appended> {
    append_with(log, bytes, &AppendOptions::default()).await
}

pub async fn append_with(log: &Log, bytes: impl Into<Vec<u8>>, options: &AppendOptions) -> Result<Appended> {
    log.append_from([Input::bytes(bytes.into())], options).await
}

pub async fn append_file(log: &Log, path: &Path) -> Result<Appended> {
    log.append_from([Input::path(path)], &AppendOptions::default()).await
}

pub async fn encoded(rows: Rows, format: Format) -> Vec<u8> {
    rows.encode(format).try_concat().await.unwrap()
}

/// Each row's cells, with NULL spelled out.
pub async fn cells(rows: Rows) -> Result<Vec<Vec<String>>> {
    let options = runlog::arrow::util::display::FormatOptions::new().with_null("NULL");
    let mut all = Vec::new();
    for batch in rows.batches().await? {
        let formatter = |column| runlog::arrow::util::display::ArrayFormatter::try_new(column, &options).unwrap();
        let columns: Vec<_> = batch.columns().iter().map(|column| formatter(column.as_ref())).collect();
        all.extend(
            (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    Ok(all)
}

/// Each row as its cells joined by `|`.
pub async fn rows(log: &Log, sql: &str) -> Vec<String> {
    let rows = async { cells(log.query(sql).await?).await }.await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    rows.iter().map(|row| row.join("|")).collect()
}

pub async fn one(log: &Log, sql: &str) -> String {
    rows(log, sql).await.join("\n")
}

pub async fn count(log: &Log) -> usize {
    one(log, "SELECT count(*) FROM observability_events").await.parse().unwrap()
}

/// Every column but `ingested_at`, in a fixed order.
pub async fn events(log: &Log) -> Vec<String> {
    let mut all = rows(log, "SELECT * EXCEPT (ingested_at) FROM observability_events").await;
    all.sort();
    all
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}
