//! Builds the filters of a row group within their share of its size, and lists them in the file's footer.

use std::ops::Range;

use parquet::file::metadata::{KeyValue, ParquetMetaData};
use serde::{Deserialize, Serialize};

use super::grams::{GRAM_LENGTHS, GramFilter, hashes};
use super::text::{any_reading, fold};

/// A change to the grams, their hash or the readings of a text needs a new key.
const FOOTER_KEY: &str = "runlog.text_index.1";
/// The index takes at most this share of its row group's size.
const SHARE: usize = 10;
/// About what a filter's entry in the footer takes.
const ENTRY_BYTES: usize = 24;
/// A smaller row group is read about as fast as its index would be.
const MIN_GROUP_BYTES: usize = 16 << 10;

/// The filters of one row group, while it is being written.
#[derive(Default)]
pub(crate) struct GroupIndex {
    filters: Vec<ColumnFilter>,
}

struct ColumnFilter {
    column: usize,
    gram_length: usize,
    filter: GramFilter,
}

impl GroupIndex {
    /// Takes every distinct value of the column, at least once.
    pub(crate) fn add_column<'a>(&mut self, column: usize, values: impl Iterator<Item = &'a [u8]> + Clone) {
        let bytes = values.clone().map(<[u8]>::len).sum();
        let mut filters = GRAM_LENGTHS.map(|_| GramFilter::for_text_of(bytes));
        let mut folded = String::new();
        for value in values {
            let text = simdutf8::basic::from_utf8(value).expect("it comes from an array of strings");
            any_reading(text, &mut |reading| {
                fold(reading, &mut folded);
                for (filter, length) in filters.iter_mut().zip(GRAM_LENGTHS) {
                    filter.add(hashes(&folded, length));
                }
                false
            });
        }
        for (mut filter, gram_length) in filters.into_iter().zip(GRAM_LENGTHS) {
            filter.shrink_to_fit();
            self.filters.push(ColumnFilter { column, gram_length, filter });
        }
    }

    /// Halves the largest filter until all fit, and drops those that this makes useless.
    fn fit(&mut self, budget: usize) {
        let size = |entry: &ColumnFilter| entry.filter.stored_bytes() + ENTRY_BYTES;
        while self.filters.iter().map(size).sum::<usize>() > budget {
            self.filters.sort_by_key(size);
            if self.filters.last_mut().is_some_and(|last| !last.filter.halve() || last.filter.is_saturated()) {
                self.filters.pop();
            }
        }
    }
}

/// Where a file's filters are.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FileIndex {
    /// The version of Unicode by which letters were folded.
    unicode: (u8, u8, u8),
    /// Each filter's row group, column, gram length, first byte and size.
    filters: Vec<(usize, usize, usize, u64, u32)>,
}

impl FileIndex {
    /// Lists the filters of a row group of `group_bytes`, and returns the bytes to write at `offset`.
    pub(crate) fn add(&mut self, group: usize, mut index: GroupIndex, group_bytes: usize, offset: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        if group_bytes < MIN_GROUP_BYTES {
            return bytes;
        }
        index.fit(group_bytes / SHARE);
        index.filters.sort_by_key(|entry| (entry.column, entry.gram_length));
        for ColumnFilter { column, gram_length, filter } in index.filters {
            let start = offset + bytes.len() as u64;
            self.filters.push((group, column, gram_length, start, filter.stored_bytes() as u32));
            bytes.extend(filter.into_stored(start));
        }
        bytes
    }

    pub(crate) fn into_footer_entry(self) -> Option<KeyValue> {
        let index = Self { unicode: char::UNICODE_VERSION, ..self };
        let json = || serde_json::to_string(&index).expect("it holds only numbers");
        (!index.filters.is_empty()).then(|| KeyValue::new(FOOTER_KEY.to_owned(), json()))
    }

    /// A file with no index, or with one that cannot be read, has no filters.
    pub(super) fn of(footer: &ParquetMetaData) -> Self {
        let entries = footer.file_metadata().key_value_metadata().into_iter().flatten();
        let json = entries.filter(|entry| entry.key == FOOTER_KEY).find_map(|entry| entry.value.as_deref());
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Whether letters beyond ASCII were folded as they are now. A new version of Unicode can add capitals.
    pub(super) fn folds_as_now(&self) -> bool {
        self.unicode == char::UNICODE_VERSION
    }

    /// Each filter's row group, column and gram length, and its bytes in the file.
    pub(super) fn filters(&self) -> impl Iterator<Item = ((usize, usize, usize), Range<u64>)> {
        self.filters.iter().map(|&(group, column, length, start, size)| {
            ((group, column, length), start..start.saturating_add(size.into()))
        })
    }
}
