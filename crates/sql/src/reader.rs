//! Reads data files for DataFusion. The reader in DataFusion 55 turns some storage errors into text, so a missing file
//! could not be told from an outage.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{ParquetFileMetrics, ParquetFileReaderFactory};
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use runlog_core::error::{Error, ErrorKind, cause_of_type};
use runlog_core::search::{Probe, Sought};
use runlog_core::store::Store;
use runlog_core::task::threads;
use tokio::task::yield_now;

/// Enough for the footer of a file with a few row groups.
const FOOTER_BYTES: usize = 16 << 10;
/// A remote file up to this size is fetched whole, which is faster than one request for its footer and another for its
/// columns.
const SMALL_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) struct DataFileReaderFactory {
    pub store: Store,
    /// Holds the cache of Parquet footers.
    pub runtime: Arc<RuntimeEnv>,
    /// The text that every row of the answer holds. Row groups without it are not read.
    pub sought: Option<Arc<Sought>>,
}

impl DataFileReaderFactory {
    /// For each file, whether it has a row group that its index does not rule out.
    pub(crate) async fn have_rows(&self, files: Vec<PartitionedFile>) -> datafusion::error::Result<Vec<bool>> {
        let look = |files: &[PartitionedFile]| {
            let readers: Vec<_> =
                files.iter().map(|file| self.reader(file.object_meta.clone(), Count::new())).collect();
            SpawnedTask::spawn(async move {
                let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
                let mut have_rows = Vec::new();
                for mut reader in readers {
                    have_rows.push(reader.metadata(Some(&options)).await?.num_row_groups() > 0);
                    // A read of a disk does not wait, and a query can be stopped only where it does.
                    yield_now().await;
                }
                Ok::<_, ParquetError>(have_rows)
            })
        };
        let tasks: Vec<_> = files.chunks(files.len().div_ceil(threads()).max(1)).map(look).collect();
        let mut have_rows = Vec::new();
        for task in tasks {
            have_rows.extend(task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??);
        }
        Ok(have_rows)
    }

    fn reader(&self, file: ObjectMeta, bytes_scanned: Count) -> DataFileReader {
        let Self { store, runtime, sought } = self.clone();
        DataFileReader { store, runtime, sought, file, bytes_scanned, whole: None }
    }
}

impl ParquetFileReaderFactory for DataFileReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        _: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let metrics = ParquetFileMetrics::new(partition, file.object_meta.location.as_ref(), metrics);
        Ok(Box::new(self.reader(file.object_meta, metrics.bytes_scanned)))
    }
}

struct DataFileReader {
    store: Store,
    runtime: Arc<RuntimeEnv>,
    sought: Option<Arc<Sought>>,
    file: ObjectMeta,
    bytes_scanned: Count,
    whole: Option<Bytes>,
}

impl DataFileReader {
    /// The whole file, if it is small and in a remote store.
    async fn whole(&mut self) -> Result<Option<Bytes>> {
        if self.whole.is_none() && self.store.is_distant() && self.file.size <= SMALL_FILE_BYTES {
            match self.store.get(&self.file.location).await {
                Ok(bytes) if bytes.len() as u64 == self.file.size => self.whole = Some(bytes),
                Ok(bytes) => return Err(ParquetError::External(Box::new(self.wrong_size(bytes.len() as u64)))),
                Err(error) => return Err(self.diagnose(error).await),
            }
        }
        Ok(self.whole.clone())
    }

    fn wrong_size(&self, size: u64) -> Error {
        Error::corrupt(&self.file.location, format!("it has {size} bytes where the log records {}", self.file.size))
    }

    async fn read(&mut self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.bytes_scanned.add(ranges.iter().map(|range| range.end - range.start).sum::<u64>() as usize);
        if let Some(whole) = self.whole().await? {
            return ranges
                .iter()
                .map(|range| whole.get_bytes(range.start, (range.end - range.start) as usize))
                .collect();
        }
        match self.store.get_ranges(&self.file.location, ranges).await {
            Ok(bytes) => Ok(bytes),
            Err(error) => Err(self.diagnose(error).await),
        }
    }

    /// The file's footer, less the row groups that its index rules out.
    async fn metadata(&mut self, options: Option<&ArrowReaderOptions>) -> Result<Arc<ParquetMetaData>> {
        let footer = self.footer(options).await?;
        let Some(sought) = self.sought.clone() else { return Ok(footer) };
        let probe = Probe::new(&sought, &footer, self.file.size);
        let filters = if probe.ranges.is_empty() { Vec::new() } else { self.read(&probe.ranges).await? };
        let groups = probe.possible_row_groups(&filters);
        if groups.len() == footer.num_row_groups() {
            return Ok(footer);
        }
        let groups = groups.into_iter().map(|group| footer.row_group(group).clone()).collect();
        Ok(Arc::new(ParquetMetaData::new(footer.file_metadata().clone(), groups)))
    }

    async fn footer(&mut self, options: Option<&ArrowReaderOptions>) -> Result<Arc<ParquetMetaData>> {
        if let Some(whole) = self.whole().await? {
            let metadata = ParquetMetaDataReader::new().parse_and_finish(&whole);
            let damaged = |cause| ParquetError::External(Box::new(Error::corrupt(&self.file.location, cause)));
            return metadata.map(Arc::new).map_err(damaged);
        }
        let footer = DFParquetMetadata::new(self.store.objects(), &self.file)
            .with_file_metadata_cache(Some(self.runtime.cache_manager.get_file_metadata_cache()))
            .with_metadata_size_hint(Some(FOOTER_BYTES))
            .with_page_index_policy(options.map(ArrowReaderOptions::column_index_policy));
        let error = match footer.fetch_metadata().await {
            Ok(metadata) => return Ok(metadata),
            Err(error) => match cause_of_type::<object_store::Error>(&error) {
                Some(storage) => runlog_core::store::describe(storage),
                None => Error::corrupt(&self.file.location, error.strip_backtrace()),
            },
        };
        Err(self.diagnose(error).await)
    }

    /// Classifies a read error. A live file that is missing or has the wrong size is corruption, not an outage.
    async fn diagnose(&self, error: Error) -> ParquetError {
        let path = &self.file.location;
        let error = match error.kind() {
            ErrorKind::NotFound => Error::corrupt("the table", error.message())
                .with_hint("if `erase` or `maintain` has just run, try again"),
            ErrorKind::Unavailable => match self.store.size(path).await {
                Ok(size) if size != self.file.size => self.wrong_size(size),
                _ => error,
            },
            _ => error,
        };
        ParquetError::External(Box::new(error))
    }
}

impl AsyncFileReader for DataFileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.read(&[range]).await?.remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move { self.read(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.metadata(options).boxed()
    }
}
