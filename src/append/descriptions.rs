//! Keeps a resource's description once for each change. Two transaction ids hold the latest one's hash and time.

use std::collections::HashMap;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use twox_hash::XxHash64;

use crate::error::Result;
use crate::event::catalogue::{DESCRIBED, PROJECT_DESCRIBED};
use crate::table::{Snapshot, TransactionId};
use crate::text::digest;

/// Those that one commit changes.
#[derive(Default)]
pub(super) struct Descriptions {
    changed: HashMap<String, TransactionId>,
}

impl Descriptions {
    /// The events without the descriptions that say nothing new.
    pub(super) fn only_changed(&mut self, events: &RecordBatch, snapshot: &Snapshot) -> Result<RecordBatch> {
        let [event_type, destination, id, attributes] =
            ["event_type", "destination_id", "resource_id", "attributes"].map(|name| events[name].as_string::<i32>());
        let times = events["occurred_at"].as_primitive::<TimestampMicrosecondType>();
        let mut keep = Vec::new();
        for row in 0..events.num_rows() {
            if ![DESCRIBED, PROJECT_DESCRIBED].contains(&event_type.value(row)) {
                keep.push(true);
                continue;
            }
            let destination = if destination.is_valid(row) { destination.value(row) } else { "" };
            let name = format!("described:{}", digest([destination, id.value(row)]));
            let time_name = format!("{name}:at");
            let (hash, at) = ((XxHash64::oneshot(0, attributes.value(row).as_bytes()) >> 1) as i64, times.value(row));
            let is_new = self.value(&name, snapshot)? != Some(hash);
            // An older one, from a backfill, is history. It must not be taken for the latest.
            if is_new && self.value(&time_name, snapshot)? <= Some(at) {
                for (name, value) in [(name, hash), (time_name, at)] {
                    let stored = snapshot.transaction_value(&name)?;
                    self.changed.insert(name.clone(), TransactionId::set(name, stored, value));
                }
            }
            keep.push(is_new);
        }
        Ok(arrow::compute::filter_record_batch(events, &BooleanArray::from(keep))?)
    }

    fn value(&self, name: &str, snapshot: &Snapshot) -> Result<Option<i64>> {
        Ok(self.changed.get(name).map(|change| change.value).or(snapshot.transaction_value(name)?))
    }

    pub(super) fn into_transaction_ids(self) -> impl Iterator<Item = TransactionId> {
        self.changed.into_values()
    }
}
