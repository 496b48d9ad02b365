//! Encodes one buffer of an append into a file for each day.
//!
//! A day's file stays open while buffers go on bringing it rows. Otherwise a few late events in each buffer would make
//! most of the files, and every query would pay for opening them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};

use super::encoding::Encoding;
use super::file::{Columns, FileEncoder, RowIndex};
use crate::error::{Error, Result};
use crate::store::CONCURRENCY;
use crate::table::{DataFile, NewFile, Table};
use crate::task::{blocking, threads};
use crate::time::Day;

/// The files that stay open use at most `1 / OPEN_SHARE` of the buffer size in total.
const OPEN_SHARE: usize = 4;

pub(super) struct Flush {
    pub encoding: Encoding,
    pub columns: Columns,
    pub days: BTreeMap<Day, Vec<RowIndex>>,
    /// The files that the previous flush left open.
    pub open: BTreeMap<Day, FileEncoder>,
    /// Whether this is the append's last flush, which closes every file.
    pub is_last: bool,
}

/// What a flush did, even if it then failed.
#[derive(Default)]
pub(super) struct Flushed {
    pub files: Vec<DataFile>,
    pub open: BTreeMap<Day, FileEncoder>,
    pub failure: Option<Error>,
}

enum DayFile<Closed> {
    Open(Box<FileEncoder>),
    Closed(Closed),
}

impl Flush {
    pub(super) async fn run(self, table: Table) -> Flushed {
        let Self { encoding, columns, mut days, mut open, is_last } = self;
        let share = (encoding.buffer_bytes / OPEN_SHARE / days.len().max(1)) as u64;
        let full_size = if is_last { 0 } else { share.min(encoding.target_file_size) };
        for day in open.keys() {
            days.entry(*day).or_default();
        }
        let mut days = Vec::from_iter(days.into_iter().map(|(day, rows)| (day, rows, open.remove(&day))));
        // Largest first, so that the threads finish together.
        days.sort_by_key(|(_, rows, _)| std::cmp::Reverse(rows.len()));

        let columns = Arc::new(columns);
        let cores = Arc::new(tokio::sync::Semaphore::new(threads()));
        let (table, failed) = (&table, &AtomicBool::new(false));
        let files = stream::iter(days).map(move |(day, rows, file)| {
            let (columns, cores) = (columns.clone(), cores.clone());
            async move {
                let core = cores.acquire_owned().await;
                if failed.load(Ordering::Relaxed) {
                    return Ok(None);
                }
                let encode = move || -> Result<DayFile<NewFile>> {
                    let _core = core;
                    let mut file = file.map_or_else(|| FileEncoder::new(encoding), Ok)?;
                    file.add(&columns, &rows)?;
                    let stays_open = !rows.is_empty() && file.memory() < full_size;
                    Ok(if stays_open { DayFile::Open(file.into()) } else { DayFile::Closed(file.finish()?) })
                };
                Ok(Some(match blocking(encode).await? {
                    DayFile::Open(file) => (day, DayFile::Open(file)),
                    DayFile::Closed(file) => (day, DayFile::Closed(table.upload(Some(day), file).await?)),
                }))
            }
        });
        let mut files = files.buffer_unordered(CONCURRENCY);
        let mut flushed = Flushed::default();
        while let Some(file) = files.next().await {
            match file {
                Ok(Some((day, DayFile::Open(file)))) => drop(flushed.open.insert(day, *file)),
                Ok(Some((_, DayFile::Closed(file)))) => flushed.files.push(file),
                Ok(None) => {}
                Err(error) => {
                    failed.store(true, Ordering::Relaxed);
                    flushed.failure.get_or_insert(error);
                }
            }
        }
        flushed
    }
}
