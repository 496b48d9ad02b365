//! Estimates a query's size before it runs. Planning cannot be interrupted, and DataFusion does not count the results
//! of expressions against a query's memory, so a short query that expands to something huge is caught here.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr as PlannedExpr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, Statement, Visitor};
use runlog_core::error::ErrorKind;

use crate::error::{Result, SqlError};
use crate::functions::can_grow;
use crate::walk;

const MAX_WEIGHT: u64 = 1_000_000;
const SELECT: u64 = 200;
const EXPRESSION: u64 = 10;
const CONSTANT: u64 = 1;
/// The most operators in one column's expression, once the columns that it uses are inlined.
const MAX_COLUMN_WEIGHT: u64 = 100_000;
/// The most bytes that one step's expressions may produce for a batch, and an estimate of each operator's bytes per
/// row.
const BATCH_BYTES: u64 = 64 << 20;
const OPERATOR_BYTES: u64 = 64;
/// Shorter constants are not counted, so that a long `IN` list costs nothing.
const LONG_CONSTANT_BYTES: usize = 1 << 10;

/// Refuses a statement that is too large once each `WITH` query is inlined wherever it is named.
pub(crate) fn check_statement(statement: &Statement) -> Result<()> {
    if walk::visit(statement, &mut StatementWeigher::default()).is_continue() {
        return Ok(());
    }
    Err(SqlError::new(ErrorKind::TooLarge, "the query is too large to plan")
        .with_hint("a WITH query is planned again wherever it is named, so name them fewer times"))
}

#[derive(Default)]
struct StatementWeigher {
    total: u64,
    /// The total at the start of each query that is being visited.
    starts: Vec<u64>,
    /// The names of the `WITH` queries, by address.
    names: HashMap<*const Query, String>,
    weights: HashMap<String, u64>,
}

impl StatementWeigher {
    fn add(&mut self, weight: u64) -> ControlFlow<()> {
        self.total = self.total.saturating_add(weight);
        if self.total > MAX_WEIGHT { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for StatementWeigher {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(&raw const *named.query, named.alias.name.value.to_lowercase());
        }
        self.starts.push(self.total);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let weight = self.total - self.starts.pop().unwrap_or(0);
        if let Some(name) = self.names.remove(&std::ptr::from_ref(query)) {
            let known = self.weights.entry(name).or_default();
            *known = weight.max(*known);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<()> {
        self.add(SELECT)
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<()> {
        let name = relation.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.add(name.and_then(|name| self.weights.get(&name).copied()).unwrap_or(SELECT))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.add(match expr {
            Expr::Value(_) => CONSTANT,
            Expr::Cube(columns) => EXPRESSION << columns.len().min(32),
            _ => EXPRESSION,
        })
    }
}

/// Refuses a plan with too large a column. The optimizer inlines a column's expression wherever a later step uses the
/// column, so each `a || a AS a` doubles the size.
pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    let steps = weigh(plan, |expr| u64::from(!matches!(expr, PlannedExpr::Literal(..))))?;
    if steps.iter().flatten().all(|weight| *weight <= MAX_COLUMN_WEIGHT) {
        return Ok(());
    }
    Err(SqlError::new(
        ErrorKind::TooLarge,
        "an expression is too large to plan, once the columns that it uses are written out",
    ))
}

/// How many copies the plan makes of the results of functions that can grow a value.
pub(crate) fn growing_results(plan: &LogicalPlan) -> Result<u64> {
    let steps = weigh(plan, |expr| matches!(expr, PlannedExpr::ScalarFunction(call) if can_grow(&call.func)).into())?;
    Ok(total(&steps.concat()))
}

/// The most rows that a batch of an optimized plan should have, given that constants are copied for each row.
pub(crate) fn max_batch_rows(plan: &LogicalPlan) -> Result<usize> {
    let steps = weigh(plan, |expr| match expr {
        PlannedExpr::Literal(value, _) if value.size() > LONG_CONSTANT_BYTES => value.size() as u64,
        PlannedExpr::Literal(..) | PlannedExpr::Alias(_) => 0,
        _ => OPERATOR_BYTES,
    })?;
    let row_bytes = steps.iter().map(|step| total(step)).max().unwrap_or(0);
    Ok((BATCH_BYTES / row_bytes.max(1)).max(1) as usize)
}

fn total(weights: &[u64]) -> u64 {
    weights.iter().fold(0, |sum, weight| sum.saturating_add(*weight))
}

/// The weight of each expression of each step, with the columns that it uses inlined.
fn weigh(plan: &LogicalPlan, own_weight: fn(&PlannedExpr) -> u64) -> Result<Vec<Vec<u64>>> {
    let mut weigher = PlanWeigher { own_weight, steps: Vec::new() };
    weigher.columns(plan)?;
    Ok(weigher.steps)
}

struct PlanWeigher {
    /// The weight of one operator, column or constant, without its operands.
    own_weight: fn(&PlannedExpr) -> u64,
    steps: Vec<Vec<u64>>,
}

impl PlanWeigher {
    /// The weights of the computed columns, by name. If two share a name, the heavier counts.
    fn columns(&mut self, plan: &LogicalPlan) -> Result<HashMap<String, u64>> {
        let mut weights: HashMap<String, u64> = HashMap::new();
        for input in plan.inputs() {
            let of_input = self.columns(input)?;
            for (position, field) in input.schema().fields().iter().enumerate() {
                let Some(weight) = of_input.get(field.name()) else { continue };
                // A union's columns are named after its first input's.
                let named = if matches!(plan, LogicalPlan::Union(_)) { plan.schema().field(position) } else { field };
                let known = weights.entry(named.name().clone()).or_default();
                *known = *weight.max(known);
            }
        }
        plan.apply_subqueries(|subquery| Ok(self.columns(subquery).map(|_| TreeNodeRecursion::Continue)?))?;
        let mut step = Vec::new();
        plan.apply_expressions(|expr| {
            step.push(self.expression(expr, &weights));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if let LogicalPlan::Projection(_) = plan {
            weights = plan.schema().fields().iter().map(|field| field.name().clone()).zip(step.clone()).collect();
        }
        self.steps.push(step);
        Ok(weights)
    }

    fn expression(&self, expr: &PlannedExpr, columns: &HashMap<String, u64>) -> u64 {
        let mut weight = (self.own_weight)(expr);
        // The optimizer duplicates the first operand of `BETWEEN`, `coalesce` and `nvl`.
        let mut copies = match expr {
            PlannedExpr::Column(column) => return columns.get(&column.name).copied().unwrap_or(weight),
            PlannedExpr::Between(_) => 2,
            PlannedExpr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") => 2,
            _ => 1,
        };
        let _ = expr.apply_children(|child| {
            weight = weight.saturating_add(self.expression(child, columns).saturating_mul(copies));
            copies = 1;
            Ok(TreeNodeRecursion::Continue)
        });
        weight
    }
}
