//! Query cancellation.
//!
//! A task can be cancelled only where it yields, and a join can run for hours without yielding.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::unnest::UnnestExec;
use tokio_util::sync::CancellationToken;

/// Turns an optimized logical plan into a physical plan that can be cancelled through `stop`.
pub(crate) async fn stoppable_plan(
    state: &SessionState,
    plan: LogicalPlan,
    stop: CancellationToken,
) -> Result<Arc<dyn ExecutionPlan>> {
    let check = move |_: &[ColumnarValue]| {
        if stop.is_cancelled() {
            return Err(DataFusionError::Execution("the query was stopped".to_owned()));
        }
        Ok(ColumnarValue::Scalar(ScalarValue::from(true)))
    };
    let is_running =
        create_udf("is_running", vec![DataType::Boolean], DataType::Boolean, Volatility::Volatile, Arc::new(check));

    // A join whose filter rejects every row produces no batch to yield at, so the filter itself checks `stop`.
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            join.filter = join.filter.map(|filter| is_running.call(vec![lit(true)]).and(filter));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    // Other joins, and `unnest`, can produce many batches from each input batch, so they yield between batches.
    let plan = state.query_planner().create_physical_plan(&plan.data, state).await?.transform_up(|node| {
        if node.is::<CrossJoinExec>()
            || node.is::<NestedLoopJoinExec>()
            || node.is::<HashJoinExec>()
            || node.is::<UnnestExec>()
        {
            Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as Arc<dyn ExecutionPlan>))
        } else {
            Ok(Transformed::no(node))
        }
    })?;
    Ok(plan.data)
}
