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
pub(super) type Key = [u32; 4];

/// The key of each row that has an `event_id`.
pub(super) fn keys(batch: &RecordBatch) -> impl Iterator<Item = Option<Key>> {
    let column = |name| batch.column_by_name(name).expect("the batch has the identifying columns");
    let times = column("occurred_at").as_primitive::<TimestampMicrosecondType>();
    let (ids, destinations) = (column("event_id").as_string::<i32>(), column("destination_id").as_string::<i32>());
    (0..batch.num_rows()).map(move |row| {
        let id = ids.is_valid(row).then(|| ids.value(row))?;
        Some(key(times.value(row), id, destinations.is_valid(row).then(|| destinations.value(row))))
    })
}

/// A digest of a time, an id and whatever else tells the event from others.
pub(super) fn key<'a>(time: i64, id: &str, others: impl IntoIterator<Item = &'a str>) -> Key {
    let mut hasher = Sha256::new();
    hasher.update(time.to_le_bytes());
    hasher.update(id);
    for other in others {
        // No text holds this byte, so it cannot be moved from one part to the next.
        hasher.update([0xff]);
        hasher.update(other);
    }
    let digest = hasher.finalize();
    std::array::from_fn(|word| u32::from_le_bytes(digest[word * 4..][..4].try_into().expect("4 bytes")))
}

/// Each key, and which part of the append brought it.
#[derive(Debug, Clone)]
pub(super) struct Ids {
    shards: Vec<HashMap<Key, u32>>,
}

impl Ids {
    pub(super) fn new() -> Self {
        Self { shards: vec![HashMap::new(); SHARDS] }
    }

    /// Says whether the key is new.
    pub(super) fn insert(&mut self, key: Key, part: usize) -> bool {
        match self.shards[shard(key)].entry(key) {
            Entry::Occupied(_) => false,
            Entry::Vacant(vacant) => {
                vacant.insert(part as u32);
                true
            }
        }
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.shards[shard(key)].contains_key(&key)
    }

    /// Notes that the table has this key. If that is news, returns the part that brought it.
    pub(super) fn found_stored(&mut self, key: Key) -> Option<usize> {
        let part = std::mem::replace(self.shards[shard(key)].get_mut(&key)?, ALREADY_STORED);
        (part != ALREADY_STORED).then_some(part as usize)
    }

    pub(super) fn is_stored(&self, key: Key) -> bool {
        self.shards[shard(key)].get(&key) == Some(&ALREADY_STORED)
    }
}

fn shard(key: Key) -> usize {
    key[0] as usize % SHARDS
}
