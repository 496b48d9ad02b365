//! A data file, and what the log records about it.

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::SecondsFormat;
use serde::Deserialize;
use serde_json::json;

use super::Table;
use super::action::{Add, Properties, checksum};
use super::layout::Layout;
use crate::error::Result;
use crate::time::{self, Day, Span, Timestamp};

const CHECKSUM_TAG: &str = "runlog.checksum";
const ORIGIN_TAG: &str = "runlog.origin";

/// A file's statistics. They hold only counts and times, so user text never reaches the log.
#[derive(Debug, Clone, Default)]
pub struct Stats {
    pub rows: u64,
    /// The time range of each time column that has a value.
    pub spans: BTreeMap<String, Span>,
    /// The number of NULLs in each column for which they were counted.
    pub nulls: BTreeMap<String, u64>,
}

/// An encoded file that has yet to be uploaded.
#[derive(Debug, Default)]
pub struct NewFile {
    pub bytes: Bytes,
    pub stats: Stats,
    /// Tags stored in the log, so that readers can choose files without opening them.
    pub tags: Vec<&'static str>,
    /// A number stored in the log, which says what the file was made from.
    pub origin: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct DataFile {
    /// The file's path, relative to the table.
    pub name: String,
    pub day: Option<Day>,
    pub stats: Stats,
    pub(super) add: Add,
}

/// Statistics as the log holds them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LoggedStats {
    num_records: u64,
    min_values: BTreeMap<String, serde_json::Value>,
    max_values: BTreeMap<String, serde_json::Value>,
    null_count: BTreeMap<String, u64>,
}

impl Stats {
    /// Extends the time range of `column` to include `times`.
    pub fn widen(&mut self, column: &str, times: impl IntoIterator<Item = Timestamp>) {
        if let Some(span) = Span::around(times) {
            self.spans.entry(column.to_owned()).and_modify(|known| *known = known.union(span)).or_insert(span);
        }
    }

    /// Parses a file's logged statistics. Other engines truncate the maximum to a millisecond, so it is widened unless
    /// runlog wrote the file.
    fn parse(json: &str, is_ours: bool) -> Self {
        let logged: LoggedStats = serde_json::from_str(json).unwrap_or_default();
        let as_time = |value: &serde_json::Value| time::parse(value.as_str()?, None).ok();
        let mut spans = BTreeMap::new();
        for (column, min) in logged.min_values {
            if let (Some(first), Some(last)) = (as_time(&min), logged.max_values.get(&column).and_then(as_time)) {
                spans.insert(column, Span { first, last: if is_ours { last } else { end_of_millisecond(last) } });
            }
        }
        Self { rows: logged.num_records, spans, nulls: logged.null_count }
    }

    /// Delta's time statistics are milliseconds, so the bounds are widened to them.
    fn to_json(&self) -> String {
        if self.spans.is_empty() {
            return json!({"numRecords": self.rows}).to_string();
        }
        let rounded_down = |time: Timestamp| time.to_datetime().to_rfc3339_opts(SecondsFormat::Millis, true);
        let (mut min, mut max) = (BTreeMap::new(), BTreeMap::new());
        for (column, span) in &self.spans {
            min.insert(column, rounded_down(span.first));
            max.insert(column, rounded_down(end_of_millisecond(span.last)));
        }
        json!({"numRecords": self.rows, "minValues": min, "maxValues": max, "nullCount": self.nulls}).to_string()
    }
}

fn end_of_millisecond(time: Timestamp) -> Timestamp {
    time + std::time::Duration::from_micros(999)
}

impl DataFile {
    pub fn written_at(&self) -> Timestamp {
        Timestamp::from_millis(self.add.modification_time)
    }

    pub(super) fn from_add(add: Add) -> Self {
        let is_ours = tag(&add, CHECKSUM_TAG).is_some();
        let stats = add.stats.as_deref().map(|json| Stats::parse(json, is_ours)).unwrap_or_default();
        let day = add.partition_values.values().flatten().next().and_then(|date| Day::parse(date));
        Self { name: decode_name(&add.path), day, stats, add }
    }

    /// A file that is in the folder but not in the log, so that only its name and size are known.
    pub(super) fn unlisted(name: &str, size: u64) -> Self {
        let add = Add { path: name.to_owned(), size, ..Add::default() };
        Self { name: name.to_owned(), day: Layout::day_of(name), stats: Stats::default(), add }
    }

    pub fn size(&self) -> u64 {
        self.add.size
    }

    /// The times in this column, if the log records them.
    pub fn span(&self, column: &str) -> Option<Span> {
        self.stats.spans.get(column).copied()
    }

    /// False only if the log says that the column is NULL in every row.
    pub fn may_have_values(&self, column: &str) -> bool {
        self.stats.rows == 0 || self.stats.nulls.get(column).is_none_or(|nulls| *nulls < self.stats.rows)
    }

    /// What [`NewFile::origin`] was.
    pub fn origin(&self) -> Option<i64> {
        tag(&self.add, ORIGIN_TAG)?.parse().ok()
    }

    pub fn has_tag(&self, name: &str) -> bool {
        tag(&self.add, name).is_some()
    }

    /// Whether the file has the tag, or was written by another engine, which would not have set it.
    pub fn has_tag_or_is_foreign(&self, name: &str) -> bool {
        self.has_tag(name) || !self.has_tag(CHECKSUM_TAG)
    }

    /// Describes how `bytes` differ from the committed file in size or checksum. `None` if they match.
    pub(super) fn damage(&self, bytes: &[u8]) -> Option<String> {
        if bytes.len() as u64 != self.size() {
            return Some(format!("it has {} bytes where the log records {}", bytes.len(), self.size()));
        }
        match tag(&self.add, CHECKSUM_TAG) {
            Some(recorded) if *recorded != checksum(bytes) => Some("its checksum does not match".to_owned()),
            _ => None,
        }
    }
}

fn tag<'a>(add: &'a Add, name: &str) -> Option<&'a String> {
    add.tags.as_ref()?.get(name)?.as_ref()
}

/// Paths in the log are URL-encoded.
pub(super) fn decode_name(path: &str) -> String {
    if path.contains('%')
        && let Ok(decoded) = object_store::path::Path::from_url_path(path)
    {
        return decoded.into();
    }
    path.to_owned()
}

impl Table {
    /// Stores a data file durably. No reader sees it until a commit adds it.
    pub async fn upload(&self, day: Option<Day>, file: NewFile) -> Result<DataFile> {
        let mut tags = Properties::from([(CHECKSUM_TAG.to_owned(), Some(checksum(&file.bytes)))]);
        tags.extend(file.tags.iter().map(|tag| ((*tag).to_owned(), Some("true".to_owned()))));
        tags.extend(file.origin.map(|origin| (ORIGIN_TAG.to_owned(), Some(origin.to_string()))));
        let partition = self.definition().partition.map(|column| (column.to_owned(), day.map(|day| day.to_string())));
        let add = Add {
            path: self.layout().new_file(day),
            partition_values: Properties::from_iter(partition),
            size: file.bytes.len() as u64,
            modification_time: self.now().millis(),
            data_change: true,
            stats: Some(file.stats.to_json()),
            tags: Some(tags),
        };
        self.store().put(&self.layout().data(&add.path), file.bytes).await?;
        Ok(DataFile::from_add(add))
    }

    /// Deletes uploads that will never be committed. Failures are ignored, because `maintain` deletes what is left.
    pub async fn discard(&self, files: &[DataFile]) {
        let _ = self.delete_all(files.iter().map(|file| self.layout().data(&file.name)).collect()).await;
    }
}
