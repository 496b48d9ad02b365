//! Spills events that span many days to local disk, and reads them back roughly in order of day.
//! Otherwise a backfill in random order would write a tiny file for every day from every buffer.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;

use arrow::array::RecordBatch;
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;

use super::file::RowIndex;
use crate::error::{Error, Result};
use crate::event::schema;
use crate::time::Day;

/// The number of days in one bucket. A buffer that holds more than twice as many days is spilled.
pub(super) const BUCKET_DAYS: usize = 32;

pub(super) struct Spill {
    writer: FileWriter<BufWriter<File>>,
    /// For each batch in the file, its bucket of days and its position.
    index: Vec<(i32, usize)>,
}

impl Spill {
    pub(super) fn new() -> Result<Self> {
        let writer = FileWriter::try_new_buffered(tempfile::tempfile().map_err(failed)?, &schema::input_schema());
        Ok(Self { writer: writer.map_err(failed)?, index: Vec::new() })
    }

    pub(super) fn write(&mut self, batches: &[RecordBatch], days: BTreeMap<Day, Vec<RowIndex>>) -> Result<()> {
        let mut buckets: BTreeMap<i32, Vec<(usize, usize)>> = BTreeMap::new();
        for (day, indexes) in days {
            let rows = indexes.into_iter().map(|index| (index.batch as usize, index.row as usize));
            buckets.entry(day.number().div_euclid(BUCKET_DAYS as i32)).or_default().extend(rows);
        }
        let batches: Vec<&RecordBatch> = batches.iter().collect();
        for (bucket, rows) in buckets {
            for some in rows.chunks(8192) {
                self.writer.write(&arrow::compute::interleave_record_batch(&batches, some)?).map_err(failed)?;
                self.index.push((bucket, self.index.len()));
            }
        }
        Ok(())
    }

    /// Everything that was written, one bucket of days after another.
    pub(super) fn read(mut self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let file = self.writer.into_inner().map_err(failed)?.into_inner().map_err(failed)?;
        let mut reader = FileReader::try_new_buffered(file, None).map_err(failed)?;
        self.index.sort_unstable();
        Ok(self.index.into_iter().map(move |(_, position)| {
            reader.set_index(position).map_err(failed)?;
            reader.next().ok_or_else(|| failed("it ended early"))?.map_err(failed)
        }))
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("a temporary file in {} failed: {cause}", std::env::temp_dir().display()))
}
