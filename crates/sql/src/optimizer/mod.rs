//! What we change in DataFusion's optimizer, mostly where it would give wrong rows.
//!
//! | File | Its job |
//! |---|---|
//! | `subqueries` | Turns subqueries into joins, in place of DataFusion's rules. |
//! | `correlation` | Separates a subquery's rows from its references to the outer query, or refuses it. |
//! | `scalar_subqueries` | Corrects the nullability and the identity of uncorrelated scalar subqueries. |
//! | `unnest`, `constants` | Hide properties that DataFusion wrongly infers for unnested, joined or grouped rows. |
//! | `lists` | Keeps two `IN` lists from being merged. |
//! | `duplicate_names` | Keeps a filter from being pushed to another column of the same name. |
//! | `totals` | Keeps a filter from being pushed beneath a grand total. |
//! | `offsets` | Keeps the order that an `OFFSET` counts by. |
//! | `missing_sorts` | Puts back a sort that was skipped, where the plan would fail without it. |
//! | `sort_keys` | Computes the keys that DataFusion cannot sort by. |
//! | `aggregate_aliases`, `nearby_duplicates` | Speed up distinct aggregates. |
//! | `eager_filters` | Speeds up a sort with a limit, of rows that are rare. |
//! | `steps` | Builds the steps of a plan for the others. |
//!
//! `tests/outside/test_generated_sql.py` looks for such faults, and keeps a query for each that it has found.

mod aggregate_aliases;
mod constants;
mod correlation;
mod duplicate_names;
mod eager_filters;
mod lists;
mod missing_sorts;
mod nearby_duplicates;
mod offsets;
mod scalar_subqueries;
mod sort_keys;
mod steps;
mod subqueries;
mod totals;
mod unnest;

use std::sync::Arc;

use aggregate_aliases::UnnameAggregates;
use constants::ForgetConstants;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::{AnalyzerRule, Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use duplicate_names::StopAtDuplicateNames;
use eager_filters::EagerFilters;
use lists::KeepListsApart;
use missing_sorts::AddMissingSorts;
use nearby_duplicates::DropNearbyDuplicates;
use offsets::OffsetsToFilters;
use steps::Steps;
use totals::StopAtTotals;

use crate::counts::UseExactCounts;

pub(super) fn configure(options: &mut ConfigOptions) {
    // For `SELECT min(a), max(b + 1)`, this would skip the rows that cannot lower `a` (apache/datafusion#24816).
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // In DataFusion 55, `SELECT DISTINCT ... LIMIT` would fail if its input turned out to be sorted.
    options.optimizer.enable_distinct_aggregation_soft_limit = false;
    // DataFusion 55's two planners disagree on whether `DISTINCT ON` can give NULL, so this check would fail a query.
    options.execution.skip_physical_aggregate_schema_check = true;
}

/// A session's builder with our rules. [`Corrections`] runs after any analyzer rules that it is given.
pub(super) fn builder() -> SessionStateBuilder {
    SessionStateBuilder::new()
        .with_analyzer_rule(Arc::new(Corrections))
        .with_optimizer_rules(logical_rules())
        .with_physical_optimizer_rules(physical_rules())
}

/// Our corrections to the logical plan. They run after type coercion, so that a subquery's rows are grouped by exactly
/// the values that are compared.
#[derive(Debug)]
struct Corrections;

impl AnalyzerRule for Corrections {
    fn name(&self) -> &str {
        "corrections"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        super::with_large_stack(|| {
            let steps = Steps::default();
            let corrected = plan.transform_up_with_subqueries(|step| {
                unnest::without_keys(step)?
                    .transform_data(|step| scalar_subqueries::correct(step, &steps))?
                    .transform_data(|step| subqueries::to_joins(step, &steps))
            })?;
            subqueries::refuse_outer_references(&corrected.data)?;
            let corrected = corrected
                .transform_data(|plan| plan.transform_up_with_subqueries(|step| sort_keys::to_columns(step, &steps)))?;
            // Coercing also works out again which columns are unique, and which can be NULL.
            if corrected.transformed {
                TypeCoercion::new().analyze(corrected.data, options)
            } else {
                Ok(corrected.data)
            }
        })
    }
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = Vec::new();
    for rule in Optimizer::new().rules {
        match rule.name() {
            "rewrite_set_comparison"
            | "decorrelate_predicate_subquery"
            | "scalar_subquery_to_join"
            | "decorrelate_lateral_join" => {}
            "push_down_limit" => rules.extend([rule, Arc::new(OffsetsToFilters) as _]),
            "push_down_filter" => rules.push(Arc::new(StopAtTotals(rule))),
            "simplify_expressions" => {
                rules.extend([Arc::new(KeepListsApart) as _, rule, Arc::new(UseExactCounts) as _])
            }
            "single_distinct_aggregation_to_group_by" => rules.extend([Arc::new(UnnameAggregates) as _, rule]),
            _ => rules.push(rule),
        }
    }
    rules
}

fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = Vec::new();
    for rule in PhysicalOptimizer::new().rules {
        match rule.name() {
            "FilterPushdown" | "FilterPushdown(Post)" => rules.push(Arc::new(StopAtDuplicateNames(rule))),
            "SanityCheckPlan" => rules.extend([
                Arc::new(AddMissingSorts) as _,
                rule,
                Arc::new(DropNearbyDuplicates) as _,
                Arc::new(EagerFilters) as _,
            ]),
            "EnsureRequirements" => rules.extend([Arc::new(ForgetConstants) as _, rule]),
            _ => rules.push(rule),
        }
    }
    rules
}
