//! Standard SQL that DataFusion 55 accepts but answers wrongly. Each case is rewritten or refused.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, NamedWindowDefinition,
    NamedWindowExpr, Query, Select, SetExpr, SetOperator, SetQuantifier, VisitMut, VisitorMut, WindowFrame, WindowSpec,
    WindowType,
};
use itertools::Itertools;

use super::using::{self, KeptRows};
use crate::ast::{binary, folded, is_copyable};
use crate::error::{Result, SqlError};
use crate::walk;

pub(crate) fn correct_clauses(node: &mut impl VisitMut) -> Result<()> {
    walk::visit_mut(node, &mut Clauses::default()).break_value().map_or(Ok(()), Err)
}

/// How a condition's result is used.
#[derive(Clone, Copy, PartialEq)]
enum ConditionContext {
    /// A row is dropped unless the condition is true, so NULL acts as false.
    Required,
    /// NULL and false can be told apart.
    Value,
}

#[derive(Default)]
struct Clauses {
    /// A stack with the context of the operands of each expression being visited.
    contexts: Vec<ConditionContext>,
    selects: Vec<EnclosingSelect>,
}

struct EnclosingSelect {
    windows: Vec<NamedWindowDefinition>,
    has_outer_join: bool,
}

fn flow(result: Result<()>) -> ControlFlow<SqlError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn unsupported(what: &str, hint: &str) -> SqlError {
    SqlError::query(format!("{what} is not supported")).with_hint(hint).with_state("0A000")
}

impl VisitorMut for Clauses {
    type Break = SqlError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<SqlError> {
        self.contexts.push(ConditionContext::Required);
        flow(match &mut *query.body {
            SetExpr::Select(select) => using::resolve(select, query.order_by.as_mut()),
            other => refuse_counted_sets(other),
        })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<SqlError> {
        self.contexts.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<SqlError> {
        flow(using::resolve(select, None))?;
        // DataFusion 55 treats a position as a constant, and keeps one row.
        if let Some(Distinct::On(keys)) = &select.distinct
            && keys.iter().any(|key| matches!(key, Expr::Value(_)))
        {
            return ControlFlow::Break(unsupported("a position in DISTINCT ON", "write the expression"));
        }
        for position in 0..select.named_window.len() {
            if let (earlier, [NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(window)), ..]) =
                select.named_window.split_at_mut(position)
            {
                flow(extend(window, earlier))?;
            }
        }
        let mut joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
        let has_outer_join =
            joins.any(|join| using::parts(&mut join.join_operator).is_some_and(|(kept, _)| kept != KeptRows::Matching));
        self.selects.push(EnclosingSelect { windows: select.named_window.clone(), has_outer_join });
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                make_frame_explicit(window);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<SqlError> {
        self.selects.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        let context = self.contexts.last().copied().unwrap_or(ConditionContext::Required);
        flow(match expr {
            Expr::Function(function) => self.of_call(function),
            _ => with_nulls(expr, context),
        })?;
        self.contexts.push(match expr {
            Expr::Nested(_) | Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => context,
            _ => ConditionContext::Value,
        });
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<SqlError> {
        self.contexts.pop();
        ControlFlow::Continue(())
    }
}

impl Clauses {
    fn of_call(&self, function: &mut Function) -> Result<()> {
        let select = self.selects.last();
        if let FunctionArguments::List(list) = &function.args
            && let [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))] = list.args[..]
            && select.is_some_and(|select| select.has_outer_join)
        {
            return Err(unsupported("count(table.*) over an outer join", "count the join's key in that table"));
        }
        match &mut function.over {
            Some(WindowType::WindowSpec(window)) => {
                extend(window, select.map_or(&[], |select| &select.windows)).map(|()| make_frame_explicit(window))
            }
            _ => Ok(()),
        }
    }
}

/// Copies a named window into one that extends it. DataFusion 55 ignores the `w` of `OVER (w ORDER BY x)`.
fn extend(window: &mut WindowSpec, named: &[NamedWindowDefinition]) -> Result<()> {
    let Some(name) = window.window_name.take() else { return Ok(()) };
    let Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(base))) =
        named.iter().find(|NamedWindowDefinition(known, _)| folded(known) == folded(&name))
    else {
        return Err(SqlError::query(format!("the window {name} is not known here")).with_state("42704"));
    };
    if !is_copyable(base) {
        return Err(unsupported("extending so long a window", "write each window out"));
    }
    window.partition_by.clone_from(&base.partition_by);
    window.order_by.splice(..0, base.order_by.iter().cloned());
    window.window_frame = window.window_frame.take().or_else(|| base.window_frame.clone());
    Ok(())
}

/// Without an explicit frame, DataFusion leaves out a row's peers if it thinks the ordering is unique, as it wrongly
/// does after an `unnest`.
fn make_frame_explicit(window: &mut WindowSpec) {
    if !window.order_by.is_empty() {
        window.window_frame.get_or_insert_with(WindowFrame::default);
    }
}

/// Refuses `INTERSECT ALL` and `EXCEPT ALL`, for which DataFusion does not count a row's copies on the right side
/// (apache/datafusion#12955, apache/datafusion#12956).
fn refuse_counted_sets(body: &SetExpr) -> Result<()> {
    let mut sets = vec![body];
    while let Some(set) = sets.pop() {
        if let SetExpr::SetOperation { op, set_quantifier, left, right } = set {
            if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                return Err(unsupported(&format!("{op} ALL"), "number the copies with row_number(), and drop ALL"));
            }
            sets.extend([&**left, right]);
        }
    }
    Ok(())
}

/// Expands a comparison of rows column by column. DataFusion 55 gives true or false for one, never NULL.
fn with_nulls(expr: &mut Expr, context: ConditionContext) -> Result<()> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    *expr = match expr {
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right } if is_row(left) => {
            compare_rows(left, op, right)?
        }
        Expr::InList { expr: left, list, negated }
            if is_row(left) && (*negated || context == ConditionContext::Value) =>
        {
            if !is_copyable(left) {
                return Err(rows_unsupported());
            }
            let (test, joined_by) = if *negated { (NotEq, And) } else { (Eq, Or) };
            let tests: Vec<Expr> = list.iter().map(|row| compare_rows(left, &test, row)).try_collect()?;
            nested(tests.into_iter().tree_reduce(|a, b| binary(a, joined_by.clone(), b)))?
        }
        _ => return Ok(()),
    };
    Ok(())
}

fn is_row(expr: &Expr) -> bool {
    matches!(expr, Expr::Tuple(_))
}

fn rows_unsupported() -> SqlError {
    unsupported("this comparison of rows", "compare their columns one by one")
}

fn nested(condition: Option<Expr>) -> Result<Expr> {
    condition.map(|condition| Expr::Nested(condition.into())).ok_or_else(rows_unsupported)
}

fn compare_rows(left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Expr> {
    use BinaryOperator::{And, Eq, Gt, Lt, LtEq, NotEq, Or};
    let (Expr::Tuple(left), Expr::Tuple(right)) = (left, right) else { return Err(rows_unsupported()) };
    // Each value is copied, so rows within rows would double with each level.
    let stop_at_row = |expr: &Expr| if is_row(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    if left.len() != right.len() || [left, right].iter().any(|row| walk::expressions(*row, stop_at_row).is_break()) {
        return Err(rows_unsupported());
    }
    let test = |at: usize, op: &BinaryOperator| binary(left[at].clone(), op.clone(), right[at].clone());
    let columns = 0..left.len();
    nested(match op {
        Eq => columns.map(|at| test(at, op)).reduce(|a, b| binary(a, And, b)),
        NotEq => columns.map(|at| test(at, op)).reduce(|a, b| binary(a, Or, b)),
        _ => columns.rev().fold(None, |later, at| {
            let Some(later) = later else { return Some(test(at, op)) };
            let strictly = test(at, if matches!(op, Lt | LtEq) { &Lt } else { &Gt });
            Some(binary(strictly, Or, binary(test(at, &Eq), And, Expr::Nested(Box::new(later)))))
        }),
    })
}
