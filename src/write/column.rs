//! Encodes one Parquet column chunk: version 1 pages, plain or dictionary values.
//!
//! The `parquet` crate writes the headers and the footer. The values are
//! laid out here because its column writer needs each day's rows copied together first, and then
//! spends most of an append on statistics and on columns that are entirely NULL.

use std::hash::BuildHasher;

use bytes::Bytes;
use hashbrown::HashTable;
use parquet::basic::{Compression, Encoding};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::compression::{Codec, CodecOptions, create_codec};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

/// Pages of text are small so that a query for a few rows decompresses little.
const TEXT_PAGE_ROWS: usize = 4096;
const TEXT_PAGE_BYTES: usize = 1 << 20;
const NUMBER_PAGE_ROWS: usize = 32_768;
/// Longer values are left out of the statistics.
const MAX_STATISTIC: usize = 128;
const BLOOM_FALSE_POSITIVES: f64 = 0.02;

pub(super) enum Compressor {
    Zstd(zstd::bulk::Compressor<'static>),
    Snappy(Box<dyn Codec>),
}

impl Compressor {
    pub(super) fn zstd(level: i32) -> Result<Self> {
        let mut zstd = zstd::bulk::Compressor::new(level)?;
        // With a checksum in every page, a flipped bit is an error in any reader, never a wrong value.
        zstd.include_checksum(true)?;
        Ok(Self::Zstd(zstd))
    }

    pub(super) fn snappy() -> Result<Self> {
        Ok(Self::Snappy(create_codec(Compression::SNAPPY, &CodecOptions::default())?.expect("snappy is a codec")))
    }

    fn compress(&mut self, page: &[u8]) -> Result<Bytes> {
        let mut compressed = Vec::new();
        match self {
            Self::Zstd(zstd) => compressed = zstd.compress(page)?,
            Self::Snappy(snappy) => snappy.compress(page, &mut compressed)?,
        }
        Ok(compressed.into())
    }

    fn name(&self) -> Compression {
        match self {
            Self::Zstd(_) => Compression::ZSTD(Default::default()),
            Self::Snappy(_) => Compression::SNAPPY,
        }
    }
}

/// A finished column chunk, ready to be spliced into a row group.
pub(super) type Chunk = (Bytes, ColumnCloseResult);

pub(super) struct ColumnEncoder<'a> {
    column: ColumnDescPtr,
    compressor: &'a mut Compressor,
    out: TrackedWrite<Vec<u8>>,
    index: OffsetIndexBuilder,
    page: Vec<u8>,
    first_data_page: Option<u64>,
    has_dictionary: bool,
    uncompressed: usize,
    rows: usize,
    nulls: usize,
}

impl<'a> ColumnEncoder<'a> {
    pub(super) fn new(column: ColumnDescPtr, compressor: &'a mut Compressor) -> Self {
        Self {
            column,
            compressor,
            out: TrackedWrite::new(Vec::new()),
            index: OffsetIndexBuilder::new(),
            page: Vec::new(),
            first_data_page: None,
            has_dictionary: false,
            uncompressed: 0,
            rows: 0,
            nulls: 0,
        }
    }

    pub(super) fn all_null(mut self, rows: usize) -> Result<Chunk> {
        self.levels(&run(rows, 0));
        self.nulls = rows;
        self.end_page(rows, Encoding::PLAIN)?;
        self.finish_text(None, None)
    }

    pub(super) fn numbers(mut self, values: &[Option<i64>]) -> Result<Chunk> {
        for page in values.chunks(NUMBER_PAGE_ROWS) {
            self.begin_page(page);
            for value in page.iter().flatten() {
                self.page.extend_from_slice(&value.to_le_bytes());
            }
            self.end_page(page.len(), Encoding::PLAIN)?;
        }
        let (min, max) = (values.iter().flatten().min().copied(), values.iter().flatten().max().copied());
        let statistics = Statistics::int64(min, max, None, Some(self.nulls as u64), false);
        self.finish(statistics, None)
    }

    /// For text that seldom repeats. It gets no minimum or maximum, which would prune nothing.
    pub(super) fn plain_text(mut self, mut values: &[Option<&[u8]>]) -> Result<Chunk> {
        while !values.is_empty() {
            let mut bytes = 0;
            let fits = |value: &&Option<&[u8]>| {
                let has_room = bytes < TEXT_PAGE_BYTES;
                bytes += value.map_or(0, <[u8]>::len);
                has_room
            };
            let (page, rest) = values.split_at(values.iter().take(TEXT_PAGE_ROWS).take_while(fits).count());
            self.begin_page(page);
            self.page.reserve(bytes + 4 * page.len());
            for value in page.iter().flatten() {
                put_text(&mut self.page, value);
            }
            self.end_page(page.len(), Encoding::PLAIN)?;
            values = rest;
        }
        self.finish_text(None, None)
    }

    /// `inspect` is shown the distinct values.
    pub(super) fn dictionary_text(
        mut self,
        values: &[Option<&[u8]>],
        with_bloom_filter: bool,
        inspect: impl FnOnce(&[&[u8]]),
    ) -> Result<Chunk> {
        let (words, keys) = intern(values);
        inspect(&words);
        if words.is_empty() {
            return self.all_null(values.len());
        }
        for word in &words {
            put_text(&mut self.page, word);
        }
        let buf = self.compressor.compress(&self.page)?;
        self.write(Page::DictionaryPage {
            buf,
            num_values: words.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        self.has_dictionary = true;

        let width = (usize::BITS - (words.len() - 1).leading_zeros()).max(1) as u8;
        let mut keys = &keys[..];
        for page in values.chunks(NUMBER_PAGE_ROWS) {
            let present = keys.split_off(..self.begin_page(page)).expect("each value has a key");
            self.page.push(width);
            pack(present, width, &mut self.page);
            self.end_page(page.len(), Encoding::RLE_DICTIONARY)?;
        }

        let mut bloom =
            with_bloom_filter.then(|| Sbbf::new_with_ndv_fpp(words.len() as u64, BLOOM_FALSE_POSITIVES)).transpose()?;
        if let Some(bloom) = &mut bloom {
            for word in &words {
                bloom.insert(*word);
            }
        }
        let range = words.iter().copied().min().zip(words.iter().copied().max());
        self.finish_text(range.filter(|(min, max)| min.len().max(max.len()) <= MAX_STATISTIC), bloom)
    }

    /// Starts a data page with the rows' definition levels, and returns how many rows have a value.
    fn begin_page<T>(&mut self, values: &[Option<T>]) -> usize {
        let mut bitmap = varint(values.len().div_ceil(8) << 1 | 1);
        let header = bitmap.len();
        bitmap.extend(
            values
                .chunks(8)
                .map(|eight| eight.iter().rev().fold(0, |bits, value| bits << 1 | u8::from(value.is_some()))),
        );
        let present = bitmap[header..].iter().map(|bits| bits.count_ones() as usize).sum();
        self.levels(&if present == values.len() { run(present, 1) } else { bitmap });
        self.nulls += values.len() - present;
        present
    }

    fn levels(&mut self, encoded: &[u8]) {
        self.page.clear();
        if self.column.max_def_level() > 0 {
            put_text(&mut self.page, encoded);
        }
    }

    fn end_page(&mut self, rows: usize, encoding: Encoding) -> Result<()> {
        let (offset, size) = {
            let buf = self.compressor.compress(&self.page)?;
            self.write(Page::DataPage {
                buf,
                num_values: rows as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?
        };
        self.first_data_page.get_or_insert(offset);
        self.index.append_row_count(rows as i64);
        self.index.append_offset_and_size(offset as i64, size as i32);
        self.rows += rows;
        Ok(())
    }

    /// Writes the compressed form of `self.page`, and returns its offset and size.
    fn write(&mut self, page: Page) -> Result<(u64, usize)> {
        let written =
            SerializedPageWriter::new(&mut self.out).write_page(CompressedPage::new(page, self.page.len()))?;
        self.uncompressed += written.uncompressed_size;
        Ok((written.offset, written.compressed_size))
    }

    fn finish_text(self, range: Option<(&[u8], &[u8])>, bloom_filter: Option<Sbbf>) -> Result<Chunk> {
        let (min, max) = range.map(|(min, max)| (min.to_vec().into(), max.to_vec().into())).unzip();
        let statistics = Statistics::byte_array(min, max, None, Some(self.nulls as u64), false);
        self.finish(statistics, bloom_filter)
    }

    fn finish(self, statistics: Statistics, bloom_filter: Option<Sbbf>) -> Result<Chunk> {
        let bytes = Bytes::from(self.out.into_inner()?);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        encodings.extend(self.has_dictionary.then_some(Encoding::RLE_DICTIONARY));
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.compressor.name())
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed as i64)
            .set_dictionary_page_offset(self.has_dictionary.then_some(0))
            .set_data_page_offset(self.first_data_page.unwrap_or(0) as i64)
            .set_statistics(statistics)
            .build()?;
        let result = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.rows as u64,
            metadata,
            bloom_filter,
            column_index: None,
            offset_index: Some(self.index.build()),
        };
        Ok((bytes, result))
    }
}

/// The distinct values in order of first use, and the position among them of each value that is not NULL.
fn intern<'v>(values: &[Option<&'v [u8]>]) -> (Vec<&'v [u8]>, Vec<u32>) {
    struct Entry {
        ends: Ends,
        key: u32,
    }
    let hasher = foldhash::fast::RandomState::default();
    let hash = |ends: Ends, word: &[u8]| {
        if word.len() <= 16 { hasher.hash_one((ends.first, ends.last)) } else { hasher.hash_one(word) }
    };
    let mut table: HashTable<Entry> = HashTable::new();
    let mut words: Vec<&[u8]> = Vec::new();
    let mut keys = Vec::with_capacity(values.len());
    for &value in values.iter().flatten() {
        let ends = Ends::of(value);
        let hashed = hash(ends, value);
        let is_same = |entry: &Entry| entry.ends == ends && (value.len() <= 16 || words[entry.key as usize] == value);
        if let Some(entry) = table.find(hashed, is_same) {
            keys.push(entry.key);
        } else {
            let key = words.len() as u32;
            words.push(value);
            table.insert_unique(hashed, Entry { ends, key }, |entry| hash(entry.ends, words[entry.key as usize]));
            keys.push(key);
        }
    }
    (words, keys)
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

#[inline(always)]
fn put_text(page: &mut Vec<u8>, text: &[u8]) {
    page.extend_from_slice(&(text.len() as u32).to_le_bytes());
    page.extend_from_slice(text);
}

/// Appends dictionary keys in Parquet's hybrid encoding: whole blocks of one key as runs, the rest bit-packed.
fn pack(keys: &[u32], width: u8, page: &mut Vec<u8>) {
    struct Block {
        /// The key, if the block has only one.
        constant: Option<u32>,
        length: usize,
    }
    let describe = |keys: &[u32]| Block {
        constant: keys.iter().all(|key| *key == keys[0]).then_some(keys[0]),
        length: keys.len(),
    };
    let blocks: Vec<Block> = keys.chunks(32).map(describe).collect();
    let mut keys = keys;
    for alike in blocks.chunk_by(|a, b| a.constant == b.constant) {
        let length: usize = alike.iter().map(|block| block.length).sum();
        let these = keys.split_off(..length).expect("the blocks cover the keys");
        if let Some(key) = alike[0].constant {
            page.extend(varint(these.len() << 1));
            page.extend(&key.to_le_bytes()[..usize::from(width).div_ceil(8)]);
            continue;
        }
        page.extend(varint(these.len().div_ceil(8) << 1 | 1));
        let end = page.len() + these.len().div_ceil(8) * usize::from(width);
        let (mut bits, mut filled) = (0u64, 0);
        for &key in these {
            bits |= u64::from(key) << filled;
            filled += width;
            if filled >= 32 {
                page.extend_from_slice(&(bits as u32).to_le_bytes());
                bits >>= 32;
                filled -= 32;
            }
        }
        page.extend_from_slice(&bits.to_le_bytes());
        page.resize(end, 0);
    }
}

/// One level repeated, in Parquet's hybrid run-length encoding.
fn run(count: usize, level: u8) -> Vec<u8> {
    let mut encoded = varint(count << 1);
    encoded.push(level);
    encoded
}

fn varint(value: usize) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::encode_varint(value as u64, &mut encoded);
    encoded
}
