//! DataFusion assumes that the keys of a `GROUP BY` or a `DISTINCT` stay unique through `unnest`
//! (apache/datafusion#24787). It then skips a later `DISTINCT`, and drops keys from a later `GROUP BY` or `ORDER BY`.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::steps::{opaque, project};

/// Hides from the optimizer that the columns which are not unnested were unique.
pub(super) fn without_keys(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Unnest(unnest) = &step else { return Ok(Transformed::no(step)) };
    if !step.exists(|below| Ok(matches!(below, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_))))? {
        return Ok(Transformed::no(step));
    }
    let mut columns = Vec::new();
    for (table, field) in unnest.input.schema().iter() {
        let column = Expr::from((table, field));
        columns.push(if unnest.exec_columns.iter().any(|unnested| unnested.name == *field.name()) {
            column
        } else {
            opaque(column, field.data_type().clone()).alias_qualified(table.cloned(), field.name())
        });
    }
    step.map_children(|input| project(input, columns.clone()).map(Transformed::yes))
}
