//! Marks: the transaction ids that say which texts have been appended. They are part of the storage format.
//!
//! A mark is the length and the hash of all that was read of a file. Another file continues that one only if it
//! starts with exactly those bytes. Marks are grouped by `beginning`, a digest of the file's first record, so a file is
//! compared with only a few of them.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::error::Result;
use crate::table::{Snapshot, TransactionId};
use crate::text::digest;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// A digest of the options with which the text was read.
    pub(super) options: u32,
    pub(super) hash: u64,
    pub(super) length: u64,
}

impl Mark {
    pub(super) fn new(options: u32, hasher: &XxHash3_128, length: u64) -> Self {
        Self { options, hash: hasher.finish_128() as u64, length }
    }

    pub(super) fn name(self, beginning: &str, destinations: &[String]) -> String {
        format!("{}:{:08x}{:016x}", turn_name(beginning, destinations), self.options, self.hash)
    }

    fn parse(name: &str, length: i64) -> Option<Self> {
        let (options, hash) = name.split_at_checked(8)?;
        let (options, hash) = (u32::from_str_radix(options, 16).ok()?, u64::from_str_radix(hash, 16).ok()?);
        Some(Self { options, hash, length: length as u64 })
    }
}

fn turn_name(beginning: &str, destinations: &[String]) -> String {
    format!("read:{}", digest(std::iter::once(beginning).chain(destinations.iter().map(String::as_str))))
}

/// The marks of all files that have the same `beginning`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Marks {
    /// A counter of the commits to these marks. It makes two writers conflict when they read one log to different
    /// lengths, although their marks differ.
    pub(super) turn: Option<i64>,
    pub(super) all: Vec<Mark>,
}

impl Marks {
    pub(super) fn stored(snapshot: &Snapshot, beginning: &str, destinations: &[String]) -> Result<Self> {
        let turn = turn_name(beginning, destinations);
        let prefix = format!("{turn}:");
        let all =
            snapshot.transactions_starting(&prefix)?.filter_map(|(name, length)| Mark::parse(name, length)).collect();
        Ok(Self { turn: snapshot.transaction_value(&turn)?, all })
    }
}

/// A mark to commit with the events that were read. The commit conflicts if the stored `turn` counter has changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewMark {
    pub(super) beginning: String,
    pub(super) turn: Option<i64>,
    pub(super) mark: Mark,
}

impl NewMark {
    pub fn transaction_ids(marks: &[Self], destinations: &[String]) -> Vec<TransactionId> {
        let mut ids = BTreeMap::new();
        for Self { beginning, turn, mark } in marks {
            let next = turn.unwrap_or(0).saturating_add(1);
            let turn =
                TransactionId { expires: true, ..TransactionId::set(turn_name(beginning, destinations), *turn, next) };
            let mark = TransactionId::set(mark.name(beginning, destinations), None, mark.length as i64);
            ids.extend([turn, mark].map(|id| (id.name.clone(), id)));
        }
        ids.into_values().collect()
    }
}

/// The running hash, length and line count of a prefix of a text.
#[derive(Clone, Default)]
pub(super) struct Prefix {
    hasher: XxHash3_128,
    pub length: u64,
    /// The number of line endings in the prefix, and the offset after the last one.
    pub lines: u64,
    pub line_start: u64,
}

/// The result of comparing a text with marks.
#[derive(Default)]
pub(super) struct Compared {
    /// The longest mark that the text starts with, and the matching prefix.
    pub longest: Option<(Mark, Prefix)>,
    /// The whole text, if it is no longer than the longest mark.
    pub whole: Option<Prefix>,
}

impl Prefix {
    /// Hashes a whole text.
    pub(super) fn of(text: impl Read) -> io::Result<Self> {
        let mut prefix = Self::default();
        prefix.read_to(u64::MAX, &mut BufReader::with_capacity(BUFFER_BYTES, text))?;
        Ok(prefix)
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.hasher.write(bytes);
        if let Some(last) = memchr::memrchr(b'\n', bytes) {
            self.lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
            self.line_start = self.length + last as u64 + 1;
        }
        self.length += bytes.len() as u64;
    }

    /// Extends the prefix from `rest`, until it has `length` bytes or the text ends.
    pub(super) fn read_to(&mut self, length: u64, rest: &mut impl BufRead) -> io::Result<()> {
        while self.length < length {
            let bytes = rest.fill_buf()?;
            let count = (length - self.length).min(bytes.len() as u64) as usize;
            if count == 0 {
                break;
            }
            self.extend(&bytes[..count]);
            rest.consume(count);
        }
        Ok(())
    }

    pub(super) fn digest(&self) -> u128 {
        self.hasher.finish_128()
    }

    pub(super) fn mark(&self, options: u32) -> Mark {
        Mark::new(options, &self.hasher, self.length)
    }

    /// Compares the text (this prefix, then `rest`) with the marks that are longer than the prefix, in one pass.
    pub(super) fn compare(mut self, rest: impl Read, mut marks: Vec<Mark>) -> io::Result<Compared> {
        marks.retain(|mark| mark.length > self.length);
        marks.sort_by_key(|mark| mark.length);
        if marks.is_empty() {
            return Ok(Compared::default());
        }
        let (mut rest, mut longest) = (BufReader::with_capacity(BUFFER_BYTES, rest), None);
        for mark in marks {
            self.read_to(mark.length, &mut rest)?;
            if self.mark(mark.options) == mark {
                longest = Some((mark, self.clone()));
            }
        }
        Ok(Compared { longest, whole: rest.fill_buf()?.is_empty().then_some(self) })
    }
}
