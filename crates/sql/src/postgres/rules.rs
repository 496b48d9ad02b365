//! Applies the corrections to a plan, before and after DataFusion coerces its types.

use std::sync::{Arc, Mutex};

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use runlog_core::task::lock;

use super::casts::Casts;
use super::kinds::{ColumnScope, PgType, is_view};
use super::zone::TimeZone;
use super::{common_type, numbers};

/// The time zone of a session, which a client can change between queries.
pub(crate) type SessionZone = Arc<Mutex<TimeZone>>;

#[derive(Debug)]
struct Rule {
    name: &'static str,
    zone: SessionZone,
    correct: fn(LogicalPlan, TimeZone) -> Result<LogicalPlan>,
}

pub(crate) fn rules(zone: &SessionZone) -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let rule = |name, correct| Arc::new(Rule { name, zone: zone.clone(), correct });
    let mut rules = Analyzer::new().rules;
    rules.insert(0, rule("postgres_numbers", |plan, _| with_integers_in_range(correct_numbers(plan)?)));
    rules.push(rule("postgres_casts", correct_casts));
    rules
}

impl AnalyzerRule for Rule {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = *lock(&self.zone);
        crate::with_large_stack(|| (self.correct)(plan, zone))
    }
}

/// Changes a step's expressions but keeps their names, which later steps refer to.
fn change(plan: LogicalPlan, correct: impl Fn(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&plan);
    let changed = plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(correct(expr)?)))
    });
    Ok(changed?.data)
}

fn each_node(expr: Expr, correct: &impl Fn(&mut Expr) -> Result<()>) -> Result<Expr> {
    Ok(expr.transform_up(|mut node| correct(&mut node).map(|()| Transformed::yes(node)))?.data)
}

/// Corrects each step after its inputs and subqueries. Also returns the kinds of the plan's columns.
fn correct_numbers(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<PgType>)> {
    let mut input_kinds = Vec::new();
    let plan = plan.map_subqueries(|subquery| Ok(Transformed::yes(correct_numbers(subquery)?.0)))?.data;
    let plan = plan.map_children(|input| {
        let (input, kinds) = correct_numbers(input)?;
        input_kinds.extend(kinds);
        Ok(Transformed::yes(input))
    })?;
    let scope = ColumnScope::new(&plan.data, input_kinds);
    if let LogicalPlan::Sort(sort) = &plan.data {
        sort.expr.iter().try_for_each(|key| numbers::refuse_json(&key.expr, &scope))?;
    }
    let plan = match change(plan.data, |expr| each_node(expr, &|node| numbers::correct(node, &scope)))? {
        LogicalPlan::Union(union) => common_type::union_of_one_type(union)?,
        LogicalPlan::Values(values) => common_type::values_of_one_type(values.values, &scope)?,
        other => other.recompute_schema()?,
    };
    let kinds = scope.kinds_of(&plan);
    Ok((plan, kinds))
}

/// An `integer` is computed in 64 bits. This checks that each one in the result fits in 32.
fn with_integers_in_range((plan, kinds): (LogicalPlan, Vec<PgType>)) -> Result<LogicalPlan> {
    let columns = plan.schema().iter().zip(kinds).map(|((table, field), kind)| {
        let column = Expr::from((table, field));
        if kind != PgType::Int4 || *field.data_type() != DataType::Int64 {
            return column;
        }
        cast(cast(column, DataType::Int32), DataType::Int64).alias_qualified(table.cloned(), field.name())
    });
    let columns: Vec<Expr> = columns.collect();
    if columns.iter().all(|column| matches!(column, Expr::Column(_))) {
        return Ok(plan);
    }
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
}

fn correct_casts(plan: LogicalPlan, zone: TimeZone) -> Result<LogicalPlan> {
    let zone = if is_view(&plan) { TimeZone::UTC } else { zone };
    let within = |plan| correct_casts(plan, zone).map(Transformed::yes);
    let mut plan = plan.map_subqueries(within)?.data.map_children(within)?.data;
    let schema = merge_schema(&plan.inputs());
    let casts = Casts { schema: &schema, zone };
    if let LogicalPlan::Sort(sort) = &mut plan {
        sort.expr.iter_mut().try_for_each(|key| casts.by_length(&mut key.expr))?;
    }
    change(plan, |expr| casts.corrected(expr))
}

/// Applies the corrections to a condition on a table's rows, outside any plan. `coerce` makes its casts explicit.
pub(crate) fn corrected(expr: Expr, schema: &DFSchema, coerce: impl Fn(Expr) -> Result<Expr>) -> Result<Expr> {
    let (scope, casts) = (ColumnScope::of_table(schema), Casts { schema, zone: TimeZone::UTC });
    let expr = each_node(expr, &|node| numbers::correct(node, &scope))?;
    casts.corrected(coerce(expr)?)
}
