//! Makes a query stop when it is told to.
//!
//! A task is stopped where it next waits, and a join can work for hours without waiting.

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

/// Takes a plan that has been optimized.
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

    // A join whose filter lets nothing through is inside that filter all the while.
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            join.filter = join.filter.map(|filter| is_running.call(vec![lit(true)]).and(filter));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    // Any other makes many batches of each that it reads, so it waits between them.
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
