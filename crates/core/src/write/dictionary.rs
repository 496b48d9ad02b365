//! Finds the distinct values of a column of text.

use std::hash::BuildHasher;

use hashbrown::HashTable;

pub(super) struct Dictionary<'v> {
    /// The distinct values, in order of first use.
    pub words: Vec<&'v [u8]>,
    /// Each row's index into `words`.
    pub keys: Vec<Option<u32>>,
}

impl<'v> Dictionary<'v> {
    pub(super) fn of(values: &[Option<&'v [u8]>]) -> Self {
        struct DistinctValue {
            ends: Ends,
            key: u32,
        }
        let hasher = foldhash::fast::RandomState::default();
        let hash = |ends: Ends, word: &[u8]| {
            if word.len() <= 16 { hasher.hash_one((ends.first, ends.last)) } else { hasher.hash_one(word) }
        };
        let mut table: HashTable<DistinctValue> = HashTable::new();
        let mut words: Vec<&[u8]> = Vec::new();
        let mut key_of = |value: &'v [u8]| {
            let ends = Ends::of(value);
            let hashed = hash(ends, value);
            let is_same =
                |entry: &DistinctValue| entry.ends == ends && (value.len() <= 16 || words[entry.key as usize] == value);
            if let Some(entry) = table.find(hashed, is_same) {
                return entry.key;
            }
            let key = words.len() as u32;
            words.push(value);
            table.insert_unique(hashed, DistinctValue { ends, key }, |entry| {
                hash(entry.ends, words[entry.key as usize])
            });
            key
        };
        let keys = values.iter().map(|value| value.map(&mut key_of)).collect();
        Self { words, keys }
    }

    /// The row positions, grouped by value. Rows with the same value keep their order.
    pub(super) fn grouped_rows(&self) -> Vec<u32> {
        let group = |key: &Option<u32>| key.map_or(self.words.len(), |key| key as usize);
        let mut next = vec![0; self.words.len() + 1];
        for key in &self.keys {
            next[group(key)] += 1;
        }
        let mut start = 0;
        for count in &mut next {
            start += std::mem::replace(count, start);
        }
        let mut rows = vec![0; self.keys.len()];
        for (row, key) in self.keys.iter().enumerate() {
            rows[next[group(key)]] = row as u32;
            next[group(key)] += 1;
        }
        rows
    }
}

/// A value's two ends and its length. Up to 16 bytes, that is the whole value, so it need not be fetched to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ends {
    first: u64,
    last: u64,
    length: u32,
}

impl Ends {
    #[inline(always)]
    fn of(value: &[u8]) -> Self {
        let length = value.len() as u32;
        if let (Some(first), Some(last)) = (value.first_chunk(), value.last_chunk()) {
            Self { first: u64::from_le_bytes(*first), last: u64::from_le_bytes(*last), length }
        } else if let (Some(first), Some(last)) = (value.first_chunk(), value.last_chunk()) {
            Self { first: u32::from_le_bytes(*first).into(), last: u32::from_le_bytes(*last).into(), length }
        } else {
            Self { first: value.iter().fold(0, |bytes, byte| bytes << 8 | u64::from(*byte)), last: 0, length }
        }
    }
}
