//! The identities of the events in one append.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use sha2::{Digest, Sha256};

/// The columns that identify an event.
pub(super) const COLUMNS: [&str; 3] = ["occurred_at", "event_id", "destination_id"];

/// Shards grow one at a time, so the peak stays under 50 bytes for each id.
const SHARDS: usize = 64;
const ALREADY_STORED: u32 = u32::MAX;

/// 128 bits of a SHA-256 digest. A faster hash would let one tenant craft an id that hides another's event.
pub(super) type EventKey = [u32; 4];

/// The key of each row that has an `event_id`.
pub(super) fn keys(batch: &RecordBatch) -> impl Iterator<Item = Option<EventKey>> {
    let column = |name| batch.column_by_name(name).expect("the batch has the identifying columns");
    let times = column("occurred_at").as_primitive::<TimestampMicrosecondType>();
    let (ids, destinations) = (column("event_id").as_string::<i32>(), column("destination_id").as_string::<i32>());
    (0..batch.num_rows()).map(move |row| {
        let id = ids.is_valid(row).then(|| ids.value(row))?;
        Some(key(times.value(row), id, destinations.is_valid(row).then(|| destinations.value(row))))
    })
}

/// A digest of a time, an id and any other values that distinguish the event.
pub(super) fn key<'a>(time: i64, id: &str, others: impl IntoIterator<Item = &'a str>) -> EventKey {
    let mut hasher = Sha256::new();
    hasher.update(time.to_le_bytes());
    hasher.update(id);
    for other in others {
        // UTF-8 never contains this byte, so it separates the parts unambiguously.
        hasher.update([0xff]);
        hasher.update(other);
    }
    let digest = hasher.finalize();
    std::array::from_fn(|word| u32::from_le_bytes(digest[word * 4..][..4].try_into().expect("4 bytes")))
}

/// The keys of an append's events, each with the part of the append that it came from.
#[derive(Debug, Clone)]
pub(super) struct Ids {
    shards: Vec<HashMap<EventKey, u32>>,
}

impl Ids {
    pub(super) fn new() -> Self {
        Self { shards: vec![HashMap::new(); SHARDS] }
    }

    /// Adds the key if it is new, and returns whether it was.
    pub(super) fn insert(&mut self, key: EventKey, part: usize) -> bool {
        match self.shards[shard(key)].entry(key) {
            Entry::Occupied(_) => false,
            Entry::Vacant(vacant) => {
                vacant.insert(part as u32);
                true
            }
        }
    }

    pub(super) fn contains(&self, key: EventKey) -> bool {
        self.shards[shard(key)].contains_key(&key)
    }

    /// Marks the key as already stored. The first time, returns the part of the append that it came from.
    pub(super) fn found_stored(&mut self, key: EventKey) -> Option<usize> {
        let part = std::mem::replace(self.shards[shard(key)].get_mut(&key)?, ALREADY_STORED);
        (part != ALREADY_STORED).then_some(part as usize)
    }

    pub(super) fn is_stored(&self, key: EventKey) -> bool {
        self.shards[shard(key)].get(&key) == Some(&ALREADY_STORED)
    }
}

fn shard(key: EventKey) -> usize {
    key[0] as usize % SHARDS
}
