//! DataFusion 55 assumes that a column which is constant, or equal to another, stays so when an outer join or a
//! grouping set puts NULLs in it. It then skips a sort by that column. It also skips such a sort before a join or a
//! union, cannot see afterwards that the rows are in order, and fails the query.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::JoinType;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{AcrossPartitions, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};

/// Hides the constants and equivalences that would mislead the optimizer. Must run before sorts are added and removed.
#[derive(Debug)]
pub(super) struct ForgetConstants;

impl PhysicalOptimizerRule for ForgetConstants {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let corrected = plan.transform_up(|step| {
            if has_misleading_result(&*step) {
                return Ok(Transformed::yes(ForgetExec::over(step)));
            }
            let Some(kind) = join_type(&*step) else { return Ok(Transformed::no(step)) };
            let mut are_optional =
                [JoinType::Right, JoinType::Left].map(|outer| kind == outer || kind == JoinType::Full).into_iter();
            step.map_children(|side| {
                let must_forget = is_misleading(side.equivalence_properties(), are_optional.next() == Some(true));
                Ok(if must_forget { Transformed::yes(ForgetExec::over(side)) } else { Transformed::no(side) })
            })
        });
        Ok(corrected?.data)
    }

    fn name(&self) -> &str {
        "forget_constants"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn has_misleading_result(step: &dyn ExecutionPlan) -> bool {
    let is_known = |input: &&Arc<dyn ExecutionPlan>| !input.equivalence_properties().eq_group().is_empty();
    step.downcast_ref::<AggregateExec>().is_some_and(|aggregate| aggregate.group_expr().has_grouping_set())
        || (step.is::<UnionExec>() && step.children().iter().any(is_known))
}

fn join_type(step: &dyn ExecutionPlan) -> Option<JoinType> {
    (step.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| step.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| step.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type))
}

/// Whether the known properties of a join's side would mislead later steps. An outer join pads an optional side with
/// NULLs.
fn is_misleading(known: &EquivalenceProperties, is_optional: bool) -> bool {
    let constants = known.constants();
    if !is_optional {
        return constants.iter().any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous);
    }
    // Two equal columns stay equal when both become NULL. A column and `coalesce(other, 0)` do not.
    !constants.is_empty() || known.eq_group().iter().any(|equals| equals.iter().any(|expr| !expr.is::<Column>()))
}

/// Passes its input through, and reports no constants, equivalences or ordering.
#[derive(Debug)]
struct ForgetExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ForgetExec {
    fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let nothing = EquivalenceProperties::new(input.schema());
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(nothing));
        Arc::new(Self { input, properties })
    }
}

impl DisplayAs for ForgetExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ForgetExec {
    fn name(&self) -> &str {
        "ForgetExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(children.remove(0)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
