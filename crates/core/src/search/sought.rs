//! Which row groups of a file can hold what a query looks for. No I/O.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ParquetMetaData;

use super::grams::{GRAM_LENGTHS, StoredFilter, hashes};
use super::index::FileIndex;
use super::text::{any_reading, fold};

/// Further grams of a long term would rule out no more.
const MAX_GRAMS: usize = 128;

/// The text that a row must hold for a condition to be true of it.
#[derive(Debug)]
pub enum Sought {
    Text(SoughtText),
    All(Vec<Sought>),
    Any(Vec<Sought>),
}

#[derive(Debug)]
pub struct SoughtText {
    column: String,
    /// The whole value, if the column must equal the text.
    value: Option<String>,
    folded: String,
    hashes: [Vec<usize>; GRAM_LENGTHS.len()],
}

impl Sought {
    /// The column must hold this text, in any letter case, as it stands or under JSON's escapes.
    pub fn text(column: &str, text: &str) -> Self {
        Self::Text(SoughtText::new(column, text))
    }

    /// The column must be this text.
    pub fn value(column: &str, text: &str) -> Self {
        Self::Text(SoughtText { value: Some(text.to_owned()), ..SoughtText::new(column, text) })
    }

    /// For rows in which `column` is filled in after they are read. Each of `filled` is a resource's id, and the value
    /// that its rows may get.
    pub fn or_filled_in(self, column: &str, filled: &[(&str, &str)]) -> Self {
        let each = |parts: Vec<Self>| parts.into_iter().map(|part| part.or_filled_in(column, filled)).collect();
        match self {
            Self::All(parts) => Self::All(each(parts)),
            Self::Any(parts) => Self::Any(each(parts)),
            Self::Text(text) if text.column == column => {
                let resources = filled.iter().filter(|(_, value)| text.is_in(value));
                let mut parts: Vec<Self> = resources.map(|(id, _)| Self::text("resource_id", id)).collect();
                parts.push(Self::Text(text));
                Self::Any(parts)
            }
            other => other,
        }
    }

    fn is_possible(&self, may_hold: &mut impl FnMut(&SoughtText) -> bool) -> bool {
        match self {
            Self::Text(text) => may_hold(text),
            Self::All(parts) => parts.iter().all(|part| part.is_possible(may_hold)),
            Self::Any(parts) => parts.iter().any(|part| part.is_possible(may_hold)),
        }
    }

    fn needs(&self, column: &str, kind: FilterKind) -> bool {
        match (self, kind) {
            (Self::All(parts) | Self::Any(parts), _) => parts.iter().any(|part| part.needs(column, kind)),
            (Self::Text(text), _) if text.column != column => false,
            (Self::Text(text), FilterKind::Values) => text.value.is_some(),
            (Self::Text(text), _) => text.grams().any(|(its, hashes)| its == kind && !hashes.is_empty()),
        }
    }
}

impl SoughtText {
    fn new(column: &str, text: &str) -> Self {
        let mut folded = String::new();
        fold(text, &mut folded);
        let hashes = GRAM_LENGTHS.map(|length| hashes(&folded, length).take(MAX_GRAMS).collect());
        Self { column: column.to_owned(), value: None, folded, hashes }
    }

    fn is_in(&self, value: &str) -> bool {
        any_reading(value, &mut |reading| {
            let mut folded = String::new();
            fold(reading, &mut folded);
            folded.contains(&self.folded)
        })
    }

    fn grams(&self) -> impl Iterator<Item = (FilterKind, &Vec<usize>)> {
        GRAM_LENGTHS.map(FilterKind::Grams).into_iter().zip(&self.hashes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FilterKind {
    /// Ours, of the grams of this length.
    Grams(usize),
    /// Parquet's own Bloom filter of whole values.
    Values,
}

/// A filter's row group, column and kind.
type FilterKey = (usize, usize, FilterKind);

/// A look into one file's filters: read [`Self::ranges`], and pass their bytes to [`Self::possible_row_groups`].
pub struct Probe<'a> {
    sought: &'a Sought,
    footer: &'a ParquetMetaData,
    folds_as_now: bool,
    /// Which filter each of `ranges` is.
    keys: Vec<FilterKey>,
    pub ranges: Vec<Range<u64>>,
}

impl<'a> Probe<'a> {
    pub fn new(sought: &'a Sought, footer: &'a ParquetMetaData, file_size: u64) -> Self {
        let (index, columns) = (FileIndex::of(footer), footer.file_metadata().schema_descr().columns());
        let ours =
            index.filters().map(|((group, column, length), at)| ((group, column, FilterKind::Grams(length)), at));
        // A tool that writes the rows again may copy the footer's list and not the filters.
        let (keys, ranges) = (ours.chain(bloom_filters(footer)))
            .filter(|(_, range)| !range.is_empty() && range.end <= file_size)
            .filter(|((_, column, kind), _)| columns.get(*column).is_some_and(|it| sought.needs(it.name(), *kind)))
            .unzip();
        Self { sought, footer, folds_as_now: index.folds_as_now(), keys, ranges }
    }

    /// The positions of the row groups that may match. A filter of ours that is missing or damaged rules nothing out.
    /// Parquet's Bloom filters have no checksum.
    pub fn possible_row_groups(&self, stored: &[Bytes]) -> Vec<usize> {
        let (mut grams, mut values) = (HashMap::new(), HashMap::new());
        for ((key @ (.., kind), range), bytes) in self.keys.iter().zip(&self.ranges).zip(stored) {
            match kind {
                FilterKind::Grams(_) => grams.extend(StoredFilter::checked(bytes, range.start).map(|it| (*key, it))),
                FilterKind::Values => values.extend(Sbbf::from_bytes(bytes).map(|it| (*key, it))),
            }
        }
        let columns = self.footer.file_metadata().schema_descr().columns();
        let may_hold = |group: usize, text: &SoughtText| {
            let Some(column) = columns.iter().position(|it| it.path().parts() == [&*text.column]) else { return true };
            let rows = self.footer.row_group(group);
            let nulls = rows.column(column).statistics().and_then(|statistics| statistics.null_count_opt());
            let may_have_grams = |(kind, hashes): (FilterKind, &Vec<usize>)| {
                grams.get(&(group, column, kind)).is_none_or(|filter| filter.may_hold_all(hashes))
            };
            let value = text.value.as_deref().zip(values.get(&(group, column, FilterKind::Values)));
            nulls != Some(rows.num_rows() as u64)
                && value.is_none_or(|(value, filter)| filter.check(value))
                && (!(text.folded.is_ascii() || self.folds_as_now) || text.grams().all(may_have_grams))
        };
        let groups = 0..self.footer.num_row_groups();
        groups.filter(|group| self.sought.is_possible(&mut |text| may_hold(*group, text))).collect()
    }
}

fn bloom_filters(footer: &ParquetMetaData) -> impl Iterator<Item = (FilterKey, Range<u64>)> {
    footer.row_groups().iter().enumerate().flat_map(|(group, rows)| {
        rows.columns().iter().enumerate().filter_map(move |(column, chunk)| {
            let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
            let size = u64::try_from(chunk.bloom_filter_length()?).ok()?;
            Some(((group, column, FilterKind::Values), start..start + size))
        })
    })
}
