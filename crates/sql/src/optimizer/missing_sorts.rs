//! DataFusion 55 skips a sort by a value that a filter makes constant. A later rule can move that filter so that the
//! constant is no longer known, and its final check of the plan then fails the query. This puts the sort back.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

/// Must run just before the final check. It changes only plans that would fail it.
#[derive(Debug)]
pub(super) struct AddMissingSorts;

impl PhysicalOptimizerRule for AddMissingSorts {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let corrected = plan.transform_up(|step| {
            let mut required = step.required_input_ordering().into_iter();
            step.map_children(|input| {
                let Some(order) = required.next().flatten().map(|orders| orders.into_single()) else {
                    return Ok(Transformed::no(input));
                };
                if input.equivalence_properties().ordering_satisfy_requirement(order.clone())? {
                    return Ok(Transformed::no(input));
                }
                Ok(Transformed::yes(Arc::new(SortExec::new(order.into(), input).with_preserve_partitioning(true))))
            })
        });
        Ok(corrected?.data)
    }

    fn name(&self) -> &str {
        "add_missing_sorts"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
