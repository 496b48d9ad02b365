//! DataFusion 55 merges `x IN (...) AND x NOT IN (...)` and similar pairs into one list by comparing the items as they
//! are written. That is wrong if an item is a column or NULL, and gives false for NULL if no item is left.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::steps::{is_opaque, map_named, opaque, step_has};

/// Hides the second of two lists on one column from the simplifier. Runs before each simplification, because moving
/// filters can bring two lists together.
#[derive(Debug)]
pub(super) struct KeepListsApart;

impl OptimizerRule for KeepListsApart {
    fn name(&self) -> &str {
        "keep_lists_apart"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !step_has(&plan, |expr| !listed_columns(expr, Operator::And).is_empty()) {
            return Ok(Transformed::no(plan));
        }
        map_named(plan, |expr| expr.transform_up(keep_apart))
    }
}

fn keep_apart(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = expr else {
        return Ok(Transformed::no(expr));
    };
    let mut on_left = HashSet::new();
    left.apply(|part| {
        on_left.extend(listed_columns(part, op));
        Ok(if is_opaque(part) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    let right = right.transform_down(|part| {
        Ok(if listed_columns(&part, op).iter().any(|column| on_left.contains(column)) {
            Transformed::new(opaque(part, DataType::Boolean), true, TreeNodeRecursion::Jump)
        } else if is_opaque(&part) {
            Transformed::new(part, false, TreeNodeRecursion::Jump)
        } else {
            Transformed::no(part)
        })
    })?;
    Ok(right.update_data(|right| Expr::BinaryExpr(BinaryExpr { left, op, right: Box::new(right) })))
}

/// The columns that the expression looks up in a list, if it is or can become one that `op` would merge wrongly.
fn listed_columns(expr: &Expr, op: Operator) -> Vec<&Column> {
    let is_equality = |side: &Expr| matches!(side, Expr::BinaryExpr(test) if test.op == Operator::Eq);
    let operand = match expr {
        Expr::InList(list) if list.negated || op == Operator::And => &*list.expr,
        Expr::Not(inner) => return listed_columns(inner, Operator::And),
        // `x = 1 OR x = 2` becomes a list.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) if op == Operator::And => {
            let equalities = [left, right].into_iter().filter(|side| is_equality(side));
            return equalities.flat_map(|side| side.column_refs()).collect();
        }
        _ => return Vec::new(),
    };
    operand.column_refs().into_iter().collect()
}
