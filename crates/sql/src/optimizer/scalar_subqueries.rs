//! DataFusion runs uncorrelated scalar subqueries itself, and makes two mistakes. It assumes that the value cannot be
//! NULL if the column cannot, though there may be no row (apache/datafusion#24513). And version 55 treats two
//! subqueries as one if they differ only in the arguments of a table function, such as `range(5)` and `range(6)`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, when};

use super::correlation::{Separated, is_correlated, separate_scalar};
use super::steps::{Steps, all, map_named, step_has};

/// Gives each affected subquery of this step a nullable column with a unique name.
pub(super) fn correct(step: LogicalPlan, steps: &Steps) -> Result<Transformed<LogicalPlan>> {
    if !step_has(&step, needs_correction) {
        return Ok(Transformed::no(step));
    }
    let correct_part = |expr: Expr| match &expr {
        Expr::ScalarSubquery(value) if needs_correction(&expr) => {
            let Separated { rows, mut columns, having, .. } = separate_scalar(&value.subquery, steps)?;
            let (plan, _) =
                steps.select(rows, vec![when(all(having.unwrap_or_default()), columns.remove(0)).end()?])?;
            Ok(Transformed::yes(Expr::ScalarSubquery(Subquery {
                subquery: Arc::new(plan),
                outer_ref_columns: Vec::new(),
                spans: value.spans.clone(),
            })))
        }
        _ => Ok(Transformed::no(expr)),
    };
    map_named(step, |expr| expr.transform_up(correct_part))
}

fn needs_correction(expr: &Expr) -> bool {
    let Expr::ScalarSubquery(Subquery { subquery, outer_ref_columns, .. }) = expr else { return false };
    let stop_at_function = |step: &LogicalPlan| match step {
        LogicalPlan::TableScan(scan) if scan.table_name.table().ends_with("()") => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    let calls_function = matches!(subquery.apply_with_subqueries(stop_at_function), Ok(TreeNodeRecursion::Stop));
    // DataFusion 55 also counts a `LATERAL` within the subquery as a reference to the outer query.
    (calls_function || !outer_ref_columns.is_empty() || !subquery.schema().field(0).is_nullable())
        && !is_correlated(subquery)
}
