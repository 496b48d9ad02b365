//! Input as text: reading it ahead, and the chunks of JSON that it is cut into.

use std::io::{self, Read};
use std::ops::Range;

use crate::error::{Error, ErrorKind, Result};

pub const MAX_RECORD: usize = 16 << 20;
pub(super) const CHUNK_BYTES: usize = 512 << 10;

pub type ByteStream = Box<dyn Read + Send>;

pub fn too_large() -> Error {
    Error::new(ErrorKind::TooLarge, format!("a record is larger than {} MiB", MAX_RECORD >> 20))
}

pub(super) fn not_text() -> Error {
    Error::input("this is not text: it holds zero bytes")
        .with_hint("save it as UTF-8, or as UTF-16 with a byte-order mark")
}

pub fn unreadable(error: io::Error) -> Error {
    let error = match error.downcast::<Error>() {
        Ok(ours) => return ours,
        Err(other) => other,
    };
    match error.kind() {
        io::ErrorKind::FileTooLarge => {
            Error::new(ErrorKind::TooLarge, error.to_string()).with_hint("if it is genuine, decompress it first")
        }
        _ => Error::input(format!("cannot be read: {error}")).with_source(error),
    }
}

/// Joins parts into one stream. Each part is produced only when it is needed.
pub fn joined(parts: impl Iterator<Item = io::Result<Vec<u8>>> + Send + 'static) -> ByteStream {
    Box::new(Joined { parts, current: io::Cursor::default() })
}

struct Joined<I> {
    parts: I,
    current: io::Cursor<Vec<u8>>,
}

impl<I: Iterator<Item = io::Result<Vec<u8>>>> Read for Joined<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(part) = self.parts.next() else { return Ok(0) };
            self.current = io::Cursor::new(part?);
        }
        self.current.read(buffer)
    }
}

/// A failure to cut the input into records.
#[derive(Debug)]
pub struct Failure {
    /// `None` for the line after the last chunk.
    pub line: Option<u64>,
    pub error: Error,
}

impl Failure {
    pub(super) fn on_line(line: u64, error: Error) -> Self {
        Self { line: Some(line), error }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { line: None, error }
    }
}

/// Whether records have been appended before.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Novelty {
    #[default]
    New,
    /// Already stored. The records only count towards line numbers and the numbering of identical records.
    Seen,
    /// The start of a CSV row that an earlier append stored as if it were complete. The whole row follows.
    CutOff,
}

/// Whole records, as JSON.
#[derive(Debug, Default)]
pub struct TextChunk {
    pub bytes: Vec<u8>,
    /// The positions of the records. If empty, each line is a record, and line numbers continue from the last chunk.
    pub spans: Vec<Span>,
    pub novelty: Novelty,
}

#[derive(Debug)]
pub struct Span {
    pub line: u64,
    /// The record as the input has it.
    pub original: Range<usize>,
    /// The record as JSON, or why it has no such form.
    pub json: Result<Range<usize>, String>,
}

impl TextChunk {
    pub(crate) fn of_lines(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Visits each record's line number, original bytes and JSON, until `visit` fails.
    /// Returns the offset to add to the next chunk's line numbers: the line count, or zero if the chunk has spans.
    #[inline]
    pub fn records<'a, E>(
        &'a self,
        mut visit: impl FnMut(u64, &'a [u8], Result<&'a str>) -> Result<(), E>,
    ) -> Result<u64, E> {
        let whole = simdutf8::basic::from_utf8(&self.bytes).ok();
        let text = |range: Range<usize>| match whole {
            _ if range.len() > MAX_RECORD => Err(too_large()),
            Some(whole) => Ok(&whole[range]),
            None => simdutf8::basic::from_utf8(&self.bytes[range]).map_err(|_| Error::input("not valid UTF-8")),
        };
        for span in &self.spans {
            let json = span.json.clone().map_err(Error::input).and_then(text);
            visit(span.line, &self.bytes[span.original.clone()], json)?;
        }
        let (mut start, mut lines) = (0, 0);
        while self.spans.is_empty() && start < self.bytes.len() {
            let end = memchr::memchr(b'\n', &self.bytes[start..]).map_or(self.bytes.len(), |length| start + length);
            lines += 1;
            visit(lines, &self.bytes[start..end], text(start..end))?;
            start = end + 1;
        }
        Ok(lines)
    }
}

/// An input with bytes read ahead.
pub(super) struct Buffered {
    pub source: ByteStream,
    pub bytes: Vec<u8>,
    pub ended: bool,
}

impl Buffered {
    /// Reads up to `count` more bytes.
    pub(super) fn fill(&mut self, count: usize) -> Result<()> {
        self.bytes.reserve(count);
        let read = self.source.by_ref().take(count as u64).read_to_end(&mut self.bytes).map_err(unreadable)?;
        self.ended = read < count;
        Ok(())
    }
}
