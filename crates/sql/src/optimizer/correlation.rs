//! Decorrelation: separates a subquery into rows that can be computed once, and conditions that match them to a row of
//! the outer query. A subquery is refused unless this is known to keep its meaning.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, Distinct, DistinctOn, Expr, ExprSchemable, GroupingSet, Join, JoinType,
    Limit, LogicalPlan, Operator, SortExpr, Volatility, Window, binary_expr, create_udf, lit, when,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use itertools::Itertools;

use super::steps::{Steps, columns_of, filter, join, numbering, substitute};
use crate::error::SqlError;

/// What the outer query needs from a subquery's rows. The less it needs, the more subqueries can be separated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// Only whether there are any.
    Existence,
    /// Their values, but not how often each occurs.
    Values,
    Rows,
}

/// For one outer row, the subquery is the `columns` of those `rows` that meet the `conditions`.
pub(super) struct Separated {
    /// Has no reference to the outer query, and no column whose name the outer query has.
    pub rows: LogicalPlan,
    pub conditions: Vec<Expr>,
    pub columns: Vec<Expr>,
    /// Set for an aggregate without `GROUP BY`, which has a row even if its input has none. At most one of `rows` then
    /// meets the conditions, and a row of NULLs stands in if none does. The subquery has that row if all these hold.
    pub having: Option<Vec<Expr>>,
    /// The ordering that a `LIMIT` applies to.
    order: Vec<SortExpr>,
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    matches!(plan.exists(|step| Ok(step.contains_outer_reference())), Ok(true))
}

pub(super) fn refusal(message: impl Into<String>, hint: &str) -> DataFusionError {
    SqlError::query(message).with_hint(hint).with_state("0A000").into()
}

fn refused_within(place: &str) -> DataFusionError {
    refusal(
        format!("a subquery cannot refer to the outer query within {place}"),
        "refer to it only in the subquery's outermost WHERE, or use a join",
    )
}

/// The subqueries within `plan` must already be joins.
pub(super) fn separate(plan: &LogicalPlan, need: Need, steps: &Steps) -> Result<Separated> {
    if !is_correlated(plan) {
        let (rows, columns) = steps.select(plan.clone(), columns_of(plan.schema()))?;
        return Ok(Separated::new(rows, Vec::new(), columns));
    }
    match plan {
        LogicalPlan::Subquery(subquery) => separate(&subquery.subquery, need, steps),
        LogicalPlan::SubqueryAlias(alias) => separate(&alias.input, need, steps),
        LogicalPlan::Projection(projection) => {
            let input = separate(&projection.input, need, steps)?;
            Ok(Separated { columns: input.values(&projection.expr, &projection.input)?, ..input })
        }
        LogicalPlan::Filter(step) => {
            let input = separate(&step.input, need.max(Need::Values), steps)?;
            let condition = substitute(&step.predicate, step.input.schema(), &input.columns)?;
            input.filter(condition)
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            let input = separate(&sort.input, need, steps)?;
            Ok(Separated { order: input.sort_keys(&sort.expr, &sort.input)?, ..input })
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            distinct(separate(input, need.min(Need::Values), steps)?, need, steps)
        }
        LogicalPlan::Distinct(Distinct::On(step)) => distinct_on(step, steps),
        LogicalPlan::Aggregate(step) => aggregate(step, need, steps),
        LogicalPlan::Limit(step) => limit(step, need, steps),
        LogicalPlan::Window(step) => window(step, steps),
        LogicalPlan::Join(step) => joined(step, need, steps),
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => Err(refused_within("a UNION")),
        LogicalPlan::Unnest(_) => Err(refusal(
            "a subquery that refers to the outer query cannot unnest",
            "put unnest among the columns of a query that does not",
        )),
        _ => Err(refused_within("VALUES or the arguments of a table")),
    }
}

/// Separates a scalar subquery. Using its value is an error if it has more than one row.
pub(super) fn separate_scalar(plan: &LogicalPlan, steps: &Steps) -> Result<Separated> {
    let mut input = separate(plan, Need::Rows, steps)?;
    if input.having.is_some() {
        return Ok(input);
    }
    let others: Vec<Expr>;
    (input.conditions, others) = std::mem::take(&mut input.conditions)
        .into_iter()
        .partition(|condition| !condition.any_column_refs() || CorrelationKey::of(condition).is_some());
    if !others.is_empty() && plan.max_rows().is_none_or(|rows| rows > 1) {
        return Err(refusal(
            "a subquery that gives one value can be compared with the outer query only by =",
            "use a join or a window",
        ));
    }
    let (schema, value) = (input.rows.schema().clone(), input.columns.remove(0));
    let firsts = columns_of(&schema).into_iter().map(|column| first_value_udaf().call(vec![column]));
    let mut single = input.group(Vec::new(), &[], firsts.chain([count(lit(1))]).collect(), steps)?;
    let mut having = vec![is_one_row(single.columns.remove(schema.fields().len()))];
    for condition in &others {
        having.push(substitute(condition, &schema, &single.columns)?);
    }
    Ok(Separated { columns: vec![substitute(&value, &schema, &single.columns)?], having: Some(having), ..single })
}

fn is_one_row(count: Expr) -> Expr {
    let check = |arguments: &[ColumnarValue]| {
        let is_one = |count: Option<i64>| match count {
            Some(2..) => Err(SqlError::query("a subquery that is used as a value has more than one row")
                .with_hint("use an aggregate, or ORDER BY with LIMIT 1")
                .with_state("21000")),
            _ => Ok(Some(count == Some(1))),
        };
        let counts = arguments[0].to_array(1)?;
        let answers: BooleanArray = counts.as_primitive::<Int64Type>().iter().map(is_one).try_collect()?;
        Ok(ColumnarValue::Array(Arc::new(answers)))
    };
    // Volatile, so that the optimizer does not move the check to groups that no outer row matches.
    create_udf("is_one_row", vec![DataType::Int64], DataType::Boolean, Volatility::Volatile, Arc::new(check))
        .call(vec![count])
}

/// A condition that equates a value of the subquery's rows with a value of the outer row.
struct CorrelationKey<'a> {
    inner: &'a Expr,
    op: Operator,
    outer: &'a Expr,
}

impl<'a> CorrelationKey<'a> {
    fn of(condition: &'a Expr) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) =
            condition
        else {
            return None;
        };
        let (inner, outer) = if left.contains_outer() { (right, left) } else { (left, right) };
        (!inner.contains_outer() && !outer.any_column_refs()).then_some(Self { inner, op: *op, outer })
    }
}

/// Simplifies a condition to expose the `=` in `a IN (b)`, or in both sides of an `OR`. Nullability is not yet known,
/// so every column is treated as nullable.
fn simplified(condition: Expr, rows: &LogicalPlan) -> Result<Expr> {
    let nullable = |field: &FieldRef| Arc::new(Field::clone(field).with_nullable(true));
    let schema = DFSchema::try_from(Schema::new(rows.schema().fields().iter().map(nullable).collect_vec()))?;
    let condition = condition.transform_up(|part| {
        Ok(match part {
            Expr::OuterReferenceColumn(field, column) => {
                Transformed::yes(Expr::OuterReferenceColumn(nullable(&field), column))
            }
            other => Transformed::no(other),
        })
    })?;
    ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::new(schema)).build()).simplify(condition.data)
}

impl Separated {
    fn new(rows: LogicalPlan, conditions: Vec<Expr>, columns: Vec<Expr>) -> Self {
        Self { rows, conditions, columns, having: None, order: Vec::new() }
    }

    /// Rewrites expressions on the columns of `original`, the plan before separation, as expressions on `rows`.
    fn values(&self, exprs: &[Expr], original: &LogicalPlan) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| substitute(expr, original.schema(), &self.columns)).collect()
    }

    fn sort_keys(&self, keys: &[SortExpr], original: &LogicalPlan) -> Result<Vec<SortExpr>> {
        keys.iter().map(|key| Ok(key.with_expr(substitute(&key.expr, original.schema(), &self.columns)?))).collect()
    }

    fn filter(mut self, condition: Expr) -> Result<Self> {
        if let Some(having) = &mut self.having {
            having.push(condition);
            return Ok(self);
        }
        let mut parts = Vec::new();
        for part in split_conjunction_owned(condition) {
            let may_hide_key = part.contains_outer() && CorrelationKey::of(&part).is_none();
            parts.extend(split_conjunction_owned(if may_hide_key { simplified(part, &self.rows)? } else { part }));
        }
        let (outer, inner): (Vec<Expr>, _) = parts.into_iter().partition(Expr::contains_outer);
        self.conditions.extend(outer);
        Ok(Self { rows: filter(self.rows, inner)?, ..self })
    }

    /// Turns the references to the columns of `outer` into plain columns. Those to a query further out stay.
    pub(super) fn bind(mut self, outer: &DFSchema) -> Result<Self> {
        for expr in self.conditions.iter_mut().chain(&mut self.columns).chain(self.having.iter_mut().flatten()) {
            let bound = std::mem::take(expr).transform_up(|part| {
                Ok(match part {
                    Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => {
                        Transformed::yes(Expr::Column(column))
                    }
                    other => Transformed::no(other),
                })
            });
            *expr = bound?.data;
        }
        Ok(self)
    }

    /// The keys that partition `rows` so that each outer row matches one whole partition or nothing. An aggregate or a
    /// window that computes `exprs` can then run on each partition.
    fn partition(&self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        if self.having.is_some() {
            return Err(refused_within("an aggregate that is then grouped, joined or numbered"));
        }
        if exprs.iter().any(Expr::contains_outer) {
            return Err(refused_within("an aggregate's or a window's arguments, or what it groups or sorts by"));
        }
        let keys = self.conditions.iter().filter(|condition| condition.any_column_refs());
        keys.map(|condition| CorrelationKey::of(condition).map(|key| key.inner.clone())).collect::<Option<_>>().ok_or_else(|| {
            refusal(
                "a subquery with an aggregate, a window, DISTINCT or LIMIT can be compared with the outer query only by =",
                "use a join or a window",
            )
        })
    }

    /// `sets` are those of `GROUPING SETS`, as positions in `groups`.
    fn group(self, groups: Vec<Expr>, sets: &[Vec<usize>], aggregates: Vec<Expr>, steps: &Steps) -> Result<Self> {
        let keys = self.partition(&[groups.as_slice(), &aggregates].concat())?;
        let (key_count, is_grouped) = (keys.len(), !groups.is_empty());
        let with_keys = |set: &Vec<usize>| (0..key_count).chain(set.iter().map(|at| key_count + at)).collect();
        let sets = sets.iter().map(with_keys).collect_vec();
        let (rows, mut columns) = steps.group(self.rows, [keys, groups].concat(), &sets, aggregates.clone())?;
        let mut conditions = self.conditions;
        let on_keys = conditions.iter_mut().filter(|condition| condition.any_column_refs());
        for (condition, column) in on_keys.zip(columns.drain(..key_count)) {
            if let Some(CorrelationKey { op, outer, .. }) = CorrelationKey::of(condition) {
                *condition = binary_expr(column, op, outer.clone());
            }
        }
        if is_grouped {
            return Ok(Self::new(rows, conditions, columns));
        }
        // The count of no rows is 0, where the join will give NULL.
        for (column, aggregate) in columns.iter_mut().zip(&aggregates) {
            let Expr::AggregateFunction(call) = aggregate else { return Err(refused_within("this aggregate")) };
            let of_no_rows = call.func.default_value(&column.get_type(rows.schema())?)?;
            if !of_no_rows.is_null() {
                *column = when(column.clone().is_null(), lit(of_no_rows)).otherwise(column.clone())?;
            }
        }
        Ok(Self { having: Some(Vec::new()), ..Self::new(rows, conditions, columns) })
    }

    /// Within each group of `groups`, keeps the rows after the first `skip`, up to row number `last`.
    fn slice(self, groups: Vec<Expr>, skip: u64, last: Option<u64>, steps: &Steps) -> Result<Self> {
        let sorted_by = self.order.iter().map(|key| key.expr.clone());
        let keys = self.partition(&sorted_by.chain(groups.clone()).collect_vec())?;
        let number = numbering([keys, groups].concat(), self.order.clone())?;
        let (rows, mut numbers) = steps.window(self.rows, vec![number])?;
        let number = numbers.remove(0);
        let bounds = last.map(|last| number.clone().lt_eq(lit(last))).into_iter().chain([number.gt(lit(skip))]);
        Ok(Self { rows: filter(rows, bounds.collect())?, ..self })
    }
}

fn distinct(input: Separated, need: Need, steps: &Steps) -> Result<Separated> {
    if need < Need::Rows || input.having.is_some() {
        return Ok(input);
    }
    let columns = input.columns.clone();
    input.group(columns, &[], Vec::new(), steps)
}

fn distinct_on(step: &DistinctOn, steps: &Steps) -> Result<Separated> {
    let input = separate(&step.input, Need::Values, steps)?;
    let groups = input.values(&step.on_expr, &step.input)?;
    let order = input.sort_keys(step.sort_expr.as_deref().unwrap_or_default(), &step.input)?;
    Separated { columns: input.values(&step.select_expr, &step.input)?, order, ..input }.slice(
        groups,
        0,
        Some(1),
        steps,
    )
}

fn aggregate(step: &Aggregate, need: Need, steps: &Steps) -> Result<Separated> {
    let groups = grouping_set_to_exprlist(&step.group_expr)?.into_iter().cloned().collect_vec();
    let sets = match &step.group_expr[..] {
        [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] if sets.iter().all(|set| !set.is_empty()) => {
            sets.iter().map(|set| groups.iter().positions(|group| set.contains(group)).collect()).collect()
        }
        [Expr::GroupingSet(_)] => return Err(refused_within("ROLLUP, CUBE or another grouping with a grand total")),
        _ => Vec::new(),
    };
    if step.aggr_expr.is_empty() && sets.is_empty() {
        let input = separate(&step.input, Need::Values, steps)?;
        return distinct(Separated { columns: input.values(&groups, &step.input)?, ..input }, need, steps);
    }
    let input = separate(&step.input, Need::Rows, steps)?;
    let (groups, aggregates) = (input.values(&groups, &step.input)?, input.values(&step.aggr_expr, &step.input)?);
    input.group(groups, &sets, aggregates, steps)
}

fn limit(step: &Limit, need: Need, steps: &Steps) -> Result<Separated> {
    let (skip, fetch) = (row_count(step.skip.as_deref())?.unwrap_or(0), row_count(step.fetch.as_deref())?);
    if fetch == Some(0) {
        return separate(&step.input, Need::Existence, steps)?.filter(lit(false));
    }
    if skip == 0 && (fetch.is_none() || need == Need::Existence) {
        return separate(&step.input, need, steps);
    }
    let input = separate(&step.input, Need::Rows, steps)?;
    if input.having.is_some() {
        return input.filter(lit(skip == 0));
    }
    input.slice(Vec::new(), skip, fetch.map(|fetch| skip + fetch), steps)
}

fn row_count(expr: Option<&Expr>) -> Result<Option<u64>> {
    let Some(expr) = expr else { return Ok(None) };
    match ExprSimplifier::new(SimplifyContext::default()).simplify(expr.clone())? {
        Expr::Literal(ScalarValue::Int64(count @ (None | Some(0..))), _) => Ok(count.map(i64::unsigned_abs)),
        _ => Err(refusal("this subquery's LIMIT and OFFSET must be constants, and not negative", "use row_number()")),
    }
}

fn window(step: &Window, steps: &Steps) -> Result<Separated> {
    let input = separate(&step.input, Need::Rows, steps)?;
    let mut functions = input.values(&step.window_expr, &step.input)?;
    let keys = input.partition(&functions)?;
    for function in &mut functions {
        let Expr::WindowFunction(call) = function else { return Err(refused_within("this window")) };
        call.params.partition_by.splice(..0, keys.iter().cloned());
    }
    let (rows, results) = steps.window(input.rows, functions)?;
    Ok(Separated::new(rows, input.conditions, [input.columns, results].concat()))
}

fn joined(step: &Join, need: Need, steps: &Steps) -> Result<Separated> {
    let of_sides = need.max(Need::Values);
    let (left, right) = (separate(&step.left, of_sides, steps)?, separate(&step.right, of_sides, steps)?);
    if left.having.is_some() || right.having.is_some() {
        return Err(refused_within("an aggregate that is then grouped, joined or numbered"));
    }
    let on = join_conditions(step, &left.columns, &right.columns)?;
    let (outer, inner): (Vec<Expr>, Vec<Expr>) = on.into_iter().partition(Expr::contains_outer);
    let mut columns = match step.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left.columns,
        JoinType::RightSemi | JoinType::RightAnti => right.columns,
        _ => [left.columns, right.columns].concat(),
    };
    // The conditions can be applied after the join if they only drop rows of a side whose rows it treats independently.
    let (kind, is_separable) = match step.join_type {
        JoinType::Inner => (JoinType::Inner, true),
        kind @ (JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
            if outer.is_empty() && !is_correlated(&step.right) =>
        {
            (kind, true)
        }
        // An inner join differs from a semi join only in repeating rows.
        JoinType::LeftSemi => (JoinType::Inner, need < Need::Rows),
        JoinType::Full | JoinType::RightMark => (step.join_type, false),
        kind @ (JoinType::Right | JoinType::RightSemi | JoinType::RightAnti) => {
            (kind, outer.is_empty() && !is_correlated(&step.left))
        }
        kind => (kind, false),
    };
    if !is_separable {
        return Err(refused_within("the optional side of an outer join, EXCEPT, or a subquery of its own"));
    }
    let rows = if kind == JoinType::LeftMark {
        let (rows, mark) = steps.mark(left.rows, right.rows, inner)?;
        columns.push(mark);
        rows
    } else {
        join(left.rows, right.rows, kind, inner)?
    };
    Ok(Separated::new(rows, [left.conditions, right.conditions, outer].concat(), columns))
}

/// All of a join's conditions, with `left` and `right` in place of each side's columns.
pub(super) fn join_conditions(step: &Join, left: &[Expr], right: &[Expr]) -> Result<Vec<Expr>> {
    let of_left = |expr: &Expr| substitute(expr, step.left.schema(), left);
    let of_right = |expr: &Expr| substitute(expr, step.right.schema(), right);
    let op = match step.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let mut conditions = Vec::new();
    for (a, b) in &step.on {
        conditions.push(binary_expr(of_left(a)?, op, of_right(b)?));
    }
    if let Some(condition) = &step.filter {
        conditions.extend(split_conjunction_owned(of_right(&of_left(condition)?)?));
    }
    Ok(conditions)
}
