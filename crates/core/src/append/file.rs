//! A file that several readers take bytes from, each at its own offset.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::ingest::{self, ByteStream, unreadable};
use crate::task::lock;

/// How much of each end of a part of a file stands for all of it.
const SAMPLE_BYTES: u64 = 4096;

#[derive(Debug, Clone)]
pub(super) struct SharedFile {
    file: Arc<Mutex<File>>,
}

impl SharedFile {
    pub(super) fn new(file: File) -> Self {
        Self { file: Arc::new(Mutex::new(file)) }
    }

    pub(super) fn metadata(&self) -> Result<Metadata> {
        lock(&self.file).metadata().map_err(unreadable)
    }

    /// As many of these bytes as it has.
    pub(super) fn stream(&self, range: Range<u64>) -> ByteStream {
        Box::new(Part { file: self.clone(), offset: range.start }.take(range.end.saturating_sub(range.start)))
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream(range).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    pub(super) fn is_compressed(&self) -> Result<bool> {
        Ok(ingest::is_compressed(&self.bytes(0..4)?))
    }

    /// A temporary file with what it holds, if it is compressed, and otherwise itself.
    pub(super) fn decompressed(&self) -> Result<Self> {
        if !self.is_compressed()? {
            return Ok(self.clone());
        }
        let mut file = tempfile::tempfile().map_err(unreadable)?;
        io::copy(&mut ingest::decompressed(self.stream(0..u64::MAX))?, &mut file).map_err(unreadable)?;
        Ok(Self::new(file))
    }

    /// A hash of the bytes at its start and just before `end`. Earlier releases stored these, so it must not change.
    pub(super) fn sample(&self, end: u64) -> Result<i64> {
        let length = end.min(SAMPLE_BYTES);
        let ends = [self.bytes(0..length)?, self.bytes(end - length..end)?].concat();
        Ok((twox_hash::XxHash64::oneshot(0, &ends) >> 1) as i64)
    }
}

struct Part {
    file: SharedFile,
    offset: u64,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = lock(&self.file.file);
        file.seek(SeekFrom::Start(self.offset))?;
        let read = file.read(buffer)?;
        self.offset += read as u64;
        Ok(read)
    }
}
