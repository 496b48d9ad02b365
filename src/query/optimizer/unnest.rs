//! DataFusion believes that the keys of a `GROUP BY` or a `DISTINCT` stay unique through `unnest`. It then skips a later
//! `DISTINCT`, and drops keys from a later `GROUP BY` or `ORDER BY`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Volatility, create_udf};

use super::steps::project;

/// Passes each column beside an unnested one through a function, of whose result nothing is known.
pub(super) fn without_keys(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Unnest(unnest) = &step else { return Ok(Transformed::no(step)) };
    if !step.exists(|below| Ok(matches!(below, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_))))? {
        return Ok(Transformed::no(step));
    }
    let mut columns = Vec::new();
    for (table, field) in unnest.input.schema().iter() {
        let (column, kind) = (Expr::from((table, field)), field.data_type());
        if unnest.exec_columns.iter().any(|unnested| unnested.name == *field.name()) {
            columns.push(column);
            continue;
        }
        let same = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
        let repeated = create_udf("repeated", vec![kind.clone()], kind.clone(), Volatility::Immutable, same);
        columns.push(repeated.call(vec![column]).alias_qualified(table.cloned(), field.name()));
    }
    step.map_children(|input| project(input, columns.clone()).map(Transformed::yes))
}
