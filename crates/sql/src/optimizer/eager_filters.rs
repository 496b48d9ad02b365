//! A sort with a limit tells the scan which files can no longer matter, but only once it has seen enough rows. A filter
//! holds its rows back until it has a full batch, so for "the latest ten" of something rare, millions would be read
//! first. This makes the filters beneath such a sort pass on what they find at once.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

#[derive(Debug)]
pub(super) struct EagerFilters;

impl PhysicalOptimizerRule for EagerFilters {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let changed = plan.transform_up(|step| {
            if step.is::<SortExec>() && step.fetch().is_some() {
                step.map_children(eager)
            } else {
                Ok(Transformed::no(step))
            }
        });
        Ok(changed?.data)
    }

    fn name(&self) -> &str {
        "eager_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Changes the filters whose rows stream straight to this step's output.
fn eager(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if !step.is::<UnionExec>() && step.maintains_input_order().contains(&false) {
        return Ok(Transformed::no(step));
    }
    step.map_children(eager)?.transform_data(|step| match step.downcast_ref::<FilterExec>() {
        // A batch that is larger than this is passed on whole.
        Some(filter) => Ok(Transformed::yes(Arc::new(filter.with_batch_size(1)?) as _)),
        None => Ok(Transformed::no(step)),
    })
}
