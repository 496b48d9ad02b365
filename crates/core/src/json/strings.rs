//! Reads or rewrites the strings in a JSON text, without building its tree.

use std::borrow::Cow;

use super::{Scanner, Value, quote};

/// Each string and key of valid JSON, with its position.
pub(crate) fn strings(json: &str) -> impl Iterator<Item = (usize, Value<'_>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next + json[next..].find('"')?;
        let string = Scanner::new(&json[start..]).value().ok()?;
        next = start + string.raw().len();
        Some((start, string))
    })
}

/// Applies `change` to each string and key of valid JSON. Numbers and unchanged strings stay as they were written.
pub fn map_strings<'a>(json: &'a str, change: impl Fn(&str) -> Cow<'_, str>) -> Cow<'a, str> {
    let (mut changed, mut copied) = (String::new(), 0);
    for (start, string) in strings(json) {
        if let Cow::Owned(new) = change(&string.text()) {
            changed.extend([&json[copied..start], &quote(&new)]);
            copied = start + string.raw().len();
        }
    }
    if changed.is_empty() { json.into() } else { (changed + &json[copied..]).into() }
}
