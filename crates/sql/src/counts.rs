//! Reads `(metrics ->> 'rows')::bigint` and its like from the typed columns, in the files whose writer found them equal.
//!
//! The scan gains columns. In such a file they are the counts, and NULL for the JSON. In any other they are NULL for the
//! counts, and the JSON. The expression then takes whichever is there.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, TableProviderFilterPushDown, when,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;
use runlog_core::event::schema::COUNT_COLUMNS;
use runlog_core::write::EXACT_COUNTS_TAG;

use crate::functions::member_as_text;
use crate::provider::{Provider, ScanFiles, union_of};

const METRICS: &str = "metrics";
const OTHER_METRICS: &str = "metrics without exact counts";

fn exact(count: &str) -> String {
    format!("exact {count}")
}

/// It must run after constants have been folded, and before columns and filters are pushed into scans.
#[derive(Debug)]
pub(crate) struct UseExactCounts;

impl OptimizerRule for UseExactCounts {
    fn name(&self) -> &str {
        "use_exact_counts"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // These two name their columns, so the added ones go no further.
        let input = match &plan {
            LogicalPlan::Projection(step) => &step.input,
            LogicalPlan::Aggregate(step) => &step.input,
            _ => return Ok(Transformed::no(plan)),
        };
        let Some(events) = scanned_events(input) else { return Ok(Transformed::no(plan)) };
        let mut reads_count = false;
        plan.apply(|step| {
            step.apply_expressions(|expr| {
                reads_count = reads_count || expr.exists(|part| Ok(count_read_by(part).is_some()))?;
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if !reads_count {
            return Ok(Transformed::no(plan));
        }
        plan.transform_up(|step| {
            Ok(Transformed::yes(match with_counts(step)? {
                LogicalPlan::TableScan(scan) => {
                    LogicalPlanBuilder::scan(scan.table_name, provider_as_source(events.clone()), None)?.build()?
                }
                LogicalPlan::SubqueryAlias(step) => {
                    LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(step.input, step.alias)?)
                }
                other => other,
            }))
        })
    }
}

/// The events with the added columns, if the plan only filters and names a whole scan of them.
fn scanned_events(plan: &LogicalPlan) -> Option<Arc<WithCounts>> {
    match plan {
        LogicalPlan::Filter(Filter { input, .. }) | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => {
            scanned_events(input)
        }
        LogicalPlan::TableScan(scan)
            if scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none() =>
        {
            let provider = source_as_provider(&scan.source).ok()?;
            WithCounts::new(provider.downcast_ref::<Provider>()?).map(Arc::new)
        }
        _ => None,
    }
}

/// The column of JSON that the expression casts a member of, and the typed copy of that member.
fn count_read_by(expr: &Expr) -> Option<(&Column, &'static str)> {
    let Expr::Cast(cast) = expr else { return None };
    let (Expr::Column(json), member) = member_as_text(&cast.expr)? else { return None };
    let (count, _) = COUNT_COLUMNS.into_iter().find(|(_, key)| *key == member)?;
    (json.name == METRICS && *cast.field.data_type() == DataType::Int64).then_some((json, count))
}

fn with_counts(step: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |expr: Expr| {
        let Some((json, count)) = count_read_by(&expr) else { return Ok(Transformed::no(expr)) };
        let [count, json] =
            [&exact(count), OTHER_METRICS].map(|name| Expr::from(Column::new(json.relation.clone(), name)));
        let parsed = expr.transform_up(|part| {
            Ok(if let Expr::Column(_) = part { Transformed::yes(json.clone()) } else { Transformed::no(part) })
        })?;
        Ok(Transformed::yes(when(count.clone().is_not_null(), count).otherwise(parsed.data)?))
    };
    let names = NamePreserver::new(&step);
    let changed = step.map_expressions(|expr| match expr {
        // An alias cannot keep the names within a grouping set.
        Expr::GroupingSet(_) => Ok(Transformed::no(expr)),
        _ => {
            let name = names.save(&expr);
            Ok(expr.transform_up(replace)?.update_data(|expr| name.restore(expr)))
        }
    });
    Ok(changed?.data)
}

#[derive(Debug)]
struct WithCounts {
    schema: SchemaRef,
    /// The files with exact counts, and the rest.
    parts: [Part; 2],
}

#[derive(Debug)]
struct Part {
    files: Provider,
    /// For each column of the whole, the stored column that it is in these files, or `None` for NULL.
    sources: Vec<Option<usize>>,
}

impl WithCounts {
    fn new(events: &Provider) -> Option<Self> {
        let (stored, [tagged, rest]) = (events.schema(), events.events_split_by(EXACT_COUNTS_TAG)?);
        let mut fields: Vec<Field> = stored.fields().iter().map(|field| Field::clone(field)).collect();
        let mut parts = [tagged, rest].map(|files| Part { files, sources: (0..fields.len()).map(Some).collect() });
        let counts = COUNT_COLUMNS.map(|(count, _)| (exact(count), count, true));
        for (name, source, is_count) in counts.into_iter().chain([(OTHER_METRICS.to_owned(), METRICS, false)]) {
            let (source, field) = stored.column_with_name(source)?;
            fields.push(field.clone().with_name(name));
            parts[0].sources.push(is_count.then_some(source));
            parts[1].sources.push((!is_count).then_some(source));
        }
        Some(Self { schema: Arc::new(Schema::new(fields)), parts })
    }
}

#[async_trait]
impl TableProvider for WithCounts {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let stored = self.parts[0].files.schema();
        let support = |filter: &&Expr| {
            if filter.column_refs().iter().all(|column| stored.column_with_name(&column.name).is_some()) {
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
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let mut scans: Vec<Arc<dyn ExecutionPlan>> = Vec::new();
        for Part { files, sources } in &self.parts {
            let read: Vec<usize> = wanted.iter().filter_map(|column| sources[*column]).unique().collect();
            let scan = files.scan_files(state, Some(&read), filters, None).await?;
            if scan.is::<EmptyExec>() {
                continue;
            }
            let stored = files.schema();
            let column = |column: &usize| -> Result<(Arc<dyn PhysicalExpr>, String)> {
                let field = self.schema.field(*column);
                let value = match sources[*column] {
                    Some(source) => expressions::col(stored.field(source).name(), &scan.schema())?,
                    None => expressions::lit(ScalarValue::try_from(field.data_type())?),
                };
                Ok((value, field.name().clone()))
            };
            let columns = wanted.iter().map(column).collect::<Result<Vec<_>>>()?;
            scans.push(Arc::new(ProjectionExec::try_new(columns, scan)?));
        }
        union_of(scans, &self.schema, projection)
    }
}
