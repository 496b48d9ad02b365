//! A data file, and what the log records about it.

use std::collections::HashMap;

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use serde::Deserialize;
use serde_json::json;

use super::action::{Add, Properties, checksum};
use super::{Layout, Table};
use crate::error::Result;
use crate::event::{schema::PARTITION, time};

const CHECKSUM_TAG: &str = "runlog.checksum";
const COMPACT_TAG: &str = "runlog.compact";
const PAUSES_TAG: &str = "runlog.pauses";

/// The earliest and the latest time, in microseconds, both included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span(pub i64, pub i64);

impl Span {
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }
}

/// What a file holds. It has counts and times only, so the log never holds anyone's text.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Summary {
    pub rows: u64,
    pub occurred: Option<Span>,
    pub ingested: Option<Span>,
    pub rows_without_id: u64,
    /// Sorted and compressed for reading.
    pub compact: bool,
    /// It may hold an event that pauses or resumes a resource.
    pub pauses: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    /// Relative to the table.
    pub name: String,
    pub day: Option<i32>,
    pub summary: Summary,
    pub(super) add: Add,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stats<'a> {
    num_records: u64,
    #[serde(borrow)]
    min_values: Times<'a>,
    #[serde(borrow)]
    max_values: Times<'a>,
    null_count: HashMap<&'a str, u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Times<'a> {
    occurred_at: Option<&'a str>,
    ingested_at: Option<&'a str>,
}

impl DataFile {
    pub(super) fn from_add(add: Add) -> Self {
        let stats: Stats = add.stats.as_deref().and_then(|stats| serde_json::from_str(stats).ok()).unwrap_or_default();
        // Other engines cut the maximum down to a millisecond where we round it up.
        let ours = add.tags.as_ref().is_some_and(|tags| tags.contains_key(CHECKSUM_TAG));
        let span = |min: Option<&str>, max: Option<&str>| {
            Some(Span(time::parse(min?, None).ok()?, time::parse(max?, None).ok()? + if ours { 0 } else { 999 }))
        };
        let tagged = |tag| add.tags.as_ref().is_some_and(|tags| tags.contains_key(tag));
        let summary = Summary {
            rows: stats.num_records,
            occurred: span(stats.min_values.occurred_at, stats.max_values.occurred_at),
            ingested: span(stats.min_values.ingested_at, stats.max_values.ingested_at),
            rows_without_id: stats.null_count.get("event_id").copied().unwrap_or(0),
            compact: tagged(COMPACT_TAG),
            pauses: tagged(PAUSES_TAG) || !ours,
        };
        let date =
            add.partition_values.get(PARTITION).and_then(|date| date.as_ref()?.parse::<chrono::NaiveDate>().ok());
        Self { name: decode_name(&add.path), day: date.map(|date| date.to_epoch_days()), summary, add }
    }

    /// A file that is in the folder but not in the log, so that only its name and size are known.
    pub(super) fn unlisted(name: &str, size: u64) -> Self {
        let day = Layout::day_of(name);
        Self::from_add(Add {
            path: name.to_owned(),
            partition_values: partition_values(day),
            size,
            modification_time: 0,
            data_change: false,
            stats: None,
            tags: None,
        })
    }

    pub(crate) fn size(&self) -> u64 {
        self.add.size
    }

    pub(crate) fn may_have_ids(&self) -> bool {
        self.summary.rows == 0 || self.summary.rows_without_id < self.summary.rows
    }

    /// Why these bytes are not the file that was committed, if they are not.
    pub(super) fn damage(&self, bytes: &[u8]) -> Option<String> {
        let recorded = self.add.tags.as_ref().and_then(|tags| tags.get(CHECKSUM_TAG)?.as_ref());
        if bytes.len() as u64 != self.size() {
            return Some(format!("it has {} bytes where the log records {}", bytes.len(), self.size()));
        }
        recorded.is_some_and(|recorded| *recorded != checksum(bytes)).then(|| "its checksum does not match".to_owned())
    }
}

/// Paths in the log are URL-encoded.
pub(super) fn decode_name(path: &str) -> String {
    match path.contains('%').then(|| object_store::path::Path::from_url_path(path)) {
        Some(Ok(decoded)) => decoded.into(),
        _ => path.to_owned(),
    }
}

fn partition_values(day: Option<i32>) -> Properties {
    day.map(|day| (PARTITION.to_owned(), Some(time::date(day).to_string()))).into_iter().collect()
}

/// Delta's time statistics are milliseconds, so the bounds are widened to them.
fn stats(summary: &Summary) -> String {
    let (Some(occurred), Some(ingested)) = (summary.occurred, summary.ingested) else {
        return json!({"numRecords": summary.rows}).to_string();
    };
    let down = |micros: i64| {
        let time = DateTime::from_timestamp_millis(micros.div_euclid(1000)).unwrap_or_default();
        time.to_rfc3339_opts(SecondsFormat::Millis, true)
    };
    json!({
        "numRecords": summary.rows,
        "minValues": {"occurred_at": down(occurred.0), "ingested_at": down(ingested.0)},
        "maxValues": {"occurred_at": down(occurred.1 + 999), "ingested_at": down(ingested.1 + 999)},
        "nullCount": {"occurred_at": 0, "ingested_at": 0, "event_id": summary.rows_without_id},
    })
    .to_string()
}

impl Table {
    /// Stores a data file durably. No reader sees it until a commit adds it.
    pub(crate) async fn upload(&self, day: Option<i32>, bytes: Bytes, summary: Summary) -> Result<DataFile> {
        let tags = [
            (CHECKSUM_TAG, Some(checksum(&bytes))),
            (COMPACT_TAG, summary.compact.then(|| "true".to_owned())),
            (PAUSES_TAG, summary.pauses.then(|| "true".to_owned())),
        ];
        let add = Add {
            path: Layout::new_file(day),
            partition_values: partition_values(day),
            size: bytes.len() as u64,
            modification_time: super::now_millis(),
            data_change: true,
            stats: Some(stats(&summary)),
            tags: Some(
                tags.into_iter().filter(|tag| tag.1.is_some()).map(|(key, value)| (key.to_owned(), value)).collect(),
            ),
        };
        self.store().put(&self.layout().data(&add.path), bytes).await?;
        Ok(DataFile::from_add(add))
    }

    /// Deletes uploads that are certain never to be committed. What it cannot delete, `maintain` will.
    pub(crate) async fn discard(&self, files: &[DataFile]) {
        let _left_for_maintain =
            self.delete_all(files.iter().map(|file| self.layout().data(&file.name)).collect()).await;
    }
}
