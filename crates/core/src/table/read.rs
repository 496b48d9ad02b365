//! Reading whole data files back, for the work that rewrites or checks them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use object_store::path::Path;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};

use super::Table;
use super::file::DataFile;
use crate::error::{Error, ErrorKind, Result};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// A data file in memory. Its methods take the names of the columns to decode, or `None` for all.
pub struct Fetched {
    path: Path,
    bytes: bytes::Bytes,
    metadata: ArrowReaderMetadata,
}

impl Fetched {
    /// Every row. Decoding happens as the iterator is advanced.
    pub fn batches(
        &self,
        columns: Option<&[&str]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.decode(columns, None)
    }

    /// The positions of the rows that `matches` picks, when it is given batches of these columns.
    pub fn find(&self, columns: &[&str], matches: impl Fn(&RecordBatch) -> Vec<bool>) -> Result<Vec<usize>> {
        let mut picks = Vec::new();
        for batch in self.batches(Some(columns))? {
            picks.extend(matches(&batch?));
        }
        Ok((0..picks.len()).filter(|row| picks[*row]).collect())
    }

    /// The rows at these positions, which must rise.
    pub fn take(&self, columns: Option<&[&str]>, rows: &[usize]) -> Result<Vec<RecordBatch>> {
        let Some(last) = rows.last() else { return Ok(Vec::new()) };
        let selection = RowSelection::from_consecutive_ranges(rows.iter().map(|row| *row..row + 1), last + 1);
        self.decode(columns, Some(selection))?.collect()
    }

    fn decode(
        &self,
        columns: Option<&[&str]>,
        selection: Option<RowSelection>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone());
        if let Some(columns) = columns {
            builder = builder
                .with_projection(ProjectionMask::columns(self.metadata.parquet_schema(), columns.iter().copied()));
        }
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        let groups = builder.metadata().row_groups().iter();
        let widest = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        let rows = (BATCH_BYTES / (widest as usize).max(1)).clamp(1, BATCH_ROWS);
        let path = self.path.clone();
        let reader = builder.with_batch_size(rows).build().map_err(|cause| Error::corrupt(&path, cause))?;
        Ok(reader.map(move |batch| batch.map_err(|cause| Error::corrupt(&path, cause))))
    }
}

impl Table {
    /// Gets a file, and checks its size and checksum.
    pub async fn fetch(&self, file: &DataFile) -> Result<Fetched> {
        let path = self.layout().data(&file.name);
        let bytes = self.store().get(&path).await?;
        if let Some(damage) = file.damage(&bytes) {
            return Err(Error::corrupt(path, damage));
        }
        let options = ArrowReaderOptions::new().with_schema(self.definition().schema.clone());
        let metadata = ArrowReaderMetadata::load(&bytes, options).map_err(|cause| Error::corrupt(&path, cause))?;
        Ok(Fetched { path, bytes, metadata })
    }

    /// Whether a read of these files failed only because another process has since replaced one of them.
    pub async fn was_replaced(&self, error: &Error, files: &[Arc<DataFile>]) -> Result<bool> {
        if error.kind() != ErrorKind::NotFound {
            return Ok(false);
        }
        let snapshot = self.latest().await?;
        Ok(files.iter().any(|file| !snapshot.is_live(&file.name)))
    }

    /// What is wrong with a live file's published copy, if it has one. Its presence is checked elsewhere.
    pub async fn published_damage(&self, file: &DataFile) -> Result<Option<String>> {
        let path = self.layout().published(&file.name);
        let bytes = self.store().get_if_present(&path).await?;
        Ok(bytes.and_then(|bytes| file.damage(&bytes)).map(|damage| format!("{path} is damaged: {damage}")))
    }
}
