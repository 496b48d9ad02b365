//! Rewrites the strings in a JSON text, leaving everything else as written.

use std::borrow::Cow;

use super::{Scanner, quote};

/// Applies `change` to each string and key of valid JSON. Numbers and unchanged strings stay as they were written.
pub fn map_strings<'a>(json: &'a str, change: impl Fn(&str) -> Cow<'_, str>) -> Cow<'a, str> {
    let (mut changed, mut copied, mut next) = (String::new(), 0, 0);
    while let Some(start) = json[next..].find('"').map(|offset| next + offset) {
        let mut scanner = Scanner::new(&json[start..]);
        let Ok(string) = scanner.value() else { break };
        next = start + scanner.offset();
        if let Cow::Owned(new) = change(&string.text()) {
            changed.extend([&json[copied..start], &quote(&new)]);
            copied = next;
        }
    }
    if changed.is_empty() { json.into() } else { (changed + &json[copied..]).into() }
}
