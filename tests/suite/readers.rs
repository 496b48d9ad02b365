//! The three ways of reading a store: runlog, a replay of the Delta log, and a glob. The last two share no code with runlog.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use runlog::Log;
use runlog::arrow::array::AsArray;
use runlog::object_store::{ObjectStore, ObjectStoreExt};

use crate::support::rows;

const DELTA: &str = "delta/observability_events/";

pub async fn contents(store: &dyn ObjectStore) -> BTreeMap<String, Bytes> {
    let mut contents = BTreeMap::new();
    for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
        contents.insert(object.location.to_string(), store.get(&object.location).await.unwrap().bytes().await.unwrap());
    }
    contents
}

/// The numbers of the [`numbered`](crate::support::numbered) events in these files, in order.
pub fn numbers_in<'a>(files: impl Iterator<Item = &'a Bytes>) -> Vec<i64> {
    let mut numbers = Vec::new();
    for batch in files.flat_map(|file| ParquetRecordBatchReader::try_new(file.clone(), 1024).unwrap()) {
        numbers
            .extend(batch.unwrap()["run_id"].as_string::<i32>().iter().flatten().map(|id| id.parse::<i64>().unwrap()));
    }
    numbers.sort_unstable();
    numbers
}

pub fn by_delta_log(contents: &BTreeMap<String, Bytes>) -> Vec<i64> {
    let mut live = BTreeSet::new();
    for (_, commit) in contents.iter().filter(|(path, _)| path.starts_with(DELTA) && path.ends_with(".json")) {
        for action in serde_json::Deserializer::from_slice(commit).into_iter::<serde_json::Value>().map(Result::unwrap)
        {
            live.extend(action["add"]["path"].as_str().map(str::to_owned));
            live.remove(action["remove"]["path"].as_str().unwrap_or(""));
        }
    }
    numbers_in(live.iter().map(|name| &contents[&format!("{DELTA}{name}")]))
}

pub async fn by_sql(log: &Log) -> Vec<i64> {
    let ids = rows(log, "SELECT run_id FROM observability_events WHERE run_id IS NOT NULL").await;
    let mut numbers: Vec<i64> = ids.iter().map(|id| id.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

pub async fn assert_all_read(log: &Log, store: &dyn ObjectStore, expected: &[i64], context: &str) {
    let contents = contents(store).await;
    assert_eq!(by_sql(log).await, expected, "runlog, {context}");
    assert_eq!(by_delta_log(&contents), expected, "the Delta log, {context}");
    let published = contents.iter().filter(|(path, _)| path.starts_with("parquet/observability_events/"));
    assert_eq!(numbers_in(published.map(|file| file.1)), expected, "a glob, {context}");
}
