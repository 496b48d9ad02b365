//! Changing the strings of a JSON text, and nothing else of it.

use std::borrow::Cow;

use super::{Scanner, quote};

/// Valid JSON with `change` applied to each string and key. Digits, and strings that do not change, stay as they were written.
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
