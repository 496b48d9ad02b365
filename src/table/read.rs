//! Reading whole data files back, for the work that rewrites or checks them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::Table;
use super::file::DataFile;
use crate::error::{Error, ErrorKind, Result};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

impl Table {
    /// The batches of a file, after checking its size and checksum. `columns` picks columns by position.
    /// Decoding happens as the iterator is advanced.
    pub(crate) async fn read(
        &self,
        file: &DataFile,
        columns: Option<&[usize]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let path = self.layout().data(&file.name);
        let bytes = self.store().get(&path).await?;
        if let Some(damage) = file.damage(&bytes) {
            return Err(Error::corrupt(path, damage));
        }
        let open = |bytes: Bytes| {
            let options = ArrowReaderOptions::new().with_schema(self.definition().schema.clone());
            let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
            let projection = columns.map_or_else(ProjectionMask::all, |columns| {
                ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied())
            });
            let groups = builder.metadata().row_groups().iter();
            let widest = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
            let rows = (BATCH_BYTES / (widest as usize).max(1)).clamp(1, BATCH_ROWS);
            builder.with_projection(projection).with_batch_size(rows).build()
        };
        let reader = open(bytes).map_err(|cause| Error::corrupt(&path, cause))?;
        Ok(reader.map(move |batch| batch.map_err(|cause| Error::corrupt(&path, cause))))
    }

    /// Whether a read of these files failed only because another process has since replaced one of them.
    pub(crate) async fn was_replaced(&self, error: &Error, files: &[Arc<DataFile>]) -> Result<bool> {
        if error.kind() != ErrorKind::NotFound {
            return Ok(false);
        }
        let snapshot = self.latest().await?;
        Ok(files.iter().any(|file| !snapshot.is_live(&file.name)))
    }

    /// What is wrong with a live file's published copy, if it has one. Its presence is checked elsewhere.
    pub(crate) async fn published_damage(&self, file: &DataFile) -> Result<Option<String>> {
        let path = self.layout().published(&file.name);
        let bytes = self.store().get_if_present(&path).await?;
        Ok(bytes.and_then(|bytes| file.damage(&bytes)).map(|damage| format!("{path} is damaged: {damage}")))
    }
}
