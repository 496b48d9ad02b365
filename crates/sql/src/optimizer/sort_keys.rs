//! DataFusion 55 cannot see that rows are sorted by a key such as `abs(a - b)`, even if it has just sorted them, and
//! fails the query. It asks an inner function for the range of its results, and gets one of the wrong type.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::steps::{Steps, columns_of, has, map_named, only, step_has, with_input};

/// Computes each such key of this step beforehand, as a column.
pub(super) fn to_columns(mut step: LogicalPlan, steps: &Steps) -> Result<Transformed<LogicalPlan>> {
    let has_such_key = match &step {
        LogicalPlan::Sort(sort) => sort.expr.iter().any(|key| has_inner_call(&key.expr)),
        LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) => step_has(&step, |call| match call {
            Expr::WindowFunction(_) | Expr::AggregateFunction(_) => {
                keys_of(&mut call.clone()).into_iter().any(|key| has_inner_call(key))
            }
            _ => false,
        }),
        _ => false,
    };
    if !has_such_key {
        return Ok(Transformed::no(step));
    }
    let (columns, mut input) = (columns_of(step.schema()), step.inputs()[0].clone());
    // The functions of one window step must go on sharing their keys.
    let mut computed: Vec<(Expr, Expr)> = Vec::new();
    let mut compute = |key: &mut Expr| -> Result<()> {
        if let Some((_, column)) = computed.iter().find(|(known, _)| known == key) {
            *key = column.clone();
        } else if has_inner_call(key) {
            let (extended, mut added) = steps.extend(std::mem::take(&mut input), vec![key.clone()])?;
            input = extended;
            computed.push((std::mem::replace(key, added[0].clone()), added.remove(0)));
        }
        Ok(())
    };
    if let LogicalPlan::Sort(sort) = &mut step {
        sort.expr.iter_mut().try_for_each(|key| compute(&mut key.expr))?;
    } else {
        let mut in_call = |mut call: Expr| {
            keys_of(&mut call).into_iter().try_for_each(&mut compute)?;
            Ok(Transformed::yes(call))
        };
        step = map_named(step, |expr| expr.transform_up(&mut in_call))?.data;
    }
    only(with_input(step, input)?, columns).map(Transformed::yes)
}

fn keys_of(call: &mut Expr) -> Vec<&mut Expr> {
    match call {
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|key| &mut key.expr)).collect()
        }
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            // With DISTINCT, the key must stay the same as the argument.
            let is_key = params.distinct && !params.order_by.is_empty();
            params
                .order_by
                .iter_mut()
                .map(|key| &mut key.expr)
                .chain(params.args.iter_mut().filter(|_| is_key))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn has_inner_call(key: &Expr) -> bool {
    let stop_at_call = |operand: &Expr| {
        let has_call = has(operand, |part| matches!(part, Expr::ScalarFunction(_) | Expr::Case(_)));
        Ok(if has_call { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(key.apply_children(stop_at_call), Ok(TreeNodeRecursion::Stop))
}
