//! Recognises an input's compression and container, and cuts it into chunks of whole records.

use std::collections::VecDeque;
use std::io::{self, Read, Seek};

use arrow::array::RecordBatch;

use super::artifact;
use super::compression::{decompressed, peek};
use super::csv::Csv;
use super::documents::{Documents, Found};
use super::record::{Record, with_event};
use super::tabular::{Batches, Columns};
use super::text::{Buffered, ByteStream, CHUNK_BYTES, Failure, MAX_RECORD, Span, TextChunk, too_large, unreadable};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::json::Value;
use crate::text::decoded;

/// How much of the start is looked at to tell the container.
const SNIFF_BYTES: u64 = 64 << 10;

/// What an input holds.
pub(crate) enum Content {
    Bytes(ByteStream),
    Batches(Vec<RecordBatch>),
    Events(Vec<Event>),
}

/// Whole records, ready to be parsed apart from the rest.
#[derive(Debug)]
pub(crate) enum Chunk {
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
    /// Hands over each row or typed event with its number, until `visit` fails.
    /// Returns how many there are, which for text is none.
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

pub(crate) struct Container {
    format: Format,
    chunk_bytes: usize,
}

impl Container {
    /// `is_header` tells a CSV header from the title rows above it.
    pub(crate) fn open(content: Content, is_header: &dyn Fn(&[String]) -> bool) -> Result<Self> {
        let format = match content {
            Content::Bytes(source) => Self::detect(source, is_header)?,
            Content::Batches(batches) => Format::Batches(Batches::in_memory(batches)),
            Content::Events(events) => Format::Events(events.into()),
        };
        Ok(Self { format, chunk_bytes: CHUNK_BYTES })
    }

    fn detect(source: ByteStream, is_header: &dyn Fn(&[String]) -> bool) -> Result<Format> {
        let (magic, mut source) = peek(decompressed(source)?)?;
        if magic == *b"PAR1" {
            // Parquet is read from its end.
            let mut file = tempfile::tempfile().map_err(unreadable)?;
            io::copy(&mut source, &mut file).and_then(|_| file.rewind()).map_err(unreadable)?;
            return Ok(Format::Batches(Batches::in_parquet(file)?));
        }
        if let Some((what, advice)) = foreign_format(magic) {
            return Err(Error::input(format!("this is {what}")).with_hint(advice));
        }
        let mut input = Buffered { source: Box::new(decoded(source)), bytes: Vec::new(), ended: false };
        input.fill(SNIFF_BYTES as usize)?;
        if artifact::is_large(&mut input)? {
            let pieces = Buffered { source: artifact::in_pieces(input)?, bytes: Vec::new(), ended: false };
            return Ok(Format::Documents(pieces, Documents::default()));
        }
        Ok(match sniff(&input.bytes) {
            Shape::Lines => Format::Lines(input),
            Shape::Documents => Format::Documents(input, Documents::default()),
            Shape::Table => Format::Csv(Box::new(Csv::open(input, is_header)?)),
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

    /// Whether everything has been read from the source, so that what is left is small.
    pub(super) fn is_small(&self) -> bool {
        match &self.format {
            Format::Lines(input) | Format::Documents(input, _) => input.ended,
            Format::Events(events) => events.iter().map(Event::size).sum::<usize>() <= self.chunk_bytes,
            Format::Csv(_) | Format::Batches(_) => false,
        }
    }

    /// Replaces `chunk` with the next one, reusing its memory. Returns false at the end.
    pub(crate) fn next(&mut self, chunk: &mut Chunk) -> Result<bool, Failure> {
        let mut text = match std::mem::take(chunk) {
            Chunk::Text(text) => text,
            _ => TextChunk::default(),
        };
        text.bytes.clear();
        text.spans.clear();
        match &mut self.format {
            Format::Lines(input) => next_lines(input, &mut text, self.chunk_bytes)?,
            Format::Documents(input, documents) => next_documents(input, documents, &mut text, self.chunk_bytes)?,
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

fn next_lines(input: &mut Buffered, chunk: &mut TextChunk, chunk_bytes: usize) -> Result<()> {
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
    chunk: &mut TextChunk,
    size: usize,
) -> Result<(), Failure> {
    loop {
        let broken = |documents: &Documents, cause| Failure::on_line(documents.line(), Error::input(cause));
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
            return Err(Failure::on_line(documents.line(), too_large()));
        }
        if input.ended {
            return documents.finish().map_err(|cause| broken(documents, cause));
        }
        input.fill(size).map_err(|error| Failure::on_line(documents.line(), error))?;
    }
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
