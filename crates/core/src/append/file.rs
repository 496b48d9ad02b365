//! A file that several readers take bytes from, each at its own offset.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::ingest::{self, ByteStream, unreadable};
use crate::task::lock;

/// The number of bytes that [`SharedFile::sample`] hashes at each end.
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

    /// Streams the bytes in `range`, stopping early at the end of the file.
    pub(super) fn stream(&self, range: Range<u64>) -> ByteStream {
        Box::new(FileCursor { file: self.clone(), offset: range.start }.take(range.end.saturating_sub(range.start)))
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream(range).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    pub(super) fn is_compressed(&self) -> Result<bool> {
        Ok(ingest::is_compressed(&self.bytes(0..4)?))
    }

    /// Decompresses the file into a temporary one. An uncompressed file is returned as it is.
    pub(super) fn decompressed(&self) -> Result<Self> {
        if !self.is_compressed()? {
            return Ok(self.clone());
        }
        let mut file = tempfile::tempfile().map_err(unreadable)?;
        io::copy(&mut ingest::decompressed(self.stream(0..u64::MAX))?, &mut file).map_err(unreadable)?;
        Ok(Self::new(file))
    }

    /// A hash of the bytes at the file's start and just before `end`. Stores can hold these hashes, so the calculation
    /// must not change.
    pub(super) fn sample(&self, end: u64) -> Result<i64> {
        let length = end.min(SAMPLE_BYTES);
        let ends = [self.bytes(0..length)?, self.bytes(end - length..end)?].concat();
        Ok((twox_hash::XxHash64::oneshot(0, &ends) >> 1) as i64)
    }
}

struct FileCursor {
    file: SharedFile,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = lock(&self.file.file);
        file.seek(SeekFrom::Start(self.offset))?;
        let read = file.read(buffer)?;
        self.offset += read as u64;
        Ok(read)
    }
}
