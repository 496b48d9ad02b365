//! Restricts a table to some destinations, behind a barrier that the optimizer cannot move anything through.
//!
//! A plain filtered view would not do: DataFusion may run the user's conditions first, and
//! `CAST(error_message AS INT)` would then quote another tenant's text in its error.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue, project_schema};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Expr, TableProviderFilterPushDown, col, lit};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;

use crate::provider::ScanFiles;

#[derive(Debug)]
pub(crate) struct Scoped {
    table: Arc<dyn ScanFiles>,
    /// The destination column and the condition on it. `None` shows no rows, as for an account-wide table.
    scope: Option<(&'static str, Expr)>,
}

impl Scoped {
    pub(crate) fn new(table: Arc<dyn ScanFiles>, column: Option<&'static str>, destinations: &[String]) -> Self {
        let values = destinations.iter().map(|destination| lit(ScalarValue::Utf8View(Some(destination.clone()))));
        let column = column.filter(|_| !destinations.is_empty());
        Self { table, scope: column.map(|column| (column, col(column).in_list(values.collect(), false))) }
    }
}

/// Whether the filter compares a column with a constant. That cannot fail, so no error can leak a hidden row.
fn is_leakproof(filter: &Expr) -> bool {
    matches!(filter, Expr::BinaryExpr(BinaryExpr { left, op, right })
        if op.supports_propagation() && matches!((&**left, &**right), (Expr::Column(_), Expr::Literal(..))))
}

#[async_trait]
impl TableProvider for Scoped {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if is_leakproof(filter) {
                TableProviderFilterPushDown::Inexact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let Some((column, scope)) = &self.scope else {
            return Ok(Arc::new(EmptyExec::new(project_schema(&schema, projection)?)));
        };
        let wanted = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let mut read = wanted.clone();
        let destination = schema.index_of(column)?;
        if !read.contains(&destination) {
            read.push(destination);
        }

        let row_filter = filters.iter().cloned().map(unnormalize_col).fold(scope.clone(), Expr::and);
        let scan = self.table.scan_files(state, Some(&read), filters, Some(row_filter)).await?;
        let scope = state.create_physical_expr(scope.clone(), &DFSchema::try_from(scan.schema())?)?;
        let inner: Arc<dyn ExecutionPlan> = Arc::new(FilterExec::try_new(scope, scan)?);
        let schema = inner.schema();
        let partitions = (0..inner.output_partitioning().partition_count()).map(|partition| {
            Arc::new(OpaquePartition { plan: inner.clone(), partition, schema: schema.clone() })
                as Arc<dyn PartitionStream>
        });
        let shown = (0..wanted.len()).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), partitions.collect(), Some(&shown), [], false, None)?))
    }
}

/// One partition of a plan, which the plan around it sees only as a stream.
#[derive(Debug)]
struct OpaquePartition {
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    schema: SchemaRef,
}

impl PartitionStream for OpaquePartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let started = self.plan.execute(self.partition, context);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter([started]).try_flatten()))
    }
}
