//! Encodes one Parquet column chunk: version 1 pages, plain or dictionary values.
//!
//! The `parquet` crate writes the headers and the footer. The values are
//! laid out here because its column writer needs each day's rows copied together first, and then
//! spends most of an append on statistics and on columns that are entirely NULL.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::Dictionary;
use super::hybrid::{pack, put_run, put_varint};

/// Pages of text are small so that a query for a few rows decompresses little.
const TEXT_PAGE_ROWS: usize = 4096;
const TEXT_PAGE_BYTES: usize = 1 << 20;
const NUMBER_PAGE_ROWS: usize = 32_768;
/// Longer values are left out of the statistics.
const MAX_STATISTIC: usize = 128;
const BLOOM_FALSE_POSITIVES: f64 = 0.02;

pub(super) enum Compressor {
    Zstd(zstd::bulk::Compressor<'static>),
    Snappy(Box<snap::raw::Encoder>),
}

impl Compressor {
    pub(super) fn zstd(level: i32) -> Result<Self> {
        let mut zstd = zstd::bulk::Compressor::new(level)?;
        // With a checksum in every page, a flipped bit is an error in any reader, never a wrong value.
        zstd.include_checksum(true)?;
        Ok(Self::Zstd(zstd))
    }

    pub(super) fn snappy() -> Self {
        Self::Snappy(Box::new(snap::raw::Encoder::new()))
    }

    fn compress(&mut self, page: &[u8]) -> Result<Bytes> {
        let compressed = match self {
            Self::Zstd(zstd) => zstd.compress(page)?,
            Self::Snappy(snappy) => snappy.compress_vec(page)?,
        };
        Ok(compressed.into())
    }

    fn name(&self) -> Compression {
        match self {
            Self::Zstd(_) => Compression::ZSTD(Default::default()),
            Self::Snappy(_) => Compression::SNAPPY,
        }
    }
}

/// A finished column chunk, ready to be added to a row group.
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
        self.same_level(rows, 0);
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

    pub(super) fn constant(mut self, value: i64, rows: usize) -> Result<Chunk> {
        self.page.extend_from_slice(&value.to_le_bytes());
        self.end_dictionary(1)?;
        self.same_level(rows, 1);
        self.page.push(1);
        put_run(&mut self.page, rows, &[0]);
        self.end_page(rows, Encoding::RLE_DICTIONARY)?;
        self.finish(Statistics::int64(Some(value), Some(value), None, Some(0), false), None)
    }

    /// Encodes text that seldom repeats. No minimum or maximum is recorded, because they would prune nothing.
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

    pub(super) fn dictionary_text(mut self, dictionary: Dictionary<'_>, with_bloom_filter: bool) -> Result<Chunk> {
        let Dictionary { words, keys } = dictionary;
        if words.is_empty() {
            return self.all_null(keys.len());
        }
        for word in &words {
            put_text(&mut self.page, word);
        }
        self.end_dictionary(words.len())?;

        let width = (usize::BITS - (words.len() - 1).leading_zeros()).max(1) as u8;
        for page in keys.chunks(NUMBER_PAGE_ROWS) {
            let mut present = Vec::with_capacity(self.begin_page(page));
            present.extend(page.iter().flatten());
            self.page.push(width);
            pack(&present, width, &mut self.page);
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
        let mut bitmap = Vec::new();
        put_varint(&mut bitmap, values.len().div_ceil(8) << 1 | 1);
        let header = bitmap.len();
        bitmap.extend(
            values
                .chunks(8)
                .map(|eight| eight.iter().rev().fold(0, |bits, value| bits << 1 | u8::from(value.is_some()))),
        );
        let present = bitmap[header..].iter().map(|bits| bits.count_ones() as usize).sum();
        if present == values.len() {
            self.same_level(present, 1);
        } else {
            self.levels(&bitmap);
        }
        self.nulls += values.len() - present;
        present
    }

    fn same_level(&mut self, rows: usize, level: u8) {
        let mut run = Vec::new();
        put_run(&mut run, rows, &[level]);
        self.levels(&run);
    }

    fn levels(&mut self, encoded: &[u8]) {
        self.page.clear();
        if self.column.max_def_level() > 0 {
            put_text(&mut self.page, encoded);
        }
    }

    fn end_dictionary(&mut self, values: usize) -> Result<()> {
        let buf = self.compressor.compress(&self.page)?;
        self.has_dictionary = true;
        let page = Page::DictionaryPage { buf, num_values: values as u32, encoding: Encoding::PLAIN, is_sorted: false };
        self.write(page).map(drop)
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

#[inline(always)]
fn put_text(page: &mut Vec<u8>, text: &[u8]) {
    page.extend_from_slice(&(text.len() as u32).to_le_bytes());
    page.extend_from_slice(text);
}
