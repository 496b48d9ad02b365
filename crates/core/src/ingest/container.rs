//! Recognises an input's compression and container, and cuts it into chunks of whole records.

use std::collections::VecDeque;
use std::io::{self, Read, Seek};

use arrow::array::RecordBatch;

use super::artifact;
use super::compression::{peek, text_of};
use super::csv::{self, Csv};
use super::documents::{Documents, Found};
use super::record::{Record, with_event};
use super::tabular::{Batches, Columns};
use super::text::{
    Buffered, ByteStream, CHUNK_BYTES, Failure, MAX_RECORD, Novelty, Span, TextChunk, too_large, unreadable,
};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::json::{Scanner, Value};

/// The number of leading bytes that are examined to detect the container.
pub(crate) const SNIFF_BYTES: u64 = 64 << 10;

/// What an input holds.
pub enum Content {
    Bytes(ByteStream),
    /// The output of [`text_of`]. The records that end within its first `seen` bytes have been appended before.
    Text {
        text: ByteStream,
        seen: u64,
    },
    Batches(Vec<RecordBatch>),
    Events(Vec<Event>),
}

/// Whole records, ready to be parsed apart from the rest.
#[derive(Debug)]
pub enum Chunk {
    Text(TextChunk),
    Columns(Columns),
    Events(Vec<Event>),
}

impl Default for Chunk {
    fn default() -> Self {
        Self::Text(TextChunk::default())
    }
}

impl Chunk {
    /// Visits each row or typed event with its number, until `visit` fails.
    /// Returns the number visited, which is zero for a text chunk.
    pub(super) fn typed_records<E>(&self, mut visit: impl FnMut(u64, &Record<'_>) -> Result<(), E>) -> Result<u64, E> {
        match self {
            Self::Text(_) => Ok(0),
            Self::Columns(columns) => {
                let mut record = Record::default();
                for row in 0..columns.rows {
                    columns.read(row, &mut record);
                    visit(row as u64 + 1, &record)?;
                }
                Ok(columns.rows as u64)
            }
            Self::Events(events) => {
                for (event, number) in events.iter().zip(1..) {
                    with_event(event, |record| visit(number, record))?;
                }
                Ok(events.len() as u64)
            }
        }
    }
}

enum Format {
    Lines(Buffered),
    Documents(Buffered, Documents),
    Csv(Box<Csv>),
    Batches(Batches),
    Events(VecDeque<Event>),
}

pub struct Container {
    format: Format,
    chunk_bytes: usize,
    /// The number of upcoming bytes that have been appended before. `Csv` keeps its own count.
    seen: u64,
}

impl Container {
    /// `is_header` tells a CSV header from the title rows above it.
    pub fn open(content: Content, is_header: &dyn Fn(&[String]) -> bool) -> Result<Self> {
        match content {
            Content::Bytes(source) => Self::detect(text_of(source)?, 0, is_header),
            Content::Text { text, seen } => Self::detect(text, seen, is_header),
            Content::Batches(batches) => Ok(Self::new(Format::Batches(Batches::in_memory(batches)), 0)),
            Content::Events(events) => Ok(Self::new(Format::Events(events.into()), 0)),
        }
    }

    fn new(format: Format, seen: u64) -> Self {
        Self { format, chunk_bytes: CHUNK_BYTES, seen }
    }

    fn detect(text: ByteStream, seen: u64, is_header: &dyn Fn(&[String]) -> bool) -> Result<Self> {
        let (magic, mut source) = peek(text)?;
        if magic == *b"PAR1" {
            // Parquet is read from its end.
            let mut file = tempfile::tempfile().map_err(unreadable)?;
            io::copy(&mut source, &mut file).and_then(|_| file.rewind()).map_err(unreadable)?;
            return Ok(Self::new(Format::Batches(Batches::in_parquet(file)?), 0));
        }
        if let Some((what, advice)) = foreign_format(magic) {
            return Err(Error::input(format!("this is {what}")).with_hint(advice));
        }
        let mut input = Buffered { source, bytes: Vec::new(), ended: false };
        input.fill(SNIFF_BYTES as usize)?;
        if artifact::is_large(&mut input)? {
            // Cutting an artifact changes the offsets, so what follows one that was appended before is read by itself.
            if seen > 0 {
                let mut rest = io::Cursor::new(input.bytes).chain(input.source);
                io::copy(&mut rest.by_ref().take(seen), &mut io::sink()).map_err(unreadable)?;
                return Self::detect(Box::new(rest), 0, is_header);
            }
            let pieces = Buffered { source: artifact::in_pieces(input)?, bytes: Vec::new(), ended: false };
            return Ok(Self::new(Format::Documents(pieces, Documents::default()), 0));
        }
        Ok(match sniff(&input.bytes) {
            Shape::Lines => Self::new(Format::Lines(input), seen),
            Shape::Documents => Self::new(Format::Documents(input, Documents::default()), seen),
            Shape::Table => Self::new(Format::Csv(Box::new(Csv::open(input, seen, is_header)?)), 0),
        })
    }

    #[cfg(test)]
    pub(super) fn with_chunk_bytes(mut self, chunk_bytes: usize) -> Self {
        if let Format::Lines(input) | Format::Documents(input, _) = &mut self.format {
            let rest = std::mem::replace(&mut input.source, Box::new(io::empty()));
            input.source = Box::new(io::Cursor::new(std::mem::take(&mut input.bytes)).chain(rest));
            input.ended = false;
        }
        Self { chunk_bytes, ..self }
    }

    /// Whether the input is a table whose numbers may have a decimal comma.
    pub(super) fn may_have_decimal_commas(&self) -> bool {
        matches!(&self.format, Format::Csv(csv) if !csv.is_separated_by_commas())
    }

    /// The names of the columns, if the input is CSV.
    pub(super) fn csv_header(&self) -> Option<&[String]> {
        if let Format::Csv(csv) = &self.format { Some(&csv.header) } else { None }
    }

    /// The rows with their own types, if the input is Parquet or Arrow.
    pub(super) fn batches(&mut self) -> Option<impl Iterator<Item = Result<RecordBatch>>> {
        if let Format::Batches(batches) = &mut self.format { Some(batches.whole()) } else { None }
    }

    /// Whether everything has been read from the source, so that what is left is small.
    pub(super) fn is_small(&self) -> bool {
        match &self.format {
            Format::Lines(input) | Format::Documents(input, _) => input.ended,
            Format::Events(events) => events.iter().map(Event::size).sum::<usize>() <= self.chunk_bytes,
            Format::Csv(_) | Format::Batches(_) => false,
        }
    }

    /// Replaces `chunk` with the next one, reusing its memory. Returns false at the end.
    pub fn next(&mut self, chunk: &mut Chunk) -> Result<bool, Failure> {
        let mut text = match std::mem::take(chunk) {
            Chunk::Text(text) => text,
            _ => TextChunk::default(),
        };
        text.bytes.clear();
        text.spans.clear();
        text.novelty = Novelty::New;
        match &mut self.format {
            Format::Lines(input) => {
                next_lines(input, &mut text, self.chunk_bytes, self.seen)?;
                keep_to_seen_lines(input, &mut text, &mut self.seen);
            }
            Format::Documents(input, documents) => {
                next_documents(input, documents, &mut text, self.chunk_bytes, &mut self.seen)?
            }
            Format::Csv(csv) => csv.next(&mut text)?,
            Format::Batches(batches) => {
                let Some(columns) = batches.next()? else { return Ok(false) };
                *chunk = Chunk::Columns(columns);
                return Ok(true);
            }
            Format::Events(events) if events.is_empty() => return Ok(false),
            Format::Events(events) => {
                *chunk = Chunk::Events(next_events(events, self.chunk_bytes));
                return Ok(true);
            }
        }
        let has_records = !text.bytes.is_empty();
        *chunk = Chunk::Text(text);
        Ok(has_records)
    }
}

fn foreign_format(magic: [u8; 4]) -> Option<(&'static str, &'static str)> {
    let (unpack, export) = ("unpack it, or use gzip or zstd", "export it as Parquet, JSON or CSV");
    Some(match &magic {
        b"PK\x03\x04" => ("a zip archive or a spreadsheet workbook", "unpack it, or save it as CSV"),
        b"Obj\x01" => ("an Avro file", export),
        [b'O', b'R', b'C', ..=0x1f] => ("an ORC file", export),
        [b'B', b'Z', b'h', b'1'..=b'9'] => ("compressed with bzip2", unpack),
        b"\xfd7zX" => ("compressed with xz", unpack),
        _ => return None,
    })
}

fn next_events(waiting: &mut VecDeque<Event>, chunk_bytes: usize) -> Vec<Event> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    while bytes < chunk_bytes
        && let Some(event) = waiting.pop_front()
    {
        bytes += event.size();
        events.push(event);
    }
    events
}

fn next_lines(input: &mut Buffered, chunk: &mut TextChunk, chunk_bytes: usize, seen: u64) -> Result<()> {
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
            // A follower has already skipped this oversized line.
            None if input.bytes.len() > MAX_RECORD && input.bytes.len() as u64 <= seen => break input.bytes.len(),
            None if input.bytes.len() > MAX_RECORD => return Err(too_large()),
            None => searched = input.bytes.len(),
        }
    };
    std::mem::swap(&mut input.bytes, &mut chunk.bytes);
    input.bytes.extend(chunk.bytes.drain(end..));
    Ok(())
}

/// If the chunk starts with lines that were appended before, keeps only those and returns the rest to `input`.
fn keep_to_seen_lines(input: &mut Buffered, chunk: &mut TextChunk, seen: &mut u64) {
    let within = (*seen).min(chunk.bytes.len() as u64);
    *seen -= within;
    let end = seen_part(&chunk.bytes, within as usize);
    if end > 0 {
        input.bytes.splice(..0, chunk.bytes.drain(end..));
        chunk.novelty = Novelty::Seen;
    }
}

/// The number of bytes to skip in `lines`, whose first `seen` bytes were appended before.
/// A record that was unfinished then is read again, whole.
pub(crate) fn seen_part(lines: &[u8], seen: usize) -> usize {
    let (before, after) = lines.split_at(seen);
    let start = memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
    if start == seen {
        return seen;
    }
    let rest_of_line = memchr::memchr(b'\n', after).map_or(after.len(), |end| end + 1);
    if after[..rest_of_line].trim_ascii().is_empty() {
        seen + rest_of_line
    } else if are_whole_records(&before[start..]) {
        seen
    } else {
        start
    }
}

fn are_whole_records(line: &[u8]) -> bool {
    let Ok(line) = str::from_utf8(line) else { return false };
    let (mut scanner, mut record) = (Scanner::new(line), Record::default());
    while scanner.peek().is_some() {
        if record.read(&mut scanner).is_err() {
            return false;
        }
    }
    true
}

fn next_documents(
    input: &mut Buffered,
    documents: &mut Documents,
    chunk: &mut TextChunk,
    size: usize,
    seen: &mut u64,
) -> Result<(), Failure> {
    loop {
        let broken = |documents: &Documents, cause| Failure::on_line(documents.line(), Error::input(cause));
        while let Some(Found { line, range }) =
            documents.next(&input.bytes).map_err(|cause| broken(documents, cause))?
        {
            if range.end as u64 <= *seen {
                continue;
            }
            let copy = chunk.bytes.len()..chunk.bytes.len() + range.len();
            chunk.bytes.extend_from_slice(&input.bytes[range]);
            chunk.spans.push(Span { line, original: copy.clone(), json: Ok(copy) });
        }
        let done = documents.release();
        input.bytes.drain(..done);
        *seen = seen.saturating_sub(done as u64);
        if !chunk.spans.is_empty() {
            return Ok(());
        }
        if input.bytes.len() > MAX_RECORD {
            return Err(Failure::on_line(documents.line(), too_large()));
        }
        if input.ended {
            return documents.finish().map_err(|cause| broken(documents, cause));
        }
        input.fill(size).map_err(|error| Failure::on_line(documents.line(), error))?;
    }
}

/// The text up to the end of its first record, given its first [`SNIFF_BYTES`]. It stays the same as a file grows.
pub(crate) fn first_record<'a>(start: &'a [u8], is_header: &dyn Fn(&[String]) -> bool) -> &'a [u8] {
    let line_end = |from: usize| {
        let text = start.len() - start[from..].trim_ascii_start().len();
        memchr::memchr2(b'\n', b'\r', &start[text..]).map_or(start.len(), |length| text + length)
    };
    let object_end = |end: usize| match Documents::default().next(&start[..end]) {
        Ok(Some(found)) => found.range.end,
        _ => end,
    };
    let end = match sniff(start) {
        _ if start.starts_with(b"PAR1") => start.len(),
        Shape::Lines => object_end(line_end(0)),
        Shape::Documents => object_end(start.len()),
        Shape::Table => line_end(csv::header_end(start, is_header).unwrap_or(0)),
    };
    start[..end].trim_ascii_end()
}

/// Following resumes at a byte offset, which only plain UTF-8 JSON Lines allow.
pub(crate) fn require_json_lines(source: impl Read) -> Result<()> {
    let mut start = Vec::new();
    source.take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    // Truncating a file that a program goes on writing leaves zeros where its old lines were.
    let start = &start[start.iter().take_while(|byte| **byte == 0).count()..];
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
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
