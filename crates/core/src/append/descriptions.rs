//! Stores a resource's description only when it differs from the latest one stored for its environment.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::error::Result;
use crate::event::ENVIRONMENT;
use crate::event::catalogue::{DESCRIBED, PROJECT_DESCRIBED};
use crate::json::Value;
use crate::table::{DataFile, Snapshot, Table, layout, retry_on_conflict};
use crate::task::blocking;
use crate::text::digest;
use crate::time::{Span, Timestamp};
use crate::write::DESCRIPTIONS_TAG;

const COLUMNS: [&str; 6] = ["occurred_at", "event_type", "destination_id", "resource_id", "attributes", "extra"];
/// Starts the stored index. Change it with the way that a [`Description`] is hashed, so that other indexes are ignored.
const INDEX_FORMAT: u64 = u64::MAX - 2;
/// The minimum cost of fetching a file, in bytes.
const REQUEST_BYTES: u64 = 1 << 20;
/// The index is used only when fetching the files would cost more than this. Below it, the index's own requests cost
/// more than they save.
const UNINDEXED_BYTES: u64 = 4 * REQUEST_BYTES;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Description {
    /// A hash of the destination, the resource's id and the environment.
    resource: u64,
    at: i64,
    content: u64,
}

/// The descriptions in each data file, by its name. A file never changes, so an entry cannot go out of date.
type Index = BTreeMap<String, Vec<Description>>;

/// The latest description of each resource, updated while one commit is staged.
#[derive(Default)]
pub(super) struct Descriptions {
    /// Read when the first description arrives.
    latest: Option<HashMap<u64, Description>>,
}

impl Descriptions {
    /// Returns the events without the unchanged descriptions.
    pub(super) async fn only_changed(
        &mut self,
        events: &RecordBatch,
        table: &Table,
        snapshot: &Arc<Snapshot>,
    ) -> Result<RecordBatch> {
        let latest = match &mut self.latest {
            Some(latest) => latest,
            unread => {
                let mut pinned = Some(snapshot.clone());
                unread.insert(retry_on_conflict("reading descriptions", || try_read(table, pinned.take())).await?)
            }
        };
        let mut is_new = |description: Description| {
            let differs = latest.get(&description.resource).is_none_or(|known| known.content != description.content);
            if differs {
                keep_if_latest(latest, description);
            }
            differs
        };
        let keep: Vec<bool> = descriptions_in(events).map(|row| row.is_none_or(&mut is_new)).collect();
        Ok(arrow::compute::filter_record_batch(events, &BooleanArray::from(keep))?)
    }
}

/// An older description, such as one from a backfill, does not replace the latest.
fn keep_if_latest(latest: &mut HashMap<u64, Description>, description: Description) {
    if latest.get(&description.resource).is_none_or(|known| known.at <= description.at) {
        latest.insert(description.resource, description);
    }
}

/// For each row, its description if it is one.
fn descriptions_in(events: &RecordBatch) -> impl Iterator<Item = Option<Description>> {
    let times = events["occurred_at"].as_primitive::<TimestampMicrosecondType>();
    let text = move |column: &str, row: usize| {
        let texts = events[column].as_string::<i32>();
        if texts.is_valid(row) { texts.value(row) } else { "" }
    };
    let event_types = events["event_type"].as_string::<i32>().iter().enumerate();
    event_types.map(move |(row, event_type)| {
        matches!(event_type, Some(DESCRIBED | PROJECT_DESCRIBED)).then(|| {
            let (attributes, extra) = (text("attributes", row), text("extra", row));
            let resource = digest([text("destination_id", row), text("resource_id", row), &environment_in(attributes)]);
            Description {
                resource: u64::from_str_radix(&resource[..16], 16).expect("a digest is in hex"),
                at: times.value(row),
                content: XxHash64::oneshot(XxHash64::oneshot(0, extra.as_bytes()), attributes.as_bytes()),
            }
        })
    })
}

/// Empty for production, under any of its names.
fn environment_in(attributes: &str) -> Cow<'_, str> {
    let named = Value::parse(attributes).ok().and_then(|attributes| attributes.get(ENVIRONMENT)).map(Value::text);
    named
        .filter(|name| !["prod", "production"].iter().any(|alias| name.eq_ignore_ascii_case(alias)))
        .unwrap_or_default()
}

/// The files that may hold a resource's latest description.
fn candidates(snapshot: &Snapshot) -> Result<Vec<Arc<DataFile>>> {
    // A file can hold descriptions without the tag. `described:` ids then give the time of each latest description.
    let recorded = snapshot.transactions_starting("described:")?.filter(|(name, _)| name.ends_with(":at"));
    let times: BTreeSet<Timestamp> = recorded.map(|(_, at)| Timestamp::from_micros(at)).collect();
    let has_time = |span: Span| times.range(span.first..).next().is_some_and(|time| *time <= span.last);
    let may_hold = |file: &DataFile| file.has_tag(DESCRIPTIONS_TAG) || file.span("occurred_at").is_some_and(has_time);
    Ok(snapshot.files().filter(|file| may_hold(file)).cloned().collect())
}

fn cost(files: &[Arc<DataFile>]) -> u64 {
    files.iter().map(|file| file.size().max(REQUEST_BYTES)).sum()
}

/// Reads the latest description of each resource. Returns `None` if another process replaced one of the files.
async fn try_read(table: &Table, snapshot: Option<Arc<Snapshot>>) -> Result<Option<HashMap<u64, Description>>> {
    let snapshot = match snapshot {
        Some(snapshot) => snapshot,
        None => table.latest().await?,
    };
    let (mut files, mut index) = (candidates(&snapshot)?, Index::new());
    if cost(&files) > UNINDEXED_BYTES {
        let stored = table.store().get_if_present(&layout::descriptions_index()).await?;
        if let Some(Ok((INDEX_FORMAT, cached))) = stored.map(|bytes| postcard::from_bytes::<(u64, Index)>(&bytes)) {
            index = cached;
        }
        index.retain(|name, _| snapshot.is_live(name));
        files.retain(|file| !index.contains_key(&file.name));
    }
    for file in &files {
        let batches = match table.fetch(file).await {
            Ok(fetched) => fetched.batches(Some(&COLUMNS))?,
            Err(error) if table.was_replaced(&error, std::slice::from_ref(file)).await? => return Ok(None),
            Err(error) => return Err(error),
        };
        let read = move || -> Result<Vec<Description>> {
            let mut found = Vec::new();
            for batch in batches {
                found.extend(descriptions_in(&batch?).flatten());
            }
            Ok(found)
        };
        index.insert(file.name.clone(), blocking(read).await?);
    }
    if cost(&files) > UNINDEXED_BYTES {
        let bytes = postcard::to_allocvec(&(INDEX_FORMAT, &index)).expect("numbers and names can be encoded");
        // The index is only a cache, so a failed write is ignored.
        let _ = table.store().put(&layout::descriptions_index(), bytes.into()).await;
    }
    let mut latest = HashMap::new();
    for description in index.into_values().flatten() {
        keep_if_latest(&mut latest, description);
    }
    Ok(Some(latest))
}
