//! DataFusion pushes a filter down by the names of its columns, without their tables. After a join, a filter on `b.id`
//! can land on `a.id` and drop the wrong rows (apache/datafusion#25259).

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;
use itertools::Itertools;

/// No filter is pushed through a limit, so a limit of this size serves as a barrier. SQL cannot ask for one this large.
const BARRIER_ROWS: usize = usize::MAX;

/// Wraps a filter pushdown rule, and keeps filters out of any step that has two columns with the same name.
#[derive(Debug)]
pub(super) struct StopAtDuplicateNames(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for StopAtDuplicateNames {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let barred = plan.transform_up(|step| Ok(add_barrier(step)))?;
        let pushed = self.0.optimize(barred.data, options)?;
        Ok(if barred.transformed { pushed.transform_up(|step| Ok(remove_barrier(step)))?.data } else { pushed })
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

fn add_barrier(step: Arc<dyn ExecutionPlan>) -> Transformed<Arc<dyn ExecutionPlan>> {
    if step.schema().fields().iter().map(|field| field.name()).all_unique() {
        return Transformed::no(step);
    }
    Transformed::yes(Arc::new(LocalLimitExec::new(step, BARRIER_ROWS)))
}

fn remove_barrier(step: Arc<dyn ExecutionPlan>) -> Transformed<Arc<dyn ExecutionPlan>> {
    match step.downcast_ref::<LocalLimitExec>() {
        Some(limit) if limit.fetch() == BARRIER_ROWS => Transformed::yes(limit.input().clone()),
        _ => Transformed::no(step),
    }
}
