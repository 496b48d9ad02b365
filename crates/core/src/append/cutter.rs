//! Cuts a stream of bytes at line ends. No I/O.

use crate::ingest::MAX_RECORD;

/// How much of an oversized line is kept.
const EXCERPT: usize = 4096;

#[derive(Debug)]
pub(super) enum Cut {
    Lines(Vec<u8>),
    /// The start of a line that is too long.
    Oversized(Vec<u8>),
}

#[derive(Debug, Default)]
pub(super) struct LineCutter {
    partial: Vec<u8>,
    is_oversized: bool,
}

impl LineCutter {
    /// Returns the lines that these bytes complete.
    pub(super) fn feed(&mut self, mut bytes: &[u8]) -> Vec<Cut> {
        let mut cuts = Vec::new();
        // Truncating a file that a program goes on writing leaves zeros where its old lines were.
        if self.partial.is_empty() && !self.is_oversized {
            bytes = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
        }
        let first_end = memchr::memchr(b'\n', bytes);
        if self.is_oversized || self.partial.len() + first_end.unwrap_or(bytes.len()) > MAX_RECORD {
            self.is_oversized = first_end.is_none();
            self.partial.truncate(EXCERPT);
            if first_end.is_some() {
                cuts.push(Cut::Oversized(std::mem::take(&mut self.partial)));
            }
            bytes = &bytes[first_end.map_or(bytes.len(), |end| end + 1)..];
        }
        let (whole, rest) = bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        if !whole.is_empty() {
            self.partial.extend_from_slice(whole);
            cuts.push(Cut::Lines(std::mem::take(&mut self.partial)));
        }
        self.partial.extend_from_slice(rest);
        cuts
    }

    /// The last line of an input that has ended without a line ending.
    pub(super) fn finish(&mut self) -> Option<Cut> {
        let line = std::mem::take(&mut self.partial);
        if std::mem::take(&mut self.is_oversized) {
            return Some(Cut::Oversized(line));
        }
        (!line.is_empty()).then_some(Cut::Lines(line))
    }
}
