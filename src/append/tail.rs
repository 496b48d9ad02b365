//! Reads whole lines from a file that grows, is rotated or is truncated.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::ingest::MAX_RECORD;

/// How much of each end of the text read so far identifies a file.
const SAMPLE: u64 = 4096;
const READ_BYTES: u64 = 1 << 20;
/// How much of an oversized line is kept.
const EXCERPT: usize = 4096;

/// How far a file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub offset: u64,
    pub lines: u64,
    /// Of the bytes at the start and just before the offset. Names and inodes are reused; content tells files apart.
    pub fingerprint: i64,
}

#[derive(Debug)]
pub(super) enum Step {
    Lines(Vec<u8>),
    /// The start of a line that is too long.
    Oversized(Vec<u8>),
    /// What follows is from the start of another file.
    NextFile,
    /// Nothing more for now.
    Idle,
}

/// A step, and how many bytes of the input it stands for.
#[derive(Debug)]
pub(super) struct Cut {
    pub step: Step,
    pub length: u64,
}

/// Cuts a stream of bytes at line ends.
#[derive(Debug, Default)]
pub(super) struct LineCutter {
    partial: Vec<u8>,
    /// How much has been dropped of an oversized line.
    dropped: u64,
    /// Zeros before the line. Truncating a file that a program goes on writing leaves them where its old lines were.
    hole: u64,
}

impl LineCutter {
    /// Returns the lines that these bytes complete.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Cut> {
        let mut steps = Vec::new();
        let zeros = if self.partial.is_empty() && self.dropped == 0 {
            bytes.iter().take_while(|byte| **byte == 0).count()
        } else {
            0
        };
        self.hole += zeros as u64;
        let mut bytes = &bytes[zeros..];
        let first_end = memchr::memchr(b'\n', bytes);
        if self.dropped > 0 || self.partial.len() + first_end.unwrap_or(bytes.len()) > MAX_RECORD {
            let (line, rest) = bytes.split_at(first_end.map_or(bytes.len(), |end| end + 1));
            self.dropped += (line.len() + self.partial.len().saturating_sub(EXCERPT)) as u64;
            self.partial.truncate(EXCERPT);
            if first_end.is_some() {
                let length = std::mem::take(&mut self.dropped) + self.partial.len() as u64;
                steps.push(Cut { step: Step::Oversized(std::mem::take(&mut self.partial)), length });
            }
            bytes = rest;
        }
        let (whole, rest) = bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        if !whole.is_empty() {
            self.partial.extend_from_slice(whole);
            let length = self.partial.len() as u64;
            steps.push(Cut { step: Step::Lines(std::mem::take(&mut self.partial)), length });
        }
        self.partial.extend_from_slice(rest);
        if let Some(first) = steps.first_mut() {
            first.length += std::mem::take(&mut self.hole);
        }
        steps
    }

    /// The last line of an input that has ended without a line ending.
    pub(super) fn finish(&mut self) -> Option<Cut> {
        let length = self.pending();
        let line = std::mem::take(&mut self.partial);
        self.hole = 0;
        let step = if std::mem::take(&mut self.dropped) > 0 { Step::Oversized(line) } else { Step::Lines(line) };
        (length > 0).then_some(Cut { step, length })
    }

    fn pending(&self) -> u64 {
        self.partial.len() as u64 + self.dropped + self.hole
    }
}

#[derive(Debug)]
pub(super) struct Tail {
    path: PathBuf,
    file: Option<File>,
    offset: u64,
    fingerprint: i64,
    cutter: LineCutter,
}

impl Tail {
    pub(super) fn new(path: PathBuf, position: Position) -> Self {
        Self {
            path,
            file: None,
            offset: position.offset,
            fingerprint: position.fingerprint,
            cutter: LineCutter::default(),
        }
    }

    /// The offset after the lines returned so far.
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn fingerprint(&self) -> i64 {
        self.fingerprint
    }

    pub(super) fn read(&mut self) -> io::Result<Vec<Step>> {
        let mut file = match self.file.take() {
            Some(file) if self.holds_what_we_read(&file)? => file,
            _ => match self.find_what_we_read()? {
                Some(file) => file,
                // A file that is only missing may come back as it was.
                None if self.offset == 0 || !self.path.exists() => return Ok(vec![Step::Idle]),
                None => return Ok(vec![self.restart(None)]),
            },
        };
        // Decided before reading, so that lines written just before a rotation are still found.
        let successor = self.successor(&file)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset + self.cutter.pending()))?;
        file.by_ref().take(READ_BYTES).read_to_end(&mut bytes)?;
        // Truncated and written again while we read: those bytes are not what follows.
        if !self.holds_what_we_read(&file)? {
            return Ok(Vec::new());
        }
        let mut steps = self.cutter.feed(&bytes);
        if bytes.is_empty() && successor.is_some() {
            match self.cutter.finish() {
                Some(last_line) => steps.push(last_line),
                None => return Ok(vec![self.restart(successor)]),
            }
        }
        self.offset += steps.iter().map(|cut| cut.length).sum::<u64>();
        self.fingerprint = fingerprint(&file, self.offset)?;
        self.file = Some(file);
        Ok(if bytes.is_empty() && steps.is_empty() {
            vec![Step::Idle]
        } else {
            steps.into_iter().map(|cut| cut.step).collect()
        })
    }

    fn restart(&mut self, file: Option<File>) -> Step {
        *self = Self { file, ..Self::new(std::mem::take(&mut self.path), Position::default()) };
        Step::NextFile
    }

    fn holds_what_we_read(&self, file: &File) -> io::Result<bool> {
        let long_enough = file.metadata()?.len() >= self.offset + self.cutter.pending();
        Ok(long_enough && fingerprint(file, self.offset)? == self.fingerprint)
    }

    /// The file at the path, or the rotated or copied one beside it that we were reading.
    fn find_what_we_read(&mut self) -> io::Result<Option<File>> {
        self.cutter = LineCutter::default();
        let rotated = if self.offset > 0 { self.rotated()? } else { Vec::new() };
        for path in std::iter::once(self.path.clone()).chain(rotated.into_iter().rev().map(|(_, path)| path)) {
            if let Some(file) = open(&path)?
                && self.holds_what_we_read(&file)?
            {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// The file to read after this one, if this one has been rotated away and the next has begun.
    fn successor(&self, file: &File) -> io::Result<Option<File>> {
        let ours = file.metadata()?;
        let Some(current) = open(&self.path)? else { return Ok(None) };
        let metadata = current.metadata()?;
        if same_file(&ours, &metadata) {
            return Ok(None);
        }
        for (modified, path) in self.rotated()? {
            if let Some(next) = open(&path)?.filter(|_| ours.modified().is_ok_and(|ours| modified > ours))
                && !same_file(&ours, &next.metadata()?)
            {
                return Ok(Some(next));
            }
        }
        // Until the new file has something in it, the program may still be writing to the old one.
        Ok((metadata.len() > 0).then_some(current))
    }

    /// Files such as `NAME.1` and `NAME-20260301`, oldest first. Compressed ones cannot be followed.
    fn rotated(&self) -> io::Result<Vec<(SystemTime, PathBuf)>> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let mut found = Vec::new();
        for entry in std::fs::read_dir(self.path.parent().unwrap_or(&self.path))? {
            let entry = entry?;
            let other = entry.file_name();
            let is_stamp =
                |rest: &str| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_digit() || ".-_T".contains(c));
            if other.to_string_lossy().strip_prefix(&*name).is_some_and(is_stamp) {
                found.extend(
                    entry.metadata().and_then(|metadata| metadata.modified()).ok().map(|time| (time, entry.path())),
                );
            }
        }
        found.sort();
        Ok(found)
    }
}

fn open(path: &Path) -> io::Result<Option<File>> {
    File::open(path)
        .map(Some)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

#[cfg(unix)]
fn same_file(a: &std::fs::Metadata, b: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(not(unix))]
fn same_file(a: &std::fs::Metadata, b: &std::fs::Metadata) -> bool {
    a.created().ok() == b.created().ok()
}

fn fingerprint(mut file: &File, offset: u64) -> io::Result<i64> {
    if offset == 0 {
        return Ok(0);
    }
    let length = offset.min(SAMPLE);
    let mut sample = Vec::new();
    for start in [0, offset - length] {
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(length).read_to_end(&mut sample)?;
    }
    Ok((twox_hash::XxHash64::oneshot(0, &sample) >> 1) as i64)
}
