//! Recognises an input's compression and container, and cuts it into chunks of whole records.

use std::io::{self, Cursor, Read, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::csv::Csv;
use super::documents::{Documents, Found};
use super::tabular::ParquetRows;
use crate::error::{Error, ErrorKind, Result};
use crate::json::Value;

pub(crate) const MAX_RECORD: usize = 16 << 20;
pub(super) const CHUNK_BYTES: usize = 512 << 10;
/// How much of the start is looked at to tell the container.
const SNIFF_BYTES: u64 = 64 << 10;
/// Past this much output, data that expands more than `MAX_EXPANSION` times is refused. Logs expand 5 to 50 times.
const EXPANSION_GRACE: u64 = 64 << 20;
const MAX_EXPANSION: u64 = 250;

pub(crate) type Bytes = Box<dyn Read + Send>;

pub(crate) fn too_large() -> Error {
    Error::new(ErrorKind::TooLarge, format!("a record is larger than {} MiB", MAX_RECORD >> 20))
}

/// Whole records, ready to be parsed apart from the rest.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    /// Where the records are. With none, each line is one, and lines count on from the chunk before.
    pub spans: Vec<Span>,
}

#[derive(Debug)]
pub(crate) struct Span {
    pub line: u64,
    /// The record as the input has it.
    pub original: Range<usize>,
    /// The record as JSON, or why it has no such form.
    pub json: Result<Range<usize>, String>,
}

impl Chunk {
    /// Hands over each record's line, original bytes and JSON, until `visit` fails.
    /// Returns how far the next chunk's line numbers are offset: by our lines, unless they are spans.
    #[inline]
    pub(crate) fn records<'a, E>(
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
            visit(
                span.line,
                &self.bytes[span.original.clone()],
                span.json.clone().map_err(Error::input).and_then(text),
            )?;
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
    source: Bytes,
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

enum Format {
    Lines(Buffered),
    Documents(Buffered, Documents),
    Csv(Box<Csv>),
    Parquet(ParquetRows),
}

pub(crate) struct Container {
    format: Format,
    chunk_bytes: usize,
}

/// A failure to cut the input, with its line if the container counts lines itself.
pub(crate) type Failure = (Option<u64>, Error);

impl Container {
    /// `is_header` tells a CSV header from the title rows above it.
    pub(crate) fn open(source: Bytes, is_header: &dyn Fn(&[String]) -> bool) -> Result<Self> {
        let (magic, mut source) = peek(decompressed(source)?)?;
        if magic == *b"PAR1" {
            // Parquet is read from its end.
            let mut file = tempfile::tempfile().map_err(unreadable)?;
            io::copy(&mut source, &mut file).and_then(|_| file.rewind()).map_err(unreadable)?;
            return Ok(Self { format: Format::Parquet(ParquetRows::open(file)?), chunk_bytes: CHUNK_BYTES });
        }
        if magic == *b"PK\x03\x04" {
            return Err(Error::input("this is a zip archive or a spreadsheet workbook")
                .with_hint("unpack it, or save it as CSV"));
        }
        let mut input = Buffered { source: Box::new(decoded(source)), bytes: Vec::new(), ended: false };
        input.fill(SNIFF_BYTES as usize)?;
        let format = match sniff(&input.bytes) {
            Shape::Lines => Format::Lines(input),
            Shape::Documents => Format::Documents(input, Documents::default()),
            Shape::Table => Format::Csv(Box::new(Csv::open(input, is_header)?)),
        };
        Ok(Self { format, chunk_bytes: CHUNK_BYTES })
    }

    #[cfg(test)]
    pub(super) fn with_chunk_bytes(mut self, chunk_bytes: usize) -> Self {
        if let Format::Lines(input) | Format::Documents(input, _) = &mut self.format {
            let rest = std::mem::replace(&mut input.source, Box::new(io::empty()));
            input.source = Box::new(Cursor::new(std::mem::take(&mut input.bytes)).chain(rest));
            input.ended = false;
        }
        Self { chunk_bytes, ..self }
    }

    /// Whether everything has been read from the source, so that what is left is small.
    pub(super) fn is_small(&self) -> bool {
        matches!(&self.format, Format::Lines(input) | Format::Documents(input, _) if input.ended)
    }

    /// Replaces `chunk` with the next one, reusing its memory. Returns false at the end.
    pub(crate) fn next(&mut self, chunk: &mut Chunk) -> Result<bool, Failure> {
        chunk.bytes.clear();
        chunk.spans.clear();
        match &mut self.format {
            Format::Lines(input) => next_lines(input, chunk, self.chunk_bytes).map_err(|error| (None, error))?,
            Format::Documents(input, documents) => next_documents(input, documents, chunk, self.chunk_bytes)?,
            Format::Csv(csv) => csv.next(chunk)?,
            Format::Parquet(rows) => rows.next(chunk).map_err(|error| (None, error))?,
        }
        Ok(!chunk.bytes.is_empty())
    }
}

fn next_lines(input: &mut Buffered, chunk: &mut Chunk, chunk_bytes: usize) -> Result<()> {
    // Reading into the caller's buffer leaves the bytes in the cache of the core that will parse them.
    chunk.bytes.append(&mut input.bytes);
    std::mem::swap(&mut input.bytes, &mut chunk.bytes);
    let mut searched = 0;
    let end = loop {
        if !input.ended {
            input.fill(chunk_bytes)?;
        }
        match memchr::memrchr(b'\n', &input.bytes[searched..]) {
            _ if input.ended => break input.bytes.len(),
            Some(last) => break searched + last + 1,
            None if input.bytes.len() > MAX_RECORD => return Err(too_large()),
            None => searched = input.bytes.len(),
        }
    };
    std::mem::swap(&mut input.bytes, &mut chunk.bytes);
    input.bytes.extend(chunk.bytes.drain(end..));
    Ok(())
}

fn next_documents(
    input: &mut Buffered,
    documents: &mut Documents,
    chunk: &mut Chunk,
    size: usize,
) -> Result<(), Failure> {
    loop {
        let broken = |documents: &Documents, cause| (Some(documents.line()), Error::input(cause));
        while let Some(Found { line, range }) =
            documents.next(&input.bytes).map_err(|cause| broken(documents, cause))?
        {
            let copy = chunk.bytes.len()..chunk.bytes.len() + range.len();
            chunk.bytes.extend_from_slice(&input.bytes[range]);
            chunk.spans.push(Span { line, original: copy.clone(), json: Ok(copy) });
        }
        input.bytes.drain(..documents.release());
        if !chunk.spans.is_empty() {
            return Ok(());
        }
        if input.bytes.len() > MAX_RECORD {
            return Err((Some(documents.line()), too_large()));
        }
        if input.ended {
            return documents.finish().map_err(|cause| broken(documents, cause));
        }
        input.fill(size).map_err(|error| (Some(documents.line()), error))?;
    }
}

/// Following resumes at a byte offset, which only plain UTF-8 JSON Lines allow.
pub(crate) fn require_json_lines(source: impl Read) -> Result<()> {
    let mut start = Vec::new();
    source.take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
    let is_binary = text.iter().take(4).any(|byte| *byte < b'\t' || *byte > 0x7f);
    if is_binary || !matches!(sniff(text), Shape::Lines) {
        return Err(
            Error::input("only uncompressed UTF-8 JSON Lines can be followed").with_hint("append it without --follow")
        );
    }
    Ok(())
}

enum Shape {
    Lines,
    Documents,
    Table,
}

fn sniff(start: &[u8]) -> Shape {
    let mut lines = start.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let Some(first) = lines.next().map(<[u8]>::trim_ascii) else { return Shape::Lines };
    let is_whole = |line: &[u8]| str::from_utf8(line).is_ok_and(|line| Value::parse(line).is_ok());
    let is_record = |line: &[u8]| line.trim_ascii().starts_with(b"{") && is_whole(line);
    match first[0] {
        b'[' if first[1..].trim_ascii().first().is_none_or(|next| !next.is_ascii_alphabetic()) => Shape::Documents,
        b'{' if is_whole(first) => Shape::Lines,
        // An unfinished first line is a broken record if another follows, and otherwise the top of a printed object.
        b'{' if lines.next().is_some_and(|second| second.trim_ascii().starts_with(b"\"")) => Shape::Documents,
        b'{' => Shape::Lines,
        _ if lines.take(20).any(is_record) => Shape::Lines,
        _ => Shape::Table,
    }
}

/// UTF-16 with a byte-order mark becomes UTF-8, and the mark goes. Other bytes pass unchanged.
pub(crate) fn decoded(source: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Whether the bytes start as gzip or zstd do.
pub(crate) fn is_compressed(start: &[u8]) -> bool {
    matches!(start, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// Undoes gzip or zstd, if the bytes start as either.
pub(crate) fn decompressed(source: Bytes) -> Result<Bytes> {
    let (magic, source) = peek(source)?;
    let consumed = Arc::new(AtomicU64::new(0));
    let counted = |source| Counted { source, count: consumed.clone() };
    let source: Bytes = match magic {
        _ if !is_compressed(&magic) => return Ok(source),
        [0x1f, ..] => Box::new(flate2::read::MultiGzDecoder::new(counted(source))),
        _ => Box::new(zstd::Decoder::new(counted(source)).map_err(unreadable)?),
    };
    Ok(Box::new(Bounded { source, consumed, produced: 0 }))
}

/// The first four bytes, and the whole input again.
fn peek(mut source: Bytes) -> Result<([u8; 4], Bytes)> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
    let magic = std::array::from_fn(|index| start.get(index).copied().unwrap_or(0));
    Ok((magic, Box::new(Cursor::new(start).chain(source))))
}

pub(crate) fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => {
            Error::new(ErrorKind::TooLarge, error.to_string()).with_hint("if it is genuine, decompress it first")
        }
        _ => Error::input(format!("cannot be read: {error}")).with_source(error),
    }
}

struct Counted {
    source: Bytes,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|read| _ = self.count.fetch_add(*read as u64, Ordering::Relaxed))
    }
}

/// Stops a compression bomb.
struct Bounded {
    source: Bytes,
    consumed: Arc<AtomicU64>,
    produced: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.produced > EXPANSION_GRACE.max(MAX_EXPANSION * self.consumed.load(Ordering::Relaxed)) {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("it expands more than {MAX_EXPANSION} times"),
            ));
        }
        self.source.read(buffer).inspect(|read| self.produced += *read as u64)
    }
}
