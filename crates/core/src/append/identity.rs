//! How batches and files are identified. This is part of the storage format.
//! Each name is a digest, so the log holds nothing that a user chose.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use twox_hash::XxHash3_128;

use super::file::SharedFile;
use super::marks::{Compared, Mark, Prefix};
use crate::error::{Error, Result};
use crate::ingest::{self, ByteStream, Content, Rules, SNIFF_BYTES, unreadable};
use crate::table::TransactionId;
use crate::task::lock;
use crate::text::{digest, hex};
use crate::time::DateOrder;

pub fn batch_id(id: &str, destinations: &[String]) -> TransactionId {
    TransactionId::once(format!("batch:{}", digest(std::iter::once(id).chain(destinations.iter().map(String::as_str)))))
}

/// A digest of the options, destinations and partition fields that affect which events an input produces.
pub(super) fn of_rules(rules: &Rules, destinations: &[String], partition: &[(String, String)]) -> String {
    let mut mappings: Vec<String> = rules.mappings.iter().map(ToString::to_string).collect();
    mappings.sort();
    let order = match rules.date_order {
        Some(DateOrder::Dmy) => "dmy",
        Some(DateOrder::Mdy) => "mdy",
        None => "",
    };
    let (source, destinations) = (rules.source.map_or("", |source| source.as_str()), destinations.join("\n"));
    mappings.extend(partition.iter().map(|(key, value)| format!("/{key}={value}")));
    digest([source, order, &destinations].into_iter().chain(mappings.iter().map(String::as_str)))
}

/// The options' part of a [`Mark`].
pub(super) fn of_options(rules: &Rules) -> u32 {
    u32::from_str_radix(&of_rules(rules, &[], &[])[..8], 16).expect("a digest is in hex")
}

/// A file's text, up to the size that it had when opened. The file may go on growing.
#[derive(Debug, Clone)]
pub(super) struct FileText {
    pub file: SharedFile,
    pub size: u64,
    is_compressed: bool,
    is_array: bool,
    /// A digest of the file's first record and `key=value` folders. The file's marks are stored under it.
    pub beginning: String,
}

impl FileText {
    pub(super) fn open(file: SharedFile, rules: &Rules) -> Result<Self> {
        let (size, mut start) = (file.metadata()?.len(), Vec::new());
        ingest::text_of(file.stream(0..size))?.take(SNIFF_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        let record = hex(&Sha256::digest(ingest::first_record(&start, &|names| rules.is_header(names))));
        let folders = rules.partition.iter().flat_map(|(key, value)| [key.as_str(), value.as_str()]);
        let beginning = digest(std::iter::once(record.as_str()).chain(folders));
        let is_array = start.trim_ascii_start().starts_with(b"[");
        Ok(Self { size, is_compressed: file.is_compressed()?, is_array, beginning, file })
    }

    /// The file's bytes, without decompression or decoding.
    pub(super) fn packed(&self) -> ByteStream {
        self.file.stream(0..self.size)
    }

    /// A mark of the compressed bytes, so that a stored file is recognised without decompressing all of it.
    pub(super) fn packed_mark(&self, options: u32) -> Result<Option<Mark>> {
        let mark = || Prefix::of(self.packed()).map(|whole| whole.mark(!options)).map_err(unreadable);
        self.is_compressed.then(mark).transpose()
    }

    pub(super) fn compare(&self, marks: Vec<Mark>) -> Result<Compared> {
        Prefix::default().compare(ingest::text_of(self.packed())?, marks).map_err(unreadable)
    }

    /// The text to parse, which starts with `seen`. It is hashed as it is read, so its mark covers exactly the bytes
    /// that were loaded.
    pub(super) fn content(&self, seen: Option<Mark>) -> Result<(Content, Fingerprint)> {
        let fingerprint = Fingerprint::default();
        let text = HashingReader {
            source: ingest::text_of(self.packed())?,
            seen,
            is_array: self.is_array,
            fingerprint: fingerprint.clone(),
        };
        Ok((Content::Text { text: Box::new(text), seen: seen.map_or(0, |mark| mark.length) }, fingerprint))
    }
}

/// A shared handle to the hash and length of the text read so far.
#[derive(Clone, Default)]
pub(super) struct Fingerprint(Arc<Mutex<HashState>>);

#[derive(Default)]
struct HashState {
    hasher: XxHash3_128,
    length: u64,
    /// For a JSON array, the mark up to its last record, provided that only the closing bracket follows. An array grows
    /// before that bracket.
    records: Option<Mark>,
}

impl Fingerprint {
    pub(super) fn mark(&self, options: u32) -> Mark {
        let state = lock(&self.0);
        Mark { options, ..state.records.unwrap_or_else(|| state.mark()) }
    }
}

impl HashState {
    fn mark(&self) -> Mark {
        Mark::new(0, &self.hasher, self.length)
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.hasher.write(bytes);
        self.length += bytes.len() as u64;
    }

    fn extend_array(&mut self, bytes: &[u8]) {
        let (records, rest) = bytes.split_at(memchr::memrchr(b'}', bytes).map_or(0, |last| last + 1));
        if !records.is_empty() {
            self.extend(records);
            self.records = Some(self.mark());
        }
        self.extend(rest);
        self.records.take_if(|_| !rest.iter().all(|byte| *byte == b']' || byte.is_ascii_whitespace()));
    }
}

struct HashingReader {
    source: ByteStream,
    /// The mark of the stored prefix. It is cleared once that prefix has been read again and checked.
    seen: Option<Mark>,
    is_array: bool,
    fingerprint: Fingerprint,
}

impl Read for HashingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = lock(&self.fingerprint.0);
        let wanted = self.seen.map_or(u64::MAX, |seen| seen.length - state.length).min(buffer.len() as u64) as usize;
        let read = self.source.read(&mut buffer[..wanted])?;
        if self.is_array {
            state.extend_array(&buffer[..read]);
        } else {
            state.extend(&buffer[..read]);
        }
        match self.seen.take_if(|seen| seen.length == state.length) {
            Some(seen) if seen.hash != state.mark().hash => {
                Err(io::Error::other(Error::input("it was rewritten while it was being read").with_hint("try again")))
            }
            _ => Ok(read),
        }
    }
}
