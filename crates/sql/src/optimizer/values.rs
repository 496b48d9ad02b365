//! DataFusion runs a subquery that gives one value for the whole query by itself, and makes two mistakes. It believes
//! that the value cannot be NULL if the column cannot, though there may be no row. And it takes two subqueries for one if
//! they differ only in the arguments of a table function, such as `range(5)` and `range(6)`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, when};

use super::correlation::{Separated, is_correlated, separate_scalar};
use super::steps::{Steps, all, map_named, step_has};

/// Gives each such subquery of this step a column that can be NULL, and whose name no other has.
pub(super) fn correct(step: LogicalPlan, steps: &Steps) -> Result<Transformed<LogicalPlan>> {
    if !step_has(&step, is_mistaken) {
        return Ok(Transformed::no(step));
    }
    let correct_part = |expr: Expr| match &expr {
        Expr::ScalarSubquery(value) if is_mistaken(&expr) => {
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

fn is_mistaken(expr: &Expr) -> bool {
    let Expr::ScalarSubquery(Subquery { subquery, outer_ref_columns, .. }) = expr else { return false };
    let stop_at_function = |step: &LogicalPlan| match step {
        LogicalPlan::TableScan(scan) if scan.table_name.table().ends_with("()") => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    let calls_function = matches!(subquery.apply_with_subqueries(stop_at_function), Ok(TreeNodeRecursion::Stop));
    // DataFusion also counts a `LATERAL` within the subquery as a reference to the outer query.
    (calls_function || !outer_ref_columns.is_empty() || !subquery.schema().field(0).is_nullable())
        && !is_correlated(subquery)
}
