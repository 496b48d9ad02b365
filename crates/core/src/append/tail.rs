//! Reads whole lines from one file as it grows, and tracks the mark of how much has been read.

use std::io::{BufReader, Read};

use super::cutter::{Cut, LineCutter};
use super::file::SharedFile;
use super::marks::{Mark, Marks, NewMark, Prefix};
use crate::error::Result;
use crate::ingest::{self, SNIFF_BYTES, unreadable};
use crate::table::TransactionId;

const READ_BYTES: u64 = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The result of one [`Tail::read`].
pub(super) enum Growth {
    /// New lines. The list is empty if a long line has not ended yet.
    Lines(Vec<Cut>),
    Nothing,
    /// The file no longer holds what was read of it.
    Truncated,
}

pub(super) struct Tail {
    /// The file, or a decompressed copy of it.
    file: SharedFile,
    /// The offset at which the file's text starts.
    start: u64,
    beginning: String,
    options: u32,
    turn: Option<i64>,
    /// Three prefixes of the text: the lines that are stored, the lines returned to the caller, and all bytes read.
    committed: Prefix,
    handed_over: Prefix,
    read: Prefix,
    /// A sample hash of the file up to the end of `read`. Names and inodes are reused, so only content shows a
    /// truncation.
    sample: i64,
    /// The number of bytes of the line after `committed` that an append stored before the line had its ending.
    seen_of_line: usize,
    /// The stored mark that reading continues from, and whether this follower committed it.
    last_mark: Option<(Mark, bool)>,
    cutter: LineCutter,
}

/// The offset after any zeros and byte-order mark.
pub(super) fn text_start(file: &SharedFile) -> Result<u64> {
    let zeros =
        BufReader::new(file.stream(0..u64::MAX)).bytes().take_while(|byte| matches!(byte, Ok(0))).count() as u64;
    Ok(zeros + if file.bytes(zeros..zeros + 3)? == BYTE_ORDER_MARK { 3 } else { 0 })
}

/// Whether enough has been written to identify the file.
pub(super) fn has_first_line(file: &SharedFile, start: u64) -> Result<bool> {
    let text = file.bytes(start..start + SNIFF_BYTES)?;
    Ok(text.len() as u64 == SNIFF_BYTES || text.trim_ascii_start().contains(&b'\n'))
}

impl Tail {
    pub(super) fn new(file: SharedFile, beginning: String, options: u32) -> Result<Self> {
        let start = text_start(&file)?;
        Ok(Self {
            sample: file.sample(start)?,
            file,
            start,
            beginning,
            options,
            turn: None,
            committed: Prefix::default(),
            handed_over: Prefix::default(),
            read: Prefix::default(),
            seen_of_line: 0,
            last_mark: None,
            cutter: LineCutter::default(),
        })
    }

    pub(super) fn beginning(&self) -> &str {
        &self.beginning
    }

    /// How many lines are stored.
    pub(super) fn lines_committed(&self) -> u64 {
        self.committed.lines
    }

    /// Skips whatever the marks say is stored, whichever options it was read with. `old` comes from `OldIds`.
    /// Returns whether the position moved, in which case the caller must drop its pending events.
    pub(super) fn catch_up(&mut self, marks: Marks, old: Option<Mark>) -> Result<bool> {
        self.turn = marks.turn;
        self.last_mark.take_if(|(mark, _)| !marks.all.contains(mark));
        // Another writer, or an attempt whose reply was lost, has stored exactly these lines. The file may be gone.
        if self.handed_over.length > self.committed.length && marks.all.contains(&self.mark()) {
            self.note_commit(marks.turn, false);
            return Ok(true);
        }
        let rest = || self.file.stream(self.start + self.committed.length..u64::MAX);
        let stored = self.committed.length + self.seen_of_line as u64;
        let longer = marks.all.iter().copied().chain(old).filter(|mark| mark.length > stored).collect();
        let compared = self.committed.clone().compare(rest(), longer).map_err(unreadable)?;
        let Some((mark, mut prefix)) = compared.longest else { return Ok(false) };
        let line_start = prefix.line_start.max(self.committed.length);
        if line_start < mark.length {
            prefix = self.committed.clone();
            prefix.read_to(line_start, &mut BufReader::new(rest())).map_err(unreadable)?;
        }
        self.seen_of_line = (mark.length - line_start) as usize;
        self.last_mark = marks.all.contains(&mark).then_some((mark, false));
        self.sample = self.file.sample(self.start + prefix.length)?;
        (self.committed, self.handed_over, self.read) = (prefix.clone(), prefix.clone(), prefix);
        self.cutter = LineCutter::default();
        Ok(true)
    }

    /// Reads the next lines. With `is_complete`, no more will be written, so the last line needs no line ending.
    pub(super) fn read(&mut self, is_complete: bool) -> Result<Growth> {
        let offset = self.start + self.read.length;
        let bytes = self.file.bytes(offset..offset + READ_BYTES)?;
        let sample = self.file.sample(offset + bytes.len() as u64)?;
        // Checked last, in case the file was truncated and rewritten during the read.
        if self.file.metadata()?.len() < offset || self.file.sample(offset)? != self.sample {
            return Ok(Growth::Truncated);
        }
        let is_first = self.handed_over.length == self.committed.length;
        let mut cuts = self.cutter.feed(&bytes);
        if bytes.is_empty() {
            let Some(last) = is_complete.then(|| self.cutter.finish()).flatten() else { return Ok(Growth::Nothing) };
            cuts.push(last);
            self.handed_over = self.read.clone();
        }
        let (whole, rest) = bytes.split_at(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1));
        if !whole.is_empty() {
            self.read.extend(whole);
            self.handed_over = self.read.clone();
        }
        self.read.extend(rest);
        self.sample = sample;
        if let Some(Cut::Lines(lines)) = cuts.first_mut().filter(|_| is_first) {
            // Stored text is replaced with spaces, so that line numbers do not change.
            let seen = ingest::seen_part(lines, self.seen_of_line.min(lines.len()));
            lines[..seen].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        }
        Ok(Growth::Lines(cuts))
    }

    fn mark(&self) -> Mark {
        self.handed_over.mark(self.options)
    }

    /// The transaction ids to commit with the lines returned so far.
    pub(super) fn transaction_ids(&self, destinations: &[String]) -> Vec<TransactionId> {
        let new = NewMark { beginning: self.beginning.clone(), turn: self.turn, mark: self.mark() };
        let mut ids = NewMark::transaction_ids(&[new], destinations);
        // Drop the previous mark, or every commit would add one. A mark that this follower did not write is only set to
        // expire, because a copy of the file may still match it.
        if let Some((mark, is_own)) = self.last_mark {
            let (name, length) = (mark.name(&self.beginning, destinations), mark.length as i64);
            ids.push(match is_own {
                true => TransactionId::forget(name, length),
                false => TransactionId { expires: true, ..TransactionId::set(name, Some(length), length) },
            });
        }
        ids
    }

    /// Records that [`Self::transaction_ids`] have been committed.
    pub(super) fn advance(&mut self) {
        self.note_commit(Some(self.turn.unwrap_or(0).saturating_add(1)), true);
    }

    fn note_commit(&mut self, turn: Option<i64>, is_own: bool) {
        (self.turn, self.last_mark) = (turn, Some((self.mark(), is_own)));
        (self.committed, self.seen_of_line) = (self.handed_over.clone(), 0);
    }
}
