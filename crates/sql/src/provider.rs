//! A stored table as DataFusion sees it: the live files whose times can match, scanned as Parquet.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, Date32Array, TimestampMicrosecondArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{Column, DFSchema, ScalarValue, Statistics};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use object_store::memory::InMemory;
use runlog_core::account::Connections;
use runlog_core::error::Error;
use runlog_core::event::schema;
use runlog_core::search::Sought;
use runlog_core::table::{DataFile, Derived, FileSet, Table};
use runlog_core::time::{Day, Span, Timestamp};

use crate::commits::time_value;
use crate::distant::DISTANT_URL;
use crate::error::SqlError;
use crate::reader::DataFileReaderFactory;
use crate::search;
use crate::snapshots::Snapshots;

/// A table for someone else's DataFusion session. Each scan reads the latest commit.
pub fn latest_table_provider(table: &Table) -> Arc<dyn TableProvider> {
    Arc::new(Provider::new(table, Files::Latest))
}

#[derive(Debug, Clone)]
pub(crate) struct Provider {
    table: Table,
    schema: TableSchema,
    files: Files,
    /// Limits the table to the files that have a tag, or to those that lack it.
    tagged: Option<(&'static str, bool)>,
    uses_index: bool,
    /// What fills in the rows after they are read, which the index knows nothing of.
    connections: Option<Arc<Connections>>,
}

/// A table that a scope can be put around.
#[async_trait]
pub(crate) trait ScanFiles: TableProvider {
    /// Scans the files that `filters` do not rule out. Only `row_filter` is run on rows, and may let others through.
    async fn scan_files(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        row_filter: Option<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

/// Where a scan gets the table's files.
#[derive(Debug, Clone)]
pub(crate) enum Files {
    Latest,
    Pinned(Arc<Snapshots>),
    Derived(Arc<dyn Derived>, Arc<Snapshots>),
}

impl Provider {
    pub(crate) fn new(table: &Table, files: Files) -> Self {
        // Views of strings point into the decompressed pages and dictionaries, so text is not copied.
        let as_read = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Field::clone(field).with_data_type(DataType::Utf8View),
            _ => Field::clone(field),
        };
        let columns = Schema::new(table.definition().schema.fields().iter().map(as_read).collect::<Vec<_>>());
        // Every stored row has a day, but a derived one may not.
        let is_nullable = matches!(files, Files::Derived(..));
        let partition =
            table.definition().partition.map(|name| Arc::new(Field::new(name, DataType::Date32, is_nullable)));
        let schema =
            TableSchema::builder(Arc::new(columns)).with_table_partition_cols(Vec::from_iter(partition)).build();
        Self {
            table: table.clone(),
            schema,
            files,
            tagged: None,
            uses_index: table.definition().partition.is_some(),
            connections: None,
        }
    }

    /// The time that the text index saves tells what a file holds, also in the rows that a scope hides.
    pub(crate) fn without_index(self) -> Self {
        Self { uses_index: false, ..self }
    }

    /// The files with a tag and those without, if these are the events at one commit.
    pub(crate) fn events_split_by(&self, tag: &'static str) -> Option<[Self; 2]> {
        let can_split = self.table.name() == schema::TABLE && matches!(self.files, Files::Pinned(_));
        can_split.then(|| [true, false].map(|has_tag| Self { tagged: Some((tag, has_tag)), ..self.clone() }))
    }

    pub(crate) fn placed_by(self, connections: Arc<Connections>) -> Self {
        Self { connections: Some(connections), ..self }
    }

    fn sought(&self, filters: &[Expr]) -> Option<Sought> {
        let rows = || self.connections.iter().flat_map(|connections| connections.rows());
        let destinations: Vec<_> = rows().filter_map(|(id, row)| Some((id, row.destination.as_deref()?))).collect();
        let names: Vec<_> = rows().filter_map(|(id, row)| Some((id, row.name.as_deref()?))).collect();
        Some(
            search::sought(filters)?
                .or_filled_in("destination_id", &destinations)
                .or_filled_in("resource_name", &names),
        )
    }

    async fn file_sets(&self) -> Result<Vec<FileSet>, Error> {
        let snapshot = match &self.files {
            Files::Latest => self.table.existing().await?,
            Files::Pinned(snapshots) => snapshots.get(&self.table).await?,
            Files::Derived(derived, snapshots) => return snapshots.files_of(&**derived).await,
        };
        Ok(vec![FileSet { table: self.table.clone(), files: snapshot.files().cloned().collect() }])
    }

    fn source(
        &self,
        state: &dyn Session,
        readers: DataFileReaderFactory,
        filters: &[Expr],
        row_filter: Option<Expr>,
    ) -> Result<ParquetSource> {
        let mut source = ParquetSource::new(self.schema.clone())
            .with_parquet_file_reader_factory(Arc::new(readers))
            .with_pushdown_filters(filters.iter().any(is_selective))
            .with_reorder_filters(true);
        if let Some(filter) = row_filter {
            source = source.with_predicate(state.create_physical_expr(filter, &DFSchema::try_from(self.schema())?)?);
        }
        Ok(source)
    }

    fn scan_of(
        &self,
        state: &dyn Session,
        table: &Table,
        source: ParquetSource,
        files: &[&Arc<DataFile>],
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // DataFusion requires a store for the URL, although our readers use their own.
        let url = ObjectStoreUrl::parse(if table.store().is_distant() { DISTANT_URL } else { "runlog://near" })?;
        state.runtime_env().register_object_store(url.as_ref(), Arc::new(InMemory::new()));
        let mut groups = vec![Vec::new(); state.config().target_partitions().min(files.len())];
        let count = groups.len();
        for (index, file) in files.iter().enumerate() {
            groups[index % count].push(self.partitioned(file));
        }
        // The count is inexact on purpose: an exact one would answer count(*) without noticing a missing file.
        let rows = Precision::Inexact(files.iter().map(|file| file.stats.rows as usize).sum());
        let config = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_file_groups(groups.into_iter().map(FileGroup::new).collect())
            .with_statistics(Statistics::new_unknown(&self.schema()).with_num_rows(rows))
            .with_projection_indices(projection.cloned())?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    fn partitioned(&self, file: &DataFile) -> PartitionedFile {
        let mut partitioned = PartitionedFile::new(String::new(), file.size());
        partitioned.object_meta.location = self.table.layout().data(&file.name);
        if self.table.definition().partition.is_none() {
            return partitioned;
        }
        let mut statistics = Statistics::new_unknown(self.schema.file_schema());
        for (field, column) in self.schema.file_schema().fields().iter().zip(&mut statistics.column_statistics) {
            if let Some(span) = file.span(field.name()).filter(|_| !field.is_nullable()) {
                // DataFusion skips a file only by bounds that are called exact, and takes equal ones for a constant.
                column.min_value = Precision::Exact(time_value(span.first));
                column.max_value = Precision::Exact(time_value(span.last + Duration::from_micros(1)));
                column.null_count = Precision::Exact(0);
            }
        }
        partitioned
            .with_partition_values(vec![ScalarValue::Date32(file.day.map(Day::number))])
            .with_statistics(Arc::new(statistics))
    }
}

#[async_trait]
impl ScanFiles for Provider {
    async fn scan_files(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        row_filter: Option<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let sought = self.uses_index.then(|| crate::with_large_stack(|| self.sought(filters))).flatten().map(Arc::new);
        let mut scans = Vec::new();
        for FileSet { table, files } in self.file_sets().await.map_err(SqlError::from)? {
            let files = files.iter().filter(|file| self.tagged.is_none_or(|(tag, has)| file.has_tag(tag) == has));
            let mut files = may_match(state, &self.schema(), filters, files.collect())?;
            let (store, runtime) = (table.store().clone(), state.runtime_env().clone());
            let readers = DataFileReaderFactory { store, runtime, sought: sought.clone() };
            // DataFusion takes longer to open a file than a disk takes to give its index. On a bucket the reader looks
            // at the index instead, so that a query that ends early makes no requests for the rest.
            if sought.is_some() && !table.store().is_distant() {
                let keep = readers.have_rows(files.iter().map(|file| self.partitioned(file)).collect()).await?;
                files = files.into_iter().zip(keep).filter_map(|(file, keep)| keep.then_some(file)).collect();
            }
            // Newest first: "the latest N" is the commonest question, and it can then skip the older files.
            files.reverse();
            if !files.is_empty() {
                let source = self.source(state, readers, filters, row_filter.clone())?;
                scans.push(self.scan_of(state, &table, source, &files, projection)?);
            }
        }
        union_of(scans, &self.schema(), projection)
    }
}

/// The rows of all the scans, of which there may be none.
pub(crate) fn union_of(
    scans: Vec<Arc<dyn ExecutionPlan>>,
    schema: &SchemaRef,
    projection: Option<&Vec<usize>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    if scans.is_empty() {
        return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(schema, projection)?)));
    }
    UnionExec::try_new(scans)
}

/// Whether to apply the filter while decoding. That is faster only if it skips most pages of the other columns.
fn is_selective(filter: &Expr) -> bool {
    let is_key = |expr| search::key_column(expr).is_some();
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, .. }) => is_key(left),
        Expr::InList(list) => !list.negated && is_key(&list.expr),
        _ => false,
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    /// The optimizer hands the filters to the Parquet reader later.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scan_files(state, projection, filters, None).await
    }
}

/// The files whose days, times and counts of NULLs allow the filters to be true.
pub(crate) fn may_match<'f>(
    state: &dyn Session,
    schema: &SchemaRef,
    filters: &[Expr],
    files: Vec<&'f Arc<DataFile>>,
) -> Result<Vec<&'f Arc<DataFile>>> {
    let is_time =
        |column: &&Column| schema.field_with_name(column.name()).is_ok_and(|field| field.data_type().is_temporal());
    let may_skip = |filter: &&Expr| matches!(filter, Expr::IsNotNull(_)) || filter.column_refs().iter().any(is_time);
    let Some(filter) = conjunction(filters.iter().filter(may_skip).cloned()) else { return Ok(files) };
    let filter = datafusion::logical_expr::expr_rewriter::unnormalize_col(filter);
    let filter = state.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?)?;
    let predicate = PruningPredicateBuilder::new().with_file_schema(schema.clone()).try_build(filter)?;
    let keep = predicate.prune(&FileTimeBounds { files: &files, schema })?;
    Ok(files.into_iter().zip(keep).filter_map(|(file, keep)| keep.then_some(file)).collect())
}

struct FileTimeBounds<'a> {
    files: &'a [&'a Arc<DataFile>],
    schema: &'a Schema,
}

impl FileTimeBounds<'_> {
    fn values(&self, column: &Column, end: fn(Span) -> Timestamp) -> Option<ArrayRef> {
        let files = self.files.iter();
        match self.schema.field_with_name(column.name()).ok()?.data_type() {
            DataType::Timestamp(..) => {
                let times = files.map(|file| file.span(column.name()).map(|span| end(span).micros()));
                Some(Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone("UTC")))
            }
            // A partitioned table's only date is its partition, and other tables' files have no day.
            DataType::Date32 => Some(Arc::new(files.map(|file| file.day.map(Day::number)).collect::<Date32Array>())),
            _ => None,
        }
    }
}

impl PruningStatistics for FileTimeBounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, |span| span.first)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, |span| span.last)
    }

    fn num_containers(&self) -> usize {
        self.files.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let counts = self.files.iter().map(|file| file.stats.nulls.get(column.name()).copied());
        Some(Arc::new(counts.collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        // A file that another engine wrote may have no count.
        Some(Arc::new(
            self.files.iter().map(|file| Some(file.stats.rows).filter(|rows| *rows > 0)).collect::<UInt64Array>(),
        ))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
