//! Text helpers: decoding input, formatting and quoting for messages, and digests.

use std::borrow::Cow;
use std::io::Read;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::secret::without_passwords;

/// Converts UTF-16 with a byte-order mark to UTF-8, and strips any byte-order mark. Other bytes pass unchanged.
pub fn decoded(source: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Formats a count with its noun, such as "1 file" or "2,000 files".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Formats a duration to the second, such as "1h 30m".
pub fn lasting(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

/// The start of a user's value, quoted and escaped for a message, with URL passwords masked.
pub fn excerpt(text: &str) -> String {
    let text = without_passwords(&text[..text.floor_char_boundary(4096)]);
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Truncates the text to `characters`, adding an ellipsis if anything was cut.
pub fn shortened(text: &str, characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Shortens the text to about `bytes` by cutting out the middle. The end is kept because a traceback's cause is last.
pub fn without_middle(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let (start, end) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}…{}", &text[..start], &text[end..]).into()
}

/// A new id that sorts by its millisecond. `Uuid::now_v7` takes a lock, which a fork could leave locked for good.
pub fn ordered_id() -> uuid::Uuid {
    uuid::Uuid::new_v7(uuid::Timestamp::now(uuid::NoContext))
}

/// Escapes control characters and bidirectional overrides, so that the text is safe to print to a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// 128 bits of SHA-256 over a list of texts, in hex.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0xff]);
    }
    hex(&hasher.finalize()[..16])
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
