//! Limits the total size of one record's events. Shared fields can make it thousands of times the record's size.

use crate::error::{Error, ErrorKind, Result};
use crate::event::Row;

const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Expansion {
    bytes: usize,
}

impl Expansion {
    pub(super) fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes <= MAX_BYTES {
            return Ok(());
        }
        Err(Error::new(ErrorKind::TooLarge, format!("one record's events come to more than {} MiB", MAX_BYTES >> 20))
            .with_hint("each event repeats the fields that they share, so send fewer in one record"))
    }

    pub(super) fn add_row(&mut self, row: &Row<'_>) -> Result<()> {
        self.add(row.bytes())
    }
}
