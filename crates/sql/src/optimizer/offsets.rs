//! DataFusion drops the sort beneath an `OFFSET` that has no `LIMIT`, unless the rows go straight to the result
//! (apache/datafusion#23534).

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType, Sort, Window, col, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::steps::{columns_of, filter, numbering, project, with_input};

/// Replaces such an `OFFSET` with a filter on the row number of the sorted rows.
#[derive(Debug)]
pub(super) struct OffsetsToFilters;

impl OptimizerRule for OffsetsToFilters {
    fn name(&self) -> &str {
        "offsets_to_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Limit(limit) = &plan
            && let (SkipType::Literal(skip @ 1..), FetchType::Literal(None)) =
                (limit.get_skip_type()?, limit.get_fetch_type()?)
            && let Some(rest) = skipping(&limit.input, skip as u64, config)?
        {
            return Ok(Transformed::yes(rest));
        }
        Ok(Transformed::no(plan))
    }
}

/// The plan without its first `skip` rows, or `None` if the plan does not sort them.
fn skipping(plan: &LogicalPlan, skip: u64, config: &dyn OptimizerConfig) -> Result<Option<LogicalPlan>> {
    let rest = match plan {
        LogicalPlan::Projection(projection) => skipping(&projection.input, skip, config)?,
        LogicalPlan::Sort(Sort { expr, input, fetch: None }) => {
            let name = config.alias_generator().next("__position");
            let number = numbering(Vec::new(), expr.clone())?.alias(&name);
            let numbered = LogicalPlan::Window(Window::try_new(vec![number], Arc::clone(input))?);
            Some(project(filter(numbered, vec![col(name).gt(lit(skip))])?, columns_of(input.schema()))?)
        }
        _ => None,
    };
    rest.map(|rest| with_input(plan.clone(), rest)).transpose()
}
