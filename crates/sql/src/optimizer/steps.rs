//! Builds plan nodes, called steps here. New columns get unique names, so that no join can confuse them.

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, ExprFunctionExt, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Projection,
    SortExpr, Volatility, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, create_udf, grouping_set, lit,
};
use itertools::Itertools;
use runlog_core::error::ErrorKind;

use crate::error::SqlError;

/// Bounds the steps copied for one query. `NOT IN` reads its subquery twice, so each nested one doubles the plan.
const MAX_COPIED_STEPS: usize = 10_000;
const OPAQUE: &str = "opaque";

/// A plan, and its new columns.
pub(super) type Extended = (LogicalPlan, Vec<Expr>);

/// Generates column names and counts copied steps. Each query has its own.
#[derive(Default)]
pub(super) struct Steps {
    names: Cell<usize>,
    copied: Cell<usize>,
}

impl Steps {
    fn name(&self) -> String {
        self.names.update(|count| count + 1);
        format!("__subquery_{}", self.names.get())
    }

    /// The expressions under new names, and the columns that they become.
    fn named(&self, exprs: Vec<Expr>) -> (Vec<Expr>, Vec<Expr>) {
        let name = |expr: Expr| {
            let name = self.name();
            (expr.alias(&name), Expr::Column(Column::new_unqualified(name)))
        };
        exprs.into_iter().map(name).unzip()
    }

    /// Projects only `exprs`.
    pub(super) fn select(&self, input: LogicalPlan, exprs: Vec<Expr>) -> Result<Extended> {
        let (exprs, columns) = self.named(exprs);
        Ok((project(input, exprs)?, columns))
    }

    /// Projects the input's columns followed by `exprs`.
    pub(super) fn extend(&self, input: LogicalPlan, exprs: Vec<Expr>) -> Result<Extended> {
        let (exprs, columns) = self.named(exprs);
        let exprs = [columns_of(input.schema()), exprs].concat();
        Ok((project(input, exprs)?, columns))
    }

    /// `sets` are those of `GROUPING SETS`, as positions in `keys`. The new columns are the keys, then the number of
    /// the row's set if there are any, and then the aggregates.
    pub(super) fn group(
        &self,
        input: LogicalPlan,
        keys: Vec<Expr>,
        sets: &[Vec<usize>],
        aggregates: Vec<Expr>,
    ) -> Result<Extended> {
        let (input, mut keys) = self.extend(input, keys)?;
        if !sets.is_empty() {
            keys =
                vec![grouping_set(sets.iter().map(|set| set.iter().map(|at| keys[*at].clone()).collect()).collect())];
        }
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, self.named(aggregates).0)?);
        let columns = columns_of(grouped.schema());
        self.select(grouped, columns)
    }

    pub(super) fn window(&self, input: LogicalPlan, functions: Vec<Expr>) -> Result<Extended> {
        let has_window = input.exists(|step| Ok(matches!(step, LogicalPlan::Window(_))))?;
        let input = if has_window { self.behind_alias(input)? } else { input };
        let (functions, columns) = self.named(functions);
        Ok((LogicalPlan::Window(Window::try_new(functions, Arc::new(input))?), columns))
    }

    /// The same rows and columns, read through a table alias. DataFusion 55 takes two adjacent windows to be independent,
    /// and computes an expression that the upper one repeats beneath both, where its columns may not exist.
    fn behind_alias(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let columns = input.schema().columns();
        let aliased = LogicalPlanBuilder::from(input).alias(self.name())?.build()?;
        let restore = |(value, column): (Expr, Column)| value.alias_qualified(column.relation, column.name);
        let exprs = columns_of(aliased.schema()).into_iter().zip(columns).map(restore).collect();
        project(aliased, exprs)
    }

    /// A mark join: the left side, and a column, never NULL, that says whether any right row meets the conditions.
    pub(super) fn mark(
        &self,
        left: LogicalPlan,
        right: LogicalPlan,
        conditions: Vec<Expr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let table = self.name();
        let right = LogicalPlanBuilder::from(right).alias(table.as_str())?.build()?;
        let kept = columns_of(left.schema());
        let (named, mut columns) = self.named(vec![Expr::Column(Column::new(Some(table), "mark"))]);
        let joined = join(left, right, JoinType::LeftMark, conditions)?;
        Ok((project(joined, [kept, named].concat())?, columns.remove(0)))
    }

    pub(super) fn copy(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(|_| {
            self.copied.update(|count| count + 1);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if self.copied.get() > MAX_COPIED_STEPS {
            let error = SqlError::new(ErrorKind::TooLarge, "the query is too large to plan");
            return Err(error.with_hint("write NOT IN and ALL as NOT EXISTS, which reads its subquery once").into());
        }
        Ok(plan.clone())
    }
}

pub(super) fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// The columns of `schema` that any of the expressions uses, in the schema's order.
pub(super) fn columns_used(schema: &DFSchema, exprs: &[Expr]) -> Vec<Expr> {
    let used = exprs.iter().flat_map(Expr::column_refs).filter_map(|column| schema.maybe_index_of_column(column));
    used.sorted().dedup().map(|index| Expr::from(schema.qualified_field(index))).collect()
}

/// Puts `values` in place of the columns of `schema`, and drops aliases.
pub(super) fn substitute(expr: &Expr, schema: &DFSchema, values: &[Expr]) -> Result<Expr> {
    let replaced = expr.clone().transform_up(|part| {
        Ok(match part {
            Expr::Column(ref column) if let Some(index) = schema.maybe_index_of_column(column) => {
                Transformed::yes(values[index].clone())
            }
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    });
    Ok(replaced?.data)
}

pub(super) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

/// `row_number()`, which needs no coercion.
pub(super) fn numbering(partition: Vec<Expr>, order: Vec<SortExpr>) -> Result<Expr> {
    let unbounded = WindowFrameBound::Preceding(ScalarValue::UInt64(None));
    let frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, unbounded, WindowFrameBound::CurrentRow);
    row_number().partition_by(partition).order_by(order).window_frame(frame).build()
}

/// Drops any columns that were added after `columns`.
pub(super) fn only(plan: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    if plan.schema().fields().len() == columns.len() { Ok(plan) } else { project(plan, columns) }
}

/// Replaces the input of a step that has one.
pub(super) fn with_input(step: LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    step.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
}

/// Changes a step's expressions but keeps their names, which later steps refer to.
pub(super) fn map_named(
    step: LogicalPlan,
    mut change: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (names, is_sort) = (NamePreserver::new(&step), matches!(step, LogicalPlan::Sort(_)));
    let mut change_named = |expr: Expr| -> Result<Transformed<Expr>> {
        let name = names.save(&expr);
        Ok(change(expr)?.update_data(|expr| if is_sort { expr } else { name.restore(expr) }))
    };
    step.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut change_named),
        _ => change_named(expr),
    })
}

/// Wraps `value` in an identity function that the optimizer cannot see through.
pub(super) fn opaque(value: Expr, kind: DataType) -> Expr {
    let same = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    create_udf(OPAQUE, vec![kind.clone()], kind, Volatility::Immutable, same).call(vec![value])
}

pub(super) fn is_opaque(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == OPAQUE)
}

pub(super) fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(input))?)),
        None => Ok(input),
    }
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(left).join_on(right, kind, [all(conditions)])?.build()
}

pub(super) fn all(conditions: Vec<Expr>) -> Expr {
    conjunction(conditions).unwrap_or_else(|| lit(true))
}

/// Whether any part of this step's own expressions passes the test.
pub(super) fn step_has(step: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let look = |expr: &Expr| Ok(if has(expr, &test) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(step.apply_expressions(look), Ok(TreeNodeRecursion::Stop))
}

pub(super) fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    matches!(expr.exists(|part| Ok(test(part))), Ok(true))
}
