//! Applies the corrections to a plan, before and after DataFusion coerces its types.

use std::cell::LazyCell;
use std::sync::{Arc, Mutex};

use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{Analyzer, AnalyzerRule};

use super::casts::Casts;
use super::kinds::{Scope, is_view};
use super::numbers;
use super::zone::TimeZone;
use crate::task::lock;

/// The time zone of a PostgreSQL client's session, which it can change. Any other session has none, and is in UTC.
pub(in crate::query) type SessionZone = Arc<Mutex<Option<TimeZone>>>;

type Step = fn(LogicalPlan, Option<TimeZone>) -> Result<LogicalPlan>;

#[derive(Debug)]
struct Rule {
    name: &'static str,
    zone: SessionZone,
    step: Step,
}

pub(in crate::query) fn rules(zone: &SessionZone) -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let rule = |name, step| Arc::new(Rule { name, zone: zone.clone(), step });
    let mut rules = Analyzer::new().rules;
    rules.insert(0, rule("postgres_numbers", correct_numbers));
    rules.push(rule("postgres_casts", correct_casts));
    rules
}

impl AnalyzerRule for Rule {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = *lock(&self.zone);
        crate::query::with_large_stack(|| outside_views(plan, &|plan| (self.step)(plan, zone)))
    }
}

/// Takes each step after its inputs and subqueries.
fn outside_views(plan: LogicalPlan, step: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
    if is_view(&plan) {
        return Ok(plan);
    }
    let within = |plan| outside_views(plan, step).map(Transformed::yes);
    step(plan.map_subqueries(within)?.data.map_children(within)?.data)
}

/// Changes a step's expressions. Later steps know them by their old names.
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

/// Whether any part of this step's expressions passes the test.
pub(in crate::query) fn has(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let stop_if = |found| if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    let walked = plan.apply_expressions(|expr| expr.exists(|node| Ok(test(node))).map(stop_if));
    !matches!(walked, Ok(TreeNodeRecursion::Continue))
}

fn correct_numbers(mut plan: LogicalPlan, zone: Option<TimeZone>) -> Result<LogicalPlan> {
    let is_client = zone.is_some();
    if let (LogicalPlan::Sort(sort), true) = (&plan, is_client) {
        let scope = LazyCell::new(|| Scope::of(&plan));
        sort.expr.iter().try_for_each(|key| numbers::refuse_json(&key.expr, &scope))?;
    }
    if has(&plan, |expr| numbers::may_change(expr, is_client)) {
        let scope = Scope::of(&plan);
        plan = change(plan, |expr| each_node(expr, &|node| numbers::correct(node, &scope, is_client)))?;
    }
    if is_client { plan.recompute_schema() } else { Ok(plan) }
}

fn correct_casts(mut plan: LogicalPlan, zone: Option<TimeZone>) -> Result<LogicalPlan> {
    if !matches!(plan, LogicalPlan::Sort(_)) && !has(&plan, Casts::may_change) {
        return Ok(plan);
    }
    let schema = merge_schema(&plan.inputs());
    let casts = Casts { schema: &schema, zone };
    if let LogicalPlan::Sort(sort) = &mut plan {
        sort.expr.iter_mut().try_for_each(|key| casts.by_length(&mut key.expr))?;
    }
    change(plan, |expr| casts.corrected(expr))
}

/// For a condition on a table's rows, outside any plan. `coerce` makes its casts explicit.
pub(in crate::query) fn corrected(
    expr: Expr,
    schema: &DFSchema,
    coerce: impl Fn(Expr) -> Result<Expr>,
) -> Result<Expr> {
    let (scope, casts) = (Scope::of_table(schema), Casts { schema, zone: None });
    let expr = each_node(expr, &|node| numbers::correct(node, &scope, false))?;
    casts.corrected(coerce(expr)?)
}
