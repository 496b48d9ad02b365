//! Lets a distinct aggregate take DataFusion's faster path even if other aggregates have aliases.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion 55 turns `count(DISTINCT run_id)` into a second grouping, which is faster and can spill, but not if
/// another aggregate has an alias, as coercing `status = 'failed'` gives it. This rule moves such aliases into a
/// projection above.
#[derive(Debug)]
pub(super) struct UnnameAggregates;

impl OptimizerRule for UnnameAggregates {
    fn name(&self) -> &str {
        "unname_aggregates"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(old) = &plan else { return Ok(Transformed::no(plan)) };
        let bare: Vec<Expr> = old.aggr_expr.iter().cloned().map(Expr::unalias).collect();
        let has_distinct =
            bare.iter().any(|expr| matches!(expr, Expr::AggregateFunction(call) if call.params.distinct));
        if !has_distinct || bare == old.aggr_expr {
            return Ok(Transformed::no(plan));
        }
        // This fails if two aggregates differ only in their aliases, which they then keep.
        let Ok(new) = Aggregate::try_new(old.input.clone(), old.group_expr.clone(), bare) else {
            return Ok(Transformed::no(plan));
        };
        let rename = |(new, old): (Column, Column)| {
            if new == old { Expr::Column(new) } else { Expr::Column(new).alias_qualified(old.relation, old.name) }
        };
        let columns = new.schema.columns().into_iter().zip(old.schema.columns()).map(rename).collect();
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(
            columns,
            Arc::new(LogicalPlan::Aggregate(new)),
        )?)))
    }
}
