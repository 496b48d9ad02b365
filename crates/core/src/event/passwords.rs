//! Masks the passwords of URLs in batches of events.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use itertools::Itertools;

use super::schema::{ID_COLUMNS, JSON_COLUMNS};
use crate::json::map_strings;
use crate::secret::{suspect_urls, without_passwords};

/// Masks URL passwords in every `Utf8` column except [`ID_COLUMNS`].
pub(crate) fn mask_passwords(events: &RecordBatch) -> RecordBatch {
    let mut columns = events.columns().to_vec();
    for (field, column) in events.schema_ref().fields().iter().zip(&mut columns) {
        let name = field.name().as_str();
        let texts = column.as_string_opt::<i32>().filter(|_| !ID_COLUMNS.contains(&name));
        if let Some(masked) = texts.and_then(|texts| masked(texts, JSON_COLUMNS.contains(&name))) {
            *column = masked;
        }
    }
    RecordBatch::try_new(events.schema(), columns).expect("the columns keep their types and lengths")
}

/// The masked column, or `None` if no value changes. All values are searched as one buffer, so a column without a URL
/// costs little.
fn masked(texts: &StringArray, is_json: bool) -> Option<ArrayRef> {
    let offsets = texts.value_offsets();
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let row_of = |at: usize| offsets.partition_point(|offset| (*offset as usize) < start + at) - 1;
    let mut changed = BTreeMap::new();
    for row in suspect_urls(&texts.value_data()[start..end]).map(row_of).dedup() {
        let text = texts.value(row);
        if let Cow::Owned(masked) = if is_json { map_strings(text, without_passwords) } else { without_passwords(text) }
        {
            changed.insert(row, masked);
        }
    }
    if changed.is_empty() {
        return None;
    }
    let values =
        texts.iter().enumerate().map(|(row, text)| text.map(|text| changed.get(&row).map_or(text, String::as_str)));
    Some(Arc::new(values.collect::<StringArray>()))
}
