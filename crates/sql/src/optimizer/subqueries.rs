//! Turns `EXISTS`, `IN`, `ANY`, `ALL`, `LATERAL` and values that refer to the outer query into joins.
//!
//! DataFusion's own rules move a correlated condition past steps whose result depends on it, and lose the NULL of
//! `NOT IN`: apache/datafusion#25480, and there also #25336, #25340, #25347, #25283, #24960 and #25519.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, when,
};

use super::correlation::{Need, Separated, is_correlated, join_conditions, refusal, separate, separate_scalar};
use super::steps::{
    Steps, all, columns_of, columns_used, filter, has, join, map_named, only, project, step_has, with_input,
};

/// Refuses a plan that still refers to an outer query after every step was rewritten: no join could replace that
/// reference.
pub(super) fn refuse_outer_references(plan: &LogicalPlan) -> Result<()> {
    let check = |step: &LogicalPlan| {
        if step.contains_outer_reference() { Err(misplaced()) } else { Ok(TreeNodeRecursion::Continue) }
    };
    plan.apply_with_subqueries(check).map(drop)
}

fn misplaced() -> DataFusionError {
    refusal("a subquery in this place is not supported", "give it a column in a WITH query, or use a join")
}

/// Whether `expr` is a subquery that must become a join. DataFusion runs uncorrelated scalar subqueries itself.
fn needs_join(expr: &Expr) -> bool {
    match expr {
        Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) => true,
        Expr::ScalarSubquery(value) => is_correlated(&value.subquery),
        _ => false,
    }
}

/// Rewrites one step. Those beneath it, and those within its subqueries, must have been rewritten.
pub(super) fn to_joins(step: LogicalPlan, steps: &Steps) -> Result<Transformed<LogicalPlan>> {
    let is_lateral = matches!(&step, LogicalPlan::Join(join) if is_lateral(join));
    if !is_lateral && !step_has(&step, needs_join) {
        return Ok(Transformed::no(step));
    }
    let columns = columns_of(step.schema());
    let plan = match step {
        LogicalPlan::Filter(step) => {
            filtered(Arc::unwrap_or_clone(step.input), split_conjunction_owned(step.predicate), steps)?
        }
        LogicalPlan::Join(step) => in_join(step, steps)?,
        LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(_) => {
            let mut outer = OuterQuery { plan: step.inputs()[0].clone(), steps };
            let step = map_named(step, |expr| outer.value(expr).map(Transformed::yes))?;
            with_input(step.data, outer.plan)?
        }
        _ => return Err(misplaced()),
    };
    only(plan, columns).map(Transformed::yes)
}

/// Filters `input` by conditions that may contain subqueries. The result may have more columns than the input.
fn filtered(input: LogicalPlan, conditions: Vec<Expr>, steps: &Steps) -> Result<LogicalPlan> {
    let (with_subqueries, plain): (Vec<Expr>, _) = conditions.into_iter().partition(|expr| has(expr, needs_join));
    let mut outer = OuterQuery { plan: filter(input, plain)?, steps };
    for condition in with_subqueries {
        outer.require(condition)?;
    }
    Ok(outer.plan)
}

fn is_lateral(step: &Join) -> bool {
    match &*step.right {
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::Subquery(_)),
        LogicalPlan::Subquery(_) => true,
        // The right side is `b JOIN LATERAL ...`, in `FROM a, b JOIN LATERAL ...`.
        right => {
            let is_cross_join = step.join_type == JoinType::Inner && step.on.is_empty() && step.filter.is_none();
            is_cross_join && refers_to(right, step.left.schema())
        }
    }
}

fn refers_to(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    let is_in_outer = |expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(_, column) if outer.has_column(column));
    plan.all_out_ref_exprs().iter().any(is_in_outer)
}

/// Rewrites the subqueries in a join's `ON`. For an inner join they filter the result. For other joins, each becomes a
/// column of the side that it uses.
fn in_join(mut step: Join, steps: &Steps) -> Result<LogicalPlan> {
    let conditions = step.filter.take().map(split_conjunction_owned).unwrap_or_default();
    let (after, on): (Vec<Expr>, Vec<Expr>) =
        conditions.into_iter().partition(|expr| step.join_type == JoinType::Inner && has(expr, needs_join));
    step.filter = conjunction(on);
    if is_lateral(&step) {
        return filtered(lateral(&step, steps)?, after, steps);
    }
    let mut sides = [&step.left, &step.right].map(|side| OuterQuery { plan: LogicalPlan::clone(side), steps });
    let mut on_one_side = |expr: Expr| {
        if !needs_join(&expr) {
            return Ok(Transformed::no(expr));
        }
        let side = match (uses(&expr, step.left.schema()), uses(&expr, step.right.schema())) {
            (true, true) => {
                return Err(refusal(
                    "a subquery in the ON of an outer join cannot use both sides",
                    "join the subquery's tables to one side first",
                ));
            }
            (_, uses_right) => &mut sides[usize::from(uses_right)],
        };
        Ok(Transformed::yes(side.value(expr)?))
    };
    let on = step.filter.take().map(|on| on.transform_down(&mut on_one_side)).transpose()?;
    step.filter = on.map(|on| on.data);
    [step.left, step.right] = sides.map(|side| Arc::new(side.plan));
    filtered(LogicalPlan::Join(step).recompute_schema()?, after, steps)
}

/// Whether the expression, or a subquery in it, uses a column of the schema.
fn uses(expr: &Expr, schema: &DFSchema) -> bool {
    has(expr, |part| match part {
        Expr::Column(column) => schema.has_column(column),
        Expr::ScalarSubquery(value) => refers_to(&value.subquery, schema),
        other => SubqueryPredicate::of(other).is_some_and(|predicate| refers_to(&predicate.subquery, schema)),
    })
}

fn lateral(step: &Join, steps: &Steps) -> Result<LogicalPlan> {
    if !matches!(step.join_type, JoinType::Inner | JoinType::Left)
        || step.filter.as_ref().is_some_and(|on| has(on, needs_join))
    {
        return Err(misplaced());
    }
    let mut right = separate(&step.right, Need::Rows, steps)?.bind(step.left.schema())?;
    let mut columns = columns_of(step.left.schema());
    let on = join_conditions(step, &columns, &right.columns)?;
    right.having.as_mut().unwrap_or(&mut right.conditions).extend(on);
    let mut outer = OuterQuery { plan: LogicalPlan::clone(&step.left), steps };
    let (plan, values) = if step.join_type == JoinType::Left {
        let (has_row, values) = outer.attach(right)?;
        (outer.plan, values.into_iter().map(|value| when(has_row.clone(), value).end()).collect::<Result<_>>()?)
    } else if right.having.is_some() {
        let (has_row, values) = outer.attach(right)?;
        (filter(outer.plan, vec![has_row])?, values)
    } else {
        (join(outer.plan, right.rows, JoinType::Inner, right.conditions)?, right.columns)
    };
    let named = values.into_iter().zip(step.right.schema().columns());
    columns.extend(named.map(|(value, column)| value.alias_qualified(column.relation, column.name)));
    project(plan, columns)
}

/// A test of whether a subquery has any row, or any for which a comparison holds. `x < ALL (...)` is represented as
/// `NOT (NOT x < ANY (...))`.
struct SubqueryPredicate {
    subquery: Arc<LogicalPlan>,
    comparison: Option<Comparison>,
    is_negated: bool,
}

struct Comparison {
    operand: Expr,
    op: Operator,
    is_negated: bool,
}

impl SubqueryPredicate {
    fn of(expr: &Expr) -> Option<Self> {
        let compare = |operand: &Expr, op, is_negated| Some(Comparison { operand: operand.clone(), op, is_negated });
        let (subquery, comparison, is_negated) = match expr {
            Expr::Not(inner) => return Self::of(inner).map(|inner| Self { is_negated: !inner.is_negated, ..inner }),
            Expr::Exists(test) => (&test.subquery, None, test.negated),
            Expr::InSubquery(test) => (&test.subquery, compare(&test.expr, Operator::Eq, false), test.negated),
            Expr::SetComparison(test) => {
                let is_all = test.quantifier == SetQuantifier::All;
                (&test.subquery, compare(&test.expr, test.op, is_all), is_all)
            }
            _ => return None,
        };
        Some(Self { subquery: subquery.subquery.clone(), comparison, is_negated })
    }
}

impl Comparison {
    fn with(&self, value: &Expr) -> Expr {
        let comparison = binary_expr(self.operand.clone(), self.op, value.clone());
        if self.is_negated { !comparison } else { comparison }
    }
}

/// A search for any row of `rows` that meets the conditions.
struct Search {
    rows: LogicalPlan,
    conditions: Vec<Expr>,
}

/// The side of `rows` in an equality of their value with the outer query's. A hash join computes that for every row too.
fn join_key<'a>(condition: &'a mut Expr, rows: &DFSchema) -> Option<&'a mut Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    let (inner, outer) = if uses(left, rows) { (left, right) } else { (right, left) };
    (uses(inner, rows) && uses_only(inner, rows) && !uses(outer, rows)).then_some(inner)
}

fn uses_only(expr: &Expr, schema: &DFSchema) -> bool {
    !expr.contains_outer() && expr.column_refs().iter().all(|column| schema.has_column(column))
}

/// The result of a [`SubqueryPredicate`], before any negation.
enum PredicateResult {
    Value(Expr),
    /// True if `for_true` finds a row, or else NULL if `for_null` does, or else false.
    Searches {
        for_true: Box<Search>,
        for_null: Option<Box<Search>>,
    },
}

/// The plan of an outer query, to which each subquery adds a join.
struct OuterQuery<'a> {
    plan: LogicalPlan,
    steps: &'a Steps,
}

impl OuterQuery<'_> {
    /// Keeps the rows for which the condition is true.
    fn require(&mut self, condition: Expr) -> Result<()> {
        let condition = match SubqueryPredicate::of(&condition) {
            None => self.truth(condition)?,
            Some(predicate) => {
                let is_negated = predicate.is_negated;
                match self.plan_predicate(predicate, is_negated)? {
                    PredicateResult::Value(value) if is_negated => !value,
                    PredicateResult::Value(value) => value,
                    PredicateResult::Searches { for_true, for_null } => {
                        let kind = if is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
                        for search in [for_true].into_iter().chain(for_null) {
                            self.plan = join(std::mem::take(&mut self.plan), search.rows, kind, search.conditions)?;
                        }
                        return Ok(());
                    }
                }
            }
        };
        self.plan = filter(std::mem::take(&mut self.plan), vec![condition])?;
        Ok(())
    }

    /// Like [`Self::value`], but it may give false for NULL, which saves a join.
    fn truth(&mut self, condition: Expr) -> Result<Expr> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                Ok(binary_expr(self.truth(*left)?, op, self.truth(*right)?))
            }
            _ => match SubqueryPredicate::of(&condition) {
                Some(predicate) if !predicate.is_negated => self.predicate_value(predicate, false),
                _ => self.value(condition),
            },
        }
    }

    /// The expression, with columns of `plan` in place of its subqueries.
    fn value(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| {
            if !needs_join(&part) {
                return Ok(Transformed::no(part));
            }
            Ok(Transformed::yes(match &part {
                Expr::ScalarSubquery(value) => {
                    let single = separate_scalar(&value.subquery, self.steps)?.bind(self.plan.schema())?;
                    let (has_row, mut values) = self.attach(single)?;
                    when(has_row, values.remove(0)).end()?
                }
                _ => self.predicate_value(SubqueryPredicate::of(&part).ok_or_else(misplaced)?, true)?,
            }))
        });
        Ok(replaced?.data)
    }

    fn predicate_value(&mut self, predicate: SubqueryPredicate, needs_null: bool) -> Result<Expr> {
        let is_negated = predicate.is_negated;
        let value = match self.plan_predicate(predicate, needs_null)? {
            PredicateResult::Value(value) => value,
            PredicateResult::Searches { for_true, for_null: None } => self.finds(*for_true)?,
            PredicateResult::Searches { for_true, for_null: Some(for_null) } => {
                self.finds(*for_true)?.or(self.finds(*for_null)?.and(lit(ScalarValue::Boolean(None))))
            }
        };
        Ok(if is_negated { !value } else { value })
    }

    fn plan_predicate(&mut self, predicate: SubqueryPredicate, needs_null: bool) -> Result<PredicateResult> {
        let SubqueryPredicate { subquery, mut comparison, .. } = predicate;
        if let Some(comparison) = &mut comparison {
            comparison.operand = self.value(std::mem::take(&mut comparison.operand))?;
        }
        let need = if comparison.is_some() { Need::Values } else { Need::Existence };
        let subquery = separate(&subquery, need, self.steps)?.bind(self.plan.schema())?;
        if subquery.having.is_some() {
            let (has_row, values) = self.attach(subquery)?;
            let holds = comparison.map_or_else(|| lit(true), |comparison| comparison.with(&values[0]));
            return Ok(PredicateResult::Value(when(has_row, holds).otherwise(lit(false))?));
        }
        let for_null = match &comparison {
            Some(comparison) if needs_null => Some(Box::new(self.search_for_null(&subquery, &comparison.operand)?)),
            _ => None,
        };
        let Separated { rows, mut conditions, columns, .. } = subquery;
        conditions.extend(comparison.map(|comparison| comparison.with(&columns[0])));
        Ok(PredicateResult::Searches { for_true: Box::new(self.search(rows, conditions)?), for_null })
    }

    /// A join pairs each outer row with every row that matches it, so `rows` are first reduced to the distinct values
    /// that the conditions use. If they use none, one row is enough.
    fn search(&self, rows: LogicalPlan, mut conditions: Vec<Expr>) -> Result<Search> {
        let keys: Vec<_> = conditions.iter_mut().filter_map(|condition| join_key(condition, rows.schema())).collect();
        let (rows, columns) = self.steps.extend(rows, keys.iter().map(|key| Expr::clone(key)).collect())?;
        for (key, column) in keys.into_iter().zip(&columns) {
            *key = column.clone();
        }
        let used = columns_used(rows.schema(), &conditions);
        // Grouping makes -0 into 0, which a condition other than a key's could tell apart.
        let is_float = |column: &Expr| column.get_type(rows.schema()).is_ok_and(|kind| kind.is_floating());
        let rows = if used.is_empty() {
            LogicalPlanBuilder::from(self.steps.select(rows, vec![lit(true)])?.0).limit(0, Some(1))?
        } else if used.iter().any(|column| is_float(column) && !columns.contains(column)) {
            LogicalPlanBuilder::from(rows)
        } else {
            LogicalPlanBuilder::from(project(rows, used)?).distinct()?
        };
        Ok(Search { rows: rows.build()?, conditions })
    }

    /// The search that decides whether a comparison is NULL. It cannot use a hash join, so it looks only at whether
    /// each value is NULL, which leaves few distinct rows.
    fn search_for_null(&self, subquery: &Separated, operand: &Expr) -> Result<Search> {
        let (mut rows, mut is_null) = (self.steps.copy(&subquery.rows)?, subquery.columns[0].clone().is_null());
        if uses_only(&is_null, rows.schema()) {
            let (flagged, mut flags) = self.steps.extend(rows, vec![is_null])?;
            (rows, is_null) = (flagged, flags.remove(0));
        }
        let mut conditions = subquery.conditions.clone();
        conditions.push(operand.clone().is_null().or(is_null));
        self.search(rows, conditions)
    }

    fn finds(&mut self, search: Search) -> Result<Expr> {
        let (plan, mark) = self.steps.mark(std::mem::take(&mut self.plan), search.rows, search.conditions)?;
        self.plan = plan;
        Ok(mark)
    }

    /// Left-joins the subquery's rows. Returns an expression for whether a row matched, and the subquery's columns.
    fn attach(&mut self, subquery: Separated) -> Result<(Expr, Vec<Expr>)> {
        let (rows, has_row) = match subquery.having {
            Some(having) => (subquery.rows, all(having)),
            None => {
                let (rows, mut marks) = self.steps.extend(subquery.rows, vec![lit(true)])?;
                (rows, marks.remove(0).is_not_null())
            }
        };
        self.plan = join(std::mem::take(&mut self.plan), rows, JoinType::Left, subquery.conditions)?;
        Ok((has_row, subquery.columns))
    }
}
