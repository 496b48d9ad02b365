//! CSV and TSV: finds the separator and the header, and turns each row into a JSON record.

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::record::{is_null_marker, same_key};
use super::text::{Buffered, CHUNK_BYTES, Failure, MAX_RECORD, Novelty, Span, TextChunk, not_text, too_large};
use crate::error::{Error, Result};
use crate::json::Object;

const SEPARATORS: [u8; 4] = *b",\t;|";
/// The number of leading rows that are searched for the header.
const MAX_TITLE_ROWS: usize = 20;
/// More columns than a header can have, since the header lies within the first 64 KiB.
const MAX_COLUMNS: usize = 1 << 17;

/// One row, split into cells.
struct CsvRow {
    cells: Result<Vec<String>, std::string::FromUtf8Error>,
    /// The row's length in the input, with its line ending.
    length: usize,
}

/// How a quote is written within a quoted field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Escape {
    Doubled,
    /// As Spark writes it.
    Backslash,
}

struct Splitter {
    reader: csv_core::Reader,
    separator: u8,
    escape: Escape,
    drops_nulls: bool,
    text: Vec<u8>,
    /// The header has a space after each separator, so that space is part of no value.
    spaced: bool,
}

impl Splitter {
    fn new(separator: u8, spaced: bool, escape: Escape) -> Self {
        let backslash = (escape == Escape::Backslash).then_some(b'\\');
        let reader = ReaderBuilder::new().delimiter(separator).escape(backslash).build();
        Self { reader, separator, escape, drops_nulls: true, text: vec![0; 1024], spaced }
    }

    /// Whether each of the row's quoted fields ends at a separator. The reader itself accepts anything.
    fn is_well_quoted(&self, row: &[u8]) -> bool {
        let (mut bytes, mut at_start, mut in_quotes) = (row.iter().copied().peekable(), true, false);
        while let Some(byte) = bytes.next() {
            if !in_quotes {
                in_quotes = at_start && byte == b'"';
                at_start = byte == self.separator || (at_start && self.spaced && byte == b' ');
            } else if byte == b'\\' && self.escape == Escape::Backslash {
                bytes.next();
            } else if byte == b'"' && bytes.next_if_eq(&b'"').is_none() {
                in_quotes = false;
                if bytes.peek().is_some_and(|next| ![self.separator, b'\r', b'\n'].contains(next)) {
                    return false;
                }
            }
        }
        !in_quotes
    }

    /// The row that `bytes` starts with, if its line ending is there.
    fn row(&mut self, bytes: &[u8]) -> Option<CsvRow> {
        self.reader.reset();
        let (mut read, mut written, mut start, mut cells) = (0, 0, 0, Vec::new());
        while read < bytes.len() {
            let (result, input, output) = self.reader.read_field(&bytes[read..], &mut self.text[written..]);
            (read, written) = (read + input, written + output);
            match result {
                ReadFieldResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadFieldResult::InputEmpty | ReadFieldResult::End => break,
                ReadFieldResult::Field { record_end } => {
                    // Cells past `MAX_COLUMNS` only make the row ragged. A row of separators must not fill memory.
                    let cell = &self.text[..std::mem::take(&mut written)];
                    let cell =
                        if self.drops_nulls && is_null_marker(cell) && bytes[start] != b'"' { &[] } else { cell };
                    if cells.len() < MAX_COLUMNS || (cells.len() == MAX_COLUMNS && !cell.is_empty()) {
                        cells.push(String::from_utf8(cell.to_vec()));
                    }
                    if record_end {
                        return Some(CsvRow { cells: cells.into_iter().collect(), length: read });
                    }
                    read += usize::from(self.spaced && bytes.get(read) == Some(&b' '));
                    start = read;
                }
            }
        }
        None
    }
}

/// A row that may be the header.
struct Header {
    names: Vec<String>,
    separator: u8,
    spaced: bool,
    /// How many rows are above it, and where in the input it ends.
    rows_above: usize,
    end: usize,
    is_known: bool,
}

impl Header {
    fn find(start: &[u8], is_header: &dyn Fn(&[String]) -> bool) -> Option<Self> {
        SEPARATORS
            .into_iter()
            .flat_map(|separator| Self::candidates(start, separator, is_header))
            .max_by_key(Self::rank)
    }

    fn candidates(start: &[u8], separator: u8, is_header: &dyn Fn(&[String]) -> bool) -> Vec<Self> {
        let (mut splitter, mut end, mut candidates) = (Splitter::new(separator, false, Escape::Doubled), 0, Vec::new());
        for rows_above in 0..MAX_TITLE_ROWS {
            let Some(row) = splitter.row(&start[end..]) else { break };
            end += row.length;
            let cells = row.cells.unwrap_or_default();
            let spaced = cells.iter().skip(1).all(|name| name.starts_with(' '));
            let names: Vec<String> = cells.iter().map(|name| name.trim().trim_matches('"').to_owned()).collect();
            candidates.push(Self { is_known: is_header(&names), names, separator, spaced, rows_above, end });
        }
        candidates
    }

    /// Ranks the first recognised header highest. Without one the widest row wins, and the error lists its keys.
    fn rank(&self) -> impl Ord + use<> {
        let width = self.names.iter().filter(|name| !name.is_empty()).count();
        let height = MAX_TITLE_ROWS - self.rows_above;
        let order = if self.is_known { [height, width] } else { [width, height] };
        (self.is_known, order, self.names.len(), self.separator == b',', std::cmp::Reverse(self.separator))
    }
}

/// Where the rows begin, if the text starts with a header that we know.
pub(super) fn header_end(start: &[u8], is_header: &dyn Fn(&[String]) -> bool) -> Option<usize> {
    Header::find(start, is_header).filter(|header| header.is_known).map(|header| header.end)
}

pub(super) struct Csv {
    input: Buffered,
    splitter: Splitter,
    backslash_splitter: Splitter,
    pub header: Vec<String>,
    /// Whether the header was recognised. If not, a row that equals the header may be data.
    is_header_known: bool,
    at: usize,
    line: u64,
    /// How many of the bytes from `at` on have been appended before.
    seen: u64,
}

impl Csv {
    pub(super) fn open(mut input: Buffered, seen: u64, is_header: &dyn Fn(&[String]) -> bool) -> Result<Self> {
        if input.bytes.contains(&0) {
            return Err(not_text());
        }
        end_last_line(&mut input);
        let Some(header) = Header::find(&input.bytes, is_header) else {
            return Err(Error::input(format!(
                "it is not JSON, and has no CSV header in its first {} KiB",
                input.bytes.len() >> 10
            )));
        };
        if !header.is_known && input.bytes[header.end..].trim_ascii().is_empty() {
            return Err(Error::input("line 1 is neither a JSON object nor a CSV header that we know"));
        }
        // A Fivetran LOG row's id is made from its cells as written, so that source handles NULL markers itself.
        let drops_nulls = !header.names.iter().any(|name| same_key(name, "message_event"));
        let splitter = |escape| Splitter { drops_nulls, ..Splitter::new(header.separator, header.spaced, escape) };
        let mut csv = Self {
            input,
            splitter: splitter(Escape::Doubled),
            backslash_splitter: splitter(Escape::Backslash),
            is_header_known: header.is_known,
            header: header.names,
            at: 0,
            line: 1,
            seen,
        };
        csv.advance(header.end);
        Ok(csv)
    }

    pub(super) fn is_separated_by_commas(&self) -> bool {
        self.splitter.separator == b','
    }

    pub(super) fn next(&mut self, chunk: &mut TextChunk) -> Result<(), Failure> {
        while chunk.bytes.len() < CHUNK_BYTES {
            let Some(row) = self.next_row().map_err(|error| Failure::on_line(self.line, error))? else { break };
            let escaped = self.with_backslashes(row.as_ref());
            let (is_escaped, row) = (escaped.is_some(), escaped.or(row));
            let rest = &self.input.bytes[self.at..];
            let mut length = row.as_ref().map_or(rest.len(), |row| row.length);
            let first_line = memchr::memchr2(b'\n', b'\r', rest).map_or(length, |end| end + 1);
            let unbalanced =
                !is_escaped && first_line < length && memchr::memchr_iter(b'"', &rest[..length]).count() % 2 == 1;
            let json = match row.filter(|_| !unbalanced) {
                Some(row) => self.json(row),
                None => Err("a quoted field is not closed".to_owned()),
            };
            // An unmatched quote makes the next lines look like part of this row. They are parsed separately.
            if json.is_err() && (unbalanced || !closes_cleanly(&rest[..length])) {
                length = first_line;
            }
            if let Some(json) = json.transpose() {
                let novelty = match self.seen {
                    0 => Novelty::New,
                    seen if rest[..length].trim_ascii_end().len() as u64 <= seen => Novelty::Seen,
                    _ => Novelty::CutOff,
                };
                if novelty != chunk.novelty && !chunk.spans.is_empty() {
                    break;
                }
                chunk.novelty = novelty;
                if novelty == Novelty::CutOff {
                    self.cut_off_row(chunk);
                    continue;
                }
                let mut append = |bytes: &[u8]| {
                    chunk.bytes.extend_from_slice(bytes);
                    chunk.bytes.len() - bytes.len()..chunk.bytes.len()
                };
                let original = append(rest[..length].trim_ascii_end());
                let json = json.map(|json| append(json.as_bytes()));
                chunk.spans.push(Span { line: self.line, original, json });
            }
            self.advance(length);
        }
        Ok(())
    }

    /// Adds the next row in the unfinished form that an earlier append stored. The row is then read again, whole.
    fn cut_off_row(&mut self, chunk: &mut TextChunk) {
        let start = [&self.input.bytes[self.at..][..std::mem::take(&mut self.seen) as usize], b"\n"].concat();
        if let Some(row) = self.splitter.row(&start)
            && let Ok(Some(json)) = self.json(row)
        {
            chunk.bytes.extend_from_slice(json.as_bytes());
            chunk.spans.push(Span { line: self.line, original: 0..0, json: Ok(0..json.len()) });
        }
    }

    /// Reads the next row with backslash-escaped quotes, if only that reading is well quoted.
    fn with_backslashes(&mut self, doubled: Option<&CsvRow>) -> Option<CsvRow> {
        let rest = &self.input.bytes[self.at..];
        let row = &rest[..doubled.map_or(rest.len(), |row| row.length)];
        if memchr::memmem::find(row, br#"\""#).is_none() || self.splitter.is_well_quoted(row) {
            return None;
        }
        let row = self.backslash_splitter.row(rest)?;
        self.backslash_splitter.is_well_quoted(&rest[..row.length]).then_some(row)
    }

    /// `None` at the end of the input; `Some(None)` for a row whose quote is never closed.
    fn next_row(&mut self) -> Result<Option<Option<CsvRow>>> {
        loop {
            let blank = self.input.bytes[self.at..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
            let is_split_ending = !self.input.ended && self.at + blank == self.input.bytes.len();
            if !is_split_ending {
                self.advance(blank);
                let rest = &self.input.bytes[self.at..];
                match self.splitter.row(rest) {
                    Some(row) if row.length < rest.len() || self.input.ended => return Ok(Some(Some(row))),
                    _ if self.input.ended => return Ok((!rest.is_empty()).then_some(None)),
                    _ if rest.len() > MAX_RECORD => {
                        return memchr::memchr(b'\n', rest).map(|_| Some(None)).ok_or_else(too_large);
                    }
                    _ => {}
                }
            } else if blank > 1 {
                self.advance(blank - 1);
            }
            self.input.bytes.drain(..std::mem::take(&mut self.at));
            self.input.fill(CHUNK_BYTES.max(self.input.bytes.len().min(MAX_RECORD / 4)))?;
            end_last_line(&mut self.input);
        }
    }

    fn advance(&mut self, length: usize) {
        let bytes = &self.input.bytes;
        let ends_line = |at: usize| bytes[at] == b'\n' || (bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n'));
        let endings = memchr::memchr2_iter(b'\n', b'\r', &bytes[self.at..self.at + length]);
        self.line += endings.filter(|offset| ends_line(self.at + offset)).count() as u64;
        self.at += length;
        self.seen = self.seen.saturating_sub(length as u64);
    }

    /// The row as JSON. `None` for an empty row, and for a repeated header, as in concatenated files.
    fn json(&self, row: CsvRow) -> Result<Option<String>, String> {
        let cells = row.cells.map_err(|_| "not valid UTF-8".to_owned())?;
        let is_header = self.is_header_known && cells.iter().map(|cell| cell.trim()).eq(&self.header);
        if is_header || cells.iter().all(|cell| cell.trim().is_empty()) {
            return Ok(None);
        }
        let named = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < named || cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
            return Err(format!("the row has {} fields where the header has {}", cells.len(), self.header.len()));
        }
        let mut object = Object::default();
        for (index, (name, cell)) in
            self.header.iter().zip(&cells).enumerate().filter(|(_, (_, cell))| !cell.is_empty())
        {
            match name.as_str() {
                "" => object.push_text(&format!("column_{}", index + 1), cell),
                name => object.push_text(name, cell),
            }
        }
        Ok(object.finish().map(Into::into))
    }
}

/// Whether every quoted field in the row ends at a separator, as it does when no quote is unmatched.
fn closes_cleanly(row: &[u8]) -> bool {
    let pieces: Vec<&[u8]> = row.split(|byte| *byte == b'"').collect();
    let is_boundary = |byte: &u8| SEPARATORS.contains(byte) || byte.is_ascii_whitespace();
    pieces.len() % 2 == 1 && pieces.iter().step_by(2).skip(1).all(|outside| outside.first().is_none_or(is_boundary))
}

fn end_last_line(input: &mut Buffered) {
    if input.ended && !input.bytes.ends_with(b"\n") {
        input.bytes.push(b'\n');
    }
}
