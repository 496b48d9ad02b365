//! From an input's bytes to its text: undoing gzip and zstd, within a bound, and UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::text::{ByteStream, not_text, unreadable};
use crate::error::Result;
use crate::text::decoded;

/// Past this much output, data that expands more than `MAX_EXPANSION` times is refused. Logs expand 5 to 50 times.
const EXPANSION_GRACE: u64 = 64 << 20;
const MAX_EXPANSION: u64 = 250;

/// Whether the bytes start as gzip or zstd do.
pub fn is_compressed(start: &[u8]) -> bool {
    matches!(start, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// Undoes gzip or zstd, if the bytes start as either.
pub fn decompressed(source: ByteStream) -> Result<ByteStream> {
    let (magic, source) = peek(source)?;
    let consumed = Arc::new(AtomicU64::new(0));
    let counted = |source| Counted { source, count: consumed.clone() };
    let source: ByteStream = match magic {
        _ if !is_compressed(&magic) => return Ok(source),
        [0x1f, ..] => Box::new(flate2::read::MultiGzDecoder::new(counted(source))),
        _ => Box::new(zstd::Decoder::new(counted(source)).map_err(unreadable)?),
    };
    Ok(Box::new(Bounded { source, consumed, produced: 0 }))
}

/// An input's text: decompressed, in UTF-8, and without a byte-order mark.
/// Leading zeros are dropped too. They appear when a file is truncated while a program goes on writing to it.
pub fn text_of(source: ByteStream) -> Result<ByteStream> {
    let (mut source, mut has_hole) = (BufReader::new(decompressed(source)?), false);
    loop {
        let start = source.fill_buf().map_err(unreadable)?;
        match start.iter().take_while(|byte| **byte == 0).count() {
            0 if has_hole && start.is_empty() => return Err(not_text()),
            0 => return Ok(Box::new(decoded(source))),
            zeros => source.consume(zeros),
        }
        has_hole = true;
    }
}

/// The first four bytes, and the whole input again.
pub(super) fn peek(mut source: ByteStream) -> Result<([u8; 4], ByteStream)> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
    let magic = std::array::from_fn(|index| start.get(index).copied().unwrap_or(0));
    Ok((magic, Box::new(Cursor::new(start).chain(source))))
}

struct Counted {
    source: ByteStream,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        self.count.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

/// Stops a compression bomb.
struct Bounded {
    source: ByteStream,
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
        let read = self.source.read(buffer)?;
        self.produced += read as u64;
        Ok(read)
    }
}
